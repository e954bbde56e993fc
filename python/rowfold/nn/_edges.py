"""Every way of giving a layer its edges, read as PyG reads it."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.nn import aggr
from torch_geometric.typing import SparseTensor

from rowfold._native.arguments import check
from rowfold._native.arrays import FLOATS, INTEGERS
from rowfold._native.torch_operators import is_plain_call
from rowfold._torch import derived_plans, plans
from rowfold._torch.retry import MisfitError
from rowfold.distributed.graph import PartitionedGraph
from rowfold.graph import Graph
from rowfold.ops.sparse_matrix import SparseMatrix

Adjacency = Any  # An edge list, a Graph, a PartitionedGraph, or a matrix whose rows are targets.
Size = tuple[int | None, int | None] | None

_AGGREGATIONS = {
    "add": aggr.SumAggregation,
    "sum": aggr.SumAggregation,
    "mean": aggr.MeanAggregation,
    "min": aggr.MinAggregation,
    "max": aggr.MaxAggregation,
}


class Edges(NamedTuple):
    graph: Graph  # Along which messages flow.
    listed: Tensor | Graph  # The same edges in the caller's direction.
    values: Tensor | None = None  # A matrix's.


def is_matrix(edge_index: Adjacency) -> bool:
    if isinstance(edge_index, Tensor):
        return edge_index.layout != torch.strided
    return isinstance(edge_index, (SparseTensor, SparseMatrix))


def partition_of(edge_index: Adjacency) -> PartitionedGraph | None:
    return edge_index if isinstance(edge_index, PartitionedGraph) else None


def adjacency_obstacle(layer: Any, edge_index: Adjacency) -> str | None:
    if isinstance(edge_index, (Graph, PartitionedGraph)):
        return None
    if not is_matrix(edge_index):
        if not isinstance(edge_index, Tensor):
            return "the adjacency is neither an edge list nor a sparse matrix"
        narrow = edge_index.dtype in (torch.uint8, torch.int8, torch.int16)
        return f"edge_index is {edge_index.dtype}" if narrow else None
    if layer.flow != "source_to_target":
        return "a sparse matrix flows from target to source"
    if layer.fuse and layer.aggr and _AGGREGATIONS.get(layer.aggr) is not type(layer.aggr_module):
        return "aggr and aggr_module differ"  # PyG's product with a matrix goes by the first.
    if isinstance(edge_index, Tensor):
        if edge_index.layout not in (torch.sparse_coo, torch.sparse_csr):
            return f"the adjacency is {edge_index.layout}"
        if edge_index.is_sparse and not (layer.fuse or edge_index.is_coalesced()):
            return "the adjacency is not coalesced"
    return None


def is_block(layer: Any, x: Any, edge_index: Adjacency) -> bool:
    """Whether the targets are the first rows of the one tensor `x`, as in a sampled batch."""
    return (
        isinstance(edge_index, Graph)
        and isinstance(x, Tensor)
        and layer.flow == "source_to_target"
        and edge_index.num_dst < edge_index.num_src
    )


def ends(layer: Any, x: Any, edge_index: Adjacency) -> tuple[Any, Any]:
    """The features of the sources, and those of the targets, which may be None."""
    if is_block(layer, x, edge_index):
        return x, as_dense(x).narrow(layer.node_dim, 0, edge_index.num_dst)
    return x if isinstance(x, (tuple, list)) else (x, x)  # type: ignore[return-value]


def as_dense(x: Tensor) -> Tensor:
    return x if x.layout == torch.strided else x.to_dense()


def edges_between(
    layer: Any, edge_index: Adjacency, x_src: Tensor, x_dst: Tensor | None, size: Size = None
) -> Edges:
    """The planned edges from the rows of `x_src` to those of `x_dst`.

    A partitioned graph's have more sources than `x_src` has rows, until its halo is fetched.
    """
    num_src = x_src.shape[layer.node_dim]
    num_dst = None if x_dst is None else x_dst.shape[layer.node_dim]
    return edges_of_sizes(layer, edge_index, num_src, num_dst, size)


def edges_of_sizes(
    layer: Any, edge_index: Adjacency, num_src: int, num_dst: int | None, size: Size = None
) -> Edges:
    if isinstance(edge_index, PartitionedGraph):
        for rows in (num_src, num_dst, *(size or ())):
            _check_rows("node that this rank owns", rows, edge_index.local.num_dst, MisfitError)
        return Edges(edge_index.local, edge_index.local)
    forward, values = layer.flow == "source_to_target", None
    error = MisfitError if isinstance(edge_index, Graph) else ValueError
    if is_matrix(edge_index):
        edge_index, values = _read_matrix(edge_index)
    if isinstance(edge_index, Graph):
        size = (edge_index.num_src, edge_index.num_dst)
    elif isinstance(edge_index, EdgeIndex):
        size, edge_index = edge_index.sparse_size(), edge_index.as_tensor()
        # Sorting makes it guess its size from the largest ids. PyG's self-loops correct the guess.
        if num_dst is not None and layer.__dict__.get("add_self_loops"):
            size = None
    if size is not None:
        sources, targets = size if forward else (size[1], size[0])
        _check_rows("source", num_src, sources, error)
        _check_rows("target", num_dst, targets, error)
        num_dst = targets if num_dst is None else num_dst
    num_dst = num_src if num_dst is None else num_dst
    if isinstance(edge_index, Graph):
        graph = edge_index
    else:
        graph = plans.cached_graph(
            edge_index, *((num_src, num_dst) if forward else (num_dst, num_src))
        )
    return Edges(graph if forward else graph.reversed(), edge_index, values)


def _check_rows(role: str, rows: int | None, stated: int | None, error: type[ValueError]) -> None:
    if rows is not None and stated is not None and rows != stated:
        raise error(f"x must have {stated} rows, one for each {role}, got {rows}")


def _read_matrix(matrix: Any) -> tuple[Graph, Tensor | None]:
    if isinstance(matrix, SparseMatrix):
        return matrix.entries(merged=True)
    if isinstance(matrix, SparseTensor):
        indptr, indices, values = matrix.csr()
        return derived_plans.csr_graph(indptr, indices, matrix.size(1)), values
    return derived_plans.matrix_entries(matrix, merged=True)


def attributes_of(edge_index: Adjacency, edge_attr: Tensor | None) -> Tensor | None:
    """`edge_attr`, which a matrix supplies if its entries are vectors."""
    if edge_attr is not None or not is_matrix(edge_index):
        return edge_attr
    if isinstance(edge_index, SparseTensor):
        values: Tensor | None = edge_index.storage.value()
        return values if values is not None and values.dim() > 1 else None
    return None if edge_index.dim() == 2 else _read_matrix(edge_index)[1]


def edge_list(edge_index: Any, like: Any) -> Any:
    """`edge_index`, which may be a Graph, as a tensor."""
    if isinstance(edge_index, PartitionedGraph):
        edge_index = edge_index.local
    if not isinstance(edge_index, Graph):
        return edge_index
    edges = plans.edges(edge_index)
    return edges.to(like.device) if isinstance(like, Tensor) else edges


def kept_edges(graph: Graph, edge_index: Tensor) -> Tensor:
    """The positions of the edges that are not loops, which `with_self_loops()` lists first."""
    return _positions(graph, edge_index[0] != edge_index[1], of_loops=False)


def loop_edges(graph: Graph, edge_index: Tensor) -> Tensor:
    return _positions(graph, edge_index[0] == edge_index[1], of_loops=True)


def _positions(graph: Graph, mask: Tensor, of_loops: bool) -> Tensor:
    if not is_plain_call(()):
        return mask.nonzero().squeeze(1)
    # The plan knows how many there are. Counting them would make every step wait for a GPU.
    kept = graph.with_self_loops().num_edges - min(graph.num_src, graph.num_dst)
    return mask.nonzero_static(size=graph.num_edges - kept if of_loops else kept).squeeze(1)


def unwrapped(edge_index: Adjacency) -> Adjacency:
    return edge_index.tensor if isinstance(edge_index, SparseMatrix) else edge_index


def check_per_edge(name: str, values: Tensor, edge_index: Tensor | Graph) -> None:
    check(name, values, FLOATS + INTEGERS)
    if torch.compiler.is_compiling():
        if isinstance(edge_index, Tensor):  # A Graph's edges are counted only by the kernel.
            torch._check(values.shape[0] == edge_index.shape[1])
        return
    edges = edge_index.num_edges if isinstance(edge_index, Graph) else edge_index.shape[1]
    if values.shape[0] != edges:
        raise ValueError(
            f"{name} must have {edges} rows, one for each edge, got shape {list(values.shape)}"
        )
