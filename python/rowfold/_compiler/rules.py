"""What torch's operators are in the compiler's language, under their names and parameters.

The elementwise ones are in functions.py. Any other operator is first decomposed by torch.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from rowfold._compiler import ir, shaped
from rowfold._compiler.functions import FORMULAS, eq, exp, log, lt, sqrt, where
from rowfold._compiler.ir import UNIFORM, Value
from rowfold._compiler.shaped import LACKING, MIXES, Shaped, UnsupportedError, elementwise

Dims = int | Sequence[int] | None


def _listed(x: Shaped, dim: Dims) -> list[int]:
    dims = [dim] if isinstance(dim, int) else dim or range(len(x.dims))
    return sorted((d % len(x.dims) for d in dims if x.dims), reverse=True)


def _kept(x: Shaped, dims: Sequence[int], keepdim: bool) -> Shaped:
    return x if keepdim else shaped.without(x, dims)


def _within_rows(op: str, x: Shaped, dims: Sequence[int]) -> Shaped:
    for dim in dims:
        x = x.resized(ir.reduce(op, x.value, x.dims[dim], x.after(dim)), dim, 1)
    return x


def _sum(x: Shaped, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None) -> Shaped:
    out = _within_rows("sum", x, dims := _listed(x, dim))
    if x.axis in dims:
        out = Shaped(ir.narrowed(ir.total(out.value)), out.dims)
    return _kept(out, dims, keepdim)


def _count(x: Shaped, dims: Sequence[int]) -> Value:
    within = ir.constant(math.prod(x.dims[dim] for dim in dims))
    return ir.narrowed(ir.count(UNIFORM)) * within if x.axis in dims else within


def _mean(x: Shaped, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None) -> Shaped:
    out = _sum(x, dim, keepdim)
    return out.having(out.value * (1 / _count(x, _listed(x, dim))))


def _var(x: Shaped, dim: Dims = None, *, correction: Any = None, keepdim: bool = False) -> Shaped:
    dims = _listed(x, dim)
    count = _count(x, dims)
    divisor = count - (1 if correction is None else correction)
    if x.axis not in dims:
        centred = elementwise(Value.__sub__, x, _mean(x, dims, True))
        out = _sum(centred.having(centred.value * centred.value), dims, keepdim)
        return out.having(out.value * (1 / divisor))
    # One pass serves, since totals are in float64.
    sums, squares = (
        _within_rows("sum", x.having(ir.total(x.value, op)), dims) for op in ("total", "squares")
    )
    spread = ir.narrowed(squares.value - sums.value * sums.value / count)
    return _kept(Shaped(FORMULAS["clamp"](spread, 0) / divisor, sums.dims), dims, keepdim)


def _amax(x: Shaped, dim: Dims = None, keepdim: bool = False) -> Shaped:
    dims = [x.within(d) for d in _listed(x, dim)]
    largest = _within_rows("largest", x, dims)
    if not x.value.needs_grad:
        return _kept(largest, dims, keepdim)
    ties = elementwise(eq, x, largest)  # They share the gradient.
    chosen = _sum(x.having(where(ties.value, x.value, 0)), dims, keepdim)
    return chosen.having(chosen.value / _sum(ties, dims, keepdim).value)


def _max(x: Shaped, dim: int, keepdim: bool = False) -> tuple[Shaped, Shaped]:
    """The values and their places. The first of any ties has the gradient."""
    dim = x.within(dim)
    size = x.dims[dim]
    countdown = ir.cat([ir.constant(size - i) for i in range(size)], 1)
    ranks = Shaped(countdown, (size, *[1] * (len(x.dims) - dim - 1)))
    largest = _within_rows("largest", x, [dim])
    ties = elementwise(lambda a, b, r: (eq(a, b) + 1 - eq(a, a)) * r, x, largest, ranks)
    best = _within_rows("largest", ties, [dim])
    chosen = elementwise(lambda a, r, b: where(eq(r, b), a, 0), x, ranks, best)
    return _sum(chosen, dim, keepdim), _kept(best.having(size - best.value), [dim], keepdim)


def _min(x: Shaped, dim: int, keepdim: bool = False) -> tuple[Shaped, Shaped]:
    values, places = _max(_negated(x), dim, keepdim)
    return _negated(values), places


def _negated(x: Shaped) -> Shaped:
    return x.having(-x.value)


def _norm(x: Shaped, ord: Any = 2, dim: Dims = None, keepdim: bool = False, **_: Any) -> Shaped:
    size = x.having(ir.apply("abs", x.value))
    if ord == math.inf:
        return _amax(size, dim, keepdim)
    if not ord >= 1:
        raise UnsupportedError(LACKING)
    power = FORMULAS["pow"]
    out = _sum(x.having(power(x.value if ord == 2 else size.value, ord)), dim, keepdim)
    return out.having(_flat_at_zero(out.value, lambda sums: power(sums, 1 / ord)))


def _flat_at_zero(x: Value, root: Callable[[Value], Value]) -> Value:
    """A root whose gradient at 0 is 0, as torch's norms have."""
    return where(x, root(where(x, x, 1)), 0)


