"""Planning, against the way torch turns an edge list into CSR."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

import rowfold
from rowfold.cli.bench import inputs
from rowfold.cli.bench.case import OURS, Call, Case, Contender
from rowfold.cli.bench.device import Device
from rowfold.cli.bench.settings import Settings
from rowfold.io import GraphData


def cases(data: GraphData, settings: Settings) -> Iterator[Case]:
    device, nodes = settings.device, data.num_nodes
    edge_index = _shuffled(data, device)
    # Torch's operands are ready before the clock starts.
    entries, ones = edge_index.flip(0), torch.ones(data.num_edges, device=device.name)
    # The two layouts differ, so they are compared by what they compute.
    x = inputs.normal(nodes, 4, device, seed=0)

    plan = partial(rowfold.Graph, edge_index, nodes)

    def to_csr() -> Tensor:
        coo = torch.sparse_coo_tensor(entries, ones, (nodes, nodes), check_invariants=False)
        return coo.coalesce().to_sparse_csr()

    with inputs.no_sparse_warnings():
        to_csr()
    yield Case(
        Contender(OURS, plan, lambda graph: {"the product": rowfold.aggregate(graph, x)}),
        [Contender("torch CSR", to_csr, lambda a: {"the product": a @ x})],
        plan_bytes=lambda: plan().nbytes,
        cold_starts={OURS: _planning},
    )


def _shuffled(data: GraphData, device: Device) -> Tensor:
    order = torch.randperm(data.num_edges, generator=inputs.seeded(0))
    return inputs.edges_as_given(data, device)[:, order].contiguous()


def _planning(data: GraphData, device: Device) -> Call:
    return partial(rowfold.Graph, _shuffled(data, device), data.num_nodes)
