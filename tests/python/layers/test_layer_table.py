"""Every layer, option and kind of input against PyG: outputs and gradients, on the fast path."""

import inspect

import pytest
import torch
import torch_geometric.nn
import torch_geometric.typing
from torch_geometric import EdgeIndex
from torch_geometric.data import Batch, Data

import rowfold as rf
from graph_cases import CASES, SMALL, every_square_case, with_degrees
from helpers import (
    KernelCalls,
    assert_close,
    assert_equal,
    raises,
    randn,
    saved_sizes,
    with_gradients,
)
from layer_checks import assert_same_layer, share_weights
from layer_table import DEFAULTS, F64, MAIN, OPTIONS, RELATIONS, TABLE, WIDTH, Row, takes

# Loops, a doubled edge, and nodes without in-edges and without any.
EDGES = torch.tensor([[0, 1, 1, 2, 3, 3, 4, 0, 5, 2, 4, 1], [1, 0, 2, 2, 1, 0, 0, 3, 3, 4, 4, 2]])
NODES = 7
SIMPLE = EDGES[:, :-1]  # As a matrix has them: no edge twice.


def rows(table):
    return pytest.mark.parametrize("row", table, ids=str)


def named(*names):
    return [row for row in MAIN if row.name in names]


def compare(row, arguments, ours=None, pair=None, **options):
    """`ours` holds the arguments that only rowfold's layer is given."""
    stock_args = tuple(arguments.values())
    args = tuple((arguments | (ours or {})).values())
    return assert_same_layer(*(pair or row.pair()), *args, stock_args=stock_args, **options)


def test_the_table_has_every_layer():
    assert {name for name in rf.nn.__all__ if name[0].isupper()} == set(OPTIONS)


@rows(TABLE)
def test_every_layer_and_option(row):
    arguments = row.arguments(EDGES, NODES)
    compare(row, arguments)
    compare(row, arguments, {"edge_index": rf.Graph(EDGES, NODES)})


@rows(DEFAULTS)
def test_a_layer_made_directly_looks_and_acts_like_pygs(row):
    ours, stock = share_weights(getattr(rf.nn, row.name)(**row.constructor()), row.stock())
    compare(row, row.arguments(EDGES, NODES), pair=(ours, stock))
    assert isinstance(ours, type(stock))
    assert repr(ours) == repr(stock)
    assert_equal(ours.state_dict(), stock.state_dict())
    for method in ("__init__", "forward"):
        names = [list(inspect.signature(getattr(m, method)).parameters) for m in (ours, stock)]
        assert names[0] == names[1]


@rows(MAIN)
@every_square_case
def test_every_graph(row, case):
    if row.name in ("ChebConv", "PNAConv") and case.num_src == 0:
        pytest.skip("PyG's layer fails without nodes")
    compare(row, row.arguments(case.edge_index, case.num_src))


@rows(MAIN)
def test_other_edge_lists(row):
    arguments = row.arguments(EDGES, NODES)
    for edges in (EDGES.int(), EdgeIndex(EDGES, sparse_size=(NODES, NODES)), EdgeIndex(EDGES)):
        compare(row, arguments, {"edge_index": edges})


def matrix(kind, values):
    """The adjacency of SIMPLE, whose rows are targets."""
    coo = torch.sparse_coo_tensor(SIMPLE.flip(0), values, (NODES, NODES, *values.shape[1:]))
    if kind.startswith("SparseTensor"):
        if not torch_geometric.typing.WITH_TORCH_SPARSE:
            pytest.skip("torch_sparse is not installed")
        return torch_geometric.typing.SparseTensor(
            row=SIMPLE[1],
            col=SIMPLE[0],
            value=values if kind == "SparseTensor" else None,
            sparse_sizes=(NODES, NODES),
        )
    return coo.coalesce() if kind == "coo" else coo.coalesce().to_sparse_csr()


MATRICES = pytest.mark.parametrize("kind", ["coo", "csr", "SparseTensor", "SparseTensor of ones"])
TAKE_MATRICES = [
    row
    for row in TABLE
    if row.name not in ("ChebConv", "RGCNConv", "GINEConv")
    and not (row.call or {"flow", "edge_dim"} & set(row.options))
]


