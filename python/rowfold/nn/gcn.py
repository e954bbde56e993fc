"""The graph convolution of Kipf and Welling, and GCNII of Chen et al."""

import torch
import torch_geometric.nn
from torch import Tensor

from rowfold._torch.arithmetic import add_into
from rowfold._torch.reordering import is_extreme
from rowfold.nn._edges import Adjacency, ends, is_block
from rowfold.nn._fused_layer import FusedLayer, fused
from rowfold.nn._linear import is_unbiased, project
from rowfold.nn._normalization import gcn_propagation
from rowfold.nn._propagation import Propagation


class GCNConv(FusedLayer, torch_geometric.nn.GCNConv):
    """`torch_geometric.nn.GCNConv`. Without edge weights it stores nothing for each edge."""

    _takes_partitions = True

    @fused
    def forward(
        self, x: Tensor, edge_index: Adjacency, edge_weight: Tensor | None = None
    ) -> Tensor:
        self._require_kernels(edge_index, x)
        x_dst = ends(self, x, edge_index)[1] if is_block(self, x, edge_index) else None
        step = gcn_propagation(self, x, edge_index, edge_weight, x_dst)
        has_row_bias = self.bias is None or self.bias.shape == (self.out_channels,)
        fuses = has_row_bias and step.fuses_with(self, x, self.lin, self.bias)
        gathers_input = x.shape[-1] < self.out_channels or step.has_many_sources()
        if not ((fuses or gathers_input) and self.__may_gather_first(step, x)):
            out = step.run(self, project(x, self.lin)[0])
        elif fuses:
            return step.run_fused(x, self.lin, self.bias)
        else:
            out = project(step.run(self, x), self.lin)[0]
        return add_into(out, self.bias)

    def __may_gather_first(self, step: Propagation, x: Tensor) -> bool:
        if x.layout != torch.strided or torch.is_autocast_enabled(x.device.type):
            return False
        # All ranks have to take the same order, whatever their values.
        is_ordinary = step.partition is not None or not is_extreme(x)
        return is_unbiased(self.lin) and step.commutes_with_linear(x) and is_ordinary


class GCN2Conv(FusedLayer, torch_geometric.nn.GCN2Conv):
    """`torch_geometric.nn.GCN2Conv`."""

    _takes_blocks = False
    _takes_partitions = True

    @fused
    def forward(
        self, x: Tensor, x_0: Tensor, edge_index: Adjacency, edge_weight: Tensor | None = None
    ) -> Tensor:
        self._require_kernels(edge_index, x)
        x = gcn_propagation(self, x, edge_index, edge_weight).run(self, x).mul_(1 - self.alpha)
        x_0 = x_0[: x.shape[0]]
        if self.weight2 is None:
            return self.__mix(x.add_(x_0, alpha=self.alpha), self.weight1)
        return self.__mix(x, self.weight1) + self.__mix(self.alpha * x_0, self.weight2)

    def __mix(self, x: Tensor, weight: Tensor) -> Tensor:
        return torch.addmm(x, x, weight, beta=1 - self.beta, alpha=self.beta)
