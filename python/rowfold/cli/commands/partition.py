"""`rowfold partition`."""

from pathlib import Path
from time import perf_counter
from typing import Annotated

import typer
from rich import box
from rich.table import Table

from rowfold.cli.commands.output import (
    JsonFlag,
    format_bytes,
    format_seconds,
    make_console,
    print_json,
)
from rowfold.cli.commands.reading import (
    MaxClassesOption,
    Reading,
    check_seed,
    read_for_training,
    with_table_options,
)
from rowfold.io.partitioning import METHODS, check_parts, choose_method
from rowfold.io.shards import check_destination, write_shards


@with_table_options
def partition(
    graph: Annotated[Path, typer.Argument(metavar="GRAPH", help="The graph, in any format.")],
    directory: Annotated[
        Path, typer.Argument(metavar="DIR", help="Shards there are replaced only on success.")
    ],
    parts: Annotated[int, typer.Option(metavar="N", help="The number of ranks.")],
    method: Annotated[str, typer.Option(metavar="M", help=f"{', '.join(METHODS)}.")] = "auto",
    max_classes: MaxClassesOption = None,
    seed: Annotated[int, typer.Option(metavar="N", help="For a missing split or features.")] = 0,
    as_json: JsonFlag = False,
    *,
    reading: Reading,
) -> None:
    """Cut a graph into a shard for each rank, so that none has to load all of it."""
    from rowfold.cli.training.sharing import settle

    method = choose_method(method)
    check_parts(parts)
    check_seed(seed)
    check_destination(directory)
    data = read_for_training(graph, reading)
    try:
        data, training = settle(data, seed, max_classes)
    except ValueError as error:  # The shards still serve a program of the user's own.
        training = {"obstacle": str(error)}
        data = data.noting(f"rowfold train cannot use these shards, since {error}")
    start = perf_counter()
    manifest = write_shards(directory, data, parts, method, training=training)
    seconds = perf_counter() - start

    console = make_console(stderr=as_json)
    for note in data.notes:
        console.print(f"note: {note}", style="dim")
    console.print(f"{graph}: {data.num_nodes:,} nodes, {data.num_edges:,} edges")
    table = Table(box=box.SIMPLE_HEAD)
    for title in ("rank", "nodes", "edges", "halo", "file"):
        table.add_column(title, justify="right")
    for rank, shard in enumerate(manifest.shards):
        counts = (f"{shard[key]:,}" for key in ("nodes", "edges", "halo"))
        table.add_row(str(rank), *counts, format_bytes(shard["bytes"]))
    console.print(table)
    console.print(f"wrote {directory} by {method} in {format_seconds(seconds)}")
    if as_json:
        keys = ("nodes", "edges", "parts", "method", "shards", "notes")
        report = {"input": str(graph), "output": str(directory), "seconds": seconds}
        print_json(report | {key: getattr(manifest, key) for key in keys})
