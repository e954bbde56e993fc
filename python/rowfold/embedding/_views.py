"""The tables and their state, as FBGEMM's accessors and attributes show them."""

from collections.abc import Callable, Mapping
from functools import partial
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from rowfold._native.table_calls import (
    StateKind,
    state_kinds,
)
from rowfold.embedding import _fbgemm
from rowfold.embedding._checkpoint import check_dense
from rowfold.embedding._fused import FusedTables, allocate
from rowfold.embedding.enums import FLOAT_TYPES, ComputeDevice, SparseType
from rowfold.embedding.optimizer import corrects_bias

_BUFFERS = {f"{array}_{place}" for array in _fbgemm.ARRAYS for place in _fbgemm.PLACES}


class _Array(torch.nn.Parameter):
    """A detached view of a module's array, through which assigning to `data` reaches the module."""

    replace: Callable[[Tensor], None]

    @property
    def data(self) -> Tensor:
        return super().data

    @data.setter
    def data(self, values: Tensor) -> None:
        self.replace(values)
        vars(torch._C.TensorBase)["data"].__set__(self, values)

    # A copy has nothing to do with the module.

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.detach().__reduce_ex__(protocol)

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return self.detach().clone()


def _buffer(name: str) -> Any:
    def get(module: "TableViews") -> Tensor:
        try:
            return module.get_optimizer_buffer(name)
        except ValueError as absent:  # Tools that walk over attributes expect this error.
            raise AttributeError(name) from absent

    return property(get)


