"""Reductions of runs of elements, along the last dimension of `index` or `indptr`."""

import torch
from torch import Tensor

from rowfold._native.arguments import check
from rowfold._native.arrays import INTEGERS
from rowfold.scatter._groups import broadcast
from rowfold.scatter._reductions import scatter, scatter_max, scatter_min


def segment_coo(
    src: Tensor,
    index: Tensor,
    out: Tensor | None = None,
    dim_size: int | None = None,
    reduce: str = "sum",
) -> Tensor:
    """`scatter` along the last dimension of `index`."""
    return scatter(src, index, index.dim() - 1, out, dim_size, reduce)


def segment_csr(
    src: Tensor, indptr: Tensor, out: Tensor | None = None, reduce: str = "sum"
) -> Tensor:
    """Reduce each `src[indptr[i] : indptr[i + 1]]`. What `out` held is overwritten."""
    dim, count = indptr.dim() - 1, indptr.size(-1) - 1
    found = scatter(src, _runs(indptr, src.size(dim)), dim, None, count + 2, reduce)
    return _into(out, found.narrow(dim, 1, count))


def gather_coo(src: Tensor, index: Tensor, out: Tensor | None = None) -> Tensor:
    """For each element of `index`, its group's part of `src`."""
    dim = index.dim() - 1
    if dim == 0:
        return _into(out, src.index_select(0, index))
    like = src.new_empty(()).expand(*src.shape[:dim], index.size(dim), *src.shape[dim + 1 :])
    return _into(out, src.gather(dim, broadcast(index.long(), like, dim)))


def gather_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """Repeat each `src[i]` from `indptr[i]` up to `indptr[i + 1]`."""
    dim = indptr.dim() - 1
    runs = _runs(indptr, int(indptr.max()) if out is None else out.size(dim))
    zeros = src.new_zeros((*src.shape[:dim], 1, *src.shape[dim + 1 :]))
    found = gather_coo(torch.cat([zeros, src, zeros], dim), runs)
    if out is None:
        return found
    is_outside = (runs == 0) | (runs == indptr.size(-1))
    return out.copy_(torch.where(broadcast(is_outside, out, dim), out, found))


def _runs(indptr: Tensor, length: int) -> Tensor:
    """Each element's run, from 1. Those before the first run, or after the last, get one too."""
    check("indptr", indptr, INTEGERS)
    if indptr.size(-1) == 0:
        raise ValueError("indptr must have at least one element, got none")
    if indptr.is_cpu and not torch.compiler.is_compiling() and indptr.numel() > 0:
        if (indptr.diff() < 0).any():
            raise ValueError("indptr must be sorted, got a value below the one before it")
        if (least := int(indptr.min())) < 0 or int(indptr.max()) > length:
            found = f"{least} to {int(indptr.max())}"
            raise IndexError(f"indptr must be from 0 to {length}, got values from {found}")
    indptr = indptr.long()
    starts = indptr.new_zeros((*indptr.shape[:-1], length + 1))
    return starts.scatter_add_(-1, indptr, torch.ones_like(indptr))[..., :length].cumsum(-1)


def _into(out: Tensor | None, result: Tensor) -> Tensor:
    if out is not None and out.shape != result.shape:
        raise ValueError(f"out must have shape {list(result.shape)}, got shape {list(out.shape)}")
    return result.contiguous() if out is None else out.copy_(result)


def _extremum_csr(
    src: Tensor, indptr: Tensor, out: Tensor | None, is_max: bool
) -> tuple[Tensor, Tensor]:
    dim, count = indptr.dim() - 1, indptr.size(-1) - 1
    extremum = scatter_max if is_max else scatter_min
    best, place = extremum(src, _runs(indptr, src.size(dim)), dim, None, count + 2)
    return _into(out, best.narrow(dim, 1, count)), place.narrow(dim, 1, count).contiguous()


def segment_sum_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """`segment_coo` with "sum"."""
    return segment_coo(src, index, out, dim_size, "sum")


def segment_sum_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """`segment_csr` with "sum"."""
    return segment_csr(src, indptr, out, "sum")


def segment_mean_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """`segment_coo` with "mean"."""
    return segment_coo(src, index, out, dim_size, "mean")


def segment_mean_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """`segment_csr` with "mean"."""
    return segment_csr(src, indptr, out, "mean")


def segment_min_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    """`scatter_min` along the last dimension of `index`."""
    return scatter_min(src, index, index.dim() - 1, out, dim_size)


def segment_min_csr(
    src: Tensor, indptr: Tensor, out: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """`segment_csr` with "min", and the places that `scatter_min` gives."""
    return _extremum_csr(src, indptr, out, False)


def segment_max_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    """`scatter_max` along the last dimension of `index`."""
    return scatter_max(src, index, index.dim() - 1, out, dim_size)


def segment_max_csr(
    src: Tensor, indptr: Tensor, out: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """`segment_csr` with "max", and the places that `scatter_max` gives."""
    return _extremum_csr(src, indptr, out, True)


segment_add_coo, segment_add_csr = segment_sum_coo, segment_sum_csr
