"""`rowfold.dgl`'s layers against DGL's own, on shared weights."""

import inspect

import pytest
import torch
from dgl_checks import as_dgl, assert_same, dgl, doubles
from record_dgl import recording

import rowfold as rf
import rowfold.dgl
from dgl_cases import ANY_DEGREE, LAYERS, RECORDING, build, each
from drop_in_checks import (
    assert_accepts_as_much,
    assert_finite_where_stock_is,
    assert_saves_no_more,
)
from graph_cases import CASES, Case, with_degrees
from helpers import assert_close, assert_equal, with_gradients

PAIRED = [
    ("GraphConv", (6, 4), ANY_DEGREE),
    *(("SAGEConv", ((6, 7), 4, kind), {}) for kind in ("mean", "pool", "lstm")),
    ("GATConv", ((6, 7), 5, 3), {"residual": True, **ANY_DEGREE}),
    ("GATv2Conv", ((6, 7), 5, 3), {"residual": True, **ANY_DEGREE}),
    ("GATv2Conv", ((6, 7), 5, 3), {"share_weights": True, **ANY_DEGREE}),
    ("DotGatConv", ((6, 7), 5, 3), ANY_DEGREE),
]
WEIGHTED = [row for row in LAYERS if row[0] not in ("GATv2Conv", "DotGatConv")]
ATTENTION = [row for row in LAYERS if "gat" in row[0].lower()]
NAMES = sorted({row[0] for row in LAYERS})

SQUARE = with_degrees([3, 0, 1, 7, 2, 20, 0, 3] * 3)
BLOCK = CASES["few targets"]


def both(row, dtype=torch.float64):
    ours, theirs = build(rowfold.dgl, row).to(dtype), build(dgl.nn, row).to(dtype)
    for parameter in theirs.parameters():
        torch.nn.init.uniform_(parameter, -0.5, 0.5)
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs


def compare(row, *args, **kwargs):
    ours, theirs = both(row)
    assert_same(ours, theirs, *args, **kwargs)
    assert vars(ours)["fallback_reason"] is None


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("method", ["__init__", "forward"])
def test_signatures(name, method):
    def described(library):
        parameters = inspect.signature(getattr(getattr(library, name), method)).parameters
        return [(p.name, p.kind, p.default) for p in parameters.values()]

    assert described(rowfold.dgl) == described(dgl.nn)


@each(LAYERS + PAIRED)
def test_a_seed_gives_the_same_checkpoint_in_the_same_order(row):
    ours, theirs = build(rowfold.dgl, row), build(dgl.nn, row)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    assert_equal(ours.state_dict(), theirs.state_dict())
    assert_equal(list(ours.parameters()), list(theirs.parameters()))
    assert repr(ours) == repr(theirs)


def test_the_recording_that_stands_in_for_dgl_is_dgls():
    # Some gradients cancel to zero, and what rounding leaves of them varies with the processor.
    assert_close(torch.load(RECORDING), recording(), terms=1)


@each(LAYERS)
@pytest.mark.parametrize("case", ["isolated", "duplicates", "loops", "power law"])
def test_graphs(row, case):
    compare(row, as_dgl(CASES[case]), doubles(CASES[case].num_src, 6))


@each(LAYERS)
def test_an_undirected_graph(row):
    compare(row, dgl.add_reverse_edges(as_dgl(SQUARE, idtype=torch.int32)), doubles(24, 6))


@each(LAYERS)
def test_a_graph_with_no_edges(row):
    (ours, theirs), graph, x = both(row), as_dgl(CASES["no edges"]), doubles(5, 6)
    if row[0] == "SAGEConv" and row[1][2] == "lstm":  # DGL fails here.
        assert_close(ours(graph, x), theirs.fc_self(x))
    else:
        assert_close(ours(graph, x), theirs(graph, x))


@each(LAYERS)
def test_a_sampled_block(row):
    seeds = torch.tensor([5, 1, 3, 13])
    block = dgl.to_block(dgl.sampling.sample_neighbors(as_dgl(SQUARE), seeds, 4), seeds)
    compare(row, block, doubles(block.num_src_nodes(), 6))


