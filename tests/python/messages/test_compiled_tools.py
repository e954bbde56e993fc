"""Compiled messages beside torch's other tools, and `rowfold.propagate`."""

import copy
import pickle

import published_layers
import pytest
import torch
import torch_geometric.nn as pyg
from published_layers import mlp
from torch import nn

import rowfold as rf
from helpers import assert_close, compiled, raises, randn, saved_sizes, with_gradients
from message_checks import (
    ATTR,
    EDGE_COUNT,
    EDGES,
    F64,
    NODES,
    WIDTH,
    X,
    assert_near,
    layer_with,
    pair_of,
)

LAYERS = {
    "EdgeConv": lambda: pyg.EdgeConv(pyg.MLP([2 * WIDTH, 12, WIDTH])),
    "ResGated": lambda: pyg.ResGatedGraphConv(WIDTH, WIDTH),
    "GEN": lambda: pyg.GENConv(WIDTH, WIDTH, learn_t=True, norm=None),
    "FeaSt": lambda: pyg.FeaStConv(WIDTH, WIDTH, 2, add_self_loops=False),
}
every_layer = pytest.mark.parametrize("name", LAYERS)


def sweeps_in(function):
    with torch.profiler.profile() as profile:
        out = function()
    return out, sum(event.name == "rowfold::sweep" for event in profile.events())


def graph_of(nodes, edges):
    return randn(nodes, WIDTH, dtype=F64, seed=nodes), torch.randint(nodes, (2, edges))


@pytest.mark.parametrize(
    ("name", "backend"), [*((name, "aot_eager") for name in LAYERS), ("EdgeConv", "inductor")]
)
def test_a_layer_compiles_once_for_every_size(name, backend):
    ours, stock = pair_of(LAYERS[name]().double())
    fast = compiled(ours, backend, dynamic=True)
    for step, sizes in enumerate([(31, 170), (50, 90), (70, 35)]):
        args = graph_of(*sizes)
        with torch.compiler.set_stance("fail_on_recompile" if step else "default"):
            actual, sweeps = sweeps_in(lambda args=args: with_gradients(fast, *args))
        assert sweeps >= 2
        assert_near(actual, with_gradients(stock, *args))
    assert_near(ours.state_dict(), stock.state_dict())


@pytest.mark.parametrize("cls", published_layers.LAYERS)
def test_published_layers_compile(cls):
    ours, stock = pair_of(cls(WIDTH).double())
    fast = compiled(ours)
    for nodes, edges in [(31, 170), (50, 90)]:
        third = published_layers.third_argument(cls, nodes, edges, WIDTH)
        args = *graph_of(nodes, edges), third.double() if third.is_floating_point() else third
        actual, sweeps = sweeps_in(lambda args=args: with_gradients(fast, *args))
        assert sweeps >= 2
        assert_near(actual, with_gradients(stock, *args))


def test_compiled_code_follows_an_attribute_and_keeps_what_is_stored():
    def message(self, x_j, e):
        self.gate = (x_j * e / self.temperature).sigmoid()
        return self.gate * x_j

    ours, stock = pair_of(layer_with(message))
    fast = compiled(ours)
    for temperature in (0.7, 0.6, 0.45):
        ours.temperature = stock.temperature = temperature
        assert_near(with_gradients(fast, X, EDGES, ATTR), with_gradients(stock, X, EDGES, ATTR))
        assert_near(ours.gate, stock.gate)


@pytest.mark.parametrize(
    "message",
    [
        lambda self, x_j, e: (x_j * e).cumsum(0),
        lambda self, x_j, e: x_j * e if (x_j * e).sum() > 0 else e,
    ],
    ids=["unsupported", "break"],
)
@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_compiled_code_may_leave_the_fused_path(message, backend):
    ours, stock = pair_of(layer_with(message))
    torch.compiler.reset()
    fast = torch.compile(ours, backend=backend)
    for x in (X, -X):
        assert_near(with_gradients(fast, x, EDGES, ATTR), with_gradients(stock, x, EDGES, ATTR))


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_layer_trains(strict):
    ours, stock = pair_of(LAYERS["ResGated"]().double())
    sizes = {0: torch.export.Dim.DYNAMIC}, {1: torch.export.Dim.DYNAMIC}
    module = torch.export.export(ours, (X, EDGES), dynamic_shapes=sizes, strict=strict).module()
    args = graph_of(40, 77)
    assert_near(with_gradients(module, *args)[:2], with_gradients(stock, *args)[:2])


