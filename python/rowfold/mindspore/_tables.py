"""Embedding tables that update themselves in the backward pass, on the CPU or on an NPU."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import mindspore as ms  # type: ignore[import-not-found]
import numpy as np
from mindspore.nn.cell import jit_forbidden_register  # type: ignore[import-not-found]

from rowfold._native import table_calls
from rowfold._native.arrays import NUMPY, Array
from rowfold.mindspore import _simt, ascend
from rowfold.mindspore._bags import AscendBags, CpuBags, update_options
from rowfold.mindspore._native import Tensor, scalars, uncast


class _Stack(ms.nn.Cell):
    """The tables of one width, one above the other, so that one launch serves them all."""

    def __init__(self, rows: int, dim: int, optimizer: str) -> None:
        super().__init__()
        # An operator's result is on the device, where the kernels will write it.
        weight = ms.ops.standard_normal((rows, dim)) * 0.01
        self.weight = ms.Parameter(weight, "weight", requires_grad=False)
        self.states = ms.ParameterTuple(
            ms.Parameter(ms.ops.zeros(shape, ms.float32), f"state{i}", requires_grad=False)
            for i, shape in enumerate(ascend._state_shapes(optimizer, rows, dim))
        )
        self.step = ms.Parameter(ms.Tensor(0, ms.int64), "step", requires_grad=False)
        self.owners: Tensor | None = None  # The Atlas 350's flags. Each step leaves them zero.


class _Lookup(ms.nn.Cell):
    """One call's lookup in a stack. It carries the bags to the backward pass."""

    def __init__(self, bags: CpuBags | AscendBags, update: Callable[..., None]) -> None:
        super().__init__()
        self.bags, self.update = bags, update

    def construct(self, trigger: Tensor, sample_weights: Tensor | None) -> Tensor:
        return self.bags.lookup(sample_weights)

    def bprop(self, trigger: Tensor, sample_weights: Tensor | None, _: Tensor, grad: Tensor) -> Any:
        # It reads the rows, so it comes before their update.
        grad_weights = None if sample_weights is None else self.bags.sample_weight_gradient(grad)
        self.update(self.bags, grad, sample_weights)
        return ms.ops.zeros_like(trigger), grad_weights


def _on_host(name: str, array: Tensor | Array) -> Array:
    array = array.asnumpy() if isinstance(array, ms.Tensor) else array
    if not isinstance(array, np.ndarray):
        raise TypeError(f"{name} must be a mindspore.Tensor or a NumPy array")
    return array


