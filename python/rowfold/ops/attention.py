"""Fused graph attention. For an edge e from u to v, and for each head:

    logit  = score(u, v, e) + edge_score[e]
    weight = softmax(logit over v's edges) * dropout * edge_weight[e]
    out[v] = sum(weight * value[u])

Nothing is kept for an edge between the passes, unless `return_weights` asks for it. A target with
no edges, or whose logits are all -inf, gets 0.
"""

import math
import numbers
from typing import Any, cast

from rowfold._native.arguments import check, scalars
from rowfold._native.arrays import FLOATS, Array, ArrayT
from rowfold._native.attention_calls import Inputs, Options, Outputs
from rowfold.graph import Graph, check_graph
from rowfold.ops._dispatch import operators_for


# In `ArrayT | Any`, a type checker holds the caller to ArrayT, and lets a pair be unpacked.
def gat(
    g: Graph,
    src_score: ArrayT,
    dst_score: ArrayT,
    value: ArrayT,
    negative_slope: float = 0.2,
    dropout: float = 0.0,
    edge_score: ArrayT | None = None,
    edge_weight: ArrayT | None = None,
    return_weights: bool = False,
    edge_feat: ArrayT | None = None,
) -> ArrayT | Any:
    """GAT: the score is `leaky_relu(src_score[u] + dst_score[v] + edge_feat[e])`.

    Args:
        src_score: `[num_src, H]`.
        dst_score: `[num_dst, H]`.
        value: `[num_src, H, D]`.
        dropout: The chance that an edge's weight in one head is dropped. The mask follows
            `torch.manual_seed`, or `numpy.random.seed`.
        edge_score: `[E, H]` or `[E]`, added to the finished score; -inf masks an edge.
        edge_weight: `[E, H]` or `[E]`, applied after the softmax.
        return_weights: Also return the `[E, H]` weights, as applied to the values.
        edge_feat: `[E, H]` or `[E]`, added inside the leaky ReLU, as PyG's GATConv does.

    Returns:
        `[num_dst, H, D]`, or that and the weights.
    """
    call = _Call(g, "value", value)
    inputs = Inputs(
        call.scalars("src_score", src_score, required=True),
        call.scalars("dst_score", dst_score, required=True),
        value,
        edge_feat=call.per_edge("edge_feat", edge_feat),
    )
    options = Options("gat", negative_slope=_number("negative_slope", negative_slope))
    return call.finish(call.run(options, inputs, dropout, edge_score, edge_weight, return_weights))


def gatv2(
    g: Graph,
    x_src: ArrayT,
    x_dst: ArrayT,
    att: ArrayT,
    negative_slope: float = 0.2,
    dropout: float = 0.0,
    edge_score: ArrayT | None = None,
    edge_weight: ArrayT | None = None,
    return_weights: bool = False,
    edge_feat: ArrayT | None = None,
    edge_projection: ArrayT | None = None,
) -> ArrayT | Any:
    """GATv2: the score is `att . leaky_relu(x_src[u] + x_dst[v] + edge_feat[e])`.

    `x_src` is `[num_src, H, D]` and is also the value; `x_dst` is `[num_dst, H, D]`, `att` is
    `[H, D]` and `edge_feat` is `[E, H, D]`. With `edge_projection` of `[H, D, K]`, `edge_feat` is
    `[E, K]`, and is projected inside the kernel. The rest is as for `gat`.
    """
    call = _Call(g, "x_src", x_src)
    inputs = Inputs(
        x_src,
        call.features("x_dst", x_dst, required=True),
        att=call.scalars("att", att, required=True),
        edge_feat=call.features("edge_feat", edge_feat),
        edge_projection=call.projection(edge_projection, edge_feat),
    )
    options = Options("gatv2", negative_slope=_number("negative_slope", negative_slope))
    return call.finish(call.run(options, inputs, dropout, edge_score, edge_weight, return_weights))


def dot_attention(
    g: Graph,
    query: ArrayT,
    key: ArrayT,
    value: ArrayT,
    scale: float | None = None,
    dropout: float = 0.0,
    edge_score: ArrayT | None = None,
    edge_weight: ArrayT | None = None,
    return_weights: bool = False,
    edge_feat: ArrayT | None = None,
    edge_projection: ArrayT | None = None,
) -> ArrayT | Any:
    """The graph transformer: the score is `scale * query[v] . (key[u] + edge_feat[e])`.

    `query` is `[num_dst, H, D]`, `key` is `[num_src, H, D]` and `value` is `[num_src, H, V]`.
    `scale` defaults to `D ** -0.5`. `edge_feat` is `[E, H, D]` and is added to the value too, so it
    needs `V == D`. With `edge_projection` of `[H, D, K]`, `edge_feat` is `[E, K]`, and its
    projection is never formed. The rest is as for `gat`.
    """
    call = _Call(g, "value", value)
    call.features("query", query, required=True)
    call.features("key", key, required=True)
    call.features("edge_feat", edge_feat)
    projection = call.projection(edge_projection, edge_feat)
    if scale is None:
        scale = 1 / math.sqrt(max(key.shape[-1], 1))

    # q . (W e) = (W^T q) . e, and sum(weight * W e) = W sum(weight * e): W moves to the nodes.
    edge_query = None
    if edge_feat is not None:
        if tuple(query.shape[1:]) != tuple(value.shape[1:]):
            raise ValueError(
                "edge_feat is added to keys and values alike, so query and value must have the "
                f"same heads and size, got shapes {list(query.shape)} and {list(value.shape)}"
            )
        if projection is None and edge_feat.ndim != 3:
            raise ValueError(
                "edge_feat must have shape [E, H, D], or [E, K] with edge_projection, "
                f"got shape {list(edge_feat.shape)}"
            )
        edge_query = (
            query if projection is None else call.contract("nhd,khd->nhk", query, projection)
        )
    inputs = Inputs(key, query, value, edge_feat=edge_feat, edge_query=edge_query)
    options = Options("dot", scale=_number("scale", scale))
    outputs = call.run(options, inputs, dropout, edge_score, edge_weight, return_weights)
    if edge_feat is None:
        return call.finish(outputs)
    of_edges = outputs.edge_out
    if projection is not None:
        of_edges = call.contract("nhk,khd->nhd", of_edges, projection)
    return call.finish(Outputs(outputs.out + of_edges, weights=outputs.weights))


