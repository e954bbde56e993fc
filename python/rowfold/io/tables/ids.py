"""Cells as node ids: integers if every one is a whole number, or else names."""

import re
import unicodedata
from contextlib import suppress
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from rowfold.graph import invert
from rowfold.io.data import text_array
from rowfold.io.errors import Locate, refuse
from rowfold.io.tables.text import SPREADSHEET_ERROR
from rowfold.io.tables.values import MISSING, Cells, as_strings, in_pieces, matches

# A leading zero makes a code, such as 007: as a number it could not be written back.
NUMERAL = r"^[-+]?(0|[1-9]\d{0,30})([.,]\d{0,30})?([eE][-+]?\d{1,2})?$"
_AS_NAMES = "; if the ids are names, pass --text-ids"
_STRAY_SHARE = 0.1  # Names below this share of the cells, among numbers, are taken for damage.
# A table of this many slots for each cell is quicker to fill than the cells are to hash.
_SLOTS_PER_CELL = 4


def number_ids(
    columns: list[Cells], at: Locate, as_text: bool, notes: list[str]
) -> tuple[NDArray[Any], NDArray[np.int32]]:
    """The different ids, ascending, and the place among them of each cell's, column by column."""
    columns = [_without_floats(cells, at) for cells in columns]
    if not as_text and (integers := _plain_integers(columns)) is not None:
        if integers.min() >= 0 and (top := integers.max()) < _SLOTS_PER_CELL * len(integers):
            used = np.zeros(top + 1, np.bool_)
            used[integers] = True
            return np.flatnonzero(used), (np.cumsum(used, dtype=np.int32) - 1)[integers]
        encoded = pa.array(integers).dictionary_encode()
        ids, places = np.unique(encoded.dictionary.to_numpy(), return_inverse=True)
        return ids, places.astype(np.int32)[encoded.indices.to_numpy()]

    chunks = [chunk for cells in columns for chunk in as_strings(cells).chunks]
    encoded = pa.chunked_array(chunks).dictionary_encode().combine_chunks()
    spellings, codes = encoded.dictionary, encoded.indices.to_numpy()
    if (normal := composed(spellings)) is not spellings:
        merged = normal.dictionary_encode()
        spellings, codes = merged.dictionary, merged.indices.to_numpy()[codes]

    def first_use(index: int) -> str:
        return at(int((codes == index).reshape(len(columns), -1).any(axis=0).argmax()))

    refuse(matches(spellings, "^$"), spellings, first_use, "an id is missing")
    refuse(matches(spellings, "\n"), spellings, first_use, "the id {} runs over several lines")
    if (
        not as_text
        and (whole := _whole_numbers(spellings, np.bincount(codes), first_use)) is not None
    ):
        ids, places = np.unique(whole, return_inverse=True)
        return ids, places.astype(np.int32)[codes]
    notes.extend([] if as_text else doubts_about_names(spellings))
    order = pc.sort_indices(spellings).to_numpy()
    places = invert(order.astype(np.int64), len(order)).astype(np.int32)
    return text_array(spellings.take(order).to_pylist()), places[codes]


def composed(strings: Cells) -> Cells:
    """In Unicode's NFC form: macOS may store an accent apart from its letter."""
    if pc.all(pc.string_is_ascii(strings), min_count=0).as_py():
        return strings
    return pa.array([unicodedata.normalize("NFC", s) for s in strings.to_pylist()], pa.string())


def loosened(names: Cells) -> Cells:
    """Names without what passing through a spreadsheet or a keyboard may change."""
    plain = pc.utf8_rtrim(pc.utf8_lower(pc.utf8_normalize(names, "NFKD")), ".")
    return pc.replace_substring_regex(plain, r"^0*(\d+)([.,]0+)?$", r"\1")


