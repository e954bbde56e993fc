"""Searches among points as operators."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from rowfold._native import device_points, points
from rowfold._native.torch_arrays import TORCH, missing_backend
from rowfold._native.torch_operators import register, untraced
from rowfold._torch.library import edge_count


def search(x: Tensor, y: Tensor | None, *rest: Any) -> Tensor:
    found: Tensor = _search(x.detach(), None if y is None else y.detach(), *rest)
    return found


def farthest(x: Tensor, *rest: Any) -> Tensor:
    chosen: Tensor = _farthest(x.detach(), *rest)
    return chosen


def _on_host(x: Any) -> Any:
    if not isinstance(x, Tensor):
        return x
    x = x.float() if x.dtype == torch.bfloat16 else x
    return np.from_dlpack(TORCH.contiguous(x.cpu()))  # Unlike .numpy(), it leaves x resizable.


def _run(on_host: Any, on_device: Any) -> Any:
    def run(x: Tensor, *rest: Any) -> Any:
        if (
            missing_backend(x.device.type) is None
            and (arrays := TORCH.for_device_of(x)) is not TORCH
        ):
            moved = (each.to(x.device) if isinstance(each, Tensor) else each for each in rest)
            return on_device(x, *moved, arrays)
        return torch.from_numpy(on_host(*map(_on_host, (x, *rest)), TORCH.context())).to(x.device)

    return untraced(run)


_search = register(
    "search(Tensor x, Tensor? y, Tensor? batch_x, Tensor? batch_y, int most, float radius, "
    "bool skips_self, bool cosine) -> Tensor",
    _run(points.search, device_points.search),
    lambda x, *_: x.new_empty(2, edge_count(), dtype=torch.int64),
)
_farthest = register(
    "farthest(Tensor x, Tensor? batch, float[] ratios, Tensor? seed) -> Tensor",
    _run(points.farthest, device_points.farthest),
    lambda x, *_: x.new_empty(edge_count(), dtype=torch.int64),
)
