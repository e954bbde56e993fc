"""Tables with a row for each node: their header, the column of their ids, and each row's node."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from rowfold.io.data import MASKS, PREDICTION_COLUMNS, GraphData, text_array
from rowfold.io.errors import refuse, shown
from rowfold.io.options import Options
from rowfold.io.tables.delimited import read_delimited
from rowfold.io.tables.ids import composed, loosened, number_ids
from rowfold.io.tables.layout import SPACE
from rowfold.io.tables.table import (
    INDEX_NAMES,
    TELLING_ROWS,
    Table,
    is_counting,
    is_numbering,
    is_parquet,
    plain_name,
    read_parquet,
)
from rowfold.io.tables.text import COMMENT, LONE_MARK, as_text
from rowfold.io.tables.values import (
    SUMMARY,
    Cells,
    as_mask,
    as_strings,
    is_number,
    is_word,
    matches,
)

# In order of preference.
ID_NAMES = (("node", "nodeid", "nid", "vertex", "vertexid"), ("id",), ("name", "nodename", "key"))
LABEL_NAMES = (
    ("label", "labels", "class", "classlabel", "classid", "nlabel"),
    ("category", "target", "y"),
)
_CHANCE_SHARE = 0.1  # A table that names fewer of the nodes is of another graph.
_RIVAL_SHARE = 0.8  # A column with this share of the best one's ids could hold them too.


@dataclass(frozen=True, eq=False)
class NodeTable:
    table: Table
    key: int  # The column of the ids.
    is_key_inferred: bool  # Or else the options gave it.
    columns: list[int]  # Those that may hold values.
    nodes: NDArray[Any]  # Of each row.


def read_node_table(
    data: GraphData, content: bytes, options: Options, may_add: bool, notes: list[str]
) -> tuple[GraphData, NodeTable]:
    """An id that no edge has becomes a new node of the result, if the graph and `may_add` allow."""
    data.require_square("a table of nodes")
    known = composed(_spelled(data.node_ids))
    if is_parquet(content):
        table = read_parquet(content)
    else:
        table = _read_text(as_text(content, options.encoding, notes), data, known, options, notes)
    if len(table) == 0 or len(table.filled) < 2:
        raise ValueError(f"{table.heading}: expected rows with a node's id and then its values")
    if options.bipartite:  # In a column called movieId, 7 is movieId:7.
        columns = list(table.columns)
        for kind in {data.node_ids[end].partition(":")[0] for end in (0, -1)}:
            for i in table.named([plain_name(kind)]):
                columns[i] = pc.binary_join_element_wise(kind, as_strings(columns[i]), ":")
        table = replace(table, columns=columns)
    # Of two tables, only one may have a column of that name.
    is_name = isinstance(options.id_column, str) and is_word(options.id_column)
    if is_name and not table.named([plain_name(str(options.id_column))]):
        options = replace(options, id_column=None)
    if options.id_column is None:
        key = _id_column(table, known, notes)
    else:
        key = table.find(options.id_column, "--id-column")
    is_numbered = table.names is None and key == 1 and _starts_with_index(table, options)
    left_out = [key, *([0] if is_numbered else [])]
    data, nodes = _find_nodes(data, known, table, key, options, may_add, notes)
    values = [i for i in table.unindexed if i not in left_out]
    return data, NodeTable(table, key, options.id_column is None, values, nodes)


def _starts_with_index(table: Table, options: Options) -> bool:
    """Whether the first column could be a DataFrame's index, in any order."""
    cells = table.sample[0]
    is_index = all(map(str.isdecimal, cells)) and len(set(cells)) == len(cells) >= TELLING_ROWS
    return options.feature_columns != "plain" and (is_index or table.counts_rows(0))


def _spelled(ids: NDArray[Any]) -> Cells:
    return as_strings(pa.array(ids if ids.dtype.kind in "iu" else ids.tolist()))


