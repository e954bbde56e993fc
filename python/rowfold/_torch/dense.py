"""A layer's dense steps, written into pooled buffers.

On a graph of low degree these outweigh the gather, and a third of their time goes into faulting in
the fresh pages of each large result. Float32 products with a small weight matrix also have a kernel
of their own; the rest of the arithmetic is torch's.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from rowfold._native import calls, runtime
from rowfold._native.calls import fits_dense_kernel
from rowfold._native.torch_arrays import TORCH
from rowfold._native.torch_compat import is_autocast_enabled

# Below this the C library recycles memory itself, and a Python backward pass would only cost time.
_LEAST_BYTES = 1 << 20
# With AVX2 the kernel was no faster than torch's BLAS.
_KERNEL_BACKEND = "avx512"


def project(x: Tensor, maps: Sequence[tuple[Tensor, Tensor | None]]) -> Sequence[Tensor]:
    """`F.linear(x, weight, bias)` for each pair. Their gradients for `x` share one buffer."""
    parameters = [parameter for pair in maps for parameter in pair]
    width = max(max(weight.shape) for weight, _ in maps)
    if x.dim() != 2 or not pays(x.shape[0] * width, x, *parameters):
        return [F.linear(x, weight, bias) for weight, bias in maps]
    outputs: Sequence[Tensor] = _Project.apply(x, *parameters)
    return outputs


def add(a: Tensor, b: Tensor) -> Tensor:
    """`a + b`, where `b` is shaped like `a` or like one of its rows."""
    if a.dim() != 2 or b.shape not in (a.shape, a.shape[1:]) or not pays(a.numel(), a, b):
        return a + b
    out: Tensor = _Add.apply(a, b)
    return out


def private(x: Tensor) -> Tensor:
    """`x` for a backward pass to keep, where the original layer would let its owner change it."""
    if not torch.is_grad_enabled():
        return x
    if x.dim() != 2 or not pays(x.numel(), x):
        return x.clone()
    copy: Tensor = _Copy.apply(x)
    return copy


def with_prefix(x: Tensor, rows: int) -> Sequence[Tensor]:
    """`x` and `x[:rows]`, neither of which may be changed in place.

    Torch would pad the second's gradient with zeros to the size of `x`, and then add the two.
    """
    if x.dim() != 2 or not x.requires_grad or not pays(x.numel(), x):
        return x, x[:rows]
    both: Sequence[Tensor] = _WithPrefix.apply(x, rows)
    return both


def pays(elements: int, x: Tensor, *others: Tensor | None) -> bool:
    """Whether a result of this size, made of these tensors, gains by a pooled buffer."""
    if torch.compiler.is_compiling() or elements * x.element_size() < _LEAST_BYTES:
        return False
    return not is_autocast_enabled("cpu") and all(
        TORCH.is_addressable(t) and t.is_cpu and t.layout == torch.strided and t.dtype == x.dtype
        for t in (x, *others)
        if t is not None
    )


def _empty(like: Tensor, columns: int) -> Tensor:
    return TORCH.empty((like.shape[0], columns), TORCH.dtype(like))


class _Project(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, *parameters: Any) -> tuple[Tensor, ...]:
        weights, biases = parameters[::2], parameters[1::2]
        ctx.set_materialize_grads(False)
        # Only what torch's own product saves, since the rest may be changed in place.
        kept = (weight if ctx.needs_input_grad[0] else None for weight in weights)
        ctx.save_for_backward(x if any(ctx.needs_input_grad[1::2]) else None, *kept)
        return tuple(
            _product(x, weight.T, bias, _empty(x, len(weight)))
            for weight, bias in zip(weights, biases, strict=True)
        )

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        x, *weights = ctx.saved_tensors
        grad_x: Tensor | None = None
        results: list[Tensor | None] = []
        for i, (grad, weight) in enumerate(zip(grads, weights, strict=True)):
            if grad is None:
                results += [None, None]
                continue
            if ctx.needs_input_grad[0]:
                grad_x = _add_product(grad_x, grad, weight)
            results.append(weight_gradient(grad, x) if ctx.needs_input_grad[2 * i + 1] else None)
            results.append(grad.sum(0) if ctx.needs_input_grad[2 * i + 2] else None)
        return grad_x, *results


def _add_product(total: Tensor | None, a: Tensor, b: Tensor) -> Tensor:
    if torch.is_grad_enabled():  # A second derivative is wanted, which `out=` does not have.
        return a @ b if total is None else total + a @ b
    return _product(a, b, total, _empty(a, b.shape[1]) if total is None else total)


def has_kernel(a: Tensor, b: Tensor) -> bool:
    """For a product between matrices as wide as these two."""
    return (
        all(t.dtype == torch.float32 and TORCH.is_addressable(t) for t in (a, b))
        and fits_dense_kernel("float32", a.shape[1], b.shape[1])
        and runtime.get_backend() == _KERNEL_BACKEND
    )


def _product(tall: Tensor, small: Tensor, start: Tensor | None, out: Tensor) -> Tensor:
    """`start + tall @ small` in `out`, which `start` may be."""
    if not has_kernel(tall, small):
        if start is None:
            return torch.mm(tall, small, out=out)
        return torch.addmm(start, tall, small, out=out)
    start = None if start is None else start.detach().contiguous().expand_as(out)
    calls.multiply(TORCH, tall.detach(), small.detach(), start, out)
    return out


def weight_gradient(grad: Tensor, x: Tensor) -> Tensor:
    if torch.is_grad_enabled() or not has_kernel(grad, x):
        return grad.T @ x
    out = x.new_empty(grad.shape[1], x.shape[1])
    calls.multiply_transposed(TORCH, grad, x.detach(), out)
    return out


class _Add(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor) -> Tensor:
        ctx.shape = b.shape
        return torch.add(a, b, out=_empty(a, a.shape[1]))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor | None]:
        return grad, grad.sum_to_size(ctx.shape) if ctx.needs_input_grad[1] else None


class _Copy(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        return _empty(x, x.shape[1]).copy_(x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return grad


class _WithPrefix(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, rows: int) -> tuple[Tensor, Tensor]:
        ctx.set_materialize_grads(False)
        ctx.rest = len(x) - rows
        return x.view_as(x), x[:rows]

    @staticmethod
    def backward(ctx: Any, whole: Tensor | None, prefix: Tensor | None) -> tuple[Any, None]:
        if prefix is None:
            return whole, None
        if whole is None:
            return F.pad(prefix, (0, 0, 0, ctx.rest)), None
        total = _empty(whole, whole.shape[1]).copy_(whole)
        total[: len(prefix)].add_(prefix)
        return total, None
