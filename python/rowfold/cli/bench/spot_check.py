"""Checking some of the targets, where nothing can afford to compute them all."""

from collections.abc import Callable

import torch
from torch import Tensor

import rowfold
from rowfold._native.switches import using_backend
from rowfold.cli.bench import inputs
from rowfold.cli.bench.case import OURS, NotApplicableError
from rowfold.cli.bench.check import compare_rows, comparing

# PyG takes under 1 GB for this many edges.
_SAMPLE_EDGES = 100_000
_SAMPLE_ROWS = 1024


def sample_rows(targets: Tensor, num_nodes: int) -> Tensor:
    """Random targets within the budget of edges, led by the heaviest that fits in half of it."""
    degree = torch.bincount(targets, minlength=num_nodes).cpu()
    fits = degree <= _SAMPLE_EDGES // 2
    if not fits.any():
        raise NotApplicableError("every row is too heavy to check the result")
    order = torch.randperm(num_nodes, generator=inputs.seeded(0))
    heaviest = torch.where(fits, degree, -1).argmax().view(1)  # Heavy rows take their own path.
    order = torch.cat([heaviest, order[fits[order] & (order != heaviest)]])[:_SAMPLE_ROWS]
    return order[degree[order].cumsum(0) <= _SAMPLE_EDGES].to(targets.device)


class SpotCheck:
    """Some targets of a graph on the CPU, whose results the serial reference can confirm."""

    def __init__(self, edge_index: Tensor, num_nodes: int) -> None:
        self._rows = sample_rows(edge_index[1], num_nodes)
        chosen = torch.zeros(num_nodes, dtype=torch.bool).index_fill_(0, self._rows, True)
        self._graph = rowfold.Graph(edge_index[:, chosen[edge_index[1]]], num_nodes)

    def confirm(self, operation: Callable[[rowfold.Graph], Tensor], got: Tensor) -> str:
        """Compare `got`, the operation's result on the whole graph, and say against what."""
        with using_backend("reference"), torch.no_grad():
            wanted = operation(self._graph)
        name = f"the reference on {len(self._rows)} sampled rows"
        with comparing(OURS, name):
            compare_rows({"output": got[self._rows]}, {"output": wanted[self._rows]})
        return name
