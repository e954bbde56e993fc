"""`rowfold.dgl` where there is no DGL. tests/interop compares it with the real one."""

import copy
import gc
import pickle

import pytest
import torch

import rowfold as rf
import rowfold.dgl
from dgl_cases import ANY_DEGREE, MAIN, RECORDED_GRAPHS, RECORDING, build, each
from graph_cases import CASES, SMALL, every_case, with_degrees
from helpers import (
    KernelCalls,
    assert_close,
    assert_equal,
    compiled,
    every_half,
    every_reduction,
    raises,
    randn,
    run_python,
    saved_sizes,
    using_backend,
    with_gradients,
)
from rowfold._torch import plan_cache
from rowfold.dgl import DGLError, ops

FUSED = [row for row in MAIN if "lstm" not in row[1]]
X = randn(SMALL.num_src, 6)


@pytest.fixture(scope="module")
def recording():
    return torch.load(RECORDING)


@each(MAIN)
@pytest.mark.parametrize("name", RECORDED_GRAPHS)
def test_dgls_checkpoint_gives_dgls_outputs_and_gradients(row, name, recording):
    record, case, layer = recording[MAIN.index(row)], RECORDED_GRAPHS[name], build(rf.dgl, row)
    layer.load_state_dict(record["checkpoint"])
    actual = with_gradients(layer, case.graph(), randn(case.num_src, 6))
    assert_close(actual, record[name], terms=1)
    assert [entry.path for entry in rf.report(layer)] == ["fast"]


def test_neither_dgl_nor_pyg_is_needed():
    code = """
        import sys
        sys.modules["dgl"] = sys.modules["xxhash"] = None
        sys.modules["torch_geometric"] = sys  # As if the program had imported an unusable release.
        import numpy, torch, rowfold as rf
        layer = rf.accelerate(rf.dgl.GraphConv(2, 3))
        print(layer(rf.Graph(numpy.array([[0, 1], [1, 0]])), torch.ones(2, 2)).shape)
        try:
            layer(rf.Graph(numpy.array([[0], [1]])), torch.ones(2, 2))
        except rf.dgl.DGLError as error:
            print(error)
    """
    assert run_python(code).startswith("torch.Size([2, 3])\nThere are 0-in-degree nodes")


@every_case
def test_any_graph(case):
    for row in FUSED if case.num_dst > 100 else MAIN:
        x = randn(case.num_src, 6).double(), randn(case.num_dst, 6, seed=1).double()
        layer = build(rf.dgl, row).double()
        actual = with_gradients(layer, case.graph(), x)
        assert actual[0].shape[0] == case.num_dst
        with using_backend("reference"):
            expected = with_gradients(layer, case.graph(), x)
        # A softmax cancels most of the gradient of a target's score.
        assert_close(actual, expected, ulps=256, terms=1)


@each(FUSED)
def test_nothing_is_saved_for_each_edge(row):
    case, layer = with_degrees([200] * 10), build(rf.dgl, row)
    x, graph = randn(10, 6).requires_grad_(), case.graph()
    with KernelCalls() as seen:
        assert max(saved_sizes(lambda: layer(graph, x))) < case.num_edges
    assert any(len(shape) > 1 for _, shape in seen.calls)


@pytest.mark.parametrize("norm", ["both", "left"])
def test_a_block_with_few_edges_scales_them_and_not_its_features(norm):
    case = with_degrees([3, 0, 5], num_src=40)
    layer, graph, x = rf.dgl.GraphConv(6, 6, norm, **ANY_DEGREE), case.graph(), randn(40, 6)
    assert case.num_edges in saved_sizes(lambda: layer(graph, x.requires_grad_()))
    by_node = with_gradients(layer, graph, x, edge_weight=torch.ones(case.num_edges))
    assert_close(with_gradients(layer, graph, x), by_node)


@each(MAIN)
def test_the_result_may_be_changed_in_place(row):
    layer, graph = build(rf.dgl, row), SMALL.graph()
    expected = with_gradients(lambda x: layer(graph, x).relu(), X)
    assert_equal(with_gradients(lambda x: layer(graph, x).relu_(), X), expected)


@each(FUSED)
def test_compiling_breaks_no_graph(row):
    layer, graph = build(rf.dgl, row), SMALL.graph()
    assert_close(
        with_gradients(compiled(layer), graph, X), with_gradients(layer, graph, X), terms=1
    )


def test_a_compiled_layer_still_refuses_a_target_with_no_edges():
    with raises(RuntimeError, "0-in-degree"):
        compiled(rf.dgl.GraphConv(6, 4))(SMALL.graph(), X)


@each(FUSED)
@every_half
def test_half_types_and_autocast(row, dtype):
    layer, graph = build(rf.dgl, row), SMALL.graph()
    expected = layer(graph, X)
    with torch.autocast("cpu", dtype):
        mixed = with_gradients(layer, graph, X)[0]
    halved = with_gradients(layer.to(dtype), graph, X.to(dtype))[0]
    assert halved.dtype == dtype
    for out in (mixed, halved):
        assert (out - expected).norm() < 4 * torch.finfo(dtype).eps * expected.norm()


@each(MAIN)
def test_training_can_follow_inference_on_one_graph(row):
    layer, graph = build(rf.dgl, row), SMALL.graph()
    with torch.inference_mode():
        layer(graph, X)
    assert_equal(with_gradients(layer, graph, X), with_gradients(layer, SMALL.graph(), X))


