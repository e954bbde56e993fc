"""Moving rows between their owners and the ranks whose edges leave them.

Each operation here is linear, and its backward pass is its own transpose, so derivatives of any
order are right.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from rowfold._native.torch_arrays import TORCH
from rowfold._torch import aggregate as operators
from rowfold.distributed.collectives import Group, start_all_to_all
from rowfold.graph import Graph
from rowfold.io.partitioning import Part


class Routes:
    """Which rows go to which rank."""

    def __init__(self, part: Part, device: torch.device, group: Group) -> None:
        self.owned, self.group, self.bytes_sent = len(part.nodes), group, 0
        self.rows = torch.as_tensor(part.send_rows, dtype=torch.int64, device=device)
        self._send_counts: list[int] = part.send_counts.tolist()
        self._halo_counts: list[int] = part.halo_counts.tolist()

    def fetch(self, xs: Sequence[Tensor]) -> Callable[[], list[Tensor]]:
        """Begin to fetch the halo's rows of each tensor."""
        rows = [x.index_select(0, self.rows) for x in xs]
        return self._start(rows, self._send_counts, self._halo_counts)

    def give_back(self, halos: Sequence[Tensor]) -> Callable[[Sequence[Tensor]], None]:
        """Begin the transpose. The result adds what comes back to each of the owned tensors."""
        finish = self._start(halos, self._halo_counts, self._send_counts)

        def add_to(totals: Sequence[Tensor]) -> None:
            counts = self._send_counts
            for total, returned in zip(totals, finish(), strict=True):
                # One rank's rows are all different, so the order of additions is fixed on a GPU.
                for rows, terms in zip(
                    self.rows.split(counts), returned.split(counts), strict=True
                ):
                    if len(rows):
                        total.index_add_(0, rows, terms)

        return add_to

    def _start(
        self, tensors: Sequence[Tensor], send_counts: list[int], receive_counts: list[int]
    ) -> Callable[[], list[Tensor]]:
        shapes = [tensor.shape[1:] for tensor in tensors]
        widths = [math.prod(shape) for shape in shapes]
        flat = [t.reshape(len(t), width) for t, width in zip(tensors, widths, strict=True)]
        packed = flat[0] if len(flat) == 1 else torch.cat(flat, dim=1)
        self.bytes_sent += packed.numel() * packed.element_size()
        finish = start_all_to_all(packed, send_counts, receive_counts, self.group)
        return lambda: [
            columns.reshape(len(columns), *shape)
            for columns, shape in zip(finish().split(widths, dim=1), shapes, strict=True)
        ]

    def extend(self, xs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        finish = self.fetch(xs)
        outs = [_empty(x, self.owned + sum(self._halo_counts)) for x in xs]
        for out, x in zip(outs, xs, strict=True):
            out[: self.owned] = x
        for out, halo in zip(outs, finish(), strict=True):
            out[self.owned :] = halo
        return tuple(outs)

    def fold(self, xs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        add_to = self.give_back([x[self.owned :] for x in xs])
        outs = tuple(_empty(x, self.owned).copy_(x[: self.owned]) for x in xs)
        add_to(outs)
        return outs


class Exchange(torch.autograd.Function):
    """Appends the halo's rows to each tensor, with one all-to-all."""

    @staticmethod
    def forward(ctx: Any, routes: Routes, transposed: bool, *xs: Tensor) -> tuple[Tensor, ...]:
        ctx.transpose = routes, not transposed
        return routes.fold(xs) if transposed else routes.extend(xs)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *Exchange.apply(*ctx.transpose, *grads)


class SplitEdges:
    """A rank's edges in two plans, so that those within it are summed while the halo travels."""

    def __init__(self, local: Graph, routes: Routes) -> None:
        edges, owned = local.edge_index, local.num_dst
        self._routes, self._degrees = routes, torch.bincount(edges[1], minlength=owned)
        is_inner = edges[0] < owned
        self._inner = Graph(edges[:, is_inner], owned)
        sources, targets = edges[:, ~is_inner].long()
        self._border, targets = targets.unique(return_inverse=True)
        sizes = local.num_src - owned, len(self._border)
        self._outer = Graph(torch.stack([sources - owned, targets]), sizes)

    def run(self, x: Tensor, reduce: str, transposed: bool) -> Tensor:
        before = after = None
        if reduce != "sum":
            degrees = self._degrees.to(x.dtype).view(-1, *[1] * (x.dim() - 1))
            after = degrees.pow(-1 if reduce == "mean" else -0.5).masked_fill_(degrees == 0, 0)
            before = after if reduce == "gcn" else None
        if transposed:
            before, after = after, before
        if before is not None:
            x = torch.mul(x, before, out=_empty(x, len(x)))
        out = self._scatter(x) if transposed else self._gather(x)
        return out if after is None else out.mul_(after)

    def _gather(self, x: Tensor) -> Tensor:
        finish = self._routes.fetch([x])
        out = _sum(self._inner, x)
        return out.index_add_(0, self._border, _sum(self._outer, finish()[0]))

    def _scatter(self, x: Tensor) -> Tensor:
        halo = _sum(self._outer.reversed(), x.index_select(0, self._border))
        add_to = self._routes.give_back([halo])
        out = _sum(self._inner.reversed(), x)
        add_to([out])
        return out


class OverlappedSum(torch.autograd.Function):
    """A sum, a mean or GCN's rule. A source is scaled by its owner, which knows its degree."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, edges: SplitEdges, reduce: str, transposed: bool) -> Tensor:
        ctx.transpose = edges, reduce, not transposed
        return edges.run(x, reduce, transposed)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return OverlappedSum.apply(grad, *ctx.transpose), None, None, None


def _sum(graph: Graph, x: Tensor) -> Tensor:
    return operators.aggregate(graph, x, None, "sum")


def _empty(like: Tensor, rows: int) -> Tensor:
    """From the pool where there is one: faulting fresh pages in takes longer than the copy."""
    shape = (rows, *like.shape[1:])
    if like.is_cpu and like.is_floating_point():
        return TORCH.empty(shape, TORCH.dtype(like))
    return like.new_empty(shape)
