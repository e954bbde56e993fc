"""Pooling the nodes of each graph in a batch."""

from collections.abc import Callable
from typing import Any, cast

import torch
import torch_geometric.nn
from torch import Tensor

from rowfold._torch.derived_plans import membership_graph
from rowfold._torch.retry import REFUSALS, retry_as_stock
from rowfold.nn._foreign import widened
from rowfold.ops.aggregation import aggregate
from rowfold.scatter._groups import is_for_kernel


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
    dim = max(x.dim() - 2, 0) if dense else 0
    if batch is None or not dense or x.dim() == 0 or not is_for_kernel(x, dim, reduce):
        return stock(x, widened(batch), size)
    try:
        if size is None:
            size = int(batch.max()) + 1 if batch.numel() > 0 else 0
        graph = membership_graph(batch, size)
        out: Tensor = aggregate(graph, x.movedim(dim, 0) if dim else x, reduce)
    except REFUSALS as error:
        return cast(Tensor, retry_as_stock(None, error, lambda: stock(x, widened(batch), size), x))
    return out.movedim(0, dim).contiguous() if dim else out


def _script_as_stock(ours: Callable[..., Tensor]) -> None:
    vars(ours)["__prepare_scriptable__"] = lambda: getattr(torch_geometric.nn, ours.__name__)


for _function in (global_add_pool, global_mean_pool, global_max_pool):
    _script_as_stock(_function)