def _below_largest(x: Shaped, dim: int) -> Shaped:
    return elementwise(Value.__sub__, x, _within_rows("largest", x, [x.within(dim)]))


def _softmax(x: Shaped, dim: int, _: Any = None) -> Shaped:
    powers = elementwise(exp, _below_largest(x, dim))
    return elementwise(lambda a, b: a * (1 / b), powers, _sum(powers, dim, True))


def _log_softmax(x: Shaped, dim: int, _: Any = None) -> Shaped:
    x = _below_largest(x, dim)
    return elementwise(lambda a, b: a - log(b), x, _sum(elementwise(exp, x), dim, True))


def _layer_norm(
    x: Shaped,
    shape: Sequence[int],
    weight: Any = None,
    bias: Any = None,
    eps: Any = 1e-5,
    _: Any = 0,
) -> Shaped:
    dims = [x.within(dim) for dim in range(-len(shape), 0)]
    centred = elementwise(Value.__sub__, x, _mean(x, dims, True))
    variance = _mean(x.having(centred.value * centred.value), dims, True)
    x = elementwise(lambda a, v, eps: a * (1 / sqrt(v + eps)), centred, variance, eps)
    x = x if weight is None else elementwise(Value.__mul__, x, weight)
    return x if bias is None else elementwise(Value.__add__, x, bias)


def _slice(x: Shaped, dim: int = 0, start: Any = None, end: Any = None, step: int = 1) -> Shaped:
    if not start and step == 1 and (end is None or end >= 2**62):
        return x
    dim = x.within(dim)
    chosen = range(x.dims[dim])[start:end:step]
    if step == 1:
        return shaped.narrow(x, dim, chosen.start, len(chosen))
    return shaped.cat([shaped.narrow(x, dim, i, 1) for i in chosen], dim)


def _select(x: Shaped, dim: int, index: int) -> Shaped:
    dim = x.within(dim)
    return shaped.without(shaped.narrow(x, dim, range(x.dims[dim])[index], 1), [dim])


def _split(x: Shaped, sizes: int | Sequence[int], dim: int = 0) -> list[Shaped]:
    length = x.dims[x.within(dim)]
    ends = (
        range(sizes, length + sizes, sizes)
        if isinstance(sizes, int)
        else itertools.accumulate(sizes)
    )
    return [_slice(x, dim, a, b) for a, b in itertools.pairwise([0, *ends])]


def _squeeze(x: Shaped, dim: Dims = None) -> Shaped:
    return shaped.without(x, [d for d in _listed(x, dim) if x.dims[d] == 1 and d != x.axis])


def _repeat(x: Shaped, counts: Sequence[int]) -> Shaped:
    x = shaped.padded(x, len(counts))
    for dim, count in enumerate(counts):
        if count != 1:
            size = x.dims[x.within(dim)]
            x = x.resized(ir.expand(x.value, count, size * x.after(dim)), dim, size * count)
    return x


def _cross(a: Shaped, b: Shaped, *, dim: int = -1) -> Shaped:
    def turned(x: Shaped, by: int) -> Value:
        return shaped.cat([_slice(x, dim, by), _slice(x, dim, 0, by)], dim).value

    operands: list[Shaped] = shaped.broadcast(a, b)
    a, b = operands
    return a.having(turned(a, 1) * turned(b, 2) - turned(a, 2) * turned(b, 1))


