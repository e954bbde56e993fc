"""`torch.nn.EmbeddingBag`, with a fused optimizer if one is named."""

from typing import Any

import torch
from torch import Tensor

from rowfold._tables import lookups, modules
from rowfold.embedding._fused import eager
from rowfold.embedding._pending import Bags
from rowfold.embedding._single import SingleTable
from rowfold.embedding.enums import OptimType
from rowfold.graph import Graph
from rowfold.ops.aggregation import aggregate


class EmbeddingBag(SingleTable, torch.nn.EmbeddingBag):
    """`torch.nn.EmbeddingBag` that raises on a bad id or offset, on every device.

    With `optimizer`, each backward pass updates the rows that were looked up and `weight.grad`
    stays None. `FusedOptimizer` lists the optimizers and their `hyper_parameters`.
    """

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        _weight: Tensor | None = None,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        device: Any = None,
        dtype: torch.dtype | None = None,
        *,
        optimizer: str | OptimType | None = None,
        **hyper_parameters: Any,
    ) -> None:
        _check_mode(mode)
        super().__init__(
            optimizer,
            hyper_parameters,
            (num_embeddings, embedding_dim),
            _weight,
            max_norm=max_norm,
            norm_type=norm_type,
            scale_grad_by_freq=scale_grad_by_freq,
            mode=mode,
            sparse=sparse,
            include_last_offset=include_last_offset,
            padding_idx=padding_idx,
            device=device,
            dtype=dtype,
        )

    @classmethod
    def from_pretrained(
        cls,
        embeddings: Tensor,
        freeze: bool = True,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        **fused: Any,
    ) -> "EmbeddingBag":
        """As torch's. `fused` is `optimizer` and its hyper-parameters."""
        return cls._pretrained(
            embeddings,
            freeze,
            max_norm=max_norm,
            norm_type=norm_type,
            scale_grad_by_freq=scale_grad_by_freq,
            mode=mode,
            sparse=sparse,
            include_last_offset=include_last_offset,
            padding_idx=padding_idx,
            **fused,
        )

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        is_torchs = self.mode == "sum" or per_sample_weights is None
        if is_torchs and self._is_compiled_as_torch():
            return super().forward(input, offsets, per_sample_weights)
        return self._eagerly(input, offsets, per_sample_weights)

    @eager
    def _eagerly(self, input: Tensor, offsets: Tensor | None, scales: Tensor | None) -> Tensor:
        if self._defers_to_torch():
            return super().forward(input, offsets, scales)
        _check_mode(self.mode)
        weight, is_mean = self.weight, self.mode == "mean"
        batch, (ids, offsets, scales) = modules.read_bags(self, input, offsets, scales)
        if self.mode == "max" or self.scale_grad_by_freq:

            def pool(rows: Tensor, positions: Tensor) -> Tensor:
                graph = Graph.from_csr(offsets.to(positions.dtype), positions, len(rows))
                out: Tensor = aggregate(graph, rows, self.mode, scales)
                return out

            return self._through_distinct_rows(ids, pool)
        if self.optimizer is None:
            return lookups.pool(weight, batch, (ids, offsets, scales), is_mean, self.sparse)
        shape = (len(offsets) - 1, weight.shape[1])
        return self._lookup(Bags(batch, ids, offsets, is_mean), shape, weight.dtype, scales)


def _check_mode(mode: str) -> None:
    if mode not in ("sum", "mean", "max"):
        raise ValueError(f"mode must be sum, mean or max, got {mode!r}")
