"""What a drop-in owes beyond equal numbers on ordinary input, each kind checked against PyG."""

import copy
import itertools
from functools import partial

import pytest
import torch
import torch_geometric.nn as pyg
from torch.nn.parameter import is_lazy
from torch.nn.utils import parametrize
from torch.utils.checkpoint import checkpoint
from torch_geometric.utils import coalesce, softmax

import rowfold as rf
from drop_in_checks import (
    assert_accepts_as_much,
    assert_finite_where_stock_is,
    assert_saves_no_more,
)
from graph_cases import power_law
from helpers import (
    DATA,
    KernelCalls,
    assert_close,
    assert_equal,
    compiled,
    raises,
    randn,
    with_gradients,
)
from layer_checks import layer_pair, share_weights
from layer_table import F64, MAIN, TABLE, WIDTH, Row, takes
from pyg_zoo import bare_subclass

NAN, NODES = float("nan"), 7
# Nodes 5 and 6 send nothing, and node 6 receives nothing.
EDGES = torch.tensor([[0, 1, 1, 2, 3, 3, 4, 0, 2, 4, 1], [1, 0, 2, 2, 1, 0, 0, 3, 4, 5, 2]])
X = randn(NODES, WIDTH, dtype=F64)
FORWARDS = [row for row in TABLE if "flow" not in row.options]
pytestmark = pytest.mark.filterwarnings("ignore:.*[sS]parse")


def rows(table):
    return pytest.mark.parametrize("row", table, ids=str)


def own_pair(make, dtype=F64):
    return share_weights(rf.accelerate(make()), make(), dtype)


def assert_near(actual, expected):
    assert_close(actual, expected, ulps=2**14, terms=1)


class Plain(pyg.MessagePassing):
    def forward(self, x, edge_index):
        return self.propagate(edge_index, x=x)


class TestForeignCode:
    class Flipped(pyg.GCNConv):
        def forward(self, x, edge_index):
            if isinstance(edge_index, torch.Tensor):
                edge_index = edge_index.flip(0)
            return super().forward(x, edge_index)

    class FlippedOurs(rf.nn.GCNConv):
        def forward(self, x, edge_index):
            if isinstance(edge_index, torch.Tensor):
                edge_index = edge_index.flip(0)
            return super().forward(x, edge_index)

    class Knowing(pyg.MessagePassing):
        def forward(self, x, block: rf.Graph):
            return self.propagate(block, x=x) + x[: block.num_dst]

    class Holding(pyg.MessagePassing):
        def forward(self, x):
            return self.propagate(self.graph, x=x)

    @pytest.mark.parametrize(
        ("base", "sizes"),
        [(pyg.AGNNConv, ()), (pyg.SSGConv, (WIDTH, 3, 0.1)), (pyg.ARMAConv, (WIDTH, 3))],
    )
    def test_an_annotation_does_not_hold_for_pygs_forward(self, base, sizes):
        class Annotated(base):
            def forward(self, x, graph: rf.Graph):
                return super().forward(x, graph)[: graph.num_dst]

        ours, stock = share_weights(rf.accelerate(Annotated(*sizes)), base(*sizes))
        assert_near(ours(X, rf.Graph(EDGES, NODES)), stock(X, EDGES))
        assert type(rf.restore(ours)) is Annotated

    def test_pygs_forward_called_by_its_name_refuses_a_graph(self):
        class Annotated(pyg.GCNConv):
            def forward(self, x, graph: rf.Graph):
                return pyg.GCNConv.forward(self, x, graph)

        with raises(TypeError, "Annotated was handed a rowfold Graph"):
            rf.accelerate(Annotated(WIDTH, 3)).double()(X, rf.Graph(EDGES, NODES))

    @pytest.mark.parametrize("cls", [Flipped, FlippedOurs])
    def test_a_forward_that_asks_for_the_type_gets_a_tensor(self, cls):
        ours, stock = share_weights(rf.accelerate(cls(WIDTH, 3)), pyg.GCNConv(WIDTH, 3))
        assert_near(ours(X, rf.Graph(EDGES, NODES)), stock(X, EDGES.flip(0)))
        assert ours.fallback_reason is None
        assert type(rf.restore(ours)) is cls

    def test_a_graph_that_is_handed_back_is_not_planned_again(self, planned):
        ours, stock = own_pair(Plain)
        graph = rf.Graph(EDGES, NODES).with_self_loops()
        for layer in (ours, compiled(ours)):
            assert_near(layer(X, graph), stock(X, graph.edge_index))
        assert planned == []

    def test_an_annotation_asks_for_the_graph_itself(self):
        out = rf.accelerate(self.Knowing())(X, rf.Graph(EDGES, (NODES, 6)))
        assert_near(out, (Plain()(X, EDGES) + X)[:6])

    def test_a_graph_that_comes_another_way_is_refused(self):
        layer = rf.accelerate(self.Holding())
        layer.graph = rf.Graph(EDGES, NODES)
        with raises(TypeError, "Holding was handed a rowfold Graph"):
            layer(X)

    def test_more_targets_than_the_layer_can_know_of(self):
        layer, graph = rf.accelerate(Plain()), rf.Graph(EDGES, (NODES, 9))
        assert len(layer((X, X.new_zeros(9, WIDTH)), graph)) == 9
        with raises(ValueError, "cannot tell that the graph has 9 targets"):
            layer(X, graph)

    def test_many_kinds_of_layer_compile_in_one_process(self):
        torch.compiler.reset()
        with torch._dynamo.config.patch(recompile_limit=1):
            for make in (Plain, lambda: pyg.SimpleConv(), pyg.LGConv, lambda: pyg.APPNP(1, 0.5)):
                ours, stock = own_pair(make)
                fast = torch.compile(ours, fullgraph=True, backend="eager")
                assert_near(fast(X, EDGES), stock(X, EDGES))


