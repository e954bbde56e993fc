"""What a layer's own kernels do not cover is compiled, or else runs as stock and says why."""

import itertools

import pytest
import torch
import torch_geometric.nn
from torch_geometric.explain.algorithm.utils import clear_masks, set_masks

import rowfold as rf
import rowfold.nn
from graph_cases import CASES, SMALL
from helpers import assert_close, randn, with_gradients
from layer_checks import LAYERS, assert_same_layer, layer_pair, share_weights
from layer_table import Row

CASE = CASES["isolated"]
X, EDGES = randn(7, 5, dtype=torch.float64), CASE.edge_index
every_layer = pytest.mark.parametrize("name", LAYERS)


def subclass_pair(name, **methods):
    """A subclass of each library's layer, made after its parent was first used."""
    parents = map(type, layer_pair(name, 5, 4))
    # PyG names the code that it generates after the class, so each needs a name of its own.
    title = "_".join([name, *methods])
    classes = [type(f"{title}_{i}", (parent,), dict(methods)) for i, parent in enumerate(parents)]
    return share_weights(classes[0](5, 4), classes[1](5, 4))


@every_layer
@pytest.mark.parametrize("subclass", [False, True])
def test_an_explainers_mask_is_applied(name, subclass):
    ours, stock = layer_pair(name, 5, 4)
    if subclass:
        ours = subclass_pair(name)[0]
    plain, masks = stock(X, EDGES), [randn(3, dtype=X.dtype).requires_grad_() for _ in range(2)]
    for layer, mask in zip((ours, stock), masks, strict=True):
        set_masks(layer, mask, EDGES)
        layer(X, EDGES).sum().backward()
    assert not torch.allclose(stock(X, EDGES), plain)
    assert_close(masks[0].grad, masks[1].grad)
    assert_same_layer(ours, stock, X, EDGES, fallback="explainer")
    clear_masks(torch.nn.ModuleList([ours, stock]))
    assert_same_layer(ours, stock, X, EDGES)


@every_layer
@pytest.mark.parametrize("step", ["propagate", "message", "aggregate", "aggr_module"])
@pytest.mark.parametrize("kind", ["forward_hook", "forward_pre_hook"])
def test_a_hook_sees_each_edge_until_it_is_removed(name, step, kind):
    pair, calls = layer_pair(name, 5, 4), []

    def hook(module, inputs, output=None):
        calls.append(module)
        return None if output is None else output.tanh()

    def register(layer):
        if step == "aggr_module":
            return getattr(layer.aggr_module, f"register_{kind}")(hook)
        return getattr(layer, f"register_{step}_{kind}")(hook)

    handles = [register(layer) for layer in pair]
    assert_same_layer(*pair, X, EDGES, fallback="hook")
    assert len(calls) == 2
    for handle in handles:
        handle.remove()
    assert_same_layer(*pair, X, EDGES)


@pytest.mark.parametrize(
    ("name", "layout", "call", "reason"),
    [
        ("SAGEConv", torch.sparse_csc, {}, "sparse_csc"),
        ("GATConv", torch.sparse_csr, {"return_attention_weights": True}, None),
    ],
)
@pytest.mark.filterwarnings("ignore:.*[sS]parse")
def test_sparse_adjacency_that_is_not_covered(name, layout, call, reason):
    adjacency = randn(7, 7, dtype=X.dtype, seed=1).relu().to_sparse(layout=layout)
    ours, stock = layer_pair(name, 5, 4)
    torch.testing.assert_close(ours(X, adjacency, **call), stock(X, adjacency, **call))
    assert ours.fallback_reason == (reason and f"the adjacency is torch.{reason}")


def test_pna_with_two_pre_layers():
    row = Row("PNAConv", {"pre_layers": 2})
    assert_same_layer(*row.pair(), *row.arguments(EDGES, 7).values(), is_compiled=True)


class Halved(torch_geometric.nn.MeanAggregation):
    def forward(self, *args, **kwargs):
        return super().forward(*args, **kwargs) / 2


@pytest.mark.parametrize(
    ("name", "options", "reason"),
    [
        ("GCNConv", {"aggr": "mul"}, None),
        ("SAGEConv", {"aggr": "softmax"}, None),
        ("SAGEConv", {"aggr": ["mean", "mul"]}, None),
        ("SAGEConv", {"aggr": "std", "aggr_kwargs": {"semi_grad": True}}, None),
        ("SAGEConv", {"aggr": Halved()}, None),
        ("GATConv", {"aggr": "mean"}, None),
        ("GATv2Conv", {"aggr": "max"}, None),
        ("TransformerConv", {"aggr": "mean"}, None),
        ("GCNConv", {"decomposed_layers": 2}, "decomposed_layers"),
    ],
    ids=str,
)
def test_unusual_options(name, options, reason):
    pair = layer_pair(name, 5, 4, **options)
    for edges in (EDGES, CASE.graph()):
        assert_same_layer(*pair, X, edges, stock_args=(X, EDGES), fallback=reason, is_compiled=True)


