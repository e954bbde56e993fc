"""What `Embedding` and `EmbeddingBag` share: one table with torch's options."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor

from rowfold._native.arrays import FLOATS
from rowfold._native.table_calls import Part, UpdateOptions
from rowfold._native.torch_arrays import PLAIN, missing_backend
from rowfold._native.torch_operators import is_transformed, needs_grad
from rowfold._tables import inputs, lookups, parts
from rowfold._torch.library import accumulator_dtype, in_forward_mode
from rowfold._torch.obstacles import warn_once
from rowfold.embedding import _habits
from rowfold.embedding._fused import FusedTables, allocate
from rowfold.embedding._lookup import Lookup
from rowfold.embedding._pending import Bags, Gradient, is_in_backward, pending_for
from rowfold.embedding.enums import OptimType
from rowfold.embedding.optimizer import FusedOptimizer

_Module = TypeVar("_Module", bound="SingleTable")
_ON_TORCH = "rowfold's embedding tables are running torch's code: "
_NO_OPTIMIZER = "a traced or exported program has only the lookup, not its optimizer"


class SingleTable(FusedTables):
    """Comes before torch's class among the bases."""

    weight: Tensor
    padding_idx: int | None
    max_norm: float | None
    norm_type: float
    scale_grad_by_freq: bool
    sparse: bool

    _WEIGHTS = "weight"

    def __init__(
        self,
        optimizer: str | OptimType | None,
        hyper_parameters: dict[str, Any],
        shape: tuple[int, int],
        _weight: Tensor | None,
        **options: Any,
    ) -> None:
        like = _weight
        if like is None:
            like = torch.empty(0, dtype=options["dtype"], device=options["device"])
        if optimizer is not None or not like.is_meta:  # A plain one may yet be sharded.
            inputs.check_limits("the table", [shape])
        if optimizer is None:
            if hyper_parameters:
                raise TypeError(
                    f"{type(self).__name__} without an optimizer takes no "
                    f"{', '.join(hyper_parameters)}"
                )
            super().__init__(*shape, _weight=_weight, **options)
            return
        handle = FusedOptimizer(optimizer, **hyper_parameters)
        if str(like.dtype).removeprefix("torch.") not in FLOATS:
            raise TypeError(f"weight must be {' or '.join(FLOATS)}, got {like.dtype}")
        if min(shape) < 1:
            raise ValueError(f"num_embeddings and embedding_dim must be positive, got {shape}")
        weight = allocate(shape, like.dtype, like.device) if _weight is None else _weight
        super().__init__(*shape, _weight=weight.contiguous(), **options)
        if _weight is None:
            self.reset_parameters()
        self._fuse(handle)

    @classmethod
    def _pretrained(cls: type[_Module], weight: Tensor, freeze: bool, **options: Any) -> _Module:
        if weight.dim() != 2:
            raise ValueError(f"embeddings must have two dimensions, got shape {list(weight.shape)}")
        make: Callable[..., _Module] = cls
        return make(*weight.shape, _weight=weight, **options).requires_grad_(not freeze)

    @property
    def optimizer(self) -> FusedOptimizer | None:
        """The handle for learning-rate schedulers; None if no optimizer is fused."""
        return self.fused_optimizer

    def reset_parameters(self) -> None:
        """Draw the weights as torch does, and start the fused optimizer afresh."""
        super().reset_parameters()  # type: ignore[misc]
        if self.fused_optimizer is not None:
            self._restart_optimizer()

    def extra_repr(self) -> str:
        fused = "" if self.optimizer is None else f", optimizer={self.optimizer.kind!r}"
        return super().extra_repr() + fused

    def _table_shapes(self) -> list[tuple[int, int]]:
        rows, dim = self.weight.shape
        return [(rows, dim)]

    def _finish_options(self, options: UpdateOptions) -> None:
        options.frozen_row = -1 if self.padding_idx is None else self.padding_idx

    def _is_compiled_as_torch(self) -> bool:
        """Torch's compiler has no sparse gradients."""
        return torch.compiler.is_compiling() and self.fused_optimizer is None and not self.sparse

    def _defers_to_torch(self) -> bool:
        """Whether only torch's own code can serve: in a recorded program, or on this device."""
        if _is_recorded():
            if self.fused_optimizer is not None:
                warn_once(_ON_TORCH + _NO_OPTIMIZER)
            return True
        is_unusual = is_transformed() or in_forward_mode() or type(self.weight) not in PLAIN
        if is_unusual and self.fused_optimizer is None:
            return True
        reason = missing_backend(self.weight.device.type)
        if reason is None:
            return False
        if self.fused_optimizer is not None:
            raise RuntimeError(f"a fused optimizer cannot run on {self.weight.device}: {reason}")
        if not self.weight.is_meta:
            warn_once(_ON_TORCH + reason)
        return True

    def _bags(self, ids: Tensor, offsets: Tensor | None = None, mode: str = "none") -> Bags:
        """Raises on a bad id or offset."""
        batch = inputs.prepare_one(self.weight, ids, offsets, mode)
        return Bags(batch, ids, offsets, mode == "mean")

    def _lookup(
        self,
        bags: Bags,
        shape: tuple[int, ...],
        dtype: torch.dtype,
        sample_weights: Tensor | None = None,
        clips: bool = True,
    ) -> Tensor:
        weight, flat = self.weight, self._flat_weights()
        bound = self._handle.param_groups[0]["max_gradient"] if clips else None
        if is_in_backward():  # A checkpoint is running it again.
            pending_for(self, self._update_once)
        if needs_grad(weight):
            _habits.check_forward(self)
            offsets = None if bags.offsets is None else bags.offsets.clone()
            bags = bags._replace(ids=bags.ids.clone(), offsets=offsets)

        def defer(node: Any, grad: Tensor, scales: Tensor | None) -> None:
            _habits.check_engine()
            if _will_accumulate(node):
                pending_for(self, self._update_once).add(Gradient(bags, flat, bound, grad, scales))

        return Lookup(bags.batch, flat, shape, dtype, bound, defer).run(weight, sample_weights)

    def _update_once(self, gradients: list[Gradient]) -> None:
        for gradient in gradients:
            self._check_unmoved(gradient.weights)
        _habits.check_other_uses(self.weight, self._handle.param_groups[0])
        bags, flat, bound, grad, scales = gradients[0]
        if len(gradients) > 1:
            ids, offsets, is_mean, grad, scales = parts.joined([*map(_as_part, gradients)])
            mode = "none" if offsets is None else "mean" if is_mean else "sum"
            bags, bound = self._bags(ids, offsets, mode), None
        self._update(bags.batch, flat, bound, grad, scales)

    def _through_distinct_rows(
        self, ids: Tensor, fold: Callable[[Tensor, Tensor], Tensor]
    ) -> Tensor:
        """`fold(rows, positions)`, where `rows` holds once each row that `ids` names.

        Autograd then makes a gradient for only those rows, with their duplicates summed.
        """
        distinct, positions, counts = torch.unique(ids, return_inverse=True, return_counts=True)
        weight, bound = self.weight, None
        if self.optimizer is None:
            rows = lookups.look_up(weight, distinct, self.padding_idx, self.sparse)
            rows = rows.to(accumulator_dtype(weight))
        else:
            shape, dtype = (len(distinct), weight.shape[1]), accumulator_dtype(weight)
            rows = self._lookup(self._bags(distinct), shape, dtype, clips=False)
            bound = self.optimizer.param_groups[0]["max_gradient"]
        if self.scale_grad_by_freq:
            _on_gradient(rows, lambda grad: grad / counts[:, None])
        out = fold(rows, positions)
        if bound is not None:
            _on_gradient(out, lambda grad: grad.clamp(-bound, bound))
        return out.to(weight.dtype)


def _as_part(gradient: Gradient) -> Part:
    (_, ids, offsets, is_mean), weights, bound, grad, scales = gradient
    grad = grad.to(accumulator_dtype(weights)).reshape(-1, grad.shape[-1])
    return Part(ids, offsets, is_mean, grad if bound is None else grad.clamp(-bound, bound), scales)


def _will_accumulate(node: Any) -> bool:
    """Not in a pass that asks only for other gradients."""
    try:
        return bool(torch._C._will_engine_execute_node(node))
    except RuntimeError:  # Torch will not say for a leaf whose gradient is to be returned.
        raise _habits.refusal("torch.autograd.grad has no gradient to return for it") from None


def _is_recorded() -> bool:
    is_exporting = getattr(torch.compiler, "is_exporting", None)  # Older releases lack it.
    return torch._C._is_tracing() or (is_exporting is not None and is_exporting())


def _on_gradient(tensor: Tensor, change: Callable[[Tensor], Tensor]) -> None:
    if tensor.requires_grad:
        tensor.register_hook(lambda grad: None if grad is None else change(grad))
