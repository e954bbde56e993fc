"""A row times a matrix that its edge's type picks from a table."""

import copy

import pytest
import torch
import torch_geometric.nn as pyg
from torch import nn

from helpers import raises, randn, with_gradients
from message_checks import EDGE_COUNT, EDGES, F64, NODES, assert_near, layer_with, pair_of
from rowfold._compiler import program
from rowfold.nn._passing import description_of

X = randn(NODES, 16, dtype=F64)
TYPES = torch.arange(EDGE_COUNT) * 7 % 4  # The table's last type has no edge.
# Each is given the table of [5, 16, 24], the two ends' rows and the types.
MESSAGES = {
    "on the right": lambda w, i, j, t: torch.bmm(j.unsqueeze(1), w[t]).squeeze(1),
    "on the left": lambda w, i, j, t: (w.view(5, 24, 16)[t] @ j.unsqueeze(2)).squeeze(2),
    "of the target": lambda w, i, j, t: torch.einsum("ek,ekm->em", i, w[t]) * j[:, :1],
    "of the nodes' work": lambda w, i, j, t: torch.einsum("ek,ekm->em", j.tanh(), w[t]),
    "of the edges' work": lambda w, i, j, t: torch.einsum("ek,ekm->em", i * j, w[t]).tanh(),
    "in blocks": lambda w, i, j, t: (j.view(-1, 2, 1, 8) @ w.view(5, 2, 8, 24)[t]).flatten(1),
    "written out": lambda w, i, j, t: (w[t] * j.unsqueeze(2)).sum(1),
    "by a function": lambda w, i, j, t: (j[:, None] @ torch.index_select(w, 0, t))[:, 0],
}


def typed(name, **options):
    def message(self, x_i, x_j, e):
        return MESSAGES[name](self.w, x_i, x_j, e)

    return pair_of(layer_with(message, w=nn.Parameter(randn(5, 16, 24, seed=2) / 4), **options))


def assert_by_type(ours, stock, *args):
    assert_near(with_gradients(ours, *args), with_gradients(stock, *args))
    assert ours.fallback_reason is None
    assert "the kernel for products by type" in description_of(ours)


@pytest.mark.parametrize("small_graph", [0, 10**6])
@pytest.mark.parametrize("flow", ["source_to_target", "target_to_source"])
@pytest.mark.parametrize("name", MESSAGES)
def test_each_form(name, flow, small_graph, monkeypatch):
    monkeypatch.setattr(program, "_SMALL_GRAPH", small_graph)
    assert_by_type(*typed(name, flow=flow), X, EDGES, TYPES.int())


@pytest.mark.parametrize("options", [{}, {"num_bases": 2}, {"num_blocks": 2}], ids=str)
@pytest.mark.parametrize("dtype", [torch.float32, F64], ids=str)
def test_relational_attention(options, dtype):
    ours, stock = pair_of(pyg.RGATConv(16, 12, 5, heads=2, **options).to(dtype))
    assert_by_type(ours, stock, X.to(dtype), EDGES, TYPES)


@pytest.mark.parametrize("name", ["on the left", "of the edges' work"])
def test_second_derivatives_and_compiling(name):
    ours, stock = typed(name)
    compiled = torch.compile(copy.deepcopy(ours), fullgraph=True, backend="aot_eager")
    expected = with_gradients(stock, X, EDGES, TYPES)
    assert_near(list(with_gradients(compiled, X, EDGES, TYPES)), list(expected))

    def second(layer):
        x = X.clone().requires_grad_()
        (grad,) = torch.autograd.grad(layer(x, EDGES, TYPES).square().sum(), x, create_graph=True)
        return torch.autograd.grad(grad.square().sum(), [x, layer.w])

    assert_near(second(ours), second(stock))


def test_what_no_edge_reads_may_hold_anything():
    ours, stock = typed("of the nodes' work")
    ours.w.data[4] = stock.w.data[4] = torch.nan
    assert_by_type(ours, stock, X.index_fill(0, torch.tensor(NODES - 1), torch.nan), EDGES, TYPES)
    assert not ours(X, EDGES, TYPES).isnan().any()


@pytest.mark.parametrize("nodes", [0, NODES])
@pytest.mark.parametrize("name", ["on the right", "of the edges' work"])
def test_no_edges(name, nodes):
    ours, stock = typed(name)
    args = X[:nodes], EDGES[:, :0], TYPES[:0]
    assert_near(with_gradients(ours, *args), with_gradients(stock, *args))


@pytest.mark.parametrize("bad", [-1, 5])
def test_a_bad_type_is_named(bad):
    ours, _ = typed("by a function")
    with raises(IndexError, f"edge 3 has the index {bad}, but the table has 5 rows"):
        ours(X, EDGES, TYPES.index_fill(0, torch.tensor(3), bad))
