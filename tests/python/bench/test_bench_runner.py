"""The benchmark's procedure, on a clock that only the calls advance."""

from dataclasses import replace

import pytest
import torch

from rowfold.cli.bench import pruning, runner, timing
from rowfold.cli.bench.case import Case, Contender, Gather, NotApplicableError
from rowfold.cli.bench.check import MismatchError, compare_network, compare_rows
from rowfold.cli.bench.inputs import toy_graph
from rowfold.cli.bench.settings import Settings
from rowfold.cli.bench.summary import summarise


class Clock:
    def __init__(self):
        self.now, self.calls = 0.0, []

    def contender(self, name, seconds, form=None):
        def call():
            self.now += seconds
            self.calls.append(name)

        return Contender(name, call, lambda _: {"output": torch.ones(1)}, form)


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(timing, "perf_counter", lambda: clock.now)
    return clock


def run(case, **settings):
    return runner.run_case(case, toy_graph(), Settings(**settings))


def failing(name, error):
    def call():
        raise error

    return Contender(name, call, dict)


def test_the_ratio_is_to_the_fastest_form_of_the_fastest_peer(clock):
    peers = [("a", 0.008, "wide"), ("a", 0.003, "narrow"), ("PyG", 0.02)]
    probes = [clock.contender("probe", seconds).call for seconds in (0.004, 0.002, 0.0005)]
    ours = clock.contender("rowfold", 0.001)
    row = run(Case(ours, [clock.contender(*peer) for peer in peers], gather=Gather(1000, probes)))
    assert (row["fastest_peer"], row["peers"]["a"]["form"]) == ("a", "narrow")
    assert row["ratio"] == pytest.approx({"median": 3, "low": 3, "high": 3})
    assert row["pyg_ratio"]["median"] == pytest.approx(20)
    assert row["gather"] == pytest.approx(
        {"bytes": 1000, "bytes_per_second": 1e6, "limit_bytes_per_second": 2e6}
        | {"share_of_limit": 0.5}
    )


def test_sides_take_turns_and_neither_always_opens(clock):
    run(Case(clock.contender("r", 0.25), [clock.contender("p", 0.25)]), budget=1)
    check, warm_up, rounds = "rp", "r", ["rp", "pr", "rp", "pr"]
    assert "".join(clock.calls) == check + warm_up + "".join(rounds)


@pytest.mark.parametrize(
    ("seconds", "budget", "samples", "calls"),
    [(0.125, 9, 9, 10), (0.25, 1, 4, 5), (0.5, 0.1, 3, 4), (8, 1, 3, 3), (8, 24, 3, 4)],
)
def test_a_budget_leaves_at_least_three_samples(seconds, budget, samples, calls, clock):
    case = Case(clock.contender("rowfold", 2**-10), [clock.contender("peer", seconds)])
    assert run(case, budget=budget)["peers"]["peer"]["samples"] == [seconds] * samples
    assert clock.calls.count("peer") == calls


@pytest.mark.parametrize(("patience", "samples"), [(1, 1), (16, 2), (100, 3)])
def test_patience_limits_the_samples_of_a_long_peer(patience, samples, clock):
    case = Case(clock.contender("rowfold", 0.25), [clock.contender("peer", 8)])
    row = run(case, patience=patience)
    assert clock.calls.count("peer") == len(row["peers"]["peer"]["samples"]) == samples
    assert row["ratio"] == {"median": 32, "low": 32, "high": 32}


def test_queued_work_is_waited_for_inside_the_sample(clock):
    queue = []

    def synchronize():
        clock.now += sum(queue)
        queue.clear()

    timer = timing.Timer(lambda: queue.append(0.002), synchronize)
    timer.warm_up()
    queue.append(5)  # Another side's.
    timer.sample(0)
    assert timer.seconds == pytest.approx(0.002)


def test_a_long_call_far_behind_is_checked_but_not_timed(clock):
    peers = [clock.contender(*peer) for peer in [("fast", 1), ("close", 3), ("far", 20)]]
    case = Case(clock.contender("rowfold", 0.1), peers)
    row = run(case)
    assert row["checked_against"] == ["fast", "close", "far"]
    assert "took 20.0 s in the check, 20x" in row["peers"]["far"]["skipped"]
    assert (clock.calls.count("far"), len(row["peers"]["close"]["samples"])) == (1, 3)
    assert run(replace(case, always_timed=["far"]))["peers"]["far"]["seconds"] == pytest.approx(20)
    assert len(run(case, budget=60)["peers"]["far"]["samples"]) == 3


def test_only_costly_losers_sit_out_the_next_width(clock):
    peers = [("a", 0.5, "wide"), ("a", 0.4, "narrow"), ("close", 0.7), ("far", 1)]
    case = Case(clock.contender("rowfold", 0.1), [clock.contender(*p) for p in peers], width=64)
    row = run(case)
    narrowed = pruning.narrowed(case, row, budget=1)
    assert [(peer.name, peer.form) for peer in narrowed.peers] == [("a", "narrow"), ("close", None)]
    assert "2.5x a's time at width 64" in narrowed.skipped_peers["far"]
    assert pruning.narrowed(case, run(narrowed), budget=1) == narrowed
    assert pruning.narrowed(case, row, budget=10) == case


@pytest.mark.parametrize("error", [MemoryError(), torch.OutOfMemoryError()])
def test_a_peer_that_runs_out_of_memory_is_skipped(error, clock):
    ours, large = clock.contender("rowfold", 1), failing("large", error)
    row = run(Case(ours, [large, clock.contender("small", 2)]))
    assert row["peers"]["large"] == {"skipped": "ran out of memory"}
    assert row["checked_against"] == ["small"]
    with pytest.raises(NotApplicableError, match="cannot be checked"):
        run(Case(ours, [large]))


def test_any_other_failure_of_a_peer_ends_the_run(clock):
    with pytest.raises(RuntimeError, match="a bug"):
        run(Case(clock.contender("rowfold", 1), [failing("peer", RuntimeError("a bug"))]))


@pytest.mark.parametrize("value", [1.01, float("nan"), float("inf")])
def test_one_wrong_element_is_a_mismatch(value, monkeypatch):
    monkeypatch.setattr("rowfold.cli.bench.check._BLOCK_ELEMENTS", 28)
    wanted = torch.ones(1000, 4)
    got = wanted + 1e-6
    compare_rows({"output": got}, {"output": wanted})
    got[17, 2] = value
    with pytest.raises(MismatchError, match="1 of 1000 rows, first in row 17"):
        compare_rows({"output": got}, {"output": wanted})


def test_a_wrong_or_missing_gradient_is_a_mismatch():
    wanted = {"output": torch.ones(3), "gradient": torch.ones(3)}
    with pytest.raises(MismatchError, match="gradient, of norm"):
        compare_network(wanted | {"gradient": torch.full((3,), 1.1)}, wanted)
    with pytest.raises(MismatchError, match="gradient must have shape"):
        compare_network({"output": torch.ones(3)}, wanted)


def test_the_summary_covers_the_cases_that_have_a_ratio():
    def row(graph, ratio):
        return {"graph": graph, "width": 8, "ratio": ratio and {"median": ratio}, "pyg_ratio": None}

    summary = summarise([row("a", 8), row("b", 2), row("c", None), {"skipped": "why"}])
    ratios = {"geometric_mean": pytest.approx(4), "worst": 2, "worst_graph": "b", "worst_width": 8}
    assert summary == {"cases": 3, "skipped": 1, "fastest_peer": {"cases": 2} | ratios, "pyg": None}
