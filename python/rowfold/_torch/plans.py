"""Planning as an operator, so that a compiled or exported model can take a bare `edge_index`."""

import torch
from torch import Tensor

from rowfold._native import keys
from rowfold._native.arguments import check
from rowfold._native.arrays import INTEGERS
from rowfold._native.plans import copy_edges
from rowfold._native.torch_operators import fake_key, is_plain_call, register
from rowfold._native.torch_plans import plan_of
from rowfold._torch import plan_cache
from rowfold._torch.library import edge_count, locate
from rowfold.graph import Graph


def _run_plan(edge_index: Tensor, num_src: int, num_dst: int, compiled: bool) -> Tensor:
    graph = plan_cache.graph_of(edge_index, num_src, num_dst, compiled)
    # A key of its own, since compiled code reuses the buffers that it is given.
    return torch.from_numpy(keys.make(graph._key.item()))


def _run_planned_edges(key: Tensor, variant: int, device: torch.device, compiled: bool) -> Tensor:
    arrays, plan = plan_of(key, variant)
    edge_index: Tensor = copy_edges(arrays, plan, "int64")
    plan_cache.adopt(edge_index, plan, compiled)
    return edge_index


def _fake_edges(key: Tensor, variant: int, device: torch.device, *_: object) -> Tensor:
    return key.new_empty(2, edge_count(), device=device)


_plan = register(
    "plan(Tensor edge_index, SymInt num_src, SymInt num_dst, bool compiled) -> Tensor",
    _run_plan,
    fake_key,
)
_edges = register(
    "edges(Tensor key, int variant, Device device) -> Tensor",
    lambda key, variant, device: copy_edges(*plan_of(key, variant), "int64"),
    _fake_edges,
)
_planned_edges = register(
    "planned_edges(Tensor key, int variant, Device device, bool compiled) -> Tensor",
    _run_planned_edges,
    _fake_edges,
)


def cached_graph(edge_index: Tensor, num_src: int, num_dst: int) -> Graph:
    """The graph of `edge_index`, planned only if these edges have not been seen."""
    check("edge_index", edge_index, INTEGERS)
    if is_plain_call((edge_index, num_src, num_dst)):
        return plan_cache.graph_of(edge_index, num_src, num_dst, False)
    key = _plan(edge_index, num_src, num_dst, torch.compiler.is_compiling())
    return Graph._from_key(key, num_src, num_dst, edge_index.device)


def edges(graph: Graph) -> Tensor:
    """`graph.edge_index` as an int64 tensor, in a way that the compiler can trace."""
    edge_index: Tensor = _edges(*locate(graph), torch.device(graph.device))
    return edge_index


def planned_edges(graph: Graph) -> Tensor:
    """The same, for code that will hand them back: `cached_graph` then needs no new plan."""
    device, compiling = torch.device(graph.device), torch.compiler.is_compiling()
    edge_index: Tensor = _planned_edges(*locate(graph), device, compiling)
    return edge_index
