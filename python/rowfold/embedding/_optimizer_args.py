"""FBGEMM's `optimizer_args`: the optimizer's settings as one tuple."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from rowfold.embedding._fbgemm import refuse
from rowfold.embedding.enums import WeightDecayMode, member_of
from rowfold.embedding.optimizer import FusedOptimizer, corrects_bias


class OptimizerArgs(NamedTuple):
    """The fields from `eta` on have no effect with the optimizers that are implemented."""

    stochastic_rounding: bool = True
    gradient_clipping: bool = False
    max_gradient: float = 1.0
    max_norm: float = 0.0
    eps: float = 1e-8
    beta1: float = 0.9
    beta2: float = 0.999
    weight_decay: float = 0.0
    weight_decay_mode: int = 0
    eta: float = 0.001
    momentum: float = 0.9
    counter_halflife: int = -1
    adjustment_iter: int = -1
    adjustment_ub: float = 1.0
    learning_rate_mode: int = -1
    grad_sum_decay: int = -1
    tail_id_threshold: float = 0
    is_tail_id_thresh_ratio: int = 0
    total_hash_size: int = 0
    weight_norm_coefficient: float = 0.0
    lower_bound: float = 0.0
    regularization_mode: int = 0
    use_rowwise_bias_correction: bool = False
    ar_alpha: float = 0.0
    ema_beta: float = 0.99
    min_shrinkage: float = 0.1


def among(options: Mapping[str, Any]) -> OptimizerArgs:
    return OptimizerArgs(**{k: v for k, v in options.items() if k in OptimizerArgs._fields})


def read(module: Any) -> OptimizerArgs:
    """What was last given, with the settings that are now in force."""
    settings, given = module.fused_optimizer.hyper_parameters(), module._given_args
    bound = module.fused_optimizer.param_groups[0]["max_gradient"]
    current = {
        "stochastic_rounding": module.stochastic_rounding,
        "gradient_clipping": bound is not None,
        "max_gradient": bound or given.max_gradient,
        "max_norm": module.max_norm,
        "weight_decay_mode": module.weight_decay_mode.value,
        "regularization_mode": module.weight_decay_mode.value,
        "total_hash_size": module.total_hash_size,
    }
    return among(given._asdict() | settings | current)


def write(module: Any, args: OptimizerArgs) -> None:
    """Change every setting or, if one is refused, none."""
    refuse({"use_rowwise_bias_correction": args.use_rowwise_bias_correction})
    mode = member_of(WeightDecayMode, "weight_decay_mode", args.weight_decay_mode)
    handle = make_handle(module.optimizer, module.get_learning_rate(), args, mode)
    module.fused_optimizer.param_groups[0].update(
        {name: handle.param_groups[0][name] for name in handle.defaults}
    )
    module.max_norm, module.weight_decay_mode = float(args.max_norm), mode
    module._given_args = among(args._asdict())


def make_handle(kind: Any, lr: float, args: OptimizerArgs, mode: WeightDecayMode) -> FusedOptimizer:
    if not args.max_norm >= 0:
        raise ValueError(f"max_norm must be at least 0, got {args.max_norm}")
    handle = FusedOptimizer(
        kind,
        lr,
        args.eps,
        (args.beta1, args.beta2),
        args.weight_decay,
        mode,
        args.max_gradient if args.gradient_clipping else None,
        args.stochastic_rounding,
    )
    if corrects_bias(handle.kind):
        handle.param_groups[0]["weight_decay_mode"] = "decouple"
    return handle
