"""Delimited text as a table of strings, by Arrow's CSV reader, with the line of each row."""

import csv
import io
import itertools
import re
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from rowfold._native.runtime import get_num_threads
from rowfold.io.errors import shown
from rowfold.io.limits import check_cells
from rowfold.io.tables import layout
from rowfold.io.tables.layout import BLANKS, SPACE, IsHeader, split_line
from rowfold.io.tables.table import SAMPLE_ROWS, Table
from rowfold.io.tables.text import without_comments
from rowfold.io.tables.values import Cells, as_mask

_DECLARED = re.compile(r'"?sep=([\t ,;:|])"?[,;\t]*(?=\n)')  # Excel's first line.
# Only after numbers is it sure that the mark is not part of a name.
_TRAILING_COMMENT = re.compile(r"(?m)^([-+0-9.,;|eE \t]*[0-9][,;|]?) +[#%] +[^\W\d].*")
_SQUEEZES = ((b"\t", b" "), (b"\xc2\xa0", b" "), (b"  ", b" "), (b"\n ", b"\n"), (b" \n", b"\n"))
_BLOCK_BYTES = 1 << 20


def read_delimited(
    text: str, separator: str | None, comment: str, is_header: IsHeader, notes: list[str]
) -> Table:
    """The table below any titles. Whether its first row is a header is left to the caller."""
    if declared := _DECLARED.match(text):
        text, separator = text[declared.end() :], separator or declared[1]
    text, comments = without_comments(text, comment)
    if "#" in text or "%" in text:
        text = _TRAILING_COMMENT.sub(r"\1", text)
    lines = (found for found in re.finditer(".+", text) if found[0].strip(BLANKS + ',;|"'))
    if not (head := list(itertools.islice(lines, SAMPLE_ROWS))):
        raise ValueError("the file is empty, or holds only comments")

    def line_of(row: int) -> int:
        return text.count("\n", 0, head[row].start()) + 1

    separator = separator or layout.find_separator([f[0] for f in head], f"line {line_of(0)}")
    rows = [split_line(found[0], separator) for found in head]
    start, width = layout.count_titles(rows, separator, is_header), layout.usual_width(rows)
    corner = ""
    for index in range(max(start - 1, 0), min(start + 1, len(rows) - 1)):
        is_quoted = head[index][0][0] == head[index + 1][0][0] == '"'
        if not corner and layout.lacks_corner(rows[index:], is_quoted, separator, is_header):
            start, corner, rows[index] = index, f'""{separator}', ["", *rows[index]]
    (top, *below), line = rows[start:], line_of(start)
    if start:
        notes.append(f"skipped a title above line {line}: {shown(head[0][0])}")
    if is_header(top) and (len(top) > width or any(any(row[len(top) :]) for row in below)):
        width = len(top)
    body = corner + text[head[start].start() :]
    columns, numbers = _parse(_regular(body.encode(), separator), separator, width, line)
    empty = np.ones(len(numbers), np.bool_)
    for cells in columns:
        empty &= empty.any() and as_mask(pc.equal(pc.binary_length(cells), 0))
    if empty.any():
        columns, numbers = [cells.filter(~empty) for cells in columns], numbers[~empty]
    above = [each for each in comments if each[0] < line]
    names = None if is_header(top) else layout.names_in_comment(above, width, separator, is_header)
    return Table(columns, names, numbers, line, separator, comments)


def _regular(content: bytes, separator: str) -> bytes:
    """Without the spaces, outside quotes, that Arrow would take for cells or for their start."""
    if separator != SPACE:
        before_quote = rb'("[^"]*")|(?<=%b) +(?=")' % re.escape(separator.encode())
        return (
            re.sub(before_quote, rb"\1", content)
            if b'"' in content and b' "' in content
            else content
        )
    codes = np.frombuffer(content, np.uint8)
    is_single = np.maximum(codes[1:], codes[:-1]).min(initial=255) > ord(" ")
    if is_single and b"\t" not in content and content.isascii():
        return content.strip(b" ")
    parts = content.split(b'"')
    for extra, plain in _SQUEEZES:
        while any(extra in part for part in parts[::2]):
            parts[::2] = [part.replace(extra, plain) for part in parts[::2]]
    return b'"'.join(parts).strip(b" ")


