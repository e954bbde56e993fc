"""PyG's `propagate` for a message that is the plain or weighted neighbour."""

from typing import Any, cast

import torch
from torch import Tensor
from torch_geometric.nn import aggr
from torch_geometric.typing import SparseTensor

from rowfold._native.calls import LINEAR, REDUCTIONS
from rowfold._native.torch_operators import needs_grad
from rowfold._torch import aggregate as operators
from rowfold._torch import aggregate_linear, dense, reordering
from rowfold._torch.obstacles import is_hooked
from rowfold.distributed.graph import PartitionedGraph
from rowfold.graph import Graph
from rowfold.nn._edges import (
    Adjacency,
    Edges,
    Size,
    as_dense,
    edges_between,
    is_matrix,
    partition_of,
)
from rowfold.nn._linear import is_plain, product
from rowfold.ops.aggregation import aggregate

Reduction = str | tuple[str, ...]

_NAMES = {
    aggr.SumAggregation: "sum",
    aggr.MeanAggregation: "mean",
    aggr.MinAggregation: "min",
    aggr.MaxAggregation: "max",
    aggr.VarAggregation: "var",
    aggr.StdAggregation: "std",
}
_FORWARDS = {name: cls.forward for cls, name in _NAMES.items()}


def reduction_of(module: Any) -> Reduction:
    """The kernels' name for an aggregation module, or names for a list; empty if they have none."""
    if type(module) is not aggr.MultiAggregation:
        return _name_of(module)
    names: list[str] = []
    for part in module.aggrs:
        name = _name_of(part)
        if not name or name in names or is_hooked(part):
            return ()
        names.append(name)
    return tuple(names)


def _name_of(module: Any) -> str:
    name = _NAMES.get(type(module), "")
    if name and ("forward" in module.__dict__ or type(module).forward is not _FORWARDS[name]):
        return ""
    if name in ("var", "std") and (module if name == "var" else module.var_aggr).semi_grad:
        return ""
    return name


