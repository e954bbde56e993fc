"""Labels and the split, from a table of nodes."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from rowfold.io.data import MASKS, GraphData, text_array
from rowfold.io.errors import refuse
from rowfold.io.nodes.rows import LABEL_NAMES, NodeTable
from rowfold.io.options import Options
from rowfold.io.tables.ids import NUMERAL, composed, doubts_about_names
from rowfold.io.tables.table import TELLING_ROWS, Table
from rowfold.io.tables.values import MISSING, as_strings, matches

_PARTS = dict(
    zip(MASKS, ("train|training", "val|valid|validation|dev", "test|testing"), strict=True)
)
_TRUE, _FALSE = r"(?i)^(1([.,]0*)?|true|t|yes|y)$", r"(?i)^(0([.,]0*)?|false|f|no|n)$"
_FEW_COLUMNS = 20  # Among more, the labels are told by their name alone.
_DOUBT = "{} could be a class or mean no label; pass --doubtful-labels classes or missing"
SPLIT_NAMES = ("split", "subset")


def label_column(source: NodeTable, options: Options, has_features: bool) -> int:
    table = source.table
    if options.label_column is not None:
        if (column := table.find(options.label_column, "--label-column")) == source.key:
            raise ValueError(f"the ids and the labels are both column {table.title(column)}")
        return column

    def has_classes(column: int) -> bool:
        """Gephi's Label is a caption for each node and its timeset empty; Neo4j's is a constant."""
        if pa.types.is_nested(table.columns[column].type):
            return False
        count = len(pc.unique(as_strings(table.columns[column])))
        is_caption = count == len(table) and (table.names or [""] * (column + 1))[column] == "Label"
        return len(table) < TELLING_ROWS or (count > 1 and not is_caption)

    found = sorted(set(source.columns) - set(split_columns(table)))
    if len(found) < _FEW_COLUMNS:
        found = list(filter(has_classes, found)) or found
    for names in LABEL_NAMES:
        found = table.named(names, found) or found
    if len(found) == 1 or (found and has_features and table.names is None):
        return found[-1]
    raise table.undecided(found or table.filled, "hold the labels", "--label-column")


def with_labels(
    data: GraphData, source: NodeTable, column: int, options: Options, notes: list[str]
) -> GraphData:
    """A node with no row, or with an empty cell, gets the label -1."""
    y = np.full(data.num_nodes, -1, np.int64)
    y[source.nodes], class_names = _parse(source.table, column, options, notes)
    if len(source.columns) > 1 and options.label_column is None:
        notes.append(f"the labels were taken from column {source.table.title(column)}")
    if unlabelled := int((y < 0).sum()):
        notes.append(f"{unlabelled:,} nodes have no label: no row, an empty cell or a negative one")
    return replace(data, y=y, class_names=class_names)


def _parse(
    table: Table, column: int, options: Options, notes: list[str]
) -> tuple[NDArray[Any], Any]:
    cells = composed(as_strings(table.columns[column]))
    given, doubtful = ~matches(cells, MISSING), matches(cells, "(?i)^(none|-)$")
    is_numeral = matches(cells, NUMERAL)
    if options.doubtful_labels is None and (given & ~is_numeral).sum() > 1:
        refuse(doubtful, cells, table.at, _DOUBT)
    given |= doubtful & (options.doubtful_labels == "classes")
    words = filter(None, pc.unique(cells.filter(~given)).to_pylist())
    notes.extend(f"{word!r} was read as no label" for word in words)
    labels, wrong = np.full(len(cells), -1, np.int64), given & ~is_numeral
    if wrong.sum() > 1 or (wrong.any() and given.sum() < TELLING_ROWS):
        classes = pc.unique(cells.filter(given)).sort()
        notes.extend(doubts_about_names(classes))
        labels[given] = pc.index_in(cells.filter(given), classes)
        return labels, text_array(classes.to_pylist())
    refuse(wrong, cells, table.at, "the label {} is not a number like all the rest")
    values = np.array(pc.replace_substring(cells.filter(given), ",", ".").cast(pa.float64()))
    wrong[given] = (values != values.round()) | (np.abs(values) >= 2**53)
    refuse(wrong, cells, table.at, "a label must be a name or a whole number, got {}")
    labels[given] = values
    classes = np.unique(labels[given])
    negatives = int((classes < 0).sum())
    if not negatives or options.doubtful_labels == "missing":
        return labels, None
    if options.doubtful_labels is None and len(classes) - negatives > 1:
        # One negative number apart from the rest is the usual mark; a scale runs through zero.
        if negatives > 1 or classes[0] == -classes[-1] or (classes[0] == -1 and len(classes) == 3):
            refuse(given & (labels < 0), cells, table.at, _DOUBT)
        return labels, None
    labels[given] = np.searchsorted(classes, labels[given])
    return labels, text_array(list(map(str, classes)))


def split_columns(table: Table) -> dict[int, str | None]:
    """The columns of flags, each with the mask that it is, and with None those that name a part."""
    found: dict[int, str | None] = dict.fromkeys(table.named(SPLIT_NAMES))
    bare = "?" if {"train", "test"} <= set(table.plain_names) else ""  # One alone may be a vehicle.
    flags = {mask: re.compile(rf"is({w})|({w})(masks?\d*){bare}") for mask, w in _PARTS.items()}
    parts = re.compile("(?i)" + "|".join(_PARTS.values()))
    for column, name in enumerate(table.plain_names):
        found.update((column, mask) for mask, pattern in flags.items() if pattern.fullmatch(name))
        if all(map(parts.fullmatch, set(table.sample[column]) - {""} or {""})):
            cells = as_strings(table.columns[column])
            if all(
                matches(cells, f"(?i)^({_PARTS[m]})$").any() for m in ("train_mask", "test_mask")
            ):
                found.setdefault(column)
    return found


def with_split(
    data: GraphData, source: NodeTable, label: int | None, options: Options
) -> GraphData:
    """From a column that names each node's part, or else from a column of flags for each part."""
    table, chosen = source.table, {}
    is_plain = options.feature_columns == "plain"
    found = dict.fromkeys(table.named(SPLIT_NAMES)) if is_plain else split_columns(table)
    for column in (i for i in found if i in source.columns and i != label):
        cells = as_strings(table.columns[column])
        if (mask := found[column]) is None:
            chosen = {name: matches(cells, f"(?i)^({words})$") for name, words in _PARTS.items()}
            known = np.any([*chosen.values(), matches(cells, MISSING)], axis=0)
            refuse(~known, cells, table.at, "the split must be train, val, test or empty, got {}")
            break
        is_set = matches(cells, _TRUE)
        known = is_set | matches(cells, _FALSE) | matches(cells, MISSING)
        refuse(~known, cells, table.at, f"{mask} must be true or false, got {{}}")
        chosen.setdefault(mask, is_set)  # Of several splits, the first.
    masks: dict[str, Any] = {name: np.zeros(data.num_nodes, np.bool_) for name in MASKS}
    for name, rows in chosen.items():
        masks[name][source.nodes[rows]] = True
    # With flags for only one of these two, the other has the labelled nodes that are left.
    absent = {"train_mask", "test_mask"} - set(chosen)
    if len(absent) == 1 and data.y is not None and data.y.ndim == 1:
        masks[absent.pop()] = (data.y >= 0) & ~np.any(list(masks.values()), axis=0)
    return replace(data, **masks) if chosen else data
