"""Writes a sweep as an operation for the GPU's skeleton, in src/cuda/device/sweep_rows.cuh.

A group of lanes shares a row, and so an edge. Lane i has columns i, i + lanes, ... of each value.
Elementwise steps stay in registers. A computed value that is read at other columns than a lane's
own, as a sum's is, passes through the group's shared memory.
"""

import math
import struct
from collections.abc import Sequence
from typing import NamedTuple

from rowfold._compiler import ir
from rowfold._compiler.functions import PRIMITIVES
from rowfold._compiler.ir import EDGE, UNIFORM, Level, Value

_BLOCK, _WARP = 128, 32
_MOST_ARRAYS, _MOST_SHARED_BYTES, _MOST_WIDTH = 64, 48 << 10, 2048
# In words of a lane's registers: its sums, and the loads of all the edges that are in flight.
_MOST_KEPT, _MOST_LOADED = 96, 48
_VIEWS = ("expand", "cut", "transpose", "detach")
_LOADS = ("input", "constant", "gather", "lookup", "random")


class TooLargeError(Exception):
    pass


class Source(NamedTuple):
    """Its kernel takes the listed arrays. The sizes are those of `CompiledMessage`."""

    text: str
    arrays: list[Value]  # Inputs and sinks.
    sizes: tuple[int, int, int, int]


def generate(sinks: Sequence[Value], rows: Level, is_double: bool) -> Source:
    """`rows` is the end by which the plan groups the edges. Each fold is into that end."""
    return _Writer(sinks, rows, is_double).source()


class _Loop:
    """The statements for one column, each value once. Index "c" is the lane's own, of `width`."""

    def __init__(self, width: int = 0) -> None:
        self.width = width
        self.lines: list[str] = []
        self.names: dict[tuple[Value, str], str] = {}


class _Member(NamedTuple):
    name: str
    kind: str
    size: int  # In bytes.


