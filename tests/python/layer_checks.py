"""Comparing one of rowfold's layers with PyG's, on shared weights."""

import torch
import torch_geometric.nn
from torch_geometric.utils import add_self_loops, degree

import rowfold.nn
from helpers import KernelCalls, assert_close, randn, with_gradients

ATTENTION_LAYERS = ["GATConv", "GATv2Conv", "TransformerConv"]
LAYERS = ["GCNConv", "SAGEConv", *ATTENTION_LAYERS]


class Tutorial(torch_geometric.nn.MessagePassing):
    """GCN as most people first write it: the edges are a new tensor in every call."""

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.lin = torch.nn.Linear(8, 4)

    def forward(self, x, edge_index):
        edge_index, _ = add_self_loops(edge_index, num_nodes=x.size(0))
        scale = degree(edge_index[1], x.size(0), x.dtype).rsqrt()
        norm = scale[edge_index[0]] * scale[edge_index[1]]
        return self.propagate(edge_index, x=self.lin(x), norm=norm)

    def message(self, x_j, norm):
        return norm.view(-1, 1) * x_j


def share_weights(ours, stock, dtype=torch.float64):
    """Gives both layers the same random parameters, biases included, through a checkpoint."""
    ours, stock = ours.to(dtype), stock.to(dtype)
    with torch.no_grad():
        for seed, parameter in enumerate(stock.parameters(), 1000):
            parameter.copy_(randn(*parameter.shape, seed=seed) / 2)
    ours.load_state_dict(stock.state_dict())
    return ours, stock


def layer_pair(name, *args, dtype=torch.float64, **kwargs):
    """`(ours, stock)`: the two layers called `name`."""
    stock = getattr(torch_geometric.nn, name)(*args, **kwargs)
    return share_weights(getattr(rowfold.nn, name)(*args, **kwargs), stock, dtype)


def assert_same_layer(
    ours, stock, *args, stock_args=None, fallback=None, is_compiled=False, **kwargs
):
    """Both give the same outputs and gradients. Returns the kernels that `ours` ran.

    Ours must run its own kernels, or with `is_compiled` the compiler's; or, if `fallback` is given,
    no kernel at all, for a reason that contains those words.
    """
    expected = with_gradients(stock, *(args if stock_args is None else stock_args), **kwargs)
    # Every route through PyG's `propagate` begins here, and no layer takes it for an override.
    propagations = []
    check_input = ours._check_input
    ours._check_input = lambda *a, **k: propagations.append(1) or check_input(*a, **k)
    try:
        with KernelCalls() as kernels:
            actual = with_gradients(ours, *args, **kwargs)
    finally:
        del ours._check_input
    if fallback is None:
        assert ours.fallback_reason is None
        assert kernels.calls
        assert is_compiled or not propagations
    else:
        assert fallback in ours.fallback_reason
        assert not kernels.calls
        assert propagations
    # A layer chains several sums, each with an error of its own. Some gradients cancel to 0.
    assert_close(
        actual, expected, ulps=1024 if expected[-1].dtype == torch.float64 else 64, terms=1
    )
    return kernels.calls
