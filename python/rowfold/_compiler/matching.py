"""Finds what the tuned kernels already do, and hands it to them."""

import functools
from collections import Counter
from collections.abc import Collection, Iterator

from rowfold._compiler import ir
from rowfold._compiler.ir import EDGE, NARROW, SOURCE, TARGET, UNIFORM, Level, Value

# PyG adds this to a softmax's sum, which is at least 1.
SOFTMAX_EPSILON = 1e-16
# A kernel takes a head at a time, and this many numbers fill a vector.
_LEAST_HEAD = 4
# With fewer numbers in an edge's matrices, sorting the edges by type costs more than it saves.
_LEAST_TYPED = 128


def neighbour(on_cpu: bool, y: Value) -> Value:
    """The plain or weighted neighbour, for `rowfold.aggregate`."""
    if y.op not in ("fold", "extremum") or y.level is not TARGET:
        return y
    x, name = y.args[0], y.attrs or ("sum",)
    if x.op == "gather" and x.home is SOURCE:
        return ir.make("aggregate", x.args, name, y.width, TARGET)
    for rows, weight in _weighted(x):
        if rows.op == "gather" and (weight.op == "input" or not on_cpu):
            return ir.make("aggregate", [rows.args[0], _written(weight)], name, y.width, TARGET)
    return y


def dots(ends: Collection[Level], y: Value) -> Value:
    """The product of the two ends' rows, for `rowfold.edge_dot`."""
    if y.op == "store" and y.args[0].op in ir.WRITTEN & ir.KERNELS:
        return y.args[0]
    if y.width > NARROW or not (pair := _dot_of(y, ends)):
        return y
    return ir.make("dots", [*map(_rows_of, pair)], (), y.width, EDGE)


def typed(ends: Collection[Level], y: Value) -> Value:
    """A row times a matrix from a table, on either side, for one dense product for each type."""
    if y.op != "sum" or y.args[0].op != "mul" or y.args[0].width < _LEAST_TYPED:
        return y
    depth, inner = y.attrs
    for x, matrices in (y.args[0].args, y.args[0].args[::-1]):
        if matrices.op != "lookup" or x.op != "expand" or x.level is not EDGE:
            continue
        columns, is_transposed = x.attrs[0], inner == 1
        if x.attrs == ((columns, depth) if is_transposed else (inner, 1)):
            rows = x.args[0]
            args = [_rows_of(rows) if _is_at(rows, rows.home, ends) else _written(rows)]
            args += matrices.args
            return ir.make("typed", args, (depth, columns, is_transposed), y.width, EDGE)
    return y


def attention(ends: Collection[Level], uses: Counter[Value], y: Value) -> Value:
    """The sources' values, weighted by a softmax over each target's edges."""
    if y.op != "fold" or y.level is not TARGET or uses[y.args[0]] > 1:
        return y
    for value, weight in _weighted(y.args[0]):
        heads, factors = weight.width, _operands(weight, "mul")
        if heads > NARROW or y.width < _LEAST_HEAD * heads or not _is_at(value, SOURCE, ends):
            continue
        for place, factor in enumerate(factors):
            if uses[factor] > 1 or (logit := _logit_of(factor)) is None:
                continue
            score, slope, given = _scoring(logit, value, ends)
            given["value"] = _rows_of(value)
            if others := factors[:place] + factors[place + 1 :]:
                given["edge_weight"] = _written(functools.reduce(Value.__mul__, others))
            attrs = score, slope, heads, *given
            return ir.make("attention", [*given.values()], attrs, y.width, TARGET)
    return y


def _weighted(x: Value) -> Iterator[tuple[Value, Value]]:
    """Each way to read `x` as a source's row times one number for each head."""
    for rows, weight in (x.args, x.args[::-1]) if x.op == "mul" else ():
        if x.width == 1 or (weight.op == "expand" and weight.attrs[1] == 1):
            weight = weight.args[0] if x.width > 1 else weight
            if rows.home is SOURCE and weight.level is EDGE:
                yield rows, weight


