"""The lookup whose backward pass updates the tables."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from rowfold._native import table_calls
from rowfold._native.table_calls import (
    Batch,
)
from rowfold._native.torch_arrays import TORCH
from rowfold._native.torch_operators import needs_grad, untraced
from rowfold._torch.library import accumulator_dtype


@dataclass
class Lookup:
    """One forward pass, and all that its backward pass needs."""

    batch: Batch
    weights: Tensor  # Flat and detached.
    shape: tuple[int, ...]
    dtype: torch.dtype
    max_gradient: float | None
    # It is given the trigger's node in autograd, the output's gradient and the sample weights.
    update: Callable[[Any, Tensor, Tensor | None], None]
    wanted: Tensor | None = None  # Which features' sample weights get a gradient.
    trains: bool = False

    def run(self, trigger: Tensor, sample_weights: Tensor | None) -> Tensor:
        """The tables are updated if `trigger` requires a gradient. It never gets one."""
        self.trains = needs_grad(trigger)
        out: Tensor = _Function.apply(self, trigger, sample_weights)
        return out


class _Function(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: Lookup, trigger: Tensor, sample_weights: Tensor | None) -> Tensor:
        arrays = TORCH.for_device_of(call.weights)
        out: Tensor = table_calls.lookup(
            arrays, call.batch, call.weights, sample_weights, call.shape, call.trains
        )
        # The weights are not saved: another backward pass may update them before this one's.
        ctx.call = call
        ctx.save_for_backward(sample_weights)
        return out.to(call.dtype)

    @staticmethod
    @untraced
    def backward(ctx: Any, grad: Tensor) -> tuple[None, None, Tensor | None]:
        if torch.is_grad_enabled():
            raise RuntimeError(
                "a table with a fused optimizer has no second derivative, so create_graph=True "
                "cannot pass through it. EmbeddingBag and Embedding have one with optimizer=None"
            )
        call: Lookup = ctx.call
        (sample_weights,) = ctx.saved_tensors
        grad_samples = _sample_weight_gradient(call, grad) if ctx.needs_input_grad[2] else None
        if ctx.needs_input_grad[1]:
            call.update(ctx.next_functions[0][0], grad, sample_weights)
        return None, None, grad_samples


def flattened(grad: Tensor, weights: Tensor) -> Tensor:
    return TORCH.contiguous(grad.to(accumulator_dtype(weights))).view(-1)


def _sample_weight_gradient(call: Lookup, grad: Tensor) -> Tensor:
    grad = flattened(grad, call.weights)
    if call.max_gradient is not None:
        grad = grad.clamp(-call.max_gradient, call.max_gradient)
    arrays = TORCH.for_device_of(grad)
    out: Tensor = table_calls.sample_weight_gradient(
        arrays, call.batch, call.weights, grad, call.wanted
    )
    return out
