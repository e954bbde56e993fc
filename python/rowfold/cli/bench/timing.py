"""Timing calls in turn, so that whatever disturbs the machine disturbs them all."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from statistics import median, quantiles
from time import perf_counter
from typing import Any

from rowfold.cli.bench.settings import MIN_ROUNDS, Settings

# A sample is at least this long, which dwarfs the cost of the clock and of synchronising.
SAMPLE_SECONDS = 0.01
# A call shorter than this feels the caches and sleeping threads that its predecessor left, so an
# untimed call leads each sample.
SHORT_SECONDS = 0.1
# A call longer than this flushes every cache itself, and gains nothing from a warm-up.
_LONG_SECONDS = 1.0


@dataclass
class Timer:
    """A call and its samples."""

    call: Callable[[], Any]
    synchronize: Callable[[], None]
    estimate: float = math.inf  # The shortest call so far, in seconds.
    samples: dict[int, float] = field(default_factory=dict)  # Seconds a call, by round.
    passes: dict[str, "Timer"] = field(default_factory=dict)  # Parts of the call, timed apart.
    peak_bytes: int | None = None  # Set by a timer whose calls run in another process.

    def warm_up(self) -> Any:
        """Make the call outside any round, and return its result."""
        self.synchronize()
        start = perf_counter()
        result = self.call()
        self.synchronize()
        self.estimate = min(self.estimate, perf_counter() - start)
        return result

    def is_long(self, budget: float) -> bool:
        return self.estimate > max(budget, _LONG_SECONDS)

    def settle(self) -> None:
        """Improve an estimate that comes from a cold call, where that is cheap."""
        if self.estimate < _LONG_SECONDS:
            self.warm_up()

    def sample(self, turn: int) -> None:
        if self.estimate < SHORT_SECONDS:
            self.warm_up()
        calls = max(1, math.ceil(SAMPLE_SECONDS / self.estimate))
        self.synchronize()
        start = perf_counter()
        for _ in range(calls):
            self.call()  # Freeing the result is part of the cost.
        self.synchronize()
        self.samples[turn] = (perf_counter() - start) / calls
        self.estimate = min(self.estimate, self.samples[turn])

    @property
    def seconds(self) -> float:
        return median(self.samples.values())


def interleave(
    ours: Timer, peers: Sequence[Timer], probes: Sequence[Timer], settings: Settings
) -> None:
    """Sample timers that have each run once. Slow ones sit some rounds out; `ours` never does."""
    rounds = _affordable(ours, settings.budget, settings.repeats)
    schedule = [(ours, _turns(rounds, rounds))]
    for peer in peers:
        turns = _turns(_affordable(peer, settings.budget, rounds), rounds)
        if peer.is_long(settings.budget):
            del turns[max(1, int(min(settings.patience / peer.estimate, len(turns)))) :]
            peer.samples[turns.pop(0)] = peer.estimate  # The call that was checked.
        schedule.append((peer, turns))
    schedule += [(probe, _turns(MIN_ROUNDS, rounds)) for probe in probes]
    for turn in range(rounds):
        first = turn % len(schedule)  # No timer always opens a round.
        for timer, turns in schedule[first:] + schedule[:first]:
            if turn in turns:
                timer.sample(turn)


def _affordable(timer: Timer, budget: float, most: int) -> int:
    return min(max(int(budget / timer.estimate), MIN_ROUNDS), most)


def _turns(count: int, rounds: int) -> list[int]:
    """`count` of the rounds, spread evenly from the first to the last."""
    return [index * (rounds - 1) // (count - 1) for index in range(count)]


def ratio(peer: Timer, ours: Timer) -> dict[str, float]:
    """The median and the quartiles of the peer's time over ours in the same round.

    A peer's only sample is set against each of ours.
    """
    ratios = [seconds / ours.samples[turn] for turn, seconds in peer.samples.items()]
    if len(ratios) == 1:
        ratios = [peer.seconds / seconds for seconds in ours.samples.values()]
    low, middle, high = quantiles(ratios, method="inclusive")
    return {"median": middle, "low": low, "high": high}