class EmbeddingTables(ms.nn.Cell):
    """Pooled lookups in float32 tables, whose optimizer runs in the backward pass. PyNative only.

    `tables` has each table's `(rows, dim)`, and `feature_tables` the table of each feature: by
    default, one feature for each. `pooling` is "sum" or "mean", and `optimizer` is "sgd",
    "adagrad", "rowwise_adagrad" or "adam". `options` are learning_rate, eps, beta1, beta2,
    l2_decay, weight_decay and max_gradient; the attribute `options` may be changed between steps.
    `cores` matters only on an NPU.
    """

    def __init__(
        self,
        tables: Sequence[tuple[int, int]],
        feature_tables: Sequence[int] | None = None,
        pooling: str = "sum",
        optimizer: str = "sgd",
        cores: int = ascend._CORES,
        **options: float,
    ) -> None:
        super().__init__()
        if pooling not in ("sum", "mean"):
            raise ValueError(f"pooling must be one of sum, mean, got {pooling!r}")
        self.shapes = [(operator.index(rows), operator.index(dim)) for rows, dim in tables]
        self.feature_tables = list(range(len(tables)) if feature_tables is None else feature_tables)
        self.pooling, self.optimizer, self.cores, self.options = pooling, optimizer, cores, options
        self._check_batch(np.zeros(0, np.int64), np.zeros(1, np.int64))
        self._checked_options()

        # The backward pass takes the last first, so one too wide for an NPU fails before any write.
        widths = sorted({dim for _, dim in self.shapes})
        heights = dict.fromkeys(widths, 0)
        self.places = []  # Of each table: its stack, and its first row there.
        for rows, dim in self.shapes:
            self.places.append((widths.index(dim), heights[dim]))
            heights[dim] += rows
        self.stacks = ms.nn.CellList([_Stack(heights[dim], dim, optimizer) for dim in widths])
        # MindSpore skips the parts of a backward pass that lead to no gradient it was asked for.
        self.trigger = ms.Parameter(ms.ops.zeros(1, ms.float32), "trigger")

    def table(self, index: int) -> Tensor:
        """A view of one table's rows."""
        stack, first = self.places[index]
        return self.stacks[stack].weight[first : first + self.shapes[index][0]]

    def construct(
        self, ids: Tensor | Array, offsets: Tensor | Array, sample_weights: Tensor | None = None
    ) -> Tensor:
        """`offsets` has feature 0's B bags, then 1's, and so on. Gives `[B, sum of dims]`."""
        return self._pool(ids, offsets, sample_weights)

    @jit_forbidden_register  # type: ignore[untyped-decorator]
    @uncast()
    def _pool(self, ids: Array, offsets: Array, sample_weights: Tensor | None) -> Tensor:
        ids, offsets = _on_host("ids", ids), _on_host("offsets", offsets)
        self._check_batch(ids, offsets)
        options = self._checked_options()
        if sample_weights is not None:
            sample_weights = scalars("sample_weights", sample_weights)
            ascend._check("sample_weights", sample_weights, ids.shape)
        size = (len(offsets) - 1) // len(self.feature_tables)
        if size == 0:
            width = sum(self.shapes[table][1] for table in self.feature_tables)
            return ms.ops.zeros((0, width), ms.float32)

        lengths = np.diff(offsets).reshape(-1, size)
        feature_stacks, firsts = np.array([self.places[table] for table in self.feature_tables]).T
        id_features = np.repeat(np.arange(len(lengths)), lengths.sum(1))
        pooled: dict[int, Tensor] = {}
        for index in np.unique(feature_stacks).tolist():
            stack, features = self.stacks[index], np.flatnonzero(feature_stacks == index)
            ascend._check_written(stack.weight, stack.states, self.optimizer)
            own = np.flatnonzero(feature_stacks[id_features] == index)
            rows = ids[own] + firsts[id_features[own]]
            bags = self._bags(stack, rows, np.append(0, lengths[features].cumsum()))
            factors = None
            if sample_weights is not None and len(own) > 0:
                factors = ms.ops.gather(sample_weights, ms.Tensor(own), 0)
            lookup = _Lookup(bags, functools.partial(self._update, stack, options))
            blocks = ms.ops.split(lookup(self.trigger, factors), size)
            pooled.update(zip(features.tolist(), blocks, strict=True))
        return ms.ops.cat([pooled[feature] for feature in sorted(pooled)], 1)

    def _bags(self, stack: _Stack, ids: Array, offsets: Array) -> CpuBags | AscendBags:
        device, batch = ms.get_context("device_target"), (stack.weight, ids, offsets, self.pooling)
        if device == "CPU":
            return CpuBags(*batch)
        if device != "Ascend":
            raise RuntimeError(f"EmbeddingTables runs on the CPU or on Ascend, got {device}")
        if not _simt.is_wanted():
            return AscendBags(*batch, self.cores)
        if stack.owners is None:
            stack.owners = ms.ops.zeros(stack.weight.shape[0], ms.int32)
        return _simt.SimtBags(*batch, self.cores, stack.owners)

    def _update(
        self,
        stack: _Stack,
        options: dict[str, float],
        bags: CpuBags | AscendBags,
        grad: Tensor,
        sample_weights: Tensor | None,
    ) -> None:
        step = int(stack.step.asnumpy()) + 1
        bags.update(stack.states, grad, sample_weights, self.optimizer, options | {"step": step})
        stack.step.set_data(ms.Tensor(step, ms.int64))

    def _check_batch(self, ids: Array, offsets: Array) -> None:
        # In a stack, an id beyond its table would name a row of the next.
        table_calls.prepare(NUMPY, self.shapes, self.feature_tables, self.pooling, ids, offsets)

    def _checked_options(self) -> dict[str, float]:
        """The CPU's kernel judges them, by an update of nothing, before any stack is written."""
        ascend._check_optimizer(self.optimizer)
        if unknown := sorted(self.options.keys() - (ascend._STEP_OPTIONS.keys() - {"step"})):
            raise TypeError(f"EmbeddingTables has no option {unknown[0]}")
        options = {name: float(value) for name, value in self.options.items()}
        nothing = np.zeros(0, np.float32)
        batch = table_calls.prepare(
            NUMPY, [(1, 1)], [0], "sum", np.zeros(0, np.int64), np.zeros(1, np.int64)
        )
        given = (np.zeros(1, np.float32), None, None), nothing, None, None, (None, None)
        table_calls.update(NUMPY, batch, update_options("sgd", options), *given)
        return options
