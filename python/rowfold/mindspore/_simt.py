"""The Atlas 350's update, through the C functions of src/ascend/simt/entry_points.cpp.

It is seven kernels, where a CANN operator is one, so it is queued on MindSpore's stream directly.
"""

import ctypes
import functools
import os
from typing import Any

import mindspore as ms  # type: ignore[import-not-found]
import numpy as np

from rowfold._native.runtime import is_deterministic
from rowfold.mindspore import ascend
from rowfold.mindspore._bags import AscendBags, Lookups
from rowfold.mindspore._native import Tensor

_LIBRARY = "ROWFOLD_ASCEND_SIMT_LIBRARY"
_FEATURE_WORDS, _LINE_BYTES = 5, 64


class _StepOptions(ctypes.Structure):
    _fields_ = tuple(
        (name, ctypes.c_int64 if kind is int else ctypes.c_double)
        for name, kind in ascend._STEP_OPTIONS.items()
    )


def is_atlas_350() -> bool:
    return bool(ms._c_expression.MSContext.get_instance().get_ascend_soc_version() == "ascend950")


def is_wanted() -> bool:
    return not is_deterministic() and is_atlas_350()


@functools.cache
def _load(path: str) -> ctypes.CDLL:
    library = ctypes.CDLL(path)
    library.rowfold_simt_describe.restype = library.rowfold_simt_update.restype = ctypes.c_char_p
    return library


def _call(function: Any, *arguments: object) -> None:
    if message := function(*arguments):
        raise ValueError(message.decode())


def _on_npu(tensor: Tensor) -> Tensor:
    """A tensor that was made from an array may still lie on the host."""
    return tensor.to("Ascend").contiguous()


def _lies_on_npu(tensor: Tensor) -> bool:
    return str(tensor.device).startswith("Ascend")


class SimtBags(AscendBags):
    """The device finds the update's repeated rows. `owners` is an int32 zero for each row."""

    def __init__(self, weights: Tensor, lookups: Lookups, cores: int, owners: Tensor) -> None:
        if not os.environ.get(_LIBRARY):
            raise RuntimeError(
                f"set_deterministic(False) on an Atlas 350 needs {_LIBRARY} to name "
                "librowfold_ascend_simt.so: see docs/ascend.md"
            )
        super().__init__(weights, lookups, cores)
        self.library, self.owners = _load(os.environ[_LIBRARY]), owners

    def update(
        self,
        states: tuple[Tensor, ...],
        grad: Tensor,
        sample_weights: Tensor | None,
        optimizer: str,
        options: dict[str, Any],
    ) -> None:
        if len(self.ids) == 0:
            return
        if not all(map(_lies_on_npu, (self.weights, *states, self.owners))):
            raise RuntimeError("the tables and their state must lie on the NPU to be updated")
        batch = len(self.ids), self.num_bags, ("sum", "mean").index(self.pooling)
        sizes = (ctypes.c_int64 * 6)(self.cores, *self.weights.shape, *batch)
        feature, size = (ctypes.c_int64 * _FEATURE_WORDS)(), ctypes.c_int64()
        _call(self.library.rowfold_simt_describe, sizes, feature, ctypes.byref(size))

        integers = [ms.Tensor(np.array(a, np.int64)) for a in (feature, self.ids, self.offsets)]
        floats = self.by_bag(grad), sample_weights
        read = [t if t is None else _on_npu(t) for t in (*integers, *floats)]
        tensors = [*read, self.weights, *(*states, None, None)[:2], self.owners]
        workspace = _on_npu(ms.ops.zeros(size.value + _LINE_BYTES, ms.uint8))
        # MindSpore knows nothing of these kernels. So its own have to be queued before them, and
        # the tensors have to live until they end.
        ms.runtime.synchronize()
        start = workspace.data_ptr() + -workspace.data_ptr() % _LINE_BYTES
        arrays = (ctypes.c_void_p * 10)(*(t if t is None else t.data_ptr() for t in tensors), start)
        rule = _StepOptions(*ascend._step_values(optimizer, options))
        stream = ctypes.c_void_p(ms.runtime.current_stream().stream_ptr())
        _call(self.library.rowfold_simt_update, sizes, ctypes.byref(rule), arrays, stream)
        ms.runtime.synchronize()