@rows(TAKE_MATRICES)
@MATRICES
@pytest.mark.filterwarnings("ignore:.*[sS]parse")
def test_sparse_adjacency(row, kind):
    # On a SparseTensor, PyG's softmax may come from pyg-lib, which has no float64.
    dtype = torch.float32 if "heads" in row.constructor() and "Sparse" in kind else F64
    arguments = row.arguments(SIMPLE, NODES, dtype)
    arguments["edge_index"] = matrix(kind, randn(SIMPLE.shape[1], dtype=dtype, seed=4).exp())
    if row.weighted and row.options.get("aggr") == "std":
        del arguments["edge_weight"]  # PyG's layer fails on these once it has added loops.
    compare(row, arguments, pair=row.pair(dtype))


@rows([Row("GCNConv"), Row("SAGEConv"), Row("GraphConv"), Row("LGConv"), Row("GINEConv")])
@pytest.mark.filterwarnings("ignore:.*[sS]parse")
def test_a_matrix_has_a_gradient_and_may_hold_edge_features(row):
    x, shape = randn(NODES, WIDTH, dtype=F64), (WIDTH,) if row.name == "GINEConv" else ()
    values = randn(SIMPLE.shape[1], *shape, dtype=F64, seed=4).exp()
    ours, stock = row.pair()

    def function(values):
        return ours(x, matrix("coo", values))

    assert torch.autograd.gradcheck(function, values.requires_grad_(), fast_mode=True)
    assert ours.fallback_reason is None
    if row.name not in ("GCNConv", "SAGEConv"):  # These read a matrix unlike a list.
        assert_close(function(values), stock(x, SIMPLE, values))


def test_rgcn_takes_the_types_from_a_sparse_tensor():
    row = Row("RGCNConv")
    arguments = row.arguments(SIMPLE, NODES)
    compare(row, arguments, {"edge_index": matrix("SparseTensor", arguments["edge_type"])})


@rows(named("GCNConv", "SAGEConv", "GATConv"))
@pytest.mark.filterwarnings("ignore:.*[sS]parse")
def test_a_planned_matrix_is_an_adjacency(row):
    arguments = row.arguments(SIMPLE, NODES)
    arguments["edge_index"] = adj = matrix("csr", randn(SIMPLE.shape[1], dtype=F64).exp())
    compare(row, arguments, {"edge_index": rf.sparse(adj)})


@pytest.mark.parametrize("kind", ["coo", "csr"])
@pytest.mark.filterwarnings("ignore:.*[sS]parse")
def test_a_matrix_is_planned_once_and_never_stale(kind):
    adj, x = matrix(kind, torch.ones(SIMPLE.shape[1], dtype=F64)), randn(NODES, WIDTH, dtype=F64)
    ours, stock = Row("SAGEConv").pair()
    keys = [rf.nn._edges.edges_between(ours, adj, x, x).graph._key.item() for _ in range(2)]
    assert keys[0] == keys[1]
    (adj.indices()[1] if kind == "coo" else adj.col_indices()).numpy()[0] = 0
    assert_close(ours(x, adj), stock(x, adj))


PAIRED = named("SAGEConv", "GraphConv", "GINConv", "GINEConv", "RGCNConv", "GATConv")


@rows(PAIRED)
def test_bipartite_pairs_and_size(row):
    arguments = row.arguments(SMALL.edge_index, 6)
    x_src, x_dst = arguments["x"], randn(9, WIDTH, dtype=F64, seed=5)
    compare(row, arguments | {"x": (x_src, x_dst)})
    compare(
        row, arguments | {"x": (x_src, x_dst)}, {"edge_index": rf.Graph(SMALL.edge_index, (6, 9))}
    )
    if takes(row.name, "size"):
        args = (arguments | {"x": (x_src, None)}).values()
        assert_same_layer(*row.pair(), *args, size=(6, 9))


NODES_FIRST = ("GATConv", "GATv2Conv", "TransformerConv", "RGCNConv", "PNAConv")


@rows([row for row in MAIN if row.name not in (*NODES_FIRST, "GINEConv", "GCN2Conv")])
def test_batched_features(row):
    compare(row, row.arguments(EDGES, NODES) | {"x": randn(3, NODES, WIDTH, dtype=F64)})


