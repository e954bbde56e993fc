"""An aggregation and a linear map, as one operation."""

from typing import cast

from rowfold._native import calls
from rowfold._native.arguments import check, scalars
from rowfold._native.arrays import FLOATS, Array, ArrayT
from rowfold.graph import Graph, check_graph
from rowfold.ops._dispatch import operators_for


def aggregate_linear(
    g: Graph,
    x: ArrayT,
    weight: ArrayT,
    bias: ArrayT | None = None,
    reduce: str = "sum",
    edge_weight: ArrayT | None = None,
) -> ArrayT:
    """`aggregate(g, x, reduce, edge_weight) @ weight + bias`, in whichever order is cheaper.

    Args:
        x: `[num_src, K]`.
        weight: `[K, M]`. For a `torch.nn.Linear`, that is `linear.weight.T`.
        bias: `[M]`, or `[num_dst, M]` for a term that differs between targets.
        reduce: "sum", "mean" or "gcn".
        edge_weight: `[E]`.

    Where it aggregates first, in float32 on the CPU, it multiplies each few rows while they are in
    cache. The aggregate is then stored only if `weight` needs a gradient.
    """
    check_graph(g)
    arrays = check("x", x, FLOATS)
    dtype = arrays.dtype(x)
    check("weight", weight, (dtype,), arrays)
    if bias is not None:
        check("bias", bias, (dtype,), arrays)
    edge_weight = scalars("edge_weight", edge_weight, dtype, arrays)
    if reduce not in calls.LINEAR:
        *others, last = calls.LINEAR
        raise ValueError(f"reduce must be {', '.join(others)} or {last}, got {reduce!r}")
    _check_shapes(g, x, weight, bias)
    out = operators_for(arrays).aggregate_linear(g, x, edge_weight, weight, bias, reduce)
    return cast(ArrayT, out)


def _check_shapes(g: Graph, x: Array, weight: Array, bias: Array | None) -> None:
    if x.ndim != 2 or x.shape[0] != g.num_src:
        raise ValueError(f"x must have shape [{g.num_src}, K], got shape {list(x.shape)}")
    if weight.ndim != 2 or weight.shape[0] != x.shape[1]:
        raise ValueError(
            f"weight must have shape [{x.shape[1]}, M], a row for each column of x, "
            f"got shape {list(weight.shape)}"
        )
    shapes = [weight.shape[1]], [g.num_dst, weight.shape[1]]
    if bias is not None and list(bias.shape) != shapes[min(bias.ndim, 2) - 1]:
        raise ValueError(
            f"bias must have shape {shapes[0]} or {shapes[1]}, got shape {list(bias.shape)}"
        )
