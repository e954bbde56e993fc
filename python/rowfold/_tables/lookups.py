"""Lookups that leave a table's gradient as rows, wherever autograd would only store it."""

from typing import Any

import torch
from torch import Tensor

from rowfold._native import table_calls
from rowfold._native.table_calls import Batch, Part
from rowfold._native.torch_arrays import TORCH
from rowfold._native.torch_compat import is_in_compiled_autograd
from rowfold._native.torch_operators import is_transformed, needs_grad, untraced
from rowfold._tables import inputs, parts, steps
from rowfold._tables.gradient import deposit
from rowfold._torch.library import accumulator_dtype

_FEW_IDS = 1 << 10

steps.install()


def _is_small(weight: Tensor, ids: Tensor) -> bool:
    """Whether torch's dense gradient is made in less time than Python needs to put rows aside."""
    return weight.is_cpu and weight.numel() <= steps.SMALL_TABLE and ids.numel() <= _FEW_IDS


def look_up(weight: Tensor, ids: Tensor, padding: int | None, sparse: bool) -> Tensor:
    """`torch.nn.functional.embedding`."""
    try:
        if not needs_grad(weight):
            return torch.embedding(weight, ids)
        weight.__dict__.setdefault(steps.PATH, None)
        # Torch would sum a half type's repeats in that type.
        if (sparse or _is_small(weight, ids)) and weight.itemsize >= 4:
            return torch.embedding(weight, ids, -1 if padding is None else padding, False, sparse)
        out: Tensor = _Rows.apply(weight, ids, padding, sparse)
        return out
    except IndexError:
        inputs.prepare_one(weight, ids.flatten())  # It names the id.
        raise


def pool(
    weight: Tensor,
    batch: Batch | None,
    bags: tuple[Tensor, Tensor, Tensor | None],
    is_mean: bool,
    sparse: bool,
) -> Tensor:
    """The sums or means of `bags`: by rowfold's kernel if they are given as a `batch` too."""
    if needs_grad(weight):
        weight.__dict__.setdefault(steps.PATH, None)
    out: Tensor = _Bags.apply(weight, *bags, batch, is_mean, sparse)
    return out


class _Rows(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weight: Tensor, ids: Tensor, padding: int | None, sparse: bool) -> Tensor:
        ctx.weight, ctx.padding, ctx.sparse = weight, padding, sparse
        ctx.save_for_backward(ids)
        ctx.set_materialize_grads(False)
        return torch.embedding(weight, ids)

    @staticmethod
    @untraced
    def backward(ctx: Any, grad: Tensor | None) -> tuple[Tensor | None, ...]:
        if grad is None:
            return (None,) * 4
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
        batch: Batch | None,
        is_mean: bool,
        sparse: bool,
    ) -> Tensor:
        ctx.weight, ctx.is_mean, ctx.sparse = weight, is_mean, sparse
        ctx.save_for_backward(ids, offsets, scales, weight if ctx.needs_input_grad[3] else None)
        ctx.set_materialize_grads(False)
        if batch is None:  # Detached, or torch would also prepare its own backward pass.
            scales, mode = None if scales is None else scales.detach(), int(is_mean)
            return torch.embedding_bag(
                weight.detach(), ids, offsets, False, mode, False, scales, True
            )[0]
        shape = offsets.shape[0] - 1, weight.shape[1]
        arrays = TORCH.for_device_of(weight)
        out: Tensor = table_calls.lookup(arrays, batch, _flat(weight), scales, shape)
        return out if out.dtype == weight.dtype else out.to(weight.dtype)

    @staticmethod
    @untraced
    def backward(ctx: Any, grad: Tensor | None) -> tuple[Tensor | None, ...]:
        if grad is None:
            return (None,) * 7
        ids, offsets, scales, weight = ctx.saved_tensors
        grad = _copy(grad, accumulator_dtype(grad))
        scales = None if scales is None else _copy(scales)
        part = Part(_copy(ids), _copy(offsets), ctx.is_mean, grad, scales)
        of_scales = None
        if weight is not None and _needs_torch(grad):
            dots = (weight.index_select(0, ids) * parts.for_each_id(part, grad)).sum(1)
            of_scales = dots * parts.factors(part._replace(scales=None))
        elif weight is not None:
            batch = inputs.prepare_one(weight, ids, offsets, "mean" if ctx.is_mean else "sum")
            of_scales = table_calls.sample_weight_gradient(
                TORCH.for_device_of(grad), batch, _flat(weight), grad.view(-1), None
            )
        of_weight = _gradient(ctx, part) if ctx.needs_input_grad[0] else None
        return of_weight, None, None, of_scales, None, None, None


def _flat(weight: Tensor) -> Tensor:
    return TORCH.contiguous(weight.detach()).view(-1)


def _copy(x: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """A part outlives the backward pass, and by then the caller may have written to `x`."""
    x = x if dtype is None or x.dtype == dtype else x.to(dtype)
    return x.clone() if x.is_contiguous() else x.contiguous()


def _needs_torch(grad: Tensor) -> bool:
    """For a second derivative, or a batch of gradients."""
    return torch.is_grad_enabled() or type(grad) is not Tensor or is_transformed()


def _gradient(ctx: Any, part: Part) -> Tensor | None:
    """What autograd is to be given for the table: nothing, if it has gone straight to `grad`."""
    weight = ctx.weight
    # The module may have been given another type since its lookup.
    if _needs_torch(part.grad) or part.grad.dtype != accumulator_dtype(weight):
        ids = part.ids.long()
        rows = parts.for_each_id(part, part.grad) * parts.factors(part)[:, None]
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
    if is_in_compiled_autograd() or not weight.is_contiguous():
        return False
    if TORCH.for_device_of(weight).is_capturing():
        return False
    if getattr(node, "variable", None) is not weight or not weight.requires_grad:
        return False
    try:
        is_run = torch._C._will_engine_execute_node(node)
    except RuntimeError:  # Torch will not say for a leaf whose gradient is to be returned.
        return False
    return bool(is_run) and getattr(weight, "grad_dtype", weight.dtype) == weight.dtype
