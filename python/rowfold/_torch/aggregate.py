"""Aggregation and edge_dot as differentiable operators.

A linear aggregation, its transpose and edge_dot are the three partial derivatives of one trilinear
form, so each one's backward pass is the other two, and derivatives of any order are right.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from rowfold._native import calls
from rowfold._native.torch_operators import needs_grad, register
from rowfold._native.torch_plans import plan_of
from rowfold._torch import extremum
from rowfold._torch.library import accumulator_dtype, edge_count, locate, refuse_forward_mode
from rowfold.graph import Graph


def aggregate(graph: Graph, x: Tensor, weight: Tensor | None, reduce: str) -> Tensor:
    if reduce in calls.SELECTING:
        return extremum.extremum(graph, x, weight, reduce)
    out: Tensor = _aggregate(*locate(graph), x, weight, reduce, False, graph.num_dst)
    return out


def edge_dot(graph: Graph, x_src: Tensor, x_dst: Tensor, edges: int | None = None) -> Tensor:
    """Traced code that knows the number of `edges` keeps its symbol by passing it."""
    out: Tensor = _edge_dot(*locate(graph), x_src, x_dst, "sum", edges)
    return out


def prepare_out(out: Tensor, x: Tensor, weight: Tensor | None) -> bool:
    """Refuse autograd, and say whether `out` has to be written through a traceable copy."""
    refuse_forward_mode()
    if needs_grad(out, x, weight):
        raise RuntimeError(
            "out= does not support autograd, but an argument requires a gradient. "
            "Leave out= out, or use torch.no_grad()"
        )
    return torch.compiler.is_compiling()


def _run_aggregate(
    key: Tensor,
    variant: int,
    x: Tensor,
    weight: Tensor | None,
    reduce: str,
    transposed: bool,
    rows: int,
) -> Any:
    return calls.aggregate(*plan_of(key, variant), x, weight, reduce, transposed=transposed)


def _save_aggregate(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    key, variant, x, weight, ctx.reduce, ctx.transposed, _ = inputs
    # The key stays out of save_for_backward, whose hooks may copy it and so let the plan die.
    ctx.graph, ctx.rows = (key, variant), x.shape[0]
    ctx.save_for_backward(x if weight is not None and weight.requires_grad else None, weight)


def _aggregate_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    (x, weight), wanted = ctx.saved_tensors, ctx.needs_input_grad[2:4]
    grads = linear_gradients(
        ctx.graph, grad, x, weight, ctx.reduce, ctx.transposed, ctx.rows, wanted
    )
    return None, None, *grads, None, None, None


def linear_gradients(
    graph: tuple[Tensor, int],
    grad: Tensor,
    x: Any,
    weight: Any,
    reduce: str,
    transposed: bool,
    rows: int,
    wanted: Sequence[bool],
) -> tuple[Tensor | None, Tensor | None]:
    """Those of x, which has `rows`, and of the weights. Only the second needs `x` itself."""
    grad_x = grad_weight = None
    if wanted[0]:
        grad_x = _aggregate(*graph, grad, weight, reduce, not transposed, rows)
    if wanted[1]:
        ends = [extremum.by_head(t, weight) for t in ((grad, x) if transposed else (x, grad))]
        grad_weight = _edge_dot(*graph, *ends, reduce, weight.shape[0]).view_as(weight)
    return grad_x, grad_weight


_aggregate = register(
    "aggregate(Tensor key, int variant, Tensor x, Tensor? weight, str reduce, bool transposed, "
    "SymInt rows) -> Tensor",
    _run_aggregate,
    lambda key, variant, x, weight, reduce, transposed, rows: x.new_empty((rows, *x.shape[1:])),
    _save_aggregate,
    _aggregate_backward,
)


def _run_edge_dot(
    key: Tensor, variant: int, x_src: Tensor, x_dst: Tensor, reduce: str, edges: int | None
) -> Any:
    return calls.edge_dot(*plan_of(key, variant), x_src, x_dst, reduce == "mean")


def _fake_edge_dot(
    key: Tensor, variant: int, x_src: Tensor, x_dst: Tensor, reduce: str, edges: int | None
) -> Tensor:
    shape = (edge_count() if edges is None else edges, *x_src.shape[1:-1])
    return x_src.new_empty(shape, dtype=accumulator_dtype(x_src))


def _save_edge_dot(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    key, variant, x_src, x_dst, ctx.reduce, _ = inputs
    ctx.graph = (key, variant)
    ctx.save_for_backward(x_src, x_dst)


def _edge_dot_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    x_src, x_dst = ctx.saved_tensors
    weight = grad.flatten(1) if grad.dim() > 2 else grad

    def gradient(of: Tensor, other: Tensor, transposed: bool) -> Any:
        other = other.flatten(1, -2) if other.dim() > 3 else other
        out = _aggregate(*ctx.graph, other, weight, ctx.reduce, transposed, of.shape[0])
        return out.view(of.shape)

    grad_src = gradient(x_src, x_dst, True) if ctx.needs_input_grad[2] else None
    grad_dst = gradient(x_dst, x_src, False) if ctx.needs_input_grad[3] else None
    return None, None, grad_src, grad_dst, None, None


_edge_dot = register(
    "edge_dot(Tensor key, int variant, Tensor x_src, Tensor x_dst, str reduce, SymInt? edges) "
    "-> Tensor",
    _run_edge_dot,
    _fake_edge_dot,
    _save_edge_dot,
    _edge_dot_backward,
)
