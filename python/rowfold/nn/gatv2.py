"""The GATv2 layer of Brody, Alon and Yahav."""

from typing import Any

import torch_geometric.nn
from torch import Tensor

from rowfold.nn import _attention
from rowfold.nn._edges import Adjacency, attributes_of, edges_between, ends, partition_of
from rowfold.nn._fused_layer import FusedLayer, fused, pair_obstacle
from rowfold.nn._partitioned import project_ends
from rowfold.ops.attention import gatv2


class GATv2Conv(FusedLayer, torch_geometric.nn.GATv2Conv):
    """`torch_geometric.nn.GATv2Conv`, with nothing of size edges x width."""

    _only_reductions = ("sum",)
    _takes_partitions = True

    @fused
    def forward(
        self,
        x: Tensor | tuple[Tensor, Tensor],
        edge_index: Adjacency,
        edge_attr: Tensor | None = None,
        return_attention_weights: bool | None = None,
    ) -> Any:
        (x_src, x_dst), attr = ends(self, x, edge_index), attributes_of(edge_index, edge_attr)
        returns_weights = _attention.gat_returns_weights(return_attention_weights)
        obstacle = (
            _attention.feature_obstacle(x_src, x_dst)
            or _attention.matrix_obstacle(self, edge_index, attr, returns_weights)
            or pair_obstacle(self, x)
        )
        if attr is not None and self.lin_edge is None:
            obstacle = "edge_attr is given without edge_dim"
        self._require_kernels(edge_index, x_src, obstacle)

        graph, listed, _ = edges_between(self, edge_index, x_src, x_dst)
        _attention.initialize((self.res, x_dst))
        if self.share_weights and x_dst is x_src:
            shared = project_ends(self, edge_index, x_src, x_dst, [self.lin_l], [])[0]
            sending = receiving = _attention.by_head(self, shared)
            if partition_of(edge_index):
                receiving = sending[: graph.num_dst]
        else:
            both = project_ends(self, edge_index, x_src, x_dst, [self.lin_l], [self.lin_r])
            sending, receiving = (_attention.by_head(self, end) for end in both)
        if attr is not None:
            attr = _attention.edge_attributes(self, attr, listed)
            if self.add_self_loops:
                attr = _attention.with_loop_attributes(self, graph, listed, attr)
        if self.add_self_loops:
            graph = graph.with_self_loops()

        edge_feat, projection = _attention.edge_features(self, attr, sending.dtype)
        result = gatv2(
            graph,
            sending,
            receiving,
            self.att[0],
            self.negative_slope,
            _attention.attention_dropout(self),
            return_weights=returns_weights,
            edge_feat=edge_feat,
            edge_projection=projection,
        )
        return _attention.finish_gat(
            self, result, sending, x_dst, graph, edge_index, self.att.dtype
        )
