"""What takes two passes over each group. None of them needs an `eps`, and so none uses it."""

import math

from torch import Tensor

from rowfold.scatter._groups import Groups, widened
from rowfold.scatter._reductions import groups_of


def scatter_std(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    unbiased: bool = True,
) -> Tensor:
    """Each group's standard deviation. Where that is 0, so is its gradient."""
    groups, x = groups_of(src, index, dim, out, dim_size), _floats(src)
    squares = groups.sum((x - groups.spread(groups.mean(x), x)).square())
    squares = squares if out is None else out.add_(squares)
    variance = squares / (groups.counts(x) - int(unbiased)).clamp(min=1)
    is_zero = variance == 0
    return variance.masked_fill(is_zero, 1).sqrt().masked_fill(is_zero, 0).to(src.dtype)


def scatter_logsumexp(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    eps: float = 1e-12,
) -> Tensor:
    """The logarithm of each group's sum of exponentials: minus infinity for an empty group."""
    groups, x = groups_of(src, index, dim, out, dim_size), _floats(src)
    shifts = groups.shifts(x)
    result = _log(groups.sum((x - groups.spread(shifts, x)).exp())) + shifts
    return result.to(src.dtype) if out is None else out.copy_(result.logaddexp(out.clone()))


def scatter_softmax(
    src: Tensor, index: Tensor, dim: int = -1, dim_size: int | None = None
) -> Tensor:
    """The softmax within each group, in the shape of `src`."""
    groups = Groups(src, index, dim, dim_size)
    if (out := groups.by_kernel(src, "softmax")) is not None:
        return out
    x = _floats(src)
    powers = (x - groups.spread(groups.shifts(x), x)).exp()
    return (powers / groups.spread(groups.sum(powers), x)).to(src.dtype)


def scatter_log_softmax(
    src: Tensor, index: Tensor, dim: int = -1, eps: float = 1e-12, dim_size: int | None = None
) -> Tensor:
    """The logarithm of `scatter_softmax`."""
    groups, x = Groups(src, index, dim, dim_size), _floats(src)
    x = x - groups.spread(groups.shifts(x), x)
    return (x - groups.spread(_log(groups.sum(x.exp())), x)).to(src.dtype)


def _floats(src: Tensor) -> Tensor:
    if not src.is_floating_point():
        raise ValueError(f"src must hold floating-point numbers, got {src.dtype}")
    return widened(src)


def _log(sums: Tensor) -> Tensor:
    """With a gradient of 0 at 0, where torch's would make NaN."""
    is_zero = sums == 0
    return sums.masked_fill(is_zero, 1).log().masked_fill(is_zero, -math.inf)
