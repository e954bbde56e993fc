"""Aggregation, and the GCN cell that is built on it."""

from typing import Any

import mindspore as ms  # type: ignore[import-not-found]

from rowfold._native.calls import REDUCTIONS, SELECTING
from rowfold.mindspore._native import (
    ABSENT,
    Tensor,
    check_floats,
    check_graph_tensor,
    num_targets,
    operator,
    scalars,
)

_CODES = {name: reduce.value for name, reduce in REDUCTIONS.items()}
_NAMES = tuple(_CODES)
_LISTED = ", ".join(_NAMES)

# Inputs: graph, options, x, edge_weight, and for these two the winners and the result's gradient.
# They are apart so that graph mode can drop the one whose result nothing needs.
_x_gradient = operator(
    "aggregate_backward", lambda *shapes: (shapes[2], [0]), lambda *dtypes: (dtypes[2], ms.bool_)
)
_weight_gradient = operator(
    "aggregate_backward", lambda *shapes: ([0], shapes[3]), lambda *dtypes: (ms.bool_, dtypes[3])
)


def _gradients(
    graph: Tensor, options: Tensor, x: Tensor, weight: Tensor, results: Any, grads: Any
) -> Any:
    grad_x = _x_gradient(graph, options, x, weight, results[1], grads[0])[0]
    grad_weight = weight
    if weight.dtype != ms.bool_:
        grad_weight = _weight_gradient(graph, options, x, weight, results[1], grads[0])[1]
    return ms.ops.zeros_like(graph), ms.ops.zeros_like(options), grad_x, grad_weight


def _out_shape(shapes: Any) -> list[int]:
    return [num_targets(shapes[0]), *shapes[2][1:]]


_linear = operator(
    "aggregate",
    lambda *shapes: (_out_shape(shapes), [0]),
    lambda *dtypes: (dtypes[2], ms.bool_),
    _gradients,
)
_extremum = operator(
    "aggregate",
    lambda *shapes: (_out_shape(shapes), _out_shape(shapes)),
    lambda *dtypes: (dtypes[2], ms.int32),
    _gradients,
)


def aggregate(
    graph: Tensor, x: Tensor, reduce: str = "sum", edge_weight: Tensor | None = None
) -> Tensor:
    """`rowfold.aggregate` for a `graph_tensor`, with "sum", "mean", "min", "max" or "gcn"."""
    check_graph_tensor(graph)
    check_floats("x", x)
    if reduce not in _NAMES:
        raise ValueError(f"reduce must be one of {_LISTED}, got {reduce}")
    options = ms.Tensor([_CODES[reduce], 0], ms.float64)
    weight = scalars("edge_weight", edge_weight)
    if reduce in SELECTING:
        return _extremum(graph, options, x, weight)[0]
    return _linear(graph, options, x, weight)[0]


def _gcn_sum(graph: Tensor, x: Tensor, add_self_loops: bool) -> Tensor:
    # The cell keeps no tensor of options, since `to_float` would round it.
    return _linear(graph, ms.Tensor([_CODES["gcn"], int(add_self_loops)], ms.float64), x, ABSENT)[0]


class GCNConv(ms.nn.Cell):
    """Kipf and Welling's layer on an unweighted graph, with the parameters of PyG's `GCNConv`."""

    def __init__(
        self, in_channels: int, out_channels: int, add_self_loops: bool = True, bias: bool = True
    ) -> None:
        super().__init__()
        self.lin = ms.nn.Dense(in_channels, out_channels, "xavier_uniform", has_bias=False)
        self.bias = ms.Parameter(ms.ops.zeros(out_channels, ms.float32), "bias") if bias else None
        self.add_self_loops = add_self_loops
        self.projects_first = out_channels <= in_channels  # Gather the narrower rows.

    def construct(self, x: Tensor, graph: Tensor) -> Tensor:
        check_graph_tensor(graph)
        check_floats("x", x)
        if self.projects_first:
            out = _gcn_sum(graph, self.lin(x), self.add_self_loops)
        else:
            out = self.lin(_gcn_sum(graph, x, self.add_self_loops))
        return out if self.bias is None else out + self.bias
