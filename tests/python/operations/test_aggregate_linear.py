"""A·X·W as one operation, against its two steps."""

import importlib
from functools import partial

import numpy as np
import pytest
import torch

import rowfold as rf
from graph_cases import MIXED, SMALL, every_case, power_law, with_degrees
from helpers import (
    NUMPY_LAYOUTS,
    TORCH_LAYOUTS,
    KernelCalls,
    assert_close,
    assert_equal,
    assert_two_derivatives,
    compiled,
    every_dtype,
    integers,
    raises,
    randn,
    saved_sizes,
    using_backend,
    with_gradients,
)
from rowfold._torch import dense, products

every_order = pytest.mark.parametrize(("depth", "columns"), [(5, 19), (8, 8), (40, 2)])


def inputs(case, depth, columns, values=randn, dtype=torch.float32):
    """x, weight, bias and edge_weight."""
    shapes = (case.num_src, depth), (depth, columns), (columns,), (case.num_edges,)
    return [values(*shape, dtype=dtype, seed=seed) for seed, shape in enumerate(shapes)]


def fused(graph, reduce, x, weight, bias=None, edge_weight=None):
    return rf.aggregate_linear(graph, x, weight, bias, reduce, edge_weight)


def stepwise(graph, reduce, x, weight, bias=0, edge_weight=None):
    return rf.aggregate(graph, x, reduce, edge_weight) @ weight + bias


def assert_like_its_steps(graph, reduce, *args):
    actual, expected = (with_gradients(partial(f, graph, reduce), *args) for f in (fused, stepwise))
    assert_close(actual, expected)


@every_case
@every_order
def test_results_and_gradients(case, depth, columns):
    args = inputs(case, depth, columns)
    assert_like_its_steps(case.graph(), "sum", *args[:2])
    assert_like_its_steps(case.graph(), "mean", *args)


@every_order
def test_gcn_with_a_bias_for_each_target(backend, depth, columns):
    case = power_law(1500, 1100)
    args = *inputs(case, depth, columns)[:2], randn(1500, columns)
    assert_like_its_steps(case.graph().with_self_loops(), "gcn", *args)


def test_large_inputs_take_the_dense_kernels_in_the_backward_pass():
    case = with_degrees([2] * 9000)
    assert_like_its_steps(case.graph(), "mean", *inputs(case, 32, 32)[:3])


@every_dtype
@every_order
def test_every_dtype(dtype, depth, columns):
    args = inputs(SMALL, depth, columns, integers, dtype)[:3]
    assert_equal(fused(SMALL.graph(), "sum", *args), stepwise(SMALL.graph(), "sum", *args))


@pytest.mark.parametrize(
    ("case", "depth", "columns", "call"),
    [
        (power_law(50, 40), 8, 8, ("aggregate_linear", (50, 8))),
        (power_law(50, 40), 8, 7, ("aggregate", (50, 7))),
        (with_degrees([1] * 3, num_src=500), 8, 7, ("aggregate_linear", (500, 8))),
        (with_degrees([1] * 500, num_src=3), 16, 17, ("aggregate", (3, 17))),
    ],
)
def test_it_takes_the_cheaper_order(case, depth, columns, call):
    graph = case.graph()
    with KernelCalls() as kernels:
        rf.aggregate_linear(graph, *inputs(case, depth, columns)[:2])
    assert kernels.calls == [call]


def test_the_aggregate_is_stored_only_for_the_gradient_of_weight():
    x, weight = inputs(MIXED, 3, 11)[:2]
    run = partial(rf.aggregate_linear, MIXED.graph(), x.requires_grad_())
    assert 3 * MIXED.num_dst not in saved_sizes(lambda: run(weight))
    assert 3 * MIXED.num_dst in saved_sizes(lambda: run(weight.requires_grad_()))


@every_order
@pytest.mark.parametrize("count", [3, 4], ids=["plain", "weighted"])
def test_second_derivatives(depth, columns, count):
    def second(function):
        args = [t.requires_grad_() for t in inputs(SMALL, depth, columns)[:count]]
        loss = function(SMALL.graph(), "mean", *args).relu_().square().sum()
        first = torch.autograd.grad(loss, args, create_graph=True)
        return torch.autograd.grad(sum(grad.square().sum() for grad in first), args)

    assert_close(second(fused), second(stepwise))


def test_derivatives_in_float64():
    args = [t.requires_grad_() for t in inputs(SMALL, 3, 2, dtype=torch.float64)]
    assert_two_derivatives(partial(fused, SMALL.graph(), "mean"), *args)


@every_order
@pytest.mark.parametrize("layout", NUMPY_LAYOUTS.values(), ids=NUMPY_LAYOUTS)
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64], ids=str)
def test_numpy_arrays(depth, columns, layout, dtype):
    args = inputs(SMALL, depth, columns, integers, dtype)
    out = fused(SMALL.graph(), "sum", *(layout(t.numpy()) for t in args))
    assert isinstance(out, np.ndarray)
    assert_equal(torch.from_numpy(out), stepwise(SMALL.graph(), "sum", *args))


@pytest.mark.parametrize("layout", TORCH_LAYOUTS.values(), ids=TORCH_LAYOUTS)
def test_strided_tensors(layout):
    assert_like_its_steps(MIXED.graph(), "sum", *map(layout, inputs(MIXED, 5, 19)))


@every_order
def test_it_compiles(depth, columns):
    run, args = partial(fused, SMALL.graph(), "mean"), inputs(SMALL, depth, columns)
    assert_close(with_gradients(compiled(run), *args), with_gradients(run, *args))


