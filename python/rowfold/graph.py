"""The planned graph."""

import operator
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rowfold._native import keys
from rowfold._native.arguments import check
from rowfold._native.arrays import INTEGERS, NUMPY, Array, Arrays
from rowfold._native.plans import Plan, copy_edges, plan_csr, plan_edges


@dataclass(frozen=True)
class DegreeStats:
    """A graph's in-degrees, and how many targets fall in each tier of the plan."""

    mean_degree: float
    max_degree: int
    empty_rows: int
    light_rows: int
    medium_rows: int
    heavy_rows: int
    scatter: float
    """The sampled share of gathers whose row was not gathered shortly before."""


class Graph:
    """A directed multigraph, planned once for every kernel.

    `edge_index` is `[2, E]`, int32 or int64: sources, then targets, in any order. `num_nodes` is
    an int or `(num_src, num_dst)`, and by default one more than the largest id. The graph is an
    immutable snapshot, safe to share between threads. Per-edge arguments and results always follow
    the order of `edge_index`, and have to be on its device.
    """

    # Arrays and numbers only, so that torch.compile can trace through a Graph.
    _key: Array
    _variant: int
    _num_src: int
    _num_dst: int
    _device: Any  # A torch.device; None if the edges came from NumPy.
    _index_dtype: str

    def __init__(self, edge_index: Array, num_nodes: int | tuple[int, int] | None = None) -> None:
        arrays = check("edge_index", edge_index, INTEGERS).for_device_of(edge_index)
        if num_nodes is None:
            num_nodes = 0 if 0 in edge_index.shape else max(int(edge_index.max()) + 1, 0)
        num_src, num_dst = (_count("num_nodes", size) for size in _sizes(num_nodes))
        self._adopt(plan_edges(arrays, edge_index, num_src, num_dst), arrays, edge_index)

    @classmethod
    def from_csr(cls, indptr: Array, indices: Array, num_src: int | None = None) -> "Graph":
        """Rows are targets and `indices` are sources. Without `num_src` the graph is square."""
        arrays = check("indices", indices, INTEGERS)
        check("indptr", indptr, INTEGERS, arrays)
        arrays = arrays.for_device_of(indices)
        num_src = max(len(indptr) - 1, 0) if num_src is None else _count("num_src", num_src)
        graph = object.__new__(cls)
        graph._adopt(plan_csr(arrays, indptr, indices, num_src), arrays, indices)
        return graph

    @classmethod
    def from_scipy(cls, a: Any) -> "Graph":
        """The stored entries of a SciPy sparse matrix, whose rows are targets.

        Values are not kept. For CSR, CSC and COO, `edge_weight=a.data` supplies them; other
        formats number their edges as `a.tocoo()` does.
        """
        if not hasattr(a, "tocoo"):
            raise TypeError(f"a must be a SciPy sparse matrix, got {type(a).__name__}")
        if len(a.shape) != 2:
            raise ValueError(f"a must have two dimensions, got shape {list(a.shape)}")
        if a.format == "csr":
            return cls.from_csr(a.indptr, a.indices, a.shape[1])
        entries = a.tocoo(copy=False)
        return cls(np.stack([entries.col, entries.row]), (a.shape[1], a.shape[0]))

    @classmethod
    def from_dgl(cls, dgl_graph: Any) -> "Graph":
        """The edges of a DGLGraph or a sampled block, numbered as DGL does, on the same device.

        Features are not kept. Of a graph with several edge types, pass one: `dgl_graph[etype]`.
        """
        sizes, edges = dgl_edges(dgl_graph)
        import torch

        return cls(torch.stack(edges), sizes)

    @property
    def num_src(self) -> int:
        return self._num_src

    @property
    def num_dst(self) -> int:
        return self._num_dst

    @property
    def num_edges(self) -> int:
        return self._plan().num_edges

    @property
    def device(self) -> Any:
        """The `torch.device` that the edges came from, or "cpu" if they came from NumPy."""
        return "cpu" if self._device is None else self._device

    @property
    def edge_index(self) -> Array:
        """A new `[2, E]` array of the edges, of the kind and dtype that they came in."""
        return copy_edges(self._arrays(), self._plan(), self._index_dtype)

    @property
    def stats(self) -> DegreeStats:
        mean_degree = self.num_edges / max(self.num_dst, 1)
        return DegreeStats(mean_degree, **self._plan().stats(self._arrays().context()))

    @property
    def nbytes(self) -> int:
        """The memory held by the plan and by the variants built so far."""
        return keys.find(self._key).nbytes

    def to(self, device: Any) -> "Graph":
        """The same edges planned on a torch device; this graph, if it is there already."""
        import torch

        if torch.empty(0, device=device).device == torch.device(self.device):
            return self
        return Graph(torch.as_tensor(self.edge_index, device=device), (self.num_src, self.num_dst))

    def permute(self, order: Array) -> "Graph":
        """The graph whose node `new` is this one's `order[new]`. Edges keep their positions."""
        self._check_square()
        new_ids = invert(order, self.num_dst).astype(self._index_dtype)
        return Graph(self._like_edges(new_ids)[self.edge_index], self.num_dst)

    def reversed(self) -> "Graph":
        """Every edge turned round, keeping its position. Shares this graph's plans."""
        return self._as_variant(self._variant ^ keys.REVERSED, self._num_dst, self._num_src)

    def with_self_loops(self) -> "Graph":
        """The edges that are not loops, then a loop on each node, as PyG numbers them.

        A rectangular graph gets `min(num_src, num_dst)` loops.
        """
        return self._as_variant(self._variant | keys.SELF_LOOPS, self._num_src, self._num_dst)

    def prefix(self, num_edges: int, num_nodes: int | tuple[int, int]) -> "Graph":
        """`Graph(edge_index[:, :num_edges], num_nodes)`, cut from this plan without sorting.

        A neighbour sampler lists nodes and edges hop by hop, so a prefix holds what a later layer
        needs of a batch. It raises ValueError if one of these edges has an end outside `num_nodes`.
        Degrees and self-loops are the prefix's own.
        """
        num_src, num_dst = _sizes(num_nodes)
        if _is_traced():
            from rowfold._native import torch_plans

            # The sizes may be symbolic, and looking at one would tie a program to its value.
            key = torch_plans.prefix(self._key, self._variant, num_edges, num_src, num_dst)
        else:
            num_edges = _count("num_edges", num_edges, 2**32 - 2)
            num_src, num_dst = _count("num_nodes", num_src), _count("num_nodes", num_dst)
            plan = self._plan().prefix(num_edges, num_src, num_dst, self._arrays().context())
            key = keys.register(plan)
        graph = Graph._from_key(key, num_src, num_dst, self._device)
        graph._index_dtype = self._index_dtype
        return graph

    def __repr__(self) -> str:
        return f"Graph(num_src={self.num_src}, num_dst={self.num_dst}, num_edges={self.num_edges})"

    def __deepcopy__(self, memo: object) -> "Graph":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        # Only the edges are stored, so that a pickle does not depend on the plan's layout.
        return Graph, (self.edge_index, (self.num_src, self.num_dst))

    @staticmethod
    def _from_key(key: Array, num_src: int, num_dst: int, device: Any) -> "Graph":
        graph = object.__new__(Graph)
        graph._key, graph._variant = key, 0
        graph._num_src, graph._num_dst = num_src, num_dst
        graph._device, graph._index_dtype = device, "int64"
        return graph

    def _as_variant(self, variant: int, num_src: int, num_dst: int) -> "Graph":
        graph = Graph._from_key(self._key, num_src, num_dst, self._device)
        graph._variant, graph._index_dtype = variant, self._index_dtype
        return graph

    def _adopt(self, plan: Plan, arrays: Arrays, indices: Array) -> None:
        self._key, self._variant = keys.register(plan), 0
        self._num_src, self._num_dst = plan.num_src, plan.num_dst
        self._device = None if arrays is NUMPY else indices.device
        self._index_dtype = arrays.dtype(indices)

    def _check_square(self) -> None:
        if self.num_src != self.num_dst:
            raise ValueError(
                f"the graph must be square to be reordered, got {self.num_src} sources "
                f"and {self.num_dst} targets"
            )

    def _like_edges(self, array: NDArray[Any]) -> Array:
        """`array` of the kind, and on the device, that the edges came in."""
        if self._device is None:
            return array
        import torch

        return torch.as_tensor(array, device=self._device)

    def _arrays(self) -> Arrays:
        if self._device is None:
            return NUMPY
        import rowfold._native.torch_arrays

        return rowfold._native.torch_arrays.arrays_on(keys.find(self._key).cuda_index)

    def _plan(self) -> Plan:
        if not self._variant:
            return keys.find(self._key)
        return keys.variant_of(keys.find(self._key), self._variant, self._arrays())


