"""Embedding tables that update themselves in the backward pass, on the CPU or on an NPU."""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import mindspore as ms  # type: ignore[import-not-found]
import numpy as np
from mindspore.nn.cell import (  # type: ignore[import-not-found]
    _pynative_executor,
    jit_forbidden_register,
)

from rowfold._native.arrays import Array
from rowfold.mindspore import _simt, ascend
from rowfold.mindspore._bags import AscendBags, CpuBags, Lookups, regroup
from rowfold.mindspore._native import Tensor, scalars, uncast


class _Stack(ms.nn.Cell):
    """The tables of one width, one above the other, so that one launch serves them all."""

    def __init__(self, shapes: list[tuple[int, int]], optimizer: str, cores: int) -> None:
        super().__init__()
        self.shapes, self.optimizer, self.cores = shapes, optimizer, cores
        rows, dim = sum(rows for rows, _ in shapes), shapes[0][1]
        # An operator's result is on the device, where the kernels will write it.
        weight = ms.ops.standard_normal((rows, dim)) * 0.01
        self.weight = ms.Parameter(weight, "weight", requires_grad=False)
        self.states = ms.ParameterTuple(
            ms.Parameter(ms.ops.zeros(shape, ms.float32), f"state{i}", requires_grad=False)
            for i, shape in enumerate(ascend._state_shapes(optimizer, rows, dim))
        )
        self.step = ms.Parameter(ms.Tensor(0, ms.int64), "step", requires_grad=False)
        self.owners: Tensor | None = None  # The Atlas 350's flags. Each step leaves them zero.

    def bags(self, lookups: Lookups) -> CpuBags | AscendBags:
        ascend._check_written(self.weight, self.states, self.optimizer)
        device = ms.get_context("device_target")
        if device == "CPU":
            return CpuBags(self.weight, lookups)
        if device != "Ascend":
            raise RuntimeError(f"EmbeddingTables runs on the CPU or on Ascend, got {device}")
        if not _simt.is_wanted():
            return AscendBags(self.weight, lookups, self.cores)
        if self.owners is None:
            self.owners = ms.ops.zeros(self.weight.shape[0], ms.int32)
        return _simt.SimtBags(self.weight, lookups, self.cores, self.owners)


class _Call(NamedTuple):
    """What one call of the cell adds to a stack's update."""

    stack: _Stack
    bags: CpuBags | AscendBags
    options: dict[str, float]
    sample_weights: Tensor | None = None
    grad: Tensor | None = None

    def update(self) -> None:
        stack, step = self.stack, int(self.stack.step.asnumpy()) + 1
        rule = stack.optimizer, self.options | {"step": step}
        self.bags.update(stack.states, self.grad, self.sample_weights, *rule)
        stack.step.set_data(ms.Tensor(step, ms.int64))


def _as_one(calls: Sequence[_Call]) -> _Call:
    """The call whose samples are those of all `calls`, which are of one stack."""
    if len(calls) == 1:
        return calls[0]
    parts = [call.bags.lookups for call in calls]
    first, runs = parts[0], [run for part in parts for run in part.lengths()]
    by_feature = np.arange(len(runs)).reshape(len(parts), -1).T.ravel()
    positions, offsets = regroup(runs, by_feature.tolist())
    ids = np.concatenate([part.ids for part in parts])[positions]
    lookups = Lookups(first.shapes, first.feature_tables, first.pooling, ids, offsets)
    factors = None
    if any(call.sample_weights is not None for call in calls):
        each = [
            ms.ops.ones(len(part.ids)) if call.sample_weights is None else call.sample_weights
            for call, part in zip(calls, parts, strict=True)
        ]
        factors = ms.ops.gather(ms.ops.cat(each), ms.Tensor(positions), 0)
    stack, grad = calls[0].stack, ms.ops.cat([call.grad for call in calls])
    return _Call(stack, stack.bags(lookups), calls[0].options, factors, grad)


class _Pending:
    """The calls that a backward pass has been through. No row changes until it has seen them all.

    That is when the trigger's gradient is complete, and MindSpore runs its hook.
    """

    def __init__(self) -> None:
        self.calls: list[tuple[int, _Call]] = []  # Each with the number of its backward pass.

    @staticmethod
    def of(trigger: Tensor) -> "_Pending":
        # A copy of a parameter has neither its hooks nor this attribute.
        if not hasattr(trigger, "rowfold_pending"):
            if not trigger.requires_grad:
                return _Pending()
            trigger.rowfold_pending = _Pending()
            trigger.register_hook(trigger.rowfold_pending.update)
        pending: _Pending = trigger.rowfold_pending
        if _backward_pass() < 0:
            pending.calls.clear()  # Their pass failed, or did not ask for the trigger's gradient.
        return pending

    def update(self, _: Tensor) -> None:
        calls, self.calls = self.calls, []
        by_width: dict[int, list[_Call]] = {}
        for number, call in calls:
            if number >= _backward_pass():  # Recomputation nests later passes in this one.
                by_width.setdefault(call.stack.weight.shape[1], []).append(call)
        with uncast(), ms._no_grad():
            # The widest goes first, so one too wide for an NPU fails before any write.
            for width in sorted(by_width, reverse=True):
                _as_one(by_width[width]).update()


