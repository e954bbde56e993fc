"""The attention kernels, without their layers' dense products.

On the CPU no peer has one, so the forward pass is set against the gather limit. On a GPU both
passes are set against Turbo-GNN's.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import torch
from torch import Tensor

import rowfold
from rowfold.cli.bench import inputs, turbo
from rowfold.cli.bench.case import OURS, Case, Contender, NotApplicableError
from rowfold.cli.bench.check import Results, compare_network
from rowfold.cli.bench.device import Device
from rowfold.cli.bench.families import LAYER_HEADS, LAYER_WIDTH
from rowfold.cli.bench.gather import gather_of
from rowfold.cli.bench.settings import Settings
from rowfold.cli.bench.spot_check import SpotCheck
from rowfold.io import GraphData

_HEAD = LAYER_WIDTH // LAYER_HEADS


def _by_head(nodes: int, device: Device, seed: int) -> Tensor:
    return inputs.normal(nodes, LAYER_WIDTH, device, seed).view(nodes, LAYER_HEADS, _HEAD)


def _operands(name: str, nodes: int, device: Device) -> tuple[list[Tensor], list[Tensor]]:
    """A kernel's inputs, and those of which it reads a row for each edge."""
    rows = partial(_by_head, nodes, device)
    if name == "gat":
        value = rows(0)
        return [*(inputs.normal(nodes, LAYER_HEADS, device, s) for s in (1, 2)), value], [value]
    if name == "gatv2":
        x_src = rows(0)
        return [x_src, rows(1), _by_head(1, device, 2)[0] / _HEAD**0.5], [x_src]
    query, key, value = map(rows, range(3))
    return [query, key, value], [key, value]


def _forward_cases(name: str, data: GraphData, settings: Settings) -> Iterator[Case]:
    if not settings.device.is_cpu:
        raise NotApplicableError("the gather limit is measured only on the CPU")
    edges = inputs.edges_as_given(data, settings.device)
    graph = rowfold.Graph(edges, data.num_nodes)
    operands, gathered = _operands(name, data.num_nodes, settings.device)
    table = torch.cat(gathered, dim=1) if len(gathered) > 1 else gathered[0]

    def kernel(graph: rowfold.Graph) -> Tensor:
        out: Tensor = getattr(rowfold, name)(graph, *operands)
        return out

    yield Case(
        Contender(OURS, partial(kernel, graph), inputs.as_output),
        [],
        check_sample=lambda: SpotCheck(edges, data.num_nodes).confirm(kernel, kernel(graph)),
        gather=gather_of(graph, table.flatten(1)),
    )


def _backward_cases(name: str, data: GraphData, settings: Settings) -> Iterator[Case]:
    device = settings.device
    if not turbo.runs_on(device):
        raise NotApplicableError(f"its only peer is {turbo.NAME}, on a GPU")
    edges = inputs.edges_as_given(data, device)
    operands = [x.requires_grad_() for x in _operands(name, data.num_nodes, device)[0]]
    grad = _by_head(data.num_nodes, device, 3)

    def contender(side: str, kernel: Callable[..., Tensor]) -> Contender:
        def step() -> list[Tensor]:
            out = kernel(*operands)
            return [out, *torch.autograd.grad(out, operands, grad)]

        return Contender(side, step, _named)

    yield Case(
        contender(OURS, partial(getattr(rowfold, name), rowfold.Graph(edges, data.num_nodes))),
        [contender(turbo.NAME, getattr(turbo, name)(edges, *operands))],
        compare=compare_network,
    )


def _named(tensors: Sequence[Tensor]) -> Results:
    out, *gradients = tensors
    return {"output": out} | {f"the gradient of input {i}": g for i, g in enumerate(gradients)}


gat_cases = partial(_forward_cases, "gat")
gatv2_cases = partial(_forward_cases, "gatv2")
dot_cases = partial(_forward_cases, "dot_attention")
gatv2_backward_cases = partial(_backward_cases, "gatv2")
dot_backward_cases = partial(_backward_cases, "dot_attention")
