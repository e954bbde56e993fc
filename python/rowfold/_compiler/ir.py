"""The compiler's language. A value is a matrix, whose rows are flat and belong to one level.

Equal expressions are one object, so a value is its own cache key, and is computed once. A uniform
value may stand wherever one of another level is expected.
"""

import enum
import json
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any


class Level(enum.IntEnum):
    """What a value has a row for. The numbers are those of `Place` in src/core/message.h."""

    UNIFORM = 1  # It has one row.
    SOURCE = 2
    TARGET = 3
    EDGE = 4
    TABLE = 5


UNIFORM, SOURCE, TARGET, EDGE, TABLE = Level

# These take the edges' values out of a sweep over the graph.
SINKS = frozenset(("fold", "scatter", "extremum", "winner", "total", "squares", "outer", "store"))
# These are whole calls of the tuned kernels.
KERNELS = frozenset(("aggregate", "attention", "dots", "typed"))
# These have a row in memory for each edge.
WRITTEN = frozenset(("input", "store", "dots", "typed"))
# So few numbers may be written out for each edge, if they come from far more.
NARROW = 16
_CONSTANT = frozenset(("detach", "largest", "winner", "lt", "le", "eq", "floor"))


class Value:
    __slots__ = ("__weakref__", "args", "attrs", "home", "level", "needs_grad", "op", "width")

    op: str
    args: tuple["Value", ...]
    attrs: tuple[Any, ...]
    width: int
    level: Level
    home: Level  # The level at which it could be computed: `lin(x_j)` needs only the sources.
    needs_grad: bool

    def __add__(self, other: "Operand") -> "Value":
        return apply("add", self, other)

    def __sub__(self, other: "Operand") -> "Value":
        return apply("sub", self, other)

    def __mul__(self, other: "Operand") -> "Value":
        return apply("mul", self, other)

    def __truediv__(self, other: "Operand") -> "Value":
        return apply("div", self, other)

    def __rsub__(self, other: float) -> "Value":
        return apply("sub", other, self)

    def __rtruediv__(self, other: float) -> "Value":
        return apply("div", other, self)

    def __neg__(self) -> "Value":
        return apply("neg", self)

    def on(self, *args: "Value") -> "Value":
        """The same operation on other arguments."""
        fixed = self.op in SINKS or self.op in KERNELS or self.op in ("gather", "lookup", "random")
        level = self.level if fixed or not args else None
        return make(self.op, args, self.attrs, self.width, level)


Operand = Value | float
_values: weakref.WeakValueDictionary[tuple[Any, ...], Value] = weakref.WeakValueDictionary()


def make(
    op: str, args: Sequence[Value], attrs: tuple[Any, ...], width: int, level: Level | None = None
) -> Value:
    level = level or _join(arg.level for arg in args)
    key = op, tuple(args), attrs, width, level
    if (value := _values.get(key)) is not None:
        return value
    value = Value()
    value.op, value.args, value.attrs, value.width, value.level = key
    value.home = level
    if level is EDGE and args and op not in (*WRITTEN, "lookup", "random", "won"):
        value.home = _join(arg.home for arg in args)
    differentiable = op not in _CONSTANT and any(arg.needs_grad for arg in args)
    value.needs_grad = attrs[1] if op == "input" else differentiable
    return _values.setdefault(key, value)


def _join(levels: Iterable[Level]) -> Level:
    varying = set(levels) - {UNIFORM}
    return EDGE if len(varying) > 1 else next(iter(varying), UNIFORM)


def given(slot: int, level: Level, width: int, needs_grad: bool = False) -> Value:
    return make("input", (), (slot, needs_grad), width, level)


def constant(number: float, width: int = 1) -> Value:
    return expand(make("constant", (), (float(number).hex(),), 1, UNIFORM), width, 1)


def number_in(x: Value) -> float | None:
    """The number that fills `x`, if it is a constant."""
    x = x.args[0] if x.op == "expand" else x
    return float.fromhex(x.attrs[0]) if x.op == "constant" else None


def apply(function: str, *operands: Operand) -> Value:
    """A function from functions.py. Each operand is as wide as the result, or one number wide."""
    args = [x if isinstance(x, Value) else constant(x) for x in operands]
    width = max(arg.width for arg in args)
    if function in ("mul", "div") and number_in(args[1]) == 1:
        return widened(args[0], width)
    if function == "mul" and number_in(args[0]) == 1:
        return widened(args[1], width)
    # Repeats are made after the work, not before it.
    args = [x.args[0] if x.op == "expand" and x.args[0].width == 1 else x for x in args]
    wide = [x for x in args if x.width > 1]
    if not wide:
        return widened(make(function, args, (), 1), width)
    if all(x.op == "expand" and x.attrs == wide[0].attrs for x in wide):
        return wide[0].on(apply(function, *(x.args[0] if x.width > 1 else x for x in args)))
    return make(function, [widened(x, width) for x in args], (), width)


