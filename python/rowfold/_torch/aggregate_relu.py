"""GINE's aggregation as a differentiable operator. It saves only its inputs."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from rowfold._native import calls
from rowfold._native.plans import copy_edges
from rowfold._native.torch_arrays import without_autocast
from rowfold._native.torch_operators import needs_grad, register
from rowfold._native.torch_plans import plan_of
from rowfold._torch.library import accumulator_dtype, locate, or_empty
from rowfold.graph import Graph


def aggregate_relu(graph: Graph, x: Tensor, features: Tensor, projection: Tensor | None) -> Tensor:
    out: Tensor = _aggregate_relu(*locate(graph), x, features, projection, graph.num_dst)
    return out


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.graph = inputs[:2]
    ctx.save_for_backward(*inputs[2:5])


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    inputs, wanted = ctx.saved_tensors, list(ctx.needs_input_grad[2:5])
    run: Any = _differentiable_backward if needs_grad(grad, *inputs) else _aggregate_relu_backward
    results = zip(run(*ctx.graph, *inputs, grad, wanted), wanted, strict=True)
    return None, None, *(result if want else None for result, want in results), None


def _run_backward(key: Tensor, variant: int, *args: Any) -> tuple[Tensor, ...]:
    *inputs, grad, wanted = args
    results = calls.aggregate_relu_backward(*plan_of(key, variant), inputs, grad, wanted)
    return or_empty(results, grad)


def _fake_backward(key: Tensor, variant: int, *args: Any) -> tuple[Tensor, ...]:
    *inputs, grad, wanted = args
    pairs = zip(inputs, wanted, strict=True)
    return tuple(t.new_empty(t.shape) if want else grad.new_empty(0) for t, want in pairs)


def _differentiable_backward(
    key: Tensor,
    variant: int,
    x: Tensor,
    features: Tensor,
    projection: Tensor | None,
    grad: Tensor,
    wanted: Sequence[bool],
) -> tuple[Tensor | None, ...]:
    """For second derivatives: the same in torch's own operators, with a row for each edge."""
    sources, targets = copy_edges(*plan_of(key, variant), "int64")
    dtype, wide = x.dtype, accumulator_dtype(x)
    x, features, grad = x.to(wide), features.to(wide), grad.to(wide)
    with without_autocast(x):
        activations = x[sources] + (features if projection is None else features @ projection)
        passed = grad[targets].masked_fill(activations <= 0, 0)
        grad_x = torch.zeros_like(x).index_add(0, sources, passed).to(dtype)
        if projection is None:
            return grad_x, passed.to(dtype), None
        return grad_x, (passed @ projection.T).to(dtype), features.T @ passed


_INPUTS = "Tensor key, int variant, Tensor x, Tensor edge_feat, Tensor? edge_projection"
_aggregate_relu = register(
    f"aggregate_relu({_INPUTS}, SymInt rows) -> Tensor",
    lambda key, variant, *args: calls.aggregate_relu(*plan_of(key, variant), args[:3]),
    lambda key, variant, x, features, projection, rows: x.new_empty((rows, *x.shape[1:])),
    _save,
    _backward,
)
_aggregate_relu_backward = register(
    f"aggregate_relu_backward({_INPUTS}, Tensor grad, bool[] wanted) -> (Tensor, Tensor, Tensor)",
    _run_backward,
    _fake_backward,
)
