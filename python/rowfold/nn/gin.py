"""The graph isomorphism layer of Xu et al., and Hu et al.'s form of it with edge features."""

from typing import Any

import torch
import torch_geometric.nn
from torch import Tensor

from rowfold._native.torch_operators import needs_grad
from rowfold._torch import dense
from rowfold._torch.arithmetic import add_own
from rowfold.nn._edges import (
    Adjacency,
    Size,
    as_dense,
    attributes_of,
    check_per_edge,
    edges_between,
    ends,
)
from rowfold.nn._fused_layer import FusedLayer, fused, pair_obstacle
from rowfold.nn._linear import is_plain
from rowfold.nn._partitioned import with_halo
from rowfold.nn._propagation import unweighted
from rowfold.ops.aggregation import aggregate_relu


class GINConv(FusedLayer, torch_geometric.nn.GINConv):
    """`torch_geometric.nn.GINConv`."""

    _takes_partitions = True

    @fused
    def forward(
        self, x: Tensor | tuple[Tensor, Tensor | None], edge_index: Adjacency, size: Size = None
    ) -> Tensor:
        x_src, x_dst = ends(self, x, edge_index)
        self._require_kernels(edge_index, x_src, pair_obstacle(self, x))
        step = unweighted(self, edge_index, x_src, x_dst, size)
        return _update(self, step.run(self, x_src), x_dst)


class GINEConv(FusedLayer, torch_geometric.nn.GINEConv):
    """`torch_geometric.nn.GINEConv`. Narrow edge features are projected inside the kernel."""

    _only_reductions = ("sum",)
    _takes_partitions = True

    @fused
    def forward(
        self,
        x: Tensor | tuple[Tensor, Tensor | None],
        edge_index: Adjacency,
        edge_attr: Tensor | None = None,
        size: Size = None,
    ) -> Tensor:
        (x_src, x_dst), attr = ends(self, x, edge_index), attributes_of(edge_index, edge_attr)
        obstacle = pair_obstacle(self, x)
        if attr is None or attr.dim() != 2 or x_src.dim() != 2:
            obstacle = "the node and edge features are not both matrices"
        elif self.lin is None and attr.shape[1] != x_src.shape[1]:
            obstacle = "the node and edge features differ in width"
        self._require_kernels(edge_index, x_src, obstacle)
        assert attr is not None

        graph, listed, _ = edges_between(self, edge_index, x_src, x_dst, size)
        check_per_edge("edge_attr", attr, listed)
        rows, features, projection = with_halo(edge_index, as_dense(x_src)), attr, None
        if is_plain(self.lin) and attr.shape[1] < rows.shape[1]:
            projection, bias = self.lin.weight, self.lin.bias
            dtype = torch.promote_types(rows.dtype, projection.dtype)
            if bias is not None:  # In float16 this sum could overflow, where no message does.
                rows = (rows.float() if dtype == torch.float16 else rows) + bias
        else:  # The result of a linear map is then no larger than edge_attr.
            features = attr if self.lin is None else self.lin(attr)
            dtype = rows.dtype
        dtype = torch.promote_types(dtype, features.dtype)
        wide = torch.promote_types(dtype, rows.dtype)
        rows, features = rows.to(wide), features.to(wide)
        # The backward pass recomputes the messages from these two, where PyG keeps the messages.
        if needs_grad(rows, features, projection):
            rows = dense.private(rows) if rows is x_src else rows
            features = (
                dense.private(features)
                if features is attr and not needs_grad(projection)
                else features
            )
        out = aggregate_relu(graph, rows, features, projection).to(dtype)
        return _update(self, out, x_dst)


def _update(layer: Any, out: Tensor, x_dst: Tensor | None) -> Tensor:
    result: Tensor = layer.nn(out if x_dst is None else add_own(out, as_dense(x_dst), layer.eps))
    return result
