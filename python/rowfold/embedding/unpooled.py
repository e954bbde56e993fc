"""`torch.nn.Embedding`, with a fused optimizer if one is named."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from rowfold._native.arrays import INTEGERS
from rowfold._native.torch_arrays import TORCH
from rowfold._tables import inputs, lookups, modules
from rowfold.embedding._fused import eager
from rowfold.embedding._single import SingleTable
from rowfold.embedding.enums import OptimType


class Embedding(SingleTable, torch.nn.Embedding):
    """`torch.nn.Embedding` that raises IndexError on a bad id, on every device.

    With `optimizer`, each backward pass updates the rows that were looked up and `weight.grad`
    stays None. `FusedOptimizer` lists the optimizers and their `hyper_parameters`.
    """

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        _weight: Tensor | None = None,
        _freeze: bool = False,
        device: Any = None,
        dtype: torch.dtype | None = None,
        *,
        optimizer: str | OptimType | None = None,
        **hyper_parameters: Any,
    ) -> None:
        super().__init__(
            optimizer,
            hyper_parameters,
            (num_embeddings, embedding_dim),
            _weight,
            padding_idx=padding_idx,
            max_norm=max_norm,
            norm_type=norm_type,
            scale_grad_by_freq=scale_grad_by_freq,
            sparse=sparse,
            _freeze=_freeze,
            device=device,
            dtype=dtype,
        )

    @classmethod
    def from_pretrained(
        cls,
        embeddings: Tensor,
        freeze: bool = True,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        **fused: Any,
    ) -> "Embedding":
        """As torch's. `fused` is `optimizer` and its hyper-parameters."""
        return cls._pretrained(
            embeddings,
            freeze,
            padding_idx=padding_idx,
            max_norm=max_norm,
            norm_type=norm_type,
            scale_grad_by_freq=scale_grad_by_freq,
            sparse=sparse,
            **fused,
        )

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input) if self._is_compiled_as_torch() else self._eagerly(input)

    @eager
    def _eagerly(self, input: Tensor) -> Tensor:
        if self._defers_to_torch():
            return super().forward(input)
        if (nested := inputs.as_jagged(input)) is not None:
            rows = self.forward(nested.values())
            return torch.nested.nested_tensor_from_jagged(rows, nested.offsets(), nested.lengths())
        weight = self.weight
        inputs.check_tensor("input", input, INTEGERS, weight)
        is_plain = self.optimizer is None and not self.scale_grad_by_freq
        if is_plain and self.max_norm is None and TORCH.for_device_of(weight) is TORCH:
            return lookups.look_up(weight, input, self.padding_idx, self.sparse)
        bags = self._bags(input.flatten())
        modules.renorm(self, bags.ids)
        if is_plain:
            return lookups.look_up(weight, input, self.padding_idx, self.sparse)
        if self.scale_grad_by_freq:
            return self._through_distinct_rows(
                input, lambda rows, at: functional.embedding(at, rows)
            )
        return self._lookup(bags, (*input.shape, weight.shape[1]), weight.dtype)
