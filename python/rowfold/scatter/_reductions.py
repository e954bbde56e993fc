"""Reductions of the elements that share an index."""

import torch
from torch import Tensor

from rowfold.scatter._groups import Groups, divided


def groups_of(
    src: Tensor, index: Tensor, dim: int, out: Tensor | None, dim_size: int | None
) -> Groups:
    groups = Groups(src, index, dim, dim_size if out is None else out.size(dim))
    shape = [groups.size if d == groups.dim else size for d, size in enumerate(src.shape)]
    if out is not None and list(out.shape) != shape:
        raise ValueError(f"out must have shape {shape}, got shape {list(out.shape)}")
    return groups


def scatter(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    reduce: str = "sum",
) -> Tensor:
    """Reduce the elements of `src` that have the same `index`, along `dim`.

    `reduce` is "sum", "add", "mul", "mean", "min" or "max". The result has `dim_size` groups, by
    default one more than the largest index. An empty group gets 0, or 1 for "mul". If `out` is
    given, what it holds takes part, and it receives the result.
    """
    if reduce not in ("min", "max"):
        if reduce not in _ARITHMETIC:
            raise ValueError(f"reduce must be sum, add, mul, mean, min or max, got {reduce!r}")
        return _ARITHMETIC[reduce](src, index, dim, out, dim_size)
    if out is None:
        return Groups(src, index, dim, dim_size).extremum(src, reduce)
    return _extremum(src, index, dim, out, dim_size, reduce)[0]


def scatter_sum(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    """`scatter` with "sum"."""
    sums = groups_of(src, index, dim, out, dim_size).sum(src)
    return sums if out is None else out.add_(sums)


scatter_add = scatter_sum


def scatter_mul(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    """`scatter` with "mul"."""
    groups = groups_of(src, index, dim, out, dim_size)
    start = groups.filled(src, 1) if out is None else out.clone()
    products = start.scatter_reduce(groups.dim, groups.index_like(src), src, "prod")
    return products if out is None else out.copy_(products)


def scatter_mean(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    """`scatter` with "mean". Integers are rounded down."""
    groups = groups_of(src, index, dim, out, dim_size)
    if out is None:
        return groups.mean(src)
    return out.copy_(divided(out + groups.sum(src), groups.counts(src)))


def scatter_min(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> tuple[Tensor, Tensor]:
    """`scatter` with "min", and the place in `src` of each result, as `scatter_max` gives it."""
    return _extremum(src, index, dim, out, dim_size, "min")


def scatter_max(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> tuple[Tensor, Tensor]:
    """`scatter` with "max", and the place in `src` of each result, or else `src.size(dim)`.

    The first of equals wins, and gets the gradient.
    """
    return _extremum(src, index, dim, out, dim_size, "max")


def _extremum(
    src: Tensor, index: Tensor, dim: int, out: Tensor | None, dim_size: int | None, reduce: str
) -> tuple[Tensor, Tensor]:
    best, place = groups_of(src, index, dim, out, dim_size).extremum_and_place(src, reduce)
    if out is None:
        return best, place
    nowhere = src.size(dim)
    wins = (place < nowhere) & ((best > out if reduce == "max" else best < out) | best.isnan())
    return out.copy_(torch.where(wins, best, out)), place.where(wins, nowhere)


_ARITHMETIC = {"sum": scatter_sum, "add": scatter_sum, "mul": scatter_mul, "mean": scatter_mean}
