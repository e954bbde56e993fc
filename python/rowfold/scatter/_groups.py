"""The elements of a tensor, grouped along one dimension.

Where whole rows of floats share a group, a kernel reduces them. Otherwise torch does.
"""

import math

import torch
from torch import Tensor

from rowfold._native.arguments import check
from rowfold._native.arrays import INTEGERS
from rowfold._torch import extremum
from rowfold._torch.derived_plans import membership_graph
from rowfold._torch.obstacles import kernel_obstacle
from rowfold.graph import Graph
from rowfold.ops.aggregation import aggregate
from rowfold.ops.attention import edge_softmax

# An index is new in every step. On a CPU, torch sums fewer elements, or narrower rows, in less time
# than planning and the kernel take.
_LEAST_ELEMENTS = 1 << 22
_LEAST_WIDTH = 16


def broadcast(src: Tensor, other: Tensor, dim: int) -> Tensor:
    """`src` in the shape of `other`. If it has one dimension, that becomes `dim`."""
    before = dim % other.dim() if src.dim() == 1 else 0
    after = other.dim() - src.dim() - before
    return src.reshape((1,) * before + (*src.shape,) + (1,) * after).expand(other.shape)


def is_for_kernel(src: Tensor, dim: int, reduce: str) -> bool:
    """Whether one can reduce the rows of `src`, and is worth the planning."""
    if not src.is_floating_point() or kernel_obstacle(src):
        return False
    # Half types need the kernel's float32 sums, and a compiler would recompile at a threshold.
    is_sum = reduce in ("sum", "mean") and src.is_cpu and src.element_size() >= 4
    if not is_sum or torch.compiler.is_compiling():
        return True
    return src.numel() >= max(_LEAST_ELEMENTS, _LEAST_WIDTH * src.shape[dim])


