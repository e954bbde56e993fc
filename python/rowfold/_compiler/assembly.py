"""Turns a sweep into instructions for the tile interpreter, as src/core/message.h defines them."""

import enum
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from rowfold._compiler import ir
from rowfold._compiler.functions import PRIMITIVES
from rowfold._compiler.ir import Value
from rowfold._native import messages

_Opcode = enum.IntEnum(
    "_Opcode", "MAP COPY SUM LARGEST PRODUCT RANDOM WON ADD MAX MIN TOTAL SQUARES OUTER", start=0
)
_REGISTER, _IDS, _SEED = 0, 6, 7  # The places that are not levels.
_LINE = 16  # Columns.
# The registers of elementwise work stay in the first cache, and those of products in the second.
_NEAR_NUMBERS, _FAR_NUMBERS, _PRODUCT_TILE = 5 << 10, 64 << 10, 48


class _View(NamedTuple):
    """A value's place in the rows of an array. Repeating or cutting it needs no instruction."""

    array: int
    dims: tuple[tuple[int, int], ...]  # Sizes and strides.
    offset: int = 0
    ids: int = -1

    def strides(self, shape: Sequence[int]) -> list[int] | None:
        """Those that read it as `shape`, if there are any."""
        dims, strides = [dim for dim in self.dims if dim[0] > 1], []
        for size in reversed(shape):
            if size == 1:
                strides.append(0)
                continue
            left, stride = dims.pop()
            while left % size and dims and dims[-1][1] == left * stride:
                left *= dims.pop()[0]
            if left % size:
                return None
            dims += [(left // size, stride * size)] * (left > size)
            strides.append(stride)
        return strides[::-1]


def _common_shape(views: Sequence[_View]) -> list[int] | None:
    bounds = {1}
    for view in views:
        bounds.update(itertools.accumulate((size for size, _ in view.dims[::-1]), int.__mul__))
    steps = list(itertools.pairwise(sorted(bounds)))
    return None if any(b % a for a, b in steps) else [b // a for a, b in reversed(steps)]


class _Instruction(NamedTuple):
    opcode: int
    function: int
    shape: Sequence[int]
    operands: Sequence[tuple[_View, Sequence[int]]]  # The result first, each with its strides.
    has_few_terms: bool = False


def can_assemble(sinks: Sequence[Value]) -> bool:
    lacking = {"foreign", *PRIMITIVES} - set(messages.FUNCTIONS)
    return not any(value.op in lacking for value in ir.walk(sinks))


def assemble(
    sinks: Sequence[Value], inputs: Sequence[Value], is_reversed: bool
) -> tuple[messages.Program, list[float]]:
    """The program, and the row of constants that it takes after `inputs`."""
    assembler = _Assembler(sinks, inputs)
    if is_reversed:
        other: dict[int, int] = {ir.SOURCE: ir.TARGET, ir.TARGET: ir.SOURCE}
        assembler.arrays = [(other.get(place, place), width) for place, width in assembler.arrays]
    return assembler.program(len(inputs) + 1, len(sinks)), assembler.constants


class _Assembler:
    def __init__(self, sinks: Sequence[Value], inputs: Sequence[Value]) -> None:
        values = ir.walk([*sinks, ir.constant(1)])
        constants = [value for value in values if value.op == "constant"]
        self.constants = [float.fromhex(value.attrs[0]) for value in constants]
        self.uses = ir.uses(sinks)
        self.code: list[_Instruction] = []

        places = {v.args[-1]: _IDS for v in values if v.op in ("lookup", "scatter")}
        places |= {v.args[0]: _SEED for v in values if v.op == "random"}
        self.arrays = [(places.get(x, int(x.level)), x.width) for x in inputs]
        self.arrays += [(ir.UNIFORM, len(constants)), *((y.level, y.width) for y in sinks)]
        self.views = {x: _View(i, ((x.width, 1),)) for i, x in enumerate(inputs)}
        self.views |= {x: _View(len(inputs), (), i) for i, x in enumerate(constants)}
        self.views |= {y: _View(len(inputs) + 1 + i, ((y.width, 1),)) for i, y in enumerate(sinks)}
        for sink in sinks:
            self.finish(sink, self.views[sink])

    def finish(self, y: Value, out: _View) -> None:
        x = y.args[0]
        match y.op:
            case "store":
                self.copy(self.view(x), out)
            case "fold" | "scatter":
                out = out._replace(ids=self.view(y.args[2]).array) if y.op == "scatter" else out
                self.elementwise(_Opcode.ADD, out, self.factors(x))
            case "extremum":
                operands = self.dense(x), self.views[ir.winner(y)]
                self.emit(_Opcode[y.attrs[0].upper()], (1, 1, y.width), out, *operands)
            case "total" | "squares":
                self.emit(_Opcode[y.op.upper()], (1, 1, y.width), out, self.dense(x))
            case "outer":
                depth, columns = y.attrs
                shape = x.width // depth, depth, columns
                left, right = (self.matrix(arg, shape[0]) for arg in y.args)
                factors = [
                    (out, (0, columns, 1)),
                    (left, (depth, 1, 0)),
                    (right, (columns, 0, 1)),
                ]
                self.code.append(_Instruction(_Opcode.OUTER, 0, shape, factors, ir.is_sparse(x)))

    def view(self, y: Value) -> _View:
        if y not in self.views:
            self.views[y] = self.compute(y)
        return self.views[y]

    def compute(self, y: Value) -> _View:
        x = y.args[0]
        match y.op, y.attrs:
            case (("gather" | "detach"), _):
                return self.view(x)
            case "lookup", _:
                return self.view(x)._replace(ids=self.view(y.args[1]).array)
            case "expand", (count, inner):
                view, (outer, within) = self.shaped(self.view(x), (x.width // inner, inner))
                return view._replace(dims=((x.width // inner, outer), (count, 0), (inner, within)))
            case "cut", (size, start, length):
                view, (outer, step) = self.shaped(self.view(x), (x.width // size, size))
                dims = (x.width // size, outer), (length, step)
                return view._replace(dims=dims, offset=view.offset + start * step)
            case "transpose", attrs:
                sizes = x.width // math.prod(attrs), *attrs
                view, strides = self.shaped(self.view(x), sizes)
                return view._replace(dims=tuple((sizes[i], strides[i]) for i in (0, 2, 1, 3)))
            case "product", _:
                return self.product(y, y.args[2] if len(y.args) > 2 else None)
            case "add", _:
                for a, b in (y.args, y.args[::-1]):
                    if (
                        self.is_private(a, "product")
                        and len(a.args) == 2
                        and not ir.is_sparse(a.args[0])
                    ):
                        return self.product(a, b)
                    if self.is_private(a, "mul"):
                        return self.map("muladd", y.width, [*a.args, b])
        if y.op in PRIMITIVES:
            return self.map(y.op, y.width, y.args)

        out = self.register(y.width)
        match y.op, y.attrs:
            case "cat", (outer,):
                for part in y.args:
                    dims = (outer, y.width // outer), (part.width // outer, 1)
                    self.copy(self.view(part), out._replace(dims=dims))
                    out = out._replace(offset=out.offset + part.width // outer)
                return out._replace(offset=0)
            case (("sum" | "largest"), (count, inner)):
                shape = y.width // inner, count, inner
                views = self.factors(x) if y.op == "sum" else [self.view(x)]
                operands = [self.shaped(view, shape, vectors=True) for view in views]
                opcode = _Opcode[y.op.upper()]
                self.code.append(_Instruction(opcode, 0, shape, [(out, (inner, 0, 1)), *operands]))
            case "random", _:
                seed = self.view(x)._replace(dims=((y.width, 0),))
                self.emit(_Opcode.RANDOM, (1, 1, y.width), out, seed)
            case "won", _:
                self.emit(_Opcode.WON, (1, 1, y.width), out, self.view(x), self.dense(y.args[1]))
            case _:
                raise NotImplementedError(f"the interpreter has no {y.op}")
        return out

    def is_private(self, x: Value, op: str) -> bool:
        """Whether `x` may be folded into the one instruction that reads it."""
        return x.op == op and self.uses[x] == 1

    def factors(self, x: Value) -> list[_View]:
        args = x.args if self.is_private(x, "mul") else (x, ir.constant(1, x.width))
        return [self.view(arg) for arg in args]

    def map(self, function: str, width: int, args: Sequence[Value]) -> _View:
        views, out = [self.view(arg) for arg in args], self.register(width)
        self.elementwise(_Opcode.MAP, out, views, messages.FUNCTIONS.index(function))
        return out

    def product(self, y: Value, start: Value | None) -> _View:
        depth, columns = y.attrs
        shape, out = (y.width // columns, depth, columns), self.register(y.width)
        operands: list[tuple[_View, Sequence[int]]] = [
            (out, (columns, 0, 1)),
            (self.matrix(y.args[0], shape[0]), (depth, 1, 0)),
            (self.view(y.args[1]), (0, columns, 1)),
        ]
        operands += [(self.matrix(start, shape[0]), (columns, 0, 1))] if start else []
        is_sparse = start is None and ir.is_sparse(y.args[0])
        self.code.append(_Instruction(_Opcode.PRODUCT, 0, shape, operands, is_sparse))
        return out

    def elementwise(self, opcode: int, out: _View, views: list[_View], function: int = 0) -> None:
        views = [self.merged(view) for view in views]
        while (shape := _common_shape([out, *views])) is None or len(shape) > 3:
            worst = max(range(len(views)), key=lambda i: len(views[i].dims))
            views[worst] = self.copied(views[worst])
        shape = [1, 1, 1, *shape][-3:]
        operands = [self.shaped(view, shape, vectors=True) for view in (out, *views)]
        self.code.append(_Instruction(opcode, function, shape, operands))

    def emit(self, opcode: int, shape: Sequence[int], *views: _View) -> None:
        self.code.append(_Instruction(opcode, 0, shape, [self.shaped(v, shape) for v in views]))

    def copy(self, view: _View, out: _View) -> None:
        view, out = self.merged(view), self.merged(out)
        if (shape := _common_shape([view, out])) is None:
            self.copy(self.copied(view), out)
            return
        *leading, a, b, c = shape = [1, 1, 1, *shape][min(len(shape), 3) :]
        both = [self.shaped(x, shape) for x in (out, view)]
        for index in itertools.product(*map(range, leading)):
            operands: list[tuple[_View, Sequence[int]]] = [
                (x._replace(offset=x.offset + sum(map(int.__mul__, index, steps))), steps[-3:])
                for x, steps in both
            ]
            self.code.append(_Instruction(_Opcode.COPY, 0, (a, b, c), operands))

    @staticmethod
    def merged(view: _View) -> _View:
        """The same view in as few dimensions as it can have."""
        dims: list[tuple[int, int]] = []
        for size, stride in view.dims:
            if dims and dims[-1][1] == size * stride:
                size *= dims.pop()[0]
            dims += [(size, stride)] * (size > 1)
        return view._replace(dims=tuple(dims))

    def register(self, width: int) -> _View:
        self.arrays.append((_REGISTER, width))
        return _View(len(self.arrays) - 1, ((width, 1),))

    def copied(self, view: _View) -> _View:
        out = self.register(math.prod(size for size, _ in view.dims))
        self.copy(view, out)
        return out

    def shaped(
        self, view: _View, shape: Sequence[int], vectors: bool = False
    ) -> tuple[_View, Sequence[int]]:
        """With `vectors`, its last axis is dense or repeats one number."""
        strides = view.strides(shape)
        last = max((i for i, size in enumerate(shape) if size > 1), default=0)
        if strides is None or (vectors and strides[last] > 1):
            return self.shaped(self.copied(view), shape)
        return view, strides

    def dense(self, x: Value) -> _View:
        view = self.view(x)
        return view if x.width == 1 or view.strides([x.width]) == [1] else self.copied(view)

    def matrix(self, x: Value, groups: int) -> _View:
        """With rows at even distances, `groups` of them for each edge."""
        view = self.dense(x)
        place, width = self.arrays[view.array]
        fits = place == _REGISTER and width == x.width
        if not fits and (groups > 1 or place not in (_REGISTER, ir.UNIFORM)):
            view = self.views[x] = self.copied(view)
        return view

    def program(self, inputs: int, outputs: int) -> messages.Program:
        starts, columns = self.allocate()
        products = any(step.opcode in (_Opcode.PRODUCT, _Opcode.OUTER) for step in self.code)
        if products:
            tile = max(6, min(_PRODUCT_TILE, _FAR_NUMBERS // columns // 6 * 6))
        else:
            tile = max(8, _NEAR_NUMBERS // columns // 8 * 8)
        arrays = [(place, width, starts.get(i, 0)) for i, (place, width) in enumerate(self.arrays)]
        words = []
        for opcode, function, shape, operands, has_few_terms in self.code:
            fields = [n for x, strides in operands for n in (x.array, x.ids, x.offset, *strides)]
            absent = [-1, -1, 0, 0, 0, 0] * (4 - len(operands))
            words.append([opcode, function, *shape, *fields, *absent, int(has_few_terms)])
        return messages.Program(arrays, inputs, outputs, words, tile)

    def allocate(self) -> tuple[dict[int, int], int]:
        """Where each register starts, and how many columns they fill. Dead ones are reused."""
        mentions = [[x.array for x, _ in step.operands] for step in self.code]
        last = {array: i for i, arrays in enumerate(mentions) for array in arrays}
        starts: dict[int, int] = {}
        free: dict[int, list[int]] = {}
        end = columns = 0
        for i, arrays in enumerate(mentions):
            widths = {a: self.arrays[a][1] for a in arrays if self.arrays[a][0] == _REGISTER}
            for array, width in widths.items():
                if array not in starts and free.get(width):
                    starts[array] = free[width].pop()
                elif array not in starts:
                    starts[array] = end
                    end, columns = end + (-(-width // _LINE) + 1) * _LINE, columns + width
            for array, width in widths.items():
                if last[array] == i:
                    free.setdefault(width, []).append(starts[array])
        return starts, max(columns, 1)
