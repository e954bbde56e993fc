"""Columns, with their names if they have any, and the Parquet files that hold them ready."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from rowfold.io.errors import damage, shown
from rowfold.io.limits import check_cells, check_memory
from rowfold.io.options import Column
from rowfold.io.tables.text import Comments
from rowfold.io.tables.values import Cells, as_mask, as_strings, is_number, is_word

SAMPLE_ROWS = 100
TELLING_ROWS = 10  # Fewer rows than this may show any pattern by chance.
INDEX_NAMES = ("", "index", "unnamed0", "level0", "indexlevel0")  # From pandas and R.


@dataclass(frozen=True, eq=False)
class Table:
    columns: list[Cells]
    names: list[str] | None
    lines: NDArray[np.int64] | None = None  # Of each row. Parquet has none.
    first_line: int = 0  # Of the names, or else of the first row.
    separator: str | None = None
    comments: Comments = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.columns[0])

    @property
    def heading(self) -> str:
        return "the schema" if self.lines is None else f"line {self.first_line}"

    def at(self, row: int) -> str:
        return f"row {row + 1}" if self.lines is None else f"line {self.lines[row]}"

    def at_cell(self, column: int, row: int) -> str:
        return f"{self.at(row)}, column {self.title(column)}"

    @property
    def first_row(self) -> list[str]:
        return [cells[0] for cells in self.sample]

    @cached_property
    def sample(self) -> list[list[str]]:
        """The first cells of each column, as text."""
        return [_spelled(cells[:SAMPLE_ROWS]) for cells in self.columns]

    @cached_property
    def plain_names(self) -> list[str]:
        return [plain_name(name) for name in self.names or []]

    @cached_property
    def filled(self) -> list[int]:
        """All columns but those with neither a name nor content, which a stray separator makes."""
        named = self.names or [""] * len(self.columns)
        return [i for i, name in enumerate(named) if name or self.holds_anything(i)]

    @cached_property
    def unindexed(self) -> list[int]:
        """The filled columns, but for those that are named as a DataFrame's index is."""
        return sorted(set(self.filled) - set(self.named(INDEX_NAMES)))

    def holds_anything(self, column: int) -> bool:
        return any(self.sample[column]) or bool(pc.max(as_strings(self.columns[column])).as_py())

    def named(self, wanted: Collection[str], among: Collection[int] | None = None) -> list[int]:
        found = [i for i, name in enumerate(self.plain_names) if name in wanted]
        return found if among is None else [i for i in found if i in among]

    def find(self, column: Column, option: str) -> int:
        """The index of the column that an option gives."""
        exact = [i for i, name in enumerate(self.names or []) if name == column]
        if isinstance(column, str) and len(found := exact or self.named([plain_name(column)])) == 1:
            return found[0]
        if str(column).isdecimal() and 1 <= int(column) <= len(self.columns):
            return int(column) - 1
        raise ValueError(
            f"{option} must be the name of one column or a position from 1 to {len(self.columns)}, "
            f"got {column!r}; the columns are {self.title(*range(len(self.columns)))}"
        )

    def counts_rows(self, column: int) -> bool:
        """Whether the column holds 0, 1, 2 or 1, 2, 3, and so on to its end."""
        if not is_numbering(cells := self.sample[column]):
            return False
        numbers = as_strings(pa.array(np.arange(len(self)) + int(cells[0])))
        return bool(as_mask(pc.equal(as_strings(self.columns[column]), numbers)).all())

    def has_word_above_numbers(self) -> bool:
        """Whether, in some column, all but one or four in five of the later cells are numbers."""
        return any(
            is_word(top)
            and sum(map(is_number, rest)) >= max(min(0.8 * len(rest), len(rest) - 1), 1)
            for top, *rest in self.sample
        )

    def comes_again(self, cells: Sequence[str]) -> NDArray[np.bool_]:
        """Which rows below the first hold any of `cells`."""
        wanted = pa.array([cell for cell in cells if cell], pa.string())
        found = [as_mask(pc.is_in(column[1:], wanted)) for column in self.columns]
        return np.asarray(np.any(found, axis=0))

    def with_header(self, notes: list[str]) -> "Table":
        """With the first row as names, and without the copies of it that joining files leaves."""
        assert self.lines is not None
        names = self.first_row
        rest = replace(
            self, columns=[c[1:] for c in self.columns], lines=self.lines[1:], names=names
        )
        again = np.full(len(rest), any(map(is_word, names)))
        for cells, name in zip(rest.columns, names, strict=True):
            again = again & as_mask(pc.equal(cells, name)) if again.any() else again
        if not again.any():
            return rest
        if (self.comes_again(list(filter(is_word, names))) & ~again).any():
            raise ValueError(
                f"{rest.at(int(again.argmax()))}: this could be data, or the header again"
            )
        notes.append(f"skipped the header where it comes again, on {rest.at(int(again.argmax()))}")
        columns = [cells.filter(~again) for cells in rest.columns]
        return replace(rest, columns=columns, lines=self.lines[1:][~again])

    def undecided(self, columns: list[int], role: str, option: str) -> ValueError:
        return ValueError(
            f"{self.heading}: each of {self.title(*columns)} could {role}; pass {option}"
        )

    def title(self, *columns: int) -> str:
        """Their names, or else positions, for a message."""
        names = [
            shown(self.names[i]) if self.names and self.names[i] else f"{i + 1}" for i in columns
        ]
        return ", ".join(names[:10]) + (", ..." if len(names) > 10 else "")


def _spelled(cells: Cells) -> list[str]:
    try:
        return list(as_strings(cells).to_pylist())
    except ValueError:  # Such as a column of lists, which matters only if it is used.
        return [str(cells.type)] * len(cells)


def is_counting(cells: Sequence[str], start: int = 0) -> bool:
    """Whether `cells` are 0, 1, 2 and so on, as a DataFrame calls its rows and columns."""
    return bool(cells) and all(cell == str(number) for number, cell in enumerate(cells, start))


def is_numbering(cells: Sequence[str]) -> bool:
    """The same from 0 or, as R counts, from 1."""
    return is_counting(cells) or is_counting(cells, 1)


def plain_name(name: str) -> str:
    """A column's name without case, punctuation, or a unit or type such as (km) or :int."""
    return re.sub(r"(?<=\w)\s*(\(.*\)|\[.*\]|:[a-z]+)$|[\W_]", "", name[:256]).lower()


def is_parquet(content: bytes) -> bool:
    return content.startswith(b"PAR1") and (content.endswith(b"PAR1") or b"\0" in content)


def read_parquet(content: bytes) -> Table:
    with damage("the Parquet file"):
        file = pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=True)
        # A run of equal values takes a few bytes of the file, however long it is.
        groups = [file.metadata.row_group(i) for i in range(file.metadata.num_row_groups)]
        check_cells(sum(group.num_rows for group in groups), file.metadata.num_columns)
        check_memory(sum(group.total_byte_size for group in groups), "the unpacked columns")
        table = file.read()
        table.validate(full=True)  # Reading does not check that text is UTF-8.
        return Table(table.columns or [pa.nulls(0)], table.column_names or [""])