def _backward_pass() -> int:
    """The number of the pass that is running, or -1."""
    return int(_pynative_executor.get_current_autodiff_engine_id())


class _Lookup(ms.common._Function):
    @staticmethod
    def forward(
        ctx: Any, pending: _Pending, call: _Call, trigger: Tensor, sample_weights: Tensor | None
    ) -> Tensor:
        if sample_weights is not None:  # The caller may reuse the tensor before the update.
            call = call._replace(sample_weights=sample_weights * 1)
        ctx.pending, ctx.call, ctx.trigger = pending, call, trigger
        return call.bags.lookup(call.sample_weights)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        ctx.pending.calls.append((_backward_pass(), ctx.call._replace(grad=grad)))
        grad_weights = None
        if ctx.needs_input_grad[3]:
            grad_weights = _SampleWeightGradient.apply(ctx.call.bags, ctx.trigger, grad)
        return None, None, ms.ops.zeros(1, ms.float32), grad_weights


class _SampleWeightGradient(ms.common._Function):
    """It takes the trigger, since its result depends on the tables."""

    @staticmethod
    def forward(ctx: Any, bags: CpuBags | AscendBags, trigger: Tensor, grad: Tensor) -> Tensor:
        with uncast():
            return bags.sample_weight_gradient(grad)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        raise RuntimeError("EmbeddingTables has no second derivatives")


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
        ascend._check_cores(cores)
        self.shapes = [(operator.index(rows), operator.index(dim)) for rows, dim in tables]
        features = range(len(self.shapes)) if feature_tables is None else feature_tables
        self.feature_tables = [operator.index(table) for table in features]
        self.pooling, self.optimizer, self.options = pooling, optimizer, options
        self._lookups(np.zeros(0, np.int64), np.zeros(1, np.int64))
        self._checked_options()

        widths = sorted({dim for _, dim in self.shapes})
        stacked: list[list[tuple[int, int]]] = [[] for _ in widths]
        self.places = []  # Of each table: its stack, and its place among that stack's tables.
        for shape in self.shapes:
            stack = widths.index(shape[1])
            self.places.append((stack, len(stacked[stack])))
            stacked[stack].append(shape)
        self.stacks = ms.nn.CellList([_Stack(shapes, optimizer, cores) for shapes in stacked])
        # It stands for the tables: they are updated by a pass that is asked for its gradient.
        self.trigger = ms.Parameter(ms.ops.zeros(1, ms.float32), "trigger")

    def table(self, index: int) -> Tensor:
        """A view of one table's rows."""
        stack, place = self.places[index]
        first = sum(rows for rows, _ in self.stacks[stack].shapes[:place])
        return self.stacks[stack].weight[first : first + self.shapes[index][0]]

    def construct(
        self, ids: Tensor | Array, offsets: Tensor | Array, sample_weights: Tensor | None = None
    ) -> Tensor:
        """`offsets` has feature 0's B bags, then 1's, and so on. Gives `[B, sum of dims]`."""
        return self._pool(ids, offsets, sample_weights)

    @jit_forbidden_register  # type: ignore[untyped-decorator]
    @uncast()
    def _pool(self, ids: Array, offsets: Array, sample_weights: Tensor | None) -> Tensor:
        whole = self._lookups(_on_host("ids", ids), _on_host("offsets", offsets))
        options, pending = self._checked_options(), _Pending.of(self.trigger)
        if sample_weights is not None:
            sample_weights = scalars("sample_weights", sample_weights)
            ascend._check("sample_weights", sample_weights, whole.ids.shape)
        if whole.size == 0:
            return ms.ops.zeros(whole.out_shape, ms.float32)

        def pool(stack: _Stack, lookups: Lookups, positions: Array | None) -> Tensor:
            factors = sample_weights if len(lookups.ids) > 0 else None
            if factors is not None and positions is not None:
                factors = ms.ops.gather(factors, ms.Tensor(positions), 0)
            call = _Call(stack, stack.bags(lookups), options)
            return _Lookup.apply(pending, call, self.trigger, factors)

        if len(self.stacks) == 1:
            return pool(self.stacks[0], whole, None)
        feature_stacks, places = np.array([self.places[table] for table in self.feature_tables]).T
        lengths = whole.lengths()
        pooled: dict[int, Tensor] = {}
        for index in np.unique(feature_stacks).tolist():
            stack, features = self.stacks[index], np.flatnonzero(feature_stacks == index).tolist()
            positions, own_offsets = regroup(lengths, features)
            own = places[features].tolist(), self.pooling, whole.ids[positions], own_offsets
            out = pool(stack, Lookups(stack.shapes, *own), positions)
            blocks = ms.ops.split(out, stack.weight.shape[1], 1)
            pooled.update(zip(features, blocks, strict=True))
        return ms.ops.cat([pooled[feature] for feature in sorted(pooled)], 1)

    def _lookups(self, ids: Array, offsets: Array) -> Lookups:
        return Lookups(self.shapes, self.feature_tables, self.pooling, ids, offsets)

    def _checked_options(self) -> dict[str, float]:
        if "step" in self.options:
            raise TypeError("EmbeddingTables has no option step, since it counts its steps itself")
        ascend._check_options("EmbeddingTables", self.optimizer, self.options)
        return {name: float(value) for name, value in self.options.items()}
