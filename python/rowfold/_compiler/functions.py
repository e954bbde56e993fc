"""The table of elementwise operations. A new one is a line here, under torch's name for it.

A primitive has torch's function and its derivatives. It runs in the tile interpreter if
src/core/formulas/elementwise.h has its name, and otherwise in torch. The rest are formulas in
the primitives. Torch's decompositions supply what is in neither list.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from rowfold._compiler.ir import Operand, Value, apply, number_in


class Primitive(NamedTuple):
    run: Callable[..., Tensor]
    # From the result's gradient g, the result y and the arguments; None for a constant.
    derivatives: Callable[..., Sequence[Value | None]] | None = None


where, gate, leak, lt, le, eq, exp, log, sqrt, sigmoid, softplus = (
    partial(apply, name)
    for name in "where gate leak lt le eq exp log sqrt sigmoid softplus".split()  # noqa: SIM905
)


def _comparison(compare: Callable[..., Tensor]) -> Primitive:
    return Primitive(lambda a, b: compare(a, b).to(a.dtype))


def _rounding(dtype: torch.dtype) -> Primitive:
    return Primitive(lambda a: a.to(dtype).to(a.dtype), lambda g, y, a: [g])


def _shares(g: Value, a: Value, b: Value) -> list[Value]:
    """For the larger of `a` and `b`. A tie splits the gradient."""
    g = where(eq(a, b), g * 0.5, g)
    return [where(lt(a, b), 0, g), where(lt(b, a), 0, g)]


def _sign(a: Value) -> Value:
    return lt(0, a) - lt(a, 0)


PRIMITIVES = {
    "add": Primitive(torch.add, lambda g, y, a, b: [g, g]),
    "sub": Primitive(torch.sub, lambda g, y, a, b: [g, -g]),
    "mul": Primitive(torch.mul, lambda g, y, a, b: [g * b, g * a]),
    "div": Primitive(torch.div, lambda g, y, a, b: [g / b, -(g / b * y)]),
    "neg": Primitive(torch.neg, lambda g, y, a: [-g]),
    "abs": Primitive(torch.abs, lambda g, y, a: [g * _sign(a)]),
    "maximum": Primitive(torch.maximum, lambda g, y, a, b: _shares(g, a, b)),
    "minimum": Primitive(torch.minimum, lambda g, y, a, b: _shares(g, b, a)),
    "lt": _comparison(torch.lt),
    "le": _comparison(torch.le),
    "eq": _comparison(torch.eq),
    "where": Primitive(
        lambda a, b, c: torch.where(a != 0, b, c),
        lambda g, y, a, b, c: [None, where(a, g, 0), where(a, 0, g)],
    ),
    "gate": Primitive(
        lambda a, b: torch.relu(a) if a is b else torch.where(a <= 0, 0, b),
        lambda g, y, a, b: [None, gate(a, g)],
    ),
    "leak": Primitive(
        lambda a, b, c: torch.where(a > 0, b, b * c),
        lambda g, y, a, b, c: [None, leak(a, g, c), where(lt(0, a), 0, g * b)],
    ),
    "floor": Primitive(lambda a: torch.floor(a.detach())),
    "sqrt": Primitive(torch.sqrt, lambda g, y, a: [g / (y + y)]),
    "pow": Primitive(
        torch.pow,
        lambda g, y, a, b: [
            where(b, g * b * apply("pow", a, b - 1), 0),
            where(eq(a, 0) * le(0, b), 0, g * y * log(a)),
        ],
    ),
    "exp": Primitive(torch.exp, lambda g, y, a: [g * y]),
    "expm1": Primitive(torch.expm1, lambda g, y, a: [g * (y + 1)]),
    "log": Primitive(torch.log, lambda g, y, a: [g / a]),
    "log1p": Primitive(torch.log1p, lambda g, y, a: [g / (a + 1)]),
    "sin": Primitive(torch.sin, lambda g, y, a: [g * apply("cos", a)]),
    "cos": Primitive(torch.cos, lambda g, y, a: [-(g * apply("sin", a))]),
    "atan2": Primitive(
        torch.atan2,
        lambda g, y, a, b: [gate(a * a + b * b, g * c / (a * a + b * b)) for c in (b, -a)],
    ),
    "erf": Primitive(torch.erf, lambda g, y, a: [g * exp(-(a * a)) * (2 / math.sqrt(math.pi))]),
    "tanh": Primitive(torch.tanh, lambda g, y, a: [g * (1 - y * y)]),
    "sigmoid": Primitive(torch.sigmoid, lambda g, y, a: [apply("sigmoid_slope", y, g)]),
    "sigmoid_slope": Primitive(
        lambda a, b: b * (1 - a) * a,
        lambda g, y, a, b: [g * b * (1 - a * 2), apply("sigmoid_slope", a, g)],
    ),
    "silu": Primitive(F.silu, lambda g, y, a: [apply("silu_slope", a, g)]),
    "silu_slope": Primitive(
        lambda a, b: b * a.sigmoid() * (1 + a * (-a).sigmoid()),
        lambda g, y, a, b: [
            apply("sigmoid_slope", sigmoid(a), g * b * (a * (1 - sigmoid(a) * 2) + 2)),
            apply("silu_slope", a, g),
        ],
    ),
    "softplus": Primitive(
        lambda a, b: torch.where(a > b, a, F.softplus(a, threshold=40)),
        lambda g, y, a, b: [apply("softplus_slope", a, b, g), None],
    ),
    "softplus_slope": Primitive(
        lambda a, b, c: torch.where(a > b, c, c * a.sigmoid()),
        lambda g, y, a, b, c: [
            where(lt(b, a), 0, apply("sigmoid_slope", sigmoid(a), g * c)),
            None,
            apply("softplus_slope", a, b, g),
        ],
    ),
    "to_float16": _rounding(torch.float16),
    "to_bfloat16": _rounding(torch.bfloat16),
}


def _number(x: Operand) -> float | None:
    return number_in(x) if isinstance(x, Value) else x


def _power(a: Value, b: Operand) -> Value:
    match _number(b):
        case 1 | 2 | 3 | 4 as count:
            return math.prod([a] * int(count - 1), start=a)
        case 0.5:
            return sqrt(a)
        case -0.5 | -1 | -2 as power:
            return 1 / _power(a, -power)
    return apply("pow", a, b)


def _clamp(a: Value, min: Operand | None = None, max: Operand | None = None) -> Value:
    a = a if min is None else where(lt(a, min), min, a)
    return a if max is None else where(lt(max, a), max, a)


def _elu(a: Value, alpha: Operand = 1, scale: Operand = 1, input_scale: Operand = 1) -> Value:
    # The branch that is not taken must not overflow, or its gradient would be NaN.
    below = apply("expm1", where(lt(0, a), 0, a) * input_scale) * alpha
    return where(lt(0, a), a, below) * scale


def _gelu(a: Value, approximate: str = "none") -> Value:
    if approximate == "none":
        return a * 0.5 * (apply("erf", a * math.sqrt(0.5)) + 1)
    return a * sigmoid(a * (a * a * 0.044715 + 1) * math.sqrt(8 / math.pi))


def _scaled(a: Operand, alpha: Operand) -> Value:
    return apply("mul", a, alpha)


# With the parameters of torch's operators.
FORMULAS: dict[str, Callable[..., Any]] = {
    **{name: partial(apply, name) for name in PRIMITIVES},
    "add": lambda a, b, alpha=1: a + _scaled(b, alpha),
    "sub": lambda a, b, alpha=1: a - _scaled(b, alpha),
    "rsub": lambda a, b, alpha=1: b - a * alpha,
    "reciprocal": lambda a: 1 / a,
    "rsqrt": lambda a: 1 / sqrt(a),
    "pow": _power,
    # Their gradient is 0, which is not the same as having none.
    "sign": lambda a: where(0, a, _sign(a)),
    "floor": lambda a: where(0, a, apply("floor", a)),
    "gt": lambda a, b: lt(b, a),
    "ge": lambda a, b: le(b, a),
    "ne": lambda a, b: 1 - eq(a, b),
    "isnan": lambda a: 1 - eq(a, a),
    **dict.fromkeys(("logical_not", "bitwise_not"), lambda a: eq(a, 0)),
    **dict.fromkeys(("logical_and", "bitwise_and"), lambda a, b: eq(eq(a, 0) + eq(b, 0), 0)),
    **dict.fromkeys(("logical_or", "bitwise_or"), lambda a, b: eq(eq(a, 0) * eq(b, 0), 0)),
    "masked_fill": lambda a, mask, value: where(mask, value, a),
    "clamp": _clamp,
    "clamp_min": _clamp,
    "clamp_max": lambda a, max: _clamp(a, max=max),
    "hardtanh": lambda a, low=-1, high=1: where(le(a, low), low, where(le(high, a), high, a)),
    "relu": lambda a: gate(a, a),
    "leaky_relu": lambda a, slope=0.01: leak(a, a, slope),
    "_prelu_kernel": lambda a, slope: leak(a, a, slope),
    "elu": _elu,
    "celu": lambda a, alpha=1: _elu(a, alpha, 1, apply("div", 1, alpha)),
    "gelu": _gelu,
    "softplus": lambda a, beta=1, threshold=20: softplus(a * beta, threshold) / beta,
    "log_sigmoid": lambda a: -softplus(-a, math.inf),
}
