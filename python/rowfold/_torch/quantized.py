"""The operators on int8 rows. They are for inference, and have no gradients."""

import math
from typing import Any

import torch
from torch import Tensor

from rowfold._native import calls
from rowfold._native.torch_arrays import TORCH
from rowfold._native.torch_operators import needs_grad, register
from rowfold._native.torch_plans import plan_of
from rowfold._torch.library import locate, refuse_forward_mode
from rowfold.graph import Graph

# A GPU's lanes read runs of 16 bytes. A row of at least four is worth padding to align them.
_RUN, _LEAST_PADDED = 16, 64


def quantize(x: Tensor) -> tuple[Tensor, Tensor]:
    refuse_forward_mode()
    if needs_grad(x):
        raise RuntimeError(
            "quantize has no gradient, but x requires one. Pass x.detach(), or use torch.no_grad()"
        )
    values, scales = _quantize(x)
    return aligned(values), scales


def aligned(values: Tensor) -> Tensor:
    width = math.prod(values.shape[1:])
    if not values.is_cuda or width < _LEAST_PADDED or values.stride(0) % _RUN == 0:
        return values
    padded = torch.nn.functional.pad(values.flatten(1), (0, -width % _RUN))
    return padded[:, :width].view(values.shape)


def aggregate_quantized(
    graph: Graph, values: Tensor, scales: Tensor, weight: Tensor | None, reduce: str
) -> Tensor:
    out: Tensor = _aggregate(*locate(graph), values, scales, weight, reduce, graph.num_dst)
    return out


def _fake_quantize(x: Tensor) -> tuple[Tensor, Tensor]:
    return x.new_empty(x.shape, dtype=torch.int8), x.new_empty(x.shape[0], dtype=torch.float32)


def _run_aggregate(
    key: Tensor,
    variant: int,
    values: Tensor,
    scales: Tensor,
    weight: Tensor | None,
    reduce: str,
    rows: int,
) -> Any:
    return calls.aggregate_quantized(*plan_of(key, variant), values, scales, weight, reduce)


_quantize = register(
    "quantize(Tensor x) -> (Tensor, Tensor)",
    lambda x: calls.quantize(TORCH.for_device_of(x), x),
    _fake_quantize,
)
_aggregate = register(
    "aggregate_quantized(Tensor key, int variant, Tensor values, Tensor scales, Tensor? weight, "
    "str reduce, SymInt rows) -> Tensor",
    _run_aggregate,
    lambda key, variant, values, scales, weight, reduce, rows: scales.new_empty(
        (rows, *values.shape[1:])
    ),
)
