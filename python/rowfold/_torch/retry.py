"""A drop-in accepts what the original accepts: if a check of ours refuses, the original decides."""

from collections.abc import Callable
from functools import wraps
from typing import Any, cast

import torch
from torch import Tensor
from torch.utils.checkpoint import _StopRecomputationError

from rowfold._native import torch_arrays
from rowfold._system.memory import is_out_of_memory
from rowfold._torch.obstacles import note_path

REFUSALS = (ValueError, TypeError, IndexError, RuntimeError)


class MisfitError(ValueError):
    """The arguments do not fit one of rowfold's own graphs, so no original can judge them."""


def retry_as_stock(
    layer: torch.nn.Module | None, error: Exception, stock: Callable[[], Any], like: object
) -> Any:
    """`stock()`, after the fast path has raised `error`. If that fails too, `error` is raised.

    `like` is any tensor on the call's device.
    """
    if isinstance(error, MisfitError):
        raise error
    if not torch.compiler.is_compiling() and _is_final(error, like):
        raise error
    try:
        result = stock()
    except _StopRecomputationError:  # Not a failure: activation checkpointing has what it needs.
        raise
    except Exception:
        raise error from None
    if layer is not None:
        note_path(layer, f"the kernels do not take these arguments ({error})")
    return result


def _is_final(error: Exception, like: object) -> bool:
    if is_out_of_memory(error) or isinstance(error, torch_arrays.StalePlanError):
        return True
    # A subclass, such as a sealed stand-in for a graph, may refuse to be looked at.
    if type(like) not in torch_arrays.PLAIN:
        return False
    if (index := torch_arrays.cuda_index(cast(Tensor, like))) is None:
        return False
    # Given an id that is out of range, torch ends the GPU's context instead of raising. And a CUDA
    # graph would replay the original's slow code for good.
    has_kernels = torch_arrays.missing_backend("cuda") is None
    return isinstance(error, IndexError) or (
        has_kernels and torch_arrays.cuda_arrays(index).is_capturing()
    )


def standing_for(method: Callable[..., Any], wrapper: Any) -> Any:
    """`wrapper` with the signature of `method`, and with code of its own.

    Torch compiles each piece of code only a few times, whatever classes it is run for.
    """
    wrapper.__code__ = wrapper.__code__.replace(co_name=method.__qualname__)
    return wraps(method, updated=())(wrapper)
