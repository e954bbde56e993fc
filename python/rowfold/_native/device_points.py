"""Searches among points on a GPU. They take the arguments of their namesakes in `points`."""

import functools
from collections.abc import Sequence

import torch
from torch import Tensor

from rowfold import _core
from rowfold._native import points
from rowfold._native.torch_arrays import TorchArrays


def search(
    x: Tensor,
    y: Tensor | None,
    batch_x: Tensor | None,
    batch_y: Tensor | None,
    most: int,
    radius: float,
    skips_self: bool,
    cosine: bool,
    arrays: TorchArrays,
) -> Tensor:
    coordinates, starts = points.clouds(torch, x, y, batch_x, batch_y, cosine)
    held = [
        part
        for rows, bounds in zip(coordinates, starts, strict=True)
        for part in (rows.T.contiguous(), torch.tensor(bounds, device=x.device))
    ]
    queries = len(coordinates[1])
    places = arrays.empty((queries + 1,), "int64").zero_()

    def run(found: Tensor | None, distances: Tensor | None) -> None:
        options = min(most, len(x)), radius, skips_self
        written = map(arrays.out, (places, found, distances))
        _core.search_on_device(*map(arrays.flat_in, held), *options, *written, arrays.context())

    run(None, None)
    edges = int(places.cumsum_(0)[-1])
    result = arrays.empty((2, edges), "int64")
    if edges > 0:
        run(result[1], arrays.empty((edges,), arrays.dtype(held[0])))
        result[0] = torch.repeat_interleave(places.diff(), output_size=edges)
    return result


def farthest(
    x: Tensor,
    batch: Tensor | None,
    ratios: Sequence[float],
    seed: Tensor | None,
    arrays: TorchArrays,
) -> Tensor:
    coordinates, *listed = points.samples(torch, x, batch, ratios, seed)
    chosen = arrays.empty((int(listed[1][-1]),), "int64")
    starts, places, firsts = map(functools.partial(torch.tensor, device=x.device), listed)
    chosen[places[:-1]] = firsts
    columns, clouds, samples = map(arrays.flat_in, (coordinates.T, starts, places))
    _core.farthest_on_device(columns, clouds, samples, arrays.out(chosen), arrays.context())
    return chosen
