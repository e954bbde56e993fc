"""What a step of torch's optimizers does for tables.

Where the optimizer would change only the rows that were read, those are updated here, and it is not
shown their gradient. Any other optimizer is given an ordinary dense one.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.optimizer import _global_optimizer_pre_hooks, register_optimizer_step_pre_hook

from rowfold._native.table_calls import OPTIMIZERS, Part, TableUpdate, UpdateOptions
from rowfold._native.torch_arrays import TORCH
from rowfold._native.torch_operators import untraced
from rowfold._tables import parts
from rowfold._tables.gradient import RowGradient, make_dense

# On a table's weight: why its last step was the optimizer's own, or "" if it was made here.
PATH = "_rowfold_step"
DENSE = "the table is small, or something has needed its dense gradient"
SMALL_TABLE = 1 << 15  # Numbers.
_HIDDEN = "_rowfold_hidden"
_ONE = torch.ones((), dtype=torch.float32, device="cpu")  # Adding a number takes thrice as long.
_FIRST_IDS = torch.arange(SMALL_TABLE, device="cpu")
_Group = dict[str, Any]


class RowOptimizer(Optimizer):
    """One that reads the rows itself."""


def rows_of(grad: Tensor) -> Part | None:
    """None if it is dense."""
    if type(grad) is RowGradient:
        return grad.rows.as_part() if grad.rows.dense is None else None
    is_by_row = grad.is_sparse and grad.sparse_dim() == 1 and grad.dim() == 2
    return parts.of_rows(grad._indices()[0], grad._values()) if is_by_row else None


def every_row(grad: Tensor) -> Part:
    return parts.of_rows(_ids(grad.shape[0], grad.device), grad)


def _ids(count: int, device: torch.device) -> Tensor:
    is_listed = count <= SMALL_TABLE and device == _FIRST_IDS.device
    return _FIRST_IDS[:count] if is_listed else torch.arange(count, device=device)


def options_for(kind: str, group: _Group) -> UpdateOptions:
    options = UpdateOptions()
    options.optimizer, options.eps = OPTIMIZERS[kind], group.get("eps", 0.0)
    rate = float(group["lr"])
    options.learning_rate, options.ascends = abs(rate), group.get("maximize", False) != (rate < 0)
    return options


def _sgd(weight: Tensor, part: Part, group: _Group, _: Any) -> TableUpdate | str:
    if group["momentum"] or group["weight_decay"]:
        return "momentum or weight decay moves every row"
    return TableUpdate(options_for("sgd", group), part, weight)


def _adagrad(weight: Tensor, part: Part, group: _Group, states: Any) -> TableUpdate | str:
    state = states[weight]
    if group["weight_decay"] or not group["eps"]:
        return "weight decay, or an eps of 0, moves every row"
    if not _suits(state.get("sum"), part):
        return _UNSUITED
    options = options_for("adagrad", group)
    if group["lr_decay"]:
        options.learning_rate /= 1 + float(state["step"]) * group["lr_decay"]
    state["step"].add_(_ONE)
    return TableUpdate(options, part, weight, state["sum"])


def _sparse_adam(weight: Tensor, part: Part, group: _Group, states: Any) -> TableUpdate | str:
    if type(weight.grad) is RowGradient:
        return "SparseAdam needs sparse=True"
    if group.get("maximize"):  # Its average would have the other sign.
        return "SparseAdam is maximizing"
    if not (state := states[weight]):
        state.update(step=0, exp_avg=torch.zeros_like(weight), exp_avg_sq=torch.zeros_like(weight))
    if not (_suits(state["exp_avg"], part) and _suits(state["exp_avg_sq"], part)):
        return _UNSUITED
    state["step"] += 1
    options = options_for("adam", group)
    options.step, (options.beta1, options.beta2) = int(state["step"]), group["betas"]
    options.eps /= math.sqrt(1 - options.beta2**options.step)  # It adds eps before correcting.
    return TableUpdate(options, part, weight, state["exp_avg"], state["exp_avg_sq"])


_UNSUITED = "the optimizer's state is not a contiguous tensor of float32 or float64"
_RULES = {
    torch.optim.SGD: _sgd,
    torch.optim.Adagrad: _adagrad,
    torch.optim.SparseAdam: _sparse_adam,
}


def _suits(state: Any, part: Part) -> bool:
    return type(state) is Tensor and state.dtype == part.grad.dtype and state.is_contiguous()


def _update_for(optimizer: Optimizer, group: _Group, weight: Tensor, grad: Tensor) -> Any:
    """The update, or why there can be none."""
    if (rule := _RULES.get(type(optimizer))) is None:
        return f"{type(optimizer).__name__} may move every row"
    if group.get("differentiable") or getattr(optimizer, "found_inf", None) is not None:
        return "the step is differentiable, or has to unscale the gradient"
    if not weight.is_contiguous():
        return "the table is not contiguous"
    part = rows_of(grad)
    if part is None and rule is _adagrad and weight.numel() <= SMALL_TABLE and not grad.is_sparse:
        part = every_row(grad)  # One call for all such tables is quicker than five for each.
    if part is None:
        return DENSE
    return rule(weight, part, group, optimizer.state)


def _step_tables(optimizer: Optimizer) -> None:
    optimizer.__dict__.pop(_HIDDEN, None)  # Those of a step that raised are out of date.
    updates, hidden, left = [], [], []
    for group in optimizer.param_groups:
        for weight in group["params"]:
            if PATH not in weight.__dict__ or (grad := weight.grad) is None:
                continue
            update = _update_for(optimizer, group, weight, grad)
            weight.__dict__[PATH] = update if isinstance(update, str) else ""
            if not isinstance(update, str):
                updates.append(update)
                hidden.append((weight, grad))
            elif type(grad) is RowGradient:
                left.append((weight, grad.rows))
    if left:
        make_dense([rows for _, rows in left])
        for weight, rows in left:
            weight.grad = rows.dense
    if updates:
        parts.update(updates)
        _hide(optimizer, hidden)


def _hide(optimizer: Optimizer, gradients: list[tuple[Tensor, Tensor]]) -> None:
    hooks: Any = optimizer._optimizer_step_post_hooks
    if _show not in hooks.values():  # It goes before the user's hooks, which may read gradients.
        hooks.move_to_end(optimizer.register_step_post_hook(_show).id, last=False)
    optimizer.__dict__[_HIDDEN] = gradients
    for weight, _ in gradients:
        TORCH.mark_written(weight)
        weight.grad = None


@untraced
def _show(optimizer: Optimizer, *_: Any) -> None:
    for weight, grad in optimizer.__dict__.pop(_HIDDEN, ()):
        weight.grad = grad


@untraced
def _before_step(optimizer: Optimizer, args: Any, kwargs: Any) -> tuple[Any, Any] | None:
    if isinstance(optimizer, RowOptimizer):
        return None
    closure = args[1] if len(args) > 1 else kwargs.get("closure")
    # Hooks that come after this one may yet change the gradients.
    is_last = next(reversed(_global_optimizer_pre_hooks.values())) is _before_step
    waits = type(optimizer) in _RULES and (optimizer._optimizer_step_pre_hooks or not is_last)
    if not (callable(closure) or waits):
        _step_tables(optimizer)
        return None
    closure = functools.partial(_after, optimizer, closure)
    if len(args) > 1:
        return (args[0], closure, *args[2:]), kwargs
    return args, kwargs | {"closure": closure}


@untraced
def _after(
    optimizer: Optimizer, closure: Callable[..., Any] | None, /, *args: Any, **more: Any
) -> Any:
    loss = None if closure is None else closure(*args, **more)
    with torch.no_grad():
        _step_tables(optimizer)
    return loss


def describe(table: Any) -> str:
    if getattr(table, "fused_optimizer", None) is not None:
        return "updated by rows, in the backward pass"
    reason = getattr(table._parameters.get("weight"), PATH, None)
    if not hasattr(table, "fused_optimizer"):  # Rowfold's own classes keep to the rows.
        if getattr(table, "mode", None) == "max":
            return 'on torch\'s own code: it has mode="max"'
        if table.scale_grad_by_freq:
            return "on torch's own code: it has scale_grad_by_freq"
    if reason is None:
        return "no optimizer has stepped on a gradient of rowfold's"
    return f"the optimizer had the whole gradient: {reason}" if reason else "updated by rows"


def release(table: torch.nn.Module) -> None:
    """Leaves its weight with an ordinary gradient, for its optimizer alone."""
    for weight in table.parameters():
        weight.__dict__.pop(PATH, None)
        if type(weight.grad) is RowGradient:
            weight.grad = weight.grad.rows.as_dense()


@functools.cache
def install() -> None:
    register_optimizer_step_pre_hook(_before_step)