def _relu(self, x_j):
    return x_j.relu()


def _doubled(self, x_j):
    return 2 * x_j


class TestNothingStale:
    ARGUMENTS = torch.tensor([[-3.0]]), torch.tensor([[0], [0]])

    def test_the_code_of_a_message_is_replaced(self):
        class Reloaded(Plain):
            def message(self, x_j):
                return x_j

        layer = rf.accelerate(Reloaded())
        assert layer(*self.ARGUMENTS).item() == -3
        for function, value in ((_relu, 0), (_doubled, -6)):
            Reloaded.message.__code__ = function.__code__
            assert compiled(layer, "eager")(*self.ARGUMENTS).item() == value
            assert layer(*self.ARGUMENTS).item() == value
            assert layer.fallback_reason is None

    @pytest.mark.parametrize("step", ["message", "forward", "propagate"])
    def test_pygs_own_class_is_patched(self, step, monkeypatch):
        ours, stock = layer_pair("SAGEConv", WIDTH, 3)
        before, original = ours(X, EDGES), getattr(pyg.SAGEConv, step)
        if step == "message":
            monkeypatch.setattr(original, "__code__", _relu.__code__)
        else:
            monkeypatch.setattr(pyg.SAGEConv, step, lambda *a, **k: 2 * original(*a, **k))
        assert_near(ours(X, EDGES), stock(X, EDGES))
        assert ours.fallback_reason == (
            "propagate() is overridden" if step == "propagate" else None
        )
        assert not torch.allclose(before, stock(X, EDGES))

    def test_a_cached_layer_follows_its_other_options(self):
        pair = layer_pair("GCNConv", WIDTH, 3, cached=True)
        for layer in pair:
            layer(X, EDGES)
            layer.aggr_module = pyg.MaxAggregation()
        assert_near(*(layer(X, EDGES) for layer in pair))

    def test_a_matrix_goes_by_the_name_of_the_aggregation(self):
        pair, matrix = layer_pair("SAGEConv", WIDTH, 3), randn(7, 7, dtype=F64).relu()
        for layer in pair:
            layer.aggr = "sum"
        assert_near(*(layer(X, matrix.to_sparse_csr()) for layer in pair))


