"""Changing the class of a live module, beneath any parametrization that torch has put on it."""

from typing import Any

import torch
from torch.nn.utils import parametrize


def class_of(module: torch.nn.Module) -> Any:
    return parametrize.type_before_parametrizations(module)


def set_class(module: torch.nn.Module, cls: type) -> None:
    # A parametrized module has a subclass of its own, which torch expects to find on top. Copies of
    # the module share that subclass, so it is made again rather than changed.
    if parametrize.is_parametrized(module):
        top = type(module)
        body = {name: value for name, value in vars(top).items() if not name.startswith("_abc_")}
        cls = type(top.__name__, (cls,), body)
    module.__class__ = cls
