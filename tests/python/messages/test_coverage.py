"""PyG's layers, its aggregations and published layers run fused, with stock's results."""

import copy

import published_layers
import pytest
import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
from published_layers import mlp
from torch import nn
from torch_geometric.utils import scatter, softmax

import pyg_zoo
import rowfold as rf
from helpers import randn, with_gradients
from message_checks import (
    ATTR,
    EDGE_COUNT,
    EDGES,
    F64,
    NODES,
    WIDTH,
    X,
    assert_fused,
    assert_near,
    layer_with,
    pair_of,
)

KINDS = torch.arange(EDGE_COUNT) % 3
NOT_FUSED = {"FastRGCNConv", "MeshCNNConv"}


@pytest.mark.parametrize("name", pyg_zoo.NAMES)
def test_each_of_pygs_layers(name):
    ours, stock = (layer.eval() for layer in pyg_zoo.pair(name))
    given = pyg_zoo.arguments(name, EDGES[:, :100], NODES, 100)
    assert_near(pyg_zoo.results(ours, given), pyg_zoo.results(stock, given))
    assert rf.report(ours)[0].path == ("stock" if name in NOT_FUSED else "fast")


OPTIONS = {
    "EdgeConv, BatchNorm": (lambda: pyg.EdgeConv(pyg.MLP([2 * WIDTH, 20, 20, 7])), ()),
    "EdgeConv, graph norm": (lambda: pyg.EdgeConv(pyg.MLP([20, 9, 7], norm="layer_norm")), ()),
    "EdgeConv, backwards": (lambda: pyg.EdgeConv(mlp(20, 9, 7), flow="target_to_source"), ()),
    "ResGated": (lambda: pyg.ResGatedGraphConv(WIDTH, 7, edge_dim=WIDTH), (ATTR,)),
    "GEN": (lambda: pyg.GENConv(WIDTH, WIDTH, learn_t=True, edge_dim=WIDTH), (ATTR,)),
    "NNConv": (lambda: pyg.NNConv(WIDTH, 7, mlp(WIDTH, 9, 7 * WIDTH), "mean"), (ATTR,)),
    "GMM": (lambda: pyg.GMMConv(WIDTH, 7, 3, 2, True), (ATTR[:, :3],)),
    "FeaSt": (lambda: pyg.FeaStConv(WIDTH, 7, 3), ()),
    "RGAT": (lambda: pyg.RGATConv(WIDTH, 6, 3, heads=2, edge_dim=WIDTH), (KINDS, ATTR)),
    "RGAT, blocks": (lambda: pyg.RGATConv(WIDTH, 6, 3, num_blocks=2, mod="scaled"), (KINDS,)),
    "General": (lambda: pyg.GeneralConv(WIDTH, 6, WIDTH, attention=True, heads=2), (ATTR,)),
    "EG": (lambda: pyg.EGConv(WIDTH, 16, ["symnorm", "max", "std"], 2, 2), ()),
    "PNA": (lambda: pyg.PNAConv(WIDTH, 6, ["max", "std"], ["linear"], KINDS, None, 2, 2), ()),
}


@pytest.mark.parametrize("name", OPTIONS)
def test_their_other_options(name, backend):
    make, others = OPTIONS[name]
    ours, stock = pair_of(make().double())
    assert_fused(ours, stock, X, EDGES, *others)
    assert_near(ours.state_dict(), stock.state_dict())


@pytest.mark.parametrize("cls", published_layers.LAYERS)
@pytest.mark.parametrize("width", [5, 24])
def test_published_layers(cls, width):
    third = published_layers.third_argument(cls, NODES, EDGE_COUNT, width)
    third = third.double() if third.is_floating_point() else third
    calls = assert_fused(
        *pair_of(cls(width).double()), randn(NODES, width, dtype=F64), EDGES, third
    )
    has_edge_result = cls in (published_layers.GatedGcn, published_layers.MeshGraphNet)
    assert calls.count("sweep") == 1 + has_edge_result


FOLDS = [
    *("sum", "mean", "max", "min", "mul", "var", "std", "softmax", "variance_preserving"),
    ["mean", "max", "std", "softmax"],
    pyg.SoftmaxAggregation(0.7, learn=True, channels=WIDTH),
    pyg.SoftmaxAggregation(0.7, semi_grad=True),
    pyg.PowerMeanAggregation(1.5, learn=True),
    pyg.AttentionalAggregation(nn.Linear(WIDTH, 1), nn.Linear(WIDTH, 3)),
    pyg.DegreeScalerAggregation(["min", "var"], ["attenuation"], KINDS),
]


@pytest.mark.parametrize("aggr", FOLDS, ids=lambda aggr: str(aggr)[:24])
@pytest.mark.parametrize("flow", ["source_to_target", "target_to_source"])
def test_every_fold_on_a_bipartite_graph(aggr, flow):
    stock = layer_with(lambda self, x_i, x_j, e: (x_i * x_j + e).tanh(), copy.deepcopy(aggr), flow)
    assert_fused(*pair_of(stock), (X, randn(NODES + 4, WIDTH, dtype=F64, seed=3)), EDGES, ATTR)


