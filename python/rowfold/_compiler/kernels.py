"""Calls the tuned kernels for the values that matching.py has found."""

from collections.abc import Callable

from torch import Tensor

from rowfold._compiler.call import Call
from rowfold._compiler.ir import EDGE, SOURCE, TARGET, Value
from rowfold._native.attention_calls import Inputs, Options
from rowfold._torch import aggregate, attention


def _aggregate(y: Value, call: Call, x: Tensor, weight: Tensor | None = None) -> Tensor:
    if weight is None or weight.shape[1] == 1:
        flat = None if weight is None else weight.squeeze(1)
        return aggregate.aggregate(call.graph, x, flat, y.attrs[0])
    by_head = x.unflatten(1, (weight.shape[1], -1))
    return aggregate.aggregate(call.graph, by_head, weight, y.attrs[0]).flatten(1)


def _dots(y: Value, call: Call, *ends: Tensor) -> Tensor:
    x_src, x_dst = (x.unflatten(1, (y.width, -1)) for x in ends)
    return aggregate.edge_dot(call.graph, x_src, x_dst, call.rows[EDGE])


def _attention(y: Value, call: Call, *args: Tensor) -> Tensor:
    score, slope, heads, *names = y.attrs
    given = dict(zip(names, args, strict=True))
    value = given["value"]
    for name in ("value",) if score == "gat" else ("value", "src", "dst"):
        given[name] = given[name].unflatten(1, (heads, -1))
    for name, end in (("src", SOURCE), ("dst", TARGET)):
        if name not in given:
            given[name] = value.new_zeros(call.rows[end], heads)
    if score == "gatv2":
        given["att"] = given["att"].reshape(heads, -1)
        del given["value"]
    options = Options(score, float(slope))
    out: Tensor = attention.attention(call.graph, options, Inputs(**given), False).out
    return out.flatten(1)


KERNELS: dict[str, Callable[..., Tensor]] = {
    "aggregate": _aggregate,
    "attention": _attention,
    "dots": _dots,
}
