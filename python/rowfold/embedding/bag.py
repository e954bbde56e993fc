"""`torch.nn.EmbeddingBag`, with a fused optimizer if one is named."""

from typing import Any

import torch
from torch import Tensor

from rowfold._native.arrays import INTEGERS
from rowfold.embedding import _inputs
from rowfold.embedding._fused import eager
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

    @eager
    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        if self._defers_to_torch():
            return super().forward(input, offsets, per_sample_weights)
        _check_mode(self.mode)
        weight, fused = self.weight, self.optimizer is not None
        ids, offsets, scales = self._flatten(input, offsets, per_sample_weights)
        pooling = "mean" if self.mode == "mean" else "sum"
        bags = self._bags(ids, offsets, pooling)
        self._renorm(ids)
        if self.padding_idx is not None:
            ids, offsets, scales = _without(self.padding_idx, ids, offsets, scales)

        if fused and self.mode != "max" and not self.scale_grad_by_freq:
            if len(ids) != len(bags.ids):
                bags = self._bags(ids, offsets, pooling)
            shape = (len(offsets) - 1, weight.shape[1])
            return self._lookup(bags, shape, weight.dtype, scales)

        def pool(rows: Tensor, positions: Tensor) -> Tensor:
            graph = Graph.from_csr(offsets.to(positions.dtype), positions, len(rows))
            out: Tensor = aggregate(graph, rows, self.mode, scales)
            return out

        if fused or self.sparse or self.scale_grad_by_freq:
            return self._through_distinct_rows(ids, pool)
        return pool(weight, ids)

    def _flatten(
        self, input: Tensor, offsets: Tensor | None, scales: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """Each form of input as flat ids, offsets that include the last, and flat weights."""
        closed = self.include_last_offset
        if (nested := _inputs.as_jagged(input)) is not None:
            if offsets is not None or _inputs.as_jagged(scales) is not scales:
                raise ValueError("a nested input takes no offsets, and nested per_sample_weights")
            if nested.dim() != 2 or not nested.is_contiguous():
                raise ValueError("a nested input must have two dimensions and no gaps")
            input, offsets, closed = nested.values(), nested.offsets(), True
            scales = None if scales is None else scales.values()
        ids = _inputs.check_tensor("input", input, INTEGERS, self.weight)
        scales = _inputs.flat_sample_weights(scales, ids, self.weight)
        if ids.dim() not in (1, 2):
            raise ValueError(f"input must have one or two dimensions, got shape {list(ids.shape)}")
        if (offsets is None) != (ids.dim() == 2):
            needs = "needs offsets" if offsets is None else "takes no offsets"
            raise ValueError(f"an input of shape {list(ids.shape)} {needs}")
        if offsets is None:
            return ids.flatten(), _inputs.even_offsets(len(ids), ids.shape[1], ids), scales
        offsets = _inputs.check_vector("offsets", offsets, self.weight)
        if closed and len(offsets) == 0:
            raise ValueError("offsets must not be empty with include_last_offset")
        if not closed:
            offsets = torch.cat([offsets, offsets.new_full((1,), len(ids) if len(offsets) else 0)])
        if 0 <= (end := int(offsets[-1])) < len(ids):  # Ids after the last bag are not looked up.
            ids, scales = ids[:end], None if scales is None else scales[:end]
        return ids, offsets, scales


def _check_mode(mode: str) -> None:
    if mode not in ("sum", "mean", "max"):
        raise ValueError(f"mode must be sum, mean or max, got {mode!r}")


def _without(
    padding: int, ids: Tensor, offsets: Tensor, scales: Tensor | None
) -> tuple[Tensor, Tensor, Tensor | None]:
    kept = (ids != padding).nonzero().flatten()
    return ids[kept], torch.searchsorted(kept, offsets), None if scales is None else scales[kept]
