"""Aggregation and per-edge dot products."""

from collections.abc import Sequence
from typing import Any, cast, overload

from rowfold._native import calls
from rowfold._native.arguments import check, scalars
from rowfold._native.arrays import FLOATS, Array, Arrays, ArrayT
from rowfold.graph import Graph, check_graph
from rowfold.ops._dispatch import operators_for
from rowfold.ops.quantized import Quantized


@overload
def aggregate(
    g: Graph,
    x: ArrayT,
    reduce: str | Sequence[str] = ...,
    edge_weight: ArrayT | None = ...,
    out: ArrayT | None = ...,
) -> ArrayT: ...
@overload
def aggregate(
    g: Graph,
    x: Quantized,
    reduce: str | Sequence[str] = ...,
    edge_weight: Array | None = ...,
    out: Array | None = ...,
) -> Array: ...
def aggregate(
    g: Graph,
    x: Array,
    reduce: str | Sequence[str] = "sum",
    edge_weight: Array | None = None,
    out: Array | None = None,
) -> Array:
    """For each target, reduce the rows of `x` at its sources: `[num_src, ...] -> [num_dst, ...]`.

    Args:
        x: An array, or the int8 rows that `quantize` gives. Those count as float32.
        reduce: "sum", "mean" (divides by the number of edges), "min", "max", "var", "std", or
            "gcn": the sum scaled by in-degree^-1/2 at both ends, which on `g.with_self_loops()` is
            GCN's rule. A list of R of them, other than "gcn", takes one pass over the edges and
            gives `[num_dst, R, ...]`.
        edge_weight: `[E]`, or `[E, H]` with `x` of `[N, H, D]`; multiplies each message. In `x`'s
            dtype, or float32 where that is a half type. "gcn" takes none.
        out: Receives the result. It refuses autograd, and may not overlap an input.

    A target with no edges gets 0. Min and max propagate NaN, and give the gradient to the first
    tied edge. As in PyG, "var" divides by the number of edges, and "std" is 0 where the variance is
    at most 1e-5.
    """
    check_graph(g)
    names = _names(reduce)
    if isinstance(x, Quantized):
        arrays, x, edge_weight = _for_quantized(x, edge_weight, names)
        dtype = "float32"
    else:
        arrays = check("x", x, FLOATS)
        dtype = arrays.dtype(x)
    weight = scalars("edge_weight", edge_weight, dtype, arrays)
    if out is None:
        return _aggregate(arrays, g, x, weight, reduce, names)

    check("out", out, (dtype,), arrays)
    shape = [g.num_dst, *([] if isinstance(reduce, str) else [len(names)]), *x.shape[1:]]
    if list(out.shape) != shape:
        raise ValueError(f"out must have shape {shape}, got shape {list(out.shape)}")
    parts = (x.values, x.scales) if isinstance(x, Quantized) else (x,)
    if operators_for(arrays).prepare_out(out, parts[0], weight):
        return out.copy_(_aggregate(arrays, g, x, weight, reduce, names))
    arrays = arrays.for_device_of(out)
    # The kernel checks too, but it may be handed a copy of either array.
    for name, array in (*(("x", part) for part in parts), ("edge_weight", edge_weight)):
        if array is not None and calls.may_overlap(arrays, out, array):
            raise ValueError(f"out must not overlap {name}, got shared memory")
    if names or not arrays.has_dense_rows(out):
        out[...] = _aggregate(arrays, g, x, weight, reduce, names)
        return out
    call: Any = calls.aggregate_quantized if isinstance(x, Quantized) else calls.aggregate
    call(arrays, g._plan(), *parts, weight, reduce, out=out)
    arrays.mark_written(out)
    return out


def _names(reduce: object) -> tuple[str, ...]:
    """The statistics that `reduce` asks for; none if it is a reduction with a kernel of its own."""
    if isinstance(reduce, str) and reduce in calls.REDUCTIONS:
        return ()
    names = tuple(reduce) if isinstance(reduce, list | tuple) else (reduce,)
    known = [name for name in names if isinstance(name, str) and name in calls.STATISTICS]
    if not names or len(set(known)) != len(names):
        raise ValueError(
            f"reduce must be one of {', '.join(calls.STATISTICS)}, gcn, or a list of different "
            f"ones without gcn, got {reduce!r}"
        )
    return tuple(known)


def _for_quantized(
    x: Quantized, weight: Array | None, names: tuple[str, ...]
) -> tuple[Arrays, Array, Array | None]:
    """The library, the features and the weights. Statistics and gradients have no int8 kernel."""
    arrays = check("x", x.values, ("int8",))
    if weight is not None:
        check("edge_weight", weight, FLOATS, arrays)
        weight = arrays.cast(weight, "float32")
    widens = names or operators_for(arrays).needs_grad(weight, x.scales)
    return arrays, x.dequantize() if widens else x, weight


def _aggregate(
    arrays: Arrays, g: Graph, x: Array, weight: Array | None, reduce: Any, names: tuple[str, ...]
) -> Array:
    operators = operators_for(arrays)
    if isinstance(x, Quantized):
        return operators.aggregate_quantized(g, x.values, x.scales, weight, reduce)
    if not names:
        return operators.aggregate(g, x, weight, reduce)
    out = operators.statistics(g, x, weight, names)
    return out.squeeze(1) if isinstance(reduce, str) else out


def aggregate_relu(
    g: Graph, x: ArrayT, edge_feat: ArrayT, edge_projection: ArrayT | None = None
) -> ArrayT:
    """GINE's aggregation: for each target, the sum over its edges of `relu(x[source] + edge_feat)`.

    `x` is `[num_src, F]` and `edge_feat` is `[E, F]`. With `edge_projection` of `[F, K]`,
    `edge_feat` is `[E, K]`, and is projected inside the kernel; a bias can be added to `x` instead.
    Neither pass stores a message.
    """
    check_graph(g)
    arrays = check("x", x, FLOATS)
    check("edge_feat", edge_feat, (arrays.dtype(x),), arrays)
    projection = scalars("edge_projection", edge_projection, arrays.dtype(x), arrays)
    if projection is not None:
        if list(projection.shape) != (shape := [x.shape[-1], edge_feat.shape[-1]]):
            raise ValueError(
                f"edge_projection must have shape {shape}, got shape {list(projection.shape)}"
            )
        projection = projection.T
    return cast(ArrayT, operators_for(arrays).aggregate_relu(g, x, edge_feat, projection))


def edge_dot(g: Graph, x_src: ArrayT, x_dst: ArrayT) -> ArrayT:
    """For each edge, the dot product of its ends over the last dimension.

    `[N, D]` features give `[E]`, and `[N, H, D]` give `[E, H]`.
    """
    check_graph(g)
    arrays = check("x_src", x_src, FLOATS)
    dtype = arrays.dtype(x_src)
    check("x_dst", x_dst, (dtype,), arrays)
    return cast(ArrayT, arrays.cast(operators_for(arrays).edge_dot(g, x_src, x_dst), dtype))
