"""Runs a sweep on a GPU: in generated kernels where those suit, and otherwise on slabs."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rowfold._compiler import assembly, cuda_source, ir
from rowfold._compiler.ir import SOURCE, TARGET, Level, Value
from rowfold._native import messages
from rowfold._native.keys import REVERSED
from rowfold._native.nvrtc import CompileError
from rowfold._native.torch_arrays import CudaArrays
from rowfold._native.torch_plans import plan_of
from rowfold._torch.obstacles import warn_once

# With more multiplications for each edge, cuBLAS on a slab is the faster.
_MOST_TERMS = 1024


class Kernel(NamedTuple):
    compiled: messages.CompiledMessage
    arrays: list[Value]
    rows: Level


class Kernels:
    """Those of a sweep, for one device and float type. `left` are the sinks that none computes."""

    def __init__(self, sinks: Sequence[Value], arrays: CudaArrays, is_double: bool) -> None:
        reasons = {y: reason for y in sinks if (reason := _obstacle(y))}
        self.kernels: list[Kernel] = []
        for rows, part in _by_direction([y for y in sinks if y not in reasons]):
            try:
                source = cuda_source.generate(part, rows, is_double)
                compiled = messages.load(arrays.machine_code(source.text), source.sizes, arrays)
                self.kernels.append(Kernel(compiled, source.arrays, rows))
            except cuda_source.TooLargeError:
                reasons |= dict.fromkeys(part, "its values are too wide for a kernel's registers")
            except CompileError as error:
                warn_once(f"rowfold is running messages on slabs: {error}")
                reasons |= dict.fromkeys(part, str(error).splitlines()[0])
        self.left = [y for y in sinks if y in reasons]
        self.reason = "; ".join(dict.fromkeys(reasons.values()))
        self._lookups = [y.args for y in ir.walk(sinks) if y.op == "lookup"]

    def run(
        self, key: Any, variant: int, inputs: Sequence[Tensor], results: dict[Value, Tensor]
    ) -> None:
        for table, ids in self._lookups if self.kernels else ():
            index, rows = inputs[ids.attrs[0]], len(inputs[table.attrs[0]])
            inside = ((index >= 0) & (index < rows)).all()
            torch._assert_async(inside, f"an edge's index is out of range for {rows} rows")
        for compiled, values, end in self.kernels:
            arrays, plan = plan_of(key, variant ^ REVERSED if end is SOURCE else variant)
            given = [
                arrays.rows_in(inputs[x.attrs[0]]) if x.op == "input" else arrays.out(results[x])
                for x in values
            ]
            compiled.run(plan, given, arrays.context())


def _obstacle(sink: Value) -> str | None:
    if not assembly.can_assemble([sink]):
        return "it has a function that only torch has"
    if sink.op == "scatter":
        return "it sums into a table"
    for y in ir.walk([sink]):
        if y.op in ("product", "outer") and y.args[0].width * y.attrs[1] > _MOST_TERMS:
            return "its products are left to cuBLAS"
    return None


def _by_direction(sinks: list[Value]) -> list[tuple[Level, list[Value]]]:
    """Nothing is added atomically, so sums into sources need a kernel that goes by source."""
    by_source = [y for y in sinks if y.level is SOURCE]
    if by_source and all(y.level is not TARGET for y in sinks):
        return [(SOURCE, sinks)]
    parts = (SOURCE, by_source), (TARGET, [y for y in sinks if y not in by_source])
    return [(rows, part) for rows, part in parts if part]
