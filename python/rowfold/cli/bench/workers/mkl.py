"""MKL's inspector-executor: a handle with hints, optimised once for each width."""

import ctypes
import weakref
from collections.abc import Sequence
from ctypes import byref, c_float, c_int, c_void_p
from typing import Any

from numpy.typing import NDArray

from rowfold.cli.bench.workers.serve import Step
from rowfold.cli.bench.workers.wire import aligned

Csr = tuple[NDArray[Any], NDArray[Any], NDArray[Any]]  # 32-bit offsets and indices, and values.

# From mkl_spblas.h.
_BASE_ZERO, _ALLOC_FAILED, _NON_TRANSPOSE, _ROW_MAJOR, _AGGRESSIVE = 0, 2, 10, 101, 81
_EXPECTED_CALLS = 100_000


class _Descriptor(ctypes.Structure):
    _fields_ = (("type", c_int), ("mode", c_int), ("diag", c_int))


_GENERAL = _Descriptor(20, 42, 50)
_library: Any = None


def start(path: str) -> str:
    global _library
    _library = ctypes.CDLL(path)
    text = ctypes.create_string_buffer(256)
    _library.MKL_Get_Version_String(text, len(text))
    return text.value.decode().partition("Version ")[2].partition("-")[0]


def keep(*arrays: NDArray[Any]) -> Sequence[NDArray[Any]]:
    return arrays


def products(pairs: Sequence[tuple[Csr, NDArray[Any]]], names: Sequence[str]) -> Step:
    """Each square matrix times its features."""
    calls = [_Product(matrix, x) for matrix, x in pairs]
    return Step(lambda: [call() for call in calls], lambda got: dict(zip(names, got, strict=False)))


class _Product:
    def __init__(self, matrix: Csr, x: NDArray[Any]) -> None:
        self._matrix, self._x = matrix, x  # The handle borrows the arrays.
        self._handle = handle = c_void_p()
        offsets, indices, values = matrix
        arrays = map(_address, (offsets, offsets[1:], indices, values))
        _call("s_create_csr", byref(handle), _BASE_ZERO, len(x), len(x), *arrays)
        weakref.finalize(self, _call, "destroy", handle)
        hint = _NON_TRANSPOSE, _GENERAL, _ROW_MAJOR, x.shape[1], _EXPECTED_CALLS
        _call("set_mm_hint", handle, *hint)
        _call("set_memory_hint", handle, _AGGRESSIVE)
        _call("optimize", handle)

    def __call__(self) -> NDArray[Any]:
        # A fresh output, as on every side. NumPy asks for huge pages, which torch does not.
        out, width = aligned(self._x.shape, "float32"), self._x.shape[1]
        _call(
            "s_mm",
            *(_NON_TRANSPOSE, c_float(1), self._handle, _GENERAL, _ROW_MAJOR),
            *(_address(self._x), width, width, c_float(0), _address(out), width),
        )
        return out


def _call(name: str, *arguments: Any) -> None:
    if status := getattr(_library, f"mkl_sparse_{name}")(*arguments):
        error = MemoryError if status == _ALLOC_FAILED else RuntimeError
        raise error(f"mkl_sparse_{name} returned status {status}")


def _address(array: NDArray[Any]) -> c_void_p:
    return c_void_p(array.ctypes.data)