def edge_softmax(g: Graph, score: ArrayT) -> ArrayT:
    """The softmax of `score`, `[E, ...]`, over each target's edges."""
    check_graph(g)
    arrays = check("score", score, FLOATS)
    dtype = arrays.dtype(score)
    flat = score.reshape(score.shape[0], math.prod(score.shape[1:]))
    inputs = Inputs(edge_score=scalars("score", flat, dtype, arrays))
    weights = operators_for(arrays).attention(g, Options("none"), inputs, True).weights
    return cast(ArrayT, arrays.cast(weights, dtype).reshape(score.shape))


class _Call:
    """Checks the arguments that the three functions share, against the values."""

    def __init__(self, g: Graph, name: str, value: Array) -> None:
        check_graph(g)
        self.graph, self.arrays = g, check(name, value, FLOATS)
        if value.ndim != 3:
            raise ValueError(
                f"{name} must have shape [num_src, H, D], got shape {list(value.shape)}"
            )
        self.dtype, self.heads, self.size = self.arrays.dtype(value), value.shape[1], value.shape[2]

    def features(self, name: str, array: Array | None, required: bool = False) -> Array | None:
        if required or array is not None:
            check(name, array, (self.dtype,), self.arrays)
        return array

    def scalars(self, name: str, array: Array | None, required: bool = False) -> Array | None:
        if required:
            check(name, array, FLOATS, self.arrays)
        return scalars(name, array, self.dtype, self.arrays)

    def per_edge(self, name: str, array: Array | None) -> Array | None:
        array = self.scalars(name, array)
        if array is None or tuple(array.shape[1:]) not in ((), (1,)):
            return array
        edges = array.shape[0]
        return self.arrays.broadcast(array.reshape(edges, 1), (edges, self.heads))

    def projection(self, array: Array | None, edge_feat: Array | None) -> Array | None:
        """`edge_projection` as the kernels take it: `[K, H, D]`."""
        array = self.scalars("edge_projection", array)
        if array is None:
            return None
        if edge_feat is None or edge_feat.ndim != 2:
            found = "none" if edge_feat is None else f"shape {list(edge_feat.shape)}"
            raise ValueError(f"edge_projection needs an edge_feat of shape [E, K], got {found}")
        expected = [self.heads, self.size, edge_feat.shape[1]]
        if list(array.shape) != expected:
            raise ValueError(
                f"edge_projection must have shape {expected}, got shape {list(array.shape)}"
            )
        if 0 in expected:
            raise ValueError(f"edge_projection must not be empty, got shape {expected}")
        return array.swapaxes(1, 2).swapaxes(0, 1)

    def contract(self, equation: str, features: Array, projection: Array) -> Array:
        wide = self.arrays.cast(features, self.arrays.dtype(projection))
        return self.arrays.cast(self.arrays.einsum(equation, wide, projection), self.dtype)

    def run(
        self,
        options: Options,
        inputs: Inputs,
        dropout: float,
        edge_score: Array | None,
        edge_weight: Array | None,
        return_weights: bool,
    ) -> Outputs:
        dropout = _number("dropout", dropout)
        if not 0 <= dropout <= 1:
            raise ValueError(f"dropout must be from 0 to 1, got {dropout}")
        per_edge = (
            self.per_edge("edge_score", edge_score),
            self.per_edge("edge_weight", edge_weight),
        )
        seed = self.arrays.random_seed(inputs.src) if dropout > 0 else None
        options = Options(options.score, options.negative_slope, options.scale, dropout, seed)
        inputs = Inputs(*(*inputs[:-2], *per_edge))
        attention = operators_for(self.arrays).attention
        return cast(Outputs, attention(self.graph, options, inputs, bool(return_weights)))

    def finish(self, outputs: Outputs) -> Any:
        if outputs.weights is None:
            return outputs.out
        return outputs.out, self.arrays.cast(outputs.weights, self.dtype)


def _number(name: str, value: Any) -> float:
    # A tensor would pass for a float, and silently get no gradient.
    if not isinstance(value, int | float | numbers.Real):
        raise TypeError(f"{name} must be a number, got {type(value).__name__}")
    return float(value)
