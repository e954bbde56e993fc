"""`read_graph`: tells a file's format, and hands it to that format's reader."""

import re
from dataclasses import fields, replace
from pathlib import Path

from rowfold._system.extras import require
from rowfold.io.data import GraphData
from rowfold.io.errors import naming
from rowfold.io.npz import array_names, read_npz
from rowfold.io.options import CHOICES, AnyPath, Column, Options

_LIBRARIES = ("pyarrow", "scipy", "bs4", "xopen")
_MARKS = {
    "mtx": re.compile(r"(?i)(\s*[#%].*\n){0,20}?\s*%+\s*MatrixMarket\s"),
    "dimacs": re.compile(r"([ \t]*([c#%].*)?\n){0,1000}[ \t]*p[ \t]+[a-z]+([ \t]+\d+){2}[ \t]*\n"),
}
_SUFFIXES = {"graph": "metis", "gr": "dimacs"} | {name: name for name in CHOICES["format"]}
# The options that only some formats have a use for.
_USED_BY = {
    **dict.fromkeys(("source", "target", "weight", "bipartite"), ("edges", "parquet")),
    "header": ("edges",),
    "separator": ("edges", "adjlist"),
    "text_ids": ("edges", "adjlist", "parquet"),
}


def read_graph(
    path: AnyPath,
    *,
    source: Column | None = None,
    target: Column | None = None,
    weight: Column | None = None,
    weighted: bool = True,
    both_directions: bool = False,
    bipartite: bool | None = None,
    header: bool | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    text_ids: bool = False,
    format: str | None = None,
    features: AnyPath | None = None,
    labels: AnyPath | None = None,
    table_header: bool | None = None,
    id_column: Column | None = None,
    label_column: Column | None = None,
    doubtful_labels: str | None = None,
    feature_columns: str = "numbers",
    edges_only: bool = False,
) -> GraphData:
    """Read an edge list, an adjacency list, Matrix Market, METIS, DIMACS, Parquet or an .npz.

    Args:
        source, target, weight: An edge list's columns, each a name or a position from 1.
        weighted: False leaves any weights unread.
        both_directions: Add the reverse of each edge whose reverse is not in the file.
        bipartite: Whether an id in both columns is two nodes, named like userId:7 and movieId:7.
        header: Whether an edge list's first row names its columns.
        separator: A punctuation mark, "tab", or "space" for any run of spaces and tabs.
        decimal: "." or ",".
        encoding: Of all the text files, if it is neither Unicode nor Windows-1252.
        text_ids: Take every id as a name, exactly as it is written.
        format: For a text file: "edges", "adjlist", "mtx", "metis" or "dimacs".
        features, labels: Tables with a row for each node's id, which become `x` and `y`.
        table_header: Whether those tables' first rows name their columns.
        id_column, label_column: Those tables' columns.
        doubtful_labels: Whether labels such as -1 and None are "classes", or are "missing".
        feature_columns: "numbers"; "all", which adds dates and categories and imputes what is
            missing; or "plain", which takes every column of undecorated numbers, even a split's.
        edges_only: Leave an archive's arrays about nodes unread.

    What is not given is told from the file; `notes` on the result says what was skipped or
    assumed. A file that is ambiguous, cut off or malformed raises a ValueError with the line and
    the cause. No pickle is ever loaded.
    """
    arguments = locals()
    options = Options(**{each.name: arguments[each.name] for each in fields(Options)})
    if Path(path).suffix.lower() == ".npz" or array_names(path):
        with naming(path):
            _check_options(options, "npz")
        data = read_npz(path, edges_only=edges_only and features is None and labels is None)
    else:
        notes: list[str] = []
        with naming(path):
            data = _read_text_or_parquet(Path(path), options, notes).noting(*notes)
    if not weighted:
        data = replace(data, edge_weight=None)
    if both_directions:
        with naming(path):
            data.require_square("adding both directions")
        data = data.with_reverses(~data.has_reverse())
    if features is not None or labels is not None:
        require("cli", "Reading features or labels", only=_LIBRARIES)
        from rowfold.io.nodes.attach import with_tables

        data = with_tables(data, features, labels, options)
    return data


def _check_options(options: Options, format: str) -> None:
    for name, formats in _USED_BY.items():
        default = False if name == "text_ids" else None
        if getattr(options, name) is not default and format not in formats:
            raise ValueError(f"--{name.replace('_', '-')} does not apply to the format {format}")


def _read_text_or_parquet(path: Path, options: Options, notes: list[str]) -> GraphData:
    require("cli", "Reading text or Parquet", only=_LIBRARIES)
    from rowfold.io.edges import edge_list, line_formats
    from rowfold.io.tables import table
    from rowfold.io.tables.text import as_text

    content = path.read_bytes()
    if table.is_parquet(content):
        _check_options(options, "parquet")
        return edge_list.edges_of(table.read_parquet(content), options, notes)
    text = as_text(content, options.encoding, notes)
    del content
    suffix = Path(re.sub(r"\.(gz|bz2|xz|zst)$", "", path.name.lower())).suffix[1:]
    marked = next((format for format, mark in _MARKS.items() if mark.match(text)), None)
    format = options.format or marked or _SUFFIXES.get(suffix, "edges")
    _check_options(options, format)
    readers = {
        "edges": edge_list.read_edge_list,
        "adjlist": line_formats.read_adjacency_list,
        "mtx": line_formats.read_matrix_market,
        "metis": line_formats.read_metis,
        "dimacs": line_formats.read_dimacs,
    }
    return readers[format](text, options, notes)
