"""Lookups that leave a table's gradient as rows, wherever autograd would only store it."""

from typing import Any

import torch
from torch import Tensor

from rowfold._native import table_calls
from rowfold._native.table_calls import Batch, Part
from rowfold._native.torch_arrays import TORCH
from rowfold._native.torch_operators import is_transformed, untraced
from rowfold._tables import inputs, parts, steps
from rowfold._tables.gradient import deposit
from rowfold._torch.library import accumulator_dtype

steps.install()


def look_up(weight: Tensor, ids: Tensor, padding: int | None, sparse: bool) -> Tensor:
    """`torch.nn.functional.embedding`."""
    try:
        if not (weight.requires_grad and torch.is_grad_enabled()):
            return torch.embedding(weight, ids)
        weight.__dict__.setdefault(steps.PATH, None)
        if sparse and weight.itemsize >= 4:  # Torch would sum a half type's repeats in that type.
            return torch.embedding(weight, ids, -1 if padding is None else padding, False, True)
        out: Tensor = _Rows.apply(weight, ids, padding, sparse)
        return out
    except IndexError:
        inputs.prepare_one(weight, ids.flatten())  # It names the id.
        raise


def pool(
    weight: Tensor,
    batch: Batch,
    bags: tuple[Tensor, Tensor, Tensor | None],
    is_mean: bool,
    sparse: bool,
) -> Tensor:
    """The sums or means of `batch`, which is made from the ids and offsets in `bags`."""
    if weight.requires_grad and torch.is_grad_enabled():
        weight.__dict__.setdefault(steps.PATH, None)
    out: Tensor = _Bags.apply(weight, *bags, batch, is_mean, sparse)
    return out


class _Rows(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weight: Tensor, ids: Tensor, padding: int | None, sparse: bool) -> Tensor:
        ctx.weight, ctx.padding, ctx.sparse = weight, padding, sparse
        ctx.save_for_backward(ids)
        return torch.embedding(weight, ids)

    @staticmethod
    @untraced
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (ids,) = ctx.saved_tensors
        ids, grad = _copy(ids), _copy(grad, accumulator_dtype(grad))
        if ids.dim() != 1:
            ids, grad = ids.view(-1), grad.view(-1, grad.shape[-1])
        if ctx.padding is not None:
            kept = (ids != ctx.padding).nonzero().view(-1)
            ids, grad = ids.index_select(0, kept), grad.index_select(0, kept)
        return _gradient(ctx, Part(ids, None, False, grad)), None, None, None


class _Bags(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        weight: Tensor,
        ids: Tensor,
        offsets: Tensor,
        scales: Tensor | None,
        batch: Batch,
        is_mean: bool,
        sparse: bool,
    ) -> Tensor:
        ctx.weight, ctx.is_mean, ctx.sparse = weight, is_mean, sparse
        learns_scales = ctx.needs_input_grad[3]
        ctx.batch = batch if learns_scales else None
        ctx.save_for_backward(ids, offsets, scales, weight if learns_scales else None)
        shape = offsets.shape[0] - 1, weight.shape[1]
        arrays = TORCH.for_device_of(weight)
        out: Tensor = table_calls.lookup(arrays, batch, _flat(weight), scales, shape)
        return out.to(weight.dtype)

    @staticmethod
    @untraced
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        ids, offsets, scales, weight = ctx.saved_tensors
        grad, scales = (
            _copy(grad, accumulator_dtype(grad)),
            None if scales is None else _copy(scales),
        )
        part = Part(_copy(ids), _copy(offsets), ctx.is_mean, grad, scales)
        of_scales = None
        if weight is not None and _needs_torch(grad):
            dots = (weight.index_select(0, ids) * parts.for_each_id(part, grad)).sum(1)
            of_scales = dots * parts.factors(part._replace(scales=None))
        elif weight is not None:
            of_scales = table_calls.sample_weight_gradient(
                TORCH.for_device_of(grad), ctx.batch, _flat(weight), grad.view(-1), None
            )
        of_weight = _gradient(ctx, part) if ctx.needs_input_grad[0] else None
        return of_weight, None, None, of_scales, None, None, None


def _flat(weight: Tensor) -> Tensor:
    return TORCH.contiguous(weight).view(-1)


def _copy(x: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """A part outlives the backward pass, and by then the caller may have written to `x`."""
    return x.to(dtype or x.dtype, copy=True, memory_format=torch.contiguous_format)


def _needs_torch(grad: Tensor) -> bool:
    """For a second derivative, or a batch of gradients."""
    return torch.is_grad_enabled() or type(grad) is not Tensor or is_transformed()


def _gradient(ctx: Any, part: Part) -> Tensor | None:
    """What autograd is to be given for the table: nothing, if it has gone straight to `grad`."""
    weight = ctx.weight
    if _needs_torch(part.grad):
        ids, rows = (
            part.ids.long(),
            parts.for_each_id(part, part.grad) * parts.factors(part)[:, None],
        )
        if not ctx.sparse:
            return rows.new_zeros(weight.shape).index_add(0, ids, rows)
    elif ctx.sparse:
        ids, rows = parts.as_distinct(part, weight.dtype)
    elif _is_only_stored(weight, ctx.next_functions[0][0]) and deposit(weight, part):
        return None
    else:
        return parts.as_dense(part, weight.shape[0], weight.dtype)
    return torch.sparse_coo_tensor(ids[None], rows, weight.shape, check_invariants=False)


def _is_only_stored(weight: Tensor, node: Any) -> bool:
    """Whether this pass would add the gradient to `weight.grad`, and show it to nothing else."""
    if weight._backward_hooks or weight._post_accumulate_grad_hooks:
        return False
    if getattr(node, "variable", None) is not weight or not weight.requires_grad:
        return False
    try:
        is_run = torch._C._will_engine_execute_node(node)
    except RuntimeError:  # Torch will not say for a leaf whose gradient is to be returned.
        return False
    return bool(is_run) and getattr(weight, "grad_dtype", weight.dtype) == weight.dtype
