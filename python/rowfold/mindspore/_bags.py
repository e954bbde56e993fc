"""One call's bags of rows of one matrix, and the three kernels that take them, on each device."""

import functools
from collections.abc import Sequence
from typing import Any

import mindspore as ms  # type: ignore[import-not-found]
import numpy as np

from rowfold._native import table_calls
from rowfold._native.arrays import NUMPY, Array
from rowfold._native.calls import REDUCTIONS
from rowfold._native.mindspore import native
from rowfold.graph import Graph
from rowfold.mindspore import ascend
from rowfold.mindspore._native import Tensor


class Lookups:
    """A checked copy of ids and offsets, with `size` bags for each feature."""

    def __init__(
        self,
        shapes: Sequence[tuple[int, int]],
        feature_tables: Sequence[int],
        pooling: str,
        ids: Array,
        offsets: Array,
    ) -> None:
        self.batch = table_calls.prepare(NUMPY, shapes, feature_tables, pooling, ids, offsets)
        self.shapes, self.feature_tables, self.pooling = shapes, feature_tables, pooling
        self.ids, self.offsets = ids.copy(), offsets.copy()
        self.size = (len(offsets) - 1) // len(feature_tables)
        self.out_shape = self.size, sum(shapes[table][1] for table in feature_tables)

    def lengths(self) -> Array:
        """Of each feature's bags."""
        return np.diff(self.offsets).reshape(-1, self.size)

    def rows(self) -> Array:
        """The row that each id names, where the tables lie one above the other."""
        firsts = np.cumsum([0, *(rows for rows, _ in self.shapes)])
        return self.ids + np.repeat(firsts[list(self.feature_tables)], self.lengths().sum(1))


def regroup(lengths: Sequence[Array], chosen: Sequence[int]) -> tuple[Array, Array]:
    """Of runs of bags with these `lengths`: where the `chosen` ones' ids lie, and their offsets."""
    starts = np.cumsum([0, *(run.sum() for run in lengths)])
    positions = np.concatenate([np.arange(starts[i], starts[i + 1]) for i in chosen])
    return positions, np.append(0, np.concatenate([lengths[i] for i in chosen]).cumsum())


def _flat(tensor: Tensor | None) -> Array:
    """On the CPU, this is a contiguous tensor's own memory."""
    return None if tensor is None else tensor.asnumpy().reshape(-1)


class CpuBags:
    def __init__(self, weights: Tensor, lookups: Lookups) -> None:
        self.weights, self.lookups, self.batch = weights, lookups, lookups.batch

    def lookup(self, sample_weights: Tensor | None) -> Tensor:
        given = _flat(self.weights), _flat(sample_weights), self.lookups.out_shape
        return ms.Tensor.from_numpy(table_calls.lookup(NUMPY, self.batch, *given))

    def sample_weight_gradient(self, grad: Tensor) -> Tensor:
        given = _flat(self.weights), _flat(grad), None
        return ms.Tensor.from_numpy(table_calls.sample_weight_gradient(NUMPY, self.batch, *given))

    def update(
        self,
        states: tuple[Tensor, ...],
        grad: Tensor,
        sample_weights: Tensor | None,
        optimizer: str,
        options: dict[str, Any],
    ) -> None:
        first, second = (*states, None, None)[:2]
        written = _flat(self.weights), _flat(first), _flat(second)
        given = _flat(grad), _flat(sample_weights), None, (None, None)
        rule = ascend._update_options(optimizer, options)
        table_calls.update(NUMPY, self.batch, rule, written, *given)


class AscendBags:
    """A lookup is an aggregation, on the graph that has an edge from each id's row to its bag."""

    def __init__(self, weights: Tensor, lookups: Lookups, cores: int) -> None:
        self.weights, self.lookups, self.cores = weights, lookups, cores
        self.ids, self.offsets, self.pooling = lookups.rows(), lookups.offsets, lookups.pooling
        self.num_bags = len(self.offsets) - 1

    @functools.cached_property
    def graph(self) -> Graph:
        """The update does not need it, and is all that is asked of several calls' merged bags."""
        bags = np.repeat(np.arange(self.num_bags), np.diff(self.offsets))
        return Graph(np.stack([self.ids, bags]), (self.weights.shape[0], self.num_bags))

    def by_bag(self, grad: Tensor) -> Tensor:
        """The kernels have a row for each bag, where the cell has one for each sample."""
        return ms.ops.cat(ms.ops.split(grad, self.weights.shape[1], 1))

    def lookup(self, sample_weights: Tensor | None) -> Tensor:
        plan = native.plan_spmm(self.graph._plan(), REDUCTIONS[self.pooling], False, self.cores)
        spmm = ascend._spmm(self.num_bags)
        out = spmm(*ascend._upload(plan), self.weights, sample_weights, self.num_bags)
        return ms.ops.cat(ms.ops.split(out, self.lookups.size), 1)

    def sample_weight_gradient(self, grad: Tensor) -> Tensor:
        edges = native.plan_weight_gradient(self.graph._plan(), REDUCTIONS[self.pooling])
        return ascend._weight_gradient()(*ascend._upload([edges]), self.weights, self.by_bag(grad))

    def update(
        self,
        states: tuple[Tensor, ...],
        grad: Tensor,
        sample_weights: Tensor | None,
        optimizer: str,
        options: dict[str, Any],
    ) -> None:
        batch = self.ids, self.offsets, optimizer, self.pooling, sample_weights
        ascend.update_table(self.weights, states, self.by_bag(grad), *batch, self.cores, **options)
