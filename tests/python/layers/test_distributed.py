"""Layers and models on a partitioned graph, against PyG's on the whole of it."""

import copy
import functools
import itertools
import warnings

import pytest
import torch
import torch.distributed as dist
import torch_geometric.nn as pyg
from torch_geometric.nn import global_mean_pool as gap
from torch_geometric.utils import softmax

import pyg_zoo
import rowfold as rf
import rowfold.distributed as rd
import rowfold.nn
from helpers import assert_close, raises, randn
from layer_checks import share_weights
from layer_table import F64, MAIN, TABLE, WIDTH, Row
from partition_checks import (
    MODELS,
    NODES,
    assert_same_share,
    check_rows,
    check_training,
    edges,
    is_refused,
    kernels_of,
    owners,
    share,
    summed,
)
from ranks import Ranks
from rowfold.distributed import halo

NARROW_INPUT = {"out_channels": 16}
ROWS = [row for row in TABLE if not is_refused(row)]
ROWS += [Row(name, NARROW_INPUT) for name in ("GATConv", "GATv2Conv", "TransformerConv")]
NARROW = [Row(name, {"out_channels": 1}) for name in ("GATConv", "GATv2Conv", "TransformerConv")]
NARROW += [Row("GATv2Conv", {"out_channels": 1, "share_weights": True})]


@pytest.fixture(scope="module")
def two():
    with Ranks(2) as ranks:
        yield ranks


@pytest.fixture(scope="module")
def three():
    with Ranks(3) as ranks:
        yield ranks


def test_every_layer_and_option_gives_its_rows_of_the_whole_result(two):
    two.run(check_rows, ROWS + NARROW, "dealt")


@pytest.mark.parametrize("layout", ["uneven", "empty"])
def test_partitions_may_be_uneven_or_empty(three, layout):
    three.run(check_rows, [row for row in MAIN if not is_refused(row)] + NARROW, layout)


def test_one_rank_may_own_everything(two):
    two.run(check_rows, [Row("GCNConv"), Row("SAGEConv", {"aggr": "max"}), *NARROW], "empty")


@pytest.mark.parametrize("name", ["GCNConv", "SAGEConv", "GATv2Conv"])
def test_the_kernels_run(two, name):
    assert all(two.run(kernels_of, name))


@pytest.mark.parametrize("name", MODELS)
def test_training_under_ddp_equals_one_process(two, three, name):
    two.run(check_training, name, "uneven")
    three.run(check_training, name, "empty")


def _columns_sent():
    graph, found = share(), {}
    for name in ("GCNConv", "SAGEConv", "GraphConv", "GATConv", "GATv2Conv", "TransformerConv"):
        for out in (2, 50):
            layer, before = rf.accelerate(getattr(pyg, name)(WIDTH, out)), graph.bytes_sent
            layer(randn(len(graph.nodes), WIDTH), graph)
            sent = summed(torch.tensor([graph.bytes_sent - before, 4 * len(graph.halo)]))
            found[name, out] = (sent[0] / sent[1]).item()
    return found


def test_the_narrower_side_of_the_weights_travels(two):
    for (name, out), columns in two.run(_columns_sent)[0].items():
        assert columns == min(WIDTH, out * (2 if name == "TransformerConv" else 1)), name


def _events_of_a_sum():
    graph, events = share(), []
    start, kernel = halo.start_all_to_all, halo._sum

    def starting(*args):
        events.append("send")
        finish = start(*args)
        return lambda: events.append("wait") or finish()

    def summing(edges, x):
        events.append("inner" if edges.num_src == edges.num_dst == len(graph.nodes) else "outer")
        return kernel(edges, x)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(halo, "start_all_to_all", starting)
        patch.setattr(halo, "_sum", summing)
        layer = rf.accelerate(pyg.GCNConv(WIDTH, 2))
        layer(randn(len(graph.nodes), WIDTH), graph).sum().backward()
    return events


def test_a_sum_does_its_local_part_while_the_halo_travels(three):
    forward, backward = ["send", "inner", "wait", "outer"], ["outer", "send", "inner", "wait"]
    assert three.run(_events_of_a_sum)[0] == forward + backward


