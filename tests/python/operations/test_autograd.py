"""The torch operators: derivatives, registration and the compiler."""

import gc
from functools import partial

import pytest
import torch
from torch.autograd import forward_ad

import rowfold as rf
from graph_cases import CASES, MIXED, SMALL
from helpers import (
    assert_close,
    assert_equal,
    assert_two_derivatives,
    compiled,
    every_reduction,
    integers,
    randn,
    with_gradients,
)

F64 = torch.float64


def leaf(*shape, dtype=F64, seed=0):
    return randn(*shape, dtype=dtype, seed=seed).requires_grad_()


@every_reduction
@pytest.mark.parametrize("heads", [None, (), (1,), (2,)], ids=str)
def test_aggregate_derivatives(backend, reduce, heads):
    graph = SMALL.graph()
    weight = [] if heads is None else [leaf(SMALL.num_edges, *heads, seed=1)]
    function = lambda x, weight=None: rf.aggregate(graph, x, reduce, weight)  # noqa: E731
    assert_two_derivatives(function, leaf(SMALL.num_src, 2, 2), *weight)


def test_gcn_scaling_derivatives(backend):
    graph = CASES["loops"].graph().with_self_loops()
    assert_two_derivatives(lambda x: rf.aggregate(graph, x, "gcn"), leaf(4, 3))


@pytest.mark.parametrize("shape", [(3,), (2, 2), (2, 1, 2)], ids=str)
def test_edge_dot_derivatives(backend, shape):
    ends = leaf(SMALL.num_src, *shape), leaf(SMALL.num_dst, *shape, seed=1)
    assert_two_derivatives(partial(rf.edge_dot, SMALL.graph()), *ends)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("case", [MIXED, CASES["no edges"], CASES["no nodes"]])
def test_the_differentiable_backward_of_max_agrees_with_the_kernel(case, dtype):
    x = integers(case.num_src, 2, 5, dtype=dtype).requires_grad_()
    weight = integers(case.num_edges, 2, seed=1).requires_grad_()
    loss = rf.aggregate(case.graph(), x, "max", weight).sum()
    differentiable = torch.autograd.grad(loss, (x, weight), create_graph=True)
    assert_equal(differentiable, torch.autograd.grad(loss, (x, weight)))


@pytest.mark.parametrize("out", [None, torch.empty(4, 3)], ids=["returned", "out="])
def test_forward_mode_is_refused_and_not_taken_for_zero(out):
    x = randn(5, 3)
    with forward_ad.dual_level(), pytest.raises(RuntimeError, match="forward-mode"):
        rf.aggregate(SMALL.graph(), forward_ad.make_dual(x, x), out=out)


@every_reduction
def test_the_output_may_be_changed_in_place(reduce):
    graph, x = MIXED.graph(), randn(MIXED.num_src, 9000)  # Wide enough to come from the pool.
    assert_equal(
        with_gradients(lambda x: rf.aggregate(graph, x, reduce).relu_(), x),
        with_gradients(lambda x: rf.aggregate(graph, x, reduce).relu(), x),
    )


@pytest.mark.parametrize("reduce", ["mean", "max"])
def test_backward_outlives_the_graph_even_if_saved_tensors_are_copied(reduce):
    x = leaf(5, 3)
    expected = torch.autograd.grad(rf.aggregate(SMALL.graph(), x, reduce).sum(), x)
    with torch.autograd.graph.saved_tensors_hooks(torch.clone, torch.clone):
        out = rf.aggregate(SMALL.graph(), x, reduce)
    gc.collect()
    assert_equal(torch.autograd.grad(out.sum(), x), expected)


def operator_calls():
    key = SMALL.operator_key()
    x, x_dst, weight = leaf(5, 2, 3), leaf(4, 2, 3, seed=1), leaf(8, 2, seed=2)
    half = leaf(5, 6, dtype=torch.bfloat16)
    winner = torch.ops.rowfold.extremum(*key, x, weight, "max", True, 4)[1]
    saved = x_dst.detach(), winner, weight.detach()
    relu_inputs = randn(5, 3), randn(8, 3), None
    return {
        "aggregate": (*key, x, weight, "mean", False, 4),
        "aggregate transposed": (*key, x_dst, None, "sum", True, 5),
        "extremum": (*key, x, weight, "max", True, 4),
        "extremum without winners": (*key, half.detach(), None, "min", False, 4),
        "extremum_backward": (*key, *saved, x.detach(), True, 5),
        "extremum_backward of x alone": (*key, *saved, None, True, 5),
        "edge_dot": (*key, x, x_dst, "sum", 8),
        "edge_dot of halves": (*key, half, leaf(4, 6, dtype=torch.bfloat16), "sum", None),
        "statistics": (*key, x, weight, "max,std,sum", True, 4),
        "statistics of halves": (*key, half.detach(), None, "var,min", False, 4),
        "aggregate_relu": (*key, leaf(5, 3), weight, leaf(2, 3), 4),
        "aggregate_relu_backward": (*key, *relu_inputs, randn(4, 3), [True, False, False]),
        "edges": (*key, torch.device("cpu")),
    }