def test_the_stock_path_gets_the_sizes_of_a_graph():
    pair, x, edges = layer_pair("SAGEConv", 5, 4, "mul"), (X, None), SMALL.edge_index
    graph = rf.Graph(edges.numpy(), (7, 9))
    assert_same_layer(*pair, x, graph, stock_args=(x, edges, (7, 9)), is_compiled=True)


@pytest.mark.parametrize("name", ["SAGEConv", "GATConv", "GATv2Conv"])
@pytest.mark.parametrize("decomposed_before", [False, True])
def test_a_pair_that_flows_backwards(name, decomposed_before):
    pair, x = layer_pair(name, 5, 4, flow="target_to_source"), (X, X.cos())
    for layer in pair * decomposed_before:
        layer.decomposed_layers = 2
        layer.decomposed_layers = 1
    assert_same_layer(*pair, x, EDGES, is_compiled=True)
    assert_same_layer(*pair, X, EDGES)


def message(self, x_j, edge_weight=None, alpha=None):
    return x_j.sin()


def update(self, inputs):
    return inputs.tanh()


def propagate(self, edge_index, size=None, **kwargs):
    return 2 * torch_geometric.nn.MessagePassing.propagate(self, edge_index, size, **kwargs)


@pytest.mark.parametrize(
    ("name", "method"),
    [*itertools.product(LAYERS, [update, propagate]), ("GCNConv", message), ("GATConv", message)],
)
def test_a_subclass_that_overrides_a_step(name, method):
    ours, stock = subclass_pair(name, **{method.__name__: method})
    assert_close(with_gradients(ours, X, EDGES), with_gradients(stock, X, EDGES), 1024, 1)
    if method is propagate:
        assert ours.fallback_reason == "propagate() is overridden"
    else:
        assert_same_layer(rf.accelerate(ours), stock, X, EDGES, is_compiled=True)
    parents = layer_pair(name, 5, 4)
    assert not torch.allclose(ours(X, EDGES), parents[1](X, EDGES))
    assert_same_layer(*parents, X, EDGES)


@every_layer
def test_a_subclass_that_overrides_nothing_stays_fast(name):
    assert_same_layer(*subclass_pair(name), X, EDGES)


@every_layer
@pytest.mark.parametrize("method", [update, propagate])
def test_a_step_replaced_on_one_instance(name, method):
    pair = layer_pair(name, 5, 4)
    for layer in pair:
        setattr(layer, method.__name__, method.__get__(layer))
    assert_same_layer(*pair, X, EDGES, fallback=f"{method.__name__}() is overridden")


@pytest.mark.parametrize("name", ["GATConv", "GATv2Conv"])
@pytest.mark.parametrize("how", ["hook", "method"])
def test_attention_weights_changed_on_their_way(name, how):
    pair = layer_pair(name, 5, 4)
    for layer in pair:
        if how == "hook":
            layer.register_edge_update_forward_hook(lambda _, inputs, weights: weights.sqrt())
        else:
            layer.edge_updater = lambda *a, run=layer.edge_updater, **k: run(*a, **k).sqrt()
    assert_same_layer(*pair, X, EDGES, fallback="hook" if how == "hook" else "edge_updater()")


@every_layer
@pytest.mark.parametrize(
    "transform",
    [
        lambda f: torch.func.grad(lambda x: f(x).square().sum())(X),
        lambda f: torch.func.jvp(f, (X,), (X.cos(),)),
    ],
    ids=["grad", "jvp"],
)
def test_function_transforms(name, transform):
    ours, stock = layer_pair(name, 5, 4)
    assert_close(transform(lambda x: ours(x, EDGES)), transform(lambda x: stock(x, EDGES)))
    assert "torch.func" in ours.fallback_reason


@every_layer
def test_a_traced_layer_follows_its_edge_index(name):
    ours, stock = layer_pair(name, 5, 4)
    traced = torch.jit.trace(ours, (X, EDGES), check_trace=False)
    assert "traced" in ours.fallback_reason
    assert_close(traced(X, EDGES.flip(0) + 1), stock(X, EDGES.flip(0) + 1))


@pytest.mark.usefixtures("unwarned")
def test_a_device_without_a_back_end_warns_once():
    layer = rowfold.nn.SAGEConv(5, 4).to("meta", X.dtype)
    with pytest.warns(UserWarning, match="no back end for meta") as warnings:
        outputs = [layer(X.to("meta"), EDGES.to("meta")) for _ in range(2)]
    assert len(warnings) == 1
    assert outputs[1].shape == (7, 4)
    assert "meta" in layer.fallback_reason


def test_a_step_patched_on_pygs_class(monkeypatch):
    ours, stock = layer_pair("SAGEConv", 5, 4)
    monkeypatch.setattr(type(stock), "message", lambda self, x_j: x_j.tanh())
    assert_same_layer(ours, stock, X, EDGES, is_compiled=True)


@every_layer
def test_a_hook_on_every_module_reaches_the_linear_maps(name):
    def squash(module, inputs, out):
        return out.tanh() if isinstance(module, torch_geometric.nn.Linear) else None

    pair = layer_pair(name, 5, 8)
    with torch.nn.modules.module.register_module_forward_hook(squash):
        assert_same_layer(*pair, X, EDGES)
