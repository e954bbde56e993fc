"""What a text table's first lines show: its separator, and where its titles end."""

import csv
import re
from collections import Counter
from collections.abc import Callable

from rowfold.io.tables.table import is_counting
from rowfold.io.tables.text import Comments
from rowfold.io.tables.values import NUMBER, is_number, is_word

SPACE = " "  # As a separator: any run of spaces and tabs.
BLANKS = " \t\n\v\f\u00a0\u200b"
_SEPARATORS = ("\t", ";", "|", ",", SPACE)
_MOST_TITLES = 20
# What is left in a cell when its line is split at the wrong mark. Prose has a space after a comma.
_UNSPLIT = re.compile(rf"[\t;|]|,(\S|$)|^{NUMBER}( +(?!\d{{3}}\b){NUMBER})+$")

IsHeader = Callable[[list[str]], bool]
"""Whether a row has the names that are usual in one kind of table."""


def split_line(line: str, separator: str) -> list[str]:
    line = line.replace("\t", SPACE).strip(BLANKS) if separator == SPACE else line
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:  # A cell beyond the module's limit on length.
        cells = line.split(separator)
    return [cell.strip(BLANKS) for cell in cells]


def usual_width(rows: list[list[str]]) -> int:
    widths = Counter(len(row) for row in reversed(rows) if sum(map(bool, row)) > 1)
    return widths.most_common(1)[0][0] if widths else len(rows[0])


def find_separator(lines: list[str], heading: str) -> str:
    """The mark that splits the most lines alike, and leaves the fewest other marks in the cells."""

    def fit(mark: str) -> float:
        rows = [split_line(re.sub('"[^"]+"', "x", line[:4096]), mark)[:20] for line in lines]
        width, score = usual_width(rows), 0.0
        for cells in (list(filter(None, row)) for row in rows if len(row) == width):
            clean = sum(is_number(cell) or not _UNSPLIT.search(cell) for cell in cells)
            score += clean / len(cells) if len(cells) > 1 else 0
        return score

    fits = {mark: fit(mark) for mark in _SEPARATORS}
    best, *rivals = (mark for mark in fits if fits[mark] == max(fits.values()))
    if rivals and best != "\t":
        raise ValueError(
            f"{heading}: either {best!r} or {rivals[0]!r} could separate the columns; "
            "say which with --separator"
        )
    return best


def count_titles(rows: list[list[str]], separator: str, is_header: IsHeader) -> int:
    """How many rows stand above the table's first, which may be a header."""
    width = usual_width(rows)

    def starts_with_numbers(row: list[str]) -> bool:
        return all(map(is_number, list(filter(None, row))[:2]))

    start = None
    for index, row in enumerate(rows[:_MOST_TITLES]):
        if is_header(row) and (separator != SPACE or 0 <= width - len(row) <= 1):
            return index
        later = {cell for other in rows[index + 1 :] for cell in other[:2]}
        if starts_with_numbers(row) or (row[0] and row[0] in later):  # That is data.
            return index if start is None else start
        fits = any(row[1:]) and len(row) >= width
        if fits and not any(row[width:]):
            above_numbers = all(map(starts_with_numbers, rows[index + 1 :])) and bool(later)
            if start is None or (above_numbers and all(map(is_word, row)) and index == start + 1):
                start = index
    return start or 0


def lacks_corner(
    rows: list[list[str]], is_quoted: bool, separator: str, is_header: IsHeader
) -> bool:
    """Whether the first row is R's header, which has no cell above the rows' own names."""
    top, *below = rows
    if len(top) != usual_width(below) - 1 or not any(any(row[len(top) :]) for row in below):
        return False
    is_numbered = is_header(top) and is_counting([row[0] for row in below], 1)
    is_numbered &= len(top) > 2 or not any("." in row[-1] for row in below)  # Or unnamed weights.
    return (is_quoted and all(top)) or (is_numbered and separator != ",")  # Or a decimal comma.


def names_in_comment(
    comments: Comments, width: int, separator: str, is_header: IsHeader
) -> list[str] | None:
    """SNAP and numpy.savetxt put the header in a comment, and some call their row numbers #."""
    for _, comment in reversed(comments[-_MOST_TITLES:]):
        for mark in (separator, SPACE):
            names = split_line(comment.lstrip("#%/"), mark)
            # Between spaces, the usual names may just be words in a sentence.
            is_listed = (
                mark != SPACE and width > 2 and any(names) and not any(map(is_number, names))
            )
            if len(names) == width and (
                is_header(names[:2]) or (is_listed and (is_header(names) or not names[0]))
            ):
                return names
    return None