def _parse(
    content: bytes, separator: str, width: int, line: int
) -> tuple[list[Cells], NDArray[Any]]:
    """The trimmed columns, and each row's line."""
    is_cut, is_quoted = not content.endswith(b"\n"), b'"' in content
    # With an empty row at the end, which only a quote that is never closed would swallow.
    content += b"\n\n" if is_cut else b"\n"
    count = int(np.count_nonzero(np.frombuffer(content, np.uint8) == ord("\n")))
    check_cells(count - 1, width)  # Short rows take the header's width.
    misfits: dict[int, list[str]] = {}

    def on_misfit(row: Any) -> str:
        """A row may leave out its last cells, unless only spaces say which cell is which."""
        cells = misfits[row.number - 1] = split_line(row.text, separator)
        is_unsure = separator == SPACE or (is_cut and row.number == count - 1)
        return "error" if any(cells[width:]) or (is_unsure and any(cells)) else "skip"

    table = _read_csv(content, separator, width, None)
    table = _read_csv(content, separator, width, on_misfit) if table is None else table
    is_regular = not is_quoted or (table is not None and len(table) + len(misfits) == count)
    lines = (
        np.arange(line, line + count)
        if is_regular
        else _first_lines(content.decode(), separator, line)
    )
    if table is None and misfits:
        index, cells = misfits.popitem()
        hint = "each column needs a name, and a decimal comma or a separator needs quotes"
        hint = (
            "name each column, or if this is no table give its --format"
            if separator == SPACE
            else hint
        )
        hint = "the file seems to be cut off" if is_cut and index == count - 2 else hint
        raise ValueError(
            f"line {lines[min(index, len(lines) - 1)]}: expected {width} cells, got {len(cells)} "
            f"in {shown(' '.join(cells))}; {hint}"
        )
    if table is None or len(table) + len(misfits) != len(lines):
        raise ValueError(f"a row at or after line {line} has a stray quote, or is over a gigabyte")
    if misfits:
        padded = zip(*((cells + [""] * width)[:width] for cells in misfits.values()), strict=True)
        table = pa.concat_tables([table, pa.table(list(map(list, padded)), table.column_names)])
        places = np.concatenate([np.delete(np.arange(len(lines)), list(misfits)), list(misfits)])
        table = table.take(places.argsort())
    columns, blanks = table[:-1].columns, set(" \t\v\f") - {separator}
    if is_quoted or not content.isascii() or any(blank.encode() in content for blank in blanks):
        columns = [pc.utf8_trim(cells, BLANKS) for cells in columns]
    return columns, lines[:-1]


def _read_csv(content: bytes, separator: str, width: int, on_misfit: Any) -> Any:
    """Only on one thread does Arrow number the rows that misfit, so that is for a second try."""
    names, is_first = [str(i) for i in range(width)], on_misfit is None
    block_size = max(_BLOCK_BYTES, 4096 * width) if is_first else len(content)
    with suppress(pa.ArrowInvalid):
        return pyarrow.csv.read_csv(
            pa.BufferReader(content),
            pyarrow.csv.ReadOptions(
                column_names=names,
                use_threads=is_first and get_num_threads() > 1,
                block_size=min(block_size, 1 << 30),
            ),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=b'"' in content,
                ignore_empty_lines=False,
                invalid_row_handler=on_misfit,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()), check_utf8=False
            ),
        )
    return None


def _first_lines(text: str, separator: str, line: int) -> NDArray[Any]:
    """Where each row starts, if quoted cells hold line ends. Arrow would forgive a stray quote."""
    reader, starts = csv.reader(io.StringIO(text), delimiter=separator, strict=True), [line]
    try:
        starts.extend(line + reader.line_num for _ in reader)
    except csv.Error as error:
        cause = f"a quote is misplaced or never closed ({error})"
        raise ValueError(f"line {starts[-1]}: {cause}") from None
    return np.array(starts[:-1])
