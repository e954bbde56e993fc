"""DGL's graphs as inputs, and `accelerate` on DGL's models."""

import copy
import gc
import pickle

import pytest
import torch
from dgl_checks import as_dgl, assert_same, dgl, doubles

import rowfold as rf
from graph_cases import CASES
from helpers import assert_close, assert_equal
from rowfold._torch import plan_cache
from rowfold.dgl import _layer, ops

CASE = CASES["loops"]


@pytest.fixture
def planned(monkeypatch):
    """Lists the number of edges of each DGLGraph that is planned."""
    sizes, plan = [], rf.Graph.from_dgl
    monkeypatch.setattr(rf.Graph, "from_dgl", lambda g: sizes.append(g.num_edges()) or plan(g))
    return sizes


def heterograph():
    edges = {
        ("user", "follows", "user"): ([0, 1, 2], [1, 2, 0]),
        ("user", "rates", "item"): ([0, 2, 2, 1], [1, 0, 1, 0]),
    }
    return dgl.heterograph(edges)


@pytest.mark.parametrize("case", CASES.values(), ids=CASES.keys())
@pytest.mark.parametrize("form", ["coo", "csr", "csc"])
def test_from_dgl_keeps_the_edges_and_their_order(case, form):
    graph = rf.Graph.from_dgl(as_dgl(case, idtype=torch.int32).formats(form))
    assert (graph.num_src, graph.num_dst) == (case.num_src, case.num_dst)
    assert_equal(graph.edge_index, case.edge_index.int())


def test_from_dgl_wants_one_edge_type():
    with pytest.raises(ValueError, match=r"one edge type, got 2.*graph\[etype\]"):
        rf.Graph.from_dgl(heterograph())
    graph = rf.Graph.from_dgl(heterograph()["rates"])
    assert (graph.num_src, graph.num_dst, graph.num_edges) == (3, 2, 4)


def test_layers_steps_and_local_copies_share_one_plan(planned):
    graph, layer = as_dgl(CASE), rf.dgl.SAGEConv(2, 2, "mean").double()
    for _ in range(2):
        layer(graph, doubles(4, 2)).sum().backward()
        ops.copy_u_sum(graph.local_var(), doubles(4, 2))
    assert planned == [7]


EDITS = {
    "add_edges": lambda graph: graph.add_edges([3], [2]),
    "remove_edges": lambda graph: graph.remove_edges([1]),
    "add_nodes": lambda graph: graph.add_nodes(2),
    "remove_nodes": lambda graph: graph.remove_nodes([0]),
    "as many edges": lambda graph: (graph.remove_edges([1]), graph.add_edges([3], [3])),
}


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS.keys())
def test_an_edit_is_seen(edit):
    graph = as_dgl(CASE)
    ops.copy_u_sum(graph, doubles(4, 2))
    edit(graph)
    assert_same(ops.copy_u_sum, dgl.ops.copy_u_sum, graph, doubles(graph.num_nodes(), 2))


def test_other_edges_with_the_same_features_have_their_own_plan():
    graph = as_dgl(CASE)
    other = copy.copy(graph)
    other._graph = dgl.reverse(graph)._graph
    for each in (graph, other, graph):
        assert_same(ops.copy_u_sum, dgl.ops.copy_u_sum, each, doubles(4, 2))


def test_a_plan_goes_with_its_graph_and_stays_out_of_its_pickle():
    gc.collect()
    graph, before = as_dgl(CASE), plan_cache.size()
    stored = pickle.dumps(graph)
    ops.copy_u_sum(graph, doubles(4, 2))
    assert plan_cache.size() > before
    assert len(pickle.dumps(graph)) == len(stored)
    del graph
    assert plan_cache.size() == before


def test_each_relation_of_a_heterograph_is_planned_once(planned):
    layers = {"follows": dgl.nn.GraphConv(3, 2), "rates": dgl.nn.SAGEConv(3, 2, "mean")}
    stock = dgl.nn.HeteroGraphConv(layers).double()
    model, graph = rf.accelerate(copy.deepcopy(stock)), heterograph()
    for _ in range(3):
        assert_same(model, stock, graph, {"user": doubles(3, 3), "item": doubles(2, 3)})
    assert sorted(planned) == [3, 4]


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        layers = [
            dgl.nn.GraphConv(3, 4, activation=torch.nn.ELU(inplace=True)),
            dgl.nn.SAGEConv(4, 4, "lstm"),
            dgl.nn.GINConv(torch.nn.Linear(4, 4), learn_eps=True),
            dgl.nn.GATConv(4, 2, 2, residual=True),
            dgl.nn.GATv2Conv(4, 2, 2),
            dgl.nn.DotGatConv(4, 2, 2),
        ]
        self.layers = torch.nn.ModuleList(layers).double()

    def forward(self, graph, x):
        for layer in self.layers:
            x = layer(graph, x).flatten(1)
        return x