class Divided(pyg.MessagePassing):
    def forward(self, x, edge_index, length):
        return self.propagate(edge_index, x=x, length=length)

    def message(self, x_j, length):
        return x_j / length


class Twice(Divided):
    def message(self, x_j, length):
        return length.mul(torch.mul(x_j, length))


class TestWhatIsFinite:
    @rows(FORWARDS)
    @pytest.mark.parametrize("value", [NAN, float("inf")])
    def test_a_node_without_edges_may_hold_anything(self, row, value):
        arguments = row.arguments(EDGES, NODES)
        arguments["x"][6] = value
        assert_finite_where_stock_is(*(with_gradients(m, *arguments.values()) for m in row.pair()))

    @pytest.mark.parametrize("name", ["SAGEConv", "GraphConv"])
    @pytest.mark.parametrize("compiles", [False, True])
    def test_a_source_that_nothing_reads(self, name, compiles):
        ours, stock = layer_pair(name, 2, 1)
        x = torch.tensor([[1, 2], [NAN, NAN]], dtype=F64), torch.ones(1, 2, dtype=F64)
        edges = torch.tensor([[0], [0]])
        expected = with_gradients(stock, x, edges)
        assert all(part.isfinite().all() for part in expected)
        assert_near(with_gradients(compiled(ours) if compiles else ours, x, edges), expected)

    def test_aggregate_linear_leaves_such_a_source_out(self):
        case = power_law(50, 2000)
        x, graph = randn(51, 64, dtype=F64), rf.Graph(case.edge_index, (51, 50))
        x[50] = NAN
        weight = randn(64, 1, dtype=F64)
        actual = with_gradients(lambda x, w: rf.aggregate_linear(graph, x, w), x, weight)
        assert_near(actual, with_gradients(lambda x, w: rf.aggregate(graph, x) @ w, x, weight))

    @pytest.mark.parametrize(
        ("cls", "dtype", "x", "length", "expected"),
        [
            (Divided, torch.float16, 0.01, 1e-5, 1e3),
            (Twice, torch.float16, 0.001, 1e3, 1e3),
            (Twice, torch.float16, 1e4, 1e-4, 1e-4),
            (Divided, torch.float32, 1e-10, 1e-40, 1e30),
            (Divided, torch.float32, 1e-20, 1e-20, 1),
            (Twice, torch.float32, 1e-30, 1e30, 1e30),
        ],
    )
    def test_factors_that_are_in_range_only_beside_the_neighbour(
        self, cls, dtype, x, length, expected
    ):
        x, length = (torch.tensor([[value]], dtype=dtype) for value in (x, length))
        args = x, torch.tensor([[0], [0]]), length
        actual, wanted = (with_gradients(layer, *args) for layer in own_pair(cls, dtype))
        assert actual[0].dtype == dtype
        assert actual[0].item() == pytest.approx(expected, rel=0.01)
        assert_finite_where_stock_is(actual, wanted, 0.01)

    @pytest.mark.parametrize("cls", [Divided, Twice])
    def test_such_factors_compile(self, cls):
        (ours, stock), length = own_pair(cls), randn(EDGES.shape[1], 1, dtype=F64)
        expected = with_gradients(stock, X, EDGES, length)
        with torch.profiler.profile() as profile:
            assert_near(with_gradients(compiled(ours), X, EDGES, length), expected)
        assert any(event.name == "rowfold::sweep" for event in profile.events())

    @pytest.mark.parametrize(
        ("name", "sizes", "options", "sources", "weight"),
        [
            ("GCNConv", (1, 2), {"normalize": False}, [[0.6], [0.6]], 0.25),
            ("GraphConv", (2, 1), {}, [[0.6, 0.6], [-0.6, -0.6]], 1),
        ],
    )
    @pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
    def test_a_sum_or_a_product_that_pyg_never_forms(
        self, name, sizes, options, sources, weight, dtype
    ):
        ours, stock = layer_pair(name, *sizes, dtype=dtype, **options)
        for parameter in (*ours.parameters(), *stock.parameters()):
            parameter.data.fill_(weight)
        x = torch.tensor([*sources, [0] * sizes[0]], dtype=dtype) * torch.finfo(dtype).max
        outs = [layer(x, torch.tensor([[0, 1], [2, 2]]))[2] for layer in (ours, stock)]
        assert outs[1].isfinite().all()
        assert_close(*outs)

    def test_tiny_edge_weights_in_float16(self):
        x, weight = X.half(), torch.full((EDGES.shape[1],), 5e-6, dtype=torch.float16)
        outs = [layer(x, EDGES, weight) for layer in layer_pair("LGConv", dtype=torch.float16)]
        assert outs[1].isfinite().all()
        assert_finite_where_stock_is(*outs, 0.01)

    @rows(
        [
            *MAIN,
            *(Row(name, {"edge_dim": 2}) for name in ("GATConv", "GATv2Conv", "TransformerConv")),
        ]
    )
    @pytest.mark.parametrize("scale", [1e2, 3e3, 2e4])
    def test_large_features_in_float16(self, row, scale):
        ours, stock = row.pair(torch.float16)
        arguments = row.arguments(EDGES, NODES, torch.float16)
        arguments["x"] *= scale
        actual, expected = ours(**arguments), stock(**arguments)
        assert actual.dtype == expected.dtype
        assert actual[expected.isfinite()].isfinite().all()


