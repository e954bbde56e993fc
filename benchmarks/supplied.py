"""Sampling, neighbour search and scatter, against the packages that they stand in for.

Prints JSON. It needs the environment of `make test-pyg-lib`. Results are compared first.
"""

import argparse
import json
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torch_cluster
import torch_geometric.utils
import torch_scatter
from real_models.workload import read
from scipy.spatial import cKDTree
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.loader import NeighborLoader
from torch_geometric.nn import GraphSAGE
from torch_geometric.sampler import NeighborSampler, NodeSamplerInput

import rowfold as rf
import rowfold.scatter
from rowfold.cli.bench.case import OURS, Row
from rowfold.cli.bench.device import Device
from rowfold.cli.bench.machine import describe_machine
from rowfold.cli.bench.rows import comparison
from rowfold.cli.bench.settings import Settings
from rowfold.cli.bench.timing import Timer, interleave

_CPU = Device("cpu")


class Case(NamedTuple):
    name: str
    ours: Callable[[], Any]
    peers: dict[str, Callable[[], Any]]
    # What has to agree between the sides' results, and to within what share.
    summary: Callable[[Any], Any] = lambda result: result
    tolerance: float = 1e-4


def _patched(call: Callable[[], Any]) -> Any:
    rf.patch()  # It costs time only after the other side's turn, in a call that is not timed.
    return call()


def _unpatched(call: Callable[[], Any]) -> Any:
    rf.unpatch()
    return call()


def _under_patch(name: str, call: Callable[[], Any], peer: str, *check: Any) -> Case:
    return Case(name, partial(_patched, call), {peer: call}, *check)


def _sample(sampler: NeighborSampler, seeds: Tensor) -> list[int]:
    found = sampler.sample_from_nodes(NodeSamplerInput(None, seeds))
    return [len(found.node), len(found.row)]


def _epoch(loader: NeighborLoader, model: torch.nn.Module) -> list[int]:
    optimizer, sizes = torch.optim.Adam(model.parameters(), lr=1e-5), []
    for batch in loader:
        optimizer.zero_grad()
        hops = {
            "num_sampled_nodes_per_hop": batch.num_sampled_nodes,
            "num_sampled_edges_per_hop": batch.num_sampled_edges,
        }
        out = model(batch.x, batch.edge_index, **hops)[: batch.batch_size]
        torch.nn.functional.cross_entropy(out, batch.y[: batch.batch_size]).backward()
        optimizer.step()
        sizes.append(batch.num_edges)
    return [sum(sizes)]


def sampling(folder: Path) -> Iterator[Case]:
    for name, count, fanouts in (
        ("gowalla", 1024, [15, 10, 5]),
        ("tolokers", 512, [25, 10]),
        ("pubmed", 128, [10, 10]),
    ):
        edges = read(folder, f"graphs/{name}")["edge_index"]
        data = Data(edge_index=edges, num_nodes=int(edges.max()) + 1)
        seeds = torch.randperm(data.num_nodes)[:count]
        call = partial(_sample, NeighborSampler(data, fanouts), seeds)
        title = f"Fan-outs {fanouts} from {count:,} seeds of {name}"
        yield _under_patch(title, call, "pyg-lib", lambda sizes: sizes, 0.1)

    false_links = partial(torch_geometric.utils.negative_sampling, edges, data.num_nodes)
    yield _under_patch(f"`negative_sampling` on {name}", false_links, "PyG", Tensor.numel)

    edges = read(folder, "graphs/github")["edge_index"]
    nodes = int(edges.max()) + 1
    data = Data(torch.randn(nodes, 128), edges, y=torch.arange(nodes) % 8)
    loader = NeighborLoader(data, [15, 10, 5], torch.randperm(nodes)[:8192], batch_size=1024)
    ours, theirs = (partial(_epoch, loader, GraphSAGE(128, 256, 3, 8, dropout=0.5)) for _ in "ab")
    title = "An epoch of SAGE, 3 x 256, on 8,192 seeds of github"
    yield Case(title, partial(_patched, ours), {"PyG with pyg-lib": theirs}, lambda n: n, 0.05)


def _by_tree(x: Tensor, y: Tensor, k: int, r: float = np.inf) -> Tensor:
    tree = cKDTree(x.numpy(), balanced_tree=False)
    found = tree.query(y.numpy(), k, distance_upper_bound=r, workers=torch.get_num_threads())[1]
    queries, places = (found < len(x)).nonzero()
    return torch.from_numpy(np.stack([queries, found[queries, places]]))


def _by_distances(clouds: Tensor, k: int) -> Tensor:
    count, size, _ = clouds.shape
    found = torch.cdist(clouds, clouds).topk(k, largest=False).indices
    found += torch.arange(count).view(-1, 1, 1) * size
    return torch.stack([torch.arange(count * size).repeat_interleave(k), found.flatten()])


