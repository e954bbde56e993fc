"""Optimizers for tables that torch lacks. They are used as its own are."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from rowfold._native.arrays import FLOATS
from rowfold._native.table_calls import StateKind, TableUpdate, state_kinds
from rowfold._native.torch_arrays import TORCH
from rowfold._native.torch_operators import untraced
from rowfold._tables import parts, steps
from rowfold._torch.library import accumulator_dtype
from rowfold.embedding.optimizer import check_hyper_parameters


class _ByRows(steps.RowOptimizer):
    """A parameter's rows lie along its first dimension. One whose gradient is zero is left alone,
    so it makes no difference whether the gradient is dense."""

    _KIND: str
    _STATES: tuple[str, ...]
    _DECAY: str  # The option that `weight_decay` sets.

    def __init__(self, params: ParamsT, **defaults: Any) -> None:
        betas = dict(zip(("beta1", "beta2"), defaults.get("betas", (0, 0)), strict=True))
        check_hyper_parameters({k: defaults[k] for k in ("lr", "eps", "weight_decay")} | betas)
        super().__init__(params, defaults)

    @untraced
    def step(self, closure: Callable[[], float] | None = None) -> Any:
        with torch.enable_grad():
            loss = None if closure is None else closure()
        with torch.no_grad():
            trained = [
                (weight, group)
                for group in self.param_groups
                for weight in group["params"]
                if weight.grad is not None and weight.numel() > 0
            ]
            updates = [self._update(*each) for each in trained]
            parts.update(updates)
            for (weight, _), update in zip(trained, updates, strict=True):
                self.state[weight]["step"] += 1
                TORCH.mark_written(weight)
                if not weight.is_contiguous():
                    weight.copy_(update.weights.view(weight.shape))
        return loss

    def _update(self, weight: Any, group: dict[str, Any]) -> TableUpdate:
        if TORCH.dtype(weight) not in FLOATS or not TORCH.is_addressable(weight):
            raise TypeError(
                f"a parameter must be a plain tensor of {' or '.join(FLOATS)}, got a "
                f"{type(weight).__name__} of {TORCH.dtype(weight)}"
            )
        TORCH.check("a parameter", weight)
        table = weight if weight.dim() == 2 else weight.reshape((*weight.shape, 1)[0], -1)
        table, state = table.contiguous(), self.state[weight]
        if not state:
            state["step"] = 0
            for name, kind in zip(self._STATES, state_kinds(self._KIND), strict=False):
                shape = len(table) if kind == StateKind.row else weight.shape
                state[name] = weight.new_zeros(shape, dtype=accumulator_dtype(weight))
        part = steps.rows_of(weight.grad)
        if steps.PATH in weight.__dict__:
            weight.__dict__[steps.PATH] = "" if part else steps.DENSE
        if part is None:
            part = steps.every_row(weight.grad.to_dense().reshape(table.shape))
        options = steps.options_for(self._KIND, group)
        options.step, options.skips_zero_rows = state["step"] + 1, True
        options.beta1, options.beta2 = group.get("betas", (0, 0))
        setattr(options, self._DECAY, group["weight_decay"])
        return TableUpdate(options, part, table, *(state[name] for name in self._STATES))

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Torch would round the state of a half type's parameter to that type."""
        super().load_state_dict(state_dict)
        keys = (key for group in state_dict["param_groups"] for key in group["params"])
        weights = (weight for group in self.param_groups for weight in group["params"])
        for key, weight in zip(keys, weights, strict=True):
            for name in self._STATES if state_dict["state"].get(key) else ():
                saved: Tensor = state_dict["state"][key][name]
                self.state[weight][name] = saved.to(
                    weight.device, accumulator_dtype(weight), copy=True
                ).contiguous()


class RowwiseAdagrad(_ByRows):
    """Adagrad with one number of state for each row: the running sum of its mean squared gradient.

    `weight_decay` times a row is added to the row's gradient, unless that is zero.
    """

    _KIND, _STATES, _DECAY = "rowwise_adagrad", ("sum",), "l2_decay"

    def __init__(
        self, params: ParamsT, lr: float = 0.01, eps: float = 1e-8, weight_decay: float = 0.0
    ) -> None:
        super().__init__(params, lr=lr, eps=eps, weight_decay=weight_decay)


class LazyAdam(_ByRows):
    """AdamW that leaves a row and its averages as they are while its gradient is zero.

    The bias corrections count the parameter's steps, not the row's.
    """

    _KIND, _STATES, _DECAY = "adam", ("exp_avg", "exp_avg_sq"), "weight_decay"

    def __init__(
        self,
        params: ParamsT,
        lr: float = 0.001,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(params, lr=lr, betas=betas, eps=eps, weight_decay=weight_decay)