@rows(MAIN)
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr], ids=["coo", "csr"])
@pytest.mark.filterwarnings("ignore:.*[sS]parse")
def test_sparse_features(row, layout):
    """Most of PyG's layers fail on these, so they are given the same numbers in a dense tensor."""
    (ours, stock), arguments = row.pair(), row.arguments(EDGES, NODES)
    x = arguments.pop("x").relu()
    actual = ours(x.to_sparse(layout=layout), *arguments.values())
    assert ours.fallback_reason is None
    assert_close(actual, stock(x, *arguments.values()), ulps=1024, terms=1)


@pytest.mark.parametrize("options", [{}, {"aggr": "sum"}, {"num_bases": 2}], ids=str)
@pytest.mark.parametrize("x", [None, torch.tensor([5, 0, 0, 2, 1, 3, 4])], ids=["none", "ids"])
def test_rgcn_on_node_ids(options, x):
    row = Row("RGCNConv", options | {"in_channels": NODES})
    compare(row, row.arguments(EDGES, NODES) | {"x": x})


def test_rgcn_plans_again_when_a_type_changes_and_refuses_a_bad_one():
    row = Row("RGCNConv")
    arguments, pair = row.arguments(EDGES, NODES), row.pair()
    for value in (1, 2):
        arguments["edge_type"].numpy()[0] = value
        assert len(compare(row, arguments, pair=pair)) == 7  # However many relations there are.
    arguments["edge_type"][0] = RELATIONS
    with raises(IndexError, "edge_type must be from 0 to 2, got values from 0 to 3"):
        pair[0](**arguments)
    with raises(ValueError, "edge_type must have shape [12], got shape [3]"):
        pair[0](**arguments | {"edge_type": torch.arange(3)})


def test_gin_reads_a_fixed_eps_in_every_call():
    row = Row("GINConv")
    pair, arguments = row.pair(), tuple(row.arguments(EDGES, NODES).values())
    for eps in (0.0, 0.4):
        for layer in pair:
            layer.eps.fill_(eps)
        assert_close(*(with_gradients(layer, *arguments) for layer in pair))


def test_cheb_with_a_lambda_for_each_graph():
    edges, row = torch.cat([EDGES, EDGES + NODES], 1), Row("ChebConv", {"normalization": None})
    batch = torch.arange(2).repeat_interleave(NODES)
    args = randn(2 * NODES, WIDTH, dtype=F64), edges, None, batch, torch.tensor([2, 3], dtype=F64)
    assert_same_layer(*row.pair(), *args)


@pytest.mark.parametrize("weighted", [False, True])
def test_appnp_drops_the_edges_that_pyg_drops(weighted):
    row = Row("APPNP", {"dropout": 0.3}, weighted)
    pair = row.pair()
    for layer in pair:
        layer.register_forward_pre_hook(lambda *_: torch.manual_seed(0) and None)
    compare(row, row.arguments(EDGES, NODES), pair=pair)


@pytest.mark.parametrize("name", ["SGConv", "APPNP", "GCN2Conv"])
def test_cached_layers_ignore_later_graphs(name):
    row = Row(name, {"cached": True})
    ours, stock = row.pair()
    for arguments in (row.arguments(EDGES, NODES), row.arguments(EDGES[:, :3], NODES)):
        assert_close(ours(**arguments), stock(**arguments))
        assert ours.fallback_reason is None
    assert_close(rf.restore(ours)(**arguments), stock(**arguments))


@rows(MAIN)
def test_nothing_as_large_as_the_messages_is_saved(row):
    case = with_degrees([400] * 8)
    layer, arguments = row.pair()[0], row.arguments(case.edge_index, 8)
    arguments["x"].requires_grad_()
    attr = arguments.get("edge_attr")
    sizes = saved_sizes(lambda: layer(**arguments))
    assert max(sizes, default=0) <= (case.num_edges + 8 if attr is None else attr.numel())


@pytest.fixture
def every_pool_is_planned(monkeypatch):
    monkeypatch.setattr("rowfold.scatter._groups._LEAST_ELEMENTS", 0)
    monkeypatch.setattr("rowfold.scatter._groups._LEAST_WIDTH", 0)


