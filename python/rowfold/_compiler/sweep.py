"""One pass over the edges. Its inputs are numbered, and its outputs are sinks."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from rowfold._compiler import assembly, ir, slabs
from rowfold._compiler.call import Call
from rowfold._compiler.ir import EDGE, SOURCE, TABLE, TARGET, UNIFORM, Level, Value
from rowfold._compiler.on_gpu import Kernels
from rowfold._native import messages
from rowfold._native.keys import REVERSED
from rowfold._native.plans import copy_edges
from rowfold._native.torch_arrays import CudaArrays, without_autocast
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
        self._kernels: dict[tuple[CudaArrays, torch.dtype], Kernels] = {}
        self.last_on_gpu: Kernels | None = None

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
        if isinstance(arrays, CudaArrays):
            self._run_on_gpu(arrays, key, variant, inputs, outputs, dtype)
            return outputs
        if not self.is_native:
            _run_slabs(self.sinks, key, variant, inputs, outputs, dtype)
            return outputs
        if self._is_by_source:
            plan = plan_of(key, variant ^ REVERSED)[1]
        program, constants = self._assembled
        if dtype not in self._constants:
            self._constants[dtype] = torch.tensor([constants], dtype=dtype, device="cpu")
        exported = [
            *map(arrays.rows_in, [*widened(inputs, dtype), self._constants[dtype]]),
            *map(arrays.out, outputs),
        ]
        program.run(plan, dtype is torch.float64, exported, arrays.context())
        return outputs

    def _run_on_gpu(
        self,
        arrays: CudaArrays,
        key: Any,
        variant: int,
        inputs: Sequence[Tensor],
        outputs: list[Tensor],
        dtype: torch.dtype,
    ) -> None:
        if (arrays, dtype) not in self._kernels:
            self._kernels[arrays, dtype] = Kernels(self.sinks, arrays, dtype is torch.float64)
        kernels = self.last_on_gpu = self._kernels[arrays, dtype]
        results = dict(zip(self.sinks, outputs, strict=True))
        if kernels.kernels:
            kernels.run(key, variant, widened(inputs, dtype), results)
        if kernels.left:
            _run_slabs(
                kernels.left, key, variant, inputs, [results[y] for y in kernels.left], dtype
            )
        for out in filter(Tensor.is_floating_point, outputs):
            messages.spoil_if_stale(arrays, out)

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


def widened(inputs: Sequence[Tensor], dtype: torch.dtype) -> list[Tensor]:
    return [x if x.dtype is dtype or not x.is_floating_point() else x.to(dtype) for x in inputs]


def _run_slabs(sinks: Sequence[Value], key: Any, variant: int, *rest: Any) -> None:
    edge_index = copy_edges(*plan_of(key, variant), "int64")
    with without_autocast(edge_index):
        slabs.run(sinks, edge_index, *rest)


sweep_of = functools.lru_cache(maxsize=1024)(Sweep)
