"""Full-graph training on CPU ranks of one machine, against one process. Prints JSON.

Every process has one thread. The losses are compared with one process's before anything counts.
"""

import argparse
import itertools
import json
import math
import os
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median, quantiles
from time import perf_counter
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
import torch_geometric.nn as pyg
from torch.multiprocessing.spawn import start_processes
from torch.nn import functional
from torch.nn.parallel import DistributedDataParallel

import rowfold as rf
import rowfold.distributed as rd
from rowfold._system.memory import peak_memory
from rowfold.cli.bench.check import MismatchError, require_fast_path
from rowfold.cli.bench.device import Device
from rowfold.cli.bench.machine import describe_machine
from rowfold.distributed.collectives import gather_objects
from rowfold.io.shards import MANIFEST

Row = dict[str, Any]
Step = Callable[[], float]

_METHODS = ("metis", "community", "random")
_STEPS = 3  # Adam's state, the plans and the pool are all there by then.
_WARM_UP = 2  # DistributedDataParallel rearranges its buckets in the second step.
_PROBE_NODES, _PROBE_EDGES = 4_000, 200_000
_DISTINCT_ROWS = 1009


@dataclass(frozen=True)
class Model:
    name: str
    sizes: Sequence[int]  # Inputs, hidden and classes.

    def build(self) -> Any:
        torch.manual_seed(0)
        inputs, hidden, classes = self.sizes
        if self.name == "gcn":
            return rf.accelerate(pyg.GCN(inputs, hidden, 2, classes))
        return rf.accelerate(pyg.GAT(inputs, hidden, 2, classes, v2=True, heads=4))

    def step_on(self, graph: "rf.Graph | rd.PartitionedGraph") -> Step:
        """A training step, which returns its loss. Features and labels follow from the ids."""
        model = forward = self.build()
        mean: Callable[[torch.Tensor], torch.Tensor]
        if isinstance(graph, rd.PartitionedGraph):
            nodes, forward, mean = graph.nodes, DistributedDataParallel(model), rd.mean
        else:
            nodes, mean = torch.arange(graph.num_dst), torch.mean
        kinds = nodes % _DISTINCT_ROWS
        x, y = torch.randn(_DISTINCT_ROWS, self.sizes[0])[kinds], kinds % self.sizes[2]
        optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

        def step() -> float:
            optimizer.zero_grad()
            loss = mean(functional.cross_entropy(forward(x, graph), y, reduction="none"))
            loss.backward()
            optimizer.step()
            require_fast_path(model)
            return loss.item()

        return step


@dataclass(frozen=True)
class Source:
    """A graph file, and where its shards are kept."""

    path: Path
    folder: Path

    def whole(self) -> rf.Graph:
        data = rf.read_graph(self.path, edges_only=True)
        return rf.Graph(torch.from_numpy(data.edge_index), data.num_nodes)

    def shards(self, parts: int, method: str = "metis") -> Path:
        directory = self.folder / f"{self.path.stem}-{method}-{parts}"
        if not (directory / MANIFEST).exists():
            rd.write_shards(directory, rf.read_graph(self.path, edges_only=True), parts, method)
        return directory


def _on_ranks(count: int, function: Callable[..., Any], *args: Any) -> list[Any]:
    """Each rank's result of `function(*args)`, from new processes."""
    with tempfile.TemporaryDirectory() as folder:
        arguments = (count, Path(folder), function, args)
        start_processes(_serve, arguments, count, start_method="forkserver")
        results: list[Any] = json.loads(Path(folder, "results").read_text())
    return results


def _serve(rank: int, count: int, folder: Path, function: Callable[..., Any], args: Any) -> None:
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/store", world_size=count, rank=rank)
    results = gather_objects(function(*args))
    if rank == 0:
        (folder / "results").write_text(json.dumps(results))
    dist.destroy_process_group()


def _confirm(losses: Sequence[float], expected: Sequence[float]) -> None:
    if not all(math.isclose(a, b, rel_tol=1e-4) for a, b in zip(losses, expected, strict=True)):
        raise MismatchError(f"the ranks' losses are {losses}, but one process's are {expected}")


def _peak(model: Model, source: Source, shards: Path | None) -> Row:
    """From before the graph is read. A toy graph has loaded the code that is loaded on use."""
    toy = torch.arange(64).view(2, -1)
    model.step_on(rd.partition(toy, 64, "random") if shards else rf.Graph(toy, 64))()
    with peak_memory() as peak:
        graph = rd.load_shard(shards).graph if shards else source.whole()
        step = model.step_on(graph)
        losses = [step() for _ in range(_STEPS)]
    local = graph.local if isinstance(graph, rd.PartitionedGraph) else graph
    sizes = {"nodes": local.num_dst, "halo": local.num_src - local.num_dst}
    return sizes | {"edges": local.num_edges, "peak_memory_bytes": peak.bytes, "losses": losses}


def memory(source: Source, models: Sequence[Model], options: argparse.Namespace) -> Iterator[Row]:
    for model in models:
        (alone,) = _on_ranks(1, _peak, model, source, None)
        ranks = _on_ranks(options.ranks, _peak, model, source, source.shards(options.ranks))
        expected = alone.pop("losses")
        for rank in ranks:
            _confirm(rank.pop("losses"), expected)
        highest = max(rank["peak_memory_bytes"] for rank in ranks)
        share = highest / max(alone["peak_memory_bytes"], 1)
        yield {"model": model.name, "alone": alone, "ranks": ranks, "share": share}