class Groups:
    """`index` gives a group, below `size`, to each element of tensors that are shaped as `src`."""

    def __init__(self, src: Tensor, index: Tensor, dim: int, size: int | None) -> None:
        if not isinstance(src, Tensor) or not isinstance(index, Tensor):
            found = f"{type(src).__name__} and {type(index).__name__}"
            raise TypeError(f"src and index must be torch tensors, got {found}")
        if not -src.dim() <= dim < src.dim():
            raise IndexError(f"dim must be from {-src.dim()} to {src.dim() - 1}, got {dim}")
        index = index.view(1) if index.dim() == 0 else index
        if not index.is_meta:
            check("index", index, INTEGERS)
        self.dim = dim % src.dim()
        shape = [1] * (self.dim if index.dim() == 1 else 0) + [*index.shape]
        pairs = zip(shape, src.shape, strict=False)
        if len(shape) > src.dim() or any(own != other and own != 1 for own, other in pairs):
            raise ValueError(
                f"index must fit src, of shape {list(src.shape)}, in dimension {self.dim}, "
                f"got shape {list(index.shape)}"
            )
        self.rows = self._of_rows(src, index)
        self._index = index
        if size is None:
            ids = index if self.rows is None else self.rows
            size = int(ids.max()) + 1 if ids.numel() > 0 else 0
        self.size = size if isinstance(size, int | torch.SymInt) else int(size)

    def _of_rows(self, src: Tensor, index: Tensor) -> Tensor | None:
        """The group of each row, unless those of its elements may differ."""
        if index.dim() == 1 and index.shape[0] == src.shape[self.dim]:
            return index
        full = broadcast(index, src, self.dim)
        others = [d for d in range(src.dim()) if d != self.dim]
        if full.numel() == 0 or any(full.stride(d) != 0 and full.shape[d] > 1 for d in others):
            return None
        return full[tuple(slice(None) if d == self.dim else 0 for d in range(src.dim()))]

    def index_like(self, x: Tensor) -> Tensor:
        return broadcast((self._index if self.rows is None else self.rows).long(), x, self.dim)

    def filled(self, x: Tensor, value: int) -> Tensor:
        """A result for `x`."""
        return x.new_full((*x.shape[: self.dim], self.size, *x.shape[self.dim + 1 :]), value)

    def graph_for(self, x: Tensor, reduce: str) -> Graph | None:
        if self.rows is None or not is_for_kernel(x, self.dim, reduce):
            return None
        return membership_graph(self.rows, self.size, "index")

    def by_kernel(self, x: Tensor, reduce: str) -> Tensor | None:
        if (graph := self.graph_for(x, reduce)) is None:
            return None
        if reduce == "softmax":
            out = self._restored(edge_softmax(graph, self._as_rows(x)))
            return out.clone() if out.requires_grad else out  # The caller may change it in place.
        return self._restored(aggregate(graph, self._as_rows(x), reduce))

    def _as_rows(self, x: Tensor) -> Tensor:
        return x.movedim(self.dim, 0) if self.dim else x

    def _restored(self, rows: Tensor) -> Tensor:
        return rows.movedim(0, self.dim).contiguous() if self.dim else rows

    def spread(self, x: Tensor, like: Tensor) -> Tensor:
        """For each element of `like`, what `x` has for its group."""
        if self.rows is None:
            return x.gather(self.dim, self.index_like(like))
        return x.index_select(self.dim, self.rows)

    def counts(self, x: Tensor) -> Tensor:
        """The groups' sizes, or 1 for an empty one, to broadcast against a result for `x`."""
        shape = [n if d == self.dim or self.rows is None else 1 for d, n in enumerate(x.shape)]
        return self.sum(x.new_ones(shape, dtype=torch.int64)).clamp(min=1)

    def sum(self, x: Tensor) -> Tensor:
        if (out := self.by_kernel(x, "sum")) is not None:
            return out
        wide = widened(x)
        return self.filled(wide, 0).scatter_add_(self.dim, self.index_like(x), wide).to(x.dtype)

    def mean(self, x: Tensor) -> Tensor:
        if (out := self.by_kernel(x, "mean")) is not None:
            return out
        return divided(self.sum(widened(x)), self.counts(x)).to(x.dtype)

    def extremum(self, x: Tensor, reduce: str) -> Tensor:
        out = self.by_kernel(x, reduce)
        return self.extremum_and_place(x, reduce)[0] if out is None else out

    def extremum_and_place(self, x: Tensor, reduce: str) -> tuple[Tensor, Tensor]:
        """The first of equals wins. An empty group gets 0, and the place after the last."""
        if x.is_cpu and (graph := self.graph_for(x, reduce)) is not None:
            out, place = extremum.with_edges(graph, self._as_rows(x), reduce)
            return self._restored(out), self._restored(place)
        dim, index, count, values = self.dim, self.index_like(x), x.shape[self.dim], x.detach()
        best = self.filled(x, 0).scatter_reduce(
            dim, index, values, f"a{reduce}", include_self=False
        )
        wins = (values == self.spread(best, x)) | values.isnan()
        places = broadcast(torch.arange(count, device=x.device), x, dim).where(wins, count)
        place = self.filled(index, count).scatter_reduce(dim, index, places, "amin")
        zeros = x.new_zeros((*x.shape[:dim], 1, *x.shape[dim + 1 :]))
        return torch.cat([x, zeros], dim).gather(dim, place), place

    def shifts(self, x: Tensor) -> Tensor:
        """What to subtract from each group so that `exp` does not overflow."""
        best = self.extremum(x.detach(), "max")
        return best.where(best.abs() < math.inf, 0)


def widened(x: Tensor) -> Tensor:
    return x.float() if x.is_floating_point() and x.element_size() < 4 else x


def divided(x: Tensor, counts: Tensor) -> Tensor:
    is_exact = x.is_floating_point() or x.is_complex()
    return x.div(counts, rounding_mode=None if is_exact else "floor")
