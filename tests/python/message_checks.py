"""A layer around any message, and its comparison with the same layer as stock."""

import copy
import inspect
import itertools

import torch
import torch_geometric.nn as pyg

import rowfold as rf
from helpers import KernelCalls, assert_close, randn, with_gradients

F64 = torch.float64
NODES, EDGE_COUNT, WIDTH = 23, 150, 10
# The last two nodes have no edges.
EDGES = torch.randint(NODES - 2, (2, EDGE_COUNT), generator=torch.Generator().manual_seed(0))
X, ATTR = randn(NODES, WIDTH, dtype=F64), randn(EDGE_COUNT, WIDTH, dtype=F64, seed=1)
_numbers = itertools.count()


def layer_with(message, aggr="add", flow="source_to_target", **attributes):
    """Its message may take `x_i`, `x_j`, `e` and PyG's own names."""

    def forward(self, x, edge_index, e=None):
        return self.propagate(edge_index, x=x, e=e)

    message.__name__ = "message"  # PyG files a method's signature under this.
    body = {"forward": forward, "message": message, "__module__": __name__}
    layer = type(f"Layer{next(_numbers)}", (pyg.MessagePassing,), body)(aggr, flow=flow, node_dim=0)
    for name, value in attributes.items():
        setattr(layer, name, value)
    return layer.double()


def pair_of(stock):
    return rf.accelerate(copy.deepcopy(stock)), stock


def assert_near(actual, expected, note=""):
    assert_close(actual, expected, ulps=2**14, terms=1, note=note)


def assert_fused(ours, stock, *args):
    """Returns the names of the operators that ran."""
    args = args or (X, EDGES, ATTR)
    twin = copy.deepcopy(ours)
    assert_near(with_gradients(ours, *args), with_gradients(stock, *args))
    assert ours.fallback_reason is None
    with KernelCalls() as kernels:
        twin(*args)
    assert kernels.calls
    return [name for name, _ in kernels.calls]


def line_of(function, words):
    lines, first = inspect.getsourcelines(function)
    return first + next(i for i, line in enumerate(lines) if words in line)
