"""A value as a tensor: with dimensions, one of which runs over its rows."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from rowfold._compiler import ir
from rowfold._compiler.ir import Value


class UnsupportedError(Exception):
    """The compiler's language cannot say this. The text completes "`operation` ..."."""


MIXES = "mixes edges"
LACKING = "is not supported"


class Shaped(NamedTuple):
    value: Value
    # The sizes within one row. At `axis` that is 1, unless a view has merged a dimension into it.
    dims: tuple[int, ...]
    axis: int | None = None  # None for a tensor that has no rows, such as a parameter.

    def shape(self, rows: int) -> tuple[int, ...]:
        return tuple(size * rows if i == self.axis else size for i, size in enumerate(self.dims))

    def having(self, value: Value) -> "Shaped":
        return Shaped(value, self.dims, self.axis)

    def in_grad_mode(self) -> "Shaped":
        """Detached, if gradients are off just now."""
        return self if torch.is_grad_enabled() else self.having(ir.detach(self.value))

    def within(self, dim: int) -> int:
        """`dim`, counted from 0. It may not be that of the rows."""
        dim %= max(len(self.dims), 1)
        if dim == self.axis:
            raise UnsupportedError(MIXES)
        return dim

    def after(self, dim: int) -> int:
        return math.prod(self.dims[dim + 1 :])

    def resized(self, value: Value, dim: int, size: int) -> "Shaped":
        return Shaped(value, (*self.dims[:dim], size, *self.dims[dim + 1 :]), self.axis)


def holds(condition: Any) -> bool:
    """A compiled model may know its sizes only as symbols, and must not be tied to their values."""
    if isinstance(condition, bool):
        return condition
    from torch.fx.experimental.symbolic_shapes import statically_known_true

    return statically_known_true(condition)


def same(a: Any, b: Any) -> bool:
    return holds(a == b)


