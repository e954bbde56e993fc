"""Processes that stand for the ranks of a job, and talk on the loopback interface.

Those on a CPU are forked from one server that has imported torch and PyG, so they start at once.
"""

import gc
import json
import multiprocessing
import os
import pickle
import socket
import sys
import tempfile
import traceback
from datetime import timedelta
from multiprocessing.connection import wait
from pathlib import Path
from typing import NamedTuple

import pytest
import torch
import torch.distributed as dist

PATIENCE = 300  # Seconds. Only a fault makes anything wait so long.
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
LOOPBACK["NCCL_SOCKET_IFNAME"] = "lo"


def process_context(cuda=False):
    if cuda or sys.platform == "win32":
        return multiprocessing.get_context("spawn")
    multiprocessing.set_forkserver_preload(
        ["rowfold.cli.training.ranks", "rowfold.cli.app", "pytest"]
    )
    return multiprocessing.get_context("forkserver")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Ranks:
    """`count` processes in one process group, which run one function after another."""

    def __init__(self, count, backend="gloo", cuda=False):
        self.count, self._backend, self._cuda = count, backend, cuda
        self._processes, self._pipes = [], []

    def run(self, function, *args):
        """Each rank's result of `function(*args)`. If one raises, the test fails."""
        if not self._processes:
            self._start()
        for pipe in self._pipes:
            pipe.send_bytes(pickle.dumps((function, args)))
        results = {}
        try:
            while waiting := [pipe for pipe in self._pipes if pipe not in results]:
                ready = wait(waiting, PATIENCE) or pytest.fail("the ranks are stuck")
                failure, results[ready[0]] = pickle.loads(ready[0].recv_bytes())
                if failure:
                    pytest.fail(f"rank {self._pipes.index(ready[0])}: {failure}", pytrace=False)
        except BaseException:
            self.close()  # They are out of step. The next test gets new ones.
            raise
        return [results[pipe] for pipe in self._pipes]

    def _start(self):
        context, self._folder = process_context(self._cuda), tempfile.TemporaryDirectory()
        for rank in range(self.count):
            ours, theirs = context.Pipe()
            arguments = (theirs, rank, self.count, self._backend, f"{self._folder.name}/store")
            self._processes.append(context.Process(target=_serve, args=arguments, daemon=True))
            self._processes[-1].start()
            self._pipes.append(ours)
            theirs.close()

    def close(self):
        for process in self._processes:
            process.kill()
            process.join()
        if self._processes:
            self._folder.cleanup()
        self._processes, self._pipes = [], []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


def _settle_in(environment):
    gc.freeze()  # A collection would copy every page that the fork shares.
    os.environ.update(environment)
    torch.set_num_threads(1)


def _serve(pipe, rank, count, backend, store):
    _settle_in(LOOPBACK)
    timeout = timedelta(seconds=PATIENCE)
    dist.init_process_group(backend, f"file://{store}", timeout, count, rank)
    while True:
        request = pipe.recv_bytes()
        try:
            function, args = pickle.loads(request)
            reply = pickle.dumps((None, function(*args)))
        except BaseException:
            reply = pickle.dumps((traceback.format_exc(), None))
        pipe.send_bytes(reply)


class Ending(NamedTuple):
    status: int
    out: str
    err: str


class Launch:
    """`rowfold train` on `count` ranks, in the environment that torchrun would give them.

    Rank 0 first calls `setup`.
    """

    def __init__(self, count, *arguments, cuda=False, setup=None):
        self._folder, port = tempfile.TemporaryDirectory(), free_port()
        self._logs = [Path(self._folder.name, str(rank)) for rank in range(count)]
        self.processes = []
        for rank, log in enumerate(self._logs):
            place = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": count}
            place |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
            args = (["train", *map(str, arguments)], {k: str(v) for k, v in place.items()}, log)
            args += (setup if rank == 0 else None,)
            self.processes.append(process_context(cuda).Process(target=_command, args=args))
            self.processes[-1].start()

    def ending(self, rank):
        process, log = self.processes[rank], self._logs[rank]
        process.join(PATIENCE)
        assert process.exitcode is not None, f"rank {rank} is stuck"
        return Ending(process.exitcode, *(log.with_suffix(s).read_text() for s in (".out", ".err")))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            process.kill()
            process.join()
        self._folder.cleanup()


def _command(arguments, place, log, setup):
    from rowfold.cli import main

    _settle_in(LOOPBACK | place)
    for descriptor, suffix in ((1, ".out"), (2, ".err")):
        os.dup2(os.open(log.with_suffix(suffix), os.O_WRONLY | os.O_CREAT), descriptor)
    if setup:
        setup()
    sys.argv[1:] = arguments
    sys.exit(main())


def endings(count, *arguments, cuda=False):
    with Launch(count, *arguments, cuda=cuda) as launch:
        return [launch.ending(rank) for rank in range(count)]


def trained(count, *arguments, cuda=False):
    """The JSON of a launch that has to succeed, with nothing printed by any rank but the first."""
    first, *others = ended = endings(count, *arguments, "--json", cuda=cuda)
    assert [ending.status for ending in ended] == [0] * count, ended
    assert not any(ending.out or "rowfold" in ending.err for ending in others), others
    return json.loads(first.out)
