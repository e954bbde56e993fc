"""One step's bags of rows of one matrix, and the three kernels that take them, on each device."""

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


def update_options(optimizer: str, options: dict[str, Any]) -> table_calls.UpdateOptions:
    result = table_calls.UpdateOptions()
    result.optimizer = table_calls.OPTIMIZERS[optimizer]
    for name, value in options.items():
        setattr(result, name, value)
    return result


def _flat(tensor: Tensor | None) -> Array:
    """On the CPU, this is a contiguous tensor's own memory."""
    return None if tensor is None else tensor.asnumpy().reshape(-1)


class CpuBags:
    def __init__(self, weights: Tensor, ids: Array, offsets: Array, pooling: str) -> None:
        self.weights, self.shape = weights, (len(offsets) - 1, weights.shape[1])
        self.batch = table_calls.prepare(NUMPY, [weights.shape], [0], pooling, ids, offsets)

    def lookup(self, sample_weights: Tensor | None) -> Tensor:
        given = _flat(self.weights), _flat(sample_weights)
        return ms.Tensor.from_numpy(table_calls.lookup(NUMPY, self.batch, *given, self.shape))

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
        table_calls.update(NUMPY, self.batch, update_options(optimizer, options), written, *given)


class AscendBags:
    """A lookup is an aggregation, on the graph that has an edge from each id's row to its bag."""

    def __init__(
        self, weights: Tensor, ids: Array, offsets: Array, pooling: str, cores: int
    ) -> None:
        self.weights, self.ids, self.offsets = weights, ids, offsets
        self.pooling, self.cores, self.num_bags = pooling, cores, len(offsets) - 1
        bags = np.repeat(np.arange(self.num_bags), np.diff(offsets))
        self.graph = Graph(np.stack([ids, bags]), (weights.shape[0], self.num_bags))

    def lookup(self, sample_weights: Tensor | None) -> Tensor:
        plan = native.plan_spmm(self.graph._plan(), REDUCTIONS[self.pooling], False, self.cores)
        spmm = ascend._spmm(self.num_bags)
        return spmm(*ascend._upload(plan), self.weights, sample_weights, self.num_bags)

    def sample_weight_gradient(self, grad: Tensor) -> Tensor:
        edges = native.plan_weight_gradient(self.graph._plan(), REDUCTIONS[self.pooling])
        return ascend._weight_gradient()(*ascend._upload([edges]), self.weights, grad)

    def update(
        self,
        states: tuple[Tensor, ...],
        grad: Tensor,
        sample_weights: Tensor | None,
        optimizer: str,
        options: dict[str, Any],
    ) -> None:
        batch = self.ids, self.offsets, optimizer, self.pooling, sample_weights
        ascend.update_table(self.weights, states, grad, *batch, self.cores, **options)
