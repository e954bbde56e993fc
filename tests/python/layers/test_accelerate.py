"""`accelerate`, `restore` and `report` on whole models, and on layers that users write."""

import copy
import pickle
import re
import warnings

import pytest
import torch
import torch_geometric
import torch_geometric.nn as pyg
from torch_geometric.explain.algorithm.utils import clear_masks, set_masks
from torch_geometric.utils import softmax

import rowfold as rf
from graph_cases import CASES, SMALL
from helpers import KernelCalls, assert_close, assert_equal, raises, randn, with_gradients
from layer_checks import Tutorial, assert_same_layer, share_weights
from layer_table import F64, REQUIRED

CASE = CASES["power law"]
NODES, EDGES = CASE.num_src, CASE.edge_index
X = randn(NODES, 8, dtype=F64)
PNA = {key: REQUIRED["PNAConv"][key] for key in ("aggregators", "scalers", "deg")}
X_DICT = {"a": randn(5, 8, dtype=F64), "b": randn(4, 3, dtype=F64, seed=1)}
EDGE_DICT = {
    ("a", "to", "b"): SMALL.edge_index,
    ("b", "to", "a"): SMALL.edge_index.flip(0),
    ("a", "to", "a"): SMALL.edge_index,
}
METADATA = list(X_DICT), list(EDGE_DICT)


def sequential():
    layers = [(pyg.GCNConv(8, 4), "x, edge_index -> x"), torch.nn.ReLU(inplace=True)]
    return pyg.Sequential("x, edge_index", [*layers, (pyg.TAGConv(4, 3), "x, edge_index -> x")])


def hetero_conv():
    convs = pyg.SAGEConv((8, 3), 4), pyg.GATConv((3, 8), 4, add_self_loops=False), pyg.GCNConv(8, 4)
    return pyg.HeteroConv(dict(zip(EDGE_DICT, convs, strict=True)))


def lazy(model, *args):
    model.double()(*args)
    return model


MODELS = {
    "GCN": (lambda: pyg.GCN(8, 6, 3, 4, norm="batch_norm", jk="cat"), X, EDGES),
    "GraphSAGE": (lambda: pyg.GraphSAGE(8, 6, 2, 4, aggr="max", act="tanh"), X, EDGES),
    "GIN": (lambda: pyg.GIN(8, 6, 2, 4, norm="layer_norm"), X, EDGES),
    "GAT": (lambda: pyg.GAT(8, 6, 2, 4, heads=2), X, EDGES),
    "GATv2": (lambda: pyg.GAT(8, 6, 2, 4, heads=2, v2=True), X, EDGES),
    "PNA": (lambda: pyg.PNA(8, 6, 2, 4, act="tanh", **PNA), X, EDGES),
    "LightGCN": (lambda: pyg.LightGCN(NODES, 4, 3), EDGES),
    "GPSConv": (lambda: pyg.GPSConv(8, pyg.GINConv(pyg.MLP([8, 8])), heads=2), X, EDGES),
    "Sequential": (sequential, X, EDGES),
    "HeteroConv": (hetero_conv, X_DICT, EDGE_DICT),
    "to_hetero": (
        lambda: lazy(pyg.to_hetero(pyg.GraphSAGE(-1, 6, 2), METADATA), X_DICT, EDGE_DICT),
        X_DICT,
        EDGE_DICT,
    ),
}


# PyG 2.6 traces with a private name that later releases of torch have dropped.
needs_to_hetero = pytest.mark.skipif(
    torch_geometric.__version__.startswith("2.6."), reason="PyG 2.6's to_hetero fails on this torch"
)


def assert_all_fast(model):
    assert {row.path for row in rf.report(model)} == {"fast"}


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[needs_to_hetero] if n == "to_hetero" else []) for n in MODELS]
)
def test_a_model_is_accelerated_and_restored(name):
    make, *args = MODELS[name]
    model, stock = share_weights(make(), make())
    expected, classes = with_gradients(stock, *args), [type(m) for m in model.modules()]
    text, parameters = repr(model), list(model.parameters())

    assert rf.accelerate(model) is model
    assert_close(with_gradients(model, *args), expected, ulps=2**16, terms=1)
    assert_all_fast(model)
    assert repr(model) == text
    assert all(a is b for a, b in zip(model.parameters(), parameters, strict=True))
    assert list(model.state_dict()) == list(stock.state_dict())

    assert rf.restore(model) is model
    assert [type(m) for m in model.modules()] == classes
    with KernelCalls() as kernels:
        assert_equal(with_gradients(model, *args), expected)
    assert not kernels.calls


@needs_to_hetero
def test_lazy_channels_and_to_hetero_after_accelerate():
    model = pyg.to_hetero(rf.accelerate(pyg.GraphSAGE(-1, 6, 2)), METADATA).double()
    out = model(X_DICT, EDGE_DICT)
    assert_all_fast(model)
    assert_close(out, rf.restore(model)(X_DICT, EDGE_DICT))


@pytest.mark.parametrize("name", ["GCN", "GraphSAGE", "GIN", "GAT"])
def test_lazy_channels(name):
    model = rf.accelerate(getattr(pyg, name)(-1, 6, 2)).double()
    out = model(X, EDGES)
    assert_all_fast(model)
    assert_close(out, rf.restore(model)(X, EDGES), ulps=1024)


def test_training_goes_on_with_the_same_optimizer_and_hooks():
    def train(accelerate_at):
        torch.manual_seed(0)
        model, seen = pyg.GCN(8, 6, 2, 4).double(), []
        model.convs[0].register_forward_hook(lambda _, x, out: seen.append(out.detach().clone()))
        optimizer = torch.optim.Adam(model.parameters(), lr=0.1)
        for step in range(4):
            if step == accelerate_at:
                rf.accelerate(rf.accelerate(model))
            optimizer.zero_grad()
            model(X, EDGES).square().mean().backward()
            optimizer.step()
        return seen, model.state_dict()

    assert_close(train(2), train(None), ulps=2**16)


