"""DGL's broadcasting, brought into the shapes that the kernels take."""

import math

import torch
from torch import Tensor

from rowfold._native.torch_compat import is_autocast_enabled
from rowfold._torch import dense
from rowfold.dgl._errors import error
from rowfold.dgl._structure import Structure
from rowfold.graph import Graph
from rowfold.ops.aggregation import aggregate

_ROWS = {
    "u": ("num_src", "source node"),
    "v": ("num_dst", "destination node"),
    "e": ("num_edges", "edge"),
}


def check_rows(structure: Structure, name: str, x: Tensor, target: str) -> None:
    """Raise unless `x` has a row for each source ("u"), target ("v") or edge ("e")."""
    if not isinstance(x, Tensor):
        raise TypeError(f"{name} must be a torch tensor, got {type(x).__name__}")
    if target == "e" and torch.compiler.is_compiling():
        return  # Only the plan knows, and the kernel checks.
    size, what = _ROWS[target]
    rows = getattr(structure.graph, size)
    if x.dim() == 0 or x.shape[0] != rows:
        raise error(f"{name} must have {rows} rows, one for each {what}, got shape {list(x.shape)}")


def aligned(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor, list[int]]:
    """Both with one dtype and as many dimensions, and the shape to which their rows broadcast.

    The first dimension counts nodes or edges, so missing ones are inserted after it.
    """
    if x.dtype != y.dtype:
        if not is_autocast_enabled(x.device.type):
            raise error(f"the operands must have the same dtype, got {x.dtype} and {y.dtype}")
        dtype = torch.promote_types(x.dtype, y.dtype)
        x, y = x.to(dtype), y.to(dtype)
    left, right = _padded(x, y.dim()), _padded(y, x.dim())
    sizes = list(zip(left.shape[1:], right.shape[1:], strict=True))
    if any(a != b and a != 1 and b != 1 for a, b in sizes):
        raise error(
            f"Feature shapes {tuple(x.shape[1:])} and {tuple(y.shape[1:])} are not valid for "
            "broadcasting"
        )
    return left, right, [b if a == 1 else a for a, b in sizes]


def _padded(x: Tensor, dims: int) -> Tensor:
    missing = dims - x.dim()
    return x.reshape(x.shape[0], *[1] * missing, *x.shape[1:]) if missing > 0 else x


def expanded(x: Tensor, shape: list[int]) -> Tensor:
    return x if list(x.shape[1:]) == shape else x.expand(x.shape[0], *shape)


def by_node(values: Tensor, like: Tensor) -> Tensor:
    """One value for each row, shaped to broadcast with `like`."""
    return values.view(values.shape[0], *[1] * (like.dim() - 1))


def weighted(graph: Graph, x: Tensor, weight: Tensor | None, reduce: str) -> Tensor:
    """`aggregate` of `x[source] * weight` for any shapes that broadcast, with no message stored."""
    if weight is None:
        return aggregate(graph, x, reduce)
    if weight.requires_grad and not x.requires_grad:
        weight = dense.private(weight)  # DGL saves it only for the gradient of x.
    x, weight, shape = aligned(x, weight)
    x, edges = expanded(x, shape), weight.shape[0]
    if math.prod(weight.shape[1:]) == 1:
        return aggregate(graph, x, reduce, weight.reshape(edges))
    # The dimensions along which the weights vary become the kernel's heads.
    varying = [dim for dim in range(1, x.dim()) if weight.shape[dim] != 1]
    front = list(range(1, len(varying) + 1))
    x = x.movedim(varying, front)
    heads, size = math.prod(weight.shape[1:]), math.prod(x.shape[len(front) + 1 :])
    out = aggregate(graph, x.reshape(x.shape[0], heads, size), reduce, weight.reshape(edges, heads))
    result: Tensor = out.view(graph.num_dst, *x.shape[1:]).movedim(front, varying).contiguous()
    return result
