"""Features from a table of nodes: its numbers and, on request, its dates and categories."""

import re
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from rowfold.io.data import GraphData
from rowfold.io.errors import refuse, shown
from rowfold.io.limits import check_cells
from rowfold.io.nodes.labels import FLAG_NAMES, SPLIT_NAMES
from rowfold.io.nodes.rows import ID_NAMES, LABEL_NAMES, NodeTable
from rowfold.io.options import Options
from rowfold.io.tables import values
from rowfold.io.tables.table import SAMPLE_ROWS, Table, plain_name
from rowfold.io.tables.values import MISSING, Cells, as_strings, matches

_MOST_CATEGORIES = 256  # Of one column. Each takes a float for every node.
_FEW_CATEGORIES = 20  # Among so few values, a word beside numbers is one more, as in 1, 2, 3+.


def with_features(
    data: GraphData, source: NodeTable, label: int | None, options: Options, notes: list[str]
) -> GraphData:
    """Every node needs a row. `label` is the labels' column, if they are in this table too."""
    table, mode = source.table, options.feature_columns
    if len(source.nodes) < data.num_nodes:
        absent = np.setdiff1d(np.arange(data.num_nodes), source.nodes)
        raise ValueError(
            f"no row for {len(absent):,} of the graph's nodes, such as "
            f"{shown(data.node_ids[absent[0]])}; the ids are in column {table.title(source.key)}"
        )
    columns = _feature_columns(data, source, label, options, notes)
    numeric = [i for i in columns if _holds_numbers(table, i, mode)]
    mark = options.decimal or values.decimal_mark(c for i in numeric for c in set(table.sample[i]))
    blocks: dict[int, NDArray[Any]] = {}  # The features that each column gives, one to a row.
    for column in numeric:
        cells, at = table.columns[column], partial(table.at_cell, column)
        blocks[column] = values.parse_numbers(cells, at, "a feature", mark, table.separator)[None]
        problem = "a feature is missing; --feature-columns all fills it in"
        refuse(np.isnan(blocks[column][0]) & (mode != "all"), cells, at, problem)
    for column in sorted(set(columns) - set(numeric)) if mode == "all" else ():
        with suppress(ValueError):  # A column of lists has no text.
            cells = as_strings(table.columns[column])
            cells = pc.if_else(matches(cells, MISSING), None, cells)
            if (block := _encoded(cells, table.title(column), notes)) is not None:
                blocks[column] = block
    gaps = {i: count for i in sorted(blocks) if (count := int(np.isnan(blocks[i]).sum()))}
    if gaps:
        blocks |= {i: np.nan_to_num(blocks[i], nan=np.nanmedian(blocks[i])) for i in gaps}
        filled = f"imputed {sum(gaps.values()):,} missing values with their column's median"
        notes.append(f"{filled}, in {table.title(*gaps)}")
    if unused := [i for i in source.columns if i not in blocks]:
        notes.append(f"columns that are not features: {table.title(*unused)}")
    if not blocks:
        raise ValueError(f"{table.heading}: no column holds numbers, other than ids and labels")
    check_cells(data.num_nodes, sum(map(len, blocks.values())))
    x = np.concatenate([blocks[i] for i in sorted(blocks)], dtype=np.float32)
    return replace(data, x=np.ascontiguousarray(x.T)[source.nodes.argsort()])


def _feature_columns(
    data: GraphData, source: NodeTable, label: int | None, options: Options, notes: list[str]
) -> list[int]:
    """All but ids, the split and labels, which would give the answer away. A y is a coordinate."""
    table, mode = source.table, options.feature_columns
    names = [*LABEL_NAMES[0], "target", *SPLIT_NAMES, *ID_NAMES[0], *ID_NAMES[1]]
    names += {"plain": ["category"], "numbers": ["category", *FLAG_NAMES], "all": FLAG_NAMES}[mode]
    if isinstance(options.label_column, str) and values.is_word(options.label_column):
        names.append(plain_name(options.label_column))
    columns = sorted(set(source.columns) - {label, *table.named(names)})
    if data.y is None or data.y.ndim != 1:
        return columns
    y = data.y[source.nodes].astype(np.int64)
    rows = np.flatnonzero(y[:SAMPLE_ROWS] >= 0)
    labels = list(map(str, y[rows] if data.class_names is None else data.class_names[y[rows]]))
    for column in list(columns) if len(set(labels)) > 1 else ():
        cells = [table.sample[column][row].removesuffix(".0") for row in rows]
        if len(set(labels)) == len(set(cells)) == len(set(zip(cells, labels, strict=True))):
            pairs = pa.table({"cell": as_strings(table.columns[column]), "y": y}).filter(y >= 0)
            if len(pairs.group_by(["cell", "y"]).aggregate([])) == len(pc.unique(pairs["cell"])):
                notes.append(f"column {table.title(column)} gives the labels away")
                is_copy = cells == labels or re.search("(?i)label|class", table.title(column))
                columns = [i for i in columns if i != column or not is_copy or mode != "all"]
    return columns


def _holds_numbers(table: Table, column: int, mode: str) -> bool:
    """If most cells do. The rest then have to."""
    if all(map(values.is_number, set(table.sample[column]))):
        return True
    with suppress(ValueError):
        cells, counts = pc.value_counts(as_strings(table.columns[column])).flatten()
        given, counts = ~matches(cells, MISSING), counts.to_numpy()
        plain = cells if mode == "plain" else values.undecorated(cells)
        numbers = matches(plain, f"(?i)^({values.NUMBER}|true|false)$")
        words, total = counts[given & ~numbers].sum(), counts[given].sum()
        is_category = mode == "all" and len(cells) <= _FEW_CATEGORIES and 20 * words > total > 20
        return bool(2 * words < total and not is_category)
    return False


def _encoded(cells: Cells, title: str, notes: list[str]) -> NDArray[Any] | None:
    """Dates as seconds, or else a feature for each category. Names that seldom repeat give none."""
    if len(given := cells.drop_null()) == 0:
        return None
    for kind in (pa.timestamp("ns"), pa.timestamp("ns", "UTC")):
        with suppress(pa.ArrowInvalid):
            given[:SAMPLE_ROWS].cast(kind)  # A cast is slow to fail.
            return np.array(cells.cast(kind).cast(pa.int64()), np.float64)[None] / 1e9
    found, counts = pc.value_counts(given.sort()).flatten()
    if 2 * len(found) > len(given):
        return None
    kept = found.take(np.sort(np.argsort(-counts.to_numpy(), kind="stable")[:_MOST_CATEGORIES]))
    empty = f"; {cells.null_count:,} missing values are in none" if cells.null_count else ""
    notes.append(f"column {title} gave {len(kept)} features for {len(found):,} categories{empty}")
    codes = np.asarray(pc.index_in(cells, kept).fill_null(-1))
    return np.asarray(np.arange(len(kept))[:, None] == codes)
