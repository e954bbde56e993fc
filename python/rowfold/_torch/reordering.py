"""When a product may move across a sum over edges. That must change nothing but rounding.

Two things could make it change more: an intermediate value that overflows, and a source that no
edge reads. Such a row may hold anything, and 0 x NaN would spoil the gradient of the weights.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from rowfold._native.torch_arrays import PLAIN
from rowfold._native.torch_compat import autocast_dtype
from rowfold._torch.aggregate import aggregate
from rowfold.graph import Graph


def is_float16(x: Tensor) -> bool:
    """Whether products of `x` are in float16, whose range ordinary sums outgrow."""
    return torch.float16 in (x.dtype, autocast_dtype(x.device.type))


def can_inspect(x: Tensor) -> bool:
    """Whether the values can be looked at now, with no wait for a GPU and no graph break."""
    return x.is_cpu and not torch.compiler.is_compiling() and type(x) in PLAIN


def is_extreme(x: Tensor) -> bool:
    """Whether `x` is seen to hold NaN, or values so large that their squares overflow."""
    if not can_inspect(x) or x.layout != torch.strided:
        return False
    values = x.detach()
    if values.is_contiguous() and values.element_size() >= 4:  # Twice as fast as the norm.
        values = values.view(-1)
        return not math.isfinite(torch.dot(values, values))
    wide = torch.promote_types(values.dtype, torch.float32)
    return not math.isfinite(torch.linalg.vector_norm(values, dtype=wide))


def unread_sources(graph: Graph, like: Tensor) -> Tensor:
    """For each source, whether no edge leaves it."""
    ones = torch.ones(graph.num_dst, dtype=torch.float32, device=like.device)
    return aggregate(graph.reversed(), ones, None, "sum") == 0


def project_first(
    graph: Graph, x: Tensor, product: Callable[[Tensor], Tensor], learns: bool, dim: int = 0
) -> Tensor | None:
    """`product(x)`, to be aggregated along `dim`; None if the aggregation has to come first.

    `learns` says whether the product's weights need a gradient.
    """
    if is_float16(x):
        return None
    if learns and x.layout == torch.strided and not can_inspect(x):
        return product(without_rows(x, unread_sources(graph, x), dim))
    projected = product(x)
    return None if is_extreme(projected) else projected


def without_rows(x: Tensor, rows: Tensor, dim: int) -> Tensor:
    """`x`, with zeros where the mask `rows` is set."""
    return x.masked_fill(rows.view(-1, *[1] * (x.dim() - 1 - dim % x.dim())), 0)
