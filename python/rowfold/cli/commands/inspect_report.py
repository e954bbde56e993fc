"""The report of `rowfold inspect`, for people: the same figures as in its JSON."""

from rich.console import Console

from rowfold._native.orders import Locality
from rowfold.cli.commands.bench_report import Row, print_table
from rowfold.cli.commands.output import format_seconds


def print_structure(console: Console, report: Row) -> None:
    graph = report["graph"]
    for note in report["notes"]:
        console.print(f"note: {note}", style="dim")
    nodes = f"{graph['targets']:,} nodes"
    if graph["sources"] != graph["targets"]:
        nodes = f"{graph['sources']:,} sources, {graph['targets']:,} targets"
    console.print(
        f"{graph['name']}{', scrambled' if graph['scrambled'] else ''}: {nodes}, "
        f"{graph['edges']:,} edges, {graph['self_loops']:,} self-loops\n",
        style="bold",
    )
    cells = [
        [side, f"{degrees['mean']:,.1f}"]
        + [f"{degrees[key]:,}" for key in ("median", "p99", "max")]
        + [_tier(tier, graph["edges"]) for tier in degrees["tiers"].values()]
        for side, degrees in graph["degrees"].items()
    ]
    tiers = [f"{tier}\nto {bound:,}" for tier, bound in graph["tier_bounds"].items()]
    titles = ["degree", "mean", "median", "99%", "max", "empty", *tiers, "heavy"]
    print_table(console, titles, cells)
    console.print("Each tier shows its nodes, and their share of the edges.", style="dim")
    locality = graph["locality"]
    console.print(
        f"\nlocality: {locality['core_misses']:.0%} of gathers miss a core's cache of "
        f"{Locality.core_rows:,} rows, and {locality['shared_misses']:.0%} a shared one of "
        f"{Locality.shared_rows:,};\n{locality['first_reads']:.0%} would miss in any order"
    )


def print_orders(console: Console, report: Row) -> None:
    cells = [
        [_name(order), *(format_seconds(order[key]) for key in ("order_seconds", "cost_seconds"))]
        + [f"{order['locality'][key]:.0%}" for key in ("core_misses", "shared_misses")]
        for order in report["orders"]
    ]
    if cells:
        console.print()
        titles = ["order", "found in", "whole cost", "core misses", "shared misses"]
        print_table(console, titles, cells)


def print_kernels(console: Console, report: Row) -> None:
    cells = []
    for name, kernel in report["kernels"].items():
        cells.append([name, "before", *_times(kernel["before"]), ""])
        for order in report["orders"]:
            result = kernel["after"][order["method"]]
            epochs = result["epochs_to_pay"]
            cells.append(["", _name(order), *_times(result), f"{epochs:,}" if epochs else "-"])
    titles = ["kernel", "order", "forward\nms", "gain", "and backward\nms", "gain", "quartiles"]
    console.print(f"\nfloat32, width {report['settings']['width']}")
    print_table(console, [*titles, "epochs\nto pay"], cells, text_columns=(0, 1))


def _tier(tier: Row, edges: int) -> str:
    return f"{tier['rows']:,}" + (f" ({tier['edges'] / edges:.0%})" if tier["edges"] else "")


def _name(order: Row) -> str:
    return ": ".join(dict.fromkeys((order["method"], order["used"])))


def _times(result: Row) -> list[str]:
    cells = []
    for timing in (result["forward"], result["training"]):
        gain = timing.get("gain")
        cells += [f"{timing['seconds'] * 1e3:,.2f}", f"{gain['median']:.2f}x" if gain else ""]
    return [*cells, f"{gain['low']:.2f}-{gain['high']:.2f}" if gain else ""]
