"""The time during which an accelerated model's own code runs, on one thread.

For that long a spare key of torch's dispatcher is switched on, as autocast does with its own. The
few operators that have a kernel for that key come to rowfold, and the rest cost nothing more.

A checkpoint runs its function again during the backward pass, outside the scope, and must then draw
the same masks. So a scope does not reach into a checkpoint: a module in there opens its own.
"""

import contextlib
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

from rowfold._native.torch_compat import HAS_SCOPES, SCOPE_KEY

# The attribute that marks a module as accelerated: how large an argument makes a scope worthwhile.
LEAST_NUMBERS = "_rowfold_least_numbers"
_PLAIN = (Tensor, torch.nn.Parameter)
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
    return saved_tensor_hooks(), in_function, torch._C._current_graph_task_id()


def current() -> Scope | None:
    if torch.compiler.is_compiling():
        return None
    scope = _innermost()
    return scope if scope and scope.is_active else None


def _innermost() -> Scope | None:
    scope = _thread.scope
    return scope if scope is not None and scope.setting == _setting() else None


def run(module: torch.nn.Module, method: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """`method(*args, **kwargs)`, within a scope if `module` is accelerated and the call is large."""
    least = module.__dict__.get(LEAST_NUMBERS)
    if least is None or _innermost() or not _is_large((*args, *kwargs.values()), least):
        return method(*args, **kwargs)
    outer, scope = _thread.scope, Scope()
    try:
        _thread.scope = scope
        with torch._C._IncludeDispatchKeyGuard(SCOPE_KEY):
            result = method(*args, **kwargs)
        scope.settle()
        return result
    finally:
        _thread.scope = outer


def _is_large(values: Iterable[Any], least: int) -> bool:
    """It depends on the arguments alone, so that a call draws the same masks whenever it is made."""
    for value in values:
        if isinstance(value, Tensor):
            if type(value) not in _PLAIN or (value.numel() >= least and value.is_cpu):
                return True
        elif isinstance(value, (tuple, list, dict)):
            if _is_large(value.values() if isinstance(value, dict) else value, least):
                return True
        elif not isinstance(value, _SIMPLE):
            return True
    return least == 0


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
