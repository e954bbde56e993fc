"""Comparing results. A benchmark of a wrong result is an error, not a figure."""

import contextlib
from collections.abc import Iterator, Mapping

import torch
from torch import Tensor

Results = Mapping[str, Tensor]

# Far above the error from summing in another order; far below the effect of one lost edge. Half
# types sum in float32, and get four of their own roundings.
_ROW_TOLERANCES = {
    torch.float64: 1e-11,
    torch.float32: 2e-4,
    torch.float16: 4 * torch.finfo(torch.float16).eps,
    torch.bfloat16: 4 * torch.finfo(torch.bfloat16).eps,
}
# Where a ReLU's input is within rounding of 0, two right answers take different slopes.
_GRADIENT_TOLERANCE = 1e-2
# A gradient that is 0 in theory, such as that of a key's bias, is only noise from the others.
_NOISE = 1e-5
# In a half type, a share of about eps of the slopes differs, and the noise is eps.
_HALVES = (torch.float16, torch.bfloat16)
# Faulting in the pages of whole differences would take longer than most kernels do.
_BLOCK_ELEMENTS = 1 << 20


class MismatchError(ValueError):
    """A result is wrong, or is not what the report would say it is."""


@contextlib.contextmanager
def comparing(first: str, second: str) -> Iterator[None]:
    """Names the two sides in the message of a mismatch."""
    try:
        yield
    except MismatchError as error:
        raise MismatchError(f"{first} and {second} disagree: {error}") from None


def require_fast_path(model: torch.nn.Module) -> None:
    for module in model.modules():
        if reason := getattr(module, "fallback_reason", None):
            raise MismatchError(f"rowfold ran PyG's code, not its kernels: {reason}")


def gradients_of(model: torch.nn.Module) -> dict[str, Tensor]:
    parameters = model.named_parameters()
    return {f"the gradient of {name}": p.grad for name, p in parameters if p.grad is not None}


def compare_rows(ours: Results, theirs: Results) -> None:
    """Every element must agree, to a tolerance that follows our dtype and the size of its row."""
    _compare_shapes(ours, theirs)
    for name in theirs:
        got, wanted = (_as_rows(side[name]) for side in (ours, theirs))
        rows = max(_BLOCK_ELEMENTS // max(got.shape[1], 1), 1)
        blocks = list(zip(got.split(rows), wanted.split(rows), strict=True))
        scale = torch.cat([right.abs().amax(dim=1) for _, right in blocks])
        error = torch.cat([(left - right).abs_().amax(dim=1) for left, right in blocks])
        tolerance = _ROW_TOLERANCES[ours[name].dtype]
        wrong = ~(error <= tolerance * (scale + scale.mean()))  # True for NaN as well.
        if wrong.any():
            row = int(wrong.nonzero()[0])
            raise MismatchError(
                f"{name} differs in {int(wrong.sum())} of {len(wrong)} rows, "
                f"first in row {row} by {float(error[row]):.3g}"
            )


def compare_network(ours: Results, theirs: Results) -> None:
    """The "output" must agree row by row, and the rest, which are gradients, in norm."""
    _compare_shapes(ours, theirs)
    compare_rows({"output": ours["output"]}, {"output": theirs["output"]})
    norms = {name: float(value.norm()) for name, value in theirs.items() if name != "output"}
    tolerance, noise = _GRADIENT_TOLERANCE, _NOISE
    if (dtype := ours["output"].dtype) in _HALVES:
        noise = torch.finfo(dtype).eps
        tolerance = noise**0.5
    for name, norm in norms.items():
        error = float((ours[name] - theirs[name]).norm())
        if not error <= tolerance * norm + noise * max(norms.values()):
            raise MismatchError(f"{name}, of norm {norm:.3g}, differs by {error:.3g}")


def _as_rows(tensor: Tensor) -> Tensor:
    rows: Tensor = torch.atleast_2d(tensor.detach()).flatten(1)
    return rows.to(torch.promote_types(rows.dtype, torch.float32))


def _compare_shapes(ours: Results, theirs: Results) -> None:
    for name in sorted({*ours, *theirs}):
        got, wanted = (list(side[name].shape) if name in side else None for side in (ours, theirs))
        if got != wanted:
            raise MismatchError(f"{name} must have shape {wanted}, got {got}")
