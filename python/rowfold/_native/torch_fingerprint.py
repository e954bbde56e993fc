"""Notices a change to indices on a GPU without waiting for it: see src/cuda/staleness.cu."""

import torch
from torch import Tensor

from rowfold import _core
from rowfold._native.plans import export_indices
from rowfold._native.torch_arrays import CudaArrays


class Fingerprint:
    """Of indices in one or two dimensions. It is complete once the current stream has got here."""

    def __init__(self, arrays: CudaArrays, indices: Tensor) -> None:
        arrays.watch_for_stale_plans()
        self._arrays, self._stream = arrays, arrays.stream()
        self._words = arrays.empty((-(-indices.shape[-1] // _core.FINGERPRINT_COLUMNS),), "int64")
        self._launch(indices, compares=False)

    def confirm(self, indices: Tensor) -> None:
        """If they differ, the device's results are NaN until a call raises `StalePlanError`."""
        if self._arrays.stream() != self._stream:
            self._words.record_stream(torch.cuda.current_stream(self._arrays.index))
        self._launch(indices, compares=True)

    def _launch(self, indices: Tensor, compares: bool) -> None:
        exported = export_indices(self._arrays, indices)
        _core.fingerprint(exported, self._words.data_ptr(), compares, self._arrays.context())