@each(LAYERS)
def test_a_rowfold_graph_stands_for_a_block(row):
    (ours, theirs), x = both(row), doubles(BLOCK.num_src, 6)
    expected = with_gradients(theirs, as_dgl(BLOCK, block=True), x)
    assert_close(with_gradients(ours, BLOCK.graph(), x), expected, ulps=4096, terms=1)


@each([row for row in LAYERS if row[0] != "DotGatConv"] + PAIRED)
@pytest.mark.parametrize("case", ["few sources", "few targets"])
def test_a_pair_of_features(row, case):
    case, width = CASES[case], 7 if row in PAIRED else 6
    compare(row, as_dgl(case), (doubles(case.num_src, 6), doubles(case.num_dst, width, seed=1)))


@each(WEIGHTED)
@pytest.mark.parametrize("case", [SQUARE, BLOCK], ids=["graph", "block"])
def test_edge_weights(row, case):
    (ours, theirs), graph = both(row), as_dgl(case, block=case is BLOCK)
    x, weight = doubles(case.num_src, 6), doubles(case.num_edges, seed=1)
    for shaped in (weight,) if row[0] == "GATConv" else (weight, weight.unsqueeze(1)):
        calls = [lambda x, w, f=f: f(graph, x, edge_weight=w) for f in (ours, theirs)]
        assert_same(*calls, x, shaped)


@each([("GraphConv", (6, 4), ANY_DEGREE), ("SAGEConv", (6, 4, "mean"), {})])
def test_a_weight_for_each_feature_applies_where_it_does_in_dgl(row):
    weight = doubles(BLOCK.num_edges, 4, seed=1)
    compare(row, as_dgl(BLOCK, block=True), doubles(BLOCK.num_src, 6), edge_weight=weight)


@pytest.mark.parametrize("dtype", [torch.bool, torch.int64, torch.float32], ids=str)
def test_gat_promotes_its_edge_weights(dtype):
    weight = (torch.arange(SQUARE.num_edges) % 3).to(dtype)
    layers, graph = both(("GATConv", (6, 4, 2), ANY_DEGREE)), as_dgl(SQUARE)
    assert_same(*(lambda x, f=f: f(graph, x, weight) for f in layers), doubles(24, 6))


def test_an_external_weight():
    row = "GraphConv", (6, 4), {"weight": False, **ANY_DEGREE}
    compare(row, as_dgl(SQUARE), doubles(24, 6), doubles(6, 4, seed=1))


@each(ATTENTION)
def test_attention_weights(row):
    compare(row, as_dgl(SQUARE), doubles(24, 6), get_attention=True)


@each([row for row in LAYERS if row[0] in ("GraphConv", "GINConv", "GATConv")])
def test_features_with_more_dimensions(row):
    options = {"get_attention": True} if row[0] == "GATConv" else {}
    compare(row, as_dgl(SQUARE), doubles(24, 2, 6), **options)


@each([row for row in LAYERS if "lstm" not in row[1]])
def test_float32_at_a_size_that_uses_pooled_buffers(row):
    case = with_degrees([2, 0, 5] * 16000)
    x = doubles(case.num_src, 6).float()
    ours, theirs = both(row, torch.float32)
    actual, expected = (with_gradients(layer, as_dgl(case), x) for layer in (ours, theirs))
    assert_close(actual[0], expected[0], ulps=256)
    # Rounding can flip a maximum or a ReLU, which changes a few elements of a gradient outright.
    for got, wanted in zip(actual[1:], expected[1:], strict=True):
        assert (got - wanted).norm() <= 1e-3 * wanted.norm()


@each(LAYERS)
def test_a_block_with_many_sources_for_each_edge(row, monkeypatch):
    """A large block's paths: pooled buffers, and for GraphConv a weight for each edge."""
    monkeypatch.setattr("rowfold._torch.dense._LEAST_BYTES", 0)
    edges = torch.tensor([[0, 7, 7, 1, 30, 7, 0], [0, 0, 1, 1, 1, 3, 3]])
    compare(row, as_dgl(Case(edges, 40, 4), block=True), doubles(40, 6))


