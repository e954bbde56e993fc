"""A model's dense steps, written into pooled buffers.

On a graph of low degree these outweigh the gather, and a third of their time goes into faulting in
the fresh pages of each large result.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from rowfold._native.torch_arrays import DTYPES, TORCH
from rowfold._native.torch_compat import is_autocast_enabled
from rowfold._native.torch_operators import is_transformed, needs_grad
from rowfold._torch import products

Maps = Sequence[tuple[Tensor, Tensor | None]]  # Weights and biases.

# Below this the C library recycles memory itself, and a Python backward pass would only cost time.
_LEAST_BYTES = 1 << 20
# A faster kernel repays that time from this many multiply-adds on.
_LEAST_PRODUCTS = 1 << 24


def project(x: Tensor, maps: Maps) -> Sequence[Tensor]:
    """`F.linear(x, weight, bias)` for each pair. Their gradients for `x` share one buffer."""
    if projection_pays(x, maps):
        return pooled_projection(x, maps)
    return [F.linear(x, weight, bias) for weight, bias in maps]


def projection_pays(x: Tensor, maps: Maps) -> bool:
    if x.dim() != 2 or torch.compiler.is_compiling():
        return False
    columns, depth = max(weight.shape for weight, _ in maps)
    is_faster = x.numel() * columns >= _LEAST_PRODUCTS and products.has_kernel(x, columns)
    # Torch's own product gains only the buffer, and has three steps in Python to repay.
    elements = _LEAST_BYTES if is_faster else x.shape[0] * max(columns, depth) // 3
    return pays(elements, x, *(parameter for pair in maps for parameter in pair))


def pooled_projection(x: Tensor, maps: Maps, rectifies: bool = False) -> Sequence[Tensor]:
    """`project`, and perhaps a ReLU, where `projection_pays`."""
    parameters = [parameter for pair in maps for parameter in pair]
    if not needs_grad(x, *parameters):
        return _products(x, maps, rectifies, products.is_mostly_zeros(x))
    outputs: Sequence[Tensor] = _Project.apply(x, rectifies, *parameters)
    return outputs


def _products(x: Tensor, maps: Maps, rectifies: bool, is_sparse: bool) -> tuple[Tensor, ...]:
    return tuple(
        products.multiply(x, weight.T, bias, _empty(x, weight.shape[0]), rectifies, is_sparse)
        for weight, bias in maps
    )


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
    is_plain = x.dtype in DTYPES.values() and not (is_autocast_enabled("cpu") or is_transformed())
    return is_plain and all(
        TORCH.is_addressable(t) and t.is_cpu and t.layout == torch.strided and t.dtype == x.dtype
        for t in (x, *others)
        if t is not None
    )


def _empty(like: Tensor, columns: int) -> Tensor:
    return TORCH.empty((like.shape[0], columns), TORCH.dtype(like))


class _Project(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, rectifies: bool, *parameters: Any) -> tuple[Tensor, ...]:
        weights, biases = parameters[::2], parameters[1::2]
        ctx.set_materialize_grads(False)
        # Features may be bags of words. What has a gradient is a layer's result, and is not.
        ctx.is_sparse = not x.requires_grad and products.is_mostly_zeros(x)
        outputs = _products(x, [*zip(weights, biases, strict=True)], rectifies, ctx.is_sparse)
        # Only what torch's own operators save, since the rest may be changed in place.
        saved = [x if any(ctx.needs_input_grad[2::2]) else None]
        for weight, out in zip(weights, outputs, strict=True):
            saved += weight if ctx.needs_input_grad[0] else None, out if rectifies else None
        ctx.save_for_backward(*saved)
        ctx.is_tensor = [True, False, *(each is not None for each in parameters)]
        return outputs

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        (x, *saved), wanted = ctx.saved_tensors, _wanted(ctx)
        grad_x: Tensor | None = None
        results: list[Tensor | None] = []
        for i, (grad, weight, out) in enumerate(zip(grads, saved[::2], saved[1::2], strict=True)):
            if grad is None:
                results += [None, None]
                continue
            if out is not None:
                grad = torch.ops.aten.threshold_backward(grad, out, 0)
            if wanted[0]:
                grad_x = _add_product(grad_x, grad, weight)
            results.append(weight_gradient(grad, x, ctx.is_sparse) if wanted[2 * i + 2] else None)
            results.append(grad.sum(0) if wanted[2 * i + 3] else None)
        return grad_x, None, *results


def _wanted(ctx: Any) -> list[bool]:
    """The gradients that this backward pass leads to. One for forces needs none of a weight."""

    def is_reached(node: Any) -> bool:
        try:
            return node is not None and torch._C._will_engine_execute_node(node)
        except RuntimeError:  # It is a leaf that `torch.autograd.grad` has been asked about.
            return True

    nodes = (node for node, _ in ctx.next_functions)
    return [is_tensor and is_reached(next(nodes)) for is_tensor in ctx.is_tensor]


def _add_product(total: Tensor | None, a: Tensor, b: Tensor) -> Tensor:
    # A second derivative may be wanted, which `out=` does not have.
    if torch.is_grad_enabled() or not pays(_LEAST_BYTES, a, b, total):
        (term,) = project(a, [(b.T, None)])
        return term if total is None else total + term
    return products.multiply(a, b, total, _empty(a, b.shape[1]) if total is None else total)


def weight_gradient(grad: Tensor, x: Tensor, is_sparse: bool = False) -> Tensor:
    """`grad.T @ x`."""
    if torch.is_grad_enabled() or not pays(_LEAST_BYTES, x, grad):
        return grad.T @ x
    left, right = (x, grad) if is_sparse else (grad, x)
    out = x.new_empty(left.shape[1], right.shape[1])
    products.multiply_transposed(left, right, out, is_sparse)
    return out.T if is_sparse else out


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
