"""Changing the class of a live module, beneath any parametrization, or of a live tensor."""

from typing import Any, cast

import torch


class Unannounced(torch.nn.Module):
    """As a first base, it keeps a derived class from the user's `__init_subclass__`."""

    def __init_subclass__(cls, **options: Any) -> None:
        if Unannounced not in cls.__bases__:
            super().__init_subclass__(**options)


def class_of(module: torch.nn.Module) -> Any:
    return type(module).__bases__[0] if _is_parametrized(module) else type(module)


def _is_parametrized(module: torch.nn.Module) -> bool:
    """Torch's own test would be answered by a wrapper's `__getattr__`, for what it wraps."""
    children = module.__dict__.get("_modules", {})
    return "parametrizations" in children and bool(children["parametrizations"])


def unscoped_class(module: torch.nn.Module) -> Any:
    """The class that it had before `accelerate` put a scope around its methods."""
    return getattr(type(module), "_unscoped", type(module))


def set_class(module: torch.nn.Module, cls: type) -> None:
    # A parametrized module has a subclass of its own, which torch expects to find on top. Copies of
    # the module share that subclass, so it is made again rather than changed.
    if _is_parametrized(module):
        top = type(module)
        body = {name: value for name, value in vars(top).items() if not name.startswith("_abc_")}
        cls = type(top.__name__, (cls,), body)
    module.__class__ = cls


def turn_into(stand_in: Any, real: torch.Tensor, *own: str) -> torch.Tensor:
    """Makes `stand_in` the ordinary tensor `real`, and returns whichever now has the values.

    Code in C++, such as autograd's, would not ask a stand-in for its tensor. `own` names the
    attributes that it has as a stand-in.
    """
    try:
        torch._C._swap_tensor_impl(stand_in, real)
    except RuntimeError:  # Torch refers to one of them, as a profiler that records shapes does.
        return real
    for name in own:
        stand_in.__dict__.pop(name, None)
    stand_in.__class__ = torch.Tensor
    return cast(torch.Tensor, stand_in)


def forbid_access(stand_in: torch.Tensor) -> None:
    """It has no memory, so C++ code that reads it without asking gets an error and not a crash."""
    with torch._C.DisableTorchFunctionSubclass():
        storage = torch._C.TensorBase.untyped_storage(stand_in)._cdata
    message = "rowfold has deferred this tensor, and it has no memory yet. Pass its .clone()"
    torch._C._set_storage_data_ptr_access_error_msg(storage, message)