def test_a_product_with_zeros_has_torchs_gradient():
    e = ATTR.where(ATTR.abs() > 0.15, 0)
    assert_fused(*pair_of(layer_with(lambda self, x_i, e: e + 0 * x_i, "mul")), X, EDGES, e)


def _to_sources(self, x_j, e, edge_index_j, size_j):
    return x_j * scatter(e, edge_index_j, 0, size_j)[edge_index_j]


def _into_zeros(self, x_j, e, index, size_i):
    sums = torch.zeros(size_i, WIDTH, dtype=F64)
    sums.index_add_(0, index, e * x_j)
    return sums[index] * e


def _with_ends(self, x_j, e, edge_index):
    row, col = edge_index
    return x_j * self.table[row] * self.table[col] + e * (row < col).unsqueeze(1)


MESSAGES = {
    "sums by source": _to_sources,
    "sums into a real tensor": _into_zeros,
    "the edge list": _with_ends,
    "softmax of unknown size": lambda self, x_j, e, index: softmax(e, index) * x_j,
    "centred over edges": lambda self, x_j, e: (x_j * e - e.mean(0)) / e.std(),
    "normalized": lambda self, x_i, x_j: (
        F.normalize(x_i + x_j) * F.cosine_similarity(x_i, x_j)[:, None]
    ),
    "einsum": lambda self, x_i, x_j: torch.einsum(
        "ehd,ehd->eh", x_i.view(-1, 2, 5), x_j.view(-1, 2, 5)
    ),
    "glu and chunks": lambda self, x_j, e: F.glu(x_j + e) * e.chunk(2, -1)[1],
    "largest channel": lambda self, x_j, e: (x_j + e).max(dim=1, keepdim=True).values * e,
    "in place": lambda self, x_i, x_j: (x_j.mul_(2) + x_i).view(-1, 2, 5).relu_(),
    "columns": lambda self, x_j, e: x_j[:, [0, -1, 3]] * e.view(-1, 2, 5)[..., [4, 1, 0]].sum(1),
    "masks": lambda self, x_j, e: x_j * (e > 1).any(1, True) + e * (e > -1).all(1)[:, None],
    "negative ids": lambda self, x_j, index: x_j * self.table[index % 3 - 2],
    "no gradient": lambda self, x_j, e: torch.no_grad()(torch.sigmoid)(e) * x_j,
    "a real tensor of the edges": lambda self, x_j: x_j * ATTR + ATTR[:, :1],
}


@pytest.mark.parametrize("name", MESSAGES)
def test_ways_of_writing_a_message(name):
    assert_fused(*pair_of(layer_with(MESSAGES[name], table=nn.Parameter(X.cos()))))


@pytest.mark.parametrize(
    "activation",
    [
        *(nn.ReLU6(), nn.LeakyReLU(0.3), nn.PReLU(), nn.PReLU(WIDTH), nn.ELU(0.7), nn.SELU()),
        *(nn.CELU(0.5), nn.GELU(), nn.GELU("tanh"), nn.SiLU(), nn.Mish(), nn.Softplus(3, 2)),
        *(nn.Softsign(), nn.Hardtanh(), nn.Hardswish(), nn.LogSigmoid()),
        *(nn.Tanhshrink(), nn.Threshold(0.1, 7), nn.Softmax(1), nn.LogSoftmax(1)),
        *(nn.LayerNorm(WIDTH), nn.RMSNorm(WIDTH), nn.BatchNorm1d(WIDTH).eval()),
    ],
    ids=lambda module: type(module).__name__,
)
def test_activations_and_norms(activation):
    stock = layer_with(lambda self, x_j, e: self.act(3 * x_j * e), act=activation)
    assert_fused(*pair_of(stock), X.where(X.abs() > 0.2, 0), EDGES, ATTR)


@pytest.mark.parametrize(
    "function",
    [torch.tan, torch.lgamma, lambda x: x.cumsum(1), lambda x: x.half().double()],
    ids=["tan", "lgamma", "cumsum", "rounding"],
)
def test_what_the_interpreter_lacks_runs_on_slabs(function, capsys):
    ours, stock = pair_of(layer_with(lambda self, x_j, e: function(x_j * e) * e, "max"))
    actual, expected = (with_gradients(layer, X, EDGES, ATTR) for layer in (ours, stock))
    # Torch rounds the gradient of a cast too.
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-2)
    assert_near(actual[0], expected[0])
    rf.report(ours, details=True)
    assert "fused on slabs" in capsys.readouterr().out


def test_features_with_a_batch_before_the_nodes():
    stock = layer_with(
        lambda self, x_i, x_j: self.mlp(torch.cat([x_i, x_j], -1)), mlp=mlp(20, 9, 4)
    )
    stock.node_dim = -2
    assert_fused(*pair_of(stock), torch.stack([X, X.sin(), X.cos()]), EDGES)


@pytest.mark.parametrize("edges", [0, 1, 2, WIDTH, 20, NODES])
def test_a_number_of_edges_that_is_also_another_size(edges):
    stock = layer_with(
        lambda self, x_i, x_j, e: self.mlp(torch.cat([x_i, x_j], 1)) * self.scale * e,
        mlp=mlp(20, 20, WIDTH),
        scale=nn.Parameter(X[0].clone()),
    )
    assert_fused(*pair_of(stock), X, EDGES[:, :edges], ATTR[:edges])
