"""Graph attention: GAT (Velickovic et al.), GATv2 (Brody, Alon and Yahav) and dot products.

Results are `[N, H, D]` and attention weights `[E, H, 1]`. Nothing is stored for an edge unless
`get_attention` asks for it.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import Linear, Parameter, init

from rowfold._torch import dense
from rowfold._torch.arithmetic import head_scores, unshared, weighted_sum
from rowfold._torch.obstacles import is_hooked, note_path
from rowfold.dgl import ops
from rowfold.dgl._layer import DegreeCheckedLayer, Features, ends, fused, pair, project
from rowfold.dgl._operands import check_rows
from rowfold.dgl._structure import structure_of
from rowfold.graph import Graph
from rowfold.ops.attention import dot_attention, gat, gatv2

_GAIN = init.calculate_gain("relu")


class _Attention(DegreeCheckedLayer):
    def __init__(
        self,
        in_feats: int | tuple[int, int],
        out_feats: int,
        num_heads: int,
        allow_zero_in_degree: bool,
    ) -> None:
        super().__init__()
        self._in_src_feats, self._in_dst_feats = pair(in_feats)
        self._out_feats, self._num_heads = out_feats, num_heads
        self._allow_zero_in_degree = allow_zero_in_degree

    def _linear(self, width: int, bias: bool = False) -> Linear:
        return Linear(width, self._num_heads * self._out_feats, bias=bias)

    def _add_projections(self, in_feats: int | tuple[int, int]) -> None:
        if isinstance(in_feats, tuple):
            self.fc_src, self.fc_dst = self._linear(in_feats[0]), self._linear(in_feats[1])
        else:
            self.fc = self._linear(in_feats)

    def _project(self, feat: Features, x_src: Tensor, x_dst: Tensor) -> Sequence[Tensor]:
        """The sources and the targets, each through its own projection if it has one."""
        if not isinstance(feat, tuple):
            return _project_once(x_src, x_dst, self.fc)
        own = hasattr(self, "fc_src")
        of_src, of_dst = (self.fc_src, self.fc_dst) if own else (self.fc, self.fc)
        return project(x_src, of_src)[0], project(x_dst, of_dst)[0]

    def _by_head(self, x: Tensor) -> Tensor:
        """Dimensions between the nodes and the features count as more heads."""
        return x.reshape(x.shape[0], math.prod(x.shape[1:-1]) * self._num_heads, self._out_feats)


class _AdditiveAttention(_Attention):
    """What GAT and GATv2 share."""

    res_fc: torch.nn.Module | None
    activation: Callable[[Tensor], Tensor] | None

    def _add_steps(
        self, feat_drop: float, attn_drop: float, negative_slope: float, residual: bool, bias: bool
    ) -> None:
        self.feat_drop = torch.nn.Dropout(feat_drop)
        self.attn_drop = torch.nn.Dropout(attn_drop)
        self.leaky_relu = torch.nn.LeakyReLU(negative_slope)
        if not residual:
            self.res_fc = None
        elif self._in_dst_feats == self._num_heads * self._out_feats:
            self.res_fc = torch.nn.Identity()
        else:
            self.res_fc = self._linear(self._in_dst_feats, bias)

    def _fused_options(self) -> tuple[float, float] | None:
        """The slope and the dropout; None if the two per-edge modules have to be called."""
        for name, cls in (("leaky_relu", torch.nn.LeakyReLU), ("attn_drop", torch.nn.Dropout)):
            step = getattr(self, name)
            if type(step) is not cls or is_hooked(step) or "forward" in step.__dict__:
                note_path(self, f"{name} is hooked or replaced")
                return None
        return self.leaky_relu.negative_slope, self.attn_drop.p if self.attn_drop.training else 0.0

    def _attend(
        self, graph: Any, logits: Tensor, value: Tensor, edge_weight: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """DGL's steps one at a time, from logits of `[E, H, 1]`."""
        weights = self.attn_drop(ops.edge_softmax(graph, logits))
        if edge_weight is not None:
            weights = weights * edge_weight.view(-1, 1, 1)
        return ops.gspmm(graph, "mul", "sum", value, weights), weights

    def _finish(
        self,
        graph: Graph,
        result: Any,
        value: Tensor,
        x_dst: Tensor,
        bias: Tensor | None,
        get_attention: bool,
    ) -> Any:
        heads = (*x_dst.shape[1:-1], self._num_heads)
        if get_attention:
            result = _with_weights(graph, result, value, heads)
        out, weights = result if isinstance(result, tuple) else (result, None)
        out = saved = out.view(x_dst.shape[0], *heads, self._out_feats).flatten(-2)
        if self.res_fc is not None:
            out = dense.add(out, project(x_dst, self.res_fc)[0])
        if bias is not None:
            out = dense.add(out, bias)
        out = unshared(out, saved).unflatten(-1, (self._num_heads, self._out_feats))
        if self.activation:
            out = self.activation(out)
        return (out, weights) if get_attention else out


