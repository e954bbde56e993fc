"""Sampled mini-batches: only the rows that the seeds need, on views of one plan."""

import copy
from pickle import dumps, loads

import pytest
import torch
import torch_geometric.nn as pyg
import torch_geometric.typing
from torch_geometric.data import Data
from torch_geometric.loader import NeighborLoader
from torch_geometric.utils import trim_to_layer

import rowfold as rf
from graph_cases import power_law
from helpers import KernelCalls, assert_close, assert_equal, compiled, raises, randn, with_gradients
from layer_checks import share_weights
from layer_table import F64, MAIN, REQUIRED, WIDTH
from rowfold.cli.bench.sampler import Sampler

CASE = power_law(400, 2400)
PNA = {key: REQUIRED["PNAConv"][key] for key in ("aggregators", "scalers", "deg")}


def sample(seeds=4):
    return Sampler(CASE.edge_index, CASE.num_src).sample(torch.arange(seeds), [4, 3, 2])


BATCH = sample()
NODES, EDGES = BATCH.nodes_per_hop, BATCH.edges_per_hop
X = randn(sum(NODES), WIDTH, dtype=F64)
COUNTS = {"num_sampled_nodes_per_hop": NODES, "num_sampled_edges_per_hop": EDGES}
WEIGHTS = randn(sum(EDGES), dtype=F64, seed=1).exp()
ATTRIBUTES = randn(sum(EDGES), 2, dtype=F64, seed=2)


def model_pair(name, layers=3, **options):
    def make():
        return getattr(pyg, name)(WIDTH, 4, layers, 3, act="tanh", **options)

    return share_weights(rf.accelerate(make()), make())


def rows_of_each_layer(model):
    rows = []
    for conv in model.convs:
        conv.register_forward_hook(lambda _, x, out: rows.append(len(out)))
    return rows


