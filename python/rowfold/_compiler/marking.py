"""Message passing under `torch.compile`.

Torch reads the user's Python itself, on ordinary tensors, and guards what that depends on. The
functions here stay in its graph as marks. When the graph is traced further, the first one starts a
recording, the others give lazy tensors, and the graph's own operations then build the program.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._dynamo.comptime import comptime
from torch.utils._pytree import tree_map_only

from rowfold._compiler.ir import EDGE, SOURCE, TARGET, Level
from rowfold._compiler.lazy import Lazy
from rowfold._compiler.passing import Edges, Passing, plain_fold
from rowfold._torch import plans
from rowfold.graph import Graph


class Marking:
    """What `Passing` is to eager code."""

    def __init__(self, edges: Edges) -> None:
        graph, listed, self._is_reversed, _ = edges
        if listed is None:
            listed = plans.edges(graph.reversed() if self._is_reversed else graph)
        comptime(_rewrite_when_done)
        key, self._rows = torch.as_tensor(graph._key), graph.num_dst
        sizes = graph.num_src, graph.num_dst
        self._token = _begin(listed, key, graph._variant, *sizes, self._is_reversed)

    def _row(self, end: Level) -> int:
        return int((end is TARGET) != self._is_reversed)

    def gather(self, x: Tensor, dim: int, end: Level) -> Tensor:
        return _gather(self._token, x, dim, self._row(end))

    def of_edges(self, x: Tensor, axis: int = 0) -> Tensor:
        return _of_edges(self._token, x, axis)

    def index(self, end: Level) -> Tensor:
        return self._token if end is EDGE else self._token[self._row(end)]

    def fold(self, x: Tensor, dim: int, name: str) -> Tensor:
        return _fold(self._token, x, dim, name, self._row(TARGET), self._rows)

    def finish(self, out: Any = None) -> Any:
        return _finish(self._token, out)


def _mark(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    torch.compiler.allow_in_graph(function)
    return function


@_mark
def _begin(listed: Tensor, *_: Any) -> Tensor:
    return listed.long()


def _begin_recording(
    listed: Tensor, key: Tensor, variant: int, num_src: int, num_dst: int, is_reversed: bool
) -> Tensor:
    graph = Graph._from_key(key, num_src, num_dst, listed.device)
    graph._variant = variant
    passing = Passing(Edges(graph, listed, is_reversed, listed.device))
    token: Any = passing.index(EDGE)
    token.passing = passing
    return token  # type: ignore[no-any-return]


def _passing_of(token: Any) -> Passing | None:
    """None after a break in the graph, or once the message has gone on as stock."""
    return token.passing if type(token) is Lazy and token.record.real is None else None  # type: ignore[attr-defined]


@_mark
def _gather(token: Tensor, x: Tensor, dim: int, row: int) -> Tensor:
    if (passing := _passing_of(token)) is None:
        return x.index_select(dim, token[row])
    return passing.gather(x, dim, (SOURCE, TARGET)[row ^ passing.recording.call.is_reversed])


@_mark
def _of_edges(token: Tensor, x: Tensor, axis: int) -> Tensor:
    passing = _passing_of(token)
    return passing.of_edges(x, axis) if passing else x.view_as(x)


@_mark
def _fold(token: Tensor, x: Tensor, dim: int, name: str, row: int, rows: int) -> Tensor:
    passing = _passing_of(token)
    out = passing.fold(x, dim, name) if passing else None
    return plain_fold(_real(x), _real(token)[row], dim, name, rows) if out is None else out


@_mark
def _finish(token: Tensor, out: Any) -> Any:
    passing = _passing_of(token)
    return _real(passing.finish(out) if passing else out)


def _real(out: Any) -> Any:
    def real(x: Lazy) -> Tensor:
        recording, record = x.recording, x.record
        if record.real is None:
            recording.finish()
        return recording.real(record)

    return tree_map_only(Lazy, real, out)


def _rewrite_when_done(context: Any) -> None:
    translator = context._i_will_not_complain_if_bc_breaks_InstructionTranslator()
    translator.output.add_graph_finalizer(_rewrite)


def _rewrite(root: torch.fx.GraphModule) -> None:
    """Arms the marks, and sees that no lazy tensor leaves a graph."""
    for module in root.modules():
        if not isinstance(module, torch.fx.GraphModule):
            continue
        graph = module.graph
        later: set[torch.fx.Node] = set()
        for node in list(graph.nodes):
            if node.target is _begin and not _has_subgraph(node):
                node.target = _begin_recording
                later.add(node)
            elif node.op == "output":
                for arg in later.intersection(node.all_input_nodes):
                    with graph.inserting_before(node):
                        real = graph.call_function(_real, (arg,))
                    real.meta = dict(arg.meta)
                    node.replace_input_with(arg, real)
            elif not later.isdisjoint(node.all_input_nodes):
                later.add(node)
        module.recompile()


def _has_subgraph(begin: torch.fx.Node) -> bool:
    """Such as a custom autograd function's, which lazy tensors cannot enter."""
    node = begin
    while node.op != "output" and not (node.target is _finish and node.args[0] is begin):
        if isinstance(node.target, torch._ops.HigherOrderOperator):
            return True
        node = node.next
    return False
