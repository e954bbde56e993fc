"""Searches among points on the host, and the checks that a GPU's searches share.

Those checks take NumPy's arrays or torch's, with that library as `xp`. They read only a few numbers
for each cloud.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rowfold import _core
from rowfold._native import runtime
from rowfold._native.arrays import Array

Ids = NDArray[np.int64]

# With coordinates of these sizes, float32 holds a squared distance.
_FLOAT32_RANGE = (1e-10, 1e15)
_LARGEST = 1e150


def search(
    x: NDArray[Any],
    y: NDArray[Any] | None,
    batch_x: Ids | None,
    batch_y: Ids | None,
    most: int,
    radius: float,
    skips_self: bool,
    cosine: bool,
    threads: object,
) -> Ids:
    """`[2, E]`: rows of `y`, and their neighbours in `x`. With no `y`, they are rows of `x`."""
    points, starts = clouds(np, x, y, batch_x, batch_y, cosine)
    options = min(most, len(x)), radius, skips_self, runtime.available_bytes()
    found = _core.search_neighbors(points[0], starts[0], points[1], starts[1], *options, threads)
    return np.reshape(found, (2, -1))


def farthest(
    x: NDArray[Any], batch: Ids | None, ratios: Sequence[float], seed: Ids | None, threads: object
) -> Ids:
    """There is one ratio, or one for each cloud. With no `seed`, each starts at its first row."""
    points, starts, places, firsts = samples(np, x, batch, ratios, seed)
    chosen = np.empty(places[-1], np.int64)
    chosen[places[:-1]] = firsts
    _core.sample_farthest(points, starts, places, chosen, threads)
    return chosen


def clouds(
    xp: Any, x: Array, y: Array | None, batch_x: Array | None, batch_y: Array | None, cosine: bool
) -> tuple[list[Array], list[Ids]]:
    """The coordinates of the points and of the queries, and where the clouds start in each."""
    if y is None:
        return _coordinates(xp, cosine, x=x) * 2, _starts(xp, batch=(batch_x, len(x))) * 2
    points = _coordinates(xp, cosine, x=x, y=y)
    return points, _starts(xp, batch_x=(batch_x, len(x)), batch_y=(batch_y, len(y)))


def samples(
    xp: Any, x: Array, batch: Array | None, ratios: Sequence[float], seed: Array | None
) -> tuple[Array, Ids, Ids, Ids]:
    """The coordinates; where each cloud and each sample starts; and each sample's first point."""
    (points,), (starts,) = _coordinates(xp, False, x=x), _starts(xp, batch=(batch, len(x)))
    sizes, ratio = np.diff(starts), np.asarray(ratios)
    if len(ratio) != 1:
        ids = np.zeros_like(sizes) if batch is None else _listed(batch[starts[:-1].tolist()])
        if (ids >= len(ratio)).any():
            raise ValueError(f"ratio must have one value, or {ids[-1] + 1}, got {len(ratio)}")
        ratio = ratio[ids]
    # 13 * (7 / 13) is a little over 7, and more so if the ratio was once a float32.
    wanted = sizes * ratio
    is_whole = np.abs(wanted - np.rint(wanted)) <= 1e-7 * wanted
    counts = np.where(is_whole, np.rint(wanted), np.ceil(wanted)).astype(np.int64)
    places = np.concatenate([[0], np.cumsum(counts)]).astype(np.int64)
    first = 0 if seed is None else np.random.default_rng(_listed(seed)).integers(sizes)
    return points, starts, places, starts[:-1] + first


def _listed(integers: Array) -> Ids:
    return np.array(integers.tolist(), np.int64)


def _coordinates(xp: Any, cosine: bool, **given: Array) -> list[Array]:
    """Each as `[N, D]`, in one type."""
    is_wide = any("float" not in str(x.dtype) or x.itemsize > 4 for x in given.values())
    rows = [x.reshape(len(x), math.prod(x.shape[1:])) for x in given.values()]
    if rows[0].shape[1] != rows[-1].shape[1]:
        found = f"{rows[0].shape[1]} and {rows[-1].shape[1]}"
        raise ValueError(f"x and y must have the same number of coordinates, got {found}")
    for name, x in zip(given, rows, strict=True):
        extent = max(-float(x.min()), float(x.max())) if math.prod(x.shape) else 0
        if not extent <= _LARGEST:
            row, column = xp.argwhere(~(abs(xp.asarray(x, dtype=xp.float64)) <= _LARGEST))[
                0
            ].tolist()
            raise ValueError(
                f"{name} must be finite and at most {_LARGEST}, got {x[row, column]} in row {row}"
            )
        is_wide |= extent > 0 and not _FLOAT32_RANGE[0] < extent < _FLOAT32_RANGE[1]
    rows = [_on_sphere(xp, xp.asarray(x, dtype=xp.float64)) for x in rows] if cosine else rows
    rows = [xp.asarray(x, dtype=xp.float64 if is_wide else xp.float32) for x in rows]
    return [np.require(x, None, ["C", "A"]) if xp is np else x for x in rows]


def _on_sphere(xp: Any, x: Array) -> Array:
    """A row of zeros gets an axis of its own, and so a cosine of 0 with the others."""
    lengths = xp.sqrt((x * x).sum(1))[:, None]
    return xp.concatenate([x / xp.where(lengths > 0, lengths, 1), lengths == 0], axis=1)


def _starts(xp: Any, **given: tuple[Array | None, int]) -> list[Ids]:
    """Where each cloud starts in each batch, leaving out the clouds that are empty in all."""
    runs = [_runs(xp, name, batch, rows) for name, (batch, rows) in given.items()]
    ids = np.union1d(runs[0][0], runs[-1][0])
    if ids.any() and any(batch is None for batch, _ in given.values()):
        raise ValueError("batch_x and batch_y must be given together, got only one")
    return [bounds[np.append(own.searchsorted(ids), len(own))] for own, bounds in runs]


def _runs(xp: Any, name: str, batch: Array | None, rows: int) -> tuple[Ids, Ids]:
    """Each cloud's id, and the bounds of their rows."""
    if batch is not None and batch.shape != (rows,):
        raise ValueError(f"{name} must have shape [{rows}], got shape {list(batch.shape)}")
    if batch is None or rows == 0:
        return np.zeros(min(rows, 1), np.int64), np.unique(np.array([0, rows], np.int64))
    changes = xp.argwhere(batch[1:] != batch[:-1])[:, 0] + 1
    ids = _listed(xp.concatenate([batch[:1], batch[changes]]))
    bounds = np.concatenate([[0], _listed(changes), [rows]]).astype(np.int64)
    for at in np.flatnonzero(ids[1:] < ids[:-1])[:1] + 1:
        found = f"{ids[at]} after {ids[at - 1]} in row {bounds[at]}"
        raise ValueError(f"{name} must be sorted, got {found}")
    if ids[0] < 0:
        raise IndexError(f"{name} must be at least 0, got {ids[0]}")
    return ids, bounds
