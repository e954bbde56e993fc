"""A fused optimizer's hyper-parameters, behind `torch.optim`'s interface."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import torch

from rowfold._native.table_calls import (
    OPTIMIZERS,
    StateKind,
    UpdateOptions,
    state_kinds,
)
from rowfold.embedding.enums import OptimType, WeightDecayMode, member_of

# A checkpoint stores a position in this list, and the C API has the same numbers.
KINDS = tuple(OPTIMIZERS)
_FBGEMM_KINDS = {
    OptimType.EXACT_SGD: "sgd",
    OptimType.EXACT_ADAGRAD: "adagrad",
    OptimType.EXACT_ROWWISE_ADAGRAD: "rowwise_adagrad",
    OptimType.ADAM: "adam",
    OptimType.PARTIAL_ROWWISE_ADAM: "partial_rowwise_adam",
    OptimType.LAMB: "lamb",
    OptimType.PARTIAL_ROWWISE_LAMB: "partial_rowwise_lamb",
}
_DECAY_MODES = (WeightDecayMode.NONE, WeightDecayMode.L2, WeightDecayMode.DECOUPLE)
# What may change during training, in the order in which a checkpoint stores it.
ADJUSTABLE = ("lr", "eps", "beta1", "beta2", "weight_decay")


class FusedOptimizer(torch.optim.Optimizer):
    """The handle on an optimizer that runs inside a module's backward pass.

    Each update reads `param_groups[0]`, so schedulers work as usual. `step` and `zero_grad` do
    nothing. The optimizer's state is in the module's `state_dict`.

    Args:
        kind: "sgd", "adagrad", "rowwise_adagrad", "adam", "partial_rowwise_adam", "lamb",
            "partial_rowwise_lamb", or an `OptimType`.
        weight_decay_mode: "l2", "decouple", "none" or a `WeightDecayMode`. By default decay is
            decoupled for Adam and LAMB, and L2 for the others.
        max_gradient: Clamps each element of the output's gradient.
        stochastic_rounding: Whether float16 and bfloat16 weights are rounded at random.
    """

    _stalled_lr: float | None = None  # What a module's checkpoint has left, if that is next to 0.
    _has_waited = False

    def __init__(
        self,
        kind: str | OptimType,
        lr: float = 0.01,
        eps: float = 1e-8,
        betas: tuple[float, float] = (0.9, 0.999),
        weight_decay: float = 0.0,
        weight_decay_mode: str | WeightDecayMode | None = None,
        max_gradient: float | None = None,
        stochastic_rounding: bool = True,
    ) -> None:
        kind = _kind_named(kind)
        if weight_decay_mode is None:
            weight_decay_mode = "decouple" if corrects_bias(kind) else "l2"
        if max_gradient is not None and not max_gradient > 0:
            raise ValueError(f"max_gradient must be positive, got {max_gradient}")
        if len(betas) != 2:
            raise ValueError(f"betas must be two numbers, got {betas}")
        check_hyper_parameters(dict(zip(ADJUSTABLE, (lr, eps, *betas, weight_decay), strict=True)))
        defaults = {
            "kind": kind,
            "lr": float(lr),
            "eps": float(eps),
            "betas": (float(betas[0]), float(betas[1])),
            "weight_decay": float(weight_decay),
            "weight_decay_mode": _decay_mode_named(weight_decay_mode),
            "max_gradient": None if max_gradient is None else float(max_gradient),
            "stochastic_rounding": bool(stochastic_rounding),
        }
        # A stand-in for the table, which loading or moving the module may replace.
        super().__init__([torch.empty(0, device="cpu")], defaults)

    @property
    def kind(self) -> str:
        return str(self.defaults["kind"])

    def step(self, closure: Callable[[], float] | None = None) -> Any:
        """Only calls `closure`: the backward pass has made the update."""
        with torch.enable_grad():
            return None if closure is None else closure()

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_stalled_lr": self._stalled_lr}

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        if self.param_groups:
            raise ValueError("a fused optimizer updates only its own module's tables")
        super().add_param_group(param_group)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        kind = state_dict["param_groups"][0].get("kind", "an optimizer that is not fused")
        if kind != self.kind:
            raise ValueError(f"state_dict must be that of {self.kind}, got that of {kind}")
        super().load_state_dict(state_dict)
        self._stalled_lr = None

    def hyper_parameters(self) -> dict[str, float]:
        """The current `lr`, `eps`, `beta1`, `beta2` and `weight_decay`."""
        group = self.param_groups[0]
        values = (group["lr"], group["eps"], *group["betas"], group["weight_decay"])
        return dict(zip(ADJUSTABLE, map(float, values), strict=True))

    def set_hyper_parameters(self, changes: Mapping[str, float]) -> None:
        """Change some of `hyper_parameters()`: all of them or, if one is refused, none."""
        check_hyper_parameters(changes)
        self._assign(self.hyper_parameters() | {k: float(v) for k, v in changes.items()})
        if "lr" in changes:
            self._stalled_lr = None

    def _resume(self, values: Mapping[str, float]) -> None:
        if values["lr"] < 1e-6 * self.param_groups[0]["lr"]:
            self._stalled_lr = values["lr"]
        self._assign(values)

    def _assign(self, values: Mapping[str, float]) -> None:
        group = self.param_groups[0]
        group.update({name: values[name] for name in ("lr", "eps", "weight_decay")})
        group["betas"] = (values["beta1"], values["beta2"])

    def _check_not_stalled(self) -> None:
        group = self.param_groups[0]
        is_stalled = self._stalled_lr is not None and group["lr"] == self._stalled_lr
        # A scheduler may be about to raise it, and so gets one step.
        if is_stalled and (self._has_waited or "initial_lr" not in group):
            raise RuntimeError(
                f"the checkpoint has set the fused optimizer's learning rate to {group['lr']}, so "
                "the table would not train. To fine-tune, call the optimizer's "
                "set_hyper_parameters({'lr': ...}). To resume, load the optimizer's state_dict too"
            )
        self._stalled_lr, self._has_waited = self._stalled_lr if is_stalled else None, is_stalled

    def _native_options(self) -> UpdateOptions:
        self._check_not_stalled()
        group, options = self.param_groups[0], UpdateOptions()
        options.optimizer = OPTIMIZERS[self.kind]
        values = self.hyper_parameters().values()
        options.learning_rate, options.eps, options.beta1, options.beta2, decay = values
        options.l2_decay = decay if group["weight_decay_mode"] == "l2" else 0.0
        options.weight_decay = decay if group["weight_decay_mode"] == "decouple" else 0.0
        return options


def _kind_named(optimizer: object) -> str:
    if not isinstance(optimizer, str):
        return _FBGEMM_KINDS[member_of(OptimType, "optimizer", optimizer, *_FBGEMM_KINDS)]
    if optimizer not in KINDS:
        raise ValueError(f"optimizer must be one of {', '.join(KINDS)}, got {optimizer!r}")
    return optimizer


def corrects_bias(kind: str) -> bool:
    """Whether it is of Adam's family, whose update depends on the step count."""
    return state_kinds(kind)[1] != StateKind.none


def _decay_mode_named(mode: object) -> str:
    if not isinstance(mode, str):
        return member_of(WeightDecayMode, "weight_decay_mode", mode, *_DECAY_MODES).name.lower()
    if mode not in ("none", "l2", "decouple"):
        raise ValueError(f"weight_decay_mode must be none, l2 or decouple, got {mode!r}")
    return mode


def check_hyper_parameters(values: Mapping[str, float]) -> None:
    for name, value in values.items():
        if name not in ADJUSTABLE:
            raise NotImplementedError(
                f"the hyper-parameter {name!r} is not implemented; use {', '.join(ADJUSTABLE)}"
            )
        limit = 1 if name.startswith("beta") else math.inf
        if not 0 <= value < limit:
            raise ValueError(f"{name} must be at least 0 and below {limit}, got {value}")
