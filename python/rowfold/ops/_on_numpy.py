"""The operators for NumPy arrays. `rowfold._torch.functions` has the same for tensors."""

from typing import Any

from rowfold._native import attention_calls, calls, points
from rowfold._native.arrays import NUMPY, Array
from rowfold._native.attention_calls import Inputs, Options, Outputs
from rowfold.graph import Graph


def needs_grad(*arrays: Array | None) -> bool:
    return False


def prepare_out(out: Array, x: Array, weight: Array | None) -> bool:
    if not out.flags.writeable:
        raise ValueError("out must be writable, got a read-only array")
    return False


def aggregate(g: Graph, x: Array, weight: Array | None, reduce: str) -> Array:
    return calls.aggregate(NUMPY, g._plan(), x, weight, reduce)


def statistics(g: Graph, x: Array, weight: Array | None, names: tuple[str, ...]) -> Array:
    return calls.statistics(NUMPY, g._plan(), x, weight, names)[0]


def quantize(x: Array) -> tuple[Array, Array]:
    return calls.quantize(NUMPY, x)


def aggregate_quantized(
    g: Graph, values: Array, scales: Array, weight: Array | None, reduce: str
) -> Array:
    return calls.aggregate_quantized(NUMPY, g._plan(), values, scales, weight, reduce)


def aggregate_relu(g: Graph, x: Array, features: Array, projection: Array | None) -> Array:
    return calls.aggregate_relu(NUMPY, g._plan(), (x, features, projection))


def edge_dot(g: Graph, x_src: Array, x_dst: Array) -> Array:
    return calls.edge_dot(NUMPY, g._plan(), x_src, x_dst, False)


def attention(g: Graph, options: Options, inputs: Inputs, return_weights: bool) -> Outputs:
    return attention_calls.forward(NUMPY, g._plan(), options, inputs, return_weights)


def aggregate_linear(
    g: Graph, x: Array, edge_weight: Array | None, weight: Array, bias: Array | None, reduce: str
) -> Array:
    plan = g._plan()
    may_overflow = NUMPY.dtype(x) == "float16"  # In the product, where the result would not.
    if not may_overflow and calls.multiplies_first(
        g.num_src, g.num_dst, g.num_edges, *weight.shape
    ):
        out = calls.aggregate(NUMPY, plan, _product(x, weight), edge_weight, reduce)
    elif calls.fits_dense_kernel(NUMPY.dtype(x), *weight.shape):
        return calls.aggregate_linear(NUMPY, plan, x, edge_weight, weight, bias, reduce)[0]
    else:
        out = _product(calls.aggregate(NUMPY, plan, x, edge_weight, reduce), weight)
    if bias is not None:
        out += bias
    return out


def _product(tall: Array, weight: Array) -> Array:
    dtype = NUMPY.dtype(tall)
    if calls.fits_dense_kernel(dtype, *weight.shape):
        return calls.multiply(NUMPY, tall, weight)
    if dtype == "float16":  # NumPy has no BLAS for it.
        return NUMPY.cast(_product(*(NUMPY.cast(a, "float32") for a in (tall, weight))), dtype)
    return tall @ weight


def search(*arguments: Any) -> Array:
    return points.search(*arguments, threads=NUMPY.context())  # type: ignore[misc]


def farthest(x: Array, batch: Array | None, ratios: list[float], seed: Array | None) -> Array:
    return points.farthest(x, batch, ratios, seed, NUMPY.context())
