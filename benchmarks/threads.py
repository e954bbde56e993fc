"""How busy the kernels keep their threads, on a star and on a power-law graph. Prints JSON.

Utilisation is processor time over elapsed time and threads. A thread that waits by spinning would
count as busy, so OpenMP is told to put waiting threads to sleep, before anything loads it.
"""

import os

os.environ |= {"OMP_WAIT_POLICY": "passive", "GOMP_SPINCOUNT": "0", "KMP_BLOCKTIME": "0"}

import argparse
from collections.abc import Iterator
from statistics import median
from time import perf_counter, process_time
from typing import Any

import synthetic
import torch
from torch import Tensor

import rowfold
from rowfold._native.switches import using_threads
from rowfold.cli.bench.check import MismatchError
from rowfold.cli.bench.spot_check import SpotCheck

_WIDTH = 128
_ROUNDS = 5
_MEAN_DEGREE = 20
# A thread that is still running is charged only at the scheduler's ticks, milliseconds apart.
_SAMPLE_SECONDS = 0.15


def _rows(name: str, edges: Tensor, nodes: int) -> Iterator[dict[str, Any]]:
    graph, check = rowfold.Graph(edges, nodes), SpotCheck(edges, nodes)
    kernels = {
        "sum": synthetic.aggregation("sum", nodes, _WIDTH, backward=True),
        "max": synthetic.aggregation("max", nodes, _WIDTH, backward=True),
        "gatv2": synthetic.gatv2(nodes, _WIDTH),
    }
    for operation, kernel in kernels.items():
        _confirm(kernel, graph, check)
        rounds = [_round(kernel, graph) for _ in range(_ROUNDS)]
        figures = {key: median(each[key] for each in rounds) for key in rounds[0]}
        label = {"graph": name, "nodes": nodes, "edges": graph.num_edges, "operation": operation}
        yield label | figures


def _confirm(kernel: synthetic.Kernel, graph: rowfold.Graph, check: SpotCheck) -> None:
    together = kernel.step(graph)
    check.confirm(kernel.forward, together[0])
    with using_threads(1):
        if not all(map(torch.equal, kernel.step(graph), together)):
            raise MismatchError("the results on one thread and on all of them differ")


def _round(kernel: synthetic.Kernel, graph: rowfold.Graph) -> dict[str, float]:
    with using_threads(1):
        alone, _ = _clocks(kernel, graph)
    elapsed, busy = _clocks(kernel, graph)
    utilisation = busy / elapsed / torch.get_num_threads()
    return {"seconds": elapsed, "utilisation": utilisation, "speedup": alone / elapsed}


def _clocks(kernel: synthetic.Kernel, graph: rowfold.Graph) -> tuple[float, float]:
    """Elapsed and processor time for one call."""
    calls, start, used = 0, perf_counter(), process_time()
    while (elapsed := perf_counter() - start) < _SAMPLE_SECONDS or not calls:
        kernel.step(graph)
        calls += 1
    return elapsed / calls, (process_time() - used) / calls


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=150_000)
    nodes = parser.parse_args().nodes
    graphs = {
        "star": synthetic.star(nodes),
        "power law": synthetic.power_law(nodes, _MEAN_DEGREE * nodes),
    }
    synthetic.print_report([row for name, e in graphs.items() for row in _rows(name, e, nodes)])


if __name__ == "__main__":
    main()
