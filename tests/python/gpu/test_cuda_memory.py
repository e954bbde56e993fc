"""On a GPU: who holds memory, what happens when there is none, and when a plan is reused."""

import gc
import itertools

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import rowfold as rf
from attention_cases import arguments
from gpus import blocks_held
from graph_cases import CASES, SMALL, with_degrees
from helpers import assert_equal, compiled, integers, randn, with_gradients
from rowfold._native import torch_arrays
from rowfold._torch import plan_cache
from rowfold.nn import GCNConv, SAGEConv

HEAVY = with_degrees([1100, 3, 0, 2])


@pytest.fixture
def held_before(gpu):
    gc.collect()
    return blocks_held()


@pytest.fixture
def edges(gpu):
    return gpu.put(CASES["isolated"].edge_index)


@pytest.fixture
def x(gpu):
    return gpu.put(randn(7, 3))


@pytest.fixture
def layer(gpu):
    return SAGEConv(3, 3).to(gpu.device)


def test_a_run_returns_its_workspace_and_a_graph_its_plan(gpu, held_before):
    graph, args = gpu.graph(HEAVY), gpu.put(arguments("gatv2", HEAVY))
    with_gradients(lambda args, graph=graph: rf.gatv2(graph, **args), args)
    planned = blocks_held() - held_before
    sizes = [torch_arrays.arrays_on(0)._blocks[address].nbytes for address in planned]
    assert graph.nbytes <= sum(sizes) < graph.nbytes + 4 * len(sizes)

    out = rf.aggregate(graph, args["x_src"].requires_grad_())
    del graph
    assert blocks_held() == held_before | planned  # The backward pass still needs it.
    del out
    assert blocks_held() == held_before


def test_a_dying_plan_waits_for_every_stream_that_may_read_it(gpu, held_before, monkeypatch):
    graph, x = gpu.graph(SMALL), gpu.put(randn(5, 3))
    with gpu.side_stream() as side:
        rf.aggregate(graph, x)
    planned, recorded, record = blocks_held() - held_before, set(), torch.Tensor.record_stream

    def spy(block, stream):
        record(block, stream)
        recorded.add((block.data_ptr(), stream.cuda_stream))

    monkeypatch.setattr(torch.Tensor, "record_stream", spy, raising=False)
    del graph
    assert planned
    assert recorded >= {(address, side) for address in planned}


def test_a_plan_that_dies_during_tracing_is_not_traced(gpu, monkeypatch):
    class Tracer(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            traced.append(operator)

    graph, traced, recorded = gpu.graph(SMALL), [], []
    # Like the real method, this one goes through the dispatcher.
    monkeypatch.setattr(
        torch.Tensor, "record_stream", lambda t, _: recorded.append(t.neg().shape), raising=False
    )
    with Tracer():
        del graph
    assert recorded
    assert traced == []


def test_any_allocation_may_fail_and_the_call_be_repeated(gpu, held_before, monkeypatch):
    def step(graph):
        return with_gradients(lambda x: rf.aggregate(graph.with_self_loops(), x, "gcn"), x)

    x, arrays = gpu.put(integers(4, 2)), torch_arrays.arrays_on(0)
    expected, empty = gpu.put(step(gpu.graph(HEAVY))), type(arrays).empty

    def failing(*args):
        if next(calls) == allowed:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return empty(*args)

    monkeypatch.setattr(type(arrays), "empty", failing)
    for allowed in itertools.count():  # noqa: B007 (`failing` reads it)
        calls, graph = itertools.count(), None
        try:
            graph = gpu.graph(HEAVY)
            step(graph)
            break
        except torch.OutOfMemoryError:
            pass
        if graph is not None:
            assert_equal(step(graph), expected)
        graph = None
        assert blocks_held() == held_before
    assert allowed > 10


def assert_current(layer, x, edges):
    assert_equal(layer(x, edges), layer(x, rf.Graph(edges, len(x))))


def test_a_hit_brings_nothing_to_the_host(gpu, planned, layer, x, edges, monkeypatch):
    monkeypatch.setattr(plan_cache, "_digest", lambda _: pytest.fail("hashed"))
    monkeypatch.setattr(plan_cache, "copy_edges", lambda *_: pytest.fail("compared"))
    for module in (layer, GCNConv(3, 3).to(gpu.device)) * 2:
        module(x, edges).sum().backward()
        module(x, edges[:])
    assert planned == [(7, 7)]


@pytest.mark.parametrize("inference", [False, True], ids=["by version", "inference, by content"])
def test_an_edit_is_seen(planned, layer, x, edges, inference):
    with torch.inference_mode(inference):
        edges = edges.clone()
        before = layer(x, edges)
        assert_equal(layer(x, edges), before)
        edges[0, 0] = 6
        assert_current(layer, x, edges)
        assert not torch.equal(layer(x, edges), before)
    assert len(planned) == 2


def test_compiled_code_sees_an_edit_that_counts_no_version(planned, layer, x, edges):
    fast = compiled(layer)
    assert_equal(fast(x, edges), fast(x, edges))
    edges.data[0, 0] = 6
    assert_equal(fast(x, edges), layer(x, rf.Graph(edges, 7)))
    assert len(planned) == 2


def test_another_tensor_at_the_same_address_has_its_own_plan(layer, x, edges):
    # As when a library lends one buffer twice: the address and the version agree.
    first = torch.from_dlpack(edges)
    layer(x, first)
    edges[0, 0] = 6
    second = torch.from_dlpack(edges)
    assert (second.data_ptr(), second._version) == (first.data_ptr(), first._version)
    assert_current(layer, x, second)


@torch.no_grad()
def test_a_captured_plan_lasts_as_long_as_its_edges(gpu, held_before, layer, x):
    edges = gpu.put(CASES["isolated"].edge_index)
    with gpu.side_stream():
        layer(x, edges)
    planned = blocks_held()
    with gpu.capture():
        layer(x, edges)
    rf.empty_cache()
    assert blocks_held() == planned != held_before
    del edges
    assert blocks_held() == held_before


@torch.inference_mode()
@pytest.mark.filterwarnings("ignore:The CUDA Graph is empty")
def test_a_capture_refuses_edges_that_it_would_have_to_read(gpu, layer, x, edges):
    edges = edges.clone()
    layer(x, edges)
    with gpu.capture(), pytest.raises(RuntimeError, match=r"Pass a rowfold\.Graph"):
        layer(x, edges)
