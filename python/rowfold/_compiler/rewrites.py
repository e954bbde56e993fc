"""Moves work from the edges to the nodes, of which there are fewer.

A node that no edge reads may hold anything, and stock code would never look at it. So what is
computed at the nodes starts from a `guard`, which gives such a node another's row.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from functools import partial

from rowfold._compiler import ir, matching
from rowfold._compiler.ir import EDGE, SOURCE, TARGET, UNIFORM, Level, Value

# A product this shallow costs less than a gather, and a difference of positions would lose digits.
_SHALLOW = 8


def optimized(
    roots: Sequence[Value], ends: Collection[Level], on_cpu: bool, is_traced: bool
) -> tuple[Value, ...]:
    """`ends` are the levels that have no more rows than there are edges."""
    roots = ir.rewrite(roots, _reassociate)
    if on_cpu and not is_traced:  # The sizes of its groups depend on the data.
        roots = ir.rewrite(roots, partial(matching.typed, ends))
    roots = ir.rewrite(roots, partial(_split, ends))
    roots = ir.rewrite(roots, partial(matching.attention, ends, ir.uses(roots)))
    roots = ir.rewrite(roots, partial(_sink, ends, ir.uses(roots)))
    roots = ir.rewrite(roots, partial(_hoist, ends))
    roots = ir.rewrite(roots, partial(matching.neighbour, on_cpu))
    roots = ir.rewrite(roots, partial(matching.dots, ends))
    return ir.rewrite(roots, _as_dots) if on_cpu else roots


def _reassociate(y: Value) -> Value:
    """`x @ (h @ w).view(k, m)` is `outer(h, x) @ w.view(-1, m)`, which a sum can then pass."""
    if y.op != "sum" or y.args[0].op != "mul" or y.width != y.attrs[1]:
        return y
    count, columns = y.attrs
    x, matrix = y.args[0].args
    if matrix.op != "product" or x.op != "expand" or x.attrs != (columns, 1):
        return y
    (h, weight, *start), x = matrix.args, x.args[0]
    if h.width != matrix.attrs[0] or any(bias.level is not UNIFORM for bias in start):
        return y
    pairs = ir.expand(h, count, 1) * ir.expand(x, h.width, count)
    return ir.product(pairs, weight, pairs.width, *(ir.product(x, b, count) for b in start))


def _split(ends: Collection[Level], y: Value) -> Value:
    """A product of a concatenation, a sum or a difference, as one product for each part."""
    if y.op != "product" or y.args[0].home is not EDGE or y.args[0].width != y.attrs[0]:
        return y
    weights: dict[Value, Value] = {}
    for x, weight in _parts(y.args[0], y.args[1], ends):
        weights[x] = weights[x] + weight if x in weights else weight
    if all(x.home not in ends for x in weights):
        return y
    start = y.args[2] if len(y.args) > 2 else None
    result = None
    for home in (TARGET, SOURCE):
        if parts := [x for x in weights if x.home is home]:
            for x in parts:
                start = ir.product(x, weights.pop(x), x.width, start)
            result, start = _plus(result, start), None
    for x, weight in weights.items():
        result = ir.product(x, weight, x.width, result)
    assert result is not None
    return result


def _parts(x: Value, weight: Value, ends: Collection[Level]) -> list[tuple[Value, Value]]:
    if x.home is EDGE and x.width > _SHALLOW:
        if x.op == "cat" and x.attrs == (1,):
            parts, start, columns = [], 0, weight.width // x.width
            for arg in x.args:
                parts += _parts(arg, ir.cut(weight, weight.width, start, arg.width * columns), ends)
                start += arg.width * columns
            return parts
        if x.op in ("add", "sub"):
            second = weight if x.op == "add" else -weight
            parts = _parts(x.args[0], weight, ends) + _parts(x.args[1], second, ends)
            if all(part.home in (*ends, UNIFORM) for part, _ in parts):
                return parts
    return [(x, weight)]


def _plus(a: Value | None, b: Value | None) -> Value | None:
    return a + b if a and b else a or b


def _times(a: Value | None, b: Value | None) -> Value | None:
    return a * b if a and b else a or b


def _sink(ends: Collection[Level], uses: Counter[Value], y: Value) -> Value:
    """Sums first, and then applies what is linear and the same for all of a node's edges."""
    if y.op == "extremum" and TARGET in ends and uses[y.args[0]] <= 1:
        return _past_extremum(y)
    if y.op != "fold":
        return y
    if (number := ir.number_in(y.args[0])) is not None:
        return ir.widened(ir.count(y.level) * number, y.width)
    if y.level not in ends or uses[y.args[0]] > 1:  # Then the edges compute it anyway.
        return y
    level, shared = y.level, (UNIFORM, y.level)

    def is_movable(x: Value) -> bool:
        if x.home in shared or (x.op == "product" and x.home is EDGE and uses[x] <= 1):
            return True
        if x.op == "sub" and all(arg.op != "product" for arg in x.args):
            return False  # Two sums of positions would cancel, and lose the digits that count.
        return x.op in ("add", "sub") and x.home is EDGE and any(map(is_movable, x.args))

    def factors(x: Value) -> tuple[Value | None, Value | None]:
        """What varies among a node's edges, and what does not."""
        if x.home in shared:
            return None, x
        if x.op == "expand":
            a, b = factors(x.args[0])
            return a and x.on(a), b and x.on(b)
        if x.op == "div" and x.args[1].home in shared:
            a, b = factors(x.args[0])
            return a, (b or ir.constant(1)) / x.args[1]
        if x.op == "mul":
            (a, b), (c, d) = map(factors, x.args)
            return _times(a, c), _times(b, d)
        return x, None

    def summed(x: Value, weight: Value | None) -> Value:
        """The fold of `x` times a weight of one number for each edge."""
        varying, fixed = factors(x)
        if varying is None:
            return ir.at_nodes(x) * (ir.fold(weight, level) if weight else ir.count(level))
        if fixed is not None:
            return summed(varying, weight) * ir.at_nodes(fixed)
        if x.op == "mul" and x.width > 1:
            for a, b in (x.args, x.args[::-1]):
                if b.op == "expand" and b.args[0].width == 1 and is_movable(a):
                    return summed(a, _times(weight, b.args[0]))
        if not is_movable(x):
            return ir.fold(x * weight if weight else x, level)
        if x.op != "product":
            return x.on(*(summed(arg, weight) for arg in x.args))
        return x.on(summed(x.args[0], weight), x.args[1], *(summed(s, weight) for s in x.args[2:]))

    result = summed(y.args[0], None)
    # A node with no edges gets 0, even if what multiplies that is infinite.
    return result if result.op == "fold" else ir.make("clear", [result], (), y.width)