def doubts_about_names(names: Cells) -> list[str]:
    missing = names.filter(matches(names, MISSING)).to_pylist()
    groups = loosened(names).dictionary_encode().indices.to_numpy()
    alike = names.filter(groups == np.bincount(groups).argmax()).to_pylist()
    notes = [f"{name!r} was read as a name" for name in missing]
    return notes + [
        f"names that look alike stay apart, such as {alike[0]!r} and {n!r}" for n in alike[1:2]
    ]


def _without_floats(cells: Cells, at: Locate) -> Cells:
    if not pa.types.is_floating(cells.type):
        return cells
    values = cells.to_numpy()
    exact = np.abs(values) < 2.0 ** (np.finfo(values.dtype).nmant + 1)
    problem = f"the id {{}} is not a whole number that {values.dtype} holds exactly"
    refuse(~exact | (values != values.round()), cells, at, problem)
    return cells.cast(pa.int64())


def _plain_integers(columns: list[Cells]) -> NDArray[np.int64] | None:
    """The quick way, for columns of integers or of nothing but digits."""

    def convert(cells: Cells) -> Any:
        is_plain = pa.types.is_integer(cells.type)
        if cells.type == pa.string():
            padded = pc.and_(pc.starts_with(cells, "0"), pc.greater(pc.binary_length(cells), 1))
            is_plain = pc.all(pc.and_not(pc.ascii_is_decimal(cells), padded)).as_py()
        with suppress(pa.ArrowInvalid):  # Beyond 2^63.
            return cells.cast(pa.int64()).to_numpy() if is_plain and not cells.null_count else None
        return None

    if convert(columns[0][:100]) is None:  # Names usually show at once.
        return None
    parts = [part for cells in columns for part in in_pieces(convert, cells)]
    return None if any(part is None for part in parts) else np.concatenate(parts)


def _whole_numbers(spellings: Cells, uses: NDArray[Any], at: Locate) -> NDArray[Any] | None:
    """The value of each spelling, or None if the ids are names."""
    broken = matches(spellings, f"^{SPREADSHEET_ERROR}$")
    refuse(broken, spellings, at, "an id is missing: {} is a spreadsheet's error value")
    whole, missing, digits = (matches(spellings, p) for p in (NUMERAL, MISSING, r"^\d+$"))
    numerals = spellings.filter(whole).to_pylist()
    values = [Decimal(numeral.replace(",", ".")) for numeral in numerals]
    whole[whole.copy()] = [value == value.to_integral_value() for value in values]
    if not missing.all() and ((whole | missing).all() or (digits | missing).all()):
        refuse(missing, spellings, at, "an id is missing: it reads {}" + _AS_NAMES)
    if strays := uses[~whole].sum():
        in_one_row = strays == (~whole).sum() <= 2 and 3 * strays <= uses.sum()
        if not (digits & ~whole).any() and (in_one_row or strays <= _STRAY_SHARE * uses.sum()):
            refuse(
                ~whole, spellings, at, "the id {} is not a whole number like the rest" + _AS_NAMES
            )
        return None
    problem = "the id {} could have a decimal mark or a thousands mark" + _AS_NAMES
    refuse(matches(spellings, r"^[1-9]\d{0,2}[.,]000$") & digits.any(), spellings, at, problem)
    rounded = np.array(list(map(_is_rounded, numerals, values)))
    refuse(rounded, spellings, at, "the id {} is a float that may have lost digits" + _AS_NAMES)
    for dtype in (np.int64, np.uint64):
        if np.iinfo(dtype).min <= min(values) and max(values) <= np.iinfo(dtype).max:
            return np.array(list(map(int, values)), dtype)
    return None


def _is_rounded(numeral: str, value: Decimal) -> bool:
    """Like 1.23457e+06 from %g and 1.2E+11 from a spreadsheet; but R writes 100000 as 1e+05."""
    _, digits, exponent = value.as_tuple()
    is_short = int(exponent) > 0 and (len(digits) > 4 or abs(value) >= 10**11)
    return (is_short or abs(value) >= 2**53) and not re.fullmatch(r"[-+]?\d+", numeral)