@every_order
def test_autocast_changes_nothing(depth, columns):
    args = SMALL.graph(), "sum", *inputs(SMALL, depth, columns)
    with torch.autocast("cpu"):
        out = fused(*args)
    assert_equal(out, fused(*args))


@every_order
def test_on_a_gpu(gpu, depth, columns):
    args = inputs(MIXED, depth, columns)
    actual = with_gradients(partial(fused, gpu.graph(MIXED), "mean"), *gpu.put(args))
    with using_backend("reference"):
        expected = with_gradients(partial(stepwise, MIXED.graph(), "mean"), *args)
    assert_close([t.cpu() for t in actual], expected)


@every_order
def test_bad_input(depth, columns):
    graph, (x, weight, bias, edge_weight) = SMALL.graph(), inputs(SMALL, depth, columns)
    with raises(ValueError, f"x must have shape [5, K], got shape [4, {depth}]"):
        rf.aggregate_linear(graph, x[1:], weight)
    with raises(ValueError, f"weight must have shape [{depth}, M], a row for each column of x"):
        rf.aggregate_linear(graph, x, weight[1:])
    with raises(ValueError, f"bias must have shape [{columns}] or [4, {columns}], got shape [1]"):
        rf.aggregate_linear(graph, x, weight, bias[:1])
    with raises(TypeError, "weight must be float32, got float64"):
        rf.aggregate_linear(graph, x, weight.double())
    with raises(TypeError, "bias must be a torch tensor like the other arguments"):
        rf.aggregate_linear(graph, x, weight, bias.numpy())
    with raises(ValueError, "reduce must be sum, mean or gcn, got 'max'"):
        rf.aggregate_linear(graph, x, weight, reduce="max")
    with raises(ValueError, "edge_weight must have 8 rows"):
        rf.aggregate_linear(graph, x, weight, edge_weight=edge_weight[1:])


def layer_pair(*args, **kwargs):
    pytest.importorskip("torch_geometric")
    return importlib.import_module("layer_checks").layer_pair(*args, **kwargs)


class TestLayers:
    CASE = power_law(300, 200)
    X, EDGES = randn(300, 8), CASE.edge_index

    @pytest.fixture(autouse=True)
    def small_inputs_pay_on_any_processor(self, monkeypatch):
        monkeypatch.setattr(dense, "_LEAST_BYTES", 0)
        monkeypatch.setattr(products, "beats_torch", lambda columns: True)

    @staticmethod
    def kernel_of(pair, *args):
        with torch.no_grad(), KernelCalls() as kernels:
            assert_close(*(layer(*args) for layer in pair), ulps=64, terms=1)
        return kernels.calls[-1][0]

    @staticmethod
    def pair(name, width=64, **options):
        return layer_pair(name, 8, width, dtype=torch.float32, **options)

    @pytest.mark.parametrize(
        ("name", "options", "weighted"),
        [
            ("GCNConv", {}, False),
            ("GCNConv", {"bias": False}, True),
            ("SAGEConv", {}, False),
            ("SAGEConv", {"root_weight": False, "aggr": "sum"}, False),
            ("SAGEConv", {"bias": False, "project": True, "normalize": True}, False),
            ("GraphConv", {}, True),
        ],
    )
    def test_inference_is_fused(self, name, options, weighted):
        weights = [randn(self.CASE.num_edges).exp()] if weighted else []
        pair = self.pair(name, **options)
        assert self.kernel_of(pair, self.X, self.EDGES, *weights) == "aggregate_linear"

    @pytest.mark.parametrize("shape", [(1, 64), (1,)])
    def test_a_bias_that_is_broadcast_takes_separate_steps(self, shape):
        pair = self.pair("GCNConv")
        for layer in pair:
            layer.bias = torch.nn.Parameter(randn(*shape))
        assert self.kernel_of(pair, self.X, self.EDGES) == "aggregate"

    def test_two_sets_of_nodes(self):
        case = with_degrees([3, 0, 40], num_src=300)
        x = self.X, randn(3, 8, seed=1)
        assert self.kernel_of(self.pair("SAGEConv"), x, case.edge_index) == "aggregate_linear"

    @pytest.mark.parametrize("name", ["GCNConv", "SAGEConv"])
    def test_the_rest_takes_separate_steps(self, name, monkeypatch):
        pair, x, edges = self.pair(name), self.X, self.EDGES
        with KernelCalls() as training:
            pair[0](x, edges)
        assert training.calls[-1][0] == "aggregate"
        assert self.kernel_of(self.pair(name, 63), x, edges) == "aggregate"
        assert self.kernel_of(self.pair(name, aggr="max"), x, edges) == "extremum"
        assert self.kernel_of(pair, torch.stack([x, -x]), edges) == "aggregate"
        assert self.kernel_of(layer_pair(name, 8, 64), x.double(), edges) == "aggregate"
        narrowing = layer_pair(name, 72, 64, dtype=torch.float32)
        assert self.kernel_of(narrowing, x.repeat(1, 9), edges) == "aggregate"
        monkeypatch.setattr(dense, "_LEAST_BYTES", 300 * 64 * 4 + 1)
        assert self.kernel_of(pair, x, edges) == "aggregate"

    @pytest.mark.parametrize(
        ("name", "part"), [("GCNConv", "lin"), ("SAGEConv", "lin_l"), ("SAGEConv", "lin_r")]
    )
    def test_a_hook_on_a_linear_map_still_runs(self, name, part):
        pair = self.pair(name)
        for layer in pair:
            getattr(layer, part).register_forward_hook(lambda _, x, out: out.relu())
        assert self.kernel_of(pair, self.X, self.EDGES) == "aggregate"