class GATConv(_AdditiveAttention):
    """`dgl.nn.GATConv`."""

    def __init__(
        self,
        in_feats: int | tuple[int, int],
        out_feats: int,
        num_heads: int,
        feat_drop: float = 0.0,
        attn_drop: float = 0.0,
        negative_slope: float = 0.2,
        residual: bool = False,
        activation: Callable[[Tensor], Tensor] | None = None,
        allow_zero_in_degree: bool = False,
        bias: bool = True,
    ) -> None:
        super().__init__(in_feats, out_feats, num_heads, allow_zero_in_degree)
        self._add_projections(in_feats)
        self.attn_l = Parameter(torch.empty(1, num_heads, out_feats))
        self.attn_r = Parameter(torch.empty(1, num_heads, out_feats))
        self._add_steps(feat_drop, attn_drop, negative_slope, residual, bias)
        self.has_linear_res = isinstance(self.res_fc, Linear)
        self.has_explicit_bias = bool(bias) and not self.has_linear_res
        self.bias = (
            Parameter(torch.empty(num_heads * out_feats)) if self.has_explicit_bias else None
        )
        self.reset_parameters()
        self.activation = activation

    def reset_parameters(self) -> None:
        for linear in (self.fc,) if hasattr(self, "fc") else (self.fc_src, self.fc_dst):
            _reset(linear)
        init.xavier_normal_(self.attn_l, _GAIN)
        init.xavier_normal_(self.attn_r, _GAIN)
        if self.bias is not None:
            init.zeros_(self.bias)
        _reset(self.res_fc)

    @fused
    def forward(
        self,
        graph: Any,
        feat: Features,
        edge_weight: Tensor | None = None,
        get_attention: bool = False,
    ) -> Any:
        structure = structure_of(graph)
        self._check_degrees(structure)
        x_src, x_dst = ends(graph, structure, feat, self.feat_drop)
        if edge_weight is not None:
            check_rows(structure, "edge_weight", edge_weight, "e")
            # As in DGL's product, so that a mask or a count may serve as a weight.
            edge_weight = edge_weight.to(torch.promote_types(edge_weight.dtype, self.attn_l.dtype))
            edge_weight = dense.private(edge_weight)  # DGL too saves a copy.
        src, dst = self._project(feat, x_src, x_dst)
        if dst is not src:
            (src_score,), (dst_score,) = _scores(src, self.attn_l), _scores(dst, self.attn_r)
        else:
            src_score, dst_score = _scores(src, torch.cat([self.attn_l, self.attn_r]))

        value = self._by_head(src)
        if options := self._fused_options():
            inputs = structure.graph, src_score, dst_score, value
            result = gat(*inputs, *options, edge_weight=edge_weight, return_weights=get_attention)
        else:
            logits = self.leaky_relu(ops.gsddmm(graph, "add", src_score, dst_score).unsqueeze(2))
            result = self._attend(graph, logits, value, edge_weight)
        return self._finish(structure.graph, result, value, x_dst, self.bias, get_attention)


