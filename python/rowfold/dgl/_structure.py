"""A graph's plan and what the layers derive from it, cached while the graph lives.

DGL never edits a graph's structure: adding or removing anything gives the DGLGraph a new index
object. So the identity of that object tells whether a plan is current, as it does for DGL's own
cached formats.
"""

from collections.abc import Callable, Hashable
from functools import wraps
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

from rowfold._native.torch_arrays import CudaArrays
from rowfold._torch import plan_cache, plans
from rowfold._torch.aggregate import aggregate
from rowfold.graph import Graph, dgl_edges

_Method = TypeVar("_Method", bound=Callable[..., Any])


def _kept(method: _Method) -> _Method:
    @wraps(method)
    def kept(self: "Structure", *args: Hashable) -> Any:
        if torch.compiler.is_compiling():
            return method(self, *args)
        key = (method, *args)
        if key not in self._derived:
            # A later call may need to save the result for its backward pass.
            with torch.inference_mode(False):
                self._derived[key] = method(self, *args)
        return self._derived[key]

    return cast(_Method, kept)


class Structure:
    """Methods take an end of the edges as DGL names it: "u" for sources, "v" for targets."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._derived: dict[Hashable, Any] = {}

    @_kept
    def degrees(self, end: str) -> Tensor:
        graph = self.graph if end == "v" else self.graph.reversed()
        ones = torch.ones(graph.num_src, dtype=torch.float64, device=graph.device)
        return aggregate(graph, ones, None, "sum")

    @_kept
    def has_empty_rows(self) -> bool:
        return not self.degrees("v").all()

    @_kept
    def is_balanced(self) -> bool:
        """Whether each node has as many edges in as out, as in an undirected graph."""
        return torch.equal(self.degrees("u"), self.degrees("v"))

    @_kept
    def scale(self, end: str, power: float, dtype: torch.dtype) -> Tensor:
        """A power of each node's degree, which counts as at least 1."""
        return self.degrees(end).clamp(min=1).pow_(power).to(dtype)

    @_kept
    def edge_scale(self, norm: str, dtype: torch.dtype) -> Tensor:
        """For each edge, the factor that GraphConv's "both" or "left" gives its message."""
        sources, targets = plans.edges(self.graph)
        if norm == "left":
            return self.scale("u", -1, dtype).index_select(0, sources)
        factors = self.scale("u", -0.5, dtype).index_select(0, sources)
        return factors.mul_(self.scale("v", -0.5, dtype).index_select(0, targets))

    @_kept
    def incidence(self, end: str) -> Graph:
        """The graph in which every edge of this one is a target, and that end its only source."""
        nodes = plans.edges(self.graph)[0 if end == "u" else 1]
        count = self.graph.num_src if end == "u" else self.graph.num_dst
        return Graph.from_csr(torch.arange(len(nodes) + 1, device=nodes.device), nodes, count)

    @_kept
    def mailboxes(self) -> tuple[Tensor, Tensor, Tensor, list[tuple[int, int]]]:
        """The edges sorted by their target's degree, then by target.

        It gives their ids and sources, the targets that have edges in the same order, and each
        degree with its number of targets.
        """
        sources, targets = plans.edges(self.graph)
        degrees = self.degrees("v").long()
        ids = (degrees[targets] * self.graph.num_dst + targets).argsort(stable=True)
        rows = targets[ids].unique_consecutive()
        sizes = torch.stack(degrees[rows].unique_consecutive(return_counts=True), 1).tolist()
        return ids, sources[ids], rows, sizes

    @_kept
    def edges(self) -> Tensor:
        return plans.edges(self.graph)


def structure_of(graph: Any) -> Structure:
    if torch.compiler.is_compiling():
        if isinstance(graph, Graph):
            return Structure(graph)
        return cast(Structure, torch.compiler.disable(_look_up)(graph))
    return _look_up(graph)


def _look_up(graph: Any) -> Structure:
    if not isinstance(graph, Graph) and not hasattr(graph, "canonical_etypes"):
        raise TypeError(f"graph must be a DGLGraph or a rowfold.Graph, got {type(graph).__name__}")
    owner = graph if isinstance(graph, Graph) else graph._graph
    structure: Structure | None = plan_cache.attached_to(owner)
    if structure is None:
        structure = _find_or_plan(graph)
        plan_cache.attach(owner, structure.graph, structure)
    if isinstance(arrays := structure.graph._arrays(), CudaArrays) and arrays.is_capturing():
        plan_cache.keep_while(owner, structure)
    return structure


def _find_or_plan(graph: Any) -> Structure:
    if isinstance(graph, Graph):  # A copy, or the entry would keep its own owner alive.
        plan_cache.make_room()
        return Structure(graph._as_variant(graph._variant, graph.num_src, graph.num_dst))
    # `graph[etype]` makes a new index every time, but shares its parent's edge frame.
    frame = graph._edge_frames[0]
    structure: Structure | None = plan_cache.attached_to(frame)
    if structure is None or not _has_edges_of(structure, graph):
        plan_cache.make_room()
        structure = Structure(Graph.from_dgl(graph))
        plan_cache.attach(frame, structure.graph, structure)
    return structure


def _has_edges_of(structure: Structure, dgl_graph: Any) -> bool:
    graph = structure.graph
    if len(dgl_graph.canonical_etypes) != 1 or dgl_graph.device != graph.device:
        return False
    sizes, edges = dgl_edges(dgl_graph)
    return sizes == (graph.num_src, graph.num_dst) and all(
        torch.equal(kept, given.long())
        for kept, given in zip(structure.edges(), edges, strict=True)
    )