class TestChangesInPlace:
    @rows([row for row in FORWARDS if not row.options.get("cached")])
    def test_an_input_that_pyg_does_not_save(self, row):
        assert_saves_no_more(*row.pair(), row.arguments(EDGES, NODES))

    @pytest.mark.parametrize("nodes", [7, 40_000])  # The second takes pooled buffers.
    def test_a_residual_connection(self, nodes):
        def residual(layer):
            def function(x, attr):
                h = 2 * x
                h += layer(h, EDGES, attr)
                return h

            return with_gradients(
                function, randn(nodes, WIDTH, dtype=F64), randn(11, WIDTH, dtype=F64)
            )

        assert_near(*map(residual, own_pair(lambda: pyg.GINEConv(torch.nn.Linear(WIDTH, WIDTH)))))

    def test_weights_that_step_before_the_backward_pass(self):
        def gradient(layer):
            out = layer(randn(40_000, WIDTH, dtype=F64), EDGES)
            layer.lin.weight.detach().add_(1)
            return torch.autograd.grad(out.square().sum(), layer.lin.weight)

        assert_near(*map(gradient, layer_pair("GCNConv", WIDTH, WIDTH)))


@rows([row for row in TABLE if row.call.get("return_attention_weights")])
def test_returned_attention_weights_are_on_the_outputs_path(row):
    def gradients(layer):
        out, (_, weights) = layer(**row.arguments(EDGES, NODES))
        weights.retain_grad()
        weights.register_hook(lambda grad: 3 * grad)
        out.square().sum().backward()
        return [weights.grad, *(p.grad for p in layer.parameters())]

    ours, stock = row.pair()
    assert_near(gradients(ours), gradients(stock))
    assert ours.fallback_reason is None


class Attending(pyg.MessagePassing):
    def forward(self, x, edge_index):
        return self.propagate(edge_index, x=x, weight=self.edge_updater(edge_index, x=x))

    def edge_update(self, x_j, index, size_i):
        return softmax(x_j, index, num_nodes=size_i)

    def message(self, x_j, weight):
        return weight * x_j


