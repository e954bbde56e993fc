"""Pooling the nodes of each graph in a batch."""

from collections.abc import Callable
from typing import Any, cast

import torch
import torch_geometric.nn
from torch import Tensor

from rowfold._torch.derived_plans import membership_graph
from rowfold._torch.obstacles import kernel_obstacle
from rowfold._torch.retry import REFUSALS, retry_as_stock
from rowfold.nn._foreign import widened
from rowfold.ops.aggregation import aggregate

# A batch is new in every step. On a CPU, torch's scatter sums 800 x 64 values in half the time that
# planning and the kernel take, and 8,000 x 64 in more.
_LEAST_ELEMENTS = 1 << 17


def global_add_pool(x: Tensor, batch: Tensor | None, size: int | None = None) -> Tensor:
    """`torch_geometric.nn.global_add_pool`."""
    return _pool(torch_geometric.nn.global_add_pool, "sum", x, batch, size)


def global_mean_pool(x: Tensor, batch: Tensor | None, size: int | None = None) -> Tensor:
    """`torch_geometric.nn.global_mean_pool`."""
    return _pool(torch_geometric.nn.global_mean_pool, "mean", x, batch, size)


def global_max_pool(x: Tensor, batch: Tensor | None, size: int | None = None) -> Tensor:
    """`torch_geometric.nn.global_max_pool`. A tie gives the gradient to the first node."""
    return _pool(torch_geometric.nn.global_max_pool, "max", x, batch, size)


def _pool(
    stock: Callable[..., Tensor], reduce: str, x: Any, batch: Tensor | None, size: int | None
) -> Tensor:
    dense = isinstance(x, Tensor) and x.layout == torch.strided
    if batch is None or not dense or _is_small_sum(reduce, x) or kernel_obstacle(x):
        return stock(x, widened(batch), size)
    try:
        if size is None:
            size = int(batch.max()) + 1 if batch.numel() > 0 else 0
        graph = membership_graph(batch, size)
        out: Tensor = aggregate(graph, x.movedim(-2, 0) if x.dim() > 2 else x, reduce)
    except REFUSALS as error:
        return cast(Tensor, retry_as_stock(None, error, lambda: stock(x, widened(batch), size), x))
    return out.movedim(0, -2).contiguous() if x.dim() > 2 else out


def _is_small_sum(reduce: str, x: Tensor) -> bool:
    # Half types need the kernel's float32 sums, and a compiler would recompile at the threshold.
    if reduce == "max" or not x.is_cpu or x.element_size() < 4 or torch.compiler.is_compiling():
        return False
    return x.numel() < _LEAST_ELEMENTS


def _script_as_stock(ours: Callable[..., Tensor]) -> None:
    vars(ours)["__prepare_scriptable__"] = lambda: getattr(torch_geometric.nn, ours.__name__)


for _function in (global_add_pool, global_mean_pool, global_max_pool):
    _script_as_stock(_function)
