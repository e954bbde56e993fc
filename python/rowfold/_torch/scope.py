"""The time during which an accelerated model's own code runs, on one thread.

For that long spare keys of torch's dispatcher are switched on, as autocast does with its own. The
few operators that have a kernel for those keys come to rowfold, and the rest cost nothing more.

A checkpoint runs its function again during the backward pass, outside the scope, and must then draw
the same masks. So a scope does not reach into a checkpoint: a module in there opens its own.
"""

import contextlib
import math
import sys
import threading
import traceback
import weakref
from collections.abc import Callable, Collection, Iterator
from typing import Any

import torch
from torch import Tensor

from rowfold._native.torch_compat import DENSE_KEY, DROPOUT_KEY, HAS_SCOPES, SCOPE_KEYS

# The attribute that marks a module as accelerated. It holds the longest side of any parameter.
LONGEST_SIDE = "_rowfold_longest_side"
# Each call that comes to rowfold costs some microseconds. They are repaid where rows times the
# longest side, which is about the largest result, reach these.
_FOR_DROPOUT, _FOR_DENSE = 1 << 15, 1 << 19
_RUN_TWICE = ("torch.utils.checkpoint", "torch.autograd.function")
_MOST_ITEMS, _MOST_LEVELS = 64, 4  # Of the containers among the arguments.
_SIMPLE = (int, float, str, type(None))


class Scope:
    def __init__(self, is_active: bool = True) -> None:
        self.is_active, self.setting = is_active, _setting()
        self.deferred: list[weakref.ref[Any]] = []  # Tensors that have yet to be computed.

    def settle(self) -> None:
        while self.deferred:
            if (x := self.deferred.pop(0)()) is not None:
                x.settle()


class _Thread(threading.local):
    scope: Scope | None = None


_thread = _Thread()


def saved_tensor_hooks() -> Any:
    return torch._C._autograd._top_saved_tensors_default_hooks(False)


def _setting() -> tuple[Any, ...]:
    """What changes within either kind of checkpoint, and within a backward pass."""
    in_function = not (torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled())
    return saved_tensor_hooks(), in_function and _depth(), torch._C._current_graph_task_id()


def _depth() -> int:
    """Within an autograd function, only the stack shows that a checkpoint has begun."""
    frames = traceback.walk_stack(sys._getframe())
    return 1 + sum(frame.f_globals.get("__name__") in _RUN_TWICE for frame, _ in frames)


def may_be_repeated() -> bool:
    """Whether this may be either run of a checkpoint's function."""
    hooks, depth, task = _setting()
    return hooks is not None or bool(depth) or task != -1


def current() -> Scope | None:
    scope = None if torch.compiler.is_compiling() else _thread.scope
    return scope if scope and scope.is_active and scope.setting == _setting() else None


def run(module: torch.nn.Module, method: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """`method(module, *args, **kwargs)`, within a scope if it is accelerated and not tiny.

    That depends on the call alone, so the call draws the same masks whenever it is made.
    """
    state, outer = module.__dict__, _thread.scope
    side = state.get(LONGEST_SIDE)
    if side is None or (outer is not None and outer.setting == _setting()):
        return method(module, *args, **kwargs)
    numbers = side * _rows((*args, *kwargs.values()) if kwargs else args)
    drops, is_dense = numbers >= _FOR_DROPOUT and state["training"], numbers >= _FOR_DENSE
    if not (drops or is_dense):
        return method(module, *args, **kwargs)
    scope, wanted = Scope(), {DROPOUT_KEY: drops, DENSE_KEY: is_dense}
    try:
        _thread.scope = scope
        with torch._C._PreserveDispatchKeyGuard():
            for name, key in SCOPE_KEYS.items():
                torch._C._dispatch_tls_set_dispatch_key_included(key, wanted[name])
                torch._C._dispatch_tls_set_dispatch_key_excluded(key, False)
            result = method(module, *args, **kwargs)
        scope.settle()
        return result
    finally:
        _thread.scope = outer


def _rows(values: Collection[Any], levels: int = _MOST_LEVELS) -> float:
    """The most nodes or edges in a tensor on the CPU. An unknown object may hold any number."""
    most: float = 1 if levels and len(values) <= _MOST_ITEMS else math.inf
    for value in values if most == 1 else ():
        if type(value) is Tensor:
            size: float = _rows_in(value)
        elif isinstance(value, Tensor):
            with torch._C.DisableTorchFunctionSubclass():
                size = _rows_in(value)
        elif isinstance(value, (tuple, list, dict)):
            size = _rows(value.values() if isinstance(value, dict) else value, levels - 1)
        else:
            size = 0 if isinstance(value, _SIMPLE) else math.inf
        if size > most:
            most = size
    return most


def _rows_in(x: Tensor) -> int:
    if not x.is_cpu or x.is_nested:
        return 0
    shape = x.shape
    return shape[0] * shape[1] if len(shape) > 2 else max((0, *shape))


def settle() -> None:
    """Computes the deferred tensors, for code that has to see ordinary ones."""
    if not torch.compiler.is_compiling() and (scope := _thread.scope) is not None:
        scope.settle()


@contextlib.contextmanager
def suspended() -> Iterator[None]:
    """For a message, whose steps the compiler has to see as they are written."""
    outer = _thread.scope
    try:
        _thread.scope = Scope(is_active=False) if HAS_SCOPES else None
        yield
    finally:
        _thread.scope = outer
