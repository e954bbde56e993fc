"""Layers that go through the message compiler against stock PyG, forward and backward. Prints JSON.

A file with a `node_ptr` holds molecules, of which a batch is taken. A graph of mean degree under 10
is planned again in every step, as a batch from a loader would be.
"""

import argparse
import json
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import published_layers
import torch
import torch_geometric.nn as pyg
from published_layers import mlp
from pyg_baselines import COMPILED, timed_against_pyg
from torch import Tensor
from torch.utils._pytree import tree_leaves

import rowfold
from rowfold._system.memory import peak_memory
from rowfold.cli.bench import inputs, steps
from rowfold.cli.bench.case import OURS, Contender, Row
from rowfold.cli.bench.check import Results, gradients_of, require_fast_path
from rowfold.cli.bench.device import Device
from rowfold.cli.bench.machine import describe_machine
from rowfold.cli.bench.peers import PYG

_CPU = Device("cpu")
_ATTRIBUTES = 4

# Each makes a layer of a width.
LAYERS: dict[str, Callable[[int], torch.nn.Module]] = {
    "ResGatedGraphConv": lambda n: pyg.ResGatedGraphConv(n, n),
    "CGConv": lambda n: pyg.CGConv(n, _ATTRIBUTES),
    "GENConv": lambda n: pyg.GENConv(n, n, norm=None),
    "FiLMConv": lambda n: pyg.FiLMConv(n, n),
    "AGNNConv": lambda n: pyg.AGNNConv(),
    "FeaStConv": lambda n: pyg.FeaStConv(n, n, 4),
    "GMMConv": lambda n: pyg.GMMConv(n, n, _ATTRIBUTES, 4),
    "SSGConv": lambda n: pyg.SSGConv(n, n, 0.1, 2),
    "EdgeConv": lambda n: pyg.EdgeConv(mlp(2 * n, n, n)),
    "EdgeConv, BatchNorm": lambda n: pyg.EdgeConv(pyg.MLP([2 * n, n, n])),
    "EdgeConv, sum": lambda n: pyg.EdgeConv(mlp(2 * n, n, n), "add"),
    "PointNetConv": lambda n: pyg.PointNetConv(mlp(n + 3, n, n), add_self_loops=False),
    "PointTransformerConv": lambda n: pyg.PointTransformerConv(n, n, add_self_loops=False),
    "NNConv": lambda n: pyg.NNConv(n, n // 4, mlp(_ATTRIBUTES, 32, n * (n // 4))),
    **{cls.__name__: cls for cls in published_layers.LAYERS},
}


def _read(path: Path, batches: list[int]) -> list[tuple[Tensor, int]]:
    """The edges and the number of nodes: of the file's graph, or of each batch of its molecules."""
    with np.load(path) as file:
        if "node_ptr" in file:
            edges, starts = torch.tensor(file["edge_index"]).long(), file["edge_ptr"]
            return [(edges[:, : starts[size]], int(file["node_ptr"][size])) for size in batches]
    data = rowfold.read_graph(path)
    return [(inputs.edges_as_given(data, _CPU), data.num_nodes)]


def _contender(
    name: str, width: int, side: str, form: str | None, edges: Tensor, nodes: int
) -> Contender:
    model = steps.build(lambda: LAYERS[name](width), side, _CPU)
    run: Any = torch.compile(model, options=COMPILED[form]) if form in COMPILED else model
    x, count = inputs.normal(nodes, width, _CPU, 0), edges.shape[1]
    torch.manual_seed(1)
    before = [torch.randn(nodes, 3)] if name.startswith("Point") else []
    after = [torch.rand(count, _ATTRIBUTES)] if name in ("CGConv", "GMMConv", "NNConv") else []
    if (cls := LAYERS[name]) in published_layers.LAYERS:
        after = [published_layers.third_argument(cls, nodes, count, width)]
    grads: list[Tensor] = []

    def step() -> tuple[Tensor, Any]:
        model.zero_grad()
        leaf = x.detach().requires_grad_()
        outs = tree_leaves(
            run(leaf, *before, edges.clone() if count < 10 * nodes else edges, *after)
        )
        if not grads:
            grads.extend(inputs.normal(len(out), out.shape[1], _CPU, 1) for out in outs)
        torch.autograd.backward(outs, grads)
        return outs[0].detach(), leaf.grad

    def read(result: tuple[Tensor, Tensor]) -> Results:
        require_fast_path(model)
        return {"output": result[0], "the gradient of x": result[1]} | gradients_of(model)

    return Contender(side, step, read, form)


def _peak(side: Contender) -> int:
    rowfold.empty_cache()
    with peak_memory() as peak:
        side.call()
    return peak.bytes


def measure(options: argparse.Namespace) -> Iterator[Row]:
    forms = ["eager", *(COMPILED if options.compile else ())]
    graphs = [(path, *graph) for path in options.graphs for graph in _read(path, options.molecules)]
    for path, edges, nodes in graphs:
        graph = inputs.edges_by_target(edges, nodes), nodes
        title = f"{path.stem}, {edges.shape[1]:,} edges"
        for name in options.only:
            torch.compiler.reset()
            ours = _contender(name, options.width, OURS, None, *graph)
            peers = [_contender(name, options.width, PYG, form, *graph) for form in forms]
            row = timed_against_pyg(ours, peers)
            if options.memory:
                row["memory"] = {OURS: _peak(ours), PYG: _peak(peers[0])}
            ratio, seconds = row["ratio"]["median"], row[OURS]["seconds"]
            print(f"{title}, {name}: {ratio:.2f}x, {1e3 * seconds:.2f} ms", file=sys.stderr)
            yield {"graph": title, "family": name, "kind": "message", "width": options.width} | row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graphs", nargs="+", type=Path, metavar="GRAPH")
    parser.add_argument("--only", nargs="+", choices=LAYERS, default=list(LAYERS), metavar="LAYER")
    parser.add_argument("--width", type=int, default=64)
    parser.add_argument("--molecules", nargs="+", type=int, default=[128], help="in each batch")
    parser.add_argument("--compile", action="store_true", help="also time PyG's compiled forms")
    parser.add_argument("--memory", action="store_true", help="also measure each side's peak")
    rows = list(measure(parser.parse_args()))
    print(json.dumps({"machine": describe_machine(_CPU), "results": rows}))


if __name__ == "__main__":
    main()
