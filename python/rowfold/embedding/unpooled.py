"""`torch.nn.Embedding`, with a fused optimizer if one is named."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from rowfold._native.arrays import INTEGERS
from rowfold._native.torch_operators import needs_grad
from rowfold.embedding import _inputs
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

    @eager
    def forward(self, input: Tensor) -> Tensor:
        if self._defers_to_torch():
            return super().forward(input)
        if (nested := _inputs.as_jagged(input)) is not None:
            rows = self.forward(nested.values())
            return torch.nested.nested_tensor_from_jagged(rows, nested.offsets(), nested.lengths())
        weight = self.weight
        ids = _inputs.check_tensor("input", input, INTEGERS, weight).flatten()
        bags, fused = self._bags(ids), self.optimizer is not None
        # With no ids, torch's max_norm and scale_grad_by_freq launch empty grids on a GPU.
        if not fused and len(ids) == 0:
            return functional.embedding(input, weight, sparse=self.sparse)
        # Torch sums the gradients of a repeated id in the weights' type.
        if not fused and not (weight.itemsize < 4 and needs_grad(weight)):
            return super().forward(input)
        self._renorm(ids)
        if self.scale_grad_by_freq or not fused:
            return self._through_distinct_rows(
                input, lambda rows, at: functional.embedding(at, rows)
            )
        return self._lookup(bags, (*input.shape, weight.shape[1]), weight.dtype)