def widened(x: Value, width: int) -> Value:
    return expand(x, width // x.width, 1)


def expand(x: Value, count: int, inner: int) -> Value:
    """Rows of [outer, inner] as [outer, count, inner]."""
    if count == 1:
        return x
    if x.op == "expand" and inner % x.attrs[1] == 0 and x.attrs[0] * x.attrs[1] % inner == 0:
        return expand(x.args[0], count * x.attrs[0], x.attrs[1])
    return make("expand", [x], (count, inner), x.width * count)


def reduce(op: str, x: Value, count: int, inner: int) -> Value:
    """The "sum" or the "largest" of rows of [outer, count, inner], as [outer, inner]."""
    if count == 1:
        return x if op == "sum" else detach(x)
    if x.op == op and x.attrs[1] == inner:
        return reduce(op, x.args[0], count * x.attrs[0], inner)
    return make(op, [x], (count, inner), x.width // count)


def cut(x: Value, size: int, start: int, length: int) -> Value:
    """Rows of [outer, size] as [outer, start:start + length]."""
    if length == size:
        return x
    if x.op == "cat" and size == x.width:
        groups, period = x.attrs[0], x.width // x.attrs[0]
        if start % period == 0 and length % period == 0:
            first, count = start // period, length // period
            steps = [(part, part.width // groups) for part in x.args]
            return cat([cut(p, p.width, first * n, count * n) for p, n in steps], count)
    return make("cut", [x], (size, start, length), x.width // size * length)


def cat(parts: Sequence[Value], outer: int) -> Value:
    """Rows of [outer, any] side by side."""
    if len(parts) == 1:
        return parts[0]
    return make("cat", parts, (outer,), sum(part.width for part in parts))


def transpose(x: Value, first: int, second: int, inner: int = 1) -> Value:
    """Rows of [outer, first, second, inner] as [outer, second, first, inner]."""
    if first == 1 or second == 1:
        return x
    if x.op == "transpose" and x.attrs == (second, first, inner):
        return x.args[0]
    return make("transpose", [x], (first, second, inner), x.width)


def product(x: Value, weight: Value, depth: int, start: Value | None = None) -> Value:
    """`start` plus rows of [outer, depth] times the uniform matrix [depth, columns]."""
    columns = weight.width // depth
    args = [x, weight] if start is None else [x, weight, start]
    return make("product", args, (depth, columns), x.width // depth * columns)


def detach(x: Value) -> Value:
    return make("detach", [x], (), x.width) if x.needs_grad else x


def gather(x: Value) -> Value:
    """For each edge, the row of its source or of its target."""
    return x if x.level is UNIFORM else make("gather", [x], (), x.width, EDGE)


def lookup(table: Value, ids: Value) -> Value:
    return make("lookup", [table, ids], (), table.width, EDGE)


def random(stream: int, width: int) -> Value:
    """Draws from [0, 1), which are the same whenever they are computed within one call."""
    return make("random", [make("seed", (), (stream,), 1, UNIFORM)], (), width, EDGE)


def count(level: Level) -> Value:
    """The number of edges at each source, at each target, or in all."""
    return make("count", (), (), 1, level)


def fold(x: Value, level: Level) -> Value:
    """The sum over the edges of each source or target."""
    return make("fold", [x], (), x.width, level)


def extremum(x: Value, name: str) -> Value:
    """The "max" or "min" over each target's edges, or 0. The first such edge gets the gradient."""
    return make("extremum", [x], (name,), x.width, TARGET)


def winner(best: Value) -> Value:
    return make("winner", [best], (), best.width, TARGET)


def total(x: Value, op: str = "total") -> Value:
    """The sum over all edges, of `x` or of its "squares", in float64."""
    if op == "total" and x.op == "sum":
        return x.on(total(x.args[0]))
    return make(op, [x], (), x.width, UNIFORM)


def narrowed(x: Value) -> Value:
    """What was computed from totals, in the program's own float type."""
    return make("narrowed", [x], (), x.width)


def store(x: Value) -> Value:
    """The edges' values, written out."""
    return make("store", [x], (), x.width, EDGE)


def walk(roots: Iterable[Value], stops: Callable[[Value], bool] = lambda _: False) -> list[Value]:
    """Each value once, after its arguments. Those of a value that `stops` are left out."""
    order: dict[Value, None] = {}
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        value, is_ready = stack.pop()
        if is_ready or value in order or stops(value):
            order[value] = None
        else:
            stack += [(value, True), *((arg, False) for arg in reversed(value.args))]
    return list(order)


def uses(roots: Sequence[Value]) -> Counter[Value]:
    return Counter([*roots, *(arg for value in walk(roots) for arg in value.args)])


def rewrite(
    roots: Sequence[Value], rule: Callable[[Value], Value], known: dict[Value, Value] | None = None
) -> tuple[Value, ...]:
    """Applies `rule` from the leaves up, but to the values whose replacements are `known`."""
    new = dict(known or {})
    for value in walk(roots, new.__contains__):
        if value not in new:
            new[value] = rule(value.on(*(new[arg] for arg in value.args)))
    return tuple(new[root] for root in roots)


def at_nodes(x: Value) -> Value:
    """`x`, which depends on one end of an edge alone, for each node at that end."""

    def ungathered(value: Value) -> Value:
        return make("guard", value.args, (), value.width)

    leaves = walk([x], lambda value: value.op == "gather" or value.level is UNIFORM)
    known = {value: ungathered(value) for value in leaves if value.op == "gather"}
    known |= {value: value for value in leaves if value.level is UNIFORM}
    return rewrite([x], lambda value: value, known)[0]


def is_sparse(x: Value) -> bool:
    """Whether `x` is 0 but at the winners of a maximum."""
    factors = {"mul": x.args, "gate": x.args[1:], "leak": x.args[1:2]}.get(x.op, ())
    return x.op == "won" or any(map(is_sparse, factors))


def to_text(roots: Sequence[Value]) -> str:
    places = {value: place for place, value in enumerate(walk(roots))}
    rows = [(v.op, [places[arg] for arg in v.args], v.attrs, v.width, v.level) for v in places]
    return json.dumps([rows, [places[root] for root in roots]], separators=(",", ":"))


def from_text(text: str) -> tuple[Value, ...]:
    rows, roots = json.loads(text)
    values: list[Value] = []
    for op, args, attrs, width, level in rows:
        values.append(make(op, [values[i] for i in args], tuple(attrs), width, Level(level)))
    return tuple(values[i] for i in roots)
