"""Compiles the values that a call has asked for, and runs them on its tensors."""

import functools
from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from rowfold._compiler import execution, ir, rewrites, slabs
from rowfold._compiler.call import Call
from rowfold._compiler.ir import EDGE, NARROW, SOURCE, TARGET, UNIFORM, Level, Value
from rowfold._compiler.schedule import Schedule
from rowfold._compiler.shaped import holds
from rowfold._torch import dense

# Their results are new tensors that no backward pass has saved, which a caller may thus change.
_FRESH = ir.SINKS | {"aggregate", "dots", "typed", "add", "sub", "mul", "div", "product", "count"}
_SMALL_GRAPH = 50_000  # Edges.
# How many numbers stock code has to make. Kernels have to repay the millisecond of recording, and
# slabs only save memory.
_LEAST_GPU_NUMBERS = {False: 1 << 26, True: 1 << 29}


class Program:
    def __init__(
        self, roots: tuple[Value, ...], ends: tuple[Level, ...], on_cpu: bool, is_traced: bool
    ) -> None:
        roots = rewrites.optimized(roots, ends, on_cpu, is_traced)
        self.schedule = Schedule(roots)
        self.work = list(self.schedule.work().items())
        values, uses = ir.walk(roots), ir.uses(roots)
        self.mixes_edges = any(y.op in ("total", "squares") for y in values)
        sources = [y.args[0] if y.op == "clear" else y for y in roots]
        self._is_shared = [
            x.op not in _FRESH or uses[x] > 1 or uses[y] > 1
            for x, y in zip(sources, roots, strict=True)
        ]
        saved = {arg for y in values if y.needs_grad for arg in _saved_by(y)}
        # Stock code saves what it has gathered, so its caller may go on to change the original.
        self._is_copied = [
            x in saved and x.level is not UNIFORM and (x.level is not EDGE or x.width <= NARROW)
            for x in self.schedule.inputs
        ]

    def run(self, call: Call, given: Sequence[Any]) -> list[Tensor]:
        """`given` has, for each input, a number or else a tensor and the dimension of its rows."""
        inputs = []
        for value, is_copied in zip(self.schedule.inputs, self._is_copied, strict=True):
            item = given[value.attrs[0]]
            if not isinstance(item, tuple):
                inputs.append(call.number(item))
                continue
            x = _as_rows(item[0], item[1], item[2], value, call)
            inputs.append(
                dense.private(x) if is_copied and not isinstance(item[0], torch.nn.Parameter) else x
            )
        results = execution.run(self.schedule, call, inputs)
        pairs = zip(results, self._is_shared, strict=True)
        return [
            x.clone(memory_format=torch.contiguous_format) if shared else x for x, shared in pairs
        ]

    @property
    def least_gpu_edges(self) -> int:
        """With fewer, stock code is the faster on a GPU, by how this has just run there."""
        sweeps = self.schedule.sweeps
        on_slabs = any(each.last_on_gpu and each.last_on_gpu.left for each in sweeps)
        return self._numbers_per_edge and _LEAST_GPU_NUMBERS[on_slabs] // self._numbers_per_edge

    @functools.cached_property
    def _numbers_per_edge(self) -> int:
        return sum(slabs.numbers_per_edge(sweep.sinks) for sweep in self.schedule.sweeps)

    @property
    def description(self) -> list[str]:
        lines, at_nodes = [], {SOURCE: Counter[str](), TARGET: Counter[str]()}
        for step in self.schedule.steps:
            y = step.results[0]
            if y.op == "aggregate":
                lines.append(f"the kernel for {'a weighted ' * (len(y.args) > 1)}{y.attrs[0]}")
            elif y.op in ir.KERNELS:
                name = y.attrs[0] if y.op == "attention" else y.op
                lines.append(f"the kernel for {_KERNEL_NAMES[name]}")
            elif y.level in at_nodes and y.op not in ir.SINKS:
                at_nodes[y.level][y.op] += 1
        for sweep in self.schedule.sweeps:
            fused = Counter(
                y.op for y in ir.walk(sweep.sinks) if y.level is EDGE or y.op in ir.SINKS
            )
            where = "over the edges" if sweep.is_native else "on slabs"
            lines.append(f"fused {where}: {_named(fused)}")
            if sweep.last_on_gpu and sweep.last_on_gpu.left:
                lines.append(f"    on a GPU, on slabs: {sweep.last_on_gpu.reason}")
        hoisted = {level.name.lower(): _named(ops) for level, ops in at_nodes.items()}
        return [f"once for each {end}: {ops}" for end, ops in hoisted.items() if ops] + lines


_UNNAMED = ("input", "gather", "expand", "cut", "detach", "guard", "clear", "winner", "count")
_NAMES = {
    "product": "linear",
    "gate": "relu",
    "leak": "leaky_relu",
    "fold": "sum over neighbours",
    "extremum": "max over neighbours",
}
_KERNEL_NAMES = {
    "gat": "attention",
    "gatv2": "GATv2's attention",
    "dot": "dot-product attention",
    "dots": "dot products",
    "typed": "products by type",
}


def _named(ops: Counter[str]) -> str:
    names = [(_NAMES.get(op, op), count) for op, count in ops.items() if op not in _UNNAMED]
    return ", ".join(name if count == 1 else f"{count} x {name}" for name, count in names)


def _saved_by(y: Value) -> Sequence[Value]:
    """The inputs that the backward pass of `y` may keep."""
    if y.op != "aggregate":
        return ir.walk([y], lambda x: x.op == "aggregate")
    return ir.walk(y.args) if any(weight.needs_grad for weight in y.args[1:]) else y.args[1:]


def _as_rows(x: Tensor, axis: int | None, is_ids: bool, value: Value, call: Call) -> Tensor:
    if axis:
        x = x.movedim(axis, 0)
    if axis is None or x.dim() != 2:
        x = x.reshape(1 if value.level is UNIFORM else x.shape[0], value.width)
    if is_ids:
        return x.to(call.device, torch.int64)
    if x.dtype is call.dtype and x.device == call.device:
        return x
    # A sweep widens the edges' own features itself, so that no copy of them is kept.
    is_left = value.level is EDGE and x.is_floating_point()
    return x if is_left else x.to(call.device, call.dtype)


compiled = functools.lru_cache(maxsize=1024)(Program)


def choose(roots: tuple[Value, ...], call: Call) -> Program:
    """On a small graph, the steps at the nodes may cost more than they save."""
    rows, on_cpu = call.rows, call.device.type == "cpu"
    ends = tuple([end for end in (SOURCE, TARGET) if not holds(rows[end] > rows[EDGE])])
    best = compiled(roots, ends, on_cpu, call.is_traced)
    if call.is_traced or not on_cpu or rows[EDGE] > _SMALL_GRAPH:
        return best
    return min(
        (best, compiled(roots, (), on_cpu, False)),
        key=lambda program: sum([cost * rows[level] for level, cost in program.work]),
    )