def _check_second_derivatives():
    graph, x = share(), randn(NODES, WIDTH, dtype=F64)

    def penalty_gradient(layer, x, edge_index):
        x = x.clone().requires_grad_()
        out = layer(x, edge_index).tanh().sum()
        (grad,) = torch.autograd.grad(out, x, create_graph=True)
        return torch.autograd.grad(grad.square().sum(), x)[0]

    for row in (Row("GCNConv"), Row("SAGEConv"), *NARROW):
        ours, stock = row.pair()
        expected = penalty_gradient(stock, x, edges())[graph.nodes]
        assert_close(penalty_gradient(ours, x[graph.nodes], graph), expected, ulps=1 << 14)


def test_second_derivatives(two):
    two.run(_check_second_derivatives)


def _check_other_features():
    graph, x = share(), randn(NODES, WIDTH)
    for name in ("GCNConv", "SAGEConv", "GATConv", "GATv2Conv"):
        layer, own = Row(name).pair(torch.float32)[0], x[graph.nodes]
        expected = layer(x, edges())[graph.nodes]
        assert_close(layer(own.to_sparse(), graph), expected, terms=1)
        if "GAT" not in name:
            assert_close(layer(torch.stack([-own, own]), graph)[1], expected, terms=1)
        with torch.autocast("cpu"):
            mixed, dtype = layer(own, graph), layer(x, edges()).dtype
        half = layer.bfloat16()(own.bfloat16(), graph)
        assert (mixed.dtype, half.dtype) == (dtype, torch.bfloat16)
        for out in (mixed, half):
            torch.testing.assert_close(out.float(), expected, rtol=0.05, atol=0.1)


def test_sparse_batched_and_half_features(two):
    two.run(_check_other_features)


class Scored(pyg.MessagePassing):
    def __init__(self):
        super().__init__()
        self.score = torch.nn.Linear(WIDTH, 2)

    def forward(self, x, edge_index):
        sent, received = self.score(x).split(1, dim=1)
        return self.propagate(edge_index, x=x, sent=sent, received=received)

    def message(self, x_j, sent_j, received_i, index, size_i):
        return x_j * softmax((sent_j * received_i).tanh(), index, num_nodes=size_i)


class Plain(pyg.MessagePassing):
    def forward(self, x, edge_index):
        return self.propagate(edge_index, x=x)


class ByNumber(Plain):
    def message(self, x_j, edge_index_j):
        return x_j * edge_index_j.view(-1, 1)


def _check_own_layers():
    graph, arguments = share(), {"x": randn(NODES, WIDTH, dtype=F64), "edge_index": edges()}
    for make in (Scored, Plain, lambda: Plain("max")):
        assert_same_share(*share_weights(rf.accelerate(make()), make()), arguments, graph)
    # Any other layer that takes a pair of features runs on the exchanged rows.
    torch.manual_seed(0)
    layer, x = pyg.EdgeConv(torch.nn.Linear(2 * WIDTH, 3)), randn(NODES, WIDTH)
    own = x[graph.nodes]
    out = layer((graph.exchange(own), own), graph.local.edge_index.long())
    assert_close(out, layer(x, edges())[graph.nodes])


def test_your_own_layers(two):
    two.run(_check_own_layers)


def _check_refusals():
    graph, whole = share(), randn(NODES, WIDTH)
    x, nn = whole[graph.nodes], rowfold.nn
    hooked = nn.GCNConv(WIDTH, 2)
    hooked.register_message_forward_hook(lambda *_: None)
    cached = nn.GCNConv(WIDTH, 2, cached=True)
    cached(whole, edges())
    for layer, cause in [
        (nn.ChebConv(WIDTH, 2, 2), "ChebConv cannot take a partitioned graph: it needs the whole"),
        (nn.GCNConv(WIDTH, 2, flow="target_to_source"), "from target to source"),
        (nn.SAGEConv(WIDTH, 2, aggr="median"), "the aggregation is median"),
        (hooked, "hook"),
        (rf.accelerate(cached), "has cached a whole graph"),
        (nn.GCNConv(WIDTH, 2), "Call rowfold.accelerate(model) first"),
        (rf.accelerate(pyg.SSGConv(WIDTH, 2, 0.1)), "SSGConv cannot take a partitioned graph"),
        (rf.accelerate(ByNumber()), "the numbers of the sources"),
        (pyg.GCNConv(WIDTH, 2), "only supports integer tensors"),
        (pyg.SAGEConv(WIDTH, 2), "only supports integer tensors"),
        (rf.accelerate(MODELS["sage"]()), "synchronize_norms"),
        (rf.accelerate(nn.GINConv(pyg.MLP([WIDTH, 3, 3]))), "synchronize_norms"),
        (rf.accelerate(pyg.GCN(WIDTH, 4, 2, norm="layer_norm")).eval(), "LayerNorm would see"),
    ]:
        with raises(ValueError, cause):
            layer(x, graph)
    with raises(ValueError, "node ids"):
        nn.RGCNConv(NODES, 2, 1)(None, graph, torch.zeros_like(graph.edge_ids))
    with raises(ValueError, f"x must have {len(x)} rows, one for each node that this rank owns"):
        rf.accelerate(nn.GATConv(WIDTH, 2))(whole, graph)
    with raises(TypeError, "got PartitionedGraph"):
        rf.aggregate(graph, x)
    with raises(ValueError, "GraphNorm would see only one rank's nodes"):
        rd.synchronize_norms(pyg.GCN(WIDTH, 4, 2, norm="graph_norm"))

    assert len(rf.accelerate(MODELS["sage"]()).eval()(x, graph)) == len(x)
    cached.reset_parameters()
    cached(x, graph)
    assert copy.deepcopy(cached)._cached_edge_index.partition is graph
    assert rf.restore(cached)._cached_edge_index is None


