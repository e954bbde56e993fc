"""What the operators on a graph share."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from rowfold.graph import Graph


def in_forward_mode() -> bool:
    return bool(torch.autograd.forward_ad._current_level >= 0)


def refuse_forward_mode() -> None:
    # Torch would drop the tangents of a custom operator without a word.
    if in_forward_mode():
        raise RuntimeError("rowfold's operators do not support forward-mode differentiation")


def locate(graph: Graph) -> tuple[Any, int]:
    """The first two arguments of every operator: the graph's key and variant."""
    refuse_forward_mode()
    return graph._key, graph._variant


def accumulator_dtype(x: Tensor) -> torch.dtype:
    return torch.float64 if x.dtype == torch.float64 else torch.float32


def or_empty(results: Iterable[Tensor | None], like: Tensor) -> tuple[Tensor, ...]:
    """An operator cannot return None, so an empty tensor stands in."""
    return tuple(like.new_empty(0) if result is None else result for result in results)


def edge_count() -> Any:
    """For fake kernels: the number of edges, which only the plan knows."""
    return torch.library.get_ctx().new_dynamic_size()
