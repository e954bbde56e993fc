"""The backward pass of a sweep, as more values. It is differentiable in the same way."""

from collections.abc import Mapping, Sequence

from rowfold._compiler import foreign, ir
from rowfold._compiler.functions import PRIMITIVES
from rowfold._compiler.ir import EDGE, UNIFORM, Value


def gradients(grads: Mapping[Value, Value], winners: Mapping[Value, Value]) -> dict[Value, Value]:
    """The gradient of each input that has one, from those of the sinks."""
    # These are for each edge, also where the value itself is uniform.
    pending = dict(grads)
    finished: dict[Value, Value] = {}
    folded: dict[Value, Value] = {}

    def add(sums: dict[Value, Value], value: Value, term: Value) -> None:
        sums[value] = sums[value] + term if value in sums else term

    for value in reversed(ir.walk(grads)):
        if value not in pending or not value.needs_grad:
            continue
        g, args = pending[value], value.args
        if value.op == "input":
            add(finished, value, ir.total(g) if value.level is UNIFORM else ir.store(g))
        elif value.op == "gather":
            add(folded, args[0], g)
        elif value.op == "lookup":
            add(finished, args[0], ir.make("scatter", [g, *args], (), g.width, args[0].level))
        else:
            if value.op == "product" and args[1].needs_grad:
                add(finished, args[1], _outer(args[0], g, *value.attrs))
            for arg, term in zip(args, _terms(value, g, winners), strict=False):
                if term is not None and arg.needs_grad:
                    add(pending, arg, term)
    return finished | {x: _folded(g, x.level) for x, g in folded.items()}


def _outer(x: Value, g: Value, depth: int, columns: int) -> Value:
    if ir.is_sparse(g):  # The interpreter skips the zeros of the first factor.
        turned = ir.make("outer", [g, x], (columns, depth), depth * columns, UNIFORM)
        return ir.transpose(turned, columns, depth)
    return ir.make("outer", [x, g], (depth, columns), depth * columns, UNIFORM)


def _folded(g: Value, level: ir.Level) -> Value:
    return -ir.fold(g.args[0], level) if g.op == "neg" else ir.fold(g, level)


def _terms(y: Value, g: Value, winners: Mapping[Value, Value]) -> Sequence[Value | None]:
    """What `y`, whose gradient is `g`, adds to that of each argument."""
    if derivatives := y.op in PRIMITIVES and PRIMITIVES[y.op].derivatives:
        return derivatives(g, y, *y.args)
    x = y.args[0]
    match y.op, y.attrs:
        case (("store" | "total"), _):
            return [g]
        case "squares", _:
            return [x * (g + g)]
        case "fold", _:
            return [ir.gather(g)]
        case "scatter", _:
            return [ir.lookup(g, y.args[2])]
        case "extremum", _:
            return [ir.make("won", [ir.gather(winners[y]), ir.gather(g)], (), y.width, EDGE)]
        case "won", _:
            return [None, y.on(x, g)]
        case "expand", (count, inner):
            return [ir.reduce("sum", g, count, inner)]
        case "sum", (count, inner):
            return [ir.expand(g, count, inner)]
        case "transpose", (first, second, inner):
            return [ir.transpose(g, second, first, inner)]
        case "cut", (size, start, length):
            outer, margins = y.width // length, (start, size - start - length)
            before, after = ([ir.constant(0, n * outer)] if n else [] for n in margins)
            return [ir.cat([*before, g, *after], outer)]
        case "cat", (outer,):
            sizes = [arg.width // outer for arg in y.args]
            return [ir.cut(g, sum(sizes), sum(sizes[:i]), size) for i, size in enumerate(sizes)]
        case "product", (depth, columns):
            return [ir.product(g, ir.transpose(y.args[1], depth, columns), columns), None, g]
        case "outer", (depth, columns):
            turned = ir.transpose(g, depth, columns)
            return [ir.product(y.args[1], turned, columns), ir.product(x, g, depth)]
        case "foreign", _:
            return foreign.terms(y, g)
    raise NotImplementedError(f"{y.op} has no derivative")
