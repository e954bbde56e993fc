"""Products of a tall matrix, on whichever kernel is the fastest here. No autograd."""

import math

import torch
from torch import Tensor

from rowfold._native import calls, runtime
from rowfold._native.torch_arrays import TORCH

# MKL is at the processor's limit on Intel's, and with AVX2 alone unless a matrix is this thin.
_THIN = 16
# Rowfold's kernel first copies the small matrix, which a few rows would not repay.
_LEAST_ROWS = 48
# Skipping zeros pays below this share of other numbers, in rows of at least this width.
_MOST_DENSITY, _LEAST_SPARSE_WIDTH = 0.1, 256
_SAMPLED_ROWS = 32


def beats_torch(columns: int) -> bool:
    """Whether rowfold's kernel is the faster, for float32."""
    backend = runtime.get_backend()
    return runtime.is_amd() and (backend == "avx512" or (backend == "avx2" and columns < _THIN))


def has_kernel(tall: Tensor, columns: int) -> bool:
    is_tall = tall.dtype == torch.float32 and tall.is_cpu and len(tall) >= _LEAST_ROWS
    # The kernel would copy a matrix whose rows are not dense, and torch need not.
    return is_tall and beats_torch(columns) and TORCH.has_dense_rows(tall)


def is_mostly_zeros(x: Tensor) -> bool:
    """Judged by a few rows, since it decides only the speed."""
    if x.dtype != torch.float32 or x.shape[1] < _LEAST_SPARSE_WIDTH or not x.is_contiguous():
        return False
    sample = x[:: max(len(x) // _SAMPLED_ROWS, 1)]
    return int(sample.count_nonzero()) < _MOST_DENSITY * sample.numel()


def _is_finite(x: Tensor) -> bool:
    """If it is not, even the zeros that multiply it count."""
    return math.isfinite(x.sum())


def multiply(
    tall: Tensor,
    small: Tensor,
    start: Tensor | None,
    out: Tensor,
    rectifies: bool = False,
    is_sparse: bool = False,
) -> Tensor:
    """`start + tall @ small` in `out`, which `start` may be."""
    skips_zeros = is_sparse and _is_finite(small)
    if skips_zeros or has_kernel(tall, small.shape[1]):
        start = None if start is None else TORCH.dense_rows(start.expand_as(out))
        calls.multiply(TORCH, tall, small, start, out, rectifies=rectifies, skips_zeros=skips_zeros)
        return out
    if start is None:
        torch.mm(tall, small, out=out)
    else:
        torch.addmm(start, tall, small, out=out)
    return out.relu_() if rectifies else out


def multiply_transposed(
    left: Tensor, right: Tensor, out: Tensor, is_sparse: bool = False
) -> Tensor:
    """`left.T @ right` in `out`."""
    skips_zeros = is_sparse and _is_finite(right)
    if skips_zeros or (has_kernel(left, min(out.shape)) and TORCH.has_dense_rows(right)):
        calls.multiply_transposed(TORCH, left, right, out, skips_zeros)
        return out
    return torch.mm(left.T, right, out=out)
