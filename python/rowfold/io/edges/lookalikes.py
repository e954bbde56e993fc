"""Files and rows that would pass for edges, and give another graph than their author meant."""

import re

import numpy as np
import pyarrow as pa

from rowfold.io.data import GraphData
from rowfold.io.edges.names import MIXED
from rowfold.io.errors import refuse, shown
from rowfold.io.tables.layout import SPACE, split_line
from rowfold.io.tables.table import Table
from rowfold.io.tables.values import SUMMARY, is_number, matches

# As in (a, b) and [a, b], then a: b and a,b; and last a -> b.
_PUNCTUATED = (r"^[(\[{][^)\]}]*$", r"[:;,]$", r"^(<?[-=]{1,2}>|--)$")
_HEADER_WORD = f"(?i)^({MIXED.replace('>', '|')})$"
_IF_NAMES = "or pass --text-ids if these are names"


def refuse_other_layouts(table: Table) -> None:
    """Unnamed numbers that would pass for edges: a matrix, two rows, or a line of counts."""
    used = table.unindexed
    columns, count, layout = [table.sample[i] for i in used], len(table), None
    row, header = [cells[0] for cells in columns], [table.names[i] for i in used if table.names]
    if not row or not all(map(is_number, row + header)):
        return
    *sizes, edges = row
    if count == 2 and len(columns) > 4:
        layout = "a row of sources and a row of targets"
    elif count == len(columns) > 2 and (
        all(re.fullmatch(r"[01]([.,]0*)?(e\+0+)?", cell) for cells in columns for cell in cells)
        or all(re.fullmatch(r"0([.,]0*)?(e\+0+)?", c[i]) for i, c in enumerate(columns[:100]))
    ):
        layout = "a dense matrix"
    elif edges == str(count - 1) and count > 3 and not header and len(sizes) in (1, 2):
        ends = [cells[1:] for cells in table.columns[:2]]
        if "".join(sizes).isdecimal() and all(
            matches(cells, r"^\d{1,18}$").all() for cells in ends
        ):
            largest = max(int(np.max(cells.cast(pa.int64()).to_numpy())) for cells in ends)
            is_plausible = count - 1 > largest or sizes[1:] == sizes[:1]
            if 0 <= max(map(int, sizes)) - largest <= 1 and is_plausible:
                layout = "the counts of nodes and edges (delete the line)"
    if layout:
        raise ValueError(
            f"{table.heading}: this looks like {layout}; if it is not, pass --source and --target"
        )


def refuse_odd_names(
    table: Table, ends: tuple[int, int], data: GraphData, header: bool | None
) -> None:
    """Among names, almost any line would pass for an edge."""
    for line, comment in table.comments:
        cells = split_line(comment, table.separator or SPACE)
        is_above_header = table.names is not None and line < table.first_line
        if (
            len(cells) == len(table.columns)
            and re.match(r"(#|%|//)\w", comment)
            and not is_above_header
        ):
            raise ValueError(
                f"line {line}: {shown(cells[0])} could start a comment or be an id; "
                "pass --text-ids if it is an id, or else put a space after the mark"
            )
    for pattern in _PUNCTUATED:
        found = [[bool(re.search(pattern, cell)) for cell in table.sample[i]] for i in ends]
        for column, marked, others in zip(ends, found, found[::-1], strict=True):
            if all(marked) and (pattern == _PUNCTUATED[0] or not any(others)):
                raise ValueError(
                    f"{table.at(0)}: one column's ids have punctuation, as in "
                    f"{shown(table.sample[column][0])}; remove it, choose other columns with "
                    f"--source and --target, {_IF_NAMES}"
                )
    if header is False:
        return
    names, edges, sources = (
        pa.array(data.node_ids.tolist()),
        data.edge_index,
        table.columns[ends[0]],
    )
    for pattern, what in (
        (r"^:?[-=]{3,}:?$", "a rule"),
        (_HEADER_WORD, "another header"),
    ):
        found_in = matches(names, pattern)[edges]
        if np.array_equal(*found_in):  # Words that have edges to other nodes are nodes.
            refuse(
                found_in[0],
                sources,
                table.at,
                f"{{}} looks like {what}; delete the line, {_IF_NAMES}",
            )
    source, target = data.node_ids[edges[:, -1]].tolist()
    if re.match(SUMMARY, source) and is_number(target) and (edges == edges[0, -1]).sum() == 1:
        raise ValueError(
            f"{table.at(len(table) - 1)}: {shown(source)} looks like a summary of the table; "
            f"delete the line, {_IF_NAMES}"
        )