def test_what_cannot_be_right_raises(two):
    two.run(_check_refusals)


def _check_every_pyg_layer():
    graph, right = share(), set()
    for name, subclass in itertools.product(pyg_zoo.NAMES, (False, True)):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            ours, stock = pyg_zoo.pair(name, subclass)
        whole = pyg_zoo.arguments(name, edges(), NODES, edges().shape[1])
        own = pyg_zoo.arguments(name, graph, NODES, edges().shape[1])
        own |= {k: v[graph.nodes] for k, v in own.items() if k in pyg_zoo.PER_NODE}
        own |= {k: v[graph.edge_ids] for k, v in own.items() if k in pyg_zoo.PER_EDGE}
        own |= {k: {"a": v["a"][graph.nodes]} for k, v in own.items() if k == "x_dict"}
        try:
            out = rd.synchronize_norms(ours)(**own)
        except ValueError as error:
            assert "partitioned graph" in str(error), name  # noqa: PT017
            continue
        assert_close(out, stock(**whole)[graph.nodes], ulps=1 << 14, terms=1, note=name)
        right.add((name, subclass))
    ours = {name for name in rowfold.nn.__all__ if name in pyg_zoo.NAMES} - {"ChebConv"}
    compiled = {"SimpleConv", "GatedGraphConv", "EdgeConv", "ResGatedGraphConv", "CGConv", "NNConv"}
    assert right >= set(itertools.product(ours | compiled, (False, True)))


def test_every_layer_of_pygs_is_right_or_refuses(two):
    two.run(_check_every_pyg_layer)


class Around(torch.nn.Module):
    """An imported layer, and something after it."""

    def __init__(self, after):
        super().__init__()
        self.conv, self.after = rowfold.nn.GCNConv(WIDTH, 4), after

    def forward(self, x, edge_index):
        return self.after(self.conv(x, edge_index))


class Pooling(Around):
    def forward(self, x, edge_index):
        return self.read_out(self.conv(x, edge_index))

    def read_out(self, x):
        return gap(x, None)


class Encoding(Around):
    def encode(self, x, edge_index):
        return gap(self.conv(x, edge_index), None)


READOUTS = {"mean": gap}


def hooked(model):
    model.register_forward_hook(lambda module, arguments, out: gap(out, None))
    return model


