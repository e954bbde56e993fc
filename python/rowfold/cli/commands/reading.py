"""The options for reading a graph, which every command shares."""

import functools
import inspect
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from rowfold.io import GraphData, read_graph
from rowfold.io.options import CHOICES

Reading = Mapping[str, Any]
"""The keyword arguments for `read_graph` that the user gave."""


def _option(
    kind: type, text: str, *flags: str, metavar: str | None = None, panel: str = "Reading the graph"
) -> Any:
    option = typer.Option(*flags, help=text, metavar=metavar, rich_help_panel=panel)
    return Annotated[kind | None, option]


_table_option = functools.partial(_option, panel="Reading features and labels")

_OPTIONS = {
    "source": _option(str, "The sources' column: a name, or a position from 1.", metavar="COLUMN"),
    "target": _option(str, "The targets' column.", metavar="COLUMN"),
    "weight": _option(str, "The weights' column.", metavar="COLUMN"),
    "weighted": _option(
        bool, "Whether to read weights, if there are any.", "--weights/--no-weights"
    ),
    "both_directions": _option(
        bool, "Add each edge's reverse, where it is missing.", "--both-directions"
    ),
    "bipartite": _option(
        bool, "Whether an id in both columns is two nodes.", "--bipartite/--no-bipartite"
    ),
    "header": _option(bool, "Whether the first row names the columns.", "--header/--no-header"),
    "separator": _option(str, "tab, space or a punctuation mark.", metavar="MARK"),
    "decimal": _option(str, "The decimal mark: a point or a comma.", metavar="MARK"),
    "encoding": _option(str, "Of text that is neither Unicode nor Windows-1252.", metavar="NAME"),
    "text_ids": _option(bool, "Take every id as a name, exactly as written.", "--text-ids"),
    "format": _option(str, f"For text: {', '.join(CHOICES['format'])}.", metavar="NAME"),
}
_TABLE_OPTIONS = {
    "features": _table_option(Path, "A table of node ids and their features.", metavar="FILE"),
    "labels": _table_option(Path, "A table of node ids and their classes.", metavar="FILE"),
    "table_header": _table_option(
        bool, "Whether their first rows name the columns.", "--table-header/--no-table-header"
    ),
    "id_column": _table_option(str, "The ids' column in those tables.", metavar="COLUMN"),
    "label_column": _table_option(str, "The classes' column.", metavar="COLUMN"),
    "doubtful_labels": _table_option(
        str, "What labels such as -1 and None are: classes, or missing.", metavar="WORD"
    ),
    "feature_columns": _table_option(
        str, "all (the default), numbers (no categories or dates) or plain.", metavar="WORD"
    ),
}
MaxClassesOption = Annotated[
    int | None, typer.Option(metavar="N", help="Take up to N different labels as classes.")
]


def read_for_training(path: Path, reading: Reading) -> GraphData:
    return read_graph(path, **{"feature_columns": "all", **reading})


def check_seed(seed: int) -> None:
    if not 0 <= seed < 2**63:
        raise ValueError(f"seed must be at least 0 and below 2^63, got {seed}")


def require_graph(reading: Reading, has_graph: bool) -> None:
    if reading and not has_graph:
        raise ValueError(f"options for reading need a GRAPH to read, got {', '.join(reading)}")


def _with_options(options: dict[str, Any], command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer `options` in place of the command's parameter `reading: Reading`."""

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        values = {name: arguments.pop(name) for name in options}
        command(reading={k: v for k, v in values.items() if v is not None}, **arguments)

    parameters = [p for p in inspect.signature(command).parameters.values() if p.name != "reading"]
    parameters += [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=option)
        for name, option in options.items()
    ]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


with_reading_options = functools.partial(_with_options, _OPTIONS)
with_table_options = functools.partial(_with_options, _TABLE_OPTIONS | _OPTIONS)
