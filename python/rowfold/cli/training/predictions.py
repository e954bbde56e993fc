"""Each node's predicted class, under the ids and labels of the user's own files."""

import csv
import io
import re
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from rowfold.cli.training.result import Predictions
from rowfold.cli.training.task import Task
from rowfold.io.data import PREDICTION_COLUMNS, GraphData

_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
# What a spreadsheet would run as a formula, or turn into a number, a date or a truth value,
# and what a reader would skip as a comment.
_CONVERTED = re.compile(
    rf"""\s*(?:
        [-=+@'#%].* | //.* | true | false
        | [$€£(]* [.,]? \d [-+\d\s.,:/%)etz]* ([ap]m)?
        | (\d+[-\s/.]?)? {_MONTH} [-\s/.]? \d[-\d\s,/]* | \d+[-\s/.]? {_MONTH}
    )""",
    re.IGNORECASE | re.VERBOSE | re.DOTALL,
)


def write_predictions(
    file: BinaryIO, path: Path, data: GraphData, task: Task, predictions: Predictions
) -> None:
    """Write Parquet, tab-separated or else comma-separated text, as the suffix of `path` says."""
    assert data.y is not None
    labelled = task.y >= 0
    classes = np.unique(data.y[labelled]).astype(np.int64)
    names = classes if data.class_names is None else data.class_names[classes]
    split = np.full(data.num_nodes, None)
    for part in ("test", "val", "train"):
        split[getattr(task, part)] = part
    probabilities = predictions.probabilities.astype(np.float64).round(6)
    labels = np.where(labelled, names[task.y].astype(object), np.array(None))
    values = data.node_ids, names[predictions.classes], probabilities, labels, split
    columns: dict[str, NDArray[Any]] = dict(zip(PREDICTION_COLUMNS, values, strict=True))
    if path.suffix.lower() == ".parquet":
        import pyarrow as pa
        import pyarrow.parquet as pq

        pq.write_table(pa.table(columns), file)
        return
    text = io.StringIO()
    writer = csv.writer(text, delimiter="\t" if path.suffix.lower() == ".tsv" else ",")
    writer.writerow(columns)
    cells = (
        map(_kept_as_text if name == "node" else _kept_as_label, column.tolist())
        for name, column in columns.items()
    )
    writer.writerows(zip(*cells, strict=True))
    # Without a byte-order mark, Excel reads UTF-8 as the local code page.
    content = text.getvalue()
    file.write(content.encode("ascii" if content.isascii() else "utf-8-sig"))


def _kept_as_label(cell: object) -> object:
    """A truth value or a whole number is meant as one, and a spreadsheet does it no harm."""
    is_harmless = isinstance(cell, str) and re.fullmatch(r"(?i)true|false|0|-?[1-9]\d{0,14}", cell)
    return cell if is_harmless else _kept_as_text(cell)


def _kept_as_text(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _CONVERTED.fullmatch(cell) else cell
