"""The small steps around a kernel that PyG's and DGL's layers share. It imports neither."""

import torch
from torch import Tensor

from rowfold._native.torch_arrays import without_autocast
from rowfold._native.torch_operators import is_plain_call
from rowfold._torch import dense
from rowfold._torch.aggregate import aggregate
from rowfold._torch.library import accumulator_dtype
from rowfold._torch.reordering import is_extreme
from rowfold.graph import Graph


def add_into(out: Tensor, term: Tensor | None) -> Tensor:
    """`out + term`, in place where it can be: nothing else may hold `out`."""
    if term is None:
        return out
    fits = term.dim() == 1 or term.shape == out.shape
    in_place = fits and torch.promote_types(out.dtype, term.dtype) == out.dtype
    return out.add_(term) if in_place else out + term


def add_own(out: Tensor, x: Tensor, eps: Tensor) -> Tensor:
    """`out + (1 + eps) * x`, in place where it can be."""
    if x.shape != out.shape or not x.dtype == out.dtype == eps.dtype:
        return out + (1 + eps) * x
    if eps.is_cpu and eps.shape == (1,) and not eps.requires_grad and is_plain_call((eps,)):
        # At eps = 0, the backward pass is free. Unlike item(), tolist() keeps Python's lock.
        return out.add_(x, alpha=1 + eps.tolist()[0])
    return out.addcmul_(x, 1 + eps)


def unshared(out: Tensor, saved: Tensor) -> Tensor:
    """A copy if `out` is what the backward pass saved, so that in-place activations work."""
    return out.clone() if out is saved and out.requires_grad else out


def weighted_sum(graph: Graph, value: Tensor, weights: Tensor) -> Tensor:
    """Attention's output made from the `weights` that a layer returns, so that they get its
    gradient. It saves a copy of them."""
    return aggregate(graph, value, weights.to(accumulator_dtype(value), copy=True), "sum")


def head_scores(x: Tensor, att: Tensor) -> Tensor:
    """`[..., V * H]`: each head of `x` times its part of each attention vector in `[V, H, C]`.

    They have the vectors' dtype: under autocast, PyG's and DGL's logits are float32.
    """
    with without_autocast(x):
        if x.dtype != torch.float16 and not is_extreme(x):
            return dense.project(x.to(att.dtype), [(per_head(att), None)])[0]
        # One head may have overflowed, and the zeros of the matrix would pass that to the others.
        by_head: Tensor = x.unflatten(-1, (1, *att.shape[1:]))
        return (by_head * att).sum(-1).flatten(-2).to(att.dtype)


def per_head(att: Tensor) -> Tensor:
    """Attention vectors `[V, H, C]` as a block-diagonal `[V * H, H * C]` matrix.

    One thin product then gives every score, with no temporary as large as the features.
    """
    vectors, heads, size = att.shape
    diagonal = torch.eye(heads, dtype=att.dtype, device=att.device).unsqueeze(2)
    return (att.unsqueeze(1) * diagonal).reshape(vectors * heads, heads * size)
