"""The one procedure behind every family: check, time, measure memory, report."""

import contextlib
import importlib
from collections.abc import Callable, Iterator
from dataclasses import replace

import torch

import rowfold
from rowfold._native import cuda
from rowfold._system.memory import Peak, is_out_of_memory, peak_memory
from rowfold.cli.bench import inputs
from rowfold.cli.bench.case import OURS, Case, Contender, NotApplicableError, Row
from rowfold.cli.bench.check import Results, comparing
from rowfold.cli.bench.device import Device
from rowfold.cli.bench.families import FAMILIES
from rowfold.cli.bench.memory import fresh_peaks
from rowfold.cli.bench.outcomes import guarded
from rowfold.cli.bench.peers import PYG
from rowfold.cli.bench.pruning import hopeless, narrowed
from rowfold.cli.bench.rows import bandwidth, comparison
from rowfold.cli.bench.settings import Settings
from rowfold.cli.bench.timing import Timer, interleave
from rowfold.cli.bench.workers.client import RemoteCall, RemoteTimer
from rowfold.cli.bench.workloads import Workload
from rowfold.io import GraphData

Cases = Callable[[GraphData, Settings], Iterator[Case]]
Entries = list[tuple[Contender, Timer]]

# The best prefetch distances by one call each, which is too few to pick a single winner.
_TIMED_PROBES = 2


def run_family(family: str, workload: Workload, settings: Settings) -> Iterator[Row]:
    """A row for each case of a family on a graph, or one row that says why it was `skipped`."""
    rows = guarded(_rows(family, workload.data, settings), f"{family} on {workload.name}", settings)
    return ({"family": family, "graph": workload.name} | row for row in rows)


def _rows(family: str, data: GraphData, settings: Settings) -> Iterator[Row]:
    module, _, function = FAMILIES[family].cases.partition(".")
    cases = getattr(importlib.import_module(f"rowfold.cli.bench.families.{module}"), function)
    _load_lazy_code(cases, settings)
    last = None
    for case in cases(data, settings):
        case = replace(case, peers=[p for p in case.peers if p.name not in settings.without])
        last = run_case(narrowed(case, last, settings.budget), data, settings)
        del case  # The next one asks how much memory is free.
        rowfold.empty_cache()
        yield last


def _load_lazy_code(cases: Cases, settings: Settings) -> None:
    """Run every contender on a toy, so that no first call or peak includes loading a library."""
    for case in cases(inputs.toy_graph(), replace(settings, widths=settings.widths[:1])):
        for contender in (case.ours, *case.peers):
            contender.call()


def run_case(case: Case, data: GraphData, settings: Settings) -> Row:
    device, synchronize = settings.device, settings.device.synchronize
    ours = Timer(case.ours.call, synchronize)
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
    row = comparison(ours, [(peer.name, peer.form, timer) for peer, timer in peers], peaks, skipped)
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
        call = peer.call
        timer = (
            RemoteTimer(call) if isinstance(call, RemoteCall) else Timer(call, device.synchronize)
        )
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
            if device.counts_bytes or isinstance(timer, RemoteTimer):
                used = timer.peak_bytes if isinstance(timer, RemoteTimer) else peak.bytes
                peaks[peer.name] = min(used, peaks.get(peer.name, used))
    return peers, failed, peaks


def _results(contender: Contender, timer: Timer) -> Results:
    torch.manual_seed(0)  # Every side draws the same dropout masks.
    return contender.read(timer.warm_up())


def _best_probes(case: Case, synchronize: Callable[[], None]) -> list[Timer]:
    probes = [Timer(probe, synchronize) for probe in (case.gather.probes if case.gather else ())]
    for probe in probes:
        probe.warm_up()
    return sorted(probes, key=lambda probe: probe.estimate)[:_TIMED_PROBES]
