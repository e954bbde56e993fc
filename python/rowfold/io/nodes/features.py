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

from rowfold.graph import invert
from rowfold.io.data import GraphData
from rowfold.io.errors import refuse, shown
from rowfold.io.limits import check_cells
from rowfold.io.nodes.labels import SPLIT_NAMES, split_columns
from rowfold.io.nodes.rows import ID_NAMES, LABEL_NAMES, NodeTable
from rowfold.io.options import Options
from rowfold.io.tables import values
from rowfold.io.tables.table import SAMPLE_ROWS, TELLING_ROWS, Table, plain_name
from rowfold.io.tables.values import MISSING, Cells, as_strings, matches

_MOST_CATEGORIES = 256  # Of one column. Each takes a float for every node.
_DAYS = ("%Y/%m/%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y")
_FEW_CATEGORIES = 20  # Among so few values, a word beside numbers is one more, as in 1, 2, 3+.


def with_features(
    data: GraphData,
    source: NodeTable,
    label: int | None,
    label_name: str | None,
    options: Options,
    notes: list[str],
) -> GraphData:
    """Every node needs a row. `label` is the labels' column, if they are in this table too."""
    table, mode = source.table, options.feature_columns
    if len(source.nodes) < data.num_nodes:
        absent = np.setdiff1d(np.arange(data.num_nodes), source.nodes)
        raise ValueError(
            f"no row for {len(absent):,} of the graph's nodes, such as "
            f"{shown(data.node_ids[absent[0]])}; the ids are in column {table.title(source.key)}"
        )
    columns = [i for i in _feature_columns(source, options) if i != label]
    leaks = _copies_of_labels(data, source, columns, label_name, notes)
    columns = [i for i in columns if i not in leaks or mode != "all"]
    numeric = [i for i in columns if _holds_numbers(table, i, mode)]
    mark = options.decimal or values.decimal_mark(c for i in numeric for c in set(table.sample[i]))
    blocks: dict[int, NDArray[Any]] = {}  # The features that each column gives, one to a row.
    hint = "; an empty cell would be filled in" if mode == "all" else ""
    for column in numeric:
        cells, at = table.columns[column], partial(table.at_cell, column)
        blocks[column] = values.parse_numbers(cells, at, "a feature", mark, table.separator, hint)[
            None
        ]
        problem = "a feature is missing; --feature-columns all fills it in"
        refuse(np.isnan(blocks[column][0]) & (mode != "all"), cells, at, problem)
    for column in sorted(set(columns) - set(numeric)) if mode == "all" else ():
        with suppress(ValueError):  # A column of lists has no text.
            cells = values.with_nulls(as_strings(table.columns[column]))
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
    return replace(data, x=np.ascontiguousarray(x.T)[invert(source.nodes, data.num_nodes)])


def _feature_columns(source: NodeTable, options: Options) -> list[int]:
    """All but ids, the split and what is named as labels are. A y may be a coordinate."""
    table, mode = source.table, options.feature_columns
    names = [*LABEL_NAMES[0], "target", *SPLIT_NAMES, *ID_NAMES[0], *ID_NAMES[1]]
    names += [] if mode == "all" else ["category"]
    if isinstance(options.label_column, str) and values.is_word(options.label_column):
        names.append(plain_name(options.label_column))
    left_out = {*table.named(names), *(() if mode == "plain" else split_columns(table))}
    if mode == "all" and len(table) >= TELLING_ROWS:
        left_out |= set(filter(table.counts_rows, source.columns))
    return [i for i in source.columns if i not in left_out]


def _copies_of_labels(
    data: GraphData, source: NodeTable, columns: list[int], name: str | None, notes: list[str]
) -> list[int]:
    """The columns that follow from the labels, and have their name or their very values."""
    if data.y is None or data.y.ndim != 1:
        return []
    table, y = source.table, data.y[source.nodes].astype(np.int64)
    known = y >= 0
    classes, firsts, codes = np.unique(y[known], return_index=True, return_inverse=True)
    rows = np.flatnonzero(known)[firsts]
    sampled = [(i, c) for i, c in enumerate(y[:SAMPLE_ROWS].tolist()) if c >= 0]
    sampled_classes = len({c for _, c in sampled})
    labels = list(map(str, classes if data.class_names is None else data.class_names[classes]))
    copies = []
    for column in columns if len(classes) > 1 else ():
        if len({(table.sample[column][i], c) for i, c in sampled}) > sampled_classes:
            continue
        with suppress(ValueError):  # A column of lists has no text.
            cells = as_strings(table.columns[column])
            by_class = cells.take(rows)
            follows = pc.equal(cells.filter(known), by_class.take(codes))
            spelled = [cell.removesuffix(".0") for cell in by_class.to_pylist()]
            if not pc.all(follows).as_py() or len(set(spelled)) == 1:
                continue
            title = table.title(column)
            is_named = re.search(f"label|class|target|^{name or 'label'}", plain_name(title))
            if is_named or spelled == labels:
                copies.append(column)
            if is_named or len(set(spelled)) == len(classes):
                notes.append(f"column {title} gives the labels away")
    return copies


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
        # A few words that stand for unknown numbers are a fault. Many make a column of codes.
        is_varied = len(cells) <= _FEW_CATEGORIES or (given & ~numbers).sum() > _FEW_CATEGORIES
        return bool(
            2 * words < total and not (mode != "plain" and is_varied and 20 * words > total > 20)
        )
    return False


def _times(cells: Cells, sample: Cells) -> Cells | None:
    """In ISO's form, or days in a spreadsheet's, if their order can be read in only one way."""
    for kind in (pa.timestamp(unit, zone) for unit in ("us", "ns") for zone in (None, "UTC")):
        with suppress(pa.ArrowInvalid):
            sample.cast(kind)  # A cast is slow to fail.
            return cells.cast(kind).cast(pa.timestamp("us", kind.tz), safe=False)
    readings = []
    for form in _DAYS if matches(sample, r"^\d+[./]\d+[./]\d+").all() else ():
        with suppress(pa.ArrowInvalid):
            readings.append(pc.strptime(pc.replace_substring_regex(cells, " .*", ""), form, "us"))
    return readings[0] if len(readings) == 1 else None


def _encoded(cells: Cells, title: str, notes: list[str]) -> NDArray[Any] | None:
    """Dates as seconds, or else a feature for each category. Names that seldom repeat give none."""
    if len(given := cells.drop_null()) == 0:
        return None
    if (times := _times(cells, given[:SAMPLE_ROWS])) is not None:
        return np.array(times.cast(pa.int64()), np.float64)[None] / 1e6
    found, counts = pc.value_counts(given.sort()).flatten()
    if 2 * len(found) > len(given):
        return None
    kept = found.take(np.sort(np.argsort(-counts.to_numpy(), kind="stable")[:_MOST_CATEGORIES]))
    empty = f"; {cells.null_count:,} missing values are in none" if cells.null_count else ""
    notes.append(f"column {title} gave {len(kept)} features for {len(found):,} categories{empty}")
    codes = np.asarray(pc.index_in(cells, kept).fill_null(-1))
    return np.asarray(np.arange(len(kept))[:, None] == codes)
