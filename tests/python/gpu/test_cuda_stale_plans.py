"""Indices that change on a GPU behind torch's version counter never give a plausible result."""

import contextlib

import pytest
import torch

import rowfold as rf
from helpers import assert_equal, every_dtype, randn
from rowfold.cli.checks.operations import CATALOGUE
from rowfold.nn import GATv2Conv, GCNConv, RGCNConv, SAGEConv, global_add_pool

NODES, EDGES = 40, 1300  # Three words of a fingerprint, the last of them partly used.
CHANGED = "was changed in a way that torch does not record"


@pytest.fixture
def edges(gpu):
    return gpu.put(torch.randint(NODES, (2, EDGES), generator=torch.Generator().manual_seed(0)))


@pytest.fixture
def x(gpu):
    return gpu.put(randn(NODES, 4))


def assert_noticed(call, fresh):
    """The host may or may not see the flag within the first call."""
    with pytest.raises(RuntimeError, match=CHANGED):  # noqa: PT012
        assert call().isnan().all()
        call()
    assert_equal(call(), fresh())


@pytest.mark.parametrize("place", [(0, 0), (1, 511), (0, 512), (1, EDGES - 1)], ids=str)
@pytest.mark.parametrize("layout", ["int64", "int32", "transposed"])
def test_one_changed_id_is_noticed(gpu, edges, x, place, layout):
    edges = {"int64": edges, "int32": edges.int(), "transposed": edges.T.contiguous().T}[layout]
    layer = SAGEConv(4, 3).to(gpu.device)
    assert_equal(layer(x, edges), layer(x, edges))
    edges.data[place] = (edges[place] + 1) % NODES
    assert_noticed(lambda: layer(x, edges), lambda: layer(x, edges.clone()))
    assert layer.fallback_reason is None


@pytest.mark.parametrize("make", [GCNConv, GATv2Conv])
def test_edges_that_trade_places_are_noticed(gpu, edges, x, make):
    layer = make(4, 3).to(gpu.device)
    layer(x, edges)
    edges.data.copy_(edges.flip(0))
    assert_noticed(lambda: layer(x, edges), lambda: layer(x, edges.clone()))


def test_edge_types_and_batches_are_watched_too(gpu, edges, x, monkeypatch):
    layer, types = RGCNConv(4, 3, 2).to(gpu.device), edges[0] % 2
    layer(x, edges, types)
    types.data.copy_(1 - types)
    assert_noticed(lambda: layer(x, edges, types), lambda: layer(x, edges, types.clone()))

    monkeypatch.setattr("rowfold.scatter._groups._LEAST_ELEMENTS", 0)  # For the emulator's tensors.
    wide, batch = x.repeat(1, 4), gpu.put(torch.arange(NODES) % 3)
    global_add_pool(wide, batch, 3)
    batch.data[0] = 2
    assert_noticed(
        lambda: global_add_pool(wide, batch, 3), lambda: global_add_pool(wide, batch.clone(), 3)
    )


@contextlib.contextmanager
def flag_raised(gpu, edges, x, monkeypatch):
    """The device has found a change, and the host has yet to see it."""
    layer = SAGEConv(4, 3).to(gpu.device)
    layer(x, edges)
    edges.data[0] = 0
    with monkeypatch.context() as patch:
        patch.setattr("rowfold._native.torch_arrays.CudaArrays._report_stale", lambda _: None)
        assert layer(x, edges).isnan().all()
        yield
    with pytest.raises(RuntimeError, match=CHANGED):
        layer(x, edges)


@every_dtype
def test_until_the_error_every_operation_gives_nan(gpu, edges, x, dtype, monkeypatch):
    graph = rf.Graph(edges[:, :50], NODES)
    with flag_raised(gpu, edges, x, monkeypatch):
        for name, operation in CATALOGUE.items():
            shapes = operation.shapes(NODES, NODES, 50).items()
            out = operation(graph, **{k: gpu.put(randn(*s, dtype=dtype)) for k, s in shapes})
            assert (out[0] if isinstance(out, tuple) else out).isnan().all(), name


@pytest.mark.gpu
@torch.no_grad()
def test_a_cuda_graph_that_is_replayed_on_other_edges_gives_nan(gpu, edges, x):
    layer, graph = SAGEConv(4, 3).to(gpu.device), torch.cuda.CUDAGraph()
    with gpu.side_stream():
        expected = layer(x, edges)
    with torch.cuda.graph(graph):
        out = layer(x, edges)
    graph.replay()
    assert_equal(out, expected)
    edges[0] = 0
    graph.replay()
    assert out.isnan().all()
    with pytest.raises(RuntimeError, match=CHANGED):
        layer(x, edges)
