"""The benchmark's worker processes. tests/interop has the tests that need DGL or MKL."""

import io
import json
import shutil
import sys

import numpy as np
import pytest

from rowfold._system.process import ProcessDiedError
from rowfold.cli import main
from rowfold.cli.bench.workers import peers, wire
from rowfold.cli.bench.workers.client import PeerError, Worker


def sent(message):
    pipe = io.BytesIO()
    wire.send(pipe, message)
    return pipe.getvalue()


def reader(data):
    return io.BufferedReader(io.BytesIO(data))


def test_arrays_arrive_whole_and_on_a_cache_line():
    arrays = [np.arange(60_000.0).reshape(3, -1).T, np.empty((0, 4), np.int32), np.array(1.5)]
    pipe = reader(sent((arrays, wire.Reference(7))) + sent("next"))
    got, kept = wire.receive(pipe, {7: "kept"}.get)
    for array, wanted in zip(got, arrays, strict=True):
        np.testing.assert_array_equal(array, wanted, strict=True)
    assert got[0].ctypes.data % 64 == 0
    assert (kept, wire.receive(pipe)) == ("kept", "next")


def test_a_message_that_is_cut_off_is_refused():
    with pytest.raises(EOFError):
        wire.receive(reader(sent(np.ones(100))[:-1]))


def test_a_worker_that_dies_or_fails_says_so():
    with pytest.raises(ProcessDiedError, match="dgl's worker ended with status 1"):
        Worker(shutil.which("false"), "dgl", {})
    with pytest.raises(PeerError, match=r"mkl: OSError: .*absent\.so"):
        Worker(sys.executable, "mkl", {}, "/absent.so")


def test_an_absent_peer_is_reported(monkeypatch, capsys):
    monkeypatch.setattr(peers, "_place", lambda *_: None)
    arguments = "--generate 60x400 --only max --width 4 --repeats 3 --json"
    assert main(["bench", *arguments.split()]) == 0
    out, err = capsys.readouterr()
    assert list(json.loads(out)["absent_peers"]) == ["DGL"]  # MKL has no maximum.
    assert "DGL was absent: it is not installed" in err
