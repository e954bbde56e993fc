"""One pass over the edges. Its inputs are numbered, and its outputs are sinks."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from rowfold._compiler import assembly, ir, slabs
from rowfold._compiler.call import Call
from rowfold._compiler.ir import EDGE, SOURCE, TABLE, TARGET, UNIFORM, Level, Value
from rowfold._native.keys import REVERSED
from rowfold._native.plans import copy_edges
from rowfold._native.torch_arrays import TORCH, without_autocast
from rowfold._native.torch_plans import plan_of


class Sweep:
    def __init__(self, sinks: tuple[Value, ...]) -> None:
        self.sinks = sinks
        inputs = [value for value in ir.walk(sinks) if value.op == "input"]
        self.inputs = sorted(inputs, key=lambda value: value.attrs[0])
        self.is_native = assembly.can_assemble(sinks)
        levels = {y.level for y in sinks}
        # It then goes over the transposed plan, whose tasks own the sources.
        self._is_by_source = SOURCE in levels and TARGET not in levels
        self._constants: dict[torch.dtype, Tensor] = {}

    @functools.cached_property
    def _assembled(self) -> Any:
        return assembly.assemble(self.sinks, self.inputs, self._is_by_source)

    def unfused(self, call: Call, inputs: Sequence[Tensor]) -> list[Tensor]:
        """The outputs from torch's own operators, for its compiler to fuse and differentiate."""
        outputs = self.fake(inputs, call.sizes, call.dtype, call.device)
        edge_index = torch.stack([call.end(SOURCE), call.end(TARGET)])
        slabs.run(self.sinks, edge_index, inputs, outputs, call.dtype, at_once=True)
        return outputs

    def run(
        self, key: Any, variant: int, inputs: Sequence[Tensor], rows: list[int], dtype: torch.dtype
    ) -> list[Tensor]:
        arrays, plan = plan_of(key, variant)
        outputs = [arrays.empty(*kind) for kind in self._kinds(inputs, rows, dtype)]
        if arrays is not TORCH or not self.is_native:
            edge_index = copy_edges(arrays, plan, "int64")
            with without_autocast(edge_index):
                slabs.run(self.sinks, edge_index, inputs, outputs, dtype)
            return outputs
        if self._is_by_source:
            plan = plan_of(key, variant ^ REVERSED)[1]
        program, constants = self._assembled
        if dtype not in self._constants:
            self._constants[dtype] = torch.tensor([constants], dtype=dtype, device="cpu")
        given = [
            x if x.dtype is dtype or not x.is_floating_point() else x.to(dtype) for x in inputs
        ]
        exported = [
            *map(arrays.rows_in, [*given, self._constants[dtype]]),
            *map(arrays.out, outputs),
        ]
        program.run(plan, dtype is torch.float64, exported, arrays.context())
        return outputs

    def fake(
        self, inputs: Sequence[Tensor], rows: list[int], dtype: torch.dtype, device: torch.device
    ) -> list[Tensor]:
        kinds = self._kinds(inputs, rows, dtype)
        return [
            torch.empty(size, dtype=getattr(torch, name), device=device) for size, name in kinds
        ]

    def _kinds(
        self, inputs: Sequence[Tensor], rows: list[int], dtype: torch.dtype
    ) -> list[tuple[tuple[int, int], str]]:
        counts: dict[Level, int] = {UNIFORM: 1, SOURCE: rows[0], TARGET: rows[1], EDGE: rows[2]}
        bits = 8 * dtype.itemsize
        names = {"winner": f"int{bits}", "total": "float64", "squares": "float64"}
        return [
            (
                (
                    inputs[y.args[1].attrs[0]].shape[0] if y.level is TABLE else counts[y.level],
                    y.width,
                ),
                names.get(y.op) or f"float{bits}",
            )
            for y in self.sinks
        ]


sweep_of = functools.lru_cache(maxsize=1024)(Sweep)
