"""Changes to other packages, which can all be undone."""

import contextlib
import functools
import sys
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any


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
        module, target = sys.modules[function.__module__], f"_rowfold_{function.__name__}"
        self.set(module, target, functools.partial(ours, stock))
        # Torch's compiler remembers a function's parameters, so the new code has the same ones.
        names = ", ".join(stock.__code__.co_varnames[: stock.__code__.co_argcount])
        made = eval(f"lambda {names}: {target}({names})")
        self.callback(setattr, function, "__code__", stock.__code__)
        function.__code__ = made.__code__.replace(co_name=function.__name__)
