"""`rowfold inspect`."""

import contextlib
from pathlib import Path
from typing import Annotated, Any, BinaryIO

import numpy as np
import typer
from rich.console import Console

from rowfold._native.switches import using_threads
from rowfold._system.extras import require
from rowfold._system.memory import is_out_of_memory
from rowfold.cli.bench.device import Device
from rowfold.cli.bench.settings import Settings
from rowfold.cli.commands import inspect_report
from rowfold.cli.commands.bench_report import print_machine
from rowfold.cli.commands.output import JsonFlag, make_console, print_json
from rowfold.cli.commands.reading import Reading, with_reading_options
from rowfold.cli.inspection.kernels import KERNELS
from rowfold.cli.inspection.payback import best_order, verdict
from rowfold.cli.inspection.structure import describe
from rowfold.graph import Graph
from rowfold.io import GraphData, atomic_write, read_graph
from rowfold.ops.ordering import METHODS, check_method

# Arrays of nodes x width for each operand: itself, its gradient or permuted copy, and the pool's.
_ARRAYS_PER_OPERAND = 3
_OTHER_ARRAYS = 5


@with_reading_options
def inspect(
    graph: Annotated[Path, typer.Argument(metavar="GRAPH", help="The graph, in any format.")],
    device: Annotated[str, typer.Option(metavar="D", help="cpu, cuda or cuda:N.")] = "cpu",
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE.png", help="Draw the matrix, degrees and roofline.")
    ] = None,
    method: Annotated[
        list[str] | None,
        typer.Option(metavar="M", help=f"{', '.join(METHODS)}. Repeat it to compare several."),
    ] = None,
    only: Annotated[
        list[str] | None, typer.Option(metavar="KERNEL", help=f"{', '.join(KERNELS)}. Repeatable.")
    ] = None,
    scramble: Annotated[
        bool, typer.Option("--scramble", help="First number the nodes at random.")
    ] = False,
    width: Annotated[int, typer.Option(metavar="N", help="Features in a row.")] = 128,
    layers: Annotated[int, typer.Option(metavar="N", min=1, help="Layers in an epoch.")] = 2,
    threads: Annotated[int | None, typer.Option(metavar="N", help="By default torch's.")] = None,
    repeats: Annotated[
        int, typer.Option(metavar="N", help="The most rounds of timing.")
    ] = Settings.repeats,
    budget: Annotated[
        float, typer.Option(metavar="S", help="Seconds for each timing; 3 rounds always run.")
    ] = Settings.budget,
    as_json: JsonFlag = False,
    *,
    reading: Reading,
) -> None:
    """Describe a graph, and measure whether reordering its nodes pays."""
    require("torch", "rowfold inspect", only=("torch",))
    settings = Settings((), (width,), Device(device), threads, repeats, budget)
    kernels, methods = list(dict.fromkeys(only or KERNELS)), list(dict.fromkeys(method or ()))
    _check_options(kernels, methods, plot)
    console = make_console(stderr=as_json)
    with atomic_write(plot) if plot else contextlib.nullcontext() as picture:
        data = read_graph(graph, edges_only=True, **reading)
        if plot and data.num_edges == 0:
            raise ValueError(f"{graph}: the graph has no edges, so nothing to draw")
        if scramble:
            data = data.permute(np.random.default_rng(0).permutation(data.num_nodes))
        settings.device.require_backend()
        report: dict[str, Any] = {
            "settings": {"width": width, "layers": layers, "repeats": repeats, "budget": budget},
            "graph": {"name": graph.name, "path": str(graph), "scrambled": scramble},
            "notes": list(data.notes),
            "orders": [],
            "kernels": {},
            "ceilings": None,
        }
        try:
            _fill(report, data, kernels, methods, settings, console, picture)
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            raise MemoryError(f"{graph} at width {width}: try a smaller --width") from None
    if plot:
        console.print(f"wrote {plot}")
    if as_json:
        print_json(report)


def _check_options(kernels: list[str], methods: list[str], plot: Path | None) -> None:
    for name in kernels:
        if name not in KERNELS:
            raise ValueError(f"kernel must be one of {', '.join(KERNELS)}, got {name!r}")
    for name in methods:
        check_method(name)
    if plot and plot.suffix.lower() != ".png":
        raise ValueError(f"{plot}: the picture is a PNG, so its name must end in .png")


def _fill(
    report: dict[str, Any],
    data: GraphData,
    kernels: list[str],
    methods: list[str],
    settings: Settings,
    console: Console,
    picture: BinaryIO | None,
) -> None:
    """Work the report out, and print each part as soon as it is known."""
    # These load torch and Matplotlib, which would slow down --help.
    from rowfold.cli.bench.inputs import edges_as_given
    from rowfold.cli.bench.machine import describe_machine
    from rowfold.cli.inspection.ceilings import measure_ceilings
    from rowfold.cli.inspection.measure import measure_kernel, reorder_timed

    device, width, layers = settings.device, settings.widths[0], report["settings"]["layers"]
    with using_threads(settings.threads):
        report["machine"] = describe_machine(device)
        graph = Graph(edges_as_given(data, device), data.sides or data.num_nodes)
        report["graph"] |= describe(data, graph)
        inspect_report.print_structure(console, report)
        if data.num_edges == 0:
            report["verdict"] = "The graph has no edges, so there is nothing to measure."
            console.print(f"\n{report['verdict']}", style="bold")
            return
        operands = max(len(KERNELS[name].operands) for name in kernels)
        arrays = _ARRAYS_PER_OPERAND * operands + _OTHER_ARRAYS
        if shortage := device.shortage(4 * arrays * data.num_nodes * width):
            raise MemoryError(f"timing at width {width} {shortage}: try a smaller --width")

        orders = (
            [] if data.sides else [reorder_timed(graph, m, settings) for m in methods or ["auto"]]
        )
        if orders and not methods and orders[0].used == "identity":
            console.print("\nauto would keep this order; measuring community order all the same")
            orders = [reorder_timed(graph, "community", settings)]
        report["orders"] = [order.describe() for order in orders]
        inspect_report.print_orders(console, report)
        for name in kernels:
            make_console(stderr=True).print(f"timing {name}", style="dim")
            report["kernels"][name] = measure_kernel(name, graph, orders, settings, layers)
        report["verdict"] = verdict(report["orders"], report["kernels"], layers)
        inspect_report.print_kernels(console, report)
        print_machine(console, report["machine"])
        console.print(f"\n{report['verdict']}", style="bold")
        if picture is None:
            return
        report["ceilings"] = measure_ceilings(device)

    from rowfold.cli.inspection.plot import draw

    after = None
    if orders:
        best = best_order(report["orders"], report["kernels"])
        after = best, data.permute(orders[report["orders"].index(best)].order.cpu().numpy())
    draw(report, data, after).savefig(picture, format="png")
