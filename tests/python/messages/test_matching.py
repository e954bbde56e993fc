"""Messages that the tuned kernels already compute are handed to them."""

import copy
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from torch_geometric.utils import scatter, softmax

from helpers import randn, with_gradients
from message_checks import ATTR, EDGES, F64, X, assert_fused, assert_near, layer_with, pair_of
from rowfold._compiler import program
from rowfold._native import attention_calls


def heads(x):
    return x.view(-1, 2, 5)


def score(self, x):
    return (heads(x) * self.att).sum(-1)


def dot(a, b):
    return (heads(a) * heads(b)).sum(-1)


# Each logit, and the kernel's score that it should get.
LOGITS = {
    "GAT": (lambda s, i, j, e: F.leaky_relu(score(s, i) + score(s, j.sin()), 0.2), "gat"),
    "GAT, edges": (lambda s, i, j, e: F.leaky_relu(score(s, i) + e[:, :2] + j[:, :2]), "gat"),
    "GAT, no target": (lambda s, i, j, e: F.leaky_relu(e[:, :2] + j[:, :2], 0.1), "gat"),
    "GAT, another slope": (lambda s, i, j, e: F.leaky_relu(i[:, :2] + j[:, :2], 0.37), "gat"),
    "GATv2": (lambda s, i, j, e: score(s, F.leaky_relu(i + j, 0.2)), "gatv2"),
    "GATv2, other values": (lambda s, i, j, e: score(s, F.leaky_relu(i + j.sin(), 0.2)), "gat"),
    "dot": (lambda s, i, j, e: dot(i, j.cos()) / 7**0.5, "dot"),
    "dot, learnt scale": (lambda s, i, j, e: s.att[:, 0] * dot(j, i) / 3 + e[:, :2], "dot"),
    "over a dot": (lambda s, i, j, e: s.att[:, 0] / dot(j.exp(), i.exp()), "gat"),
    "dot, scaled by edges": (lambda s, i, j, e: dot(i, j) * e[:, :2], "gat"),
    "distance": (lambda s, i, j, e: -heads(i - j).square().sum(-1), "gat"),
}


def attending(logit, weigh=lambda weights, e: weights, normalize=softmax, **options):
    def message(self, x_i, x_j, e, index, size_i):
        weights = weigh(normalize(logit(self, x_i, x_j, e), index, None, size_i), e)
        return (weights.unsqueeze(-1) * heads(x_j)).flatten(1)

    return pair_of(layer_with(message, att=torch.nn.Parameter(randn(2, 5, seed=3)), **options))


def scores_of(layer):
    with mock.patch.object(attention_calls, "forward", wraps=attention_calls.forward) as kernel:
        layer(X, EDGES, ATTR)
    return [call.args[2].score for call in kernel.call_args_list]


@pytest.mark.parametrize("aggr", ["add", "mean"])
@pytest.mark.parametrize("name", LOGITS)
def test_attention(name, aggr, monkeypatch):
    logit, expected = LOGITS[name]
    ours, stock = attending(logit, aggr=aggr)
    assert_fused(ours, stock)
    # On a large graph, work on one end's rows always moves to the nodes, where the kernel wants it.
    monkeypatch.setattr(program, "_SMALL_GRAPH", 0)
    assert_fused(ours, stock)
    assert scores_of(ours) == [expected]


@pytest.mark.parametrize("name", ["GAT, edges", "GATv2", "dot, scaled by edges"])
def test_attention_compiles_and_has_second_derivatives(name):
    ours, stock = attending(LOGITS[name][0], lambda weights, e: e[:, 2:4] * weights * 3)
    compiled = torch.compile(copy.deepcopy(ours), fullgraph=True, backend="aot_eager", dynamic=True)
    expected = with_gradients(stock, X, EDGES, ATTR)
    assert_near(list(with_gradients(compiled, X, EDGES, ATTR)), list(expected))

    def second(layer):
        x = X.clone().requires_grad_()
        (grad,) = torch.autograd.grad(layer(x, EDGES, ATTR).square().sum(), x, create_graph=True)
        return torch.autograd.grad(grad.square().sum(), [x, layer.att], allow_unused=True)[0]

    assert_near(second(ours), second(stock))
    assert len(scores_of(ours)) == 1


def test_a_softmax_with_a_larger_epsilon_is_not_the_kernels():
    def damped(x, index, _, size):
        powers = (x - scatter(x.detach(), index, 0, size, "max")[index]).exp()
        return powers / (scatter(powers, index, 0, size) + 1e-3)[index]

    ours, stock = attending(LOGITS["dot"][0], normalize=damped)
    assert_fused(ours, stock)
    assert scores_of(ours) == []


@pytest.mark.parametrize("name", ["GAT", "GATv2", "dot, learnt scale"])
def test_attention_does_not_read_a_node_with_no_edges(name):
    x = X.clone()
    x[-2:] = torch.nan
    assert_fused(*attending(LOGITS[name][0]), x, EDGES, ATTR)


def test_dropout_on_the_weights_has_one_mask_for_both_passes():
    ours, _ = attending(lambda s, i, j, e: e[:, :2], lambda weights, e: F.dropout(weights, 0.3))
    x = torch.ones_like(X, dtype=F64, requires_grad=True)
    out = ours(x, EDGES, ATTR)
    out.sum().backward()
    assert_near(x.grad.sum(), out.sum().detach())
    assert out[:-2].std() > 0.05
    assert len(scores_of(ours)) == 1


def test_dot_products_of_the_two_ends():
    def message(self, x_i, x_j, e):
        return dot(x_i, x_j).sigmoid().repeat(1, 5) * e

    assert "edge_dot" in assert_fused(*pair_of(layer_with(message)))
