"""Prefixes of a graph, as a sampled batch's later layers use them."""

import pickle

import numpy as np
import pytest
import torch

import rowfold as rf
from graph_cases import MIXED, parse
from helpers import assert_close, assert_equal, raises, randn, with_gradients

# Two seeds and two hops, with a loop and an edge back to a seed.
BATCH = parse("2>0 3>0 1>1 3>1 4>1 5>2 0>2 6>3 7>3 2>4", 8)
NODES, EDGES = [2, 3, 3], [5, 5]


def test_it_gives_the_rows_that_pygs_trimming_keeps():
    pyg = pytest.importorskip("torch_geometric")
    gcn_norm = pyg.nn.conv.gcn_conv.gcn_norm
    x, edge_index, _ = pyg.utils.trim_to_layer(1, NODES, EDGES, randn(8, 3), BATCH.edge_index)
    prefix = BATCH.graph().prefix(5, (5, 2))
    assert_close(
        with_gradients(rf.aggregate, prefix, x, "mean"),
        with_gradients(lambda x: pyg.nn.SimpleConv("mean")(x, edge_index)[:2], x),
    )
    square = BATCH.graph().prefix(5, 5).with_self_loops()
    assert_close(
        rf.aggregate(square, x, "gcn"), pyg.nn.SimpleConv()(x, *gcn_norm(edge_index, None, 5))
    )
    with raises(ValueError, "needs as many sources as targets"):
        rf.aggregate(prefix.with_self_loops(), x, "gcn")


VARIANTS = {
    "plain": lambda g: g,
    "reversed": rf.Graph.reversed,
    "looped": rf.Graph.with_self_loops,
    "prefix": lambda g: g.prefix(g.num_edges - 1, (g.num_src, g.num_dst)),
}


@pytest.mark.parametrize("before", VARIANTS.values(), ids=VARIANTS.keys())
@pytest.mark.parametrize("after", VARIANTS.values(), ids=VARIANTS.keys())
@pytest.mark.parametrize("count", [4, 1500])
def test_it_is_the_graph_of_its_edges(before, after, count):
    whole = before(MIXED.graph())
    edges = whole.edge_index[:, :count]
    sizes = tuple((edges.amax(1) + 1).tolist())
    prefix, planned = after(whole.prefix(count, sizes)), after(rf.Graph(edges, sizes))
    assert_equal(prefix.edge_index, planned.edge_index)
    args = randn(planned.num_src, 3), "max", randn(planned.num_edges)
    assert_equal(*(with_gradients(rf.aggregate, graph, *args) for graph in (prefix, planned)))


def test_it_keeps_the_kind_of_its_edges_and_pickles():
    edges = BATCH.edge_index.numpy().astype(np.int32)
    prefix = rf.Graph(edges, 8).prefix(np.int64(5), (5, 2))
    for graph in (prefix, pickle.loads(pickle.dumps(prefix))):
        assert repr(graph) == "Graph(num_src=5, num_dst=2, num_edges=5)"
        np.testing.assert_array_equal(graph.edge_index, edges[:, :5], strict=True)


@pytest.mark.parametrize(
    ("args", "error", "message"),
    [
        ((5, (4, 2)), ValueError, "first 5 edges must run from the first 4 sources to the first 2"),
        ((6, (8, 2)), ValueError, "got one with an end outside"),
        ((11, 8), ValueError, "number of edges must be from 0 to 10, got 11"),
        ((5, 9), ValueError, "number of sources must be from 0 to 8, got 9"),
        ((-1, 8), ValueError, "num_edges must be from 0"),
        ((5.0, 8), TypeError, "num_edges must be an integer, got float"),
    ],
)
def test_bad_counts_are_refused(args, error, message):
    with raises(error, message):
        BATCH.graph().prefix(*args)


def test_on_a_gpu(gpu):
    prefix = gpu.graph(BATCH).prefix(5, (5, 2))
    assert prefix.device == torch.device(gpu.device)
    assert_equal(gpu.put(prefix.edge_index, None), BATCH.edge_index[:, :5])
    with raises(ValueError, "an end outside"):
        gpu.graph(BATCH).prefix(5, (4, 2))
