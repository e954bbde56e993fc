"""What the attention layers share."""

from typing import Any

import torch
import torch_geometric
from torch import Tensor
from torch.nn.parameter import is_lazy
from torch_geometric.utils import scatter

from rowfold._native.torch_operators import is_plain_call
from rowfold._torch import dense, plans
from rowfold._torch.arithmetic import unshared, weighted_sum
from rowfold.graph import Graph
from rowfold.nn._edges import Adjacency, check_per_edge, edge_list, is_matrix, kept_edges
from rowfold.nn._linear import is_plain, is_unbiased, project
from rowfold.nn._partitioned import in_whole_graph
from rowfold.nn.pool import global_mean_pool

# Before 2.8, PyG's GAT layers also return their weights for return_attention_weights=False.
_FALSE_RETURNS_WEIGHTS = tuple(map(int, torch_geometric.__version__.split(".")[:2])) < (2, 8)


def gat_returns_weights(flag: bool | None) -> bool:
    return isinstance(flag, bool) if _FALSE_RETURNS_WEIGHTS else bool(flag)


def feature_obstacle(*features: Tensor | None) -> str | None:
    """Inputs for which the stock layer has its own error, or its own broadcasting."""
    if any(x is None or x.dim() != 2 for x in features):
        return "the features are not matrices"
    return None


def matrix_obstacle(
    layer: Any, edge_index: Adjacency, edge_attr: Tensor | None, returns_weights: bool
) -> str | None:
    if not is_matrix(edge_index):
        return None
    if returns_weights:
        return "the attention weights are wanted as a sparse matrix"
    has_attributes = edge_attr is not None or layer.lin_edge is not None
    if has_attributes and getattr(layer, "add_self_loops", False):
        return "self-loops are added to a sparse matrix with edge attributes"
    return None


def by_head(layer: Any, x: Tensor) -> Tensor:
    return x.view(x.shape[0], layer.heads, layer.out_channels)


def join_heads(layer: Any, out: Tensor) -> Tensor:
    return out.flatten(1) if layer.concat else out.mean(dim=1)


def attention_dropout(layer: Any) -> float:
    return float(layer.dropout) if layer.training else 0.0


def edge_attributes(layer: Any, edge_attr: Tensor, edge_index: Tensor | Graph) -> Tensor:
    """`edge_attr` as a matrix, checked against the edges and against `lin_edge`."""
    check_per_edge("edge_attr", edge_attr, edge_index)
    matrix = edge_attr.unsqueeze(1) if edge_attr.dim() == 1 else edge_attr
    if all(size == 1 for size in matrix.shape[1:-1]):
        matrix = matrix.flatten(1) if matrix.dim() > 2 else matrix
    width = layer.lin_edge.weight.shape[1] if is_plain(layer.lin_edge) else matrix.shape[-1]
    if matrix.dim() != 2 or matrix.shape[1] != width:
        raise ValueError(
            f"edge_attr must have shape [E, {width}], got shape {list(edge_attr.shape)}"
        )
    # PyG saves them only for the gradient of `lin_edge`.
    is_frozen = is_plain(layer.lin_edge) and not layer.lin_edge.weight.requires_grad
    return dense.private(matrix) if is_frozen else matrix


def initialize(*inputs: tuple[Any, Tensor | None]) -> None:
    """Let lazy linear maps draw their weights in the order given, which is to be PyG's."""
    for linear, x in inputs:
        if linear is None or x is None or not linear._forward_pre_hooks:
            continue
        if any(map(is_lazy, linear.parameters())):
            width = x.shape[-1] if x.dim() > 1 else 1
            linear(torch.empty(0, width, dtype=x.dtype, device=x.device))


def edge_features(
    layer: Any, edge_attr: Tensor | None, dtype: torch.dtype
) -> tuple[Tensor | None, Tensor | None]:
    """`edge_feat` and `edge_projection`, leaving `lin_edge` to the kernel wherever it can."""
    if edge_attr is None:
        return None, None
    linear = layer.lin_edge
    # Attributes as wide as their projection lose nothing by being projected once, here.
    if is_unbiased(linear) and edge_attr.shape[1] < layer.heads * layer.out_channels:
        weight = linear.weight.view(layer.heads, layer.out_channels, -1)
        return edge_attr.to(dtype), weight
    return by_head(layer, linear(edge_attr)), None


def with_loop_attributes(layer: Any, graph: Graph, edge_index: Any, edge_attr: Tensor) -> Tensor:
    """The attributes of `graph.with_self_loops()`, the loops' coming from `layer.fill_value`."""
    edge_index = edge_list(edge_index, edge_attr)
    check_per_edge("edge_attr", edge_attr, edge_index)
    targets, fill = edge_index[1], layer.fill_value
    loops = torch.sym_min(graph.num_src, graph.num_dst)
    if not is_plain_call(()) or graph.with_self_loops().num_edges < graph.num_edges + loops:
        kept = kept_edges(graph, edge_index)
        edge_attr, targets = edge_attr.index_select(0, kept), targets[kept]
    if isinstance(fill, str):
        # PyG reduces over the second row whichever way messages flow.
        nodes = torch.sym_max(graph.num_src, graph.num_dst)
        if fill == "mean" and edge_attr.dim() == 2 and is_plain_call(()):
            loop_attr = global_mean_pool(edge_attr, targets, int(nodes))[:loops]
        else:
            loop_attr = scatter(edge_attr, targets.long(), 0, nodes, fill)[:loops]
    elif isinstance(fill, Tensor):
        loop_attr = fill.to(edge_attr).expand(loops, *edge_attr.shape[1:])
    else:
        loop_attr = edge_attr.new_full((loops, *edge_attr.shape[1:]), 1 if fill is None else fill)
    return torch.cat([edge_attr, loop_attr])


def finish_gat(
    layer: Any,
    result: Any,
    value: Tensor,
    x_dst: Tensor | None,
    graph: Graph,
    edge_index: Any,
    dtype: torch.dtype,
) -> Any:
    """The end of GATConv and GATv2Conv: heads, residual and bias, and the weights with their edges.

    `dtype` is that of the attention vector, which takes part in the result's as it does in PyG.
    """
    out, weights = result if isinstance(result, tuple) else (result, None)
    dtype = torch.promote_types(out.dtype, dtype)
    if weights is not None:
        weights = weights.to(dtype, copy=True)
        out = weighted_sum(graph, value, weights) if weights.requires_grad else out
    out = saved = join_heads(layer, out.to(dtype))
    if layer.res is not None and x_dst is not None:
        out = dense.add(out, project(x_dst, layer.res)[0])
    if layer.bias is not None:
        out = dense.add(out, layer.bias)
    out = unshared(out, saved)
    if weights is None:
        return out
    if layer.add_self_loops:
        edges = plans.edges(graph if layer.flow == "source_to_target" else graph.reversed())
        edges = edges.to(edge_index.dtype) if isinstance(edge_index, Tensor) else edges
    else:
        edges = edge_list(edge_index, out)
    return out, (in_whole_graph(edge_index, edges), weights)
