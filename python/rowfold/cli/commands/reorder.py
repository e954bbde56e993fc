"""`rowfold reorder`."""

from pathlib import Path
from time import perf_counter
from typing import Annotated

import typer

from rowfold.cli.commands.output import JsonFlag, format_seconds, make_console, print_json
from rowfold.cli.commands.reading import Reading, with_reading_options
from rowfold.io import atomic_write, read_graph, write_npz
from rowfold.io.npz import unread_arrays
from rowfold.ops.ordering import METHODS, check_method, find_order, measure_locality


@with_reading_options
def reorder(
    graph: Annotated[Path, typer.Argument(metavar="IN", help="The graph, in any format.")],
    out: Annotated[Path, typer.Argument(metavar="OUT.npz", help="Replaced only on success.")],
    method: Annotated[str, typer.Option(metavar="M", help=f"{', '.join(METHODS)}.")] = "auto",
    as_json: JsonFlag = False,
    *,
    reading: Reading,
) -> None:
    """Renumber a graph's nodes, and write it with its features, its own ids and the order."""
    check_method(method)
    if out.suffix.lower() != ".npz":
        raise ValueError(f"{out}: the output is a NumPy archive, so its name must end in .npz")
    with atomic_write(out) as file:
        data = read_graph(graph, **reading)
        data.require_square("rowfold reorder")
        if unread := ", ".join(unread_arrays(graph)):
            if out.exists() and out.samefile(graph):
                raise ValueError(f"{out}: replacing the input would lose {unread}; write elsewhere")
            data = data.noting(f"arrays that were not copied in full: {unread}")
        planned = data.graph
        start = perf_counter()
        order, used = find_order(planned, method)
        seconds = perf_counter() - start
        result = data.permute(order)
        before, after = measure_locality(planned), measure_locality(result.graph)
        write_npz(file, result)

    console = make_console(stderr=as_json)
    for note in data.notes:
        console.print(f"note: {note}", style="dim")
    console.print(f"{graph}: {data.num_nodes:,} nodes, {data.num_edges:,} edges")
    if used == "identity":
        console.print("auto expects no gain, so the nodes keep their numbers")
    else:
        console.print(
            f"{used} order in {format_seconds(seconds)}; gathers that miss a core's cache: "
            f"{before['core_misses']:.0%} before, {after['core_misses']:.0%} after"
        )
    console.print(f"wrote {out}")
    if as_json:
        print_json(
            {
                "input": str(graph),
                "output": str(out),
                "nodes": data.num_nodes,
                "edges": data.num_edges,
                "method": method,
                "used": used,
                "seconds": seconds,
                "locality": {"before": before, "after": after},
                "notes": data.notes,
            }
        )
