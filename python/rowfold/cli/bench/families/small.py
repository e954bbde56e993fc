"""Small, new graphs, where a call's overhead is most of its time: molecules, and serving."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np
import torch
import torch_geometric.nn
from torch import Tensor

import rowfold.nn
from rowfold.cli.bench import inputs, steps
from rowfold.cli.bench.case import OURS, Case, Row
from rowfold.cli.bench.check import compare_network, compare_rows, comparing, require_fast_path
from rowfold.cli.bench.families import CALLERS, MOLECULES, SMALL_WIDTH
from rowfold.cli.bench.peers import PYG
from rowfold.cli.bench.settings import Settings

_MODELS = ("GCN", "SAGE", "GIN", "GATv2")
_ATOMS, _RINGS = 25, 3
_REQUEST_EDGES = (50, 500, 5000)
_REQUEST_DEGREE = 5
_REQUESTS = 25  # By each caller in each round.


def molecules(_: None, settings: Settings) -> Iterator[Case]:
    """Training steps of a three-layer model with a pool, on a batch that is planned every time."""
    device, edge_index = settings.device, _molecule_edges()
    nodes, edges = MOLECULES * _ATOMS, edge_index.to(device.name)
    x, y = inputs.normal(nodes, SMALL_WIDTH, device, 0), steps.labels(MOLECULES, device)
    batch = torch.arange(nodes, device=device.name) // _ATOMS

    def predict(library: Any, model: Any) -> tuple[Tensor, Tensor]:
        return library.global_mean_pool(model(x, edges.clone()), batch.clone(), MOLECULES), y

    for name in _MODELS:
        make = partial(steps.ready_made, name, SMALL_WIDTH, 3)
        ours, peer = (
            steps.contender(side, make, partial(predict, library), device)
            for side, library in ((OURS, rowfold.nn), (PYG, torch_geometric.nn))
        )
        for side, library in ((OURS, rowfold.nn), (PYG, torch_geometric.nn)):
            # A step of another copy, so that no peak includes code that is loaded on first use.
            steps.contender(side, make, partial(predict, library), device).call()
        yield Case(ours, [peer], compare=compare_network, facts={"model": name})


def _molecule_edges() -> Tensor:
    """Chains with branches and a few rings, with each bond in both directions."""
    generator = inputs.seeded(0)
    atoms = torch.arange(1, _ATOMS).expand(MOLECULES, -1)
    earlier = (atoms - torch.randint(1, 3, atoms.shape, generator=generator)).clamp(min=0)
    rings = torch.randint(_ATOMS - 5, (MOLECULES, _RINGS), generator=generator)
    bonds = torch.cat([torch.stack([atoms, earlier]), torch.stack([rings, rings + 5])], dim=2)
    bonds = torch.cat([bonds, bonds.flip(0)], dim=2)
    return (bonds + _ATOMS * torch.arange(MOLECULES).unsqueeze(1)).flatten(1)


def serving(_: None, settings: Settings) -> Iterator[Row]:
    """Latency of a two-layer model's forward pass, as threads each send graph after graph."""
    for name in _MODELS:
        make = partial(steps.ready_made, name, SMALL_WIDTH, 2)
        models = {side: steps.build(make, side, settings.device).eval() for side in (OURS, PYG)}
        for edges in _REQUEST_EDGES:
            latencies = _latencies(models, edges, settings)
            sides = {
                side: dict(zip(("median", "p99"), np.percentile(seconds, [50, 99]), strict=True))
                for side, seconds in latencies.items()
            }
            yield {"model": name, "edges": edges, "requests": len(latencies[OURS])} | sides


def _latencies(models: dict[str, Any], edges: int, settings: Settings) -> dict[str, list[float]]:
    device, generator = settings.device, inputs.seeded(0)
    nodes = edges // _REQUEST_DEGREE
    x = inputs.normal(nodes, SMALL_WIDTH, device, 0)

    def new_graph() -> Tensor:
        return torch.randint(nodes, (2, edges), generator=generator).to(device.name)

    with torch.inference_mode():
        graph = new_graph()
        with comparing(OURS, PYG):
            compare_rows(*({"output": model(x, graph)} for model in models.values()))
    require_fast_path(models[OURS])

    latencies: dict[str, list[float]] = {side: [] for side in models}
    start = threading.Barrier(CALLERS)
    with ThreadPoolExecutor(CALLERS) as callers:
        for turn in range(settings.repeats + 1):
            for side in sorted(models, reverse=turn % 2 == 1):
                queues = [[new_graph() for _ in range(_REQUESTS)] for _ in range(CALLERS)]
                serve = partial(_serve, partial(models[side], x), device.synchronize, start)
                seconds = [each for part in callers.map(serve, queues) for each in part]
                latencies[side] += seconds if turn else []  # The first round starts the threads.
    return latencies


def _serve(
    model: Callable[[Tensor], Tensor],
    synchronize: Callable[[], None],
    start: threading.Barrier,
    queue: list[Tensor],
) -> list[float]:
    start.wait()
    seconds = []
    with torch.inference_mode():
        while queue:
            began = perf_counter()
            model(queue.pop())  # Freeing the graph, and its plan, is part of the cost.
            synchronize()
            seconds.append(perf_counter() - began)
    return seconds
