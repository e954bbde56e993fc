"""Timing training steps in two parts, and never twice on the same ids."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from time import perf_counter
from typing import Any

import numpy as np
import torch
from torch import Tensor

import rowfold
from rowfold._native import calls
from rowfold._native.torch_arrays import TORCH
from rowfold.cli.bench.device import Device
from rowfold.cli.bench.families.embedding.sides import Side
from rowfold.cli.bench.families.embedding.workloads import Workload
from rowfold.cli.bench.gather import AHEAD
from rowfold.cli.bench.timing import SAMPLE_SECONDS, SHORT_SECONDS, Timer

PASSES = ("forward", "backward", "step")

# Drawing a batch can take far longer than a step on it.
_MOST_STEPS = 16


class Batches:
    """New ids for every step of a side, and the same ones for all sides within a round."""

    def __init__(self, workload: Workload, device: Device) -> None:
        self._workload, self._device = workload, device
        self._rng = np.random.default_rng(0)
        self._turn: int | None = None
        self._drawn: list[list[Tensor]] = []

    def draw(self) -> list[Tensor]:
        return [
            torch.tensor(ids, device=self._device.name) for ids in self._workload.draw(self._rng)
        ]

    def of_round(self, turn: int, number: int) -> list[list[Tensor]]:
        if turn != self._turn:
            self._turn, self._drawn = turn, []
        self._drawn += [self.draw() for _ in range(number - len(self._drawn))]
        return self._drawn[:number]


class StepTimer(Timer):
    """A side's whole steps, with their two passes in `passes`."""

    def __init__(self, side: Side, batches: Batches, device: Device) -> None:
        super().__init__(self._step, device.synchronize)
        self.side, self._batches, self._device = side, batches, device
        self._queue: list[Any] = []
        self.passes = {name: Timer(self.call, self.synchronize) for name in PASSES}
        self.passes["step"].samples = self.samples

    def _step(self) -> Any:
        out = self.side.forward(self._queue.pop(0))
        self.side.backward(out)
        return out

    def step_on(self, ids: Sequence[Tensor]) -> Tensor:
        """A step outside any round, and its output."""
        self._queue = [self.side.prepare(ids)]
        return self.side.read(self.warm_up()).detach()

    def queue_steps(self, count: int) -> None:
        self._queue = [self.side.prepare(self._batches.draw()) for _ in range(count)]

    def is_long(self, budget: float) -> bool:
        return False  # A checked step was not timed in parts, so it cannot serve as a sample.

    def sample(self, turn: int) -> None:
        steps = min(math.ceil(SAMPLE_SECONDS / self.estimate), _MOST_STEPS)
        leads = self.estimate < SHORT_SECONDS
        number = leads + steps * (1 if self._device.is_cpu else 2)
        self._queue = [self.side.prepare(ids) for ids in self._batches.of_round(turn, number)]
        if leads:
            self.warm_up()
        forward = backward = 0.0
        for _ in range(steps):
            start = self._clock()
            out = self.side.forward(self._queue.pop(0))
            middle = self._clock()
            self.side.backward(out)
            del out  # Freeing the result is part of the cost.
            forward, backward = forward + middle - start, backward + self._clock() - middle
        whole = forward + backward
        if not self._device.is_cpu:  # Waiting between the passes leaves a GPU idle.
            start = self._clock()
            for _ in range(steps):
                self._step()
            whole = self._clock() - start
        for name, seconds in zip(PASSES, (forward, backward, whole), strict=True):
            self.passes[name].samples[turn] = seconds / steps
        self.estimate = min(self.estimate, whole / steps)

    def _clock(self) -> float:
        self.synchronize()
        return perf_counter()


def gather_probes(weights: Tensor, workload: Workload, batches: Batches) -> list[Timer]:
    """Loops that only read rows of the flat `weights`, each timed once, on a new batch."""
    table = weights.detach().view(torch.int32).view(-1, workload.width)
    lengths = torch.tensor(workload.bags).repeat_interleave(workload.batch)
    bags, starts = torch.repeat_interleave(lengths), [0, *accumulate(workload.rows[:-1])]
    probes = []
    for ahead in AHEAD:
        rows = torch.cat([ids + start for ids, start in zip(batches.draw(), starts, strict=True)])
        plan = rowfold.Graph(torch.stack([rows, bags]), (len(table), len(lengths)))._plan()
        call = partial(calls.gather_probe, TORCH, plan, table, ahead)
        probe = Timer(call, lambda: None)
        probe.warm_up()
        probe.samples[0] = probe.estimate
        probes.append(probe)
    return probes
