"""What is changed in PyG: the operators that it takes from other packages, and a few functions."""

import functools
from collections.abc import Callable
from typing import Any

import torch
import torch_geometric.nn
import torch_geometric.typing
import torch_geometric.utils
from torch import Tensor
from torch_geometric.nn.conv import edge_conv, gravnet_conv, x_conv
from torch_geometric.nn.models import node2vec
from torch_geometric.utils.num_nodes import maybe_num_nodes

from rowfold._native import sampling
from rowfold._native.torch_arrays import PLAIN, TORCH
from rowfold._native.torch_operators import is_transformed
from rowfold._patch import cluster, samplers
from rowfold._patch.counts import count
from rowfold._system.changes import Changes
from rowfold._torch.retry import REFUSALS, retry_as_stock
from rowfold.scatter._groups import Groups, is_for_kernel

Function = Callable[..., Any]

# A release of PyG has only some of these.
_FLAGS = (
    *("WITH_PYG_LIB", "WITH_EDGE_TIME_NEIGHBOR_SAMPLE", "WITH_WEIGHTED_NEIGHBOR_SAMPLE"),
    *("WITH_KNN", "WITH_RADIUS", "WITH_FPS", "WITH_NEAREST", "WITH_TORCH_CLUSTER"),
)
_REDUCTIONS = {"sum": "sum", "add": "sum", "mean": "mean"} | {
    prefix + name: name for name in ("min", "max") for prefix in ("", "a")
}


def install(changes: Changes) -> None:
    flags = vars(torch_geometric.typing)
    can_search = flags.get("WITH_KNN") or flags.get("WITH_TORCH_CLUSTER")
    for name in cluster.AS_IN_PYG:
        search = functools.partial(_search, name, bool(can_search))
        changes.redirect(getattr(torch_geometric.nn, name), search)
    for function in (_scatter, _softmax, _negative_sampling):
        changes.redirect(getattr(torch_geometric.utils, function.__name__[1:]), function)

    for namespace, name, ours in (
        (torch.ops.pyg, "neighbor_sample", samplers.neighbor_sample),
        (torch.ops.pyg, "hetero_neighbor_sample", samplers.hetero_neighbor_sample),
        (torch.ops.pyg, "random_walk", samplers.walks),
        (torch.ops.pyg, "knn", _knn_operator),
        (torch.ops.torch_cluster, "random_walk", samplers.walks_and_edges),
    ):
        stock = getattr(namespace, name, None)
        changes.set(namespace, name, ours if stock is None else _OnCpu(ours, stock))
    for module in (torch_geometric.typing, node2vec):
        for flag in vars(module).keys() & _FLAGS:
            changes.set(module, flag, True)
    for module, name in ((edge_conv, "knn"), (gravnet_conv, "knn"), (x_conv, "knn_graph")):
        if name in vars(module):  # Before 2.8, they are torch_cluster's, or None.
            changes.set(module, name, getattr(torch_geometric.nn, name))


class _OnCpu:
    """Takes the CPU's calls of an installed operator, which torch can still look into."""

    def __init__(self, ours: Function, stock: Function) -> None:
        self._ours, self._stock = ours, stock

    def __call__(self, first: Any, *rest: Any) -> Any:
        return (self._ours if getattr(first, "is_cpu", True) else self._stock)(first, *rest)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_stock"), name)


def _search(name: str, can_search: bool, stock: Function, x: Tensor, *rest: Any) -> Any:
    if can_search and not x.is_cpu:  # No GPU has shown rowfold's to be the faster.
        return stock(x, *rest)
    count(name)
    return cluster.AS_IN_PYG[name](x, *rest)


def _knn_operator(
    x: Tensor, y: Tensor, ptr_x: Any, ptr_y: Any, k: int, cosine: bool = False, num_workers: int = 1
) -> Tensor:
    count("knn")
    return cluster.knn(x, y, k, cluster.batch_of(ptr_x), cluster.batch_of(ptr_y), cosine)


def _is_plain(*tensors: object) -> bool:
    """A tracer, a compiler or a subclass is left with PyG's own steps, which it knows."""
    if torch.compiler.is_compiling() or is_transformed():
        return False
    return all(type(x) in PLAIN and x.layout == torch.strided for x in tensors)  # type: ignore[attr-defined]


def _by_kernel(
    stock: Callable[[], Tensor], src: Tensor, index: Any, dim: int, size: Any, reduce: str | None
) -> Any:
    fits = reduce and _is_plain(src, index) and -src.dim() <= dim < src.dim()
    if not (fits and index.shape == (src.shape[dim],) and is_for_kernel(src, dim, str(reduce))):
        return stock()
    try:
        out = Groups(src, index, dim, size).by_kernel(src, str(reduce))
    except REFUSALS as error:
        return retry_as_stock(None, error, stock, src)
    count("softmax" if reduce == "softmax" else "scatter")
    return out


def _scatter(
    stock: Function,
    src: Tensor,
    index: Tensor,
    dim: int,
    dim_size: int | None,
    reduce: str,
) -> Any:
    as_stock = functools.partial(stock, src, index, dim, dim_size, reduce)
    return _by_kernel(as_stock, src, index, dim, dim_size, _REDUCTIONS.get(reduce))


def _softmax(
    stock: Function,
    src: Tensor,
    index: Tensor | None,
    ptr: Tensor | None,
    num_nodes: int | None,
    dim: int,
) -> Any:
    as_stock = functools.partial(stock, src, index, ptr, num_nodes, dim)
    return _by_kernel(as_stock, src, index, dim, num_nodes, "softmax" if ptr is None else None)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _negative_sampling(
    stock: Function,
    edge_index: Tensor,
    num_nodes: Any,
    num_neg_samples: float | None,
    method: str,
    force_undirected: bool,
) -> Tensor:
    if method not in ("sparse", "dense"):
        raise ValueError(f"method must be sparse or dense, got {method!r}")
    count("negative_sampling")
    if isinstance(num_nodes, tuple | list):
        sizes, pairs = [*map(int, num_nodes)], sampling.BIPARTITE
    else:
        sizes = [int(maybe_num_nodes(edge_index, num_nodes))] * 2
        pairs = sampling.UNDIRECTED if force_undirected else sampling.DIRECTED
    wanted = edge_index.size(1) if num_neg_samples is None else num_neg_samples
    wanted = int(wanted * edge_index.size(1) if isinstance(wanted, float) else wanted)
    wanted = wanted // 2 if pairs == sampling.UNDIRECTED else wanted
    edges = TORCH.flat_in(edge_index.cpu().long())
    seed = samplers.draw_seed()
    found = sampling.sample_non_edges(edges, sizes, pairs, wanted, seed, TORCH.context())
    out = torch.from_numpy(found).to(edge_index.device)
    return torch.cat([out, out.flip(0)], 1) if pairs == sampling.UNDIRECTED else out
