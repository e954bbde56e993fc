"""The functions of torch_cluster, where their signatures are not PyG's."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from rowfold._patch import samplers
from rowfold.ops import neighbors
from rowfold.ops.neighbors import knn, knn_graph, radius, radius_graph

__all__ = ["fps", "knn", "knn_graph", "nearest", "radius", "radius_graph", "random_walk"]


def batch_of(ptr: Any) -> Tensor | None:
    return None if ptr is None else torch.repeat_interleave(torch.as_tensor(ptr).diff())


def fps(
    src: Tensor,
    batch: Tensor | None = None,
    ratio: float | None = None,
    random_start: bool = True,
    batch_size: int | None = None,
    ptr: Any = None,
) -> Tensor:
    batch = batch if ptr is None else batch_of(ptr)
    return neighbors.fps(src, batch, 0.5 if ratio is None else ratio, random_start)


def nearest(
    x: Tensor, y: Tensor, batch_x: Tensor | None = None, batch_y: Tensor | None = None
) -> Tensor:
    """For each row of `x`, the nearest row of `y`."""
    found = knn(y, x, 1, batch_y, batch_x)[1]
    if found.shape[0] != x.shape[0]:
        raise ValueError("y must have a point in each cloud of x, got a cloud with none")
    return found


def random_walk(
    row: Tensor,
    col: Tensor,
    start: Tensor,
    walk_length: int,
    p: float = 1,
    q: float = 1,
    coalesced: bool = True,
    num_nodes: int | None = None,
    return_edge_indices: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """Edges are numbered as they stand once sorted, which `coalesced=False` says that they are."""
    if num_nodes is None:
        num_nodes = max(int(ids.max()) + 1 if len(ids) else 0 for ids in (row, col, start))
    col = col[(row.long() * num_nodes + col).argsort()] if coalesced else col
    rowptr = torch.nn.functional.pad(row.bincount(minlength=num_nodes).cumsum(0), (1, 0))
    nodes, edges = samplers.walks_and_edges(rowptr, col, start, walk_length, p, q)
    return (nodes, edges) if return_edge_indices else nodes


AS_IN_PYG: dict[str, Callable[..., Any]] = {
    each.__name__: each for each in (knn, knn_graph, radius, radius_graph, neighbors.fps, nearest)
}
