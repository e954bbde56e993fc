"""Cached plans of graphs that do not come as an edge list.

They share the cache of `edge_index` tensors, and a hit is confirmed in the same way.
"""

import weakref
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from rowfold._native import keys
from rowfold._native.arguments import check
from rowfold._native.arrays import INTEGERS
from rowfold._native.plans import copy_edges
from rowfold._native.torch_operators import fake_key, needs_grad, register, untraced
from rowfold._native.torch_plans import plan_of
from rowfold._torch import plan_cache, plans
from rowfold._torch.library import edge_count, locate
from rowfold.graph import Graph

# For a graph from sources to pairs: each pair's target, and each relation's number of pairs.
_pairs: weakref.WeakKeyDictionary[Graph, tuple[Tensor, Tensor]] = weakref.WeakKeyDictionary()


def csr_graph(indptr: Tensor, indices: Tensor, num_src: int) -> Graph:
    """The graph of a CSR matrix whose rows are targets."""
    key = _plan_csr(indptr, indices, num_src, torch.compiler.is_compiling())
    return Graph._from_key(key, num_src, indptr.shape[0] - 1, indices.device)


def matrix_entries(matrix: Tensor, merged: bool) -> tuple[Graph, Tensor]:
    """The graph of a COO, CSR or CSC matrix as it is now, and the value of each edge.

    Unless `merged`, an entry that a COO matrix repeats may remain several edges.
    """
    rows, columns = matrix.shape[:2]
    if matrix.layout == torch.sparse_csr:
        return csr_graph(matrix.crow_indices(), matrix.col_indices(), columns), matrix.values()
    if matrix.layout == torch.sparse_csc:
        transpose = csr_graph(matrix.ccol_indices(), matrix.row_indices(), rows)
        return transpose.reversed(), matrix.values()
    if merged or needs_grad(matrix):
        matrix = matrix.coalesce()
    values = matrix.values() if matrix.is_coalesced() else matrix._values()
    return plans.cached_graph(matrix._indices(), rows, columns).reversed(), values


def membership_graph(batch: Tensor, groups: int, name: str = "batch") -> Graph:
    """An edge from each row `i` to its group, `batch[i]`."""
    check(name, batch, INTEGERS)
    if batch.dim() != 1:
        raise ValueError(f"{name} must have one dimension, got shape {list(batch.shape)}")
    key = _plan_membership(batch, groups, torch.compiler.is_compiling(), name)
    return Graph._from_key(key, batch.shape[0], groups, batch.device)


def relation_graph(graph: Graph, edge_type: Tensor, relations: int, split_sources: bool) -> Graph:
    """`graph` with each target, or each source, split into a node for every relation.

    Node `v` under relation `r` is numbered `v * relations + r`. Edges keep their positions.
    """
    check("edge_type", edge_type, INTEGERS)
    compiling = torch.compiler.is_compiling()
    key = _plan_relations(*locate(graph), edge_type, relations, split_sources, compiling)
    return Graph._from_key(key, *_split(graph, relations, split_sources), edge_type.device)


def relation_pairs(
    graph: Graph, edge_type: Tensor, relations: int, first: int, last: int
) -> tuple[Graph, Graph, Tensor]:
    """The pairs of a target and a relation, from `first` up to `last`, that have an edge.

    They are in the order of their relations. It gives the graph from the sources to the pairs,
    that from the pairs to their targets, and, on the CPU, each relation's number of pairs.
    """
    check("edge_type", edge_type, INTEGERS)
    compiling = torch.compiler.is_compiling()
    key, targets, sizes = _plan_pairs(*locate(graph), edge_type, relations, first, last, compiling)
    to_pairs = Graph._from_key(key, graph.num_src, targets.shape[0], edge_type.device)
    return to_pairs, membership_graph(targets, graph.num_dst), sizes


def _split(graph: Any, relations: int, sources: bool) -> tuple[int, int]:
    if sources:
        return graph.num_src * relations, graph.num_dst
    return graph.num_src, graph.num_dst * relations


def _run_csr(indptr: Tensor, indices: Tensor, num_src: int, compiled: bool) -> Tensor:
    build = partial(Graph.from_csr, indptr, indices, num_src)
    return _key(("the sparse matrix", num_src), [indices, indptr], compiled, build)


