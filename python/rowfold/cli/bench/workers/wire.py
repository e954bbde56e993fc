"""Messages between two Pythons. Arrays travel as raw bytes, since their NumPys may differ."""

import math
import pickle
from collections.abc import Callable, Sequence
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

_CACHE_LINE = 64


class Reference:
    """Stands for an object that the worker keeps."""

    def __init__(self, number: int) -> None:
        self.number = number


def aligned(shape: Sequence[int], dtype: str) -> NDArray[Any]:
    """A new array that starts on a cache line, as a tensor does. NumPy's own need not."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    block = np.empty(size + _CACHE_LINE, np.uint8)
    start = -block.ctypes.data % _CACHE_LINE
    return block[start : start + size].view(dtype).reshape(shape)


def send(pipe: IO[bytes], message: object) -> None:
    arrays: list[NDArray[Any]] = []

    class Pickler(pickle.Pickler):
        def persistent_id(self, value: object) -> object:
            if isinstance(value, np.ndarray):
                arrays.append(np.ascontiguousarray(value))
                return value.shape, value.dtype.str
            return value.number if isinstance(value, Reference) else None

    Pickler(pipe, protocol=4).dump(message)
    for array in arrays:
        pipe.write(_bytes_of(array))
    pipe.flush()


def receive(pipe: Any, resolve: Callable[[int], object] = Reference) -> Any:
    """The next message. Raises EOFError if the other side is gone."""
    arrays: list[NDArray[Any]] = []

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, key: Any) -> object:
            if isinstance(key, int):
                return resolve(key)
            arrays.append(aligned(*key))
            return arrays[-1]

    message = Unpickler(pipe).load()
    for array in arrays:
        if pipe.readinto(_bytes_of(array)) != array.nbytes:
            raise EOFError
    return message


def _bytes_of(array: NDArray[Any]) -> memoryview:
    return array.reshape(-1).view(np.uint8).data
