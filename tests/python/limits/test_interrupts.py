"""Ctrl-C and SIGTERM: a command ends and leaves nothing, and a library call is abandoned."""

import os
import signal
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest
import torch

import rowfold as rf
from rowfold import _core
from rowfold.embedding import EmbeddingBag
from rowfold.ops import ordering

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")

# A shell starts background jobs with SIGINT ignored, and children inherit that.
PROGRAM = """
import hashlib, os, signal, sys, threading, time
signal.signal(signal.SIGINT, signal.default_int_handler)

def stuck(*args, **options):
    threading.Timer(0.05, os.write, (2, b"ready\\n")).start()
    hashlib.pbkdf2_hmac("sha512", b"", b"", 2**31 - 1)  # Native code that heeds no signal.

{}
from rowfold.cli import main
sys.exit(main())
"""


@pytest.fixture
def folder(tmp_path):
    """Holds only graph.npz."""
    rng = np.random.default_rng(0)
    edges, y = rng.integers(200, size=(2, 900)), rng.integers(3, size=200)
    np.savez(tmp_path / "graph.npz", edge_index=edges, x=rng.random((200, 4)), y=y)
    return tmp_path


def interrupt(folder, arguments, setup="", is_ready=None, number=signal.SIGINT):
    """Signals the command once `is_ready(process)`, or else once it is stuck."""
    command = [sys.executable, "-c", PROGRAM.format(setup), *arguments.split(), "--json"]
    pipe = subprocess.PIPE
    with psutil.Popen(command, cwd=folder, stdout=pipe, stderr=pipe, text=True) as run:
        try:
            while not (is_ready(run) if is_ready else run.stderr.readline() == "ready\n"):
                assert run.poll() is None, run.stderr.read()
                time.sleep(0.001)
            children = run.children(recursive=True)
            run.send_signal(number)
            run.wait(60)
            assert not any(child.is_running() for child in children)
            out, err = run.communicate(timeout=60)
        finally:
            if run.poll() is None:
                run.kill()
    assert (run.returncode, out) == (128 + number, "")
    assert "Traceback" not in err
    assert "error" not in err


def names(folder):
    return sorted(path.name for path in folder.rglob("*"))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_reorder_in_a_native_call_keeps_the_old_output(folder, number):
    (folder / "out.npz").write_text("old")
    setup = "import rowfold.ops.ordering; rowfold.ops.ordering.find_order = stuck"
    interrupt(folder, "reorder graph.npz out.npz", setup, number=number)
    assert names(folder) == ["graph.npz", "out.npz"]
    assert (folder / "out.npz").read_text() == "old"


def test_partition_among_its_shards_leaves_none(folder):
    setup = """
import numpy
saves = iter([numpy.savez, stuck])
numpy.savez = lambda *args, **arrays: next(saves)(*args, **arrays)
"""
    interrupt(folder, "partition graph.npz shards --parts 3 --method random", setup)
    assert names(folder) == ["graph.npz"]


@pytest.mark.parametrize(
    "arguments", ["check", "bench graph.npz", "inspect graph.npz --plot a.png"]
)
def test_a_command_while_it_imports_torch(folder, arguments):
    setup = """
def announce(event, details):
    if event == "import" and details[0] == "torch.nn":
        os.write(2, b"ready\\n")
sys.addaudithook(announce)
"""
    interrupt(folder, arguments, setup)
    assert names(folder) == ["graph.npz"]


def test_train_ends_its_child_and_writes_no_predictions(folder):
    setup = """
import rowfold._system.process as process
process._send = lambda *args, send=process._send: (send(*args), os.write(2, b"ready\\n"))
"""
    interrupt(folder, "train graph.npz --epochs 1000000 --predictions out.csv", setup)
    assert names(folder) == ["graph.npz"]


def test_a_child_removes_the_file_that_it_was_writing(folder):
    """Even from within a call that heeds no signal, as a slow disk's fsync is."""
    (folder / "job.py").write_text(
        "import hashlib, rowfold.io\n"
        "def save():\n"
        "    with rowfold.io.atomic_write('checkpoint'):\n"
        "        hashlib.pbkdf2_hmac('sha512', b'', b'', 2**31 - 1)\n"
    )
    setup = """
import job, rowfold._system.process as process, rowfold.cli.app
process.stopping.GRACE_SECONDS = 30  # The machine may be busy.
rowfold.cli.app.run = lambda arguments: process.run_in_fresh_process(job.save)
"""
    interrupt(folder, "", setup, is_ready=lambda _: any(folder.glob(".*.tmp")))
    assert not any(folder.glob(".*.tmp"))


def test_a_handler_that_raises_abandons_a_native_call():
    nodes = 4_000_000  # Ordering these would take many seconds.
    graph = rf.Graph(np.random.default_rng(0).integers(nodes, size=(2, nodes)), nodes)
    order = np.full(nodes, -1)
    before = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
        with pytest.raises(KeyboardInterrupt):
            _core.order_nodes(graph._plan(), _core.Ordering.community, order, 2)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
    assert order.max() == -1


def test_metis_gives_the_same_parts_from_a_process_of_its_own(monkeypatch):
    pymetis = pytest.importorskip("pymetis")
    graph = rf.Graph(np.random.default_rng(0).integers(3000, size=(2, 9000)), 3000)
    here = rf.reorder(graph, "metis")
    monkeypatch.setattr(ordering, "_METIS_LONG_LINKS", 0)
    monkeypatch.delattr(pymetis, "part_graph")
    assert np.array_equal(rf.reorder(graph, "metis"), here)


def test_a_frozen_program_runs_metis_itself(monkeypatch):
    pytest.importorskip("pymetis")
    graph = rf.Graph(np.random.default_rng(0).integers(3000, size=(2, 9000)), 3000)
    expected = rf.reorder(graph, "metis")
    monkeypatch.setattr(ordering, "_METIS_LONG_LINKS", 0)
    monkeypatch.setattr(sys, "frozen", True, raising=False)
    monkeypatch.delattr(ordering, "run_in_fresh_process")
    assert np.array_equal(rf.reorder(graph, "metis"), expected)


def test_a_handler_finds_an_update_already_counted(monkeypatch):
    """Python runs a signal's handler as soon as the kernel returns, and it may save the table."""

    def interrupted(*arguments, update=_core.update):
        update(*arguments)
        seen.append((bag.fused_step.item(), bag.fused_seed.item()))
        raise TimeoutError

    seen, bag = [], EmbeddingBag(4, 2, optimizer="adam", dtype=torch.bfloat16)
    seed = bag.fused_seed.item()
    monkeypatch.setattr(_core, "update", interrupted)
    with pytest.raises(TimeoutError):
        bag(torch.tensor([[1]])).sum().backward()
    assert seen == [(1, seed + 1)] == [(bag.fused_step.item(), bag.fused_seed.item())]
