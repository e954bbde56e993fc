"""Changing the class of a live module, beneath any parametrization, or of a live tensor."""

from typing import Any, cast

import torch
from torch.nn.utils import parametrize


def class_of(module: torch.nn.Module) -> Any:
    return parametrize.type_before_parametrizations(module)


def unscoped_class(module: torch.nn.Module) -> Any:
    """The class that it had before `accelerate` put a scope around its methods."""
    return getattr(type(module), "_unscoped", type(module))


def set_class(module: torch.nn.Module, cls: type) -> None:
    # A parametrized module has a subclass of its own, which torch expects to find on top. Copies of
    # the module share that subclass, so it is made again rather than changed.
    if parametrize.is_parametrized(module):
        top = type(module)
        body = {name: value for name, value in vars(top).items() if not name.startswith("_abc_")}
        cls = type(top.__name__, (cls,), body)
    module.__class__ = cls


def turn_into(stand_in: Any, real: torch.Tensor) -> torch.Tensor:
    """Makes `stand_in` the ordinary tensor `real`, and returns whichever now has the values.

    Code in C++, such as autograd's, would not ask a stand-in for its tensor.
    """
    try:
        torch._C._swap_tensor_impl(stand_in, real)
    except RuntimeError:  # Torch refers to one of them, as a profiler that records shapes does.
        return real
    stand_in.__dict__.clear()
    stand_in.__class__ = torch.Tensor
    return cast(torch.Tensor, stand_in)
