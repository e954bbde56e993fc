"""Each native operation with its outputs allocated, for either array library. No autograd here."""

from collections.abc import Sequence

from rowfold import _core
from rowfold._native.arrays import NUMPY, Array, Arrays, accumulator_of
from rowfold._native.plans import Plan

Csr = tuple[Array, Array, Array, int]  # Offsets, columns, values, and the number of columns.

REDUCTIONS = {reduce.name: reduce for reduce in _core.Reduce}
# These pick one message, and keep its winner. The others are linear, and have a transpose.
SELECTING = ("min", "max")
LINEAR = tuple(name for name in REDUCTIONS if name not in SELECTING)
STATISTICS = {statistic.name: statistic for statistic in _core.Statistic}
# Gathering a number takes about as long as this many of a dense product's multiply-adds.
_GATHER_COST = 12
# The dense kernel keeps the weights in a core's cache.
_MOST_WEIGHTS = 128 << 10


def aggregate(
    arrays: Arrays,
    plan: Plan,
    x: Array,
    weight: Array | None,
    reduce: str,
    *,
    transposed: bool = False,
    out: Array | None = None,
    winner: Array | None = None,
) -> Array:
    if out is None:
        rows = plan.num_src if transposed else plan.num_dst
        out = arrays.empty((rows, *x.shape[1:]), arrays.dtype(x))
    _core.aggregate(
        plan,
        REDUCTIONS[reduce],
        transposed,
        arrays.rows_in(x),
        arrays.flat_in(weight),
        arrays.out(out),
        arrays.out(winner),
        arrays.context(),
    )
    return out


def quantize(arrays: Arrays, x: Array) -> tuple[Array, Array]:
    values, scales = arrays.empty(x.shape, "int8"), arrays.empty(x.shape[:1], "float32")
    _core.quantize(arrays.rows_in(x), arrays.out(values), arrays.out(scales), arrays.context())
    return values, scales


def aggregate_quantized(
    arrays: Arrays,
    plan: Plan,
    values: Array,
    scales: Array,
    weight: Array | None,
    reduce: str,
    *,
    out: Array | None = None,
) -> Array:
    if out is None:
        out = arrays.empty((plan.num_dst, *values.shape[1:]), "float32")
    given = arrays.rows_in(values), arrays.flat_in(scales), arrays.flat_in(weight)
    _core.aggregate_quantized(plan, REDUCTIONS[reduce], *given, arrays.out(out), arrays.context())
    return out


def multiplies_first(num_src: int, num_dst: int, edges: int, depth: int, columns: int) -> bool:
    """Whether A (X W) is cheaper than (A X) W, for W of `[depth, columns]`."""
    gather = _GATHER_COST * (edges + num_dst)
    return bool(columns * (gather + num_src * depth) < depth * (gather + num_dst * columns))


def fits_dense_kernel(dtype: str, depth: int, columns: int) -> bool:
    return dtype == "float32" and depth * columns <= _MOST_WEIGHTS


def multiply(
    arrays: Arrays,
    tall: Array,
    small: Array,
    start: Array | None = None,
    out: Array | None = None,
    *,
    rectifies: bool = False,
    skips_zeros: bool = False,
) -> Array:
    """`start + tall @ small`, in float32. `start` may be `out`. See src/core/dense.h."""
    if out is None:
        out = arrays.empty((tall.shape[0], small.shape[1]), "float32")
    is_turned = not arrays.is_contiguous(small)
    small = small.T if is_turned else small
    given = arrays.rows_in(tall), arrays.rows_in(small), arrays.rows_in(start)
    _core.multiply(*given, arrays.out(out), is_turned, rectifies, skips_zeros, arrays.context())
    return out


def multiply_transposed(
    arrays: Arrays, left: Array, right: Array, out: Array, skips_zeros: bool = False
) -> Array:
    given = arrays.rows_in(left), arrays.rows_in(right)
    _core.multiply_transposed(*given, arrays.out(out), skips_zeros, arrays.context())
    return out


def multiply_groups(arrays: Arrays, factors: Sequence[Array], sizes: Array, result: int) -> None:
    """`factors` are x, the weights and y of src/core/dense.h. Number `result` is written."""
    given = [*map(arrays.flat_in, (*factors, sizes))]
    _core.multiply_groups(given[0], given[1], given[2], given[3], result, arrays.context())


def dropout(arrays: Arrays, x: Array, chance: float, seed: Array, out: Array) -> Array:
    given = arrays.flat_in(arrays.contiguous(x).reshape(-1)), chance, arrays.flat_in(seed)
    _core.dropout(*given, arrays.export(out.reshape(-1)), arrays.context())
    return out


