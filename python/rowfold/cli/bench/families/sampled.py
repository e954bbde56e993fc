"""GraphSAGE on sampled mini-batches, against PyG with and without its trimming."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
import torch_geometric.nn
import torch_geometric.typing
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.loader import NeighborLoader

from rowfold.cli.bench import inputs, steps
from rowfold.cli.bench.case import OURS, Case, Contender, NotApplicableError
from rowfold.cli.bench.check import Results, compare_network
from rowfold.cli.bench.families import FANOUTS, SAMPLED_HIDDEN, SAMPLED_INPUT, SEEDS
from rowfold.cli.bench.peers import PYG
from rowfold.cli.bench.sampler import Sample, Sampler
from rowfold.cli.bench.settings import Settings
from rowfold.io import GraphData

_TRIMMED = "PyG trimmed"
_SIDES = (OURS, PYG, _TRIMMED)
_EPOCH_BATCHES = 4


def _model() -> Any:
    return torch_geometric.nn.GraphSAGE(SAMPLED_INPUT, SAMPLED_HIDDEN, len(FANOUTS), steps.CLASSES)


def _seeds(data: GraphData, count: int) -> Tensor:
    return torch.randperm(data.num_nodes, generator=inputs.seeded(0))[:count]


def _predict(side: str, batch: Sample, x: Tensor, y: Tensor, model: Any) -> tuple[Tensor, Tensor]:
    # A new tensor, as a loader gives, so that every step plans its graph.
    edges = batch.edge_index.to(x.device, copy=True)
    out = model(x, edges, **({} if side == PYG else batch.counts))
    return out[: len(y)], y


def step_cases(data: GraphData, settings: Settings) -> Iterator[Case]:
    device, seeds = settings.device, _seeds(data, SEEDS)
    batch = Sampler(torch.tensor(data.edge_index).long(), data.num_nodes).sample(seeds, FANOUTS)
    x, y = (
        inputs.normal(len(batch.nodes), SAMPLED_INPUT, device, 0),
        steps.labels(len(seeds), device),
    )
    ours, *peers = (
        steps.contender(side, _model, partial(_predict, side, batch, x, y), device)
        for side in _SIDES
    )
    yield Case(ours, peers, compare=compare_network)


def loader_cases(data: GraphData, settings: Settings) -> Iterator[Case]:
    if not torch_geometric.typing.WITH_PYG_LIB:
        raise NotApplicableError("PyG's NeighborLoader needs pyg-lib to count each hop")
    device, nodes = settings.device, data.num_nodes
    x = torch.randn(nodes, SAMPLED_INPUT, generator=inputs.seeded(0))
    graph = Data(x, torch.tensor(data.edge_index).long(), y=steps.labels(nodes, device).cpu())
    seeds = _seeds(data, _EPOCH_BATCHES * SEEDS)
    loader = NeighborLoader(graph, list(FANOUTS), input_nodes=seeds, batch_size=SEEDS)

    def contender(side: str) -> Contender:
        trainer = steps.Trainer(steps.build(_model, side, device))

        def epoch() -> Results:
            results: list[Results] = []
            for batch in loader:
                counts = batch.num_sampled_nodes, batch.num_sampled_edges
                sample = Sample(batch.n_id, batch.edge_index, *counts)
                x, y = batch.x.to(device.name), batch.y[: batch.batch_size].to(device.name)
                out = trainer.step(partial(_predict, side, sample, x, y))
                # Only the first step is checked: Adam then magnifies every rounding.
                results = results or [trainer.read(out)]
            return results[0]

        return Contender(side, epoch, lambda results: results)

    ours, *peers = map(contender, _SIDES)
    yield Case(ours, peers, compare=compare_network)
