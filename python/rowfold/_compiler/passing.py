"""One round of message passing, as the front ends see it: lazy arguments in, a tensor out."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from rowfold._compiler import indexing
from rowfold._compiler.call import Call
from rowfold._compiler.ir import EDGE, SOURCE, TARGET, Level
from rowfold._compiler.lazy import Lazy
from rowfold._compiler.recording import Recording
from rowfold._compiler.shaped import UnsupportedError, holds
from rowfold.graph import Graph

# The parameters through which a message asks for `index(end)`, under PyG's names.
INDICES = {"index": TARGET, "edge_index_i": TARGET, "edge_index_j": SOURCE, "edge_index": EDGE}


class Edges(NamedTuple):
    graph: Graph  # Along which the messages flow.
    listed: Tensor | None  # The same edges, if they are at hand.
    is_reversed: bool  # Whether the user's list has the targets first.
    device: torch.device


class Passing:
    def __init__(self, edges: Edges) -> None:
        is_traced = torch.compiler.is_compiling() or torch._C._len_torch_dispatch_stack() > 0
        self.recording = Recording(Call(*edges, is_traced), Lazy)

    def gather(self, x: Tensor, dim: int, end: Level) -> Tensor:
        out: Tensor = indexing.gather(self.recording, x, dim, end)
        if out is NotImplemented:
            return self.of_edges(x.index_select(dim, self.recording.call.end(end)), dim % x.dim())
        return out

    def of_edges(self, x: Tensor, axis: int = 0) -> Tensor:
        out: Tensor = indexing.of_edges(self.recording, x, axis)
        return out

    def index(self, end: Level) -> Tensor:
        """The edges' sources or targets; for EDGE, the user's list."""
        call = self.recording.call
        shape = (2, call.rows[EDGE]) if end is EDGE else (call.rows[EDGE],)
        make = (lambda: call.listed.long()) if end is EDGE else lambda: call.end(end)
        return indexing.integers(self.recording, make, (shape, torch.int64), (end, len(shape) - 1))

    def fold(self, x: Tensor, dim: int, name: str) -> Tensor | None:
        """The "sum", "mean", "max" or "min" over each target's edges; None for stock code to do."""
        recording, rows = self.recording, self.recording.call.rows[TARGET]
        if recording.reason is None and isinstance(x, Tensor):
            try:
                x = self.of_edges(x, dim % max(x.dim(), 1))
                return indexing.fold(recording, x, dim, name, TARGET, rows)
            except UnsupportedError:
                recording.give_up("the message is not a float tensor with a row for each edge")
        return None

    def finish(self, out: Any = None) -> Any:
        """Computes `out`, and every other lazy tensor that is still held."""
        self.recording.finish()
        if type(out) in (tuple, list):
            return type(out)([self.finish(item) for item in out])
        return out.recording.real(out.record) if type(out) is Lazy else out


class Unfused:
    """The same on ordinary tensors."""

    def __init__(self, edges: Edges) -> None:
        self._call = Call(*edges, is_traced=True)

    def gather(self, x: Tensor, dim: int, end: Level) -> Tensor:
        return x.index_select(dim, self._call.end(end))

    def of_edges(self, x: Tensor) -> Tensor:
        return x

    def index(self, end: Level) -> Tensor:
        return self._call.listed if end is EDGE else self._call.end(end)

    def fold(self, x: Tensor, dim: int, name: str) -> Tensor:
        return plain_fold(x, self._call.end(TARGET), dim, name, self._call.rows[TARGET])

    def finish(self, out: Any) -> Any:
        return out


def plain_fold(x: Tensor, index: Tensor, dim: int, name: str, rows: int) -> Tensor:
    edges = index.shape[0]
    is_tensor = isinstance(x, Tensor)
    if not is_tensor or not -x.dim() <= dim < x.dim() or holds(x.shape[dim] != edges):
        found = f"shape {list(x.shape)}" if is_tensor else type(x).__name__
        raise ValueError(f"a message must have {edges} rows, one for each edge, got {found}")
    dim %= x.dim()
    out = x.new_zeros((*x.shape[:dim], rows, *x.shape[dim + 1 :]))
    index = index.view(-1, *[1] * (x.dim() - dim - 1)).expand_as(x)
    if name == "sum":
        return out.scatter_add_(dim, index, x)
    reduce = name if name == "mean" else f"a{name}"
    return out.scatter_reduce_(dim, index, x, reduce, include_self=False).clone()