def _search(name: str, function: str, arguments: tuple[Any, ...], **peers: Any) -> Case:
    x = arguments[0]

    def summary(found: Tensor) -> list[float]:
        if function == "knn":
            return [found.numel(), float((x[found[0]] - x[found[1]]).double().norm(dim=1).sum())]
        # The peers keep other neighbours where there are too many.
        return [found.numel(), float(found.double().sum() if function == "fps" else found[0].sum())]

    workers = {} if function == "fps" else {"num_workers": torch.get_num_threads()}
    peers["torch_cluster"] = partial(getattr(torch_cluster, function), *arguments, **workers)
    return Case(name, partial(getattr(rf, function), *arguments), peers, summary)


def searches(folder: Path) -> Iterator[Case]:
    x = read(folder, "structured/scan")["pos"][::2].contiguous()
    title = "every second point of scan"
    yield _search(f"12 nearest, {title}", "knn", (x, x, 12), SciPy=partial(_by_tree, x, x, 12))
    within = partial(_by_tree, x, x, 32, 0.2)
    yield _search(f"Up to 32 within 0.2 m, {title}", "radius", (x, x, 0.2), SciPy=within)
    shapes = read(folder, "structured/modelnet10")["pos"][:32]
    for clouds in (shapes, torch.randn(16, 900, 48), torch.randn(4, 2000, 256)):
        count, size, width = clouds.shape
        x, batch = clouds.flatten(0, 1), torch.arange(count).repeat_interleave(size)
        title = f"20 nearest in {count} clouds of {size:,} x {width}"
        dense = partial(_by_distances, clouds, 20)
        yield _search(title, "knn", (x, x, 20, batch, batch), cdist=dense)
    arguments = shapes.flatten(0, 1), torch.arange(32).repeat_interleave(1024), 0.5, False
    yield _search("Farthest half of 32 clouds of modelnet10", "fps", arguments)


def _both_passes(function: Callable[..., Any], x: Tensor, index: Tensor, grad: Tensor) -> Any:
    out = function(x, index.clone())  # A new index has to be planned.
    return out.detach(), *torch.autograd.grad(out, x, grad)


def _scatter(side: Any, reduce: str, size: int, x: Tensor, index: Tensor) -> Any:
    if reduce != "softmax":
        return side.scatter(x, index, 0, dim_size=size, reduce=reduce)
    if side is torch_geometric.utils:
        return side.softmax(x, index, num_nodes=size)
    return side.scatter_softmax(x, index, 0, dim_size=size)


def scatters(folder: Path) -> Iterator[Case]:
    sides = {OURS: rowfold.scatter, "torch_scatter": torch_scatter, "torch": torch_geometric.utils}
    for name in ("amazon_photo", "cora"):
        index = read(folder, f"graphs/{name}")["edge_index"][1]
        index, size = index[torch.randperm(len(index))], int(index.max()) + 1
        for reduce, width in (("sum", 64), ("mean", 64), ("max", 64), ("softmax", 8)):
            x = torch.randn(len(index), width, requires_grad=True)
            grad = torch.randn(len(index) if reduce == "softmax" else size, width)
            calls: dict[str, Callable[[], Any]] = {
                key: partial(_both_passes, partial(_scatter, side, reduce, size), x, index, grad)
                for key, side in sides.items()
            }
            title = f"Scatter, {reduce} of {len(index):,} x {width}"
            yield Case(title, calls.pop(OURS), calls, lambda both: [float(t.norm()) for t in both])


def _row(case: Case, settings: Settings) -> Row:
    timers = {
        name: Timer(partial(_unpatched, call), _CPU.synchronize)
        for name, call in case.peers.items()
    }
    ours = Timer(case.ours, _CPU.synchronize)
    expected = case.summary(ours.warm_up())
    for timer in timers.values():
        np.testing.assert_allclose(case.summary(timer.warm_up()), expected, case.tolerance)
    for timer in (ours, *timers.values()):
        timer.settle()
    interleave(ours, list(timers.values()), [], settings)
    row = comparison(ours, [(name, None, timer) for name, timer in timers.items()], {}, {})
    milliseconds = 1e3 * row[OURS]["seconds"]
    print(f"{case.name}: {row['ratio']['median']:.2f}x, {milliseconds:.2f} ms", file=sys.stderr)
    return {"case": case.name} | row


def main() -> None:
    families = {family.__name__: family for family in (sampling, searches, scatters)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of graphs/ and structured/")
    parser.add_argument("--only", nargs="+", choices=families, default=families)
    options, settings = parser.parse_args(), Settings(budget=0.5, patience=4)
    torch.manual_seed(0)
    rows = [
        {"family": name} | _row(case, settings)
        for name in options.only
        for case in families[name](options.data)
    ]
    print(json.dumps({"machine": describe_machine(_CPU), "results": rows}))


if __name__ == "__main__":
    main()
