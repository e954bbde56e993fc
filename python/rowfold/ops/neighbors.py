"""Exact searches among points, with PyG's signatures.

`batch` gives each point's cloud, in ascending order, and points only meet their own cloud. Of
equally near points, those in the lowest rows are taken. `num_workers` and `batch_size` change
nothing.
"""

import math
import operator
from collections.abc import Sequence
from typing import Any, cast

from rowfold._native.arguments import check
from rowfold._native.arrays import FLOATS, INTEGERS, Array, Arrays, ArrayT
from rowfold.ops._dispatch import operators_for

_FLOWS = ("source_to_target", "target_to_source")


def knn(
    x: ArrayT,
    y: ArrayT,
    k: int,
    batch_x: ArrayT | None = None,
    batch_y: ArrayT | None = None,
    cosine: bool = False,
    num_workers: int = 1,
    batch_size: int | None = None,
) -> ArrayT:
    """`[2, E]`: each row of `y`, beside its `k` nearest rows of `x`, the nearest first."""
    _check("y", y, _check("x", x))
    return cast(ArrayT, _search(x, y, batch_x, batch_y, _count("k", k), math.inf, False, cosine))


def knn_graph(
    x: ArrayT,
    k: int,
    batch: ArrayT | None = None,
    loop: bool = False,
    flow: str = "source_to_target",
    cosine: bool = False,
    num_workers: int = 1,
    batch_size: int | None = None,
) -> ArrayT:
    """The `edge_index` that leads to each point from its `k` nearest."""
    found = _search(x, None, batch, None, _count("k", k), math.inf, not loop, cosine)
    return cast(ArrayT, _directed(found, flow))


def radius(
    x: ArrayT,
    y: ArrayT,
    r: float,
    batch_x: ArrayT | None = None,
    batch_y: ArrayT | None = None,
    max_num_neighbors: int = 32,
    num_workers: int = 1,
    batch_size: int | None = None,
) -> ArrayT:
    """`[2, E]`: each row of `y`, beside the rows of `x` that are nearer than `r`.

    Where there are more than `max_num_neighbors`, the nearest are kept.
    """
    _check("y", y, _check("x", x))
    most = _count("max_num_neighbors", max_num_neighbors)
    return cast(ArrayT, _search(x, y, batch_x, batch_y, most, r, False, False))


def radius_graph(
    x: ArrayT,
    r: float,
    batch: ArrayT | None = None,
    loop: bool = False,
    max_num_neighbors: int = 32,
    flow: str = "source_to_target",
    num_workers: int = 1,
    batch_size: int | None = None,
) -> ArrayT:
    """The `edge_index` that leads to each point from those that `radius` finds for it."""
    most = _count("max_num_neighbors", max_num_neighbors)
    return cast(ArrayT, _directed(_search(x, None, batch, None, most, r, not loop, False), flow))


def fps(
    x: ArrayT,
    batch: ArrayT | None = None,
    ratio: float | Sequence[float] | ArrayT = 0.5,
    random_start: bool = True,
    batch_size: int | None = None,
) -> ArrayT:
    """The rows of a share of each cloud, rounded up: each the farthest from those before it.

    `ratio` is that share, or has one for each cloud.
    """
    arrays = _check("x", x)
    if batch is not None:
        check("batch", batch, INTEGERS, arrays)
    given: Any = ratio
    given = given if isinstance(given, int | float | list | tuple) else given.tolist()
    ratios = [float(each) for each in (given if isinstance(given, list | tuple) else [given])]
    if not all(0 < each <= 1 for each in ratios):
        raise ValueError(f"ratio must be above 0 and at most 1, got {given}")
    seed = arrays.random_seed(x) if random_start else None
    return cast(ArrayT, operators_for(arrays).farthest(x, batch, ratios, seed))


def _check(name: str, points: Array, arrays: Arrays | None = None) -> Arrays:
    return check(name, points, (*FLOATS, *INTEGERS), arrays)


def _count(name: str, value: int) -> int:
    if (count := operator.index(value)) < 0:
        raise ValueError(f"{name} must be at least 0, got {count}")
    return min(count, 2**31)


def _search(
    x: Array, y: Array, batch_x: Array, batch_y: Array, most: int, r: Any, skips: bool, cosine: bool
) -> Array:
    arrays = _check("x", x)
    for name, batch in (("batch" if y is None else "batch_x", batch_x), ("batch_y", batch_y)):
        if batch is not None:
            check(name, batch, INTEGERS, arrays)
    if not (r := float(r)) >= 0:
        raise ValueError(f"r must be at least 0, got {r}")
    return operators_for(arrays).search(x, y, batch_x, batch_y, most, r, skips, bool(cosine))


def _directed(found: Array, flow: str) -> Array:
    if flow not in _FLOWS:
        raise ValueError(f"flow must be {' or '.join(_FLOWS)}, got {flow!r}")
    if flow == "target_to_source":
        return found
    return found.flip(0) if hasattr(found, "flip") else found[::-1].copy()
