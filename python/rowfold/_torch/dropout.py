"""Dropout that keeps a seed in place of its mask. It is linear, and so its own backward pass."""

from typing import Any

from torch import Tensor

from rowfold._native import calls
from rowfold._native.torch_arrays import TORCH
from rowfold._native.torch_operators import register


def dropout(x: Tensor, chance: float) -> Tensor:
    out: Tensor = _dropout(x, chance, TORCH.random_seed(x))
    return out


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    _, ctx.chance, ctx.seed = inputs


_dropout: Any = register(
    "dropout(Tensor x, float chance, Tensor seed) -> Tensor",
    lambda x, chance, seed: calls.dropout(TORCH, x.detach(), chance, seed, x.new_empty(x.shape)),
    lambda x, chance, seed: x.new_empty(x.shape),
    _save,
    lambda ctx, grad: (_dropout(grad, ctx.chance, ctx.seed), None, None),
)
