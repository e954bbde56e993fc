"""The graph convolution of Kipf and Welling."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter

from rowfold._native.torch_operators import needs_grad
from rowfold._torch import dense
from rowfold._torch.arithmetic import add_into
from rowfold.dgl._errors import error
from rowfold.dgl._layer import DegreeCheckedLayer, Features, fused, projects_first
from rowfold.dgl._operands import by_node, check_rows, weighted
from rowfold.dgl._structure import Structure, structure_of

# With this many feature values for each edge, as in a sampled block, making a weight for each edge
# moves fewer bytes than scaling the features does.
_VALUES_PER_EDGE = 8


class GraphConv(DegreeCheckedLayer):
    """`dgl.nn.GraphConv`. It adds no self-loops, and its degrees ignore `edge_weight`."""

    def __init__(
        self,
        in_feats: int,
        out_feats: int,
        norm: str = "both",
        weight: bool = True,
        bias: bool = True,
        activation: Callable[[Tensor], Tensor] | None = None,
        allow_zero_in_degree: bool = False,
    ) -> None:
        super().__init__()
        if norm not in ("none", "both", "right", "left"):
            raise error(f"norm must be one of none, both, right, left, got {norm!r}")
        self._in_feats, self._out_feats, self._norm = in_feats, out_feats, norm
        self._allow_zero_in_degree = allow_zero_in_degree
        self.weight = Parameter(torch.empty(in_feats, out_feats)) if weight else None
        self.bias = Parameter(torch.empty(out_feats)) if bias else None
        self.reset_parameters()
        self._activation = activation

    def reset_parameters(self) -> None:
        if self.weight is not None:
            torch.nn.init.xavier_uniform_(self.weight)
        if self.bias is not None:
            torch.nn.init.zeros_(self.bias)

    @fused
    def forward(
        self,
        graph: Any,
        feat: Features,
        weight: Tensor | None = None,
        edge_weight: Tensor | None = None,
    ) -> Any:
        structure, x = structure_of(graph), feat[0] if isinstance(feat, tuple) else feat
        self._check_degrees(structure)
        check_rows(structure, "feat", x, "u")
        if edge_weight is not None:
            check_rows(structure, "edge_weight", edge_weight, "e")
        if weight is None:
            weight = self.weight
        elif self.weight is not None:
            raise error("an external weight needs a layer that was made with weight=False")

        if projects_first(structure.graph, x, self._in_feats > self._out_feats, edge_weight):
            if self._norm in ("left", "both") and needs_grad(weight):
                x = dense.private(x)  # DGL saves the scaled features, and not these.
            out = self._propagate(structure, _times(x, weight), edge_weight)
        else:
            out = _times(self._propagate(structure, x, edge_weight), weight)
        out = add_into(out, self.bias)
        return out if self._activation is None else self._activation(out)

    def _propagate(self, structure: Structure, x: Tensor, edge_weight: Tensor | None) -> Tensor:
        graph, norm = structure.graph, self._norm
        if norm in ("none", "right"):
            return weighted(graph, x, edge_weight, "sum" if norm == "none" else "mean")
        if edge_weight is None and not torch.compiler.is_compiling():
            # The kernel's own normalisation takes the in-degree at both ends.
            if norm == "both" and structure.is_balanced():
                return weighted(graph, x, None, "gcn")
            if graph.num_edges * _VALUES_PER_EDGE <= x.numel():
                return weighted(graph, x, structure.edge_scale(norm, x.dtype), "sum")
        x = x * by_node(structure.scale("u", -0.5 if norm == "both" else -1, x.dtype), x)
        out = weighted(graph, x, edge_weight, "sum")
        if norm == "left":
            return out
        return out.mul_(by_node(structure.scale("v", -0.5, out.dtype), out))

    def extra_repr(self) -> str:
        summary = f"in={self._in_feats}, out={self._out_feats}, normalization={self._norm}"
        if "_activation" in vars(self):  # A module is listed among the children.
            summary += f", activation={self._activation}"
        return summary


def _times(x: Tensor, weight: Tensor | None) -> Tensor:
    if weight is None:
        return x
    return dense.project(x, [(weight.T, None)])[0] if weight.dim() == 2 else x @ weight