def _read_text(
    text: str, data: GraphData, known: Cells, options: Options, notes: list[str]
) -> Table:
    comment = LONE_MARK if options.text_ids or matches(known, "^(#|%|//)").any() else COMMENT
    is_header = partial(_has_usual_names, known=known, options=options)
    table = read_delimited(text, None, comment, is_header, notes)
    if options.table_header is False:
        return replace(table, names=None)
    if options.table_header or (table.names is None and _has_header(table, data, known, options)):
        table = table.with_header(notes)
    if table.names != list(PREDICTION_COLUMNS):
        return table
    # Our own predictions, in which an apostrophe keeps a name from a spreadsheet.
    return replace(table, columns=[pc.replace_substring_regex(c, "^'", "") for c in table.columns])


def _is_in(cell: str, cells: Cells) -> bool:
    return bool(pc.index(cells, cell).as_py() >= 0)


def _has_usual_names(row: list[str], known: Cells, options: Options) -> bool:
    given = [str(name) for name in (options.id_column, options.label_column) if name]
    usual = {*sum(ID_NAMES, ()), *map(plain_name, filter(is_word, given))}
    is_named = sum(map(bool, row)) > 1 and not usual.isdisjoint(map(plain_name, row))
    return is_named and not _is_in(row[0], known)


def _has_header(table: Table, data: GraphData, known: Cells, options: Options) -> bool:
    row, start = table.first_row, table.first_row[table.filled[0]]
    if _has_usual_names(row, known, options) or not start:  # The latter is above an index.
        return True
    if len(row) > 1 and is_counting(row):
        return _numbers_the_columns(table, data, known)
    has_node = any(_is_in(cell, known) for cell in (start, *filter(is_word, row[:9])))
    if has_node and not is_counting(row[:3]):
        return False
    if not any(map(is_number, row)) and not table.comes_again(row).any():
        return True
    is_numbered = len(row) > 3 and is_numbering(row[1:])
    return table.has_word_above_numbers() or (is_numbered and is_word(start))


def _numbers_the_columns(table: Table, data: GraphData, known: Cells) -> bool:
    """Whether a first row of 0,1 is what pandas calls unnamed columns, and not node 0's row."""
    has_words = any(set(map(is_word, filter(None, cells[1:]))) == {True} for cells in table.sample)
    if has_words or _is_in("0", table.columns[0][1:]):
        return True
    if table.separator == SPACE or (_is_in("0", known) and len(table) >= data.num_nodes):
        return False
    if len(table.columns) > 3 or data.has_names or data.node_ids.min(initial=3) > 2:
        return True
    raise ValueError(
        f"{table.heading}: {shown(' '.join(table.first_row))} could be a header or the row of "
        "node 0; pass --table-header or --no-table-header"
    )


