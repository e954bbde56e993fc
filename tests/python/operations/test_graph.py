"""Graph: its constructors, its variants and its life."""

import copy
import gc
import pickle

import numpy as np
import pytest
import torch
from scipy import sparse

import rowfold as rf
from graph_cases import CASES, MIXED, SMALL, every_case, parse, power_law
from helpers import assert_close, assert_equal, integers, randn, with_gradients


def assert_is(graph, edge_index, num_src, num_dst):
    """`graph` has these edges, and its kernels act as if it had been planned from them."""
    assert (graph.num_src, graph.num_dst) == (num_src, num_dst)
    assert graph.num_edges == edge_index.shape[1]
    assert_equal(torch.as_tensor(graph.edge_index).long(), edge_index)
    fresh = rf.Graph(edge_index, (num_src, num_dst))
    args = integers(num_src, 3), integers(graph.num_edges, seed=1)
    for reduce in ("mean", "max"):
        actual, expected = (
            with_gradients(lambda x, w, g=g, r=reduce: rf.aggregate(g, x, r, w), *args)
            for g in (graph, fresh)
        )
        assert_equal(actual, expected)


def looped(edge_index, loops):
    kept = edge_index[:, edge_index[0] != edge_index[1]]
    return torch.cat([kept, torch.arange(loops).expand(2, loops)], 1)


@every_case
def test_variants(case):
    graph, edges, sizes = case.graph(), case.edge_index, (case.num_src, case.num_dst)
    with_loops = looped(edges, min(sizes))
    assert_is(graph, edges, *sizes)
    assert_is(graph.reversed(), edges.flip(0), *sizes[::-1])
    assert_is(graph.reversed().reversed(), edges, *sizes)
    assert_is(graph.with_self_loops(), with_loops, *sizes)
    assert_is(graph.with_self_loops().with_self_loops(), with_loops, *sizes)
    assert_is(graph.reversed().with_self_loops(), with_loops.flip(0), *sizes[::-1])


@every_case
@pytest.mark.parametrize("convert", [torch.Tensor.int, torch.Tensor.numpy], ids=["int32", "numpy"])
def test_from_csr(case, convert):
    edges = case.edge_index[:, case.edge_index[1].argsort(stable=True)]
    indptr = torch.searchsorted(edges[1].contiguous(), torch.arange(case.num_dst + 1))
    graph = rf.Graph.from_csr(convert(indptr), convert(edges[0]), case.num_src)
    assert_is(graph, edges, case.num_src, case.num_dst)


def test_sizes_that_are_left_out():
    assert_is(rf.Graph(SMALL.edge_index), SMALL.edge_index, 5, 5)
    assert rf.Graph(np.empty((2, 0), np.int32)).num_src == 0
    assert rf.Graph.from_csr(np.array([0, 1, 1, 1]), np.array([1], np.int32)).num_src == 3


@pytest.mark.parametrize("kind", [sparse.coo_array, sparse.coo_matrix])
@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "lil", "dok", "bsr"])
def test_from_scipy_has_targets_as_rows(kind, layout):
    sources, targets = MIXED.edge_index.numpy()
    values = randn(MIXED.num_edges, dtype=torch.float64).numpy()
    a = kind((values, (targets, sources)), (MIXED.num_dst, MIXED.num_src)).asformat(layout)
    weight = a.data if layout in ("csr", "csc", "coo") else a.tocoo().data
    x = randn(MIXED.num_src, 3, dtype=torch.float64).numpy()
    out = rf.aggregate(rf.Graph.from_scipy(a), x, edge_weight=weight)
    assert_close(torch.from_numpy(out), torch.from_numpy(a @ x))


@pytest.mark.parametrize(
    "convert",
    [
        torch.Tensor.int,
        torch.Tensor.numpy,
        lambda edges: edges.int().numpy(),
        lambda edges: edges.T.contiguous().T,
    ],
)
def test_edges_come_back_in_the_kind_that_they_came(convert):
    given = convert(SMALL.edge_index)
    graph = rf.Graph(given, (np.int64(5), 4))
    for each in (graph, pickle.loads(pickle.dumps(graph))):
        assert (type(each.edge_index), each.edge_index.dtype) == (type(given), given.dtype)
        assert_is(each, SMALL.edge_index, 5, 4)


def test_from_an_edge_index_of_pyg():
    edge_index = pytest.importorskip("torch_geometric").EdgeIndex(SMALL.edge_index)
    assert_is(rf.Graph(edge_index, (5, 4)), SMALL.edge_index, 5, 4)


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda graph: pickle.loads(pickle.dumps(graph))]
)
def test_a_copy_of_a_variant_outlives_the_original(duplicate):
    graph = duplicate(SMALL.graph().with_self_loops().reversed())
    gc.collect()
    assert_is(graph, looped(SMALL.edge_index, 4).flip(0), 4, 5)


def test_a_graph_is_a_snapshot():
    edges = SMALL.edge_index.clone()
    graph = rf.Graph(edges, (5, 4))
    edges.zero_()
    graph.edge_index.zero_()
    assert_is(graph.reversed(), SMALL.edge_index.flip(0), 4, 5)


def test_stats_and_repr():
    graph = CASES["tiers"].graph()
    assert graph.stats == rf.DegreeStats(8756 / 200, 2049, 187, 7, 3, 3, scatter=0)
    assert CASES["star"].graph().reversed().stats.heavy_rows == 0
    assert repr(parse("0>2", 1, 3).graph()) == "Graph(num_src=1, num_dst=3, num_edges=1)"


def test_the_transpose_is_built_once_and_only_when_needed():
    case = power_law(1000, 1000)
    graph, x = case.graph(), randn(1000, 2).requires_grad_()
    planned = graph.nbytes
    largest = rf.aggregate(graph, x, "max").sum()
    assert graph.nbytes == planned
    largest.backward()  # It transposes only the short rows, and keeps them apart.
    planned = graph.nbytes
    rf.aggregate(graph, x, "max").sum().backward()
    assert graph.nbytes == planned
    rf.aggregate(graph, x).sum().backward()
    transposed = graph.nbytes
    assert transposed >= planned + 8 * case.num_edges
    rf.aggregate(graph.reversed(), x).sum().backward()
    assert graph.nbytes == transposed


def test_a_plan_dies_with_its_last_user():
    graph = SMALL.graph()
    key = torch.tensor(graph._key)  # A copy, which keeps nothing alive.
    out = rf.aggregate(graph.reversed(), randn(4, 2).requires_grad_())
    del graph
    assert torch.equal(torch.ops.rowfold.edges(key, 0, torch.device("cpu")), SMALL.edge_index)
    del out
    with pytest.raises(RuntimeError, match="plan no longer exists"):
        torch.ops.rowfold.edges(key, 0, torch.device("cpu"))
