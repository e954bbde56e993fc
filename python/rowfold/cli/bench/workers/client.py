"""A worker process, and a timer whose calls run there."""

import itertools
import os
import pickle
import sys
import time
import weakref
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any, cast

import torch

import rowfold
from rowfold._system.process import ProcessDiedError, end_child, start_child
from rowfold.cli.bench.case import Contender
from rowfold.cli.bench.check import Results
from rowfold.cli.bench.timing import Timer
from rowfold.cli.bench.workers import wire

# An empty package stands in for rowfold, whose kernels need not suit the worker's Python.
_BOOTSTRAP = """
import sys, types
sys.modules["rowfold"] = types.ModuleType("rowfold")
sys.modules["rowfold"].__path__ = [sys.argv[1]]
from rowfold.cli.bench.workers.serve import serve
serve(sys.argv[2])
"""
# Idle OpenMP threads spin before they sleep, on the cores that the other process is about to use.
# GNU's stop within some milliseconds; LLVM's and Intel's would go on for 200.
_SPIN_MILLISECONDS = 2
_HANDOVER_SECONDS = 0.01
# The most that Linux grants by default. Arrays of hundreds of megabytes pass through.
_PIPE_BYTES = 1 << 20


class PeerError(OSError):
    """A peer failed in its worker."""


class Worker:
    """A Python that has loaded one of this package's modules, and called its `start`."""

    def __init__(self, python: str, module: str, settings: Mapping[str, str], *start: Any) -> None:
        threads = str(torch.get_num_threads())
        environment = {**os.environ, **settings, "KMP_BLOCKTIME": str(_SPIN_MILLISECONDS)}
        # Left to itself, MKL takes only one thread of each core.
        environment |= {"OMP_NUM_THREADS": threads, "MKL_NUM_THREADS": threads, "MKL_DYNAMIC": "0"}
        flags = [] if python == sys.executable else ["-E"]  # PYTHONPATH is for this Python.
        command = [python, *flags, "-c", _BOOTSTRAP, str(Path(rowfold.__file__).parent), module]
        self._process = start_child(command, env=environment, pipesize=_PIPE_BYTES)
        self.close = weakref.finalize(self, end_child, self._process)
        self._module, self._numbers = module, itertools.count()
        self._released: list[int] = []
        self.version: str = self.request("start", *start)

    def make(self, function: str, *arguments: Any) -> wire.Reference:
        """Call a function of the module. The worker keeps the result while the reference lives."""
        reference = wire.Reference(next(self._numbers))
        weakref.finalize(reference, self._released.append, reference.number)
        self.request("make", reference.number, function, arguments)
        return reference

    def contender(self, name: str, form: str | None, function: str, *arguments: Any) -> Contender:
        """The same, for a function that returns a `Step`."""
        call = RemoteCall(self, self.make(function, *arguments))
        return Contender(name, call, _tensors, form, partial(RemoteTimer, call))

    def request(self, method: str, *arguments: Any) -> Any:
        released = [self._released.pop() for _ in range(len(self._released))]
        try:
            wire.send(cast(IO[bytes], self._process.stdin), (released, method, arguments))
            kind, value = wire.receive(self._process.stdout)
        except (BrokenPipeError, EOFError, pickle.UnpicklingError):
            self.close()
            status = self._process.returncode
            raise ProcessDiedError(f"{self._module}'s worker ended with status {status}") from None
        if kind != "done":
            raise (MemoryError if kind == "memory" else PeerError)(f"{self._module}: {value}")
        return value

    def turn(self, method: str, *arguments: Any) -> Any:
        """A request that has the cores to itself, and leaves them idle."""
        time.sleep(_HANDOVER_SECONDS)
        reply = self.request(method, *arguments)
        time.sleep(_HANDOVER_SECONDS)
        return reply


def _tensors(arrays: Mapping[str, Any]) -> Results:
    return {name: torch.from_numpy(array) for name, array in arrays.items()}


@dataclass(frozen=True)
class RemoteCall:
    worker: Worker
    step: wire.Reference

    def __call__(self) -> Any:
        return RemoteTimer(self).warm_up()


class RemoteTimer(Timer):
    """The worker holds the clock, so that no time includes a message."""

    def __init__(self, call: RemoteCall) -> None:
        super().__init__(call, lambda: None)
        self._worker, self._step = call.worker, call.step

    def warm_up(self) -> Any:
        seconds, self.peak_bytes, arrays = self._worker.turn("check", self._step)
        self.estimate = min(self.estimate, seconds)
        return arrays

    def sample(self, turn: int) -> None:
        self.samples[turn], self.estimate = self._worker.turn("sample", self._step, self.estimate)
