"""Layers that apply powers of a normalised adjacency or Laplacian."""

import torch
import torch.nn.functional as F
import torch_geometric.nn
from torch import Tensor
from torch_geometric import EdgeIndex

from rowfold._torch.arithmetic import add_into
from rowfold.nn._edges import Adjacency, as_dense, edge_list, edges_between, is_matrix
from rowfold.nn._foreign import widened
from rowfold.nn._fused_layer import FusedLayer, fused
from rowfold.nn._linear import project, sum_of_projections
from rowfold.nn._normalization import Normalized, gcn_propagation
from rowfold.nn._propagation import Propagation

_CHEBYSHEV_NORM = torch_geometric.nn.ChebConv.__norm__


class LGConv(FusedLayer, torch_geometric.nn.LGConv):
    """`torch_geometric.nn.LGConv`, the layer of LightGCN (He et al.)."""

    _takes_blocks = False
    _takes_partitions = True

    @fused
    def forward(
        self, x: Tensor, edge_index: Adjacency, edge_weight: Tensor | None = None
    ) -> Tensor:
        self._require_kernels(edge_index, x)
        return gcn_propagation(self, x, edge_index, edge_weight).run(self, x)


class SGConv(FusedLayer, torch_geometric.nn.SGConv):
    """`torch_geometric.nn.SGConv` (Wu et al.)."""

    _takes_blocks = False
    _takes_partitions = True
    _cached_x: Tensor | None

    @fused
    def forward(
        self, x: Tensor, edge_index: Adjacency, edge_weight: Tensor | None = None
    ) -> Tensor:
        self._require_kernels(edge_index, x)
        if self._cached_x is not None:
            return project(self._cached_x.detach(), self.lin)[0]
        step = gcn_propagation(self, x, edge_index, edge_weight)
        for _ in range(self.K):
            x = step.run(self, x)
            if self.cached:
                self._cached_x = x
        return project(x, self.lin)[0]


class APPNP(FusedLayer, torch_geometric.nn.APPNP):
    """`torch_geometric.nn.APPNP` (Gasteiger et al.)."""

    _takes_blocks = False
    _takes_partitions = True

    @fused
    def forward(
        self, x: Tensor, edge_index: Adjacency, edge_weight: Tensor | None = None
    ) -> Tensor:
        drops = self.dropout > 0 and self.training
        unweighted = not (self.normalize or edge_weight is not None or is_matrix(edge_index))
        self._require_kernels(edge_index, x, "no weights to drop" if drops and unweighted else None)
        step = gcn_propagation(self, x, edge_index, edge_weight)
        start = x = as_dense(x)
        for _ in range(self.K):
            if drops:  # As in PyG, an edge that is dropped stays dropped in later steps.
                weight = step.edge_weights() if isinstance(step, Normalized) else step.weight
                assert weight is not None
                weight = F.dropout(weight, self.dropout)
                reduce = self._fused_reduction()
                step = Propagation(step.graph, reduce, weight, step.dtype, step.partition)
            x = step.run(self, x).mul_(1 - self.alpha).add_(start, alpha=self.alpha)
        return x


class TAGConv(FusedLayer, torch_geometric.nn.TAGConv):
    """`torch_geometric.nn.TAGConv` (Du et al.)."""

    _takes_blocks = False
    _takes_partitions = True

    @fused
    def forward(
        self, x: Tensor, edge_index: Adjacency, edge_weight: Tensor | None = None
    ) -> Tensor:
        self._require_kernels(edge_index, x)
        step, powers = gcn_propagation(self, x, edge_index, edge_weight), [x]
        for _ in range(len(self.lins) - 1):
            powers.append(step.run(self, powers[-1]))
        return add_into(sum_of_projections(powers, self.lins), self.bias)


class MixHopConv(FusedLayer, torch_geometric.nn.MixHopConv):
    """`torch_geometric.nn.MixHopConv` (Abu-El-Haija et al.)."""

    _takes_blocks = False
    _takes_partitions = True

    @fused
    def forward(
        self, x: Tensor, edge_index: Adjacency, edge_weight: Tensor | None = None
    ) -> Tensor:
        self._require_kernels(edge_index, x)
        step, hops = gcn_propagation(self, x, edge_index, edge_weight), []
        for power, linear in enumerate(self.lins):
            x = step.run(self, x) if power else x
            hops.append(project(x, linear)[0])
        return add_into(torch.cat([hops[power] for power in self.powers], dim=-1), self.bias)


class ChebConv(FusedLayer, torch_geometric.nn.ChebConv):
    """`torch_geometric.nn.ChebConv` (Defferrard et al.)."""

    _takes_blocks = False

    @fused
    def forward(
        self,
        x: Tensor,
        edge_index: Adjacency,
        edge_weight: Tensor | None = None,
        batch: Tensor | None = None,
        lambda_max: Tensor | None = None,
    ) -> Tensor:
        obstacle = "the adjacency is not an edge list" if is_matrix(edge_index) else None
        if type(self).__norm__ is not _CHEBYSHEV_NORM or "__norm__" in self.__dict__:
            obstacle = "__norm__() is overridden"
        self._require_kernels(edge_index, x, obstacle)
        if isinstance(edge_index, EdgeIndex):  # Its own size may be too small; PyG ignores it here.
            edge_index = edge_index.as_tensor()
        graph, listed, _ = edges_between(self, edge_index, x, x)
        # PyG's Laplacian lists its entries as with_self_loops() does.
        listed = widened(edge_list(listed, x))
        laplacian = self.normalization, lambda_max, x.dtype, batch
        _, weight = self.__norm__(listed, graph.num_dst, edge_weight, *laplacian)
        step = Propagation(graph.with_self_loops(), self._fused_reduction(), weight, weight.dtype)
        terms = [as_dense(x)]
        for order in range(1, len(self.lins)):
            term = step.run(self, terms[-1])
            terms.append(term if order == 1 else term.mul_(2).sub_(terms[-2]))
        return add_into(sum_of_projections(terms, self.lins), self.bias)
