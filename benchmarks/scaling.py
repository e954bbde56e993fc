"""Time and memory from 1M to 100M edges, and on a graph of Reddit's shape. Prints JSON."""

import argparse
import sys
from collections.abc import Callable
from statistics import median
from time import perf_counter
from typing import Any

import synthetic

import rowfold
from rowfold._system.memory import peak_memory
from rowfold.cli.bench.families import LAYER_WIDTH
from rowfold.cli.bench.spot_check import SpotCheck

# Nodes, edges and the sum's width.
_SHAPES = [(edges // 100, edges, LAYER_WIDTH) for edges in (10**6, 10**7, 10**8)]
_REDDIT = (233_000, 115_000_000, 602)
# A first call longer than this is the only sample: starting cold is then a small part of it.
_LONG_SECONDS = 2.0
_ROUNDS = 3


def _measure(call: Callable[[], Any], check: Callable[[Any], object]) -> dict[str, float]:
    rowfold.empty_cache()
    with peak_memory() as peak:
        start = perf_counter()
        result = call()
        samples = [perf_counter() - start]
    check(result)
    del result
    if samples[0] < _LONG_SECONDS:
        samples = [_seconds(call) for _ in range(_ROUNDS)]
    return {"seconds": median(samples), "samples": len(samples), "peak_memory_bytes": peak.bytes}


def _seconds(call: Callable[[], Any]) -> float:
    start = perf_counter()
    call()
    return perf_counter() - start


def _row(nodes: int, count: int, width: int) -> dict[str, Any]:
    edges = synthetic.power_law(nodes, count)
    check, graphs = SpotCheck(edges, nodes), list[rowfold.Graph]()
    plan = _measure(lambda: rowfold.Graph(edges, nodes), graphs.append)
    (graph,) = graphs
    _ = graph.reversed().stats  # Builds the transpose, which a backward pass needs.

    def run(kernel: synthetic.Kernel) -> dict[str, float]:
        return _measure(lambda: kernel.step(graph), lambda r: check.confirm(kernel.forward, r[0]))

    row = {
        "nodes": nodes,
        "edges": count,
        "width": width,
        "plan": plan,
        "sum": run(synthetic.aggregation("sum", nodes, width, backward=False)),
        "gatv2": run(synthetic.gatv2(nodes, LAYER_WIDTH)),
    }
    print(f"{nodes:,} nodes and {count:,} edges: done", file=sys.stderr)
    return row | {"plan_bytes": graph.nbytes}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="shrinks the graphs, for a dry run")
    scale = parser.parse_args().scale
    shapes = [(int(n * scale), int(e * scale), width) for n, e, width in (*_SHAPES, _REDDIT)]
    synthetic.print_report([_row(*shape) for shape in shapes])


if __name__ == "__main__":
    main()