@pytest.fixture
def graph():
    return dgl.add_self_loop(as_dgl(CASE))


def paths(model):
    return [row.path for row in rf.report(model)]


def test_accelerate_changes_only_the_classes(graph):
    model, stock = Model(), Model()
    parameters = list(model.parameters())
    assert paths(model) == ["stock"] * 6
    assert rf.accelerate(model) is model
    assert paths(model) == ["not run"] * 6
    assert_same(model, stock, graph, doubles(4, 3))
    assert paths(model) == ["fast"] * 6
    assert all(a is b for a, b in zip(parameters, model.parameters(), strict=True))
    assert repr(model) == repr(stock)
    assert all(isinstance(a, type(b)) for a, b in zip(model.layers, stock.layers, strict=True))
    assert_close(model(rf.Graph.from_dgl(graph), doubles(4, 3)), stock(graph, doubles(4, 3)))


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_an_accelerated_model_copies_and_restores(graph, clone):
    model = rf.accelerate(Model())
    expected = model(graph, doubles(4, 3))
    model = clone(model)
    assert_equal(model(graph, doubles(4, 3)), expected)
    assert paths(model) == ["fast"] * 6
    assert list(map(type, rf.restore(model).layers)) == list(map(type, Model().layers))
    assert_close(model(graph, doubles(4, 3)), expected)


def test_what_is_left_alone_is_reported():
    class Mine(dgl.nn.GraphConv):
        pass

    model = torch.nn.ModuleList([Mine(2, 2), dgl.nn.EdgeConv(2, 2), dgl.nn.EdgeWeightNorm()])
    with pytest.warns(UserWarning, match="nothing to change"):
        rf.accelerate(model)
    assert [row.reason for row in rf.report(model)] == [
        "it is a subclass of DGL's layer: derive it from rowfold.dgl.GraphConv",
        "rowfold.dgl has no such layer",
    ]


def test_without_a_back_end_dgls_own_code_runs(graph, monkeypatch):
    monkeypatch.setattr(_layer, "kernel_obstacle", lambda *_: "no back end")
    model = rf.accelerate(Model())
    assert_equal(model(graph, doubles(4, 3)), Model()(graph, doubles(4, 3)))
    assert {row.reason for row in rf.report(model)} == {"no back end"}


def test_sparse_features_run_through_dgls_own_code(graph):
    ours, theirs, x = rf.dgl.GraphConv(3, 2), dgl.nn.GraphConv(3, 2), torch.eye(4, 3).to_sparse()
    ours.load_state_dict(theirs.state_dict())
    assert_equal(ours(graph, x), theirs(graph, x))
    assert ours.fallback_reason == "the features are sparse"


def test_training_follows_dgls_also_under_the_profiler(graph):
    models = rf.accelerate(Model()), Model()
    for model in models:
        optimizer = torch.optim.SGD(model.parameters(), 0.05)
        with torch.autograd.profiler.profile():
            for _ in range(5):
                optimizer.zero_grad()
                model(graph, doubles(4, 3)).square().mean().backward()
                optimizer.step()
    assert_close(*(model.state_dict() for model in models), ulps=4096, terms=1)


def test_autocast_and_second_derivatives_on_this_torch(graph):
    layer, x = rf.dgl.GATConv(3, 2, 2), doubles(4, 3)
    with torch.autocast("cpu", torch.bfloat16):
        rounded = layer(graph, x.float())
    torch.testing.assert_close(rounded, layer(graph, x.float()), atol=0.05, rtol=0.05)
    layer.double()
    assert torch.autograd.gradgradcheck(lambda x: layer(graph, x), x.requires_grad_())


def test_the_cache_keeps_as_many_of_dgls_graphs_as_of_any_others(monkeypatch):
    graphs, x = [as_dgl(CASE) for _ in range(plan_cache.MAX_PLANS)], torch.ones(CASE.num_src, 2)
    rf.empty_cache()
    for _ in range(2):
        for graph in graphs:
            rf.dgl.ops.copy_u_sum(graph, x)
        monkeypatch.setattr(rf.Graph, "from_dgl", lambda _: pytest.fail("planned again"))
