"""Principal neighbourhood aggregation (Corso et al.).

With one linear pre-layer, a message is `own[target] + sent[source] + edge term`. The first term
only shifts a target's statistics, so the kernel needs just the others.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch_geometric.nn
from torch import Tensor
from torch.utils.checkpoint import checkpoint
from torch_geometric.nn.aggr import DegreeScalerAggregation

from rowfold._torch import dense
from rowfold._torch.derived_plans import membership_graph
from rowfold._torch.obstacles import is_hooked
from rowfold._torch.reordering import is_extreme
from rowfold.nn._edges import (
    Adjacency,
    Edges,
    as_dense,
    attributes_of,
    check_per_edge,
    edge_list,
    edges_between,
    ends,
    partition_of,
)
from rowfold.nn._fused_layer import FusedLayer, fused
from rowfold.nn._linear import is_plain, project
from rowfold.nn._partitioned import with_halo
from rowfold.nn._propagation import reduction_of
from rowfold.ops.aggregation import aggregate

_SCALERS: dict[str, Callable[[Tensor, Any], Tensor | None]] = {
    "identity": lambda degree, average: None,
    "amplification": lambda degree, average: (degree + 1).log() / average.avg_deg_log,
    "attenuation": lambda degree, average: average.avg_deg_log / (degree.clamp(min=1) + 1).log(),
    "linear": lambda degree, average: degree / average.avg_deg_lin,
    "inverse_linear": lambda degree, average: average.avg_deg_lin / degree.clamp(min=1),
}
_LEAST_COLUMNS = 16  # A cache line of float32.


class PNAConv(FusedLayer, torch_geometric.nn.PNAConv):
    """`torch_geometric.nn.PNAConv`, fused where `pre_layers` is 1."""

    _takes_partitions = True

    @fused
    def forward(self, x: Tensor, edge_index: Adjacency, edge_attr: Tensor | None = None) -> Tensor:
        attr = attributes_of(edge_index, edge_attr)
        self._require_kernels(edge_index, x, self.__obstacle(x, edge_index, attr))
        x_src, x_dst = ends(self, dense.private(as_dense(x)), edge_index)
        if attr is not None and not self.edge_encoder.weight.requires_grad:
            attr = dense.private(attr)
        edges = edges_between(self, edge_index, x_src, x_dst)
        statistics, degree = self.__statistics(edges, with_halo(edge_index, x_src), x_dst, attr)

        parts = [x_dst.unflatten(1, (-1, self.F_in)).expand(-1, self.towers, -1)]
        for name in self.aggr_module.scaler:
            factor = _SCALERS[name](degree, self.aggr_module)
            parts.append(statistics if factor is None else statistics * factor.to(statistics.dtype))
        towers = [
            post(torch.cat([part[:, tower] for part in parts], dim=1))
            for tower, post in enumerate(self.post_nns)
        ]
        return project(torch.cat(towers, dim=1), self.lin)[0]

    def _fused_reduction(self) -> tuple[str, ...]:
        scaling = self.aggr_module
        if type(scaling) is not DegreeScalerAggregation or is_hooked(scaling.aggr):
            return ()
        names = reduction_of(scaling.aggr)
        if not names or any(name not in _SCALERS for name in scaling.scaler):
            return ()
        return (names,) if isinstance(names, str) else names

    def __obstacle(self, x: Any, edge_index: Adjacency, attr: Tensor | None) -> str | None:
        if any(len(pre) != 1 for pre in self.pre_nns):
            return "with pre_layers above 1, a message is not separable"
        if not isinstance(x, Tensor) or x.dim() != 2 or (attr is not None and attr.dim() != 2):
            return "the features are not matrices"
        if (attr is None) != (self.edge_dim is None):
            return "only one of edge_attr and edge_dim is given"
        if any(is_hooked(pre) or not is_plain(pre[0]) for pre in self.pre_nns):
            return "a pre-layer is hooked or replaced"
        if attr is not None and not is_plain(self.edge_encoder):
            return "the edge encoder is lazy, hooked or replaced"
        if not partition_of(edge_index) and is_extreme(x):
            return "the features hold NaN, infinity or values whose squares overflow"
        return None

    def __statistics(
        self, edges: Edges, x_src: Tensor, x_dst: Tensor, attr: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """The aggregated messages, `[N, towers, aggregators * F_in]`, and the in-degrees."""
        names, graph = self._fused_reduction(), edges.graph
        weights = torch.stack([pre[0].weight for pre in self.pre_nns]).split(self.F_in, dim=2)
        bias = torch.cat([pre[0].bias for pre in self.pre_nns])
        sent = self.__pre_layer(x_src, weights[1])
        if attr is None:
            statistics = aggregate(graph, sent, names)
        else:
            of_edges = weights[2].flatten(0, 1)
            bias = bias + (of_edges * self.edge_encoder.bias).sum(1)
            projection = of_edges @ self.edge_encoder.weight
            statistics = self.__with_edge_term(edges, names, sent, attr, projection)
        own = self.__pre_layer(x_dst, weights[0]) + bias

        ones = sent.new_ones(graph.num_src, 1, dtype=torch.promote_types(own.dtype, torch.float32))
        degree = aggregate(graph, ones)
        counts = {"sum": degree, "var": 0 * degree, "std": 0 * degree}
        shifts = torch.stack([counts.get(name, degree.sign()) for name in names], dim=1)
        statistics = torch.addcmul(statistics, shifts.to(own.dtype), own.unsqueeze(1))
        by_tower = statistics.unflatten(2, (self.towers, self.F_in)).transpose(1, 2)
        return by_tower.flatten(2), degree.unsqueeze(2)

    def __pre_layer(self, x: Tensor, weight: Tensor) -> Tensor:
        """One end's part of the messages, the towers side by side."""
        if not self.divide_input:
            return dense.project(x, [(weight.flatten(0, 1), None)])[0]
        by_tower = x.unflatten(1, (self.towers, self.F_in))
        return torch.einsum("nti,toi->nto", by_tower, weight).flatten(1)

    def __with_edge_term(
        self, edges: Edges, names: tuple[str, ...], sent: Tensor, attr: Tensor, projection: Tensor
    ) -> Tensor:
        """Forms the messages a few columns at a time, in both passes, and keeps none."""
        check_per_edge("edge_attr", attr, edges.listed)
        listed, forward = edge_list(edges.listed, sent), self.flow == "source_to_target"
        sources, targets = (listed[0], listed[1]) if forward else (listed[1], listed[0])
        by_target = membership_graph(targets, edges.graph.num_dst)

        def reduce(sent: Tensor, attr: Tensor, projection: Tensor) -> Any:
            messages = torch.addmm(sent.index_select(0, sources), attr, projection.T)
            return aggregate(by_target, messages, names)

        columns = max(projection.shape[1], _LEAST_COLUMNS)
        if not torch.compiler.is_compiling():  # As many as make messages the size of `sent`.
            columns = max(columns, -(-sent.numel() // max(len(attr), 1)))
        slices = [
            checkpoint(reduce, part, attr, rows, use_reentrant=False, preserve_rng_state=False)
            for part, rows in zip(sent.split(columns, 1), projection.split(columns), strict=True)
        ]
        return torch.cat(slices, dim=2)
