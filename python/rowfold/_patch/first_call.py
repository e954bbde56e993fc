"""Accelerates each model when it is first called."""

import sys
import threading
import weakref
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from torch.nn import Module

from rowfold._accelerate import change
from rowfold._native.torch_operators import is_transformed

# By id, since a module may define equality.
_seen: weakref.WeakValueDictionary[int, Module] = weakref.WeakValueDictionary()
_lock = threading.RLock()


def accelerating(call: Callable[..., Any]) -> Callable[..., Any]:
    """What takes the place of `Module.__call__`."""

    def accelerate_and_call(self: Module, /, *args: Any, **kwargs: Any) -> Any:
        if not torch.compiler.is_compiling() and id(self) not in _seen:
            _accelerate(self)
        return call(self, *args, **kwargs)

    return accelerate_and_call


def _accelerate(module: Module) -> None:
    # A loss or an activation may be made anew for every call, and has nothing to change.
    if not (module._modules or module._parameters) or is_transformed():
        return
    if isinstance(module, torch.jit.ScriptModule):
        return
    with _lock:
        if id(module) not in _seen:
            model = _outermost(module)
            change(model)
            _seen.update({id(each): each for each in model.modules()})


def _outermost(module: Module) -> Module:
    """A loop may have entered the model by a method such as `encode`, and not by calling it."""
    model = module
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if frame.f_globals.get("__name__") == "torch.utils.checkpoint":
            return module  # What has begun has to run in the same way again.
        if frame.f_code.co_varnames[:1] == ("self",) and frame.f_code.co_name != "__init__":
            owner = frame.f_locals.get("self")
            if isinstance(owner, Module) and any(each is model for each in owner.modules()):
                model = owner
        frame = frame.f_back
    return model
