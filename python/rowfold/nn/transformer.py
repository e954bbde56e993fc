"""The graph transformer layer of Shi et al."""

from typing import Any

import torch
import torch.nn.functional as F
import torch_geometric.nn
from torch import Tensor

from rowfold._torch import dense, plans
from rowfold._torch.arithmetic import unshared, weighted_sum
from rowfold._torch.derived_plans import membership_graph
from rowfold._torch.reordering import is_extreme
from rowfold.graph import Graph
from rowfold.nn import _attention
from rowfold.nn._edges import Adjacency, attributes_of, edge_list, edges_between, ends
from rowfold.nn._fused_layer import FusedLayer, fused
from rowfold.nn._partitioned import in_whole_graph, project_ends
from rowfold.ops.attention import dot_attention


class TransformerConv(FusedLayer, torch_geometric.nn.TransformerConv):
    """`torch_geometric.nn.TransformerConv`, with nothing of size edges x width."""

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
        returns_weights = isinstance(return_attention_weights, bool)
        obstacle = _attention.feature_obstacle(x_src, x_dst)
        obstacle = obstacle or _attention.matrix_obstacle(self, edge_index, attr, returns_weights)
        if (attr is None) != (self.lin_edge is None):
            obstacle = "only one of edge_attr and edge_dim is given"
        self._require_kernels(edge_index, x_src, obstacle)

        graph, listed, _ = edges_between(self, edge_index, x_src, x_dst)
        _attention.initialize(
            (self.lin_query, x_dst),
            (self.lin_key, x_src),
            (self.lin_value, x_src),
            (self.lin_edge, attr),
        )
        of_dst = [self.lin_query, self.lin_skip] if self.root_weight else [self.lin_query]
        of_src = [self.lin_key, self.lin_value]
        projected = project_ends(self, edge_index, x_src, x_dst, of_src, of_dst)
        key, value, query = (_attention.by_head(self, rows) for rows in projected[:3])
        skip, dtype = projected[3] if self.root_weight else None, value.dtype
        if attr is not None:
            attr = _attention.edge_attributes(self, attr, listed)
        feat, projection = _attention.edge_features(self, attr, dtype)
        # The kernel multiplies the projection into the queries, and not into the edges' features.
        if feat is not None and projection is not None:
            if dtype == torch.float16:
                key, value, query, feat = (t.float() for t in (key, value, query, feat))
                projection = projection.float()
            if is_extreme(query):
                feat, projection = _projected(feat, projection), None

        dropout = _attention.attention_dropout(self)
        result = dot_attention(
            graph,
            query,
            key,
            value,
            dropout=0.0 if returns_weights else dropout,
            return_weights=returns_weights,
            edge_feat=feat,
            edge_projection=projection,
        )
        if not returns_weights:
            return self.__finish(result.to(dtype), skip)
        # This layer returns its weights as they are before dropout.
        out, weights = result[0], _as_in_pyg(result[1].to(dtype)).clone()
        if weights.requires_grad or dropout > 0:
            kept = F.dropout(weights, dropout, training=True) if dropout > 0 else weights
            out = weighted_sum(graph, value, kept)
            if feat is not None:
                out = out + _edge_term(graph, kept, feat, projection).to(out.dtype)
        edges = in_whole_graph(edge_index, edge_list(edge_index, out))
        return self.__finish(out.to(dtype), skip), (edges, weights)

    def __finish(self, out: Tensor, skip: Tensor | None) -> Tensor:
        out = _attention.join_heads(self, _as_in_pyg(out))
        if skip is None:
            return unshared(out, out)
        if self.lin_beta is None:
            return dense.add(out, skip)
        beta: Tensor = self.lin_beta(torch.cat([out, skip, out - skip], dim=-1)).sigmoid()
        return beta * skip + (1 - beta) * out


def _projected(feat: Tensor, projection: Tensor) -> Tensor:
    """`[..., K]` features, shared by the heads or not, through a projection of `[H, C, K]`."""
    by_head = feat if feat.dim() == 3 else feat.unsqueeze(1)
    return torch.einsum("nhk,hck->nhc", by_head, projection.to(feat.dtype)).to(feat.dtype)


def _edge_term(graph: Graph, weights: Tensor, feat: Tensor, projection: Tensor | None) -> Tensor:
    """The edges' own part of the output."""
    by_target = membership_graph(plans.edges(graph)[1], graph.num_dst)
    if projection is None:
        return weighted_sum(by_target, feat, weights)
    for_each_head = feat.unsqueeze(1).expand(-1, weights.shape[1], -1)
    return _projected(weighted_sum(by_target, for_each_head, weights), projection)


def _as_in_pyg(result: Tensor) -> Tensor:
    """CUDA's autocast, unlike the CPU's, widens the sum in PyG's logits, and all that follows."""
    widens = result.is_cuda and torch.is_autocast_enabled("cuda")
    return result.to(torch.promote_types(result.dtype, torch.float32)) if widens else result