class TestNarrowIndices:
    @pytest.mark.parametrize("kind", ["add", "mean", "max"])
    @pytest.mark.parametrize("shape", [(30, 8), (30, 64), (2, 30, 8), (20_000, 8)], ids=str)
    def test_pools(self, kind, shape):
        ours, stock = (getattr(module, f"global_{kind}_pool") for module in (rf.nn, pyg))
        x, batch = randn(*shape, dtype=F64), torch.arange(shape[-2]) % 3
        assert_near(with_gradients(ours, x, batch.int()), with_gradients(stock, x, batch))

    @pytest.mark.parametrize("make", [Attending, lambda: pyg.SAGEConv(WIDTH, 3, "softmax")])
    def test_the_stock_path(self, make):
        ours, stock = own_pair(make)
        assert_near(with_gradients(ours, X, EDGES.int()), with_gradients(stock, X, EDGES))


LAZY = [
    Row(
        row.name,
        row.options | {"in_channels": -1} | ({"edge_dim": -1} if "edge_dim" in row.options else {}),
        row.weighted,
    )
    for row in FORWARDS
    if "in_channels" in row.constructor()
    and row.name not in ("RGCNConv", "PNAConv", "TAGConv", "ChebConv", "MixHopConv")  # In PyG.
    and not (row.call or row.weighted or {"project", "aggr"} & set(row.options))
]


@rows(LAZY)
def test_a_seed_gives_a_lazy_layer_pygs_weights(row):
    arguments = Row(
        row.name, row.options | ({"edge_dim": 2} if "edge_dim" in row.options else {})
    ).arguments(EDGES, NODES, torch.float32)

    def weights(prepare):
        torch.manual_seed(0)
        layer = prepare(row.stock())
        layer(**arguments)
        return [p for p in layer.parameters() if not is_lazy(p) and p.dim() > 1], torch.rand(1)

    assert_equal(weights(rf.accelerate), weights(lambda layer: layer))


@rows([*MAIN, *(row for row in FORWARDS if row.options in ({"edge_dim": 2}, {"normalize": False}))])
def test_whatever_pyg_accepts_gives_pygs_result(row):
    (ours, stock), arguments = row.pair(), row.arguments(EDGES, NODES)
    if takes(row.name, "edge_weight"):
        arguments["edge_weight"] = randn(EDGES.shape[1], dtype=F64).exp() + 1
    assert_accepts_as_much(ours, stock, arguments)


def test_a_stricter_check_is_reported_and_a_shared_one_keeps_our_words():
    ours, stock = layer_pair("GraphConv", WIDTH, 3)
    one = torch.tensor([2.0], dtype=F64)
    assert_near(ours(X, EDGES, one), stock(X, EDGES, one))
    assert "edge_weight" in ours.fallback_reason
    recomputed = partial(checkpoint, ours, use_reentrant=False)
    assert_near(with_gradients(recomputed, X, EDGES, one), with_gradients(stock, X, EDGES, one)[:3])
    with raises(ValueError, "edge_weight must have"):
        ours(X, EDGES, one.repeat(2))
    with raises(ValueError, "x must have 9 rows"):
        ours(X, rf.Graph(EDGES, 9))


@pytest.mark.parametrize("name", ["GATConv", "GATv2Conv", "TransformerConv"])
def test_edge_features_with_a_middle_dimension_of_one_stay_fast(name):
    ours, stock = layer_pair(name, WIDTH, 3, edge_dim=2)
    args = X, EDGES, randn(EDGES.shape[1], 1, 2, dtype=F64)
    assert_near(with_gradients(ours, *args), with_gradients(stock, *args))
    assert ours.fallback_reason is None


