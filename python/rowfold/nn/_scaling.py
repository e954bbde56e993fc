"""What a proven `message` does to the neighbour, recorded so that it can become an edge weight."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from rowfold._torch.reordering import is_extreme

_PRODUCTS = (torch.mul, Tensor.mul, Tensor.__mul__, Tensor.__rmul__)


class Scaling:
    """Stands for the neighbour. It can be multiplied and divided, and any other use raises."""

    def __init__(self, steps: tuple[tuple[Any, bool], ...] = ()) -> None:
        self.steps = steps  # Each factor, and whether it divides.

    def __mul__(self, factor: Any) -> "Scaling":
        return self._then(factor, False)

    __rmul__ = mul = __mul__

    def __truediv__(self, divisor: Any) -> "Scaling":
        return self._then(divisor, True)

    def _then(self, factor: Any, divides: bool) -> "Scaling":
        if not isinstance(factor, (Tensor, int, float)):
            raise TypeError(f"a factor must be a tensor or a number, got {type(factor).__name__}")
        return Scaling((*self.steps, (factor, divides)))

    @classmethod
    def __torch_function__(
        cls, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is Tensor.__rtruediv__ and isinstance(args[1], Scaling):
            return args[1]._then(args[0], True)  # The compiler sends `x_j / divisor` this way.
        if function not in _PRODUCTS or kwargs:
            raise TypeError("message() does more than scale the neighbour")
        scaling, factor = args if isinstance(args[0], Scaling) else (args[1], args[0])
        return scaling._then(factor, False)

    def applied(self, x: Tensor) -> Tensor:
        """The messages of `x`, computed as `message` would."""
        for factor, divides in self.steps:
            x = x / factor if divides else x * factor
        return x

    def dtype(self, x: Tensor) -> torch.dtype:
        """That of the messages."""
        dtype = x.dtype
        for factor, _ in self.steps:
            if isinstance(factor, Tensor) and factor.dim() > 0:
                dtype = torch.promote_types(dtype, factor.dtype)
        return dtype

    def edge_weight(self, x: Tensor, dim: int, edges: int) -> Tensor | None:
        """All the factors as one, of shape `[E]` or `[E, H]`; None if they do not fit in that."""
        shapes = [factor.shape for factor, _ in self.steps if isinstance(factor, Tensor)]
        shape = torch.broadcast_shapes([1] * x.dim(), *shapes)
        others = [size for axis, size in enumerate(shape) if axis != dim]
        per_head = dim == 0 and x.dim() == 3 and others == [x.shape[1], 1]
        dtype = self.dtype(x)
        if len(shape) != x.dim() or not (per_head or all(size == 1 for size in others)):
            return None
        if dtype.is_complex:
            return None
        # Without the neighbour's value, a reciprocal or a product of factors may be out of range.
        combines = len(self.steps) > 1 or self.steps[0][1]
        kept = torch.promote_types(dtype, torch.float32)
        one = x.new_ones([1] * x.dim(), dtype=torch.float64 if combines else kept)
        weight = self.applied(one).to(kept)
        if combines and is_extreme(weight):
            return None
        return weight.squeeze(2).expand(edges, -1) if per_head else weight.reshape(-1).expand(edges)