class TableViews(FusedTables):
    embedding_specs: list[_fbgemm.Spec]
    feature_table_map: list[int]
    dims: list[int]
    weights: Tensor

    _WEIGHTS = "weights"

    def _table_shapes(self) -> list[tuple[int, int]]:
        # The kernels repair a bad id to row 0, so an empty table keeps a row that no view shows.
        return [(max(rows, 1), dim) for rows, dim, _, _ in self.embedding_specs]

    def _hold_arrays(
        self, given: Mapping[str, Tensor], precision: SparseType, kind: str, device: torch.device
    ) -> None:
        """Take the caller's arrays. Other weights start at zero, and `_fuse` makes other state."""
        shapes, dtype = self._table_shapes(), precision.as_dtype()
        size, rows = sum(rows * dim for rows, dim in shapes), sum(rows for rows, _ in shapes)
        needed = {"weights": (size, dtype)}
        for name, state in zip(("momentum1", "momentum2"), state_kinds(kind), strict=True):
            if state != StateKind.none:
                needed[name] = (rows if state == StateKind.row else size, torch.float32)
        arrays = _fbgemm.read_host_buffers(given, needed, device)
        if "weights" not in arrays:
            arrays["weights"] = allocate((size,), dtype, device).zero_()
        for name in _fbgemm.ARRAYS.values():
            self.register_buffer(name, arrays.get(name))

    def _split(self, flat: Tensor, by_row: bool = False) -> list[Tensor]:
        shapes = [(rows,) if by_row else (rows, dim) for rows, dim in self._table_shapes()]
        parts = flat.split([torch.Size(shape).numel() for shape in shapes])
        # Each is detached by itself, so that a Parameter can be copied into it outside no_grad.
        tables = [part.detach().view(shape) for part, shape in zip(parts, shapes, strict=True)]
        return [table[: spec[0]] for table, spec in zip(tables, self.embedding_specs, strict=True)]

    def split_embedding_weights(self) -> list[Tensor]:
        """A writable `[rows, dim]` view of each table."""
        return self._split(self.weights)

    def split_optimizer_states(self) -> list[list[Tensor]]:
        """For each table, writable views of its state: `[rows, dim]`, or `[rows]` if row-wise."""
        states = zip(self._states(), state_kinds(self._handle.kind), strict=False)
        views = [self._split(state, kind == StateKind.row) for state, kind in states]
        return [list(table) for table in zip(*views, strict=True)]

    def get_optimizer_state(self) -> list[dict[str, Tensor]]:
        """The same under `torch.optim`'s names."""
        names = ("exp_avg", "exp_avg_sq") if corrects_bias(self._handle.kind) else ("sum",)
        return [dict(zip(names, table, strict=True)) for table in self.split_optimizer_states()]

    def get_optimizer_buffer(self, state: str) -> Tensor:
        """A flat, writable array by FBGEMM's name for it, such as "momentum1_host", or "iter".

        As in FBGEMM, it is empty for a place in which the tables do not live.
        """
        if state == "iter":
            return self.fused_step
        name, _, place = state.rpartition("_")
        array: Tensor | None = self._buffers.get(_fbgemm.ARRAYS.get(name, ""))
        if array is None or place not in _fbgemm.PLACES:
            raise ValueError(f"a module with {self._handle.kind} has no buffer {state!r}")
        shown = array.detach() if place == self._place else array.new_empty(0)
        view: _Array = Tensor._make_subclass(_Array, shown)
        view.replace = partial(self._replace_array, state)
        return view

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _BUFFERS:
            self._replace_array(name, value)
        else:
            super().__setattr__(name, value)

    def _replace_array(self, name: str, values: Tensor) -> None:
        """From now on the module reads and trains the memory of `values`, as FBGEMM's does."""
        old = self.get_optimizer_buffer(name)
        check_dense(name, values)
        if values.shape != old.shape or not values.is_contiguous():
            raise ValueError(
                f"{name} must be contiguous and have shape {list(old.shape)}, "
                f"got shape {list(values.shape)} with strides {list(values.stride())}"
            )
        array, _, place = name.rpartition("_")
        if place != self._place:
            return
        if (values.dtype, values.device) != (old.dtype, old.device):
            raise ValueError(
                f"{name} must be {old.dtype} on {old.device}, got {values.dtype} on "
                f"{values.device}. To move or cast the tables, call the module's `to`"
            )
        getattr(self, _fbgemm.ARRAYS[array]).data = values

    @property
    def _place(self) -> str:
        return "host" if self.use_cpu else "dev"

    # FBGEMM's attributes. They are computed, so that they stay right when the module is moved.

    @property
    def iter(self) -> Tensor:
        """The number of forward passes so far, as a writable `[1]` tensor on the CPU."""
        return self.fused_step

    @property
    def current_device(self) -> torch.device:
        return self.weights.device

    @property
    def use_cpu(self) -> bool:
        planned = self.embedding_specs[0][3] == ComputeDevice.CPU
        return planned if self.weights.is_meta else self.weights.is_cpu

    @property
    def weights_precision(self) -> SparseType:
        for precision, dtype in FLOAT_TYPES.items():
            if dtype == self.weights.dtype:
                return precision
        raise TypeError(f"no SparseType stands for {self.weights.dtype}")

    @property
    def stochastic_rounding(self) -> bool:
        return bool(self._handle.param_groups[0]["stochastic_rounding"])

    weights_host = _buffer("weights_host")
    weights_dev = _buffer("weights_dev")
    weights_uvm = _buffer("weights_uvm")
    momentum1_host = _buffer("momentum1_host")
    momentum1_dev = _buffer("momentum1_dev")
    momentum1_uvm = _buffer("momentum1_uvm")
    momentum2_host = _buffer("momentum2_host")
    momentum2_dev = _buffer("momentum2_dev")
    momentum2_uvm = _buffer("momentum2_uvm")

    @property
    def feature_dims(self) -> Tensor:
        return torch.tensor([self.dims[table] for table in self.feature_table_map], device="cpu")

    @property
    def D_offsets(self) -> Tensor:
        """Where each feature's columns start in the output, and where the last one's end."""
        starts = [0, *accumulate(self.feature_dims.tolist())]
        return self.weights.new_tensor(starts, dtype=torch.int32)

    @property
    def rows_per_table(self) -> Tensor:
        """The rows of each feature's table."""
        rows = [self.embedding_specs[table][0] for table in self.feature_table_map]
        return self.weights.new_tensor(rows, dtype=torch.int64)