class GATv2Conv(_AdditiveAttention):
    """`dgl.nn.GATv2Conv`."""

    def __init__(
        self,
        in_feats: int | tuple[int, int],
        out_feats: int,
        num_heads: int,
        feat_drop: float = 0.0,
        attn_drop: float = 0.0,
        negative_slope: float = 0.2,
        residual: bool = False,
        activation: Callable[[Tensor], Tensor] | None = None,
        allow_zero_in_degree: bool = False,
        bias: bool = True,
        share_weights: bool = False,
    ) -> None:
        super().__init__(in_feats, out_feats, num_heads, allow_zero_in_degree)
        self.fc_src = self._linear(self._in_src_feats, bias)
        shared = share_weights and not isinstance(in_feats, tuple)
        self.fc_dst = self.fc_src if shared else self._linear(self._in_dst_feats, bias)
        self.attn = Parameter(torch.empty(1, num_heads, out_feats))
        self._add_steps(feat_drop, attn_drop, negative_slope, residual, bias)
        self.activation = activation
        self.share_weights, self.bias = share_weights, bias
        self.reset_parameters()

    def reset_parameters(self) -> None:
        _reset(self.fc_src)
        if not self.share_weights:
            _reset(self.fc_dst)
        init.xavier_normal_(self.attn, _GAIN)
        _reset(self.res_fc)

    @fused
    def forward(self, graph: Any, feat: Features, get_attention: bool = False) -> Any:
        structure = structure_of(graph)
        self._check_degrees(structure)
        x_src, x_dst = ends(graph, structure, _as_matrices(feat), self.feat_drop)
        if self.share_weights and not isinstance(feat, tuple):
            src, dst = _project_once(x_src, x_dst, self.fc_src)
        elif x_dst is x_src:
            src, dst = project(x_src, self.fc_src, self.fc_dst)
        else:
            src, dst = project(x_src, self.fc_src)[0], project(x_dst, self.fc_dst)[0]

        src, dst = self._by_head(src), self._by_head(dst)
        if options := self._fused_options():
            att = self.attn.squeeze(0)
            result = gatv2(structure.graph, src, dst, att, *options, return_weights=get_attention)
        else:
            hidden = self.leaky_relu(ops.gsddmm(graph, "add", src, dst))
            result = self._attend(graph, (hidden * self.attn).sum(2, keepdim=True), src)
        return self._finish(structure.graph, result, src, x_dst, None, get_attention)


class DotGatConv(_Attention):
    """`dgl.nn.DotGatConv`. A source's projection is both its key and its value."""

    def __init__(
        self,
        in_feats: int | tuple[int, int],
        out_feats: int,
        num_heads: int,
        allow_zero_in_degree: bool = False,
    ) -> None:
        super().__init__(in_feats, out_feats, num_heads, allow_zero_in_degree)
        self._add_projections(in_feats)

    @fused
    def forward(self, graph: Any, feat: Features, get_attention: bool = False) -> Any:
        structure = structure_of(graph)
        self._check_degrees(structure)
        src, dst = self._project(feat, *ends(graph, structure, _as_matrices(feat)))
        key, query = self._by_head(src), self._by_head(dst)
        result = dot_attention(structure.graph, query, key, key, return_weights=get_attention)
        if not get_attention:
            return unshared(result, result)
        return _with_weights(structure.graph, result, key, [self._num_heads])


def _as_matrices(feat: Any) -> Any:
    """Unlike GATConv, DGL's other attention layers drop dimensions of size 1 after the nodes'."""
    if isinstance(feat, tuple):
        return tuple(map(_as_matrices, feat))
    has_ones = isinstance(feat, Tensor) and feat.dim() > 2 and math.prod(feat.shape[1:-1]) == 1
    return feat.flatten(1) if has_ones else feat


def _project_once(x_src: Tensor, x_dst: Tensor, linear: Linear) -> Sequence[Tensor]:
    """The projected sources, and those of them that are the targets."""
    src = project(x_src, linear)[0]
    return (src, src) if x_dst is x_src else dense.with_prefix(src, x_dst.shape[0])


def _reset(linear: torch.nn.Module | None) -> None:
    if isinstance(linear, Linear):
        init.xavier_normal_(linear.weight, _GAIN)
        if linear.bias is not None:
            init.zeros_(linear.bias)


def _scores(x: Tensor, vectors: Tensor) -> Sequence[Tensor]:
    """The `[N, H]` scores of `x` under each of the attention vectors `[V, H, D]`."""
    return [part.flatten(1) for part in head_scores(x, vectors).chunk(vectors.shape[0], -1)]


def _with_weights(
    graph: Graph, result: Any, value: Tensor, heads: Sequence[int]
) -> tuple[Tensor, Tensor]:
    """The output, and the weights in DGL's shape, through which the output's gradient then runs."""
    out, weights = result
    weights = weights.reshape(weights.shape[0], *heads, 1).clone()
    return weighted_sum(graph, value, weights.flatten(1)) if weights.requires_grad else out, weights
