"""The product of two sparse matrices."""

import operator
from typing import Any

import numpy as np

from rowfold._native import calls, runtime
from rowfold._native.arrays import NUMPY

_INT32_MAX, _INT64_MAX = 2**31 - 1, 2**63 - 1


def spgemm(a: Any, b: Any, max_bytes: int | None = None) -> Any:
    """`a @ b` for SciPy sparse matrices, as CSR with sorted indices and no stored zeros.

    The result has SciPy's dtype and values, and is an array or a matrix as `a` is. Other formats
    than CSR are converted first. It runs on `get_num_threads()` threads.

    The entries are counted before they are allocated. If they would take more than `max_bytes`, by
    default the memory that is available, MemoryError is raised.
    """
    a, b = _as_csr("a", a), _as_csr("b", b)
    dtype = np.result_type(a.dtype, b.dtype)
    summed_as = dtype if dtype.kind == "f" else np.dtype(np.int64)
    if max_bytes is None:
        max_bytes = runtime.available_bytes()
    elif operator.index(max_bytes) < 0:
        raise ValueError(f"max_bytes must be at least 0, got {max_bytes}")

    value_bytes = summed_as.itemsize + (dtype.itemsize if dtype != summed_as else 0)
    max_entries = min(max_bytes, _INT64_MAX) // (4 + value_bytes)
    if max_entries > _INT32_MAX:  # SciPy then wants a copy of the indices in int64.
        max_entries = max(_INT32_MAX, min(max_bytes, _INT64_MAX) // (12 + value_bytes))
    indptr, indices, data, has_zeros = calls.spgemm(
        _parts("a", a, summed_as), _parts("b", b, summed_as), max_entries
    )

    # SciPy would copy a view of these bytes, since its base has four times as many elements.
    data = np.frombuffer(data.data, summed_as).astype(dtype, copy=False)
    index = np.int32 if len(data) <= _INT32_MAX else np.int64
    indptr = indptr.view(np.int64).astype(index, copy=False)
    indices = np.frombuffer(indices.data, np.int32).astype(index, copy=False)
    product = type(a)((data, indices, indptr), shape=(a.shape[0], b.shape[1]))
    # A narrower integer may have wrapped round to 0.
    if has_zeros or (dtype != summed_as and not data.all()):
        product.eliminate_zeros()
    product.has_canonical_format = True
    return product


def _as_csr(name: str, matrix: Any) -> Any:
    if not hasattr(matrix, "tocsr"):
        raise TypeError(f"{name} must be a SciPy sparse matrix, got {type(matrix).__name__}")
    if len(matrix.shape) != 2 or max(matrix.shape) > _INT32_MAX:
        raise ValueError(
            f"{name} must have two dimensions of at most 2^31 - 1, got shape {list(matrix.shape)}"
        )
    if matrix.dtype.kind not in "biu" and matrix.dtype not in (np.float32, np.float64):
        raise TypeError(f"{name} must be float32, float64, integer or bool, got {matrix.dtype}")
    return matrix.tocsr()


def _parts(name: str, matrix: Any, dtype: Any) -> calls.Csr:
    rows, columns = matrix.shape
    if len(matrix.indptr) != rows + 1:
        raise ValueError(f"{name}.indptr must have {rows + 1} elements, got {len(matrix.indptr)}")
    indices = matrix.indices
    if indices.dtype != np.int32 and len(indices):  # The cast would hide a huge index.
        for extreme in (indices.min(), indices.max()):
            if not 0 <= extreme < columns:
                raise IndexError(f"{name}.indices must lie in [0, {columns}), got {extreme}")
    indptr, indices, data = (
        NUMPY.contiguous(array.astype(wanted, copy=False))
        for array, wanted in ((matrix.indptr, np.int64), (indices, np.int32), (matrix.data, dtype))
    )
    return indptr, indices, data, columns
