"""The gradients that one backward pass brings to a table. They make one update, at its end."""

import threading
import weakref
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from rowfold._native.table_calls import Batch
from rowfold._native.torch_operators import untraced
from rowfold.embedding import _habits


class Bags(NamedTuple):
    """What a lookup read."""

    batch: Batch
    ids: Tensor
    offsets: Tensor | None  # With the last. None if each id is a bag.
    is_mean: bool


class Gradient(NamedTuple):
    bags: Bags
    weights: Tensor  # Flat and detached.
    max_gradient: float | None
    grad: Tensor  # Of the output. While it is held here, autograd writes nothing into it.
    sample_weights: Tensor | None


class Pending:
    """Only the pass holds it, so a pass that fails leaves nothing behind."""

    def __init__(self, key: tuple[int, int], update: Callable[[list[Gradient]], None]) -> None:
        self.key, self.update = key, update
        self.number = torch._C._current_graph_task_id()
        self.gradients: list[Gradient] = []
        self.versions: list[int] = []

    def add(self, gradient: Gradient) -> None:
        _habits.check_pass(self.number)
        if gradient.sample_weights is not None:  # An optimizer may step them during the pass.
            gradient = gradient._replace(sample_weights=gradient.sample_weights.clone())
        self.gradients.append(gradient)
        self.versions.append(gradient.grad._version)

    @untraced
    def __call__(self) -> None:
        _open.pop(self.key, None)
        if self.versions != [each.grad._version for each in self.gradients]:
            raise _habits.refusal("a hook may not change its output's gradient in place")
        if self.gradients:
            with torch.no_grad():
                self.update(self.gradients)


_open: weakref.WeakValueDictionary[tuple[int, int], Pending] = weakref.WeakValueDictionary()


def is_in_backward() -> bool:
    return bool(torch._C._current_graph_task_id() != -1)


def pending_for(table: object, update: Callable[[list[Gradient]], None]) -> Pending:
    """That of the outermost pass in which this is called, since a checkpoint may nest others."""
    key = id(table), threading.get_ident()
    if (pending := _open.get(key)) is None:
        pending = _open[key] = Pending(key, update)
        torch.autograd.Variable._execution_engine.queue_callback(pending)
    return pending