def _past_extremum(y: Value) -> Value:
    """A ReLU and a term of the target keep the order of the edges, and so may wait."""
    x = y.args[0]
    if x.op == "gate" and x.args[0] is x.args[1] and x.home is EDGE:
        best = _past_extremum(y.on(x.args[0]))
        return x.on(best, best)
    for varying, fixed in (x.args, x.args[::-1]) if x.op == "add" and x.home is EDGE else ():
        if fixed.home is TARGET:
            return ir.make("clear", [y.on(varying) + ir.at_nodes(fixed)], (), y.width)
    return y


def _hoist(ends: Collection[Level], y: Value) -> Value:
    """Computes once for each node what depends on one end alone."""

    def hoisted(x: Value) -> Value:
        if x.level is not EDGE or x.home not in ends or x.op == "gather":
            return x
        if x.op in ("expand", "cut", "detach"):  # These cost an edge nothing.
            return x.on(hoisted(x.args[0]))
        return ir.gather(ir.at_nodes(x))

    return y.on(*map(hoisted, y.args)) if y.home is EDGE or y.op in ir.SINKS else y


def _as_dots(y: Value) -> Value:
    """A product with a few columns would leave most lanes of a vector empty."""
    if y.op != "product" or y.level is not EDGE or y.args[0].width != y.attrs[0]:
        return y
    (x, weight, *start), (depth, columns) = y.args, y.attrs
    if columns > 2 or depth <= _SHALLOW:
        return y
    terms = ir.expand(x, columns, depth) * ir.transpose(weight, depth, columns)
    return sum(start, ir.reduce("sum", terms, depth, 1))
