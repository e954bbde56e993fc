"""Native attention with its outputs allocated, for either array library. No autograd here."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from rowfold import _core
from rowfold._native.arrays import Array, Arrays, accumulator_of
from rowfold._native.plans import Plan


class Inputs(NamedTuple):
    """The differentiable inputs, as include/rowfold/attention.h describes them."""

    src: Array = None
    dst: Array = None
    value: Array = None
    att: Array = None
    edge_feat: Array = None
    edge_projection: Array = None
    edge_query: Array = None
    edge_score: Array = None
    edge_weight: Array = None


class Outputs(NamedTuple):
    out: Array = None
    edge_out: Array = None
    weights: Array = None
    softmax: Array = None


class Options(NamedTuple):
    score: str
    negative_slope: float = 0.0
    scale: float = 1.0
    dropout: float = 0.0
    seed: Array = None


def leading_input(score: str, inputs: Inputs) -> Array:
    """The input that sets the dtype and the number of heads."""
    return {"none": inputs.edge_score, "gatv2": inputs.src}.get(score, inputs.value)


def output_layouts(
    score: str, inputs: Inputs, dtype: str, rows: int, edges: int | None
) -> list[tuple[tuple[int, ...], str] | None]:
    """The shape and dtype of each of `Outputs`. `edges` is None if no weights are wanted."""
    lead, wide = leading_input(score, inputs), accumulator_of(dtype)
    heads = lead.shape[1] if lead.ndim > 1 else 0  # The kernel reports a wrong shape.
    return [
        None if score == "none" else ((rows, *lead.shape[1:]), dtype),
        None if inputs.edge_query is None else ((rows, *inputs.edge_query.shape[1:]), dtype),
        None if edges is None else ((edges, heads), wide),
        ((rows, heads, 2), wide),
    ]


def forward(
    arrays: Arrays, plan: Plan, options: Options, inputs: Inputs, return_weights: bool
) -> Outputs:
    dtype = arrays.dtype(leading_input(options.score, inputs))
    edges = plan.num_edges if return_weights else None
    layouts = output_layouts(options.score, inputs, dtype, plan.num_dst, edges)
    outputs = Outputs(*(None if layout is None else arrays.empty(*layout) for layout in layouts))
    _core.attention(
        plan,
        _native(arrays, options),
        [arrays.rows_in(array) for array in inputs],
        [arrays.out(array) for array in outputs],
        arrays.context(),
    )
    return outputs


def backward(
    arrays: Arrays,
    plan: Plan,
    options: Options,
    inputs: Inputs,
    outputs: Outputs,
    grads: Outputs,
    wanted: Sequence[bool],
) -> list[Array | None]:
    results = [
        arrays.empty(array.shape, arrays.dtype(array)) if want else None
        for array, want in zip(inputs, wanted, strict=True)
    ]
    _core.attention_backward(
        plan,
        _native(arrays, options),
        [arrays.rows_in(array) for array in inputs],
        [arrays.rows_in(array) for array in outputs],
        [arrays.rows_in(array) for array in grads],
        [arrays.out(array) for array in results],
        arrays.context(),
    )
    return results


def _native(arrays: Arrays, options: Options) -> tuple[Any, ...]:
    return (_core.Score[options.score], *options[1:-1], arrays.flat_in(options.seed))
