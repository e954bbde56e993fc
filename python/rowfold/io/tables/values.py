"""Cells as numbers."""

import re
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from rowfold._native.runtime import get_num_threads
from rowfold.io.errors import Locate, refuse
from rowfold.io.tables.text import SPREADSHEET_ERROR

Cells = Any
"""A pyarrow array, chunked or not."""

MISSING = rf"(?i)^(|na|n/a|nan|null|none|<na>|nat|\\N|\?|-|{SPREADSHEET_ERROR})$"
SUMMARY = r"(?i)^((grand )?totals?|sum|average|mean):?$"
# No comma at either end, where it is rather a separator.
NUMBER = "[-+\u2212]?([0-9]+([.,][0-9]{3})*([.,][0-9]+|[.])?|[.][0-9]+)([eE][-+]?[0-9]+)?"
_PIECE_CELLS = 1 << 16
_SPELLED = r"^[-+]?((\d+|[1-9]\d{0,2}([G]\d{3})+)([M]\d*)?|[M]\d+)([eE][-+]?\d+)?$"
_WITH_MARK = {m: _SPELLED.replace("G", group).replace("M", m) for m, group in (".,", ",.")}
# What spreadsheets and typesetters add to a number, and what stands for it.
_DECORATIONS = {
    "\u2212": "-",
    "(\\d)[ '\u00a0\u2019\u202f](\\d{3})(?:[ '\u00a0\u2019\u202f](\\d{3}))?": r"\1\2\3",
    "[ \u00a0\u202f]?[$€£¥%][ \u00a0]?": "",
    r"^\((.+)\)$": r"-\1",
    "^-$": "0",  # An accountant's, after a currency.
    "(?i)^true$": "1",
    "(?i)^false$": "0",
}


def is_number(cell: str) -> bool:
    return re.fullmatch(NUMBER, cell) is not None


def is_word(cell: str) -> bool:
    return not is_number(cell) and not re.match(MISSING, cell)


def as_mask(flags: Cells) -> NDArray[np.bool_]:
    return np.array(flags.to_numpy(zero_copy_only=False), np.bool_)


def in_pieces(work: Callable[[Cells], Any], cells: Cells) -> list[Any]:
    """Arrow's kernels use one thread each, but release the interpreter's lock."""
    if len(cells) <= _PIECE_CELLS:
        return [work(cells)]
    with ThreadPoolExecutor(get_num_threads()) as pool:
        return list(
            pool.map(
                work, (cells[i : i + _PIECE_CELLS] for i in range(0, len(cells), _PIECE_CELLS))
            )
        )


def matches(cells: Cells, pattern: str) -> NDArray[np.bool_]:
    return np.concatenate(in_pieces(lambda c: as_mask(pc.match_substring_regex(c, pattern)), cells))


def as_strings(cells: Cells) -> Cells:
    try:
        return cells.cast(pa.string()).fill_null("")
    except pa.ArrowException:
        raise ValueError(f"a column holds {cells.type}, not numbers or text") from None


def with_nulls(cells: Cells) -> Cells:
    """Null for each missing value. Older Arrow's `if_else` garbles text that has been sliced."""
    return cells.take(pa.array(np.arange(len(cells)), mask=matches(cells, MISSING)))


def undecorated(cells: Cells) -> Cells:
    if matches(cells, r"[^-+0-9.,eE]").any():
        for pattern, replacement in _DECORATIONS.items():
            cells = pc.replace_substring_regex(cells, pattern, replacement)
    return cells


def decimal_mark(cells: Iterable[str]) -> str | None:
    """That of the first number that can be read in only one way."""
    for cell in cells:
        if len(fits := [mark for mark in ".," if re.match(_WITH_MARK[mark], cell)]) == 1:
            return fits[0]
    return None


def parse_numbers(
    cells: Cells, at: Locate, what: str, mark: str | None, separator: str | None, hint: str = ""
) -> NDArray[np.float32]:
    """Finite numbers with one decimal mark, and NaN for each missing one."""
    values = None
    if cells.type != pa.string() or mark == "." or (mark is None and separator != ";"):
        with suppress(pa.ArrowException):
            cells[:100].cast(pa.float64(), safe=False)  # A cast is slow to fail.
            values = np.concatenate(
                in_pieces(lambda c: np.asarray(c.cast(pa.float64(), safe=False)), cells)
            )
    if values is None:
        cells = as_strings(cells)
        plain = undecorated(with_nulls(cells).fill_null("0"))
        fits = {each: matches(plain, pattern) for each, pattern in _WITH_MARK.items()}
        refuse(~fits["."] & ~fits[","], cells, at, f"{what} must be a number, got {{}}{hint}")
        mark = mark or decimal_mark(plain.filter(fits["."] != fits[","])[:1].to_pylist())
        if mark is None:  # Any mark that is left has three digits after it.
            points, commas = matches(plain, r"\."), matches(plain, ",")
            mark = "," if separator == ";" and not points.any() else "."
            doubtful = points & (separator == ";") | commas & (mark == ".")
            problem = (
                "{} could have a decimal mark or a thousands mark; name the first with --decimal"
            )
            refuse(doubtful, cells, at, problem)
        refuse(~fits[mark], cells, at, f"{what} is {{}}, but the decimal mark is {mark!r}")
        plain = pc.replace_substring(plain, "." if mark == "," else ",", "")
        values = np.array(pc.replace_substring(plain, ",", ".").cast(pa.float64())).copy()
        values[matches(cells, "%")] /= 100
        values[matches(cells, MISSING)] = np.nan
    with np.errstate(over="ignore"):  # What overflows is reported just below.
        numbers: NDArray[np.float32] = values.astype(np.float32)
    refuse(np.isinf(numbers), cells, at, f"{what} must be finite as a float32, got {{}}")
    return numbers
