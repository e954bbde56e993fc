"""Which library an argument belongs to, and the checks that come before any native call."""

import sys
from collections.abc import Sequence

import numpy as np

from rowfold._native.arrays import NUMPY, Array, Arrays, accumulator_of


def arrays_of(name: str, array: object) -> Arrays:
    """The library that `array` belongs to."""
    if isinstance(array, np.ndarray):
        return NUMPY
    if sys.modules.get("torch"):
        # Every call comes this way, and `from ... import` takes several times as long.
        import torch

        import rowfold._native.torch_arrays

        if isinstance(array, torch.Tensor):
            return rowfold._native.torch_arrays.TORCH
    raise TypeError(f"{name} must be a NumPy array or a torch tensor, got {type(array).__name__}")


def check(name: str, array: Array, dtypes: Sequence[str], arrays: Arrays | None = None) -> Arrays:
    """Raise unless `array` has one of `dtypes` and, if `arrays` is given, is of that library."""
    found = arrays_of(name, array)
    if arrays is not None and found is not arrays:
        raise TypeError(f"{name} must be {arrays.kind} like the other arguments, got {found.kind}")
    found.check(name, array)
    if found.dtype(array) not in dtypes:
        raise TypeError(f"{name} must be {' or '.join(dtypes)}, got {found.dtype(array)}")
    if array.ndim == 0:
        raise ValueError(f"{name} must have at least one dimension, got a scalar")
    return found


def scalars(name: str, array: Array | None, dtype: str, arrays: Arrays) -> Array | None:
    """Checks weights or scores that go with features of `dtype`, and widens half types."""
    if array is None:
        return None
    wide = accumulator_of(dtype)
    check(name, array, (dtype,) if wide == dtype else (dtype, wide), arrays)
    return arrays.cast(array, wide)
