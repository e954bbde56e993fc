"""cuSPARSE at its best, as a peer: descriptors, workspace and preprocessing made once.

Torch's `a @ x` makes them again for every product, and takes the default algorithm.
"""

import ctypes
import functools
import weakref
from ctypes import byref, c_float, c_int64, c_size_t, c_void_p
from typing import Any

import torch
from torch import Tensor

# From cusparse.h. The first CSR algorithm is meant for column-major features.
ALGORITHMS = {"ALG2": 6, "ALG3": 12}
_INDEX_32I, _BASE_ZERO, _FLOAT32, _ROW_MAJOR, _NON_TRANSPOSE = 2, 0, 0, 2, 0
_ONE, _ZERO = c_float(1), c_float(0)


class UnavailableError(RuntimeError):
    """cuSPARSE is absent, or declines a product."""


@functools.cache
def _library() -> Any:
    try:
        return ctypes.CDLL("libcusparse.so.12")  # In CUDA 12 and 13; torch has loaded it.
    except OSError as error:
        raise UnavailableError(f"did not load: {error}") from None


def _call(name: str, *arguments: Any) -> None:
    if status := getattr(_library(), f"cusparse{name}")(*arguments):
        raise UnavailableError(f"returned status {status} from cusparse{name}")


def _address(tensor: Tensor) -> c_void_p:
    return c_void_p(tensor.data_ptr())


class Product:
    """`a @ x` into a fresh output, for a float32 `x` and a CSR `a` with 32-bit indices.

    It runs on the default stream, as the benchmark does.
    """

    def __init__(self, a: Tensor, x: Tensor, algorithm: str) -> None:
        self._a, self._x, self._shape = a, x, (a.shape[0], x.shape[1])
        with torch.cuda.device_of(x):
            self._prepare(ALGORITHMS[algorithm])
        self()  # It may decline only now, and a caller can still leave it out.

    def __call__(self) -> Tensor:
        out = self._x.new_empty(self._shape)
        with torch.cuda.device_of(out):
            _call("DnMatSetValues", self._out, _address(out))
            _call("SpMM", *self._arguments, _address(self._workspace))
        return out

    def _prepare(self, algorithm: int) -> None:
        a, out, size = self._a, self._x.new_empty(self._shape), c_size_t()
        matrix = self._create(
            "Csr",
            "SpMat",
            *map(c_int64, (*a.shape, len(a.values()))),
            *map(_address, (a.crow_indices(), a.col_indices(), a.values())),
            *(_INDEX_32I, _INDEX_32I, _BASE_ZERO, _FLOAT32),
        )
        self._out = self._dense(out)
        self._arguments = (
            *(self._create("", ""), _NON_TRANSPOSE, _NON_TRANSPOSE),
            *(byref(_ONE), matrix, self._dense(self._x), byref(_ZERO), self._out),
            *(_FLOAT32, algorithm),
        )
        _call("SpMM_bufferSize", *self._arguments, byref(size))
        self._workspace = out.new_empty(size.value + 1, dtype=torch.uint8)
        if algorithm == ALGORITHMS["ALG3"]:
            _call("SpMM_preprocess", *self._arguments, _address(self._workspace))

    def _dense(self, tensor: Tensor) -> c_void_p:
        sizes = map(c_int64, (*tensor.shape, tensor.shape[1]))
        return self._create("DnMat", "DnMat", *sizes, _address(tensor), _FLOAT32, _ROW_MAJOR)

    def _create(self, creator: str, destroyer: str, *arguments: Any) -> c_void_p:
        created = c_void_p()
        _call(f"Create{creator}", byref(created), *arguments)
        weakref.finalize(self, _call, f"Destroy{destroyer}", created)
        return created
