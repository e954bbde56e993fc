"""Adding tables of features and labels to a graph, in the order that each step needs."""

import os
from dataclasses import replace
from pathlib import Path

from rowfold.io.data import GraphData
from rowfold.io.errors import naming
from rowfold.io.nodes.features import with_features
from rowfold.io.nodes.labels import label_column, with_labels, with_split
from rowfold.io.nodes.rows import read_node_table
from rowfold.io.options import AnyPath, Options


def with_tables(
    data: GraphData, features: AnyPath | None, labels: AnyPath | None, options: Options
) -> GraphData:
    """The features settle which nodes there are, and the labels what may not be a feature."""
    if features is not None and labels is not None and os.path.samefile(features, labels):
        labels = features
    notes: dict[AnyPath, list[str]] = {path: [] for path in (features, labels) if path is not None}
    data = data if labels is None else replace(data, y=None)
    sources = {}
    for path in notes:
        may_add = path == features or (features is None and data.x is None)
        with naming(path):
            content = Path(path).read_bytes()
            data, sources[path] = read_node_table(data, content, options, may_add, notes[path])
    if options.id_column is not None and all(s.is_key_inferred for s in sources.values()):
        with naming(path):
            sources[path].table.find(options.id_column, "--id-column")  # Raises: none has it.

    column, name = None, None
    if labels is not None:
        with naming(labels):
            source = sources[labels]
            column = label_column(source, options, labels == features)
            name = source.table.plain_names[column] if source.table.names else None
            data = with_labels(data, source, column, options, notes[labels])
    for path, source in sources.items():
        own_column = column if path == labels else None
        with naming(path):
            if path == features:
                data = with_features(data, source, own_column, name, options, notes[path])
            if path == labels or options.feature_columns != "plain":
                data = with_split(data, source, own_column, options)
    return data.noting(*(f"{Path(path).name}: {note}" for path in notes for note in notes[path]))