@each([row for row in ATTENTION if row[0] != "DotGatConv"])
def test_a_hooked_or_replaced_step_runs_as_in_dgl(row):
    seen, layers = [], both(row)
    for layer in layers:
        layer.leaky_relu = torch.nn.Tanh()
        layer.attn_drop.register_forward_hook(lambda module, args, out: seen.append(out))
    assert_same(*layers, as_dgl(SQUARE), doubles(24, 6), get_attention=True)
    assert_close(*seen, ulps=4096)
    assert layers[0].fallback_reason == "leaky_relu is hooked or replaced"


@each([(name, sizes, {"feat_drop": 0.5}) for name, sizes, _ in PAIRED[1:6]])
def test_a_seed_drops_the_same_features(row):
    graph, results = as_dgl(with_degrees([3, 1, 2], 9)), []
    for layer in both(row):
        torch.manual_seed(1)
        results.append(layer(graph, (doubles(9, 6), doubles(3, 7))))
    assert_close(*results, ulps=4096)


ISOLATED, X = CASES["isolated"], torch.ones(7, 6)
MISTAKES = {
    "norm": lambda nn: nn.GraphConv(6, 4, norm="sym"),
    "SAGE aggregator": lambda nn: nn.SAGEConv(6, 4, "sum"),
    "GraphConv degree": lambda nn: nn.GraphConv(6, 4)(as_dgl(ISOLATED), X),
    "GAT degree": lambda nn: nn.GATConv(6, 4, 2)(as_dgl(ISOLATED), X),
    "GATv2 degree": lambda nn: nn.GATv2Conv(6, 4, 2)(as_dgl(ISOLATED), X),
    "DotGat degree": lambda nn: nn.DotGatConv(6, 4, 2)(as_dgl(ISOLATED), X),
    "two weights": lambda nn: nn.GraphConv(6, 6, **ANY_DEGREE)(as_dgl(ISOLATED), X, X[:6]),
    "rows": lambda nn: nn.GINConv()(as_dgl(ISOLATED), X[:5]),
    "gcn pair": lambda nn: nn.SAGEConv((6, 3), 4, "gcn")(as_dgl(ISOLATED), (X, X[:, :3])),
    "no block": lambda nn: nn.GATConv(6, 4, 2, **ANY_DEGREE)(as_dgl(BLOCK), torch.ones(50, 6)),
}


@pytest.mark.parametrize("mistake", MISTAKES.values(), ids=MISTAKES.keys())
def test_mistakes_raise_dgls_own_error(mistake):
    for library in (dgl.nn, rf.dgl):
        with pytest.raises(dgl.DGLError):
            mistake(library)


def _arguments(row, block):
    case = BLOCK if block else SQUARE
    arguments = {"graph": as_dgl(case, block), "feat": doubles(case.num_src, 6)}
    if row in WEIGHTED:
        arguments["edge_weight"] = doubles(case.num_edges, seed=1)
    return arguments


@each(LAYERS)
@pytest.mark.parametrize("block", [False, True])
def test_whatever_dgl_accepts_gives_dgls_result(row, block):
    def refuse_outer_products(_, __, out):
        assert out.dim() < 3 or out.shape[1] <= 3  # See "Differences from DGL" in the manual.

    ours, theirs = both(row)
    theirs.register_forward_hook(refuse_outer_products)
    assert_accepts_as_much(ours, theirs, _arguments(row, block))


@each(LAYERS)
@pytest.mark.parametrize("block", [False, True])
def test_an_input_that_dgl_does_not_save_may_be_changed(row, block):
    arguments = _arguments(row, block)
    assert_saves_no_more(*both(row), arguments)
    assert_saves_no_more(*both(row), {key: arguments[key] for key in ("graph", "feat")})


@each(LAYERS)
def test_a_source_that_nothing_reads_may_hold_nan(row):
    graph, x = dgl.create_block(([0, 1, 2], [0, 1, 1]), 9, 2), doubles(9, 6)
    x[8] = torch.nan
    assert_finite_where_stock_is(*(with_gradients(layer, graph, x) for layer in both(row)))


@each(ATTENTION)
def test_returned_attention_weights_are_on_the_outputs_path(row):
    def gradient(layer):
        out, weights = layer(as_dgl(SQUARE), doubles(SQUARE.num_src, 6), get_attention=True)
        weights.retain_grad()
        out.square().sum().backward()
        return weights.grad

    assert_close(*map(gradient, both(row)), ulps=4096, terms=1)