class _Writer:
    def __init__(self, sinks: Sequence[Value], rows: Level, is_double: bool) -> None:
        values = ir.walk(sinks)
        self.rows, self.bytes = rows, 8 if is_double else 4
        self.arrays = [*(x for x in values if x.op == "input"), *sinks]
        widest = max(x.width for x in values if x.level is EDGE or x in sinks)
        if widest > _MOST_WIDTH or len(self.arrays) > _MOST_ARRAYS:
            raise TooLargeError
        self.lanes = min(_WARP, max(_power_from(min(widest, 8)), _power_from(widest) // 4))
        self.body: list[str] = []
        self.loads: dict[Value, str] = {}
        self.stored: dict[Value, int] = {}
        self.shared = self.count = 0
        self.state: list[_Member] = []
        self.totals: list[_Member] = []
        self.finish: list[str] = []
        self.finish_totals: list[str] = []
        for width in dict.fromkeys(y.width for y in sinks):
            loop = _Loop(width)
            for y in (y for y in sinks if y.width == width and y.op != "winner"):
                self.sink(y, loop)
            self.body += self.over_own(width, loop.lines)

    def turns(self, width: int) -> int:
        return -(-width // self.lanes)

    def over_own(self, width: int, lines: list[str]) -> list[str]:
        start = f"for (int r = 0; r < {self.turns(width)}; ++r) {{"
        column = f"if (const unsigned c = lane + r * {self.lanes}; c < {width}) {{"
        return ["#pragma unroll", start, column, *lines, "}}"]

    def place(self, y: Value, row: str, kind: str = "A") -> str:
        return f"arrays.row<{kind}>({self.arrays.index(y)}, {row})[c]"

    def sink(self, y: Value, loop: _Loop) -> None:
        name, turns = f"m{self.arrays.index(y)}", self.turns(y.width)
        if y.op == "store":
            loop.lines.append(f"{self.place(y, 'in.id')} = {self.at(y.args[0], 'c', loop)};")
        elif y.op == "fold":
            self.state.append(_Member(name, f"Sums<A, {turns}>", turns * self.bytes))
            loop.lines.append(f"state.{name}.at[r] += {self.at(y.args[0], 'c', loop)};")
            self.finish += self.over_own(y.width, [f"{self.place(y, 'at')} = state.{name}.at[r];"])
        elif y.op == "extremum":
            kind = f"Best<A, {turns}, {str(y.attrs[0] == 'max').lower()}>"
            self.state.append(_Member(name, kind, turns * (self.bytes + 4)))
            loop.lines.append(f"state.{name}.take(r, {self.at(y.args[0], 'c', loop)}, in.id + 1);")
            best = f"{self.place(y, 'at')} = state.{name}.at[r];"
            winner = (
                f"{self.place(ir.winner(y), 'at', 'Winner')} = Winner{{state.{name}.winner[r]}}"
            )
            self.finish += self.over_own(y.width, [best, f"{winner} - 1;"])
        else:
            kind, size = ("A", self.bytes) if y.op == "outer" else ("double", 8)
            self.totals.append(_Member(name, f"Sums<{kind}, {turns}>", turns * size))
            total = f"{self.place(y, '0', kind)} = all.{name}.at[r];"
            self.finish_totals += self.over_own(y.width, [total])
            self.add_to_total(y, f"sums.{name}.at[r]", loop)

    def add_to_total(self, y: Value, total: str, loop: _Loop) -> None:
        if y.op != "outer":
            x = f"double{{{self.at(y.args[0], 'c', loop)}}}"
            loop.lines.append(f"{total} += {x} * {x if y.op == 'squares' else 1};")
            return
        (depth, columns), inner = y.attrs, _Loop()
        left = self.anywhere(y.args[0], f"(i * {depth} + c / {columns})", inner)
        right = self.anywhere(y.args[1], f"(i * {columns} + c % {columns})", inner)
        step = f"{total} = multiply_add({left}, {right}, {total});"
        start = f"for (unsigned i = 0; i < {y.args[0].width // depth}; ++i) {{"
        loop.lines += [start, *inner.lines, step, "}"]

    def at(self, y: Value, index: str, loop: _Loop) -> str:
        """The name of the value's element at `index`."""
        if (y, index) not in loop.names:
            value, self.count = self.element(y, index, loop), self.count + 1
            loop.lines.append(f"const A v{self.count} = {value};")
            loop.names[y, index] = f"v{self.count}"
        return loop.names[y, index]

    def anywhere(self, y: Value, index: str, loop: _Loop) -> str:
        """The same for a reader that takes each element many times, or out of order."""
        if y.op not in (*_VIEWS, *_LOADS):
            self.store(y)
        return self.at(y, index, loop)

    def element(self, y: Value, i: str, loop: _Loop) -> str:
        if y.op in ("sum", "largest", "product", "cat"):
            self.store(y)
        if y in self.stored:
            return f"own[{self.stored[y]} + {i}]"
        x = y.args[0] if y.args else y
        match y.op, y.attrs:
            case "constant", (text,):
                return f"A(__longlong_as_double({_bits(float.fromhex(text))}ULL))"
            case (("input" | "gather"), _):
                return self.load(y, i, loop)
            case "lookup", _:
                row = f"arrays.read<int64_t>({self.arrays.index(y.args[1])}, in.id, 0)"
                return f"arrays.read<A>({self.arrays.index(x)}, {row}, {i})"
            case "random", _:
                return f"F::draw(arrays.read<int64_t>({self.arrays.index(x)}, 0, 0), in.id, {i})"
            case "won", _:
                winner = self.read(x, i, "Winner")
                return f"{winner} == in.id ? {self.at(y.args[1], i, loop)} : A(0)"
            case "detach", _:
                return self.at(x, i, loop)
            case "expand", (count, inner):
                within = (
                    "0u" if x.width == 1 else f"({i} / {count * inner} * {inner} + {i} % {inner})"
                )
                return self.anywhere(x, within, loop)
            case "cut", (size, start, length):
                return self.anywhere(
                    x, f"({i} / {length} * {size} + {start} + {i} % {length})", loop
                )
            case "transpose", (first, second, inner):
                block = first * second * inner
                swapped = f"{i} / {inner} % {first} * {second} + {i} % {block} / {first * inner}"
                within = f"({i} / {block} * {block} + ({swapped}) * {inner} + {i} % {inner})"
                return self.anywhere(x, within, loop)
        assert y.op in PRIMITIVES, y.op
        return f"F::f_{y.op}({', '.join(self.at(arg, i, loop) for arg in y.args)})"

    def read(self, y: Value, index: str, kind: str = "A") -> str:
        x = y.args[0] if y.op == "gather" else y
        rows = {UNIFORM: "0", EDGE: "in.id", self.rows: "row"}
        row = rows.get(x.level, "edge.neighbor")
        return f"arrays.read<{kind}>({self.arrays.index(x)}, {row}, {index})"

    def load(self, y: Value, index: str, loop: _Loop) -> str:
        """What differs from edge to edge is loaded ahead, for several of them at once."""
        is_own = index == "c" and loop.width == y.width
        varies = y.level is EDGE and y.home is not self.rows
        fits = self.loaded_words() + self.turns(y.width) * self.bytes // 4 <= _MOST_LOADED
        if is_own and varies and fits:
            self.loads.setdefault(y, f"x{len(self.loads)}")
        return f"in.{self.loads[y]}[r]" if is_own and y in self.loads else self.read(y, index)

    def loaded_words(self) -> int:
        return sum(self.turns(y.width) for y in self.loads) * self.bytes // 4

    def store(self, y: Value) -> None:
        if y in self.stored:
            return
        start, self.shared = self.shared, self.shared + y.width
        if y.op == "cat":
            lines, before, (outer,) = [], start, y.attrs
            for part in y.args:
                size = part.width // outer
                lines += self.copy(part, f"{before} + c / {size} * {y.width // outer} + c % {size}")
                before += size
        elif y.op in ("sum", "largest"):
            lines = self.reduce(y, start)
        elif y.op == "product":
            lines = self.multiply(y, start)
        else:
            lines = self.copy(y, f"{start} + c")
        self.body += [*lines, "__syncwarp(mask);"]
        self.stored[y] = start

    def copy(self, y: Value, place: str) -> list[str]:
        loop = _Loop(y.width)
        value = self.at(y, "c", loop)
        return self.over_own(y.width, [*loop.lines, f"own[{place}] = {value};"])

    def reduce(self, y: Value, start: int) -> list[str]:
        """Where there are fewer results than lanes, a team shares each."""
        (x,), (count, inner), is_sum = y.args, y.attrs, y.op == "sum"
        loop = _Loop(x.width if y.width == 1 else 0)
        team = min(max(1, self.lanes // _power_from(y.width)), _power_from(count))
        team = self.lanes if y.width == 1 else team
        index = "c" if y.width == 1 else f"((o / {inner} * {count} + j) * {inner} + o % {inner})"
        value = self.at(x, index, loop)
        loop.lines.append(f"part = {'part + ' if is_sum else 'F::f_maximum(part, '}{value}")
        loop.lines[-1] += ";" if is_sum else ");"
        if y.width == 1:
            terms = self.over_own(x.width, loop.lines)
        else:
            each = f"for (unsigned j = lane % {team}; j < {count} && o < {y.width}; j += {team}) {{"
            terms = ["#pragma unroll 4", each, *loop.lines, "}"]
        return [
            f"for (unsigned first = 0; first < {y.width}; first += {self.lanes // team}) {{",
            f"const unsigned o = first + lane / {team};",
            f"A part = A(__longlong_as_double({_bits(0 if is_sum else -math.inf)}ULL));",
            *terms,
            f"part = F::across<{str(not is_sum).lower()}>(part, {team}, mask);",
            f"if (o < {y.width} && lane % {team} == 0) own[{start} + o] = part;",
            "}",
        ]

    def multiply(self, y: Value, start: int) -> list[str]:
        (depth, columns), loop, inner = y.attrs, _Loop(y.width), _Loop()
        first = self.at(y.args[2], "c", loop) if len(y.args) > 2 else "0"
        left = self.anywhere(y.args[0], f"(c / {columns} * {depth} + j)", inner)
        right = self.anywhere(y.args[1], f"(j * {columns} + c % {columns})", inner)
        loop.lines += [f"A sum = {first};", "#pragma unroll 4"]
        loop.lines += [f"for (unsigned j = 0; j < {depth}; ++j) {{", *inner.lines]
        loop.lines += [
            f"sum = multiply_add({left}, {right}, sum);",
            "}",
            f"own[{start} + c] = sum;",
        ]
        return self.over_own(y.width, loop.lines)

    def source(self) -> Source:
        state, totals = (sum(-(-m.size // 8) * 8 for m in ms) for ms in (self.state, self.totals))
        merging, shared = _BLOCK // 2 * max(state, totals), self.shared * _BLOCK // self.lanes
        if state + totals > 4 * _MOST_KEPT or merging + shared * self.bytes > _MOST_SHARED_BYTES:
            raise TooLargeError
        loads = [
            line
            for y, name in self.loads.items()
            for line in self.over_own(y.width, [f"in.{name}[r] = {self.read(y, 'c')};"])
        ]
        # A long body would only be repeated, and already has much in flight.
        batch = 1 if self.count > 64 else min(4, _MOST_LOADED // max(self.loaded_words(), 1))
        text = _TEMPLATE.format(
            real="double" if self.bytes == 8 else "float",
            winner="uint64_t" if self.bytes == 8 else "uint32_t",
            batch=batch,
            state=_struct("State", self.state, state),
            totals=_struct("Totals", self.totals, totals),
            loaded=" ".join(f"A {n}[{self.turns(y.width)}];" for y, n in self.loads.items()),
            own=f"shared<A>({merging}) + threadIdx.x / {self.lanes} * {self.shared}",
            load="\n".join(loads),
            add="\n".join(self.body + ["__syncwarp(mask);"] * bool(self.shared)),
            finish="\n".join(self.finish),
            finish_totals="\n".join(self.finish_totals),
        )
        return Source(text, self.arrays, (self.lanes, state, totals, shared * self.bytes))


def _power_from(least: int) -> int:
    return 1 << (least - 1).bit_length()


def _bits(number: float) -> str:
    return "0x" + struct.pack(">d", number).hex()


def _struct(name: str, members: list[_Member], size: int) -> str:
    if not members:
        return f"using {name} = Nothing;"
    fields = " ".join(f"{m.kind} {m.name};" for m in members)
    adds = " ".join(f"{m.name}.add(other.{m.name});" for m in members)
    method = f"ROWFOLD_DEVICE void add(const {name}& other) {{ {adds} }}"
    return f"struct {name} {{ {fields} {method} }}; static_assert(sizeof({name}) == {size});"


_TEMPLATE = """#include "cuda/device/message.cuh"

using namespace rowfold;
using namespace rowfold::cuda;
using namespace rowfold::cuda::generated;
using A = {real};
using Winner = {winner};
using F = Functions<A>;

struct Message {{
using Args = Arrays;
static constexpr int kBatch = {batch};
static constexpr bool kTakesBatches = false;
{state}
{totals}
struct Loaded {{ EdgeId id; {loaded} }};

const Arrays& arrays;
const unsigned lane, mask;
A* const own;
NodeId row = 0;
Totals sums;

ROWFOLD_DEVICE Message(const Arrays& given, const Lane& place)
    : arrays(given), lane(place.index), mask(place.group_mask), own({own}) {{}}
ROWFOLD_DEVICE void open(NodeId opened) {{ row = opened; }}
ROWFOLD_DEVICE Totals totals() const {{ return sums; }}

ROWFOLD_DEVICE Loaded load(Edge edge) const {{
Loaded in{{__ldg(arrays.edge_ids + edge.position)}};
{load}
return in;
}}

ROWFOLD_DEVICE void add(Edge edge, const Loaded& in, State& state) {{
{add}
}}

ROWFOLD_DEVICE void finish(NodeId at, const State& state) const {{
{finish}
}}

ROWFOLD_DEVICE void finish_totals(const Totals& all) const {{
{finish_totals}
}}
}};

extern "C" __global__ void __launch_bounds__(kBlock, kLeastResidentBlocks)
rowfold_message(const __grid_constant__ sweeping::Launch launch,
                const __grid_constant__ Arrays arrays) {{
sweeping::sweep_rows<Message>(launch, arrays);
}}
"""
