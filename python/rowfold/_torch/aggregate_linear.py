"""An aggregation and a linear map, as a differentiable operator.

The aggregate is its second output, with a gradient of its own. The backward pass is made of
differentiable operators on that, so derivatives of any order are right.
"""

from typing import Any

import torch
from torch import Tensor

from rowfold._native import calls, torch_arrays
from rowfold._native.torch_arrays import TORCH, without_autocast
from rowfold._native.torch_operators import is_plain_call, needs_grad, register
from rowfold._native.torch_plans import plan_of
from rowfold._torch import dense, products
from rowfold._torch.aggregate import aggregate, linear_gradients
from rowfold._torch.library import locate
from rowfold._torch.reordering import project_first
from rowfold.graph import Graph

# For the choice of order in traced code, where only the plan knows the number of edges.
_USUAL_DEGREE = 8
# A narrower layer gained nothing by the kernel: see docs/measurements.md.
_LEAST_COLUMNS = 64


def aggregate_linear(
    graph: Graph,
    x: Tensor,
    edge_weight: Tensor | None,
    weight: Tensor,
    bias: Tensor | None,
    reduce: str,
) -> Tensor:
    for name, tensor in (("weight", weight), ("bias", bias)):
        if tensor is not None and tensor.device != x.device:
            raise ValueError(f"{name} must be on x's device, {x.device}, got {tensor.device}")
    sizes = graph.num_src, graph.num_dst
    edges = _USUAL_DEGREE * max(sizes) if torch.compiler.is_compiling() else graph.num_edges
    projected = None
    if calls.multiplies_first(*sizes, edges, *weight.shape):
        projected = project_first(graph, x, lambda x: _product(x, weight), needs_grad(weight))
    if projected is not None:
        out = aggregate(graph, projected, edge_weight, reduce)
    elif has_kernel(x, weight):
        return fused(graph, x, edge_weight, weight, bias, reduce)
    else:
        aggregated = aggregate(graph, x, edge_weight, reduce)
        if bias is None or bias.dim() == 1:
            return _product(aggregated, weight, bias)
        out = _product(aggregated, weight)
    return out if bias is None else out.add_(bias)


def has_kernel(x: Tensor, weight: Tensor) -> bool:
    on_host = torch_arrays.cuda_index(x) is None and x.is_cpu
    return on_host and calls.fits_dense_kernel(TORCH.dtype(x), *weight.shape)


def pays(graph: Graph, x: Tensor, weight: Tensor, *others: Tensor | None) -> bool:
    """Whether `fused` beats a layer's separate steps. `others` must be as plain as `x`."""
    depth, columns = weight.shape
    return (
        dense.pays(graph.num_dst * columns, x, weight, *others)
        and x.shape[1:] == (depth,)
        and columns >= max(depth, _LEAST_COLUMNS)
        and has_kernel(x, weight)
        and products.has_kernel(x, columns)
    )


def fused(
    graph: Graph,
    x: Tensor,
    edge_weight: Tensor | None,
    weight: Tensor,
    bias: Tensor | None,
    reduce: str,
) -> Tensor:
    """Aggregates first. It needs `has_kernel`."""
    options = reduce, False, needs_grad(weight), graph.num_dst
    out: Tensor = _operator(*locate(graph), x, edge_weight, weight, bias, *options)[0]
    return out


def _product(tall: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    with without_autocast(tall):
        return dense.project(tall, [(weight.T, bias)])[0]


def _weight_gradient(aggregated: Tensor, grad: Tensor) -> Tensor:
    if is_plain_call((aggregated, grad)) and dense.pays(aggregated.numel(), aggregated, grad):
        return dense.weight_gradient(aggregated, grad)
    return aggregated.T @ grad


def _run(key: Tensor, variant: int, x: Tensor, *others: Any) -> tuple[Tensor, Tensor]:
    out, aggregated = calls.aggregate_linear(*plan_of(key, variant), x, *others[:-1])
    return out, x.new_empty(0) if aggregated is None else aggregated


def _fake(key: Tensor, variant: int, x: Tensor, *others: Any) -> tuple[Tensor, Tensor]:
    _, weight, *_, keep, rows = others
    return x.new_empty(rows, weight.shape[1]), x.new_empty((rows, x.shape[1]) if keep else 0)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    key, variant, x, edge_weight, weight, bias, ctx.reduce, ctx.transposed, ctx.kept, _ = inputs
    ctx.graph, ctx.rows = (key, variant), x.shape[0]
    ctx.has_row_bias = bias is not None and bias.dim() == 1
    ctx.set_materialize_grads(False)
    if not ctx.kept:
        ctx.mark_non_differentiable(output[1])
    needs_x = edge_weight is not None and edge_weight.requires_grad
    ctx.save_for_backward(x if needs_x else None, edge_weight, weight, output[1])


def _backward(ctx: Any, grad: Tensor | None, grad_aggregated: Tensor | None) -> tuple[Any, ...]:
    x, edge_weight, weight, aggregated = ctx.saved_tensors
    *wanted, for_weight, for_bias = ctx.needs_input_grad[2:6]
    if for_weight and not ctx.kept:
        raise RuntimeError("aggregate_linear was traced without a gradient for weight, so has none")
    grad_weight = grad_bias = None
    through = grad_aggregated if ctx.kept else None
    if grad is not None:
        with without_autocast(grad):
            grad_weight = _weight_gradient(aggregated, grad) if for_weight else None
        if for_bias:
            grad_bias = grad.sum(0) if ctx.has_row_bias else grad
        if any(wanted):
            back = _product(grad, weight.T)
            through = back if through is None else through + back
    grads: tuple[Tensor | None, ...] = (None, None)
    if through is not None:
        grads = linear_gradients(
            ctx.graph, through, x, edge_weight, ctx.reduce, ctx.transposed, ctx.rows, wanted
        )
    return None, None, *grads, grad_weight, grad_bias, None, None, None, None


_operator = register(
    "aggregate_linear(Tensor key, int variant, Tensor x, Tensor? edge_weight, Tensor weight, "
    "Tensor? bias, str reduce, bool transposed, bool keep, SymInt rows) -> (Tensor, Tensor)",
    _run,
    _fake,
    _save,
    _backward,
)