def _run_membership(batch: Tensor, groups: int, compiled: bool, name: str = "batch") -> Tensor:
    def build() -> Graph:
        rows = torch.arange(len(batch), dtype=batch.dtype, device=batch.device)
        try:
            return Graph(torch.stack([rows, batch]), (len(batch), groups))
        except IndexError:
            raise _out_of_range(name, batch, groups) from None

    return _key((name, groups), [batch], compiled, build)


def _run_relations(
    key: Tensor, variant: int, edge_type: Tensor, relations: int, sources: bool, compiled: bool
) -> Tensor:
    def build() -> Graph:
        plan, edges = _typed_edges(key, variant, edge_type, relations)
        edges[0 if sources else 1].mul_(relations).add_(edge_type)
        return Graph(edges, _split(plan, relations, sources))

    label = ("edge_type", key.item(), variant, relations, sources)
    return _key(label, [edge_type], compiled, build)


def _run_pairs(
    key: Tensor,
    variant: int,
    edge_type: Tensor,
    relations: int,
    first: int,
    last: int,
    compiled: bool,
) -> tuple[Tensor, ...]:
    def build() -> Graph:
        plan, edges = _typed_edges(key, variant, edge_type, relations)
        types, count = edge_type.long() - first, max(plan.num_dst, 1)
        if last - first < relations:
            is_chosen = (types >= 0) & (types < last - first)
            edges, types = edges[:, is_chosen], types[is_chosen]
        with torch.inference_mode(False):  # A later call may have to save them.
            codes, edges_pairs = torch.unique(types * count + edges[1], return_inverse=True)
            graph = Graph(torch.stack([edges[0], edges_pairs]), (plan.num_src, len(codes)))
            _pairs[graph] = codes % count, (codes // count).bincount(minlength=last - first).cpu()
        return graph

    label = ("edge_type", key.item(), variant, relations, first, last)
    graph = plan_cache.look_up(label, [edge_type], compiled, build)
    return _key_of(graph), *(x.clone() if compiled else x for x in _pairs[graph])


def _fake_pairs(
    key: Tensor, variant: int, edge_type: Tensor, relations: int, first: int, last: int, *_: bool
) -> tuple[Tensor, ...]:
    targets = edge_type.new_empty(edge_count(), dtype=torch.int64)
    return fake_key(), targets, key.new_empty(last - first)


def _typed_edges(
    key: Tensor, variant: int, edge_type: Tensor, relations: int
) -> tuple[Any, Tensor]:
    arrays, plan = plan_of(key, variant)
    if edge_type.shape != (plan.num_edges,):
        raise ValueError(
            f"edge_type must have shape [{plan.num_edges}], got shape {list(edge_type.shape)}"
        )
    if ((edge_type < 0) | (edge_type >= relations)).any():
        raise _out_of_range("edge_type", edge_type, relations)
    return plan, copy_edges(arrays, plan, "int64")


def _out_of_range(name: str, values: Tensor, count: int) -> IndexError:
    found = f"{int(values.min())} to {int(values.max())}"
    return IndexError(f"{name} must be from 0 to {count - 1}, got values from {found}")


def _key(
    label: tuple[Hashable, ...], tensors: list[Tensor], compiled: bool, build: Callable[[], Graph]
) -> Tensor:
    return _key_of(plan_cache.look_up(label, tensors, compiled, build))


def _key_of(graph: Graph) -> Tensor:
    return torch.from_numpy(keys.make(graph._key.item()))


_plan_csr = register(
    "plan_csr(Tensor indptr, Tensor indices, SymInt num_src, bool compiled) -> Tensor",
    _run_csr,
    fake_key,
)
_plan_membership = register(
    'plan_membership(Tensor batch, SymInt groups, bool compiled, str name="batch") -> Tensor',
    _run_membership,
    fake_key,
)
_plan_relations = register(
    "plan_relations(Tensor key, int variant, Tensor edge_type, SymInt relations, bool sources, "
    "bool compiled) -> Tensor",
    _run_relations,
    fake_key,
)
_plan_pairs = register(
    "plan_pairs(Tensor key, int variant, Tensor edge_type, int relations, int first, int last, "
    "bool compiled) -> (Tensor, Tensor, Tensor)",
    untraced(_run_pairs),
    _fake_pairs,
)
