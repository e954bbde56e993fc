"""Layers that add a linear map of the neighbours to one of the node itself."""

from typing import Any

import torch
import torch.nn.functional as F
import torch_geometric.nn
from torch import Tensor

from rowfold._torch import dense
from rowfold._torch.arithmetic import add_into
from rowfold.nn._edges import Adjacency, Size, edges_between, ends
from rowfold.nn._fused_layer import FusedLayer, fused, pair_obstacle
from rowfold.nn._linear import add_projection, is_plain, is_unbiased, project
from rowfold.nn._propagation import Propagation, unweighted, weighted


class SAGEConv(FusedLayer, torch_geometric.nn.SAGEConv):
    """`torch_geometric.nn.SAGEConv` (Hamilton, Ying and Leskovec)."""

    _takes_partitions = True

    @fused
    def forward(
        self, x: Tensor | tuple[Tensor, Tensor | None], edge_index: Adjacency, size: Size = None
    ) -> Tensor:
        x_src, x_dst = ends(self, x, edge_index)
        self._require_kernels(edge_index, x_src, pair_obstacle(self, x))
        step = unweighted(self, edge_index, x_src, x_dst, size)
        if self.project and hasattr(self, "lin"):
            x_src = project(x_src, self.lin)[0].relu()
        root = self.lin_r if self.root_weight else None
        out = _combine(self, step, x_src, self.lin_l, x_dst, root)
        return F.normalize(out, p=2.0, dim=-1) if self.normalize else out


class GraphConv(FusedLayer, torch_geometric.nn.GraphConv):
    """`torch_geometric.nn.GraphConv` (Morris et al.)."""

    _takes_partitions = True

    @fused
    def forward(
        self,
        x: Tensor | tuple[Tensor, Tensor | None],
        edge_index: Adjacency,
        edge_weight: Tensor | None = None,
        size: Size = None,
    ) -> Tensor:
        x_src, x_dst = ends(self, x, edge_index)
        self._require_kernels(edge_index, x_src, pair_obstacle(self, x))
        edges = edges_between(self, edge_index, x_src, x_dst, size)
        step = weighted(self, edge_index, edges, edge_weight)
        return _combine(self, step, x_src, self.lin_rel, x_dst, self.lin_root)


def _combine(
    layer: Any, step: Propagation, x_src: Tensor, linear: Any, x_dst: Tensor | None, root: Any
) -> Tensor:
    """`linear(step(x_src)) + root(x_dst)`, gathering whichever side of `linear` is narrower."""
    if step.fuses_with(layer, x_src, linear, x_dst):
        if root is None or x_dst is None:
            return step.run_fused(x_src, linear, linear.bias)
        if is_unbiased(root) and x_dst.dim() == 2:
            start = dense.project(x_dst, [(root.weight, linear.bias)])[0]
            return step.run_fused(x_src, linear, start)
    plain = is_plain(linear)
    narrows = layer.out_channels < x_src.shape[-1] or x_src.layout != torch.strided
    out = None
    if narrows and plain and step.commutes_with_linear(x_src) and not step.has_many_sources():
        is_kept = x_dst is x_src and is_plain(root) and root.weight.requires_grad
        out = step.run_projected(layer, x_src, linear.weight, is_kept)
    if out is None:
        out = project(step.run(layer, x_src), linear)[0]
    elif (bias := linear.bias) is not None:
        out = add_into(out, bias if bias.dtype == out.dtype else bias.to(out.dtype))
    if root is None or x_dst is None:
        return out
    return add_projection(out, x_dst, root) if plain else out + project(x_dst, root)[0]
