"""The three kinds of attention. `rowfold.gat` describes them; per-edge tensors are [E, H]."""

import math
from typing import Any

import mindspore as ms  # type: ignore[import-not-found]

from rowfold._native.mindspore import SCORES
from rowfold.mindspore._native import (
    ABSENT,
    Tensor,
    check_floats,
    check_graph_tensor,
    num_targets,
    operator,
    scalars,
)

_GAT, _GATV2, _DOT = (SCORES[name] for name in ("gat", "gatv2", "dot"))

# Inputs: graph, options, seed, then the six that have gradients.
_DIFFERENTIABLE = slice(3, 9)
_backward = operator(
    "attention_backward",
    lambda *shapes: shapes[_DIFFERENTIABLE],
    lambda *dtypes: dtypes[_DIFFERENTIABLE],
)


def _gradients(
    graph: Tensor,
    options: Tensor,
    seed: Tensor,
    src: Tensor,
    dst: Tensor,
    value: Tensor,
    att: Tensor,
    score: Tensor,
    weight: Tensor,
    results: Any,
    grads: Any,
) -> Any:
    inputs = (graph, options, seed, src, dst, value, att, score, weight)
    fixed = (ms.ops.zeros_like(graph), ms.ops.zeros_like(options), ms.ops.zeros_like(seed))
    return fixed + _backward(*inputs, results[0], results[1], grads[0])


def _forward(values: int) -> Any:
    """The operator whose result is like its input number `values`."""

    def shapes(*given: Any) -> Any:
        rows, (heads, size) = num_targets(given[0]), given[values][1:]
        return [rows, heads, size], [rows, heads, 2]

    def dtypes(*given: Any) -> Any:
        is_double = given[values] in (ms.float64, ms.dtype.TensorType(ms.float64))
        return given[values], ms.float64 if is_double else ms.float32

    return operator("attention", shapes, dtypes, _gradients)


_of_sources = _forward(3)
_of_values = _forward(5)


def gat(
    graph: Tensor,
    src_score: Tensor,
    dst_score: Tensor,
    value: Tensor,
    negative_slope: float = 0.2,
    dropout: float = 0.0,
    edge_score: Tensor | None = None,
    edge_weight: Tensor | None = None,
) -> Tensor:
    """`rowfold.gat`: scores are `[N, H]`, and `value` is `[num_src, H, D]`."""
    _check_heads("value", value)
    src, dst = scalars("src_score", src_score), scalars("dst_score", dst_score)
    start = _start(graph, _GAT, negative_slope, 1.0, dropout)
    per_edge = _per_edge(edge_score, edge_weight)
    return _of_values(*start, src, dst, value, ABSENT, *per_edge)[0]


def gatv2(
    graph: Tensor,
    x_src: Tensor,
    x_dst: Tensor,
    att: Tensor,
    negative_slope: float = 0.2,
    dropout: float = 0.0,
    edge_score: Tensor | None = None,
    edge_weight: Tensor | None = None,
) -> Tensor:
    """`rowfold.gatv2`: `x_src` and `x_dst` are `[N, H, D]`, and `att` is `[H, D]`."""
    _check_heads("x_src", x_src)
    _check_heads("x_dst", x_dst)
    start = _start(graph, _GATV2, negative_slope, 1.0, dropout)
    per_edge = _per_edge(edge_score, edge_weight)
    return _of_sources(*start, x_src, x_dst, ABSENT, scalars("att", att), *per_edge)[0]


def dot_attention(
    graph: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    scale: float | None = None,
    dropout: float = 0.0,
    edge_score: Tensor | None = None,
    edge_weight: Tensor | None = None,
) -> Tensor:
    """`rowfold.dot_attention`: all three are `[N, H, D]`, and `query` belongs to the targets."""
    _check_heads("query", query)
    _check_heads("key", key)
    _check_heads("value", value)
    if scale is None:
        scale = math.pow(max(key.shape[2], 1), -0.5)  # Graph mode would round `**` to float32.
    start = _start(graph, _DOT, 0.0, scale, dropout)
    per_edge = _per_edge(edge_score, edge_weight)
    return _of_values(*start, key, query, value, ABSENT, *per_edge)[0]


def _check_heads(name: str, tensor: Tensor) -> None:
    check_floats(name, tensor)
    if tensor.ndim != 3:
        raise ValueError(f"{name} must have shape [N, H, D], got shape {tensor.shape}")


def _start(graph: Tensor, score: int, negative_slope: float, scale: float, dropout: float) -> Any:
    """The graph, the options and the seed."""
    check_graph_tensor(graph)
    seed = ms.ops.randint(0, 2**31 - 1, (1,), dtype=ms.int64) if dropout > 0 else ABSENT
    return graph, ms.Tensor([score, negative_slope, scale, dropout], ms.float64), seed


def _per_edge(edge_score: Tensor | None, edge_weight: Tensor | None) -> Any:
    return scalars("edge_score", edge_score), scalars("edge_weight", edge_weight)
