"""Searches among points. They take NumPy arrays, and a number of threads."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rowfold import _core
from rowfold._native import runtime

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
    if y is None:
        points, starts = _coordinates(cosine, x=x) * 2, _starts(batch=(batch_x, len(x))) * 2
    else:
        points = _coordinates(cosine, x=x, y=y)
        starts = _starts(batch_x=(batch_x, len(x)), batch_y=(batch_y, len(y)))
    options = min(most, len(x)), radius, skips_self, runtime.available_bytes()
    found = _core.search_neighbors(points[0], starts[0], points[1], starts[1], *options, threads)
    return np.reshape(found, (2, -1))


def farthest(
    x: NDArray[Any], batch: Ids | None, ratios: Sequence[float], seed: Ids | None, threads: object
) -> Ids:
    """There is one ratio, or one for each cloud. With no `seed`, each starts at its first row."""
    (points,), (starts,) = _coordinates(False, x=x), _starts(batch=(batch, len(x)))
    sizes, ratio = np.diff(starts), np.asarray(ratios)
    if len(ratio) != 1:
        clouds = np.zeros_like(sizes) if batch is None else batch[starts[:-1]]
        if (clouds >= len(ratio)).any():
            raise ValueError(f"ratio must have one value, or {clouds[-1] + 1}, got {len(ratio)}")
        ratio = ratio[clouds]
    # 13 * (7 / 13) is a little over 7, and more so if the ratio was once a float32.
    wanted = sizes * ratio
    is_whole = np.abs(wanted - np.rint(wanted)) <= 1e-7 * wanted
    counts = np.where(is_whole, np.rint(wanted), np.ceil(wanted)).astype(np.int64)
    places = np.concatenate([[0], np.cumsum(counts)]).astype(np.int64)
    chosen = np.empty(places[-1], np.int64)
    first = 0 if seed is None else np.random.default_rng(seed).integers(sizes)
    chosen[places[:-1]] = starts[:-1] + first
    _core.sample_farthest(points, starts, places, chosen, threads)
    return chosen


def _coordinates(cosine: bool, **given: NDArray[Any]) -> list[NDArray[Any]]:
    """Each as `[N, D]`, in one type."""
    is_wide = any(x.dtype.kind != "f" or x.itemsize > 4 for x in given.values())
    rows = [x.reshape(len(x), math.prod(x.shape[1:])) for x in given.values()]
    if rows[0].shape[1] != rows[-1].shape[1]:
        found = f"{rows[0].shape[1]} and {rows[-1].shape[1]}"
        raise ValueError(f"x and y must have the same number of coordinates, got {found}")
    for name, x in zip(given, rows, strict=True):
        extent = max(-float(x.min()), float(x.max())) if x.size else 0
        if not extent <= _LARGEST:
            row, column = np.argwhere(~(np.abs(x.astype(np.float64)) <= _LARGEST))[0]
            raise ValueError(
                f"{name} must be finite and at most {_LARGEST}, got {x[row, column]} in row {row}"
            )
        is_wide |= extent > 0 and not _FLOAT32_RANGE[0] < extent < _FLOAT32_RANGE[1]
    rows = [_on_sphere(x.astype(np.float64)) for x in rows] if cosine else rows
    return [np.require(x, np.float64 if is_wide else np.float32, ["C", "A"]) for x in rows]


def _on_sphere(x: NDArray[Any]) -> NDArray[Any]:
    """A row of zeros gets an axis of its own, and so a cosine of 0 with the others."""
    lengths = np.linalg.norm(x, axis=1, keepdims=True)
    return np.concatenate([x / np.where(lengths > 0, lengths, 1), lengths == 0], axis=1)


def _starts(**given: tuple[Ids | None, int]) -> list[Ids]:
    """Where each cloud starts in each batch, leaving out the clouds that are empty in all."""
    clouds = []
    for name, (batch, rows) in given.items():
        if batch is None:
            clouds.append(np.zeros(min(rows, 1), np.int64))
            continue
        if batch.shape != (rows,):
            raise ValueError(f"{name} must have shape [{rows}], got shape {list(batch.shape)}")
        changes = np.flatnonzero(batch[1:] != batch[:-1]) + 1
        if len(falls := changes[batch[changes] < batch[changes - 1]]):
            at = falls[0]
            raise ValueError(
                f"{name} must be sorted, got {batch[at]} after {batch[at - 1]} in row {at}"
            )
        if rows and batch[0] < 0:
            raise IndexError(f"{name} must be at least 0, got {batch[0]}")
        clouds.append(np.concatenate([batch[:1], batch[changes]]))
    ids = np.union1d(clouds[0], clouds[-1])
    if ids.any() and any(batch is None for batch, _ in given.values()):
        raise ValueError("batch_x and batch_y must be given together, got only one")
    return [
        np.append(np.zeros_like(ids) if batch is None else batch.searchsorted(ids), rows)
        for batch, rows in given.values()
    ]
