"""Past a limit, or out of memory: a clear error, nothing half done, and the process goes on."""

import os
import sys

import numpy as np
import pytest
import torch

import rowfold as rf
from helpers import raises, run_python
from rowfold._system.memory import peak_memory
from rowfold.cli import main
from rowfold.embedding import (
    ComputeDevice,
    Embedding,
    EmbeddingBag,
    EmbeddingLocation,
    SplitTableBatchedEmbeddingBagsCodegen,
)
from rowfold.io import atomic_write

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's cap on memory")

EDGES = np.zeros((2, 1), np.int32)


def repeated(*shape, dtype=np.int32):
    return np.broadcast_to(np.zeros((), dtype), shape)


def tables(*shapes):
    specs = [(*shape, EmbeddingLocation.HOST, ComputeDevice.CPU) for shape in shapes]
    return SplitTableBatchedEmbeddingBagsCodegen(specs)


PAST_A_LIMIT = {
    "nodes": (lambda: rf.Graph(EDGES, (1, 2**31)), "from 0 to 2147483647, got 2147483648"),
    "a stray id": (lambda: rf.Graph(np.array([[0], [2**40]])), "from 0 to 2147483647"),
    "edges": (lambda: rf.Graph(repeated(2, 2**32 - 1), 1), "edges must be from 0 to 4294967294"),
    "CSR rows": (lambda: rf.Graph.from_csr(repeated(2**31 + 1), EDGES[0], 1), "to 2147483647"),
    "fused rows": (lambda: EmbeddingBag(2**31, 1, optimizer="sgd"), "at most 2147483647 rows"),
    "plain rows": (lambda: Embedding(2**31, 1), "at most 2147483647 rows"),
    "dim": (lambda: Embedding(64, 2**24 + 1, optimizer="sgd"), "dim of at most 16777216"),
    "rows in all": (lambda: tables((2**30, 1), (2**30, 1)), "at most 2147483647 rows in all"),
    "one of the dims": (lambda: tables((4, 4), (64, 2**24 + 1)), "dim of at most 16777216"),
}


def test_past_a_limit_nothing_is_allocated():
    with peak_memory() as peak:
        for call, message in PAST_A_LIMIT.values():
            with raises(ValueError, message):
                call()
    assert peak.bytes < 32 << 20


@pytest.mark.parametrize("shape", [(2**50,), (2**25, 2**25)], ids=["width", "heads"])
def test_only_memory_limits_a_row(shape):
    graph = rf.Graph(EDGES, (1, 2**12))
    with pytest.raises(MemoryError, match="rowfold"):
        rf.aggregate(graph, repeated(1, *shape, dtype=np.float32))
    with pytest.raises(MemoryError, match="rowfold"):
        rf.aggregate(graph, torch.zeros(()).expand(1, *shape))


CAPPED = """
import contextlib, resource
import numpy as np, psutil
import rowfold as rf
from rowfold._system.memory import is_out_of_memory

@contextlib.contextmanager
def capped(room):
    rf.empty_cache()
    before = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + room, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)

def with_ever_more_room(call):
    for failures, room in enumerate(range(1 << 18, 1 << 30, 1 << 18)):
        try:
            with capped(room):
                result = call()
        except Exception as error:
            assert is_out_of_memory(error), repr(error)
        else:
            assert failures > 0
            return result
"""
# Or malloc would serve large blocks from address space that it has already.
ENVIRONMENT = os.environ | {"MALLOC_ARENA_MAX": "1", "MALLOC_MMAP_THRESHOLD_": "65536"}


@linux_only
def test_graph_work_under_a_cap_with_no_room_for_threads():
    program = """
import scipy.sparse
rng = np.random.default_rng(0)
edges, x = rng.integers(20_000, size=(2, 60_000)), rng.random((20_000, 2, 4), np.float32)
a = scipy.sparse.csr_array((np.ones(60_000), edges))
calls = [
    lambda: rf.aggregate(rf.Graph(edges).with_self_loops().reversed(), x, "gcn"),
    lambda: rf.gatv2(rf.Graph(edges), x, x, x[0]),
    lambda: rf.reorder(rf.Graph(edges), "community"),
    lambda: rf.spgemm(a, a).data,
]
rf.set_num_threads(4)
results = [with_ever_more_room(call) for call in calls]
for call, result in zip(calls, results):
    assert np.array_equal(result, call())
"""
    run_python(CAPPED + program, ENVIRONMENT)


@linux_only
def test_an_embedding_step_under_a_cap_is_whole_or_not_at_all():
    program = """
import copy, torch
from rowfold.embedding import EmbeddingBag
torch.set_num_threads(1)
bag, ids = EmbeddingBag(5000, 16, optimizer="adam"), torch.randint(5000, (4000, 25))
twin, grad = copy.deepcopy(bag), torch.randn(4000, 16)
twin(ids).backward(grad)
out = with_ever_more_room(lambda: bag(ids))
with_ever_more_room(lambda: out.backward(grad, retain_graph=True))
torch.testing.assert_close(bag.state_dict(), twin.state_dict(), rtol=0, atol=0)
"""
    run_python(CAPPED + program, ENVIRONMENT)


@pytest.mark.parametrize(
    "words", ["DefaultCPUAllocator: can't allocate memory", "can't start new thread"]
)
def test_a_command_reports_any_librarys_shortage(tmp_path, monkeypatch, capsys, words):
    def fail(*args, **options):
        raise RuntimeError(words)

    monkeypatch.setattr("rowfold.cli.commands.reorder.read_graph", fail)
    assert main(["reorder", "graph.txt", str(tmp_path / "out.npz")]) == 1
    assert capsys.readouterr().err == f"rowfold: error: out of memory: {words}\n"
    assert not any(tmp_path.iterdir())


@linux_only
def test_a_new_file_is_synced_and_then_its_name(tmp_path, monkeypatch):
    path, synced = tmp_path / "out", []
    monkeypatch.setattr(os, "fsync", lambda fd: synced.append((os.fstat(fd).st_ino, path.exists())))
    with atomic_write(path) as file:
        file.write(b"whole")
    assert synced == [(path.stat().st_ino, False), (tmp_path.stat().st_ino, True)]
