"""The native operations on embedding tables, which lie one after another in a flat array."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from rowfold import _core
from rowfold._native.arrays import Array, Arrays, accumulator_of

Batch: TypeAlias = _core.Batch
OPTIMIZERS = _core.Optimizer.__members__
StateKind: TypeAlias = _core.StateKind
UpdateOptions: TypeAlias = _core.UpdateOptions

MAX_TABLE_ROWS, MAX_TABLE_DIM = _core.MAX_TABLE_ROWS, _core.MAX_TABLE_DIM
_SUM, _MEAN, _NONE = _core.Pooling.sum, _core.Pooling.mean, _core.Pooling.none


def state_kinds(optimizer: str) -> tuple[StateKind, StateKind]:
    return _core.state_kinds(OPTIMIZERS[optimizer])


def prepare(
    arrays: Arrays,
    tables: Sequence[tuple[int, int]],
    feature_tables: Sequence[int],
    pooling: str,
    ids: Array,
    offsets: Array,
    batch_sizes: Sequence[Sequence[int]] = (),
    repairs: bool = False,
    num_repaired: Array | None = None,
) -> Batch:
    """A snapshot of the ids. Unless it `repairs` a bad id or offset, it raises."""
    return Batch.prepare(
        tables,
        feature_tables,
        _core.Pooling[pooling],
        arrays.flat_in(ids),
        arrays.flat_in(offsets),
        batch_sizes,
        repairs,
        arrays.out(num_repaired),
        arrays.context(),
    )


def lookup(
    arrays: Arrays,
    batch: Batch,
    weights: Array,
    sample_weights: Array | None,
    shape: Sequence[int],
    precedes_update: bool = False,
) -> Array:
    out = arrays.empty(shape, accumulator_of(arrays.dtype(weights)))
    given = arrays.export(weights), arrays.flat_in(sample_weights)
    _core.lookup(batch, *given, arrays.out(out.reshape(-1)), precedes_update, arrays.context())
    return out


def sample_weight_gradient(
    arrays: Arrays, batch: Batch, weights: Array, grad: Array, wanted: Array | None
) -> Array:
    out = arrays.empty((batch.num_ids,), arrays.dtype(grad))
    given = arrays.export(weights), arrays.export(grad), arrays.flat_in(wanted)
    _core.sample_weight_gradient(batch, *given, arrays.out(out), arrays.context())
    return out


def update(
    arrays: Arrays,
    batch: Batch,
    options: UpdateOptions,
    written: tuple[Array, Array | None, Array | None],
    grad: Array,
    sample_weights: Array | None,
    owners: Array | None,
    counters: tuple[object, object],
) -> None:
    """`written` are the weights and their two states.

    `counters` are the step and the rounding seed, each exported from the CPU if it is to advance.
    """
    weights, first, second = map(arrays.out, written)
    given = arrays.export(grad), arrays.flat_in(sample_weights), arrays.out(owners)
    _core.update(batch, options, weights, first, second, *given, *counters, arrays.context())


class Part(NamedTuple):
    """What one lookup adds to a table's gradient."""

    ids: Array
    offsets: Array | None  # With the last. None if each id is a bag.
    is_mean: bool
    grad: Array  # Of the bags, in the accumulator dtype.
    scales: Array | None = None


class TableUpdate(NamedTuple):
    options: UpdateOptions
    part: Part
    weights: Array
    first_state: Array | None = None
    second_state: Array | None = None


def update_tables(arrays: Arrays, updates: Sequence[TableUpdate]) -> None:
    """Each matrix is a table of its own. All arrays are contiguous. A GPU needs the offsets."""
    export, tables = arrays.export, []
    for options, (ids, offsets, is_mean, grad, scales), weights, first, second in updates:
        pooling = _NONE if offsets is None else _MEAN if is_mean else _SUM
        written = arrays.out(weights), arrays.out(first), arrays.out(second)
        bags = export(ids), arrays.flat_in(offsets), pooling
        tables.append((options, *written, *bags, export(grad), arrays.flat_in(scales)))
    _core.update_tables(tables, arrays.context())


def number_distinct(arrays: Arrays, ids: Array) -> tuple[Array, Array]:
    """On the CPU: each id once, and the place of each of `ids` among those."""
    distinct, places = arrays.empty(ids.shape, "int64"), arrays.empty(ids.shape, "int64")
    count = _core.number_distinct(arrays.flat_in(ids), arrays.out(distinct), arrays.out(places))
    return distinct[:count], places
