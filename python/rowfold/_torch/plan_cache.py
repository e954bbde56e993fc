"""The one cache of plans: of bare `edge_index` tensors, of other tensors, and of DGL's graphs.

On the CPU a hit is confirmed by content, since inference tensors have no version and NumPy can edit
a buffer unseen. On a GPU that would mean waiting for the stream. There the tensor's version decides
wherever it has one, and the device checks a fingerprint without the host waiting for the answer.
An entry goes when its tensor's memory does, or when the cache is full.
"""

import ctypes
import weakref
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from rowfold._native import keys, runtime, torch_arrays
from rowfold._native.plans import Plan, copy_edges, plan_edges
from rowfold._native.torch_arrays import TORCH, TorchArrays
from rowfold._native.torch_fingerprint import Fingerprint
from rowfold.graph import Graph

MAX_PLANS = 256
# However large they are, this many stay: evicting a model's own graphs would replan every step.
_MIN_PLANS = 8
# A generous figure for how much its transpose, self-loops and degrees add to a plan.
_MOST_GROWTH = 16
# Edges of up to this size are their own digest: a copy is quicker than a hash.
_COPIED_BYTES = 32 << 10


class _Entry(NamedTuple):
    stamp: object
    graph: Graph
    plan: Plan
    first_nbytes: int
    watcher: weakref.ref[Any]
    attached: Any  # The tensors' fingerprints, or what `attach` was given.


# Oldest first. Only single dict operations touch it, so it needs no lock, which a finalizer or a
# fork could find held.
_entries: dict[Hashable, _Entry] = {}


def graph_of(edge_index: Tensor, num_src: int, num_dst: int, compiled: bool) -> Graph:
    def build() -> Graph:
        plan = plan_edges(_arrays_of(edge_index), edge_index, num_src, num_dst)
        return Graph._from_key(keys.register(plan), num_src, num_dst, edge_index.device)

    def has_same_edges(plan: Plan) -> bool:
        edges = copy_edges(_arrays_of(edge_index), plan, TORCH.dtype(edge_index))
        return torch.equal(edges, edge_index)

    return look_up(("edge_index", num_src, num_dst), (edge_index,), compiled, build, has_same_edges)


def adopt(edge_index: Tensor, plan: Plan, compiled: bool) -> None:
    """Take `plan` for that of `edge_index`, which has just been made from it."""

    def build() -> Graph:
        return Graph._from_key(keys.register(plan), plan.num_src, plan.num_dst, edge_index.device)

    look_up(("edge_index", plan.num_src, plan.num_dst), (edge_index,), compiled, build)


def look_up(
    label: tuple[Hashable, ...],
    tensors: Sequence[Tensor],
    compiled: bool,
    build: Callable[[], Graph],
    is_current: Callable[[Plan], bool] | None = None,
) -> Graph:
    """The graph that `build` makes of `tensors`, cached while the first of them lives.

    `label` is their name, then whatever else the graph depends on. Where nothing cheap shows that
    they are unchanged, `is_current` decides, and without it the graph is planned afresh.
    """
    identity, stamp = label, []
    for tensor in tensors:
        index = torch_arrays.cuda_index(tensor)
        identity += (index, tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype)
        stamp.append(_digest(tensor) if index is None else _version(tensor, compiled))
    arrays, is_stamped = _arrays_of(tensors[0]), None not in stamp
    capturing = arrays.is_capturing()
    if capturing and not is_stamped:
        raise RuntimeError(
            f"while a CUDA graph is being captured, rowfold cannot tell whether {label[0]} has "
            "changed if it is an inference tensor or the model is compiled. Pass a rowfold.Graph, "
            "or capture an eager model with ordinary tensors"
        )
    watched = tensors if is_stamped and isinstance(arrays, torch_arrays.CudaArrays) else ()
    if isinstance(arrays, torch_arrays.CudaArrays):
        stamp.append(arrays.epoch)
    entry = _entries.pop(identity, None)
    if entry is None or not (
        entry.stamp == stamp if is_stamped else is_current and is_current(entry.plan)
    ):
        make_room()
        # Planning waits for the stream, and so completes these for every other stream too.
        prints = [Fingerprint(cast(Any, arrays), tensor) for tensor in watched]
        entry = _new_entry(identity, tensors[0].untyped_storage(), stamp, build(), prints)
    else:
        for fingerprint, tensor in zip(entry.attached, watched, strict=False):
            fingerprint.confirm(tensor)
    _entries[identity] = entry
    if capturing:
        keep_while(tensors[0].untyped_storage(), (entry.plan, entry.attached))
    return entry.graph


def attach(owner: object, graph: Graph, attached: object) -> None:
    """Cache `attached`, which holds `graph`, while `owner` lives. `owner` must never change.

    If the graph is new to the cache, call `make_room` first.
    """
    _entries[id(owner)] = _new_entry(id(owner), owner, None, graph, attached)


def attached_to(owner: object) -> Any:
    """What `attach` was given, or None if it is not in the cache."""
    if (entry := _entries.pop(id(owner), None)) is None:
        return None
    _entries[id(owner)] = entry
    return entry.attached


def _new_entry(
    identity: Hashable, owner: object, stamp: object, graph: Graph, attached: object
) -> _Entry:
    # The callback's argument becomes pop's default.
    watcher, plan = weakref.ref(owner, partial(_entries.pop, identity)), graph._plan()
    return _Entry(stamp, graph, plan, plan.nbytes, watcher, attached)


def _arrays_of(tensor: Tensor) -> TorchArrays:
    return torch_arrays.arrays_on(torch_arrays.cuda_index(tensor))


def keep_while(owner: object, plan: object) -> None:
    """A CUDA graph holds bare addresses, so a plan has to last as long as its input does."""
    weakref.finalize(owner, id, plan)


def _digest(edge_index: Tensor) -> bytes:
    nbytes = edge_index.nbytes
    if nbytes <= _COPIED_BYTES and edge_index.is_contiguous() and TORCH.is_addressable(edge_index):
        return ctypes.string_at(edge_index.data_ptr(), nbytes)
    import xxhash

    # Unlike .numpy(), DLPack leaves the caller's tensor resizable.
    return xxhash.xxh3_128_digest(np.from_dlpack(edge_index.contiguous()).data)


def _version(tensor: Tensor, compiled: bool) -> object:
    # Compiled code reuses its buffers without counting versions.
    if compiled or tensor.is_inference():
        return None
    # A version says nothing about other memory that has come to have this address.
    return tensor._version, weakref.ref(tensor.untyped_storage())


def clear() -> None:
    _entries.clear()


def size() -> int:
    return len(_entries)


def make_room() -> None:
    """For one more plan. Several entries may share a plan, which then counts once."""
    if len(_entries) < _MIN_PLANS:
        return
    entries, limit = _entries.copy(), runtime.pool_stats()["limit_bytes"]
    # Each plan's most recent entry. The plan goes when that one does.
    latest = {id(entry.graph): entry for entry in entries.values()}
    left, excess = len(latest), 0
    # Asking every plan for its present size would take longer than planning a small graph.
    if _MOST_GROWTH * sum(map(attrgetter("first_nbytes"), latest.values())) > limit:
        excess = sum(entry.plan.nbytes for entry in latest.values()) - limit
    for identity, entry in entries.items():
        if left < _MIN_PLANS or (left < MAX_PLANS and excess <= 0):
            break
        _entries.pop(identity, None)
        if latest[id(entry.graph)] is entry:
            left, excess = left - 1, excess - entry.plan.nbytes
