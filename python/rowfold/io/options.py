"""How to read a file, where the file itself does not say."""

import codecs
import os
from dataclasses import dataclass

CHOICES = {
    "format": ("edges", "adjlist", "mtx", "metis", "dimacs"),
    "decimal": (".", ","),
    "doubtful_labels": ("classes", "missing"),
    "feature_columns": ("all", "numbers", "plain"),
}
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}

AnyPath = str | os.PathLike[str]
Column = str | int
"""A name in the header, or a position counted from 1."""


@dataclass(frozen=True)
class Options:
    """The arguments of `read_graph` that the readers consult."""

    source: Column | None
    target: Column | None
    weight: Column | None
    weighted: bool
    bipartite: bool | None
    header: bool | None
    separator: str | None
    decimal: str | None
    encoding: str | None
    text_ids: bool
    format: str | None
    table_header: bool | None
    id_column: Column | None
    label_column: Column | None
    doubtful_labels: str | None
    feature_columns: str

    def __post_init__(self) -> None:
        if (self.source is None) != (self.target is None):
            raise ValueError("source and target must be given together")
        if self.weight is not None and not self.weighted:
            raise ValueError(f"weight names the column {self.weight!r}, but weights are turned off")
        for name, choices in CHOICES.items():
            if (value := getattr(self, name)) not in (None, *choices):
                raise ValueError(f"{name} must be one of {str(choices)[1:-1]}, got {value!r}")
        try:
            codecs.lookup(self.encoding or "utf-8")
        except LookupError:
            raise ValueError(
                f"encoding must be like utf-32 or cp1251, got {self.encoding!r}"
            ) from None
        if self.separator is not None:
            mark = _SEPARATOR_NAMES.get(self.separator, self.separator)
            if len(mark) != 1 or not mark.isascii() or mark.isalnum() or mark in '"\r\n\0':
                raise ValueError(f"separator must be tab, space or punctuation, got {mark!r}")
            object.__setattr__(self, "separator", mark)