def _logit_of(x: Value) -> Value | None:
    """`logit`, if `x` is exp(logit - largest) over its sum."""
    if x.op != "div" or x.args[0].op != "exp" or x.args[0].args[0].op != "sub":
        return None
    powers, divisor = x.args
    logit, largest = powers.args[0].args
    total = ir.fold(powers, TARGET)
    is_shifted = largest is ir.gather(ir.extremum(ir.detach(logit), "max"))
    is_divided = divisor in (ir.gather(total), ir.gather(total + SOFTMAX_EPSILON))
    return logit if is_shifted and is_divided else None


def _scoring(
    logit: Value, value: Value, ends: Collection[Level]
) -> tuple[str, float, dict[str, Value]]:
    """The kernel's score and slope, and its inputs, named as in `attention_calls.Inputs`."""
    terms = _operands(logit, "add")
    for place, term in enumerate(terms):
        if found := _gat(term, ends) or _gatv2(term, value, ends) or _transformer(term, ends):
            if others := terms[:place] + terms[place + 1 :]:
                found[2]["edge_score"] = _written(sum(others[1:], others[0]))
            return found
    return "gat", 1, {"edge_score": _written(logit)}


def _gat(x: Value, ends: Collection[Level]) -> tuple[str, float, dict[str, Value]] | None:
    slope = ir.number_in(x.args[2]) if x.op == "leak" and x.args[0] is x.args[1] else None
    if slope is None:
        return None
    sums: dict[str, Value] = {}
    for term in _operands(x.args[0], "add"):
        name = {SOURCE: "src", TARGET: "dst"}.get(term.home, "")
        name = name if name and _is_at(term, term.home, ends) else "edge_feat"
        sums[name] = sums[name] + term if name in sums else term
    given = {name: (_written if name == "edge_feat" else _rows_of)(y) for name, y in sums.items()}
    return "gat", slope, given


def _gatv2(
    x: Value, value: Value, ends: Collection[Level]
) -> tuple[str, float, dict[str, Value]] | None:
    for inner, att in _summed_factors(x):
        if att.level is UNIFORM and (found := _gat(inner, ends)):
            _, slope, given = found
            if given.keys() == {"src", "dst"} and given["src"] is _rows_of(value):
                return "gatv2", slope, given | {"att": att}
    return None


def _transformer(x: Value, ends: Collection[Level]) -> tuple[str, float, dict[str, Value]] | None:
    scale = ir.constant(1)
    while x.op in ("mul", "div") and UNIFORM in (x.args[0].level, x.args[1].level):
        if x.op == "div" and x.args[0].level is UNIFORM:
            return None
        x, number, op = *(x.args if x.args[1].level is UNIFORM else x.args[::-1]), x.op
        scale = ir.apply(op, scale, number)
    if not (pair := _dot_of(x, ends)):
        return None
    key, query = pair
    query = query * ir.widened(scale, query.width)
    return "dot", 1, {"src": _rows_of(key), "dst": _rows_of(query)}


def _dot_of(x: Value, ends: Collection[Level]) -> tuple[Value, Value] | None:
    """The source's factor and the target's."""
    for a, b in _summed_factors(x):
        if _is_at(a, SOURCE, ends) and _is_at(b, TARGET, ends):
            return a, b
    return None


def _summed_factors(x: Value) -> list[tuple[Value, ...]]:
    """In both orders, if `x` sums a product within each head."""
    if x.op != "sum" or x.attrs[1] != 1 or x.attrs[0] < _LEAST_HEAD or x.args[0].op != "mul":
        return []
    return [x.args[0].args, x.args[0].args[::-1]]


def _operands(x: Value, op: str) -> list[Value]:
    if x.op != op or x.home is not EDGE:
        return [x]
    return [operand for arg in x.args for operand in _operands(arg, op)]


def _is_at(x: Value, end: Level, ends: Collection[Level]) -> bool:
    return x.level is EDGE and x.home is end and (x.op == "gather" or end in ends)


def _rows_of(x: Value) -> Value:
    return x.args[0] if x.op == "gather" else ir.at_nodes(x)


def _written(x: Value) -> Value:
    return x if x.op == "input" and x.level is EDGE else ir.store(x)
