"""Calls the tuned kernels for the values that matching.py has found."""

from collections.abc import Callable

import torch
from torch import Tensor

from rowfold._compiler.call import Call
from rowfold._compiler.ir import EDGE, SOURCE, TARGET, Value
from rowfold._native.attention_calls import Inputs, Options
from rowfold._torch import aggregate, attention, grouped


def _aggregate(y: Value, call: Call, x: Tensor, weight: Tensor | None = None) -> Tensor:
    if weight is None or weight.shape[1] == 1:
        flat = None if weight is None else weight.squeeze(1)
        return aggregate.aggregate(call.graph, x, flat, y.attrs[0])
    by_head = x.unflatten(1, (weight.shape[1], -1))
    return aggregate.aggregate(call.graph, by_head, weight, y.attrs[0]).flatten(1)


def _dots(y: Value, call: Call, *ends: Tensor) -> Tensor:
    x_src, x_dst = (x.unflatten(1, (y.width, -1)) for x in ends)
    return aggregate.edge_dot(call.graph, x_src, x_dst, call.rows[EDGE])


def _typed(y: Value, call: Call, x: Tensor, table: Tensor, ids: Tensor) -> Tensor:
    """Edges that have the same type and the same row of `x` share one product."""
    (depth, columns, is_transposed), level, types = y.attrs, y.args[0].level, ids[:, 0]
    if (bad := ((types < 0) | (types >= len(table))).nonzero()).numel():
        edge = int(bad[0])
        raise IndexError(
            f"edge {edge} has the index {int(types[edge])}, but the table has {len(table)} rows"
        )
    rows = torch.arange(len(x), device=x.device) if level is EDGE else call.end(level)
    pairs, of_edges = torch.unique(types * len(x) + rows, return_inverse=True)
    sizes = torch.bincount(pairs // len(x), minlength=len(table))
    matrices = table.unflatten(1, (-1, columns, depth) if is_transposed else (-1, depth, columns))
    matrices = (matrices.mT if is_transposed else matrices).contiguous()
    products = grouped.product(x.index_select(0, pairs % len(x)), matrices, sizes)
    return products.index_select(0, of_edges)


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
    "typed": _typed,
}
