"""The graph attention layer of Velickovic et al."""

from collections.abc import Sequence
from typing import Any

import torch
import torch_geometric.nn
from torch import Tensor

from rowfold._native.torch_arrays import without_autocast
from rowfold._torch import dense
from rowfold._torch.arithmetic import head_scores, per_head
from rowfold.nn import _attention
from rowfold.nn._edges import Adjacency, attributes_of, edges_between, ends, partition_of
from rowfold.nn._fused_layer import FusedLayer, fused, pair_obstacle
from rowfold.nn._linear import is_unbiased, project
from rowfold.nn._partitioned import sends_input, with_halo
from rowfold.ops.attention import gat


class GATConv(FusedLayer, torch_geometric.nn.GATConv):
    """`torch_geometric.nn.GATConv`, with nothing of size edges x width."""

    _only_reductions = ("sum",)
    _takes_partitions = True

    @fused
    def forward(
        self,
        x: Tensor | tuple[Tensor, Tensor | None],
        edge_index: Adjacency,
        edge_attr: Tensor | None = None,
        size: tuple[int, int] | None = None,
        return_attention_weights: bool | None = None,
    ) -> Any:
        (x_src, x_dst), attr = ends(self, x, edge_index), attributes_of(edge_index, edge_attr)
        returns_weights = _attention.gat_returns_weights(return_attention_weights)
        obstacle = (
            _attention.feature_obstacle(x_src, x_src if x_dst is None else x_dst)
            or _attention.matrix_obstacle(self, edge_index, attr, returns_weights)
            or pair_obstacle(self, x)
        )
        self._require_kernels(edge_index, x_src, obstacle)

        graph, listed, _ = edges_between(self, edge_index, x_src, x_dst, size)
        _attention.initialize((self.res, x_dst))
        if partition_of(edge_index) and not sends_input(x_src, self.heads * self.out_channels):
            value, _, dst_score = self.__project(x_src, x_dst)
            value = with_halo(edge_index, value)
            src_score = head_scores(value, self.att_src)
        else:
            value, src_score, dst_score = self.__project(with_halo(edge_index, x_src), x_dst)
        if dst_score is None:
            dst_score = src_score.new_zeros(graph.num_dst, self.heads)

        edge_term = None
        if attr is not None and self.lin_edge is not None:
            attr = _attention.edge_attributes(self, attr, listed)
            if self.add_self_loops:
                attr = _attention.with_loop_attributes(self, graph, listed, attr)
            edge_term = self.__edge_term(attr)
        if self.add_self_loops:
            graph = graph.with_self_loops()
        value = _attention.by_head(self, value)
        result = gat(
            graph,
            src_score,
            dst_score,
            value,
            self.negative_slope,
            _attention.attention_dropout(self),
            return_weights=returns_weights,
            edge_feat=edge_term,
        )
        return _attention.finish_gat(
            self, result, value, x_dst, graph, edge_index, self.att_src.dtype
        )

    def __project(
        self, x_src: Tensor, x_dst: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """The projected sources, then the scores of the sources and of the targets."""
        if x_dst is x_src and self.lin is not None:
            att = torch.cat([self.att_src, self.att_dst])
            src, both = _project_and_score(x_src, self.lin, att)
            return src, both[:, : self.heads], both[:, self.heads :]
        of_src, of_dst = (self.lin_src, self.lin_dst) if self.lin is None else (self.lin, self.lin)
        src, src_score = _project_and_score(x_src, of_src, self.att_src)
        if x_dst is None:
            return src, src_score, None
        if _folds(x_dst, of_dst):
            return src, src_score, _scores(x_dst, per_head(self.att_dst) @ of_dst.weight)
        return src, src_score, head_scores(project(x_dst, of_dst)[0], self.att_dst)

    def __edge_term(self, edge_attr: Tensor) -> Tensor:
        if is_unbiased(self.lin_edge):
            return _scores(edge_attr, _scores(per_head(self.att_edge), self.lin_edge.weight.T))
        return head_scores(self.lin_edge(edge_attr), self.att_edge)


def _folds(x: Tensor, linear: Any) -> bool:
    """Whether attention vectors may be multiplied into `linear`, changing nothing but rounding."""
    if x.layout != torch.strided or torch.is_autocast_enabled(x.device.type):
        return False
    if not is_unbiased(linear) or x.dtype != linear.weight.dtype or x.dtype.itemsize < 4:
        return False
    # The scores' backward pass saves `x`, which PyG does only for weights that learn.
    return linear.weight.requires_grad or not torch.is_grad_enabled()


def _project_and_score(x: Tensor, linear: Any, att: Tensor) -> Sequence[Tensor]:
    # Taken from `x`, the scores add no second gradient to the projection. From a wider `x`, they
    # would cost more than that saves.
    if _folds(x, linear) and x.shape[1] <= att.shape[1] * att.shape[2]:
        return dense.project(x, [(linear.weight, None), (per_head(att) @ linear.weight, None)])
    projected = project(x, linear)[0]
    return projected, head_scores(projected, att)


def _scores(x: Tensor, att: Tensor) -> Tensor:
    """`x @ att.T` in the attention vectors' dtype: under autocast, PyG's logits are float32."""
    with without_autocast(x):
        return dense.project(x.to(att.dtype), [(att, None)])[0]
