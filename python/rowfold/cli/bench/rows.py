"""Timers, as the rows of a report have them."""

from collections.abc import Iterable, Mapping, Sequence

from rowfold.cli.bench.case import OURS, Row
from rowfold.cli.bench.timing import Timer, ratio


def comparison(
    ours: Timer,
    peers: Iterable[tuple[str, str | None, Timer]],
    peaks: Mapping[str, int],
    skipped: Mapping[str, str],
) -> Row:
    """Rowfold against each peer's fastest form. `peers` are names, forms and their timers."""
    timed: dict[str, Row] = {}
    for name, form, timer in peers:
        if name not in timed or timer.seconds < timed[name]["seconds"]:
            timed[name] = _side(timer, peaks.get(name)) | {
                "form": form,
                "ratio": ratio(timer, ours),
            }
    fastest = min(timed, key=lambda name: timed[name]["seconds"], default=None)
    return {
        OURS: _side(ours, peaks.get(OURS)),
        "peers": timed | {name: {"skipped": w} for name, w in skipped.items() if name not in timed},
        "fastest_peer": fastest,
        "ratio": None if fastest is None else timed[fastest]["ratio"],
    }


def _side(timer: Timer, peak_bytes: int | None) -> Row:
    samples = list(timer.samples.values())
    return {"seconds": timer.seconds, "samples": samples, "peak_memory_bytes": peak_bytes}


def bandwidth(count: int, ours: Timer, probes: Sequence[Timer]) -> Row:
    """How fast `count` bytes were moved, and how fast the quickest probe moved them."""
    limit = min((probe.seconds for probe in probes), default=None)
    return {
        "bytes": count,
        "bytes_per_second": count / ours.seconds,
        "limit_bytes_per_second": None if limit is None else count / limit,
        "share_of_limit": None if limit is None else limit / ours.seconds,
    }
