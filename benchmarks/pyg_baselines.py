"""Accelerated layers and models against stock PyG, eager and under `torch.compile`.

PyG is at its best with `--compile`, in a process whose malloc keeps its pages: the section `best`
of figures.py. Without either it is as a user installs it: the section `installed`.
"""

import argparse
import json
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch_geometric.nn as pyg
from torch import Tensor

import rowfold
from rowfold.cli.bench import inputs, steps
from rowfold.cli.bench.case import OURS, Contender, Row
from rowfold.cli.bench.check import (
    Results,
    compare_network,
    comparing,
    gradients_of,
    require_fast_path,
)
from rowfold.cli.bench.device import Device
from rowfold.cli.bench.machine import describe_machine
from rowfold.cli.bench.peers import PYG
from rowfold.cli.bench.rows import comparison
from rowfold.cli.bench.settings import Settings
from rowfold.cli.bench.timing import Timer, interleave
from rowfold.io import GraphData

_WIDTH, _HEADS = 64, 4
_CPU = Device("cpu")
_ATTENTION = _WIDTH, _WIDTH // _HEADS, _HEADS

Make = Callable[[], torch.nn.Module]
LAYERS: dict[str, Make] = {
    "GCNConv": lambda: pyg.GCNConv(_WIDTH, _WIDTH, cached=True),
    "SAGEConv": lambda: pyg.SAGEConv(_WIDTH, _WIDTH),
    "GINEConv": lambda: pyg.GINEConv(torch.nn.Linear(_WIDTH, _WIDTH)),
    "GATConv": lambda: pyg.GATConv(*_ATTENTION),
    "GATv2Conv": lambda: pyg.GATv2Conv(*_ATTENTION),
    "TransformerConv": lambda: pyg.TransformerConv(*_ATTENTION),
}
MODELS: dict[str, Make] = {
    name: partial(steps.ready_made, name, _WIDTH, 2) for name in steps.MODELS
}
# With one thread, the compiled scatter needs no atomics. The dense products keep all the threads.
COMPILED: dict[str, Any] = {"compiled": None, "compiled for one thread": {"cpp.threads": 1}}


def _contender(name: str, side: str, form: str | None, data: GraphData) -> Contender:
    model = steps.build((LAYERS | MODELS)[name], side, _CPU)
    run: Any = torch.compile(model, options=COMPILED[form]) if form in COMPILED else model
    x = inputs.normal(data.num_nodes, _WIDTH, _CPU, 0)
    # Both sides get the edges sorted, so that they can share the features of the edges.
    edges = inputs.edges_by_target(inputs.edges_as_given(data, _CPU), data.num_nodes)
    if name in MODELS:
        trainer, y = steps.Trainer(model), steps.labels(data.num_nodes, _CPU)
        return Contender(
            side, partial(trainer.step, lambda _: (run(x, edges), y)), trainer.read, form
        )

    grad = inputs.normal(data.num_nodes, _WIDTH, _CPU, 1)
    others = [inputs.normal(data.num_edges, _WIDTH, _CPU, 2)] if name == "GINEConv" else []

    def step() -> tuple[Tensor, Any]:
        model.zero_grad()
        leaf = x.detach().requires_grad_()
        out = run(leaf, edges, *others)
        out.backward(grad)
        return out.detach(), leaf.grad

    def read(result: tuple[Tensor, Tensor]) -> Results:
        require_fast_path(model)
        return {"output": result[0], "the gradient of x": result[1]} | gradients_of(model)

    return Contender(side, step, read, form)


def _row(name: str, data: GraphData, forms: list[str]) -> Row:
    torch.compiler.reset()
    ours = _contender(name, OURS, None, data)
    return timed_against_pyg(ours, [_contender(name, PYG, form, data) for form in forms])


def timed_against_pyg(contender: Contender, peers: list[Contender]) -> Row:
    """Checks that each of PyG's forms gives our result, and then times them all in turn."""
    sides, forms = [contender, *peers], [peer.form for peer in peers]
    timers = [Timer(side.call, _CPU.synchronize) for side in sides]
    ours = sides[0].read(timers[0].warm_up())
    for peer, timer in zip(sides[1:], timers[1:], strict=True):
        with comparing(OURS, f"{PYG}, {peer.form},"):
            compare_network(ours, peer.read(timer.warm_up()))
    for timer in timers * 2:  # A layer that has filled its cache is compiled once more.
        timer.warm_up()
    interleave(timers[0], timers[1:], [], Settings())
    timed = dict(zip(forms, timers[1:], strict=True))
    row = comparison(timers[0], [(PYG, form, timer) for form, timer in timed.items()], {}, {})
    return row | {"forms": {form: timer.seconds for form, timer in timed.items()}}


def measure(paths: list[Path], names: list[str], compiles: bool) -> Iterator[Row]:
    for path in paths:
        data = rowfold.read_graph(path)
        for name in names:
            row = _row(name, data, ["eager", *(COMPILED if compiles else ())])
            print(f"{path.stem}, {name}: {row['ratio']['median']:.2f}x", file=sys.stderr)
            kind = "model" if name in MODELS else "layer"
            yield {"graph": path.stem, "family": name, "kind": kind} | row
            rowfold.empty_cache()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graphs", nargs="+", type=Path, metavar="GRAPH")
    parser.add_argument("--only", nargs="+", choices=[*LAYERS, *MODELS], default=[*LAYERS, *MODELS])
    parser.add_argument("--compile", action="store_true", help="also time PyG's compiled forms")
    options = parser.parse_args()
    rows = list(measure(options.graphs, options.only, options.compile))
    print(json.dumps({"machine": describe_machine(_CPU), "results": rows}))


if __name__ == "__main__":
    main()