class TestTools:
    @pytest.mark.filterwarnings("ignore:.*torch.jit")
    @pytest.mark.parametrize("subclass", [False, True])
    @rows([row for row in MAIN if not row.options and not row.weighted])
    def test_what_scripts_after_a_call(self, row, subclass):
        cls = bare_subclass(row.name) if subclass else getattr(pyg, row.name)
        ours, stock = own_pair(lambda: cls(**row.constructor()))
        args = row.arguments(EDGES, NODES).values()
        expected, _ = stock(*args), ours(*args)
        try:
            torch.jit.script(stock)(*args)
        except Exception:
            pytest.skip("PyG's layer cannot be scripted")
        assert_near(torch.jit.script(ours)(*args), expected)

    @pytest.mark.parametrize(
        "make", [lambda: pyg.GCNConv(WIDTH, 3), lambda: pyg.ARMAConv(WIDTH, 3)]
    )
    @pytest.mark.parametrize(
        "order", itertools.permutations(["accelerate", "parametrize"]), ids=str
    )
    @pytest.mark.parametrize("restores", [False, True])
    def test_parametrizations_come_and_go(self, make, order, restores):
        ours, stock = share_weights(make(), make())
        for layer, step in [(stock, "parametrize"), *((ours, step) for step in order)]:
            if step == "accelerate":
                rf.accelerate(layer)
            else:
                parametrize.register_parametrization(layer, "bias", torch.nn.Tanh())
        assert_near(ours(X, EDGES), stock(X, EDGES))
        assert_near(copy.deepcopy(ours)(X, EDGES), stock(X, EDGES))
        assert rf.report(ours)[0].path == "fast"
        parametrize.remove_parametrizations(rf.restore(ours) if restores else ours, "bias")
        with KernelCalls() as kernels:
            assert_near(ours(X, EDGES), stock(X, EDGES))
        assert bool(kernels.calls) != restores
        assert type(rf.restore(ours)) is type(make())

    def test_a_model_that_the_first_release_pickled(self):
        saved = torch.load(DATA / "models_v1.pt", weights_only=False)
        for model, expected in zip(saved["models"], saved["outputs"], strict=True):
            assert_close(model(saved["x"], saved["edge_index"]), expected, terms=1)
            assert {row.path for row in rf.report(model)} == {"fast"}
            assert_close(rf.restore(model)(saved["x"], saved["edge_index"]), expected, terms=1)


def test_a_chebyshev_layer_with_its_own_laplacian():
    class Coalesced(pyg.ChebConv):
        def __norm__(self, *args, **kwargs):
            return coalesce(*super().__norm__(*args, **kwargs))

    ours, stock = own_pair(lambda: Coalesced(WIDTH, 3, 3))
    assert_near(ours(X, EDGES), stock(X, EDGES))


def test_a_patched_aggregation_is_called(monkeypatch):
    ours, stock = own_pair(lambda: pyg.SAGEConv(WIDTH, 3))
    with monkeypatch.context() as patch:
        patch.setattr(pyg.MeanAggregation, "forward", pyg.MinAggregation.forward)
        assert_near(ours(X, EDGES), stock(X, EDGES))
    for layer in (ours, stock):
        layer.aggr_module.forward = pyg.MaxAggregation().forward
    assert_near(ours(X, EDGES), stock(X, EDGES))


def test_cached_weights_may_be_edited():
    ours, stock = own_pair(lambda: pyg.GCNConv(WIDTH, 3, cached=True))
    for layer in (ours, stock):
        layer(X, EDGES)
        layer._cached_edge_index[1].mul_(2)
    assert_near(ours(X, EDGES), stock(X, EDGES))
    assert ours.fallback_reason is None


def test_an_augmented_assignment_changes_a_sparse_matrix_in_place():
    matrix = alias = rf.sparse(torch.eye(3).to_sparse())
    matrix *= -2
    assert matrix is alias
    assert (alias @ torch.ones(3)).tolist() == [-2] * 3
    assert_equal(abs(matrix).to_dense(), 2 * torch.eye(3))
