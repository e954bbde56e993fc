"""How the FBGEMM-style module checks and repairs the inputs of a lookup."""

import warnings
from collections.abc import Sequence
from itertools import accumulate

import torch
from torch import Tensor

from rowfold._native.table_calls import Batch
from rowfold._native.torch_arrays import TORCH
from rowfold._tables import inputs
from rowfold.embedding import _fbgemm, _prepared
from rowfold.embedding._views import TableViews
from rowfold.embedding.enums import BoundsCheckMode, PoolingMode


class TableBatches(TableViews):
    pooling_mode: PoolingMode
    bounds_check_mode: BoundsCheckMode
    bounds_check_warning: Tensor
    embedding_table_index_type = torch.int64

    def prepare_inputs(
        self,
        indices: Tensor,
        offsets: Tensor,
        per_sample_weights: Tensor | None = None,
        batch_size_per_feature_per_rank: Sequence[Sequence[int]] | None = None,
        force_cast_input_types: bool = True,
        prefetch_pipeline: bool = False,
        vbe_output: Tensor | None = None,
        vbe_output_offsets: Tensor | None = None,
    ) -> tuple[Tensor, Tensor, Tensor | None, _prepared.VBEMetadata]:
        """Check the inputs as `forward` does. Returns them cast and repaired, with their layout."""
        _fbgemm.refuse({"vbe_output": vbe_output, "vbe_output_offsets": vbe_output_offsets})
        sizes, scales = batch_size_per_feature_per_rank, per_sample_weights
        self._read_inputs(indices, offsets, scales, sizes)
        indices, offsets, _ = self._repaired(indices, offsets, sizes)
        if force_cast_input_types or indices.dtype != offsets.dtype:
            indices = indices.int() if self.embedding_table_index_type == torch.int32 else indices
            offsets, scales = offsets.to(indices.dtype), None if scales is None else scales.float()
        dims = self.feature_dims.tolist()
        layout = _prepared.describe(sizes, dims, offsets) if sizes else _prepared.VBEMetadata()
        return indices, offsets, scales, layout

    def _read_inputs(
        self,
        indices: Tensor,
        offsets: Tensor,
        per_sample_weights: Tensor | None,
        batch_sizes: Sequence[Sequence[int]] | None,
    ) -> tuple[Batch, Tensor | None]:
        weights = self.weights
        TORCH.check("the weights", weights)
        inputs.check_vector("indices", indices, weights)
        inputs.check_vector("offsets", offsets, weights)
        if isinstance(per_sample_weights, Tensor) and not per_sample_weights.is_floating_point():
            per_sample_weights = per_sample_weights.float()
        scales = inputs.flat_sample_weights(per_sample_weights, indices, weights)
        pooled = self.pooling_mode != PoolingMode.NONE
        if not pooled and (scales is not None or batch_sizes is not None):
            name = "batch_size_per_feature_per_rank" if scales is None else "per_sample_weights"
            raise ValueError(f"{name} needs PoolingMode.SUM or MEAN, got NONE")

        if first := self._skipped(indices, offsets):
            indices, offsets = indices[first:], offsets - first
            scales = None if scales is None else scales[first:]
        return self._batch(indices, offsets, batch_sizes), scales

    def _skipped(self, indices: Tensor, offsets: Tensor) -> int:
        """Ids before the first bag are not looked up. Asking a GPU would wait for the stream."""
        asks = self.pooling_mode != PoolingMode.NONE and offsets.is_cpu and len(offsets) > 0
        first = int(offsets[0]) if asks else 0
        return first if 0 < first <= len(indices) else 0

    def _repaired(
        self, indices: Tensor, offsets: Tensor, sizes: Sequence[Sequence[int]] | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        skipped, starts = self._skipped(indices, offsets), self._first_bags(offsets, sizes)[:-1]
        return _prepared.repaired(indices, offsets, skipped, self.rows_per_table, starts)

    def _first_bags(self, offsets: Tensor, sizes: Sequence[Sequence[int]] | None) -> list[int]:
        """Where each feature's bags start, and where the last one's end."""
        features = len(self.feature_table_map)
        return [0, *accumulate(map(sum, sizes or [[(len(offsets) - 1) // features]] * features))]

    def _wanted(self, flags: Tensor | None) -> Tensor | None:
        if flags is None:
            return None
        wanted = (torch.as_tensor(flags) != 0).to(self.weights.device, torch.int32)
        if list(wanted.shape) != (shape := [len(self.feature_table_map)]):
            raise ValueError(
                f"feature_requires_grad must have shape {shape}, got shape {list(wanted.shape)}"
            )
        return wanted

    def _batch(
        self, indices: Tensor, offsets: Tensor, batch_sizes: Sequence[Sequence[int]] | None
    ) -> Batch:
        if batch_sizes is not None and len(batch_sizes) != len(self.feature_table_map):
            raise ValueError(
                "batch_size_per_feature_per_rank must have a list for each of "
                f"{len(self.feature_table_map)} features, got {len(batch_sizes)}"
            )
        mode, on_cpu = self.bounds_check_mode, self.weights.is_cpu
        # NONE promises only speed. Raising would make the host wait for a GPU; repairing does not.
        raises = mode == BoundsCheckMode.FATAL or (mode == BoundsCheckMode.NONE and on_cpu)
        repairs = self.bounds_check_warning if mode == BoundsCheckMode.WARNING else None
        if on_cpu and mode == BoundsCheckMode.IGNORE:
            repairs = torch.zeros_like(self.bounds_check_warning)
        batch = inputs.prepare(
            "indices",
            self._table_shapes(),
            self.feature_table_map,
            self.pooling_mode.name.lower(),
            indices,
            offsets,
            () if batch_sizes is None else batch_sizes,
            not raises,
            repairs,
        )
        self._check_empty_tables(offsets, batch_sizes)
        is_repaired = on_cpu and repairs is not None and bool(repairs.item())
        if is_repaired and (indices == -1).any():
            raise inputs.BadIdError("indices: the id -1, for a pruned row, is not implemented")
        if is_repaired and mode == BoundsCheckMode.WARNING:
            warnings.warn(
                "indices or offsets are out of range: bad ids now read and train row 0, and bad "
                "offsets were clamped. bounds_check_warning counts them, and "
                "BoundsCheckMode.FATAL names the first",
                RuntimeWarning,
                stacklevel=2,
            )
        return batch

    def _check_empty_tables(
        self, offsets: Tensor, batch_sizes: Sequence[Sequence[int]] | None
    ) -> None:
        """An id in an empty table raises in every mode, as there is no row to repair it to."""
        tables = self.feature_table_map
        empty = [feature for feature, t in enumerate(tables) if self.embedding_specs[t][0] == 0]
        if not empty:
            return
        bounds = offsets[self._first_bags(offsets, batch_sizes)].tolist()
        for feature in empty:
            if (count := bounds[feature + 1] - bounds[feature]) > 0:
                raise inputs.BadIdError(
                    f"indices: table {tables[feature]} has no rows, so feature {feature} must "
                    f"have no ids, got {count}"
                )
