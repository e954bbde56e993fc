"""Each operation within a row, in torch. A value is a tensor of [rows, width], or of [1, width]."""

from collections.abc import Callable

import torch
from torch import Tensor

from rowfold._compiler import foreign
from rowfold._compiler.functions import PRIMITIVES
from rowfold._compiler.ir import Value
from rowfold._torch import dense


def _axes(x: Tensor, *sizes: int) -> Tensor:
    return torch.unflatten(x, 1, (-1, *sizes))


def _expand(y: Value, x: Tensor) -> Tensor:
    if x.shape[1] == 1:
        return x.expand(-1, y.width)
    return _axes(x, 1, y.attrs[1]).expand(-1, -1, y.attrs[0], -1).flatten(1)


def _cut(y: Value, x: Tensor) -> Tensor:
    size, start, length = y.attrs
    if size == x.shape[1]:
        return x.narrow(1, start, length)
    return _axes(x, size).narrow(2, start, length).flatten(1)


def _cat(y: Value, *parts: Tensor) -> Tensor:
    rows = next((x.shape[0] for x, v in zip(parts, y.args, strict=True) if v.level is y.level), 1)
    return torch.cat([x.expand(rows, -1).unflatten(1, (*y.attrs, -1)) for x in parts], 2).flatten(1)


def _product(y: Value, x: Tensor, weight: Tensor, start: Tensor | None = None) -> Tensor:
    depth, columns = y.attrs
    is_bias = start is not None and y.args[2].level is y.args[1].level and y.width == columns
    bias = start.reshape(columns) if start is not None and is_bias else None
    rows = x if y.width == columns else x.reshape(-1, depth)
    (out,) = dense.project(rows, [(weight.reshape(depth, columns).T, bias)])
    out = out if y.width == columns else out.view(x.shape[0], y.width)
    return out if start is None or is_bias else out + start


OPERATIONS: dict[str, Callable[..., Tensor]] = {
    **{name: lambda y, *args, run=row.run: run(*args) for name, row in PRIMITIVES.items()},
    "expand": _expand,
    "sum": lambda y, x: _axes(x, *y.attrs).sum(2).flatten(1),
    "largest": lambda y, x: _axes(x.detach(), *y.attrs).amax(2).flatten(1),
    "cut": _cut,
    "cat": _cat,
    "transpose": lambda y, x: _axes(x, *y.attrs).transpose(2, 3).flatten(1),
    "product": _product,
    "detach": lambda y, x: x.detach(),
    "foreign": foreign.run,
}
