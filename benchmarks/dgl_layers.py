"""Each layer of rowfold.dgl against DGL's, forward and backward, for docs/measurements.md.

It runs in an environment that has both, on the same DGLGraph and the same weights.
"""

import argparse
import copy
import importlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import rowfold
from rowfold.cli.bench import inputs
from rowfold.cli.bench.case import OURS, Case, Contender, Row
from rowfold.cli.bench.check import MismatchError, Results, compare_network
from rowfold.cli.bench.device import Device
from rowfold.cli.bench.families import LAYER_HEADS, LAYER_WIDTH, SEEDS
from rowfold.cli.bench.machine import processor_name
from rowfold.cli.bench.peers import DGL
from rowfold.cli.bench.runner import run_case
from rowfold.cli.bench.settings import Settings
from rowfold.cli.bench.workers.dgl import start
from rowfold.io import GraphData

dgl: Any = importlib.import_module("dgl")

_CPU = Device("cpu")
_PLAIN = LAYER_WIDTH, LAYER_WIDTH
_BY_HEAD = LAYER_WIDTH, LAYER_WIDTH // LAYER_HEADS, LAYER_HEADS
_LAYERS: dict[str, Callable[[], torch.nn.Module]] = {
    "GraphConv": lambda: dgl.nn.GraphConv(*_PLAIN),
    "SAGEConv, mean": lambda: dgl.nn.SAGEConv(*_PLAIN, "mean"),
    "SAGEConv, gcn": lambda: dgl.nn.SAGEConv(*_PLAIN, "gcn"),
    "SAGEConv, pool": lambda: dgl.nn.SAGEConv(*_PLAIN, "pool"),
    "SAGEConv, lstm": lambda: dgl.nn.SAGEConv(*_PLAIN, "lstm"),
    "GINConv, sum": lambda: dgl.nn.GINConv(torch.nn.Linear(*_PLAIN), "sum"),
    "GINConv, max": lambda: dgl.nn.GINConv(torch.nn.Linear(*_PLAIN), "max"),
    "GATConv": lambda: dgl.nn.GATConv(*_BY_HEAD),
    "GATv2Conv": lambda: dgl.nn.GATv2Conv(*_BY_HEAD),
    "DotGatConv": lambda: dgl.nn.DotGatConv(*_BY_HEAD),
}
_SETTINGS = Settings(repeats=9, budget=0.15, patience=1)
_FANOUTS = 10, 10
_SMALL_NODES = 800  # As in a batch of 32 molecules.
_LSTM_EDGES = 50_000  # Beyond this a step takes seconds on both sides, all of them in torch's LSTM.


@dataclass(frozen=True)
class _Workload:
    name: str
    graph: Callable[[], Any]  # Called in every step.


def _whole(path: Path) -> _Workload:
    """With self-loops and int32 ids, in the order of its targets, and all formats built."""
    data = rowfold.read_graph(path, edges_only=True)
    nodes, edges = data.num_nodes, inputs.edges_as_given(data, _CPU)
    looped = rowfold.Graph(edges, nodes).with_self_loops().edge_index
    graph = dgl.graph(tuple(inputs.edges_by_target(looped, nodes).int()), num_nodes=nodes)
    graph.create_formats_()
    return _Workload(path.stem, lambda: graph)


def _sampled(graph: Any) -> _Workload:
    """A sampler's outer block, new in every step and stored by target, as the sampler leaves it."""
    dgl.seed(0)
    seeds = torch.randperm(graph.num_nodes(), generator=inputs.seeded(0))[:SEEDS].int()
    block = dgl.dataloading.NeighborSampler(_FANOUTS).sample_blocks(graph, seeds)[2][0]
    sizes, csc = (block.num_src_nodes(), block.num_dst_nodes()), block.adj_tensors("csc")
    return _Workload("sampled block", lambda: dgl.create_block(("csc", csc), *sizes))


def _small() -> _Workload:
    """A ring with self-loops, new in every step: the overhead of a call is most of its time."""
    nodes = torch.arange(_SMALL_NODES, dtype=torch.int32)
    edges = torch.cat([nodes.roll(1), nodes.roll(-1), nodes]), nodes.repeat(3)
    return _Workload("small batch", lambda: dgl.graph(edges, num_nodes=_SMALL_NODES))


def _contender(
    side: str, layer: torch.nn.Module, workload: _Workload, x: Tensor, grad: Tensor
) -> Contender:
    leaves = {"x": x, **dict(layer.named_parameters())}

    def step() -> tuple[Tensor, ...]:
        out = layer(workload.graph(), x).flatten(1)
        return out, *torch.autograd.grad(out, list(leaves.values()), grad)

    def read(tensors: tuple[Tensor, ...]) -> Results:
        if side == OURS and (reason := getattr(layer, "fallback_reason", "it was not replaced")):
            raise MismatchError(f"rowfold ran DGL's code, not its kernels: {reason}")
        names = ["output", *(f"the gradient of {name}" for name in leaves)]
        return dict(zip(names, tensors, strict=True))

    return Contender(side, step, read)


def _measure(workload: _Workload, names: list[str]) -> Iterator[Row | None]:
    graph = workload.graph()
    data = GraphData(torch.stack(graph.edges()).numpy(), graph.num_src_nodes())
    x = inputs.tie_free(graph.num_src_nodes(), LAYER_WIDTH, _CPU).requires_grad_()
    grad = inputs.normal(graph.num_dst_nodes(), LAYER_WIDTH, _CPU, seed=1)
    for name in names:
        if "lstm" in name and graph.num_edges() > _LSTM_EDGES:
            yield None
            continue
        torch.manual_seed(0)
        stock = _LAYERS[name]()
        ours = _contender(OURS, rowfold.accelerate(copy.deepcopy(stock)), workload, x, grad)
        case = Case(ours, [_contender(DGL, stock, workload, x, grad)], compare=compare_network)
        yield run_case(case, data, _SETTINGS)


def _column(workload: _Workload, names: list[str]) -> list[str]:
    graph = workload.graph()
    cells = [
        "" if row is None else f"{row['ratio']['median']:.2f}x ({1e3 * row[OURS]['seconds']:.3g})"
        for row in _measure(workload, names)
    ]
    return [workload.name, "---", f"{graph.num_src_nodes():,}", f"{graph.num_edges():,}", *cells]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graphs", nargs="*", type=Path, help="files, each taken whole")
    parser.add_argument("--sample", type=Path, metavar="GRAPH", help="add a block of this graph")
    parser.add_argument("--small", action="store_true", help="add a small graph")
    parser.add_argument("--only", default="", help="the layers whose names contain this")
    options = parser.parse_args()
    names = [name for name in _LAYERS if options.only in name]
    workloads = [_whole(path) for path in options.graphs]
    workloads += [_sampled(_whole(options.sample).graph())] if options.sample else []
    workloads += [_small()] if options.small else []
    if not (names and workloads):
        parser.error("there is nothing to measure")

    print(f"{processor_name()}, {torch.get_num_threads()} threads, {rowfold.get_backend()} kernels")
    print(f"DGL {start()}: its time over rowfold's (rowfold's milliseconds)\n")
    columns = [["", "---", "Nodes", "Edges", *names], *(_column(w, names) for w in workloads)]
    for cells in zip(*columns, strict=True):
        print("|", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