def _pad(x: Shaped, widths: Sequence[int], value: Any = 0) -> Shaped:
    for place in range(0, len(widths), 2):
        if min(margins := widths[place : place + 2]) < 0:
            raise UnsupportedError(LACKING)
        if any(margins):
            one = _filled(shaped.narrow(x, dim := x.within(-1 - place // 2), 0, 1), value)
            before, after = (
                [one.resized(ir.expand(one.value, n, one.after(dim)), dim, n)] * (n > 0)
                for n in margins
            )
            x = shaped.cat([*before, x, *after], dim)
    return x


def _filled(x: Shaped, number: Any, **_: Any) -> Shaped:
    return elementwise(lambda _, n: n if isinstance(n, Value) else ir.constant(n), x, number)


def _linear(x: Shaped, weight: Shaped, bias: Shaped | None = None) -> Shaped:
    if weight.axis is not None:
        raise UnsupportedError(MIXES)
    return shaped.matmul(x, shaped.swapped(weight, 0, 1), bias)


def _std(x: Shaped, *args: Any, **kwargs: Any) -> Shaped:
    variance = _var(x, *args, **kwargs)
    return variance.having(_flat_at_zero(variance.value, sqrt))


RULES: dict[str, Callable[..., Any]] = {
    **{name: functools.partial(elementwise, formula) for name, formula in FORMULAS.items()},
    **dict.fromkeys(("alias", "clone", "contiguous", "lift_fresh"), lambda x, **_: x),
    "detach": lambda x: x.having(ir.detach(x.value)),
    "unsqueeze": shaped.unsqueeze,
    "squeeze": _squeeze,
    "permute": shaped.permute,
    "transpose": shaped.swapped,
    "t": lambda x: shaped.swapped(x, 0, -1),
    "slice": _slice,
    "select": _select,
    **dict.fromkeys(("split", "split_with_sizes"), _split),
    "cat": shaped.cat,
    "stack": lambda parts, dim=0: shaped.cat([shaped.unsqueeze(x, dim) for x in parts], dim),
    "repeat": _repeat,
    "constant_pad_nd": _pad,
    "sum": _sum,
    "any": lambda x, *args: elementwise(lt, 0, _sum(x.having(1 - eq(x.value, 0)), *args)),
    "all": lambda x, *args: elementwise(eq, _sum(x.having(eq(x.value, 0)), *args), 0),
    "mean": _mean,
    "var.correction": _var,
    "var_mean.correction": lambda x, dim=None, *, correction=None, keepdim=False: (
        _var(x, dim, correction=correction, keepdim=keepdim),
        _mean(x, dim, keepdim),
    ),
    "std.correction": _std,
    "amax": _amax,
    "max.dim": _max,
    "min.dim": _min,
    "amin": lambda x, *args: _negated(_amax(_negated(x), *args)),
    "linalg_vector_norm": _norm,
    "linalg_cross": _cross,
    **dict.fromkeys(("softmax", "_softmax"), _softmax),
    **dict.fromkeys(("log_softmax", "_log_softmax"), _log_softmax),
    "layer_norm": _layer_norm,
    "linear": _linear,
    **dict.fromkeys(("matmul", "mm", "bmm", "mv"), shaped.matmul),
    "zeros_like": functools.partial(_filled, number=0),
    "ones_like": functools.partial(_filled, number=1),
    **dict.fromkeys(("full_like", "fill"), _filled),
}


def cast(x: Shaped, old: torch.dtype, new: torch.dtype, is_autocast: bool) -> Shaped:
    """Programs work in float32 or float64, so only a rounding that a user asks for is kept."""
    if new is torch.bool:
        return x.having(1 - eq(x.value, 0))
    if new.itemsize == 2 and old is not new and old.is_floating_point and not is_autocast:
        return x.having(ir.apply(f"to_{str(new).removeprefix('torch.')}", x.value))
    return x


def _dropout(draw: Callable[[], Value], x: Shaped, p: Any, train: bool) -> Shaped:
    if not train or p == 0:
        return x
    draws = x.having(draw())
    return elementwise(
        lambda a, u, p: a * where(lt(u, p), 0, ir.apply("div", 1, 1 - p)), x, draws, p
    )


def _normal(draw: Callable[[], Value], x: Shaped, **_: Any) -> Shaped:
    """By the transform of Box and Muller."""
    return x.having(sqrt(log(1 - draw()) * -2) * ir.apply("cos", draw() * math.tau))


# These first take a function that gives fresh draws, one for each number of `x`.
RANDOM_RULES: dict[str, Callable[..., Shaped]] = {
    "dropout": _dropout,
    "rand_like": lambda draw, x, **_: x.having(draw()),
    "randn_like": _normal,
    "bernoulli.default": lambda draw, x: x.having(lt(draw(), x.value)),
}