def _columns_with_ids(table: Table, known: Cells) -> list[int]:
    """Those that name the most nodes, or nearly as many."""

    def are_ids(cells: Cells) -> Cells:
        return pc.is_in(composed(pc.replace_substring_regex(cells, r"^(\d+)[.,]0+$", r"\1")), known)

    # Only a column whose first cells differ, and name some nodes, is worth a look at all of them.
    rows, ruled_out = len(table.sample[0]), table.named(LABEL_NAMES[0])
    ruled_out += [i for i, name in enumerate(table.plain_names) if name.endswith("rank")]
    varied = [
        i for i in table.filled if 8 * len(set(table.sample[i])) > rows and i not in ruled_out
    ]
    seen = as_mask(are_ids(pa.array([c for i in varied for c in table.sample[i]], pa.string())))
    found = [varied[place] for place in np.unique(np.flatnonzero(seen) // rows)]
    hits = {i: pc.sum(are_ids(pc.unique(as_strings(table.columns[i])))).as_py() for i in found}
    return [i for i in found if hits[i] >= _RIVAL_SHARE * max(hits.values())]


def _id_column(table: Table, known: Cells, notes: list[str]) -> int:
    """The column that holds the graph's ids. Of several, a name or mere counting decides."""
    found, indexes = _columns_with_ids(table, known), table.named(INDEX_NAMES)
    counters = list(filter(table.counts_rows, found))
    rivals: list[int] = []
    if set(found) <= set(indexes):  # Row numbers may name nodes by chance.
        found = table.named(ID_NAMES[0] + ID_NAMES[1]) or found or table.filled
    elif len(table.filled) > 2:  # Of two, the other holds the values.
        rivals = found = [i for i in found if i not in indexes or i not in counters]
        if (
            table.names is None
            and counters[:2] == [0, 1]
            and table.columns[0].equals(table.columns[1])
        ):
            found = found[1:]  # The rows' numbers, before the same numbers as ids.
    named = [i for names in ID_NAMES for i in table.named(names, found)]
    key = [*named, *table.named(INDEX_NAMES, found), *found][0]
    # Row numbers are often called id, but never node.
    is_settled = key in named and (key not in counters or key in table.named(ID_NAMES[0]))
    others = [i for i in rivals if not table.columns[i].equals(table.columns[key])]
    others = [i for i in others if key not in named or i not in indexes]
    if others and not is_settled and len(table) >= TELLING_ROWS:
        raise table.undecided([key, *others], "hold the nodes' ids", "--id-column")
    if key != table.filled[0] or key in indexes:
        notes.append(f"the nodes' ids were taken from column {table.title(key)}")
    return key


def _find_nodes(
    data: GraphData,
    known: Cells,
    table: Table,
    key: int,
    options: Options,
    may_add: bool,
    notes: list[str],
) -> tuple[GraphData, NDArray[Any]]:
    cells, column = table.columns[key], f" (in column {table.title(key)})"
    ids, codes = number_ids([cells], table.at, options.text_ids or data.has_names, notes)
    repeated = np.ones(len(codes), np.bool_)
    repeated[np.unique(codes, return_index=True)[1]] = False
    refuse(repeated, cells, table.at, "a second row for the id {}" + column)
    given = _spelled(ids)
    places = np.array(pc.index_in(given, known).fill_null(-1))
    if not (is_new := places < 0).any():
        return data, places[codes]
    unmatched = known.filter(pc.invert(pc.is_in(known, given)))
    # A matrix or an archive says how many nodes there are, and its arrays have that many rows.
    is_foreign = (~is_new).sum() <= _CHANCE_SHARE * min(len(ids), len(known))
    has_arrays = any(getattr(data, name) is not None for name in ("y", "order", *MASKS))
    is_closed = isinstance(data.ids, int) or has_arrays or not may_add or is_foreign
    # Row numbers that miss some nodes and add others are not ids, or start from the wrong number.
    if is_closed or (options.id_column is None and len(unmatched) and table.counts_rows(key)):
        where = "a node of the graph" if may_add else "among the nodes that have features"
        hint = f"; the graph's ids are like {shown(unmatched[0])}" if len(unmatched) else ""
        hint += "" if is_closed else "; if these row numbers are the ids, pass --id-column"
        refuse(is_new[codes], cells, table.at, f"the id {{}} is not {where}{column}{hint}")
    respelled = is_new & as_mask(pc.is_in(loosened(given), loosened(unmatched)))
    refuse(respelled[codes], cells, table.at, "the edges spell the id {} with other case or zeros")
    summary = is_new & matches(given, SUMMARY)
    refuse(summary[codes], cells, table.at, "{} is not a node: delete this summary of the table")
    added = ids[is_new]
    places[is_new] = data.num_nodes + np.arange(len(added))
    notes.append(f"added {len(added):,} nodes that have no edges, such as {shown(added[0])}")
    if added.dtype.kind in "iu" and added.dtype == data.node_ids.dtype:
        joined = np.concatenate([data.node_ids, added])
    else:
        joined = text_array(list(map(str, data.node_ids.tolist() + added.tolist())))
    return replace(data, num_nodes=len(joined), ids=joined), places[codes]
