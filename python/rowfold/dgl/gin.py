"""The graph isomorphism layer of Xu et al."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from rowfold._torch.arithmetic import add_own
from rowfold.dgl._layer import Features, Layer, ends, fused, project
from rowfold.dgl._operands import check_rows, weighted
from rowfold.dgl._structure import structure_of


class GINConv(Layer):
    """`dgl.nn.GINConv`."""

    eps: Tensor

    def __init__(
        self,
        apply_func: Callable[[Tensor], Tensor] | None = None,
        aggregator_type: str = "sum",
        init_eps: float = 0,
        learn_eps: bool = False,
        activation: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        super().__init__()
        if aggregator_type not in ("sum", "max", "mean"):
            raise KeyError(f"aggregator_type must be sum, max or mean, got {aggregator_type!r}")
        self.apply_func = apply_func
        self._aggregator_type = aggregator_type
        self.activation = activation
        eps = torch.tensor([float(init_eps)])
        if learn_eps:
            self.eps = torch.nn.Parameter(eps)
        else:
            self.register_buffer("eps", eps)

    @fused
    def forward(self, graph: Any, feat: Features, edge_weight: Tensor | None = None) -> Any:
        structure = structure_of(graph)
        x_src, x_dst = ends(graph, structure, feat)
        if edge_weight is not None:
            check_rows(structure, "edge_weight", edge_weight, "e")
        out = weighted(structure.graph, x_src, edge_weight, self._aggregator_type)
        out = add_own(out, x_dst, self.eps)
        if self.apply_func is not None:
            out = project(out, self.apply_func)[0]
        return out if self.activation is None else self.activation(out)