@pytest.mark.parametrize("name", ["global_add_pool", "global_mean_pool", "global_max_pool"])
class TestPools:
    GRAPHS = Batch.from_data_list([Data(num_nodes=nodes) for nodes in (3, 0, 1, 5)])

    def test_a_small_sum_is_not_worth_a_plan(self, name):
        x, batch = randn(9, 4), self.GRAPHS.batch
        with KernelCalls() as kernels:
            assert_close(
                getattr(rf.nn, name)(x, batch), getattr(torch_geometric.nn, name)(x, batch)
            )
        assert len(kernels.calls) == (name == "global_max_pool")

    @pytest.mark.usefixtures("every_pool_is_planned")
    @pytest.mark.parametrize("shape", [(9,), (9, 4), (2, 9, 4)], ids=str)
    @pytest.mark.parametrize("size", [None, 6])
    def test_against_pyg(self, name, shape, size):
        ours, stock = getattr(rf.nn, name), getattr(torch_geometric.nn, name)
        x = randn(*shape, dtype=F64)
        for batch in (self.GRAPHS.batch, self.GRAPHS.batch.flip(0)):
            with KernelCalls() as kernels:
                actual = with_gradients(ours, x, batch, size)
            assert len(kernels.calls) == 2
            assert_close(actual, with_gradients(stock, x, batch, size))
        assert_equal(ours(x, None), stock(x, None))

    @pytest.mark.usefixtures("every_pool_is_planned")
    def test_a_bad_batch(self, name):
        pool = getattr(rf.nn, name)
        with raises(IndexError, "batch must be from 0 to 1, got values from 0 to 3"):
            pool(randn(9, 4), self.GRAPHS.batch, 2)
        with raises(ValueError, "9"):
            pool(randn(8, 4), self.GRAPHS.batch)


@pytest.mark.parametrize(
    ("row", "linear"),
    [
        (Row("SAGEConv"), "lin_r"),
        (Row("GCNConv", {"out_channels": 8}), "lin"),
        (Row("GATConv"), "lin"),
        (Row("GATv2Conv", {"edge_dim": 2}), "lin_edge"),
        (Row("TransformerConv", {"edge_dim": 2}), "lin_edge"),
    ],
    ids=str,
)
def test_a_linear_map_that_was_given_a_bias(row, linear):
    pair, case = row.pair(), CASES["power law"]
    for layer in pair:
        module = getattr(layer, linear)
        module.bias = torch.nn.Parameter(randn(module.out_channels, dtype=F64))
    assert_same_layer(*pair, *row.arguments(case.edge_index, case.num_src).values())


@pytest.mark.parametrize("options", [{}, {"aggr": "max"}, {"num_blocks": 2}], ids=str)
def test_rgcn_without_gradients_takes_a_few_relations_at_a_time(options, monkeypatch):
    monkeypatch.setattr(rf.nn.rgcn, "_MOST_NUMBERS", 1)
    row, case = Row("RGCNConv", options), CASES["power law"]
    (ours, stock), arguments = row.pair(), row.arguments(case.edge_index, case.num_src)
    with torch.no_grad(), KernelCalls() as kernels:
        assert_close(ours(**arguments), stock(**arguments), ulps=1024, terms=1)
    assert [name for name, _ in kernels.calls].count("grouped_product") == RELATIONS


def test_rgcn_keeps_only_the_pairs_that_occur():
    layer = rf.nn.RGCNConv(8, 8, 500, num_blocks=2)
    types = torch.arange(EDGES.shape[1]) * 7
    x = randn(1000, 8).requires_grad_()
    assert max(saved_sizes(lambda: layer(x, EDGES, types))) <= layer.weight.numel() < 1000 * 500


@pytest.mark.parametrize("name", ["GCNConv", "SGConv", "APPNP", "ChebConv", "GATConv", "GATv2Conv"])
def test_a_sorted_edge_index_that_misses_the_last_nodes(name):
    edge_index = EdgeIndex(SMALL.edge_index).sort_by("col")[0]
    assert_same_layer(*Row(name).pair(), randn(9, WIDTH, dtype=F64), edge_index)


def test_a_degree_of_zero_gives_finite_gradients_where_pyg_gives_nan():
    edge_index, x = torch.tensor([[0, 1], [1, 0]]), randn(2, WIDTH, dtype=F64)

    def gradient(layer):
        weight = torch.tensor([0.0, 1.0], dtype=F64, requires_grad=True)
        return torch.autograd.grad(layer(x, edge_index, weight).sum(), weight)[0]

    ours, stock = map(gradient, Row("LGConv").pair())
    assert ours.isfinite().all()
    assert stock.isnan().any()
