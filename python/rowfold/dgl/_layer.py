"""What every layer shares: choosing a path, checking the graph, and linear maps."""

from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

from rowfold._native.torch_operators import needs_grad
from rowfold._torch import dense
from rowfold._torch.obstacles import is_exactly, kernel_obstacle, note_path
from rowfold._torch.reordering import is_float16
from rowfold._torch.retry import REFUSALS, retry_as_stock, standing_for
from rowfold.dgl._errors import error
from rowfold.dgl._operands import check_rows
from rowfold.dgl._structure import Structure
from rowfold.graph import Graph

Features = Tensor | tuple[Tensor, Tensor]
Forward = TypeVar("Forward", bound=Callable[..., Any])

_ZERO_DEGREE = (
    "There are 0-in-degree nodes in the graph, whose output would hold no message. Add self-loops "
    "with dgl.add_self_loop(g) or Graph.with_self_loops(), or pass allow_zero_in_degree=True"
)


class Layer(torch.nn.Module):
    """A layer's attributes are DGL's, so assigning `__class__` turns either into the other."""

    fallback_reason: str | None = None
    """Why the last eager call took DGL's steps; None if it ran rowfold's fused kernels."""


def fused(method: Forward) -> Forward:
    """For a layer's `forward`: DGL's runs in its place where the kernels do not cover the call."""

    def forward(self: Layer, graph: Any, feat: Any, *args: Any, **kwargs: Any) -> Any:
        x, reason = feat[0] if isinstance(feat, tuple) else feat, None
        if not isinstance(graph, Graph) and isinstance(x, Tensor):
            dense_features = x.layout == torch.strided
            reason = kernel_obstacle(x, "DGL") if dense_features else "the features are sparse"
        note_path(self, reason)
        if isinstance(graph, Graph) or not hasattr(graph, "canonical_etypes"):
            return method(self, graph, feat, *args, **kwargs)  # DGL's code needs a DGLGraph.
        stock = partial(_stock_forward, self, graph, feat, *args, **kwargs)
        if reason is not None:
            return stock()
        try:
            return method(self, graph, feat, *args, **kwargs)
        except REFUSALS as refusal:
            return retry_as_stock(self, refusal, stock, x)

    return cast(Forward, standing_for(method, forward))


def _stock_forward(layer: Layer, *args: Any, **kwargs: Any) -> Any:
    """What DGL's class of the same name computes with this layer's parameters and options."""
    ours = next(cls for cls in type(layer).__mro__ if cls.__module__.startswith("rowfold.dgl"))
    twin: Any = object.__new__(getattr(import_module("dgl.nn.pytorch"), ours.__name__))
    twin.__dict__ = layer.__dict__
    return twin.forward(*args, **kwargs)


class DegreeCheckedLayer(Layer):
    """A layer that refuses a target with no edges, unless it is told otherwise."""

    _allow_zero_in_degree: bool

    def set_allow_zero_in_degree(self, set_value: bool) -> None:
        self._allow_zero_in_degree = set_value

    def _check_degrees(self, structure: Structure) -> None:
        if self._allow_zero_in_degree:
            return
        if torch.compiler.is_compiling():
            torch._assert_async(structure.degrees("v").all(), _ZERO_DEGREE)
        elif structure.has_empty_rows():
            raise error(_ZERO_DEGREE)


def pair(in_feats: int | tuple[int, int]) -> tuple[int, int]:
    return in_feats if isinstance(in_feats, tuple) else (in_feats, in_feats)


def ends(graph: Any, structure: Structure, feat: Features, drop: Any = None) -> Sequence[Tensor]:
    """The features of the sources and of the targets, each through `drop`.

    In a block the targets are the first sources. A rectangular `rowfold.Graph` counts as one.
    """
    given = feat if isinstance(feat, tuple) else (feat,)
    check_rows(structure, "feat", given[0], "u")
    dropped = list(given if drop is None else map(drop, given))
    if len(dropped) == 1:
        x, rows = dropped[0], structure.graph.num_dst
        is_block = rows < x.shape[0] and (isinstance(graph, Graph) or graph.is_block)
        dropped = list(dense.with_prefix(x, rows)) if is_block else [x, x]
    check_rows(structure, "feat", dropped[1], "v")
    return dropped


def is_plain(linear: torch.nn.Module) -> bool:
    return is_exactly(linear, torch.nn.Linear)


def project(x: Tensor, *linears: Any) -> Sequence[Tensor]:
    """Each of the modules `linears` applied to `x`."""
    if all(is_plain(linear) for linear in linears):
        return dense.project(x, [(linear.weight, linear.bias) for linear in linears])
    return [linear(x) for linear in linears]


def projects_first(graph: Graph, x: Tensor, narrows: bool, edge_weight: Tensor | None) -> bool:
    """Whether a linear map comes before the aggregation. DGL puts it there if it `narrows`.

    In a sampled block, projecting every source costs more than the narrower gather saves. But a
    weight for each feature ties the map to DGL's place, and so does the small range of float16.
    """
    commutes = edge_weight is None or edge_weight.ndim == 1 or edge_weight.shape[-1] == 1
    commutes = commutes and not needs_grad(edge_weight)  # Its gradient would save `x`.
    return narrows and not (commutes and not is_float16(x) and graph.num_src > 2 * graph.num_dst)
