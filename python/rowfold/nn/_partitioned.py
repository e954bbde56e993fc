"""What a layer does differently on one rank's share of a graph.

No choice here may depend on the size of that share: every rank has to exchange the same thing.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from rowfold.distributed.checks import check_models_around
from rowfold.distributed.graph import PartitionedGraph
from rowfold.nn._edges import Adjacency, as_dense
from rowfold.nn._linear import project_pair


def check_partitioned(layer: Any, stock_reason: str | None) -> None:
    """Raise unless the call will be right. The stock path would see one rank's edges alone."""
    if layer.flow != "source_to_target":
        stock_reason = "messages flow from target to source"
    if stock_reason is not None:
        raise ValueError(f"{type(layer).__name__} cannot take a partitioned graph: {stock_reason}")
    check_models_around(layer)


def with_halo(edge_index: Adjacency, x: Tensor, dim: int = 0) -> Tensor:
    """A row of `x` for every source."""
    if not isinstance(edge_index, PartitionedGraph):
        return x
    return edge_index.exchange(as_dense(x).movedim(dim, 0)).movedim(0, dim)


def sends_input(x: Tensor, projected_width: int) -> bool:
    """Whether `x` is the narrower side of a linear map, and so the one to exchange."""
    return x.layout == torch.strided and x.shape[1] < projected_width


def project_ends(
    layer: Any,
    edge_index: Adjacency,
    x_src: Tensor,
    x_dst: Tensor,
    of_src: Sequence[Any],
    of_dst: Sequence[Any],
) -> Sequence[Tensor]:
    """`project_pair` for an attention layer, with a row for every source."""
    if not isinstance(edge_index, PartitionedGraph):
        return project_pair(x_src, x_dst, of_src, of_dst)
    if sends_input(x_src, len(of_src) * layer.heads * layer.out_channels):
        return project_pair(edge_index.exchange(x_src), x_dst, of_src, of_dst)
    projected = project_pair(x_src, x_dst, of_src, of_dst)
    return [*edge_index._exchange(*projected[: len(of_src)]), *projected[len(of_src) :]]


def in_whole_graph(edge_index: Adjacency, edges: Tensor) -> Tensor:
    """`edges`, which a layer is about to return, in the numbers that the caller knows."""
    if not isinstance(edge_index, PartitionedGraph):
        return edges
    return torch.cat([edge_index.nodes, edge_index.halo])[edges]
