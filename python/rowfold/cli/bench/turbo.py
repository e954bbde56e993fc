"""Turbo-GNN as a peer, where it is installed. It has functions but no layers, and needs a GPU."""

import functools
import importlib
import importlib.util
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch_geometric.utils import add_remaining_self_loops, is_undirected

from rowfold.cli.bench.device import Device
from rowfold.cli.bench.timing import Timer

NAME = "Turbo-GNN"
LAYERS = ("GATv2Conv", "TransformerConv")

Kernel = Callable[..., Tensor]

# The values to try for each setting, starting with its default.
_QUANTILES = (0.99, 0.9, 0.999)
_EXTREMUM_CHOICES = {
    "warps_per_block": (8, 1, 2, 4),
    "edges_per_block_heavy_nodes": (128, 512, 2048),
    "use_2d_kernel": (False, True),
}
_ATTENTION_CHOICES = {
    f"{direction}_{rows}_warps": warps
    for direction in ("forward", "backward")
    for rows, warps in (("light", (1, 2, 4)), ("heavy", (8, 16, 32)))
}


def runs_on(device: Device) -> bool:
    if device.is_cpu or importlib.util.find_spec("turbo_gnn") is None:
        return False
    try:
        _library()
    except (ImportError, OSError) as error:  # Each of its wheels suits one release of torch.
        warnings.warn(f"{NAME} is left out, since it did not load: {error}", stacklevel=1)
        return False
    return True


def _library() -> Any:
    return importlib.import_module("turbo_gnn")


def extremum(edge_index: Tensor, reduce: str, x: Tensor) -> Kernel:
    """A function of `x`, tuned on this one. The next two are likewise of their tensors."""
    run = functools.partial(_library().reduction_aggr, reduce=reduce)
    return _tuned(run, edge_index, [x], _EXTREMUM_CHOICES)


def gatv2(edge_index: Tensor, x_src: Tensor, x_dst: Tensor, att: Tensor) -> Kernel:
    def run(graph: Any, x_src: Tensor, x_dst: Tensor, att: Tensor, **settings: Any) -> Any:
        return _library().gatv2_aggr(graph, x_dst, x_src, att, **settings).view_as(x_src)

    return _tuned(run, edge_index, [x_src, x_dst, att], _ATTENTION_CHOICES)


def dot_attention(edge_index: Tensor, query: Tensor, key: Tensor, value: Tensor) -> Kernel:
    def run(graph: Any, query: Tensor, key: Tensor, value: Tensor, **settings: Any) -> Any:
        # Its Q belongs to the source, and its K to the target.
        attend, scale = _library().graph_transformer_aggr, key.shape[2] ** -0.5
        return attend(graph, value, key, query, value, scale, **settings)

    return _tuned(run, edge_index, [query, key, value], _ATTENTION_CHOICES)


def _tuned(
    run: Kernel, edge_index: Tensor, inputs: Sequence[Tensor], choices: Mapping[str, Sequence[Any]]
) -> Kernel:
    """The fastest settings for both passes, found one at a time. Its own tuner times only one."""
    nodes, leaves = len(inputs[0]), [x.detach().requires_grad_() for x in inputs]
    from_edge_list = _library().AdjacencyForwardBackwardWithNodeBuckets.from_edge_list
    plan = functools.cache(functools.partial(from_edge_list, edge_index, nodes))

    def kernel_of(quantile: float, is_directed: bool, **settings: Any) -> Kernel:
        return functools.partial(run, plan(quantile, torch.int32, is_directed), **settings)

    def seconds(settings: Mapping[str, Any]) -> float:
        kernel, grad = kernel_of(**settings), leaves[0].detach()
        timer = Timer(
            lambda: torch.autograd.grad(kernel(*leaves), leaves, grad),
            Device(str(edge_index.device)).synchronize,
        )
        for _ in range(3):
            timer.warm_up()
        return timer.estimate

    # Its kernels for symmetric graphs have no path for hubs, so the others may be faster.
    directions = (True, False) if is_undirected(edge_index, num_nodes=nodes) else (True,)
    choices = {"quantile": _QUANTILES, **choices, "is_directed": directions}
    best: dict[str, Any] = {name: values[0] for name, values in choices.items()}
    least = math.inf
    for change in [{}, *({name: v} for name, values in choices.items() for v in values[1:])]:
        if (taken := seconds(best | change)) < least:
            best, least = best | change, taken
    return kernel_of(**best)


def take_over(layer: Any, edge_index: Tensor, x: Tensor) -> None:
    """Make one of PyG's `LAYERS` attend with Turbo-GNN, always over these edges."""
    is_gatv2 = type(layer).__name__ == "GATv2Conv"

    def operands(x: Tensor) -> list[Tensor]:
        names = ("l", "r") if is_gatv2 else ("query", "key", "value")
        rows = [getattr(layer, f"lin_{name}")(x).view(len(x), layer.heads, -1) for name in names]
        return [*rows, layer.att[0]] if is_gatv2 else rows

    if is_gatv2:
        attend = gatv2(add_remaining_self_loops(edge_index, num_nodes=len(x))[0], *operands(x))
    else:
        attend = dot_attention(edge_index, *operands(x))
    layer.forward = lambda x, _: (
        attend(*operands(x)).flatten(1) + (layer.bias if is_gatv2 else layer.lin_skip(x))
    )
