"""One thing to check."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

# "N" stands for the number of nodes, and "E" for that of edges.
Shape = tuple[int | str, ...]


@dataclass(frozen=True)
class Operation:
    name: str
    # From a graph and the named inputs to a tensor or a tuple, whose gradients are then taken; or
    # to a dictionary of finished results.
    run: Callable[..., Any]
    inputs: Mapping[str, Shape]
    cuda_paths: tuple[str, ...] = ("rows",)  # Each one that can serve it.
    # Whether its gradients subtract the output as it was stored. In a half type a small row of
    # them then carries the rounding of large terms, and is judged by the whole tensor's size.
    cancels: bool = False