@pytest.mark.parametrize(
    ("name", "options", "edge_values"),
    [
        ("GraphSAGE", {}, ()),
        ("GraphSAGE", {"aggr": "max", "jk": "last"}, ()),
        ("GraphSAGE", {"aggr": "mul"}, ()),  # Through the compiler.
        ("GraphSAGE", {"norm": torch.nn.LayerNorm(4)}, ()),
        ("GCN", {}, ()),
        ("GCN", {"add_self_loops": False}, ()),
        ("GCN", {"improved": True}, (WEIGHTS,)),
        ("GIN", {}, ()),
        ("GAT", {}, ()),
        ("GAT", {"v2": True, "edge_dim": 2}, (None, ATTRIBUTES)),
        ("PNA", PNA | {"edge_dim": 2}, (None, ATTRIBUTES)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_ready_made_model_gives_pygs_result_from_fewer_rows(name, options, edge_values):
    ours, stock = model_pair(name, **options)
    rows, args = rows_of_each_layer(ours), (X, BATCH.edge_index, *edge_values)
    actual, expected = (with_gradients(model, *args, **COUNTS) for model in (ours, stock))
    assert_close(actual, expected, ulps=2**14, terms=1)
    assert rows == [sum(NODES[:3]), sum(NODES[:2]), sum(NODES[:2])]
    assert {row.path for row in rf.report(ours)} == {"fast"}


def test_all_layers_share_one_plan(planned):
    model_pair("GraphSAGE")[0](X, BATCH.edge_index, **COUNTS).sum().backward()
    assert planned == [(sum(NODES), sum(NODES[:3]))]
    model_pair("GraphSAGE")[0](X, BATCH.edge_index).sum().backward()
    assert len(planned) == 2


@pytest.mark.parametrize("name", ["GraphSAGE", "GIN"])
@pytest.mark.parametrize("training", [True, False])
def test_batch_statistics_see_the_rows_that_they_see_in_pyg(name, training):
    ours, stock = (model.train(training) for model in model_pair(name, norm="batch_norm"))
    rows = rows_of_each_layer(ours)
    assert_close(*(m(X, BATCH.edge_index, **COUNTS) for m in (ours, stock)), ulps=2**14)
    assert rows[0] == sum(NODES if training else NODES[:3])


def test_fewer_layers_than_hops_and_counts_that_do_not_add_up():
    pair = model_pair("GraphSAGE", layers=2)
    assert_close(*(model(X, BATCH.edge_index, **COUNTS) for model in pair))
    padded = torch.cat([X, X[:2]])
    assert_close(*(model(padded, BATCH.edge_index, **COUNTS) for model in pair))


NO_BLOCKS = ("SGConv", "APPNP", "LGConv", "GCN2Conv", "TAGConv", "ChebConv", "MixHopConv")


@pytest.mark.parametrize("row", [row for row in MAIN if row.name not in NO_BLOCKS], ids=str)
def test_a_layer_on_a_block_gives_the_first_rows(row):
    (ours, stock), arguments = row.pair(), row.arguments(BATCH.edge_index, sum(NODES))
    _, block, _ = rf.nn.trim_to_layer(0, NODES, EDGES, X, BATCH.edge_index)
    with KernelCalls() as kernels:
        actual = ours(**arguments | {"edge_index": block})
    assert kernels.calls
    assert_close(actual, stock(**arguments)[: sum(NODES[:3])], ulps=1024, terms=1)


def test_a_hand_written_model_ends_with_just_the_seeds():
    ours, stock = model_pair("GraphSAGE")
    x, edges = X, BATCH.edge_index
    for layer, conv in enumerate(ours.convs):
        x, edges, _ = rf.nn.trim_to_layer(layer, NODES, EDGES, x, edges)
        x = conv(x.tanh() if layer else x, edges)
    assert_close(x, stock(X, BATCH.edge_index)[: NODES[0]])


def test_one_compiled_model_takes_every_batch():
    ours, stock = model_pair("GraphSAGE")
    fast = compiled(ours, dynamic=True)
    for seeds, stance in ((7, "default"), (11, "fail_on_recompile")):
        batch = sample(seeds)
        args = randn(len(batch.nodes), WIDTH, dtype=F64), batch.edge_index
        with torch.compiler.set_stance(stance):
            actual = with_gradients(fast, *args, **batch.counts)
        assert_close(actual, with_gradients(stock, *args, **batch.counts), ulps=1024, terms=1)


@pytest.mark.skipif(not torch_geometric.typing.WITH_PYG_LIB, reason="pyg-lib is not installed")
def test_the_batches_of_a_neighbor_loader():
    data = Data(randn(CASE.num_src, WIDTH, dtype=F64), CASE.edge_index)
    ours, stock = model_pair("GraphSAGE")
    rows = rows_of_each_layer(ours)
    for batch in NeighborLoader(data, [4, 3, 2], batch_size=100):
        counts = dict(zip(COUNTS, (batch.num_sampled_nodes, batch.num_sampled_edges), strict=True))
        assert_close(*(model(batch.x, batch.edge_index, **counts) for model in (ours, stock)))
        assert rows[-3] == sum(batch.num_sampled_nodes[:3])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((4, NODES, EDGES, X), "layer must be from 0 to 3, got 4"),
        ((0, NODES, EDGES, X[:5]), f"x must have {len(X)} rows for 3 hops, got 5"),
    ],
)
def test_bad_counts(arguments, message):
    with raises(ValueError, message):
        rf.nn.trim_to_layer(*arguments, BATCH.edge_index)


def test_a_block_needs_a_count_for_the_seeds():
    with raises(ValueError, "must count the seeds and then each hop"):
        rf.nn.trim_to_layer(0, NODES[:-1], EDGES, X, rf.Graph(BATCH.edge_index, len(X)))


@pytest.mark.parametrize("layer", [0, 1, 2])
def test_what_has_no_block_is_trimmed_as_pyg_trims_it(layer):
    key, listed = ("a", "to", "a"), BATCH.edge_index
    for arguments in [
        ({"a": NODES}, {key: EDGES}, {"a": X}, {key: listed}, {key: WEIGHTS}),
        (NODES[1:], EDGES, X, listed),
        (NODES, EDGES, X, torch.cat([listed[:, :1], listed], 1)),
    ]:
        ours, stock = (trim(layer, *arguments) for trim in (rf.nn.trim_to_layer, trim_to_layer))
        assert_equal(ours, stock)


def test_a_model_may_have_one_layer_more_than_the_batch_has_hops():
    def run(trim, convs):
        x, edges = X, BATCH.edge_index
        for layer, conv in enumerate(convs):
            x, edges, _ = trim(layer, NODES, EDGES, x, edges)
            x = conv(x, edges)
        return x

    ours, stock = model_pair("GraphSAGE", layers=4)
    assert_close(run(rf.nn.trim_to_layer, ours.convs), run(trim_to_layer, stock.convs))


@pytest.mark.parametrize("duplicate", [lambda m: m, copy.deepcopy, lambda m: loads(dumps(m))])
def test_a_list_of_modules_replaced_after_accelerate(duplicate):
    ours, stock = map(duplicate, model_pair("GraphSAGE"))
    rows = rows_of_each_layer(ours)
    ours(X, BATCH.edge_index, **COUNTS)
    assert rows[0] == sum(NODES[:3])
    for model in (ours, stock):
        model.norms = torch.nn.ModuleList([torch.nn.BatchNorm1d(4).double(), *model.norms[1:]])
    assert_close(*(m(X, BATCH.edge_index, **COUNTS) for m in (ours, stock)), ulps=2**14)


def test_modules_replaced_after_accelerate():
    def assert_same():
        actual, expected = (model(X, BATCH.edge_index, **COUNTS) for model in (ours, stock))
        assert_close(actual, expected, ulps=2**14, terms=1)

    ours, stock = model_pair("GraphSAGE")
    for model in (ours, stock):
        model.norms[0] = torch.nn.BatchNorm1d(4).double()
    assert_same()
    rf.restore(ours.convs[1])
    assert_same()


def test_scripting_leaves_the_trimming_in_place():
    ours, _ = model_pair("GraphSAGE")
    torch.jit.script(ours)
    rows = rows_of_each_layer(ours)
    ours(X, BATCH.edge_index, **COUNTS)  # The layers resume here.
    ours(X, BATCH.edge_index, **COUNTS)
    assert rows[3:] == [sum(NODES[:3]), sum(NODES[:2]), sum(NODES[:2])]


def test_an_activation_that_mixes_rows_gets_all_of_them():
    def make():
        return pyg.GraphSAGE(WIDTH, 4, 3, act=torch.nn.Sequential(torch.nn.BatchNorm1d(4)))

    ours, stock = share_weights(rf.accelerate(make()), make())
    torch.testing.assert_close(*(model(X, BATCH.edge_index, **COUNTS) for model in (ours, stock)))


def test_an_edge_into_the_outermost_hop():
    edges = BATCH.edge_index.clone()
    edges[1, -1] = len(X) - 1
    torch.testing.assert_close(*(model(X, edges, **COUNTS) for model in model_pair("GraphSAGE")))
