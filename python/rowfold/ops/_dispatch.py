"""The one place where a call turns to NumPy or to torch."""

from typing import Any

from rowfold._native.arrays import NUMPY, Arrays
from rowfold.ops import _on_numpy


def operators_for(arrays: Arrays) -> Any:
    """The module that has the operators for this array library."""
    if arrays is NUMPY:
        return _on_numpy
    import rowfold._torch.functions

    return rowfold._torch.functions
