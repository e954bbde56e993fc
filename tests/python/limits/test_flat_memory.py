"""Steps on ever new graphs and batches leave nothing behind. The slow run takes 10,000 of each."""

import ctypes
import gc
import os
import sys

import psutil
import pytest
import torch
import torch_geometric.nn as pyg

import rowfold as rf
import rowfold.dgl
from helpers import randn
from rowfold._torch import plan_cache
from rowfold.embedding import EmbeddingBag

STEPS = 10_000 if os.environ.get("ROWFOLD_SLOW_TESTS") else 150
# Sizes come round again, so that torch's own caches, which go by shape, are full after one round.
SIZES = range(40, 70)


class HeapInfo(ctypes.Structure):
    _fields_ = [("counts", ctypes.c_size_t * 10)]


def heap_bytes():
    """What malloc has handed out, and what the pool holds."""
    info = getattr(ctypes.CDLL(None), "mallinfo2", None) if sys.platform == "linux" else None
    if info is None:
        pytest.skip("needs glibc 2.33 or later")
    info.restype = HeapInfo
    counts, pool = info().counts, rf.pool_stats()
    mapped, in_arenas = counts[4], counts[7]
    return mapped + in_arenas + pool["live_bytes"] + pool["cached_bytes"]


def assert_flat(step, steps=STEPS):
    def run(count):
        for i in range(count):
            nodes = SIZES[i % len(SIZES)]
            step(torch.randint(nodes, (2, 4 * nodes)), torch.randn(nodes, 8, requires_grad=True))
        gc.collect()
        # Python holds on to a few thousand names.
        getattr(sys, "_clear_internal_caches", sys._clear_type_cache)()
        return heap_bytes(), sys.getallocatedblocks(), psutil.Process().memory_info().rss

    before = run(2 * len(SIZES))
    heap, objects, resident = (b - a for a, b in zip(before, run(steps), strict=True))
    # Malloc counts its own cache of small blocks as in use. A leak would take at least 32 bytes a
    # step, and the smallest plan here 2 KB.
    assert heap < 128 << 10, "the heap grew"
    assert objects < 100, "objects were left behind"
    assert resident < 8 << 20


def functions():
    def step(edges, x):
        graph, heads = rf.Graph(edges, len(x)), x.view(-1, 2, 4)
        out = rf.aggregate(graph.with_self_loops(), x, "gcn") + rf.aggregate(graph, x, "max")
        (out.sum() + rf.gatv2(graph, heads, heads, heads[0]).sum()).backward()
        rf.aggregate(rf.Graph(edges.numpy(), len(x)), x.detach().numpy())

    return step


def accelerated_layers():
    layers = rf.accelerate(torch.nn.ModuleList([pyg.GCNConv(8, 8), pyg.GATConv(8, 4, heads=2)]))
    return lambda edges, x: layers[1](layers[0](x, edges), edges).sum().backward()


def dgl_layers():
    first = rowfold.dgl.GraphConv(8, 8, allow_zero_in_degree=True)
    second = rowfold.dgl.SAGEConv(8, 8, "pool")

    def step(edges, x):
        graph = rf.Graph(edges, len(x))
        second(graph, first(graph, x)).sum().backward()

    return step


def embedding_steps():
    # Wide enough for the outputs, of 30 sizes, to come from the pool.
    bag = EmbeddingBag(100, 2048, optimizer="rowwise_adagrad")
    return lambda edges, x: bag(edges.view(-1, 8)).sum().backward()


@pytest.mark.parametrize("make", [functions, accelerated_layers, dgl_layers, embedding_steps])
def test_memory_stays_flat(make):
    assert_flat(make())


def test_a_leak_of_one_plan_a_step_would_show():
    kept = []
    with pytest.raises(AssertionError, match="the heap grew"):
        assert_flat(lambda edges, x: kept.append(rf.Graph(edges, len(x))), steps=150)


def test_empty_cache_drops_every_layers_plans():
    edges, x = torch.tensor([[0, 1, 2], [1, 2, 0]]), randn(3, 4)
    graph = rf.Graph(edges)
    rf.empty_cache()
    with torch.no_grad():
        for _ in range(2):
            rf.nn.GCNConv(4, 4)(x, edges)
            rowfold.dgl.ops.u_add_v(graph, x, x)
            assert plan_cache.size() == 2
            rf.empty_cache()
            assert plan_cache.size() == 0


def test_dgls_graphs_count_towards_the_cap():
    edges, x = torch.tensor([[0, 1, 2], [1, 2, 0]]), randn(3, 4)
    graphs = [rf.Graph(edges) for _ in range(plan_cache.MAX_PLANS + 10)]
    for graph in graphs:
        rowfold.dgl.ops.u_add_v(graph, x, x)
    assert plan_cache.size() == plan_cache.MAX_PLANS