def _check_modules_across_nodes():
    graph, nn = share(), torch.nn
    x = randn(NODES, WIDTH)[graph.nodes]
    pooled = [(rowfold.nn.GCNConv(WIDTH, 4), "x, e -> x"), (rowfold.nn.global_add_pool, "x -> x")]
    for model, name in [
        (Around(nn.BatchNorm1d(4)), "BatchNorm1d"),
        (Around(nn.Sequential(nn.BatchNorm1d(4, track_running_stats=False))).eval(), "BatchNorm1d"),
        (Around(nn.TransformerEncoderLayer(4, 1)), "MultiheadAttention"),
        (Around(nn.LSTM(4, 4)), "LSTM"),
        (Around(nn.Softmax(0)), "Softmax"),
        (Around(nn.AdaptiveAvgPool1d(1)), "AdaptiveAvgPool1d"),
        (Around(pyg.MeanAggregation()), "MeanAggregation"),
        (Around(pyg.TopKPooling(4)), "TopKPooling"),
        (Around(pyg.PairNorm()), "PairNorm"),
        (Around(functools.partial(pyg.global_max_pool, batch=None)), "global_max_pool"),
        (Pooling(None), "global_mean_pool"),
        (Around([gap]), "global_mean_pool"),
        (Around(lambda x: READOUTS["mean"](x, None)), "global_mean_pool"),
        (Around(lambda x, pool=gap: pool(x, None)), "global_mean_pool"),
        (Around(lambda x: pyg.avg_pool_x(None, x, None)), "avg_pool_x"),
        (hooked(Around(nn.Identity())), "global_mean_pool"),
        (Around(torch.jit.script(nn.BatchNorm1d(4))), "scripted BatchNorm1d"),
        (pyg.Sequential("x, e", pooled), "global_add_pool"),
        (pyg.GPSConv(WIDTH, rowfold.nn.GCNConv(WIDTH, WIDTH), norm=None), "GPSConv"),
    ]:
        for prepare in (lambda model: model, rf.accelerate, copy.deepcopy):
            with raises(ValueError, f"the model's {name} would see only one rank's nodes"):
                prepare(model)(x, graph)

    with raises(ValueError, "the model's global_mean_pool would see"):
        Encoding(None).encode(x, graph)

    model = rf.accelerate(Around(nn.Sequential(nn.LayerNorm(4), nn.GRUCell(4, 4), nn.Softmax(1))))
    assert len(model(x, graph)) == len(model.conv(x, graph)) == len(x)
    model.after = nn.BatchNorm1d(4)
    for called in (model, model.conv, torch.compile(model, backend="eager")):
        with raises(ValueError, "synchronize_norms"):
            called(x, graph)
    model.after = rd.exempt(nn.Sequential(nn.AvgPool1d(2)))
    assert model(x, graph).shape == (len(x), 2)
    assert len(rf.accelerate(pyg.GCN(WIDTH, 4, 2, jk="lstm"))(x, graph)) == len(x)


def test_a_module_that_works_across_nodes_is_refused(two):
    two.run(_check_modules_across_nodes)


def _check_compiled_and_unread():
    graph, x = share(), randn(NODES, WIDTH, dtype=F64)
    for make in (Plain, lambda: pyg.SAGEConv(WIDTH, 2)):
        ours, stock = share_weights(rf.accelerate(make()), make())
        out = torch.compile(ours, backend="aot_eager")(x[graph.nodes], graph)
        assert_close(out, stock(x, edges())[graph.nodes], ulps=1024, terms=1)
    x[-1] = torch.nan  # No edge leaves the last node.
    ours, stock = Row("SAGEConv", {"root_weight": False}).pair()
    assert_same_share(ours, stock, {"x": x, "edge_index": edges()}, graph)
    assert stock.lin_l.weight.grad.isfinite().all()


def test_compiled_layers_and_a_node_that_nothing_reads(two):
    two.run(_check_compiled_and_unread)


def _check_partition():
    rank = dist.get_rank()
    for method in ("auto", "community", "random"):
        graph = rd.partition(edges().numpy(), NODES, method)
        assert torch.equal(graph.gather(graph.nodes), torch.arange(NODES))
        numbers = graph.exchange(graph.nodes)
        assert torch.equal(numbers, torch.cat([graph.nodes, graph.halo]))
        assert torch.equal(numbers[graph.local.edge_index], edges()[:, graph.edge_ids])
    # Whichever rank's mistake it is, none is left waiting.
    with raises(ValueError, "every rank must pass the same"):
        rd.partition(edges()[:, rank:], NODES)
    with raises(TypeError, "edge_index"):
        rd.partition(edges().float() if rank else edges(), NODES)
    with raises(ValueError, "method must be one of"):
        rd.partition(edges(), NODES, "best")
    with raises(IndexError, "owners must be from 0 to 2"):
        rd.partition(edges(), NODES, owners=owners("dealt") + 1)
    with raises(IndexError, "edge_index"):
        rd.partition(edges(), NODES - 9)
    assert len(rd.partition(edges()[:, :0], 0).nodes) == 0

    pair = dist.new_group([1, 2])
    if rank:
        graph = rd.partition(edges(), NODES, group=pair)
        assert (graph.rank, graph.world_size) == (rank - 1, 2)
        assert torch.equal(graph.exchange(graph.nodes)[len(graph.nodes) :], graph.halo)


def test_partition(three):
    three.run(_check_partition)


def test_there_has_to_be_a_process_group():
    with raises(RuntimeError, "init_process_group"):
        rd.partition(edges(), NODES)