def aggregate_linear(
    arrays: Arrays,
    plan: Plan,
    x: Array,
    edge_weight: Array | None,
    weight: Array,
    bias: Array | None,
    reduce: str,
    transposed: bool = False,
    keep: bool = False,
) -> tuple[Array, Array | None]:
    """The result and, with `keep`, the aggregate."""
    rows = plan.num_src if transposed else plan.num_dst
    out = arrays.empty((rows, weight.shape[1]), "float32")
    aggregated = arrays.empty((rows, x.shape[1]), "float32") if keep else None
    start = arrays.flat_in(bias) if bias is None or bias.ndim == 1 else arrays.rows_in(bias)
    _core.aggregate_linear(
        plan,
        REDUCTIONS[reduce],
        transposed,
        arrays.rows_in(x),
        arrays.flat_in(edge_weight),
        arrays.rows_in(weight),
        start,
        arrays.out(out),
        arrays.out(aggregated),
        arrays.context(),
    )
    return out, aggregated


def extremum_backward(
    arrays: Arrays,
    plan: Plan,
    grad: Array,
    winner: Array,
    weight: Array | None,
    x: Array | None,
    need_x: bool,
) -> tuple[Array | None, Array | None]:
    """The gradients of x, if `need_x`, and of the weights, if `x` is given."""
    grad_x = grad_weight = None
    if need_x:
        grad_x = arrays.empty((plan.num_src, *grad.shape[1:]), arrays.dtype(grad))
    if x is not None and weight is not None:
        grad_weight = arrays.empty(weight.shape, arrays.dtype(weight))
    _core.extremum_backward(
        plan,
        arrays.rows_in(grad),
        arrays.flat_in(winner),
        arrays.flat_in(weight),
        arrays.rows_in(x),
        arrays.out(grad_x),
        arrays.out(grad_weight),
        arrays.context(),
    )
    return grad_x, grad_weight


def edge_dot(arrays: Arrays, plan: Plan, x_src: Array, x_dst: Array, mean: bool) -> Array:
    out = arrays.empty((plan.num_edges, *x_src.shape[1:-1]), accumulator_of(arrays.dtype(x_src)))
    _core.edge_dot(
        plan, mean, arrays.rows_in(x_src), arrays.rows_in(x_dst), arrays.out(out), arrays.context()
    )
    return out


def statistics_layouts(
    shape: Sequence[int], dtype: str, rows: int, names: Sequence[str], keep: bool
) -> list[tuple[tuple[int, ...], str] | None]:
    """The shapes and dtypes of the result and, with `keep`, of the moments and winners."""
    pair = (2, rows, *shape[1:])
    return [
        ((rows, len(names), *shape[1:]), dtype),
        (pair, accumulator_of(dtype)) if keep and ("var" in names or "std" in names) else None,
        (pair, "int32") if keep and ("min" in names or "max" in names) else None,
    ]


def statistics(
    arrays: Arrays,
    plan: Plan,
    x: Array,
    weight: Array | None,
    names: Sequence[str],
    keep: bool = False,
) -> list[Array]:
    layouts = statistics_layouts(x.shape, arrays.dtype(x), plan.num_dst, names, keep)
    out, moments, winners = (None if each is None else arrays.empty(*each) for each in layouts)
    _core.statistics(
        plan,
        [STATISTICS[name] for name in names],
        arrays.rows_in(x),
        arrays.flat_in(weight),
        arrays.out(out),
        arrays.out(moments),
        arrays.out(winners),
        arrays.context(),
    )
    return [out, moments, winners]


def aggregate_relu(arrays: Arrays, plan: Plan, inputs: Sequence[Array]) -> Array:
    """`inputs` are x, the edge features, and their `[K, F]` projection or None."""
    out = arrays.empty((plan.num_dst, *inputs[0].shape[1:]), arrays.dtype(inputs[0]))
    x, features, projection = map(arrays.rows_in, inputs)
    _core.aggregate_relu(plan, x, features, projection, arrays.out(out), arrays.context())
    return out


def aggregate_relu_backward(
    arrays: Arrays, plan: Plan, inputs: Sequence[Array], grad: Array, wanted: Sequence[bool]
) -> list[Array | None]:
    results = [
        arrays.empty(array.shape, arrays.dtype(array)) if want else None
        for array, want in zip(inputs, wanted, strict=True)
    ]
    given = [*map(arrays.rows_in, (*inputs, grad)), *map(arrays.out, results)]
    _core.aggregate_relu_backward(plan, *given, arrays.context())
    return results


def spgemm(a: Csr, b: Csr, max_entries: int) -> tuple[Array, Array, Array, bool]:
    """The bytes of the product's offsets, columns and values, and whether any value is 0."""
    return _core.spgemm(a, b, max_entries, NUMPY.context())


def gather_probe(arrays: Arrays, plan: Plan, table: Array, ahead: int) -> int:
    """Reads a row of `table` for each edge, prefetching `ahead` edges, and returns a checksum."""
    return _core.gather_probe(plan, arrays.export(table), ahead, arrays.context())


def may_overlap(arrays: Arrays, a: Array, b: Array) -> bool:
    is_known = arrays.is_addressable(a) and arrays.is_addressable(b)
    return is_known and _core.may_overlap(arrays.export(a), arrays.export(b))
