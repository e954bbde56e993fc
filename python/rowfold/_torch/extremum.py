"""Min and max as differentiable operators. The forward pass saves only each element's winner."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rowfold._native import calls, sampling
from rowfold._native.plans import copy_edges
from rowfold._native.torch_operators import needs_grad, register
from rowfold._native.torch_plans import plan_of
from rowfold._torch.library import accumulator_dtype, locate, or_empty
from rowfold.graph import Graph


def extremum(graph: Graph, x: Tensor, weight: Tensor | None, reduce: str) -> Tensor:
    keep_winner = needs_grad(x, weight)
    out: Tensor = _extremum(*locate(graph), x, weight, reduce, keep_winner, graph.num_dst)[0]
    return out


def with_edges(graph: Graph, x: Tensor, reduce: str) -> tuple[Tensor, Tensor]:
    """On the CPU: the result, and each element's winning edge, or else the number of edges."""
    out, winner = _extremum(*locate(graph), x, None, reduce, True, graph.num_dst)
    return out, _winning_edges(*locate(graph), winner)


def by_head(x: Tensor, weight: Tensor | None) -> Tensor:
    """`x` as `[N, H, D]`, with a head for each column of the edge weights."""
    if weight is None or weight.dim() == 1 or weight.shape[1] == 1:
        return x.reshape(x.shape[0], 1, math.prod(x.shape[1:]))
    return x.flatten(2)


def _run(
    key: Tensor,
    variant: int,
    x: Tensor,
    weight: Tensor | None,
    reduce: str,
    keep_winner: bool,
    rows: int,
) -> tuple[Tensor, Tensor]:
    arrays, plan = plan_of(key, variant)
    winner = arrays.empty((rows if keep_winner else 0, *x.shape[1:]), "int32")
    out = calls.aggregate(arrays, plan, x, weight, reduce, winner=winner if keep_winner else None)
    return out, winner


def _fake(
    key: Tensor,
    variant: int,
    x: Tensor,
    weight: Tensor | None,
    reduce: str,
    keep_winner: bool,
    rows: int,
) -> tuple[Tensor, Tensor]:
    winner = x.new_empty((rows if keep_winner else 0, *x.shape[1:]), dtype=torch.int32)
    return x.new_empty((rows, *x.shape[1:])), winner


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    key, variant, x, weight = inputs[:4]
    ctx.graph, ctx.rows = (key, variant), x.shape[0]
    ctx.set_materialize_grads(False)  # Or torch makes a gradient of zeros for the winners.
    needs_x = weight is not None and weight.requires_grad
    ctx.save_for_backward(output[1], weight, x if needs_x else None)


def _backward(ctx: Any, grad: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
    if grad is None:
        return (None,) * 7
    winner, weight, x = ctx.saved_tensors
    grads = gradients(ctx.graph, grad, winner, x, weight, ctx.rows, ctx.needs_input_grad[2:4])
    return None, None, *grads, None, None, None


def gradients(
    graph: tuple[Tensor, int],
    grad: Tensor,
    winner: Tensor,
    x: Tensor | None,
    weight: Tensor | None,
    rows: int,
    wanted: Sequence[bool],
) -> tuple[Tensor | None, Tensor | None]:
    """Those of x, which has `rows`, and of the weights. Only the second needs `x` itself."""
    x = x if wanted[1] else None
    run = _differentiable_backward if needs_grad(grad, weight, x) else _extremum_backward
    grad_x, grad_weight = run(*graph, grad, winner, weight, x, wanted[0], rows)
    return grad_x if wanted[0] else None, grad_weight if wanted[1] else None


def _run_backward(
    key: Tensor,
    variant: int,
    grad: Tensor,
    winner: Tensor,
    weight: Tensor | None,
    x: Tensor | None,
    need_x: bool,
    rows: int,
) -> tuple[Tensor, ...]:
    grads = calls.extremum_backward(*plan_of(key, variant), grad, winner, weight, x, need_x)
    return or_empty(grads, grad)


def _fake_backward(
    key: Tensor,
    variant: int,
    grad: Tensor,
    winner: Tensor,
    weight: Tensor | None,
    x: Tensor | None,
    need_x: bool,
    rows: int,
) -> tuple[Tensor, ...]:
    grad_x = grad.new_empty((rows, *grad.shape[1:]) if need_x else 0)
    if x is None or weight is None:
        return grad_x, grad.new_empty(0)
    return grad_x, weight.new_empty(weight.shape)


def _differentiable_backward(
    key: Tensor,
    variant: int,
    grad: Tensor,
    winner: Tensor,
    weight: Tensor | None,
    x: Tensor | None,
    need_x: bool,
    rows: int,
) -> tuple[Tensor, Tensor | None]:
    """The same as `_run_backward` in torch's own operators, for second derivatives."""
    sources, targets = copy_edges(*plan_of(key, variant), "int64")
    targets, edge_ids = targets.sort(stable=True)
    ranks = by_head(winner, weight)
    target, head, column = (ranks != -1).nonzero(as_tuple=True)
    rank = ranks[target, head, column].long() & 0xFFFFFFFF
    edge = edge_ids[torch.searchsorted(targets, target.contiguous()) + rank]
    at_source, at_edge = (sources[edge], head, column), (edge, head)
    won = by_head(grad, weight)[target, head, column]

    grad_weight = None
    if weight is not None:
        weights = weight.unsqueeze(1) if weight.dim() == 1 else weight
        won = won.to(weight.dtype)
        if x is not None:
            products = won * by_head(x, weight)[at_source]
            grad_weight = torch.zeros_like(weights).index_put(at_edge, products, accumulate=True)
            grad_weight = grad_weight.reshape(weight.shape)
        won = won * weights[at_edge]
    sums = won.new_zeros((rows, *ranks.shape[1:]), dtype=accumulator_dtype(won))
    grad_x = sums.index_put(at_source, won.to(sums.dtype), accumulate=True)
    return grad_x.view(rows, *grad.shape[1:]).to(grad.dtype), grad_weight


def _run_winning_edges(key: Tensor, variant: int, winner: Tensor) -> Tensor:
    arrays, plan = plan_of(key, variant)
    offsets, _, ids = sampling.adjacency_of(plan, arrays.context())
    # A row with no edges has a winner of -1, which then leads to the last of these.
    edges = torch.from_numpy(np.append(ids, len(ids)).astype(np.int64, copy=False))
    starts = torch.from_numpy(np.where(np.diff(offsets) > 0, offsets[:-1], len(ids) + 1))
    return edges.take(winner + starts.view(len(starts), *[1] * (winner.dim() - 1)))


_winning_edges = register(
    "winning_edges(Tensor key, int variant, Tensor winner) -> Tensor",
    _run_winning_edges,
    lambda key, variant, winner: winner.new_empty(winner.shape, dtype=torch.int64),
)
_extremum = register(
    "extremum(Tensor key, int variant, Tensor x, Tensor? weight, str reduce, bool keep_winner, "
    "SymInt rows) -> (Tensor, Tensor)",
    _run,
    _fake,
    _save,
    _backward,
)
_extremum_backward = register(
    "extremum_backward(Tensor key, int variant, Tensor grad, Tensor winner, Tensor? weight, "
    "Tensor? x, bool need_x, SymInt rows) -> (Tensor, Tensor)",
    _run_backward,
    _fake_backward,
)
