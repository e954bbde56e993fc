"""Products in which each run of rows has a matrix of its own.

The rows, the weights and the result are the three sides of one trilinear form. One operator gives
any side from the other two, so it is its own backward pass, to any order.
"""

from typing import Any

import torch
from torch import Tensor

from rowfold._native import calls
from rowfold._native.torch_arrays import TORCH, without_autocast
from rowfold._native.torch_operators import register

_X, _WEIGHTS, _Y = range(3)


def product(x: Tensor, weights: Tensor, sizes: Tensor) -> Tensor:
    """`x` is `[N, B * K]`, and `weights` is `[G, B, K, M]`: each group's blocks of a diagonal.

    `sizes`, on the CPU, has each group's number of rows.
    """
    out: Tensor = _side(x, weights, sizes, weights.shape[1], _Y)
    return out


def _shape(a: Tensor, b: Tensor, sizes: Tensor, blocks: int, side: int) -> tuple[int, ...]:
    if side == _WEIGHTS:
        return sizes.shape[0], blocks, a.shape[1] // blocks, b.shape[1] // blocks
    return (a.shape[0], blocks * b.shape[3]) if side == _Y else (b.shape[0], blocks * a.shape[2])


def _run(a: Tensor, b: Tensor, sizes: Tensor, blocks: int, side: int) -> Tensor:
    arrays = TORCH.for_device_of(a)
    out: Tensor = arrays.empty(_shape(a, b, sizes, blocks, side), TORCH.dtype(a))
    factors = [a.detach(), b.detach()]
    factors.insert(side, out)
    if arrays is TORCH and a.dtype == torch.float32:
        calls.multiply_groups(TORCH, factors, sizes, side)
        return out
    xs, ys = (
        rows.unflatten(1, (blocks, -1)).transpose(0, 1).split(sizes.tolist(), dim=1)
        for rows in factors[::2]
    )
    with without_autocast(a):
        for x, weights, y in zip(xs, factors[1], ys, strict=True):
            left, right = ((y, weights.mT), (x.mT, y), (x, weights))[side]
            (x, weights, y)[side].copy_(left @ right)
    return out


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    a, b, ctx.sizes, ctx.blocks, ctx.side = inputs
    ctx.save_for_backward(a if b.requires_grad else None, b if a.requires_grad else None)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    factors, grads = list(ctx.saved_tensors), []
    factors.insert(ctx.side, grad)
    sides = [side for side in (_X, _WEIGHTS, _Y) if side != ctx.side]
    for side, is_wanted in zip(sides, ctx.needs_input_grad, strict=False):
        others = factors[:side] + factors[side + 1 :]
        grads.append(_side(*others, ctx.sizes, ctx.blocks, side) if is_wanted else None)
    return *grads, None, None, None


_side = register(
    "grouped_product(Tensor a, Tensor b, Tensor sizes, int blocks, int side) -> Tensor",
    _run,
    lambda a, *others: a.new_empty(_shape(a, *others)),
    _save,
    _backward,
)