@pytest.mark.parametrize("name", operator_calls())
def test_opcheck(name):
    # The checks copy the key, and a copy does not keep the plan alive: `args` does.
    args = operator_calls()[name]
    results = torch.library.opcheck(getattr(torch.ops.rowfold, name.split()[0]).default, args)
    assert set(results.values()) == {"SUCCESS"}


@pytest.mark.parametrize("name", ["plan", "prefix"])
def test_opcheck_of_planning(name):
    # Each call gives a key of its own, so values cannot be compared.
    checks = "test_schema", "test_faketensor"
    args = (SMALL.edge_index, 5, 4, False) if name == "plan" else (*SMALL.operator_key(), 3, 4, 3)
    operator = getattr(torch.ops.rowfold, name).default
    assert set(torch.library.opcheck(operator, args, test_utils=checks).values()) == {"SUCCESS"}


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        pytest.importorskip("torch_geometric")
        self.gcn = rf.nn.GCNConv(4, 8)
        self.mean, self.max = rf.nn.SAGEConv(8, 6), rf.nn.SAGEConv(6, 3, "max")

    def forward(self, x, edge_index, edge_weight=None):
        x = self.gcn(x, edge_index, edge_weight).tanh()
        return self.max(self.mean(x, edge_index), edge_index)


def test_inductor_compiles_a_model_that_takes_a_bare_edge_index():
    model, case = Model().double(), CASES["power law"]
    fast, x = compiled(model, "inductor"), randn(case.num_src, 4, dtype=F64)
    edge_index = case.edge_index.clone()
    for _ in range(2):
        assert_close(with_gradients(fast, x, edge_index), with_gradients(model, x, edge_index))
        edge_index[0] = edge_index[0].roll(1)  # The plan may not be baked into the program.


@pytest.mark.parametrize("weighted", [False, True])
def test_one_compiled_model_takes_graphs_of_any_size(weighted):
    model = Model().double()
    fast = compiled(model, dynamic=True)
    for case, stance in ((CASES["isolated"], "default"), (CASES["tiers"], "fail_on_recompile")):
        weight = randn(case.num_edges, dtype=F64).exp() if weighted else None
        args = randn(case.num_src, 4, dtype=F64), case.edge_index, weight
        with torch.compiler.set_stance(stance):
            assert_close(with_gradients(fast, *args), with_gradients(model, *args))


def test_a_compiled_function_takes_a_graph():
    def function(graph, x, weight):
        out = rf.aggregate(graph.reversed(), rf.aggregate(graph, x, "max", weight), "mean")
        return rf.edge_dot(graph, out, rf.aggregate(graph.with_self_loops(), x, "gcn"))

    fast, case = compiled(function), CASES["power law"]
    # The two have the same sizes, so only the key tells them apart.
    for graph in (case.graph(), rf.Graph(case.edge_index.flip(0), case.num_src)):
        args = graph, randn(case.num_src, 5), randn(case.num_edges, seed=1)
        assert_close(with_gradients(fast, *args), with_gradients(function, *args))


def test_compiled_out_is_filled_and_never_broadcast_into():
    graph, out = SMALL.graph(), torch.empty(4, 3)
    function = lambda x: rf.aggregate(graph, x, out=out)  # noqa: E731
    compiled(function)(randn(5, 3))
    assert_equal(out, rf.aggregate(graph, randn(5, 3)))
    with pytest.raises(ValueError, match=r"out must have shape \[4, 1\]"):
        torch.compile(function, backend="aot_eager", dynamic=False)(randn(5, 1))


def test_an_exported_model_follows_its_edge_index():
    model, case, x = Model(), CASES["loops"], randn(4, 4)
    exported = torch.export.export(model, (x, case.edge_index)).module()
    assert_close(exported(x, case.edge_index.flip(0)), model(x, case.edge_index.flip(0)))