class Propagation:
    """One step of message passing.

    `dtype` is that of the edge weights that PyG would use, which takes part in the result's.
    With a `partition`, `graph` is its local one, and the step fetches the halo.
    """

    partition: PartitionedGraph | None = None  # Also for a cached step that was pickled without.

    def __init__(
        self,
        graph: Graph,
        reduce: Reduction,
        weight: Tensor | None = None,
        dtype: torch.dtype | None = None,
        partition: PartitionedGraph | None = None,
    ) -> None:
        self.graph, self.reduce, self.weight, self.dtype = graph, reduce, weight, dtype
        self.partition = partition

    def commutes_with_linear(self, x: Tensor) -> bool:
        """Whether a linear map of `x` may move across this step, if its values are ordinary."""
        if self.reduce not in LINEAR or reordering.is_float16(x):
            return False
        if self.dtype is None:
            return True
        return self.dtype == x.dtype and not torch.is_autocast_enabled(x.device.type)

    def run_projected(self, layer: Any, x: Tensor, weight: Tensor, is_kept: bool) -> Tensor | None:
        """`run(x) @ weight.T`, multiplying first; None if that would change more than rounding.

        `is_kept` says whether PyG's layer saves `x` for its backward pass.
        """
        learns = needs_grad(weight)

        def project(rows: Tensor) -> Tensor:
            return product(
                dense.private(x) if rows is x and learns and not is_kept else rows, weight
            )

        if self.partition is None:
            projected = reordering.project_first(self.graph, x, project, learns, layer.node_dim)
        else:  # The order decides what is exchanged, so one rank's values have no say in it.
            is_safe = reordering.can_inspect(x) and not reordering.is_extreme(x)
            if learns and x.layout == torch.strided and not is_safe:
                projected = project(
                    reordering.without_rows(x, self.partition._unread(x), layer.node_dim)
                )
            else:
                projected = project(x)
        if projected is None:
            return None
        if self.weight is not None and projected.requires_grad and not x.requires_grad:
            self.weight = dense.private(self.weight)
        return self.run(layer, projected)

    def has_many_sources(self) -> bool:
        """As in a sampled block, where projecting them all costs more than any gather saves."""
        return self.partition is None and self.graph.num_src > 2 * self.graph.num_dst

    def fuses_with(self, layer: Any, x: Tensor, linear: Any, *others: Tensor | None) -> bool:
        """Whether `run_fused` can stand for `linear(run(x))` plus terms made of `others`, and is
        the faster. In training it is not: the backward pass wants the aggregate in memory."""
        if torch.is_grad_enabled() or self.partition is not None or not is_plain(linear):
            return False
        return (
            aggregate_linear.pays(self.graph, x, linear.weight.T, linear.bias, self.weight, *others)
            and layer.node_dim in (0, -2)
            and self.commutes_with_linear(x)
            and (self.weight is None or self.weight.dim() == 1)
        )

    def run_fused(self, x: Tensor, linear: Any, start: Tensor | None) -> Tensor:
        """`start + run(x) @ linear.weight.T`, in one kernel."""
        reduce = cast(str, self.reduce)
        return aggregate_linear.fused(self.graph, x, self.weight, linear.weight.T, start, reduce)

    def run(self, layer: Any, x: Tensor) -> Tensor:
        """A new tensor, which the backward pass does not need and the caller may write to."""
        given, x, weight = x, as_dense(x), self.weight
        if self.dtype is not None and self.dtype != x.dtype:
            x = x.to(torch.promote_types(x.dtype, self.dtype))
        if weight is not None and weight.dtype != x.dtype:
            weight = weight.to(torch.promote_types(x.dtype, torch.float32))
        # PyG's backward pass keeps only gathered copies, and the weights only for x's sake.
        spreads = "var" in self.reduce or "std" in self.reduce
        if x is given and (needs_grad(weight) or (spreads and needs_grad(x))):
            x = dense.private(x)
        if weight is not None and weight.requires_grad and not x.requires_grad:
            weight = dense.private(weight)
        dim = layer.node_dim % x.dim()  # Nodes need not come first, as in [B, N, F].
        x = x.movedim(dim, 0) if dim else x
        out = self._aggregate(x, weight)
        if isinstance(self.reduce, str):
            return out.movedim(0, dim).contiguous() if dim else out
        if x.dim() == 2 and layer.aggr_module.mode == "cat":
            return out.flatten(1)
        parts = [part.movedim(0, dim) for part in out.unbind(1)]
        return torch.clone(layer.aggr_module.combine(parts))

    def _aggregate(self, x: Tensor, weight: Tensor | None) -> Tensor:
        if self.partition is not None:
            # Taken in two halves and scaled afterwards, a half type's sum could overflow.
            if weight is None and self.reduce in ("sum", "mean", "gcn") and x.element_size() >= 4:
                out: Tensor = self.partition._sum(self.graph, x, self.reduce)
                return out
            x = self.partition.exchange(x)
        if weight is None and isinstance(self.reduce, str) and self.reduce in REDUCTIONS:
            return operators.aggregate(self.graph, x, None, self.reduce)  # Nothing left to check.
        return aggregate(self.graph, x, self.reduce, weight)


def unweighted(
    layer: Any, edge_index: Adjacency, x_src: Tensor, x_dst: Tensor | None, size: Size
) -> Propagation:
    """For a layer with no `edge_weight`. PyG still weighs by the values of a torch matrix."""
    edges = edges_between(layer, edge_index, x_src, x_dst, size)
    weighs = edges.values is not None and layer.fuse and not isinstance(edge_index, SparseTensor)
    weight = edges.values if weighs else None
    return Propagation(
        edges.graph, layer._fused_reduction(), weight, None, partition_of(edge_index)
    )


def weighted(layer: Any, edge_index: Adjacency, edges: Edges, weight: Tensor | None) -> Propagation:
    """For a layer with an `edge_weight`, which PyG's product with a matrix ignores."""
    if is_matrix(edge_index) and (layer.fuse or weight is None):
        return Propagation(edges.graph, layer._fused_reduction(), edges.values)
    flat, dtype = (None, None) if weight is None else (weight.reshape(-1), weight.dtype)
    return Propagation(edges.graph, layer._fused_reduction(), flat, dtype, partition_of(edge_index))
