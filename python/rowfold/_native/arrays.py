"""What differs between array libraries, as NumPy does it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from rowfold import _core

if TYPE_CHECKING:
    from torch import Tensor

# A NumPy array or a torch tensor, in code that serves both.
Array: TypeAlias = Any
# The same in a public signature, where it says that the result is of the arguments' kind. Tensor
# comes first: where torch is absent it is Any, and mypy takes the last that fits.
ArrayT = TypeVar("ArrayT", "Tensor", NDArray[Any])

FLOATS = ("float16", "bfloat16", "float32", "float64")
INTEGERS = ("int32", "int64")


def accumulator_of(dtype: str) -> str:
    """The dtype in which sums are kept, and in which kernels take per-edge scalars."""
    return "float64" if dtype == "float64" else "float32"


class Arrays:
    """NumPy's way of doing things. `torch_arrays` overrides it for tensors."""

    kind = "a NumPy array"

    def dtype(self, array: Array) -> str:
        return str(array.dtype.name)

    def check(self, name: str, array: Array) -> None:
        """Raise if `array` is of this library but beyond the kernels."""
        if isinstance(array, np.ma.MaskedArray):
            raise TypeError(f"{name} must be a plain array, got a masked one")

    def for_device_of(self, array: Array) -> "Arrays":
        """The same library on `array`'s device. Only native calls need to know the device."""
        return self

    def context(self, planning: bool = False) -> object:
        """How the binding should run a call, or build a new plan."""
        return _core.num_threads()

    def empty(self, shape: Sequence[int], dtype: str) -> Array:
        return _core.empty_numpy(shape, dtype)

    def cast(self, array: Array, dtype: str) -> Array:
        return array.astype(dtype, copy=False)

    def broadcast(self, array: Array, shape: Sequence[int]) -> Array:
        return np.broadcast_to(array, shape)

    def einsum(self, equation: str, a: Array, b: Array) -> Array:
        return np.einsum(equation, a, b, optimize=True)

    def random_seed(self, like: Array) -> Array:
        """One int64 from the library's global generator, so that seeding that repeats a run."""
        return np.random.randint(2**63 - 1, size=1, dtype=np.int64)  # noqa: NPY002

    def is_addressable(self, array: Array) -> bool:
        """Whether native code can reach the elements through a pointer and strides."""
        return bool(
            array.dtype.isnative
            and array.flags.aligned
            and all(stride % array.itemsize == 0 for stride in array.strides)
        )

    def is_contiguous(self, array: Array) -> bool:
        return bool(array.flags.c_contiguous)

    def export(self, array: Array) -> object:
        """The array as the binding takes it, without a copy."""
        return array

    def mark_written(self, array: Array) -> None:
        """Tell the library that native code has changed `array`."""

    def contiguous(self, array: Array) -> Array:
        if self.is_contiguous(array) and self.is_addressable(array):
            return array
        copy = self.empty(array.shape, self.dtype(array))
        copy[...] = array
        return copy

    def has_dense_rows(self, array: Array) -> bool:
        return self.is_addressable(array) and (
            self.is_contiguous(array) or self.is_contiguous(array[:1])
        )

    def dense_rows(self, array: Array) -> Array:
        """The array with no gaps inside a row, copied only if it has some."""
        return array if self.has_dense_rows(array) else self.contiguous(array)

    def rows_in(self, array: Array | None) -> object:
        """Features, for the binding to read."""
        return None if array is None else self.export(self.dense_rows(array))

    def flat_in(self, array: Array | None) -> object:
        """Per-edge values or saved state, for the binding to read."""
        return None if array is None else self.export(self.contiguous(array))

    def out(self, array: Array | None) -> object:
        """An array from `empty`, for the binding to write."""
        return None if array is None else self.export(array)


NUMPY = Arrays()
