"""Graphs that are quick to make at any size, and the kernels that the scripts here run on them."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

import rowfold
from rowfold.cli.bench import inputs
from rowfold.cli.bench.device import Device
from rowfold.cli.bench.families import LAYER_HEADS
from rowfold.cli.bench.machine import describe_machine

CPU = Device("cpu")
_TAIL = 1.5  # As in `rowfold bench --generate`.
_LARGEST_HUB = 0.1  # Of the nodes. Reddit's is about that.
_TICKETS_PER_NODE = 16


def power_law(nodes: int, edges: int) -> Tensor:
    """Directed edges in no order, whose ends are drawn by weight (Chung and Lu). Some repeat."""
    rng = np.random.default_rng(0)
    weight = rng.permutation((np.arange(nodes) + 0.5) / nodes) ** (-1 / _TAIL)
    weight = np.minimum(weight / weight.mean(), max(_LARGEST_HUB * nodes * nodes / edges, 1))
    tickets = np.arange(nodes, dtype=np.int32).repeat(
        np.rint(weight * _TICKETS_PER_NODE).astype(int)
    )
    edge_index = np.empty((2, edges), np.int32)
    for part in np.array_split(edge_index.ravel(), edges // 2**20 + 1):
        part[:] = tickets[rng.integers(len(tickets), size=len(part), dtype=np.uint32)]
    return torch.from_numpy(edge_index)


def star(nodes: int) -> Tensor:
    """Node 0 and every other, both ways: one row holds half of the edges."""
    inward = torch.stack([torch.arange(1, nodes), torch.zeros(nodes - 1, dtype=torch.int64)])
    return torch.cat([inward, inward.flip(0)], dim=1)


@dataclass(frozen=True)
class Kernel:
    forward: Callable[[rowfold.Graph], Tensor]
    leaves: list[Tensor]
    grad: Tensor

    def step(self, graph: rowfold.Graph) -> tuple[Tensor, ...]:
        """The output, and the gradients if there is a backward pass."""
        out = self.forward(graph)
        return out, *(torch.autograd.grad(out, self.leaves, self.grad) if self.leaves else ())


def aggregation(reduce: str, nodes: int, width: int, backward: bool) -> Kernel:
    x = inputs.normal(nodes, width, CPU, seed=0).requires_grad_(backward)
    grad = x.detach().flip(0) if backward else torch.empty(0)
    return Kernel(lambda graph: rowfold.aggregate(graph, x, reduce), [x] if backward else [], grad)


def gatv2(nodes: int, width: int) -> Kernel:
    src, dst, grad = (
        inputs.normal(nodes, width, CPU, seed).view(nodes, LAYER_HEADS, -1) for seed in range(3)
    )
    leaves = [leaf.requires_grad_() for leaf in (src, dst, grad[0] / src.shape[2] ** 0.5)]
    return Kernel(lambda graph: rowfold.gatv2(graph, src, dst, leaves[2]), leaves, grad)


def print_report(results: list[dict[str, Any]]) -> None:
    print(json.dumps({"machine": describe_machine(CPU), "results": results}))
