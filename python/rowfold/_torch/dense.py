"""A model's dense steps, written into pooled buffers.

On a graph of low degree these outweigh the gather, and a third of their time goes into faulting in
the fresh pages of each large result.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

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
    if x.dim() == 2 and not torch.compiler.is_compiling() and TORCH.is_addressable(x):
        columns, depth = max(weight.shape for weight, _ in maps)
        gains = _is_faster(x, columns) or _is_large(x, max(columns, depth))
        if gains and is_plain(x, *(parameter for pair in maps for parameter in pair)):
            return _projection(x, maps, _Options(False, _is_sparse(x), _empty))
    return [F.linear(x, weight, bias) for weight, bias in maps]


def linear(x: Tensor, weight: Tensor, bias: Tensor | None, rectifies: bool) -> Tensor | None:
    """The same for a model's own code, with a ReLU if it `rectifies`; None if torch is as fast.

    The result is not from the pool, since such code may resize it, as reversible networks do.
    """
    if x.dim() != 2 or is_transformed() or not is_plain(x, weight, bias):
        return None
    is_sparse = _is_large(x, x.shape[1]) and _is_sparse(x)
    if is_sparse or _is_faster(x, len(weight)) or (rectifies and _is_large(x, len(weight))):
        return _projection(x, [(weight, bias)], _Options(rectifies, is_sparse, _unpooled))[0]
    return None


def _is_faster(x: Tensor, columns: int) -> bool:
    return x.numel() * columns >= _LEAST_PRODUCTS and products.has_kernel(x, columns)


def _is_large(x: Tensor, columns: int) -> bool:
    """A product has three steps in Python to repay."""
    return x.shape[0] * columns * x.element_size() >= 3 * _LEAST_BYTES


def _is_sparse(x: Tensor) -> bool:
    """Features may be bags of words. What has a gradient is a layer's result, and is not."""
    return not x.requires_grad and products.is_mostly_zeros(x)


class _Options(NamedTuple):
    rectifies: bool
    is_sparse: bool
    empty: Callable[[Tensor, int], Tensor]


def _projection(x: Tensor, maps: Maps, options: _Options) -> Sequence[Tensor]:
    parameters = [parameter for pair in maps for parameter in pair]
    if not needs_grad(x, *parameters):
        return _products(x, maps, options)
    outputs: Sequence[Tensor] = _Project.apply(x, options, *parameters)
    return outputs


def _products(x: Tensor, maps: Maps, options: _Options) -> tuple[Tensor, ...]:
    rectifies, is_sparse, empty = options
    return tuple(
        products.multiply(x, weight.T, bias, empty(x, weight.shape[0]), rectifies, is_sparse)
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
    return is_plain(x, *others)


def is_plain(x: Tensor, *others: Tensor | None) -> bool:
    """Whether these may be given to a kernel, or to an operator of torch's with `out=`."""
    if torch.compiler.is_compiling() or is_autocast_enabled("cpu"):
        return False
    return x.dtype in DTYPES.values() and all(
        TORCH.is_addressable(t) and t.is_cpu and t.layout == torch.strided and t.dtype == x.dtype
        for t in (x, *others)
        if t is not None
    )


def _unpooled(like: Tensor, columns: int) -> Tensor:
    return like.new_empty(like.shape[0], columns)


def _empty(like: Tensor, columns: int) -> Tensor:
    return TORCH.empty((like.shape[0], columns), TORCH.dtype(like))


class _Project(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, options: _Options, *parameters: Any) -> tuple[Tensor, ...]:
        weights, biases = parameters[::2], parameters[1::2]
        ctx.set_materialize_grads(False)
        ctx.is_sparse = options.is_sparse
        ctx.is_turned = [not weight.is_contiguous() for weight in weights]
        outputs = _products(x, [*zip(weights, biases, strict=True)], options)
        # Only what torch's own operators save, since the rest may be changed in place.
        saved = [x if any(ctx.needs_input_grad[2::2]) else None]
        for weight, out in zip(weights, outputs, strict=True):
            saved += weight if ctx.needs_input_grad[0] else None, out if options.rectifies else None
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
            layout = ctx.is_sparse, ctx.is_turned[i]
            results.append(weight_gradient(grad, x, *layout) if wanted[2 * i + 2] else None)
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
    if torch.is_grad_enabled() or is_transformed() or not is_plain(a, b, total):
        term = a @ b if is_transformed() else project(a, [(b.T, None)])[0]
        return term if total is None else total + term
    return products.multiply(a, b, total, _empty(a, b.shape[1]) if total is None else total)


def weight_gradient(
    grad: Tensor, x: Tensor, is_sparse: bool = False, is_turned: bool = False
) -> Tensor:
    """`grad.T @ x`. It is laid out as its weight is, which may be a transpose."""
    left, right = (x, grad) if is_sparse or is_turned else (grad, x)
    if torch.is_grad_enabled() or is_transformed() or not is_plain(x, grad):
        out = left.T @ right
    else:
        out = x.new_empty(left.shape[1], right.shape[1])
        products.multiply_transposed(left, right, out, is_sparse)
    return out.T if is_turned else out.T.contiguous() if is_sparse else out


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