def test_the_report_names_each_path_and_reason(capsys):
    layers = {
        "fast": pyg.GCNConv(8, 4),
        "odd": pyg.SAGEConv(8, 4, "median"),
        "other": pyg.EdgeConv(torch.nn.Linear(16, 4)),
        "idle": pyg.GATConv(8, 4),
    }
    model = torch.nn.ModuleDict(layers).double()
    assert "has not been applied" in rf.report(model)[0].reason
    rf.accelerate(model)
    for name in ("fast", "odd", "other"):
        model[name](X, EDGES)
    capsys.readouterr()
    rf.report(model)
    assert capsys.readouterr().out.splitlines() == [
        "fast   GCNConv   fast",
        f"odd    SAGEConv  stock: {model['odd'].fallback_reason}",
        "other  EdgeConv  fast",
        "idle   GATConv   not run",
        "2 of 4 message-passing layers ran on the fast path",
    ]
    assert re.fullmatch(r"quantile.py, line \d+: sort mixes edges", model["odd"].fallback_reason)
    rf.report(model, details=True)
    assert "    fused over the edges: sub, cat, linear, max" in capsys.readouterr().out


def test_nothing_to_change_warns():
    with pytest.warns(UserWarning, match="nothing to change in Linear .*rowfold.sparse"):
        rf.accelerate(torch.nn.Linear(2, 2))
    with pytest.warns(UserWarning, match=r"Entering: propagate\(\) is overridden"):
        rf.accelerate(Entering())
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        rf.accelerate(rf.accelerate(pyg.GCN(2, 2, 1)))
    with raises(TypeError, "model must be a torch.nn.Module, got function"):
        rf.accelerate(lambda x: x)


class Plain(pyg.MessagePassing):
    def forward(self, x, edge_index):
        return self.propagate(edge_index, x=x)


class Entering(Plain):
    def propagate(self, edge_index, x):
        return x


class Scaled(pyg.MessagePassing):
    """Node scalars at both ends, a branch, and an update."""

    def forward(self, x, edge_index):
        return self.propagate(edge_index, scale=x[:, :1].exp(), h=x)

    def message(self, scale_j, scale_i, h_j):
        out = torch.mul(scale_j, h_j)
        if self.training:
            out = out / scale_i
        return out

    def update(self, inputs, h):
        return inputs.tanh() + h


class Attention(pyg.MessagePassing):
    def __init__(self):
        super().__init__(node_dim=0)

    def forward(self, x, edge_index):
        return self.propagate(edge_index, x=x.view(-1, 2, 4), score=x[:, :2])

    def message(self, x_j, score_j, score_i, index, size_i):
        weight = softmax((score_j + score_i).tanh(), index, num_nodes=size_i)
        return x_j * weight.unsqueeze(-1)


class Halved(Plain):
    def message(self, x_j):
        return x_j / 2


class Deeper(pyg.GCNConv):
    def __init__(self):
        super().__init__(8, 4)


def own_pair(make):
    return share_weights(rf.accelerate(make()), make())


OWN = {
    "tutorial": Tutorial,
    "backwards": lambda: Tutorial(flow="target_to_source"),
    "plain": Plain,
    "max": lambda: Plain("max"),
    "list": lambda: Plain(["mean", "std"]),
    "scaled": Scaled,
    "scaled in eval": lambda: Scaled("mean").eval(),
    "attention": Attention,
    "halved": Halved,
    "subclass": Deeper,
    "SSGConv": lambda: pyg.SSGConv(8, 4, 0.1, K=2),
    "ARMAConv": lambda: pyg.ARMAConv(8, 4, num_stacks=2),
}


def assert_same_own_layer(ours, stock, *args):
    with KernelCalls() as kernels:
        actual = with_gradients(ours, *args)
    assert kernels.calls
    assert ours.fallback_reason is None
    assert_close(actual, with_gradients(stock, *args), ulps=1024, terms=1)


@pytest.mark.parametrize("name", OWN)
def test_a_layer_of_ones_own(name):
    ours, stock = own_pair(OWN[name])
    for layer in (ours, copy.deepcopy(ours), pickle.loads(pickle.dumps(ours))):
        assert_same_own_layer(layer, stock, X, EDGES)
    assert isinstance(ours, type(stock))
    assert repr(ours) == repr(stock)
    assert type(rf.restore(ours)) is type(stock)


@pytest.mark.filterwarnings("ignore:.*[sS]parse")
def test_own_layers_take_pairs_matrices_and_graphs():
    ours, stock = own_pair(Plain)
    assert_same_own_layer(ours, stock, (X[:5], X[:9]), SMALL.edge_index)
    assert_same_own_layer(ours, stock, X[:4], randn(4, 4).relu().to_sparse_csr())
    assert_close(ours(X, CASE.graph()), stock(X, EDGES))


def test_an_own_layer_is_explained_and_then_fast_again():
    ours, stock = own_pair(Halved)
    for layer in (ours, stock):
        set_masks(layer, randn(CASE.num_edges, dtype=F64), EDGES)
    assert_same_layer(ours, stock, X, EDGES, fallback="explainer")
    assert_close(rf.accelerate(rf.restore(ours))(X, EDGES), stock(X, EDGES))
    clear_masks(torch.nn.ModuleList([ours, stock]))
    assert_same_own_layer(ours, stock, X, EDGES)
