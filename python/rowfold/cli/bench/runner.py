"""The one procedure behind every family: check, time, measure memory, report."""

import contextlib
import gc
import importlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch

import rowfold
from rowfold._native import cuda
from rowfold._system.memory import Peak, is_out_of_memory, peak_memory
from rowfold.cli.bench import inputs
from rowfold.cli.bench.case import OURS, Case, Contender, NotApplicableError, Row
from rowfold.cli.bench.check import Results, comparing
from rowfold.cli.bench.device import Device
from rowfold.cli.bench.families import FAMILIES
from rowfold.cli.bench.families.embedding.workloads import Workload as Ids
from rowfold.cli.bench.memory import fresh_peaks
from rowfold.cli.bench.outcomes import guarded
from rowfold.cli.bench.peers import PYG
from rowfold.cli.bench.pruning import hopeless, narrowed
from rowfold.cli.bench.rows import bandwidth, comparison
from rowfold.cli.bench.settings import Settings
from rowfold.cli.bench.timing import Timer, interleave
from rowfold.cli.bench.workloads import Workload
from rowfold.io import GraphData

Cases = Callable[[GraphData, Settings], Iterator[Case]]
Entries = list[tuple[Contender, Timer]]

# The best prefetch distances by one call each, which is too few to pick a single winner.
_TIMED_PROBES = 2


def run_family(family: str, workload: Workload | Ids | None, settings: Settings) -> Iterator[Row]:
    """A row for each case of a family on an input, or one row that says why it was `skipped`."""
    given = workload.data if isinstance(workload, Workload) else workload
    place, label = (f"{family} on {workload.name}", workload.label) if workload else (family, {})
    rows = guarded(_rows(family, given, settings), place, settings)
    return ({"family": family} | label | row for row in rows)


def _rows(family: str, given: Any, settings: Settings) -> Iterator[Row]:
    module, _, function = FAMILIES[family].cases.rpartition(".")
    cases = getattr(importlib.import_module(f"rowfold.cli.bench.families.{module}"), function)
    if isinstance(given, GraphData):
        _load_lazy_code(cases, settings)
    last = None
    for case in cases(given, settings):
        if not isinstance(case, Case):
            yield case
            continue
        case = replace(case, peers=[p for p in case.peers if p.name not in settings.without])
        last = run_case(narrowed(case, last, settings.budget), given, settings)
        del case  # The next one asks how much memory is free.
        gc.collect()
        rowfold.empty_cache()
        yield from last.pop("passes", [last])


def _load_lazy_code(cases: Cases, settings: Settings) -> None:
    """Run every contender on a toy, so that no first call or peak includes loading a library."""
    for case in cases(inputs.toy_graph(), replace(settings, widths=settings.widths[:1])):
        for contender in (case.ours, *case.peers):
            contender.call()


def run_case(case: Case, data: GraphData, settings: Settings) -> Row:
    device, synchronize = settings.device, settings.device.synchronize
    ours = _timer(case.ours, device)
    rowfold.empty_cache()
    counting = contextlib.nullcontext() if device.is_cpu else cuda.counting_paths()
    with counting as cuda_paths, peak_memory(device.name) as peak:
        results = _results(case.ours, ours)
    device.warm_memory(case.peer_bytes)
    peers, failed, peaks = _check_peers(case, results, device)
    del results
    running = list(dict.fromkeys(peer.name for peer, _ in peers))
    checked_against = running.copy() if case.compare else []
    if not checked_against:
        if case.check_sample is None:
            raise NotApplicableError("no peer can run, so the result cannot be checked")
        checked_against.append(case.check_sample())

    behind = hopeless(peers, settings.budget)
    untimed = {peer: why for peer, why in behind.items() if peer.name not in case.always_timed}
    peers = [(peer, timer) for peer, timer in peers if peer not in untimed]
    probes = _best_probes(case, synchronize)
    ours.settle()
    interleave(ours, [timer for _, timer in peers], probes, settings)

    fresh: dict[str, int] = {}
    if settings.fresh_memory:
        starts = {name: s for name, s in case.cold_starts.items() if name in (OURS, *running)}
        fresh = fresh_peaks(starts, data, device)
    peaks |= {OURS: peak.bytes} | fresh
    skipped = failed | dict(case.skipped_peers) | {peer.name: why for peer, why in untimed.items()}
    timers = [(peer.name, peer.form, timer) for peer, timer in peers]
    row = comparison(ours, timers, peaks, skipped)
    if case.gather_in_pass:
        row["passes"] = [
            {"pass": name, **case.facts, "gather": case.gather_in_pass(name, timer)}
            | comparison(
                timer,
                [(peer, form, whole.passes[name]) for peer, form, whole in timers],
                peaks if name == "step" else {},
                skipped,
            )
            for name, timer in ours.passes.items()
        ]
    return {
        "width": case.width,
        "checked_against": checked_against,
        **case.facts,
        **row,
        "pyg_ratio": row["peers"].get(PYG, {}).get("ratio"),
        "fresh_memory": OURS in fresh,
        "memory_ratio": peaks[PYG] / peaks[OURS] if PYG in peaks and peaks[OURS] else None,
        "cuda_paths": cuda_paths,
        "plan_bytes": case.plan_bytes() if case.plan_bytes else None,
        "gather": bandwidth(case.gather.bytes, ours, probes) if case.gather else None,
    }


def _check_peers(
    case: Case, results: Results, device: Device
) -> tuple[Entries, dict[str, str], dict[str, int]]:
    """Compare `results` with every peer's.

    Returns those that ran, why the others did not, and the peaks that could be measured here.
    """
    peers, failed = [], {}
    peaks: dict[str, int] = {}
    for peer in case.peers:
        timer = _timer(peer, device)
        meter = peak_memory(device.name) if device.counts_bytes else contextlib.nullcontext(Peak())
        try:
            with comparing(OURS, peer.name):
                with meter as peak:
                    theirs = _results(peer, timer)
                if case.compare:
                    case.compare(results, theirs)
            del theirs
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                raise
            failed[peer.name] = "ran out of memory"
        else:
            peers.append((peer, timer))
            used = peak.bytes if device.counts_bytes else timer.peak_bytes
            if used is not None:
                peaks[peer.name] = min(used, peaks.get(peer.name, used))
    return peers, failed, peaks


def _timer(contender: Contender, device: Device) -> Timer:
    return contender.timer() if contender.timer else Timer(contender.call, device.synchronize)


def _results(contender: Contender, timer: Timer) -> Results:
    torch.manual_seed(0)  # Every side draws the same dropout masks.
    return contender.read(timer.warm_up())


def _best_probes(case: Case, synchronize: Callable[[], None]) -> list[Timer]:
    probes = [Timer(probe, synchronize) for probe in (case.gather.probes if case.gather else ())]
    for probe in probes:
        probe.warm_up()
    return sorted(probes, key=lambda probe: probe.estimate)[:_TIMED_PROBES]