@pytest.mark.parametrize("name", ["GATConv", "GATv2Conv"])
def test_attention_dropout_acts_in_training_alone(name):
    layer = build(rf.dgl, (name, (6, 2, 4), {"attn_drop": 0.25, **ANY_DEGREE}))
    graph, x = with_degrees([100] * 10).graph(), randn(10, 6)
    dropped = layer(graph, x, get_attention=True)[1]
    whole = layer.eval()(graph, x, get_attention=True)[1]
    assert whole.all()
    assert 0.2 < (dropped == 0).float().mean() < 0.3
    assert_close(dropped, whole * (dropped != 0) / 0.75)


def test_a_used_model_copies_and_what_it_derived_goes_with_the_graph():
    gc.collect()
    layer, graph, before = build(rf.dgl, MAIN[0]), SMALL.graph(), plan_cache.size()
    expected = layer(graph, X).detach()
    for clone in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        assert_equal(clone(graph, X), expected)
    assert plan_cache.size() == before + 1
    del graph
    assert plan_cache.size() == before


FULL = with_degrees([3, 1, 7, 2], num_src=5)
SOURCES, TARGETS = FULL.edge_index


@every_reduction
@pytest.mark.parametrize("op", ["add", "sub", "mul", "div"])
@pytest.mark.parametrize("shape", [(1, 1), (3, 1), (1, 4), (3, 4)], ids=str)
def test_gspmm_is_its_formula(op, reduce, shape):
    def formula(x, y):
        messages = getattr(torch, op)(x[SOURCES], y)
        fold = getattr(torch, {"min": "amin", "max": "amax"}.get(reduce, reduce))
        return torch.stack([fold(messages[row == TARGETS], 0) for row in range(FULL.num_dst)])

    inputs = randn(5, 3, 4).double(), randn(FULL.num_edges, *shape, seed=1).double()
    actual = with_gradients(getattr(ops, f"u_{op}_e_{reduce}"), FULL.graph(), *inputs)
    assert_close(actual, with_gradients(formula, *inputs))


@pytest.mark.parametrize(
    ("name", "formula"),
    [
        ("u_add_v", torch.add),
        ("u_mul_v", torch.mul),
        ("u_dot_v", lambda x, y: (x * y).sum(-1, keepdim=True)),
    ],
)
def test_gsddmm_broadcasts_after_the_first_dimension(name, formula):
    inputs = randn(5, 3, 4), randn(4, 4, seed=1)
    expected = with_gradients(lambda x, y: formula(x[SOURCES], y[TARGETS, None]), *inputs)
    assert_close(with_gradients(getattr(ops, name), FULL.graph(), *inputs), expected)


@pytest.mark.parametrize(("norm_by", "ends"), [("src", SOURCES), ("dst", TARGETS)])
def test_edge_softmax(norm_by, ends):
    logits = randn(FULL.num_edges, 2, 1)
    totals = torch.zeros(5, 2, 1).index_add(0, ends, logits.exp())
    weights = ops.edge_softmax(FULL.graph(), logits, norm_by=norm_by)
    assert_close(weights, logits.exp() / totals[ends])


def test_a_target_with_no_edges_gets_infinity_from_the_operators_and_zero_from_the_layers():
    graph, x = CASES["isolated"].graph(), torch.ones(7)
    assert ops.copy_u_max(graph, x)[:2].tolist() == [-torch.inf, 1]
    assert ops.copy_u_min(graph, x)[:2].tolist() == [torch.inf, 1]
    assert rf.dgl.GINConv(None, "max")(graph, x)[:2].tolist() == [1, 2]


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (TypeError, "a DGLGraph or a rowfold.Graph", lambda g: ops.copy_u(SMALL.edge_index, X)),
        (TypeError, "dgl_graph must be a DGLGraph, got Graph", rf.Graph.from_dgl),
        (TypeError, "feat must be a torch tensor", lambda g: rf.dgl.GINConv()(g, X.numpy())),
        (DGLError, "feat must have 5 rows", lambda g: rf.dgl.GINConv()(g, X[:4])),
        (DGLError, "feat must have 4 rows", lambda g: rf.dgl.GINConv()(g, (X, X))),
        (DGLError, "edge_weight must have 8 rows", lambda g: rf.dgl.GINConv()(g, X, X)),
        (DGLError, "reduce_op must be one of", lambda g: ops.gspmm(g, "mul", "prod", X, X)),
        (DGLError, "not valid for broadcasting", lambda g: ops.u_add_v(g, X, X[:4, :2])),
        (DGLError, "eids must lie in", lambda g: ops.edge_softmax(g, X[:2], [0, -1])),
        (DGLError, "the same dtype", lambda g: ops.u_add_v(g, X, X[:4].double())),
    ],
)
def test_bad_input(error, message, call):
    with raises(error, message):
        call(SMALL.graph())


@pytest.mark.parametrize(("name", "shape"), [("GATConv", (1, 2, 3)), ("GATv2Conv", (2, 3))])
def test_a_middle_dimension_of_one_stays_only_where_dgl_keeps_it(name, shape):
    layer = getattr(rf.dgl, name)(4, 3, 2, residual=True)
    graph, x = rf.Graph(torch.tensor([[0, 1], [1, 0]])), torch.randn(2, 4)
    out = layer(graph, x.unsqueeze(1))
    assert out.shape == (2, *shape)
    torch.testing.assert_close(out.view(2, 2, 3), layer(graph, x))