def reshape(x: Shaped, shape: Sequence[int], rows: int) -> Shaped:
    def resolved(sizes: Sequence[int]) -> tuple[int, ...]:
        sizes = [int(size) for size in sizes]
        known = max(math.prod(size for size in sizes if size != -1), 1)
        return tuple(x.value.width // known if size == -1 else size for size in sizes)

    if x.axis is None:
        return Shaped(x.value, resolved(shape))
    free = [i for i, size in enumerate(shape) if isinstance(size, int) and size == -1]
    choices = [(i, 1) for i, size in enumerate(shape) if same(size, rows)]
    choices += [(i, -1) for i in free]
    if isinstance(rows, int) and rows > 0:
        choices.sort()  # With one edge, every size of 1 is a choice.
        choices += [(i, size // rows) for i, size in enumerate(shape) if size % rows == 0]
    for axis, size in choices if len(free) <= 1 else ():
        dims = resolved([*shape[:axis], size, *shape[axis + 1 :]])
        fits = math.prod(dims) == x.value.width and min(dims) > 0
        if fits and math.prod(dims[:axis]) == math.prod(x.dims[: x.axis]):
            return Shaped(x.value, dims, axis)
    raise UnsupportedError(MIXES)


def unsqueeze(x: Shaped, dim: int) -> Shaped:
    dim %= len(x.dims) + 1
    axis = None if x.axis is None else x.axis + (dim <= x.axis)
    return Shaped(x.value, (*x.dims[:dim], 1, *x.dims[dim:]), axis)


def without(x: Shaped, dims: Sequence[int]) -> Shaped:
    """Drops dimensions of size 1."""
    axis = None if x.axis is None or x.axis in dims else x.axis - sum(d < x.axis for d in dims)
    return Shaped(x.value, tuple(size for i, size in enumerate(x.dims) if i not in dims), axis)


def padded(x: Shaped, rank: int) -> Shaped:
    extra = rank - len(x.dims)
    return Shaped(x.value, (1,) * extra + x.dims, None if x.axis is None else x.axis + extra)


def stretched(x: Shaped, dims: Sequence[int], axis: int | None) -> Shaped:
    x = padded(x, len(dims))
    if x.axis not in (None, axis):
        raise UnsupportedError(MIXES)
    for dim in reversed(range(len(dims))):
        if x.dims[dim] not in (1, dims[dim]):
            raise UnsupportedError(LACKING)
        x = x.resized(ir.expand(x.value, dims[dim] // x.dims[dim], x.after(dim)), dim, dims[dim])
    return Shaped(x.value, x.dims, axis)


def expand(x: Shaped, shape: Sequence[int], rows: int) -> Shaped:
    if len(shape) < len(x.dims):
        raise UnsupportedError(LACKING)
    x = padded(x, len(shape))
    axis = x.axis
    if axis is None:
        axis = next((i for i, n in enumerate(shape) if x.dims[i] == 1 and same(n, rows)), None)
    elif not (same(shape[axis], -1) or same(shape[axis], x.dims[axis] * rows)):
        raise UnsupportedError(MIXES)
    dims = [x.dims[i] if i == axis or size == -1 else int(size) for i, size in enumerate(shape)]
    return stretched(x, dims, axis)


def broadcast(*operands: Any) -> list[Any]:
    """Each `Shaped` among them gets the shape that they have together."""
    shaped = [x for x in operands if isinstance(x, Shaped)]
    rank = max(len(x.dims) for x in shaped)
    shaped = [padded(x, rank) for x in shaped]
    axis = next((x.axis for x in shaped if x.axis is not None), None)
    dims = [max(sizes) for sizes in zip(*(x.dims for x in shaped), strict=True)]
    return [stretched(x, dims, axis) if isinstance(x, Shaped) else x for x in operands]


def elementwise(formula: Callable[..., Value], *args: Any, **kwargs: Any) -> Shaped:
    operands = broadcast(*args, *kwargs.values())
    values = [x.value if isinstance(x, Shaped) else x for x in operands]
    if isinstance(values[0], (int, float)):
        values[0] = ir.constant(values[0])
    value = formula(*values[: len(args)], **dict(zip(kwargs, values[len(args) :], strict=True)))
    like = next(x for x in operands if isinstance(x, Shaped))
    return like.having(ir.widened(value, like.value.width))


def permute(x: Shaped, order: Sequence[int]) -> Shaped:
    order, places = [dim % len(x.dims) for dim in order], list(range(len(x.dims)))
    value = x.value
    for place, dim in enumerate(order):  # Brings each dimension forward in turn.
        at = places.index(dim)
        before, after = (
            math.prod(x.dims[d] for d in ds) for ds in (places[place:at], places[at + 1 :])
        )
        value = ir.transpose(value, before, x.dims[dim], after)
        places.insert(place, places.pop(at))
    axis = None if x.axis is None else order.index(x.axis)
    return Shaped(value, tuple(x.dims[dim] for dim in order), axis)


def swapped(x: Shaped, a: int, b: int) -> Shaped:
    order = list(range(len(x.dims)))
    order[a], order[b] = order[b], order[a]
    return permute(x, order)


def narrow(x: Shaped, dim: int, start: int, length: int) -> Shaped:
    dim = x.within(dim)
    inner = x.after(dim)
    return x.resized(
        ir.cut(x.value, x.dims[dim] * inner, start * inner, length * inner), dim, length
    )


def cat(parts: Sequence[Shaped], dim: int = 0) -> Shaped:
    if len({part.axis for part in parts}) > 1:
        raise UnsupportedError(LACKING)
    dim = parts[0].within(dim)
    value = ir.cat([part.value for part in parts], math.prod(parts[0].dims[:dim]))
    return parts[0].resized(value, dim, sum(part.dims[dim] for part in parts))


def matmul(a: Shaped, b: Shaped, bias: Shaped | None = None) -> Shaped:
    if len(b.dims) == 1:
        out = matmul(a, unsqueeze(b, 1))
        return without(out, [len(out.dims) - 1])
    if len(a.dims) == 1:
        out = matmul(unsqueeze(a, 0), b)
        return without(out, [len(out.dims) - 2])
    if b.axis is None and len(b.dims) == 2:
        last = a.within(-1)
        out = a.resized(ir.product(a.value, b.value, b.dims[0]), last, b.dims[1])
        if bias is None:
            return out
        start = stretched(bias, out.dims, out.axis).value
        return out.having(ir.product(a.value, b.value, b.dims[0], start))
    terms = elementwise(Value.__mul__, unsqueeze(a, -1), unsqueeze(b, -3))
    dim = terms.within(-2)
    value = ir.reduce("sum", terms.value, terms.dims[dim], terms.dims[-1])
    return without(terms.resized(value, dim, 1), [dim])
