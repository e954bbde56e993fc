"""Changes to other packages, which can all be undone."""

import contextlib
import functools
import sys
from collections import Counter
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any

import torch

# How often each supplied function has run in this process, outside compiled code.
calls: Counter[str] = Counter()


def count(name: str) -> None:
    if not torch.compiler.is_compiling():
        calls[name] += 1


def _redirect(*args: Any, _to: Callable[..., Any], **kwargs: Any) -> Any:
    return _to(*args, **kwargs)


class Changes(contextlib.ExitStack):
    def set(self, owner: object, name: str, value: object) -> None:
        if name in vars(owner):
            self.callback(setattr, owner, name, vars(owner)[name])
        else:
            self.callback(delattr, owner, name)
        setattr(owner, name, value)

    def add_module(self, name: str, module: ModuleType) -> None:
        self.callback(sys.modules.pop, name, None)
        sys.modules[name] = module

    def redirect(self, function: Any, ours: Callable[..., Any]) -> None:
        """Make `function(...)` call `ours(stock, ...)`, where `stock` is the function as it was.

        Its code is what changes, so this also reaches whoever has imported it already.
        """
        stock = FunctionType(function.__code__, function.__globals__, None, function.__defaults__)
        functools.update_wrapper(stock, function)
        del vars(stock)["__wrapped__"]
        self.set(function, "__wrapped__", stock)
        self.set(function, "__prepare_scriptable__", lambda: stock)
        code = _redirect.__code__.replace(co_name=function.__name__)
        target = {"_to": functools.partial(ours, stock)}
        for name, value in (("__kwdefaults__", target), ("__defaults__", None), ("__code__", code)):
            self.callback(setattr, function, name, getattr(function, name))
            setattr(function, name, value)