@every_layer
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("autocast", [False, True])
def test_half_types_are_as_close_to_the_truth_as_stock(name, dtype, autocast):
    exact, kept = LAYERS[name]().to(dtype), torch.float32 if autocast else dtype
    x, results = X.to(dtype), []
    truth = copy.deepcopy(exact).double()(x.double(), EDGES)
    for layer in (pair := pair_of(exact.to(kept))):
        with torch.autocast("cpu", dtype, enabled=autocast):
            results.append(with_gradients(layer, x.to(kept), EDGES))
    assert pair[0].fallback_reason is None
    assert [part.dtype for part in results[0]] == [part.dtype for part in results[1]]
    errors = [(result[0] - truth).norm() for result in results]
    assert errors[0] <= 1.2 * errors[1]


@every_layer
def test_nothing_of_edges_by_width_is_saved(name):
    x, edges = graph_of(30, 3000)
    layer = rf.accelerate(LAYERS[name]().double())
    assert max(saved_sizes(lambda: layer(x.requires_grad_(), edges))) < 3000


@every_layer
def test_inference_and_pickles(name):
    ours, stock = pair_of(LAYERS[name]().double().eval())
    edges = EDGES.clone()
    with torch.inference_mode():
        assert_near(ours(X.clone(), edges), stock(X, edges))
    for layer in (ours, pickle.loads(pickle.dumps(ours))):
        assert_near(with_gradients(layer, X, edges), with_gradients(stock, X, edges))
        assert layer.fallback_reason is None


@every_layer
def test_on_a_gpu(name, gpu):
    stock = LAYERS[name]().double()
    ours = rf.accelerate(copy.deepcopy(stock)).to(gpu.device)
    actual = with_gradients(ours, gpu.put(X), gpu.put(EDGES))
    assert ours.fallback_reason is None
    assert_near([part.cpu() for part in actual], with_gradients(stock, X, EDGES))


class Filter(nn.Module):
    def __init__(self):
        super().__init__()
        self.mlp = mlp(WIDTH, 12, WIDTH)

    def forward(self, x_j, e, scale=1.0):
        return x_j * self.mlp(e) * scale


@pytest.mark.parametrize("reduce", ["sum", "mean", "min", "max", None])
@pytest.mark.parametrize("compiles", [False, True])
def test_propagate(reduce, compiles):
    graph, message = rf.Graph(EDGES, (NODES, NODES + 1)), Filter().double()

    def ours(x, e):
        return rf.propagate(graph, message, reduce, x=x, e=e, scale=0.3)

    def theirs(x, e):
        out = message(x[EDGES[0]], e, 0.3)
        return (
            pyg.aggr.Aggregation().reduce(out, EDGES[1], None, NODES + 1, 0, reduce)
            if reduce
            else out
        )

    actual = with_gradients(compiled(ours) if compiles else ours, X, ATTR)
    assert_near(actual, with_gradients(theirs, X, ATTR))


def test_propagate_under_a_function_transform():
    graph = rf.Graph(EDGES, NODES)

    def loss(x):
        return rf.propagate(graph, lambda x_i, x_j: (x_i * x_j).sin(), "mean", x=x).square().sum()

    assert_close(torch.func.grad(loss)(X), with_gradients(loss, X, cotangent=_one)[1], terms=1)


def _one(*, dtype, seed):
    return torch.ones((), dtype=dtype)


def test_propagate_names_what_is_wrong():
    graph = rf.Graph(EDGES, NODES)
    for error, words, args, kwargs in [
        (TypeError, "g must be a rowfold.Graph", (EDGES, lambda x_j: x_j), {"x": X}),
        (ValueError, "reduce must be sum", (graph, lambda x_j: x_j, "median"), {"x": X}),
        (TypeError, "message must be a function", (graph, X), {}),
        (TypeError, "takes y_j, so propagate needs the argument y", (graph, lambda y_j: y_j), {}),
        (TypeError, "no parameter for the argument y", (graph, lambda x_j: x_j), {"x": X, "y": X}),
        (TypeError, "x must be a torch tensor", (graph, lambda x_j: x_j), {"x": X.numpy()}),
        (ValueError, f"x must have {NODES} rows", (graph, lambda x_i: x_i), {"x": X[:5]}),
        (ValueError, f"must have {EDGE_COUNT} rows", (graph, lambda x_i: x_i[:3]), {"x": X}),
    ]:
        with raises(error, words):
            rf.propagate(*args, **kwargs)
