"""Modules that run one after another, where a linear map can apply the ReLU that follows it."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from rowfold._models import operators
from rowfold._torch.obstacles import is_exactly

# By class: whether a module of it gains by a `forward` of rowfold's, and that `forward`. It runs
# only within a scope, and returns None to leave the call to the module's own.
Forwards = dict[type, tuple[Callable[[Any], bool], Callable[..., Any]]]

_LINEARS = ("torch.nn.modules.linear", "torch_geometric.nn.dense.linear")


def is_rectified(first: Any, second: Any) -> bool:
    cls = type(first)
    if cls.__name__ != "Linear" or cls.__module__ not in _LINEARS:
        return False
    is_original = cls.forward.__module__ == cls.__module__ and not hasattr(
        cls.forward, "__wrapped__"
    )
    return is_original and is_exactly(first, cls) and is_exactly(second, torch.nn.ReLU)


def has_pair(steps: Any) -> bool:
    return any(itertools.starmap(is_rectified, itertools.pairwise(steps)))


def run(steps: Sequence[Any], x: Any) -> Any:
    place = 0
    while place < len(steps):
        step, out = steps[place], None
        is_followed = place + 1 < len(steps) and type(steps[place + 1]) is torch.nn.ReLU
        if is_followed and type(x) is Tensor and is_rectified(step, steps[place + 1]):
            out = operators.linear(x, step.weight, step.bias, rectifies=True)
        x, place = (step(x), place + 1) if out is None else (out, place + 2)
    return x


FORWARDS: Forwards = {torch.nn.Sequential: (has_pair, lambda steps, x: run([*steps], x))}