def check_graph(g: object) -> None:
    if not isinstance(g, Graph):
        raise TypeError(
            f"g must be a rowfold.Graph, got {type(g).__name__}. "
            "Make one with rowfold.Graph(edge_index, num_nodes)"
        )


def invert(order: Array, num_nodes: int) -> NDArray[np.int64]:
    """The new number of each old node. Raises unless `order` holds every node once."""
    old = order if check("order", order, INTEGERS) is NUMPY else order.cpu().numpy()
    if old.shape != (num_nodes,):
        raise ValueError(f"order must have shape [{num_nodes}], got shape {list(old.shape)}")
    if len(outside := np.flatnonzero((old < 0) | (old >= num_nodes))):
        raise IndexError(
            f"order[{outside[0]}] is {old[outside[0]]}, but nodes must lie in [0, {num_nodes})"
        )
    new = np.full(num_nodes, -1, np.int64)
    new[old] = np.arange(num_nodes)
    if len(missing := np.flatnonzero(new < 0)):
        raise ValueError(f"order must hold every node once, got one without node {missing[0]}")
    return new


def dgl_edges(dgl_graph: Any) -> tuple[tuple[int, int], tuple[Array, Array]]:
    """The numbers of sources and targets of a DGLGraph, and the two ends of its edges."""
    if not hasattr(dgl_graph, "canonical_etypes"):
        raise TypeError(f"dgl_graph must be a DGLGraph, got {type(dgl_graph).__name__}")
    if len(relations := dgl_graph.canonical_etypes) != 1:
        raise ValueError(
            f"the graph must have one edge type, got {len(relations)}. Choose one with "
            "graph[etype], or merge them with dgl.to_homogeneous"
        )
    source, _, target = relations[0]
    sizes = dgl_graph.num_src_nodes(source), dgl_graph.num_dst_nodes(target)
    if not any("coo" in formats for formats in dgl_graph.formats().values()):
        dgl_graph = dgl_graph.formats("coo")  # No other format lists edges by their ids.
    return sizes, dgl_graph.edges(order="eid")


def _is_traced() -> bool:
    if not sys.modules.get("torch"):
        return False
    from rowfold._native.torch_operators import is_plain_call

    return not is_plain_call(())


def _sizes(num_nodes: Any) -> Any:
    sizes = num_nodes if isinstance(num_nodes, (tuple, list)) else (num_nodes, num_nodes)
    if len(sizes) != 2:
        raise ValueError(f"num_nodes must be an int or (num_src, num_dst), got {num_nodes}")
    return sizes


def _count(name: str, value: Any, most: int = 2**31 - 1) -> int:
    try:
        count = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, got {type(value).__name__}") from None
    if not 0 <= count <= most:
        raise ValueError(f"{name} must be from 0 to {most}, got {count}")
    return count