@torch.no_grad()
def _bytes_sent(width: int, shards: dict[str, Path]) -> dict[str, int]:
    sent = {}
    for method, directory in shards.items():
        graph = rd.load_shard(directory).graph
        rf.accelerate(pyg.GCNConv(width, width))(torch.ones(len(graph.nodes), width), graph)
        sent[method] = graph.bytes_sent
    return sent


def traffic(source: Source, models: Sequence[Model], options: argparse.Namespace) -> Iterator[Row]:
    """What all ranks send in one hidden layer's forward pass."""
    width, shards = options.sizes[1], {m: source.shards(options.ranks, m) for m in _METHODS}
    ranks = _on_ranks(options.ranks, _bytes_sent, width, shards)
    yield {"width": width, "bytes": {m: sum(rank[m] for rank in ranks) for m in _METHODS}}


def _timed(step: Step) -> tuple[float, float]:
    dist.barrier()
    start = perf_counter()
    loss = step()
    dist.barrier()
    return perf_counter() - start, loss


def _spread(ratios: Any) -> Row:
    return dict(zip(("low", "median", "high"), quantiles(ratios, method="inclusive"), strict=True))


def _rounds(models: Sequence[Model], source: Source, shards: Path, repeats: int) -> list[Row]:
    """The ranks take a step together, and then the first takes one alone while the others wait.

    Virtual cores may share a real one, and not always. So each round also has a control: a small
    step with no exchange, taken by all and then by the first. Its speed-up is what the cores give.
    """
    is_first, own = dist.get_rank() == 0, rd.load_shard(shards).graph
    whole = source.whole() if is_first else None
    small = rf.Graph(torch.randint(_PROBE_NODES, (2, _PROBE_EDGES)), _PROBE_NODES)
    rows = []
    for model in models:
        probe, idle = model.step_on(small), lambda: 0.0
        steps = [model.step_on(own), idle if whole is None else model.step_on(whole)]
        steps += [probe, probe if is_first else idle]
        # By round, step, and seconds or loss.
        rounds = np.array([[_timed(step) for step in steps] for _ in range(_WARM_UP + repeats)])
        if is_first:
            _confirm(*rounds[:, :2, 1].T.tolist())
        together, alone, all_probes, one_probe = rounds[_WARM_UP:, :, 0].T
        ratios = {"speedup": alone / together, "control": own.world_size * one_probe / all_probes}
        seconds = {"seconds": median(together), "seconds_alone": median(alone)}
        rows.append({"model": model.name} | seconds | {k: _spread(v) for k, v in ratios.items()})
    return rows


def speed(source: Source, models: Sequence[Model], options: argparse.Namespace) -> Iterator[Row]:
    count = options.timed_ranks
    for row in _on_ranks(count, _rounds, models, source, source.shards(count), options.repeats)[0]:
        yield {"world_size": count} | row


def _bytes_for_each(rows: Sequence[Row]) -> Row:
    """For each model, a rank's peak as so much for an own node, a halo node and an edge."""
    keys, fits = ("nodes", "halo", "edges"), {}
    for name in dict.fromkeys(row["model"] for row in rows):
        ranks = [rank for row in rows if row["model"] == name for rank in row["ranks"]]
        peaks = np.array([rank["peak_memory_bytes"] for rank in ranks])
        terms = np.array([[rank[key] for key in keys] for rank in ranks]) / peaks[:, None]
        fit = np.linalg.lstsq(terms, np.ones(len(ranks)), rcond=None)[0]
        errors = np.abs(terms @ fit - 1)
        fits[name] = dict(zip(keys, fit, strict=True)) | {"worst_error": errors.max()}
    return fits


_MEASURES = {"memory": memory, "traffic": traffic, "speed": speed}


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("graphs", type=Path, nargs="+", metavar="GRAPH")
    add("--only", nargs="+", choices=_MEASURES, default=list(_MEASURES))
    add("--models", nargs="+", choices=("gcn", "gatv2"), default=["gcn", "gatv2"])
    add("--sizes", nargs=3, type=int, default=[64, 64, 16], metavar=("IN", "HIDDEN", "CLASSES"))
    add("--ranks", type=int, default=4, help="for memory and traffic")
    add("--timed-ranks", type=int, default=2, help="for speed: each needs an idle core")
    add("--repeats", type=int, default=7, help="rounds of timing, at least 2")
    add("--shards", type=Path, metavar="DIR", help="keep shards here, and use any that are here")
    return parser.parse_args()


def main() -> None:
    options = _parse()
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    torch.multiprocessing.set_forkserver_preload(["rowfold.nn", "rowfold.cli.bench.machine"])
    models = [Model(name, options.sizes) for name in options.models]
    report: Row = {"machine": describe_machine(Device("cpu")) | {"threads": 1}}
    report["sizes"] = options.sizes
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.shards or Path(scratch)
        folder.mkdir(exist_ok=True)
        for name, path in itertools.product(options.only, options.graphs):
            for row in _MEASURES[name](Source(path, folder), models, options):
                report.setdefault(name, []).append({"graph": path.stem} | row)
                print(name, report[name][-1], file=sys.stderr)
    if "memory" in report and len(options.graphs) >= 3:
        report["bytes_for_each"] = _bytes_for_each(report["memory"])
    print(json.dumps(report))


if __name__ == "__main__":
    main()
