"""An operator of torch's that treats each row alone, and that the interpreter lacks.

A sweep that has one runs in torch, on slabs of edges. Its derivatives come from torch too.
"""

import json
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from rowfold._compiler import ir
from rowfold._compiler.ir import Value


def call(
    operator: Any, args: Sequence[Any], kwargs: dict[str, Any], dims: Sequence[int], width: int
) -> Value:
    """Each value among `args` is given to `operator` as [rows, *dims]."""
    values = [arg for arg in args if isinstance(arg, Value)]
    literals: list[Any] = [{} if isinstance(arg, Value) else arg for arg in args]
    name = operator.overloadpacket.__name__, operator._overloadname
    return ir.make("foreign", values, (json.dumps([name, literals, kwargs, dims]),), width)


def terms(y: Value, g: Value) -> list[Value]:
    """Each further attribute is the place of an argument, whose gradient is taken."""
    return [ir.make("foreign", [*y.args, g], (*y.attrs, i), x.width) for i, x in enumerate(y.args)]


def run(value: Value, *tensors: Tensor) -> Tensor:
    (name, overload), literals, kwargs, dims = json.loads(value.attrs[0])

    def function(*rows: Tensor) -> Any:
        shaped = (x.unflatten(1, dims) for x in rows)
        args = [next(shaped) if literal == {} else literal for literal in literals]
        out = getattr(getattr(torch.ops.aten, name), overload)(*args, **kwargs)
        return out.unsqueeze(-1).flatten(1).to(rows[0].dtype)

    derived: Callable[..., Tensor] = function
    for place in value.attrs[1:]:
        derived = _pullback(derived, place)
    rows = torch.broadcast_shapes(*(x.shape[:1] for x in tensors))
    return derived(*(x.expand(*rows, -1) for x in tensors))


def _pullback(function: Callable[..., Tensor], place: int) -> Callable[..., Tensor]:
    return lambda *args: torch.func.vjp(function, *args[:-1])[1](args[-1])[place]
