"""Refuses the habits of a training loop under which a fused optimizer would train another model.

A table cannot see a loss being scaled, or itself being passed over by clipping. So torch's
functions for those are watched, from when the first such table is trained.
"""

import functools
import inspect
import math
from collections import deque
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel
from torch.utils._pytree import tree_leaves

from rowfold._native.torch_compat import is_in_compiled_autograd
from rowfold._native.torch_operators import untraced
from rowfold._system.changes import Changes

_UNCLIPPED = "_rowfold_unclipped"  # On a table's weight, where a compiler can see it too.
_scaled_passes: deque[int] = deque(maxlen=64)


def refusal(habit: str, alternative: str = "") -> RuntimeError:
    return RuntimeError(
        f"a table with a fused optimizer is updated by each backward pass, so {habit}. Leave out "
        f"optimizer=, or pass torch's own table to rowfold.accelerate, and give the table to your "
        f"own optimizer{alternative}"
    )


def check_forward(table: Any) -> None:
    _watch_torch()
    setattr(table.weight, _UNCLIPPED, table.optimizer.param_groups[0]["max_gradient"] is None)
    wrapper: Any = DistributedDataParallel._active_ddp_module
    is_replicated = wrapper is not None and wrapper.process_group.size() > 1
    if is_replicated and any(table.weight is each for each in wrapper._module_parameters):
        raise refusal(
            "its replicas under DistributedDataParallel would drift apart",
            ", or shard it with TorchRec",
        )


def check_engine() -> None:
    if is_in_compiled_autograd():
        raise refusal("it cannot be a part of compiled autograd, which does not say when that ends")


def check_pass(number: int) -> None:
    if number in _scaled_passes:
        raise refusal("a GradScaler cannot unscale its gradient", ", or use bfloat16 autocast")


def check_other_uses(weight: Tensor, group: dict[str, Any]) -> None:
    """Only plain SGD makes the same step from a gradient's two parts as from their sum."""
    if weight.grad is None or (group["kind"] == "sgd" and not group["weight_decay"]):
        return
    if (weight.grad._values() if weight.grad.is_sparse else weight.grad).any():
        raise refusal("it would miss the gradient from the other use of its weight")


@functools.cache
def _watch_torch() -> None:
    changes = Changes()
    changes.set(torch.amp.GradScaler, "scale", _noting_passes(torch.amp.GradScaler.scale))
    for clip in (torch.nn.utils.clip_grad_norm_, torch.nn.utils.clip_grad_value_):
        changes.redirect(inspect.unwrap(clip), _clip)


def _noting_passes(scale: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(scale)
    def noting(self: Any, outputs: Any) -> Any:
        scaled = scale(self, outputs)
        return _watched(scaled) if self.is_enabled() else scaled

    return noting


@untraced
def _watched(scaled: Any) -> Any:
    if isinstance(scaled, map):
        return map(_watched, scaled)
    for loss in tree_leaves(scaled):
        if isinstance(loss, Tensor) and loss.requires_grad:
            loss.register_hook(_note_pass)
    return scaled


@untraced
def _note_pass(_: Tensor) -> None:
    _scaled_passes.append(torch._C._current_graph_task_id())


def _clip(stock: Callable[..., Any], parameters: Any, bound: float, *rest: Any) -> Any:
    listed = [parameters] if isinstance(parameters, Tensor) else list(parameters)
    has_table = any(getattr(each, _UNCLIPPED, False) and each.requires_grad for each in listed)
    if has_table and bound != math.inf:
        raise refusal("its gradient cannot be clipped afterwards", ", or set max_gradient")
    # Torch warns of a generator that is used up.
    return stock(listed or parameters, bound, *rest)
