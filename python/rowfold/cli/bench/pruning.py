"""Sparing the time of slow peers that cannot be the fastest, and so decide no ratio."""

from collections.abc import Sequence
from dataclasses import replace

from rowfold.cli.bench.case import Case, Contender, Row
from rowfold.cli.bench.settings import MIN_ROUNDS
from rowfold.cli.bench.timing import Timer

# A peer this far behind the fastest will not overtake it at a greater width.
_OUTCLASSED = 2
# The same for a single call, which is noisier than a median.
_HOPELESS = 4


def hopeless(peers: Sequence[tuple[Contender, Timer]], budget: float) -> dict[Contender, str]:
    """The peers whose checked call was long and far behind another's, with the reasons."""
    best = min((timer.estimate for _, timer in peers), default=0.0)
    return {
        peer: f"took {timer.estimate:.1f} s in the check, {lag:.0f}x the fastest peer's time"
        for peer, timer in peers
        if timer.is_long(budget) and (lag := timer.estimate / best) > _HOPELESS
    }


def narrowed(case: Case, last: Row | None, budget: float) -> Case:
    """`case` without the over-budget peers and forms that lost at the graph's last width."""
    if last is None or last["width"] is None or last["fastest_peer"] is None:
        return case
    fastest = last["fastest_peer"]
    peers, skipped = [], dict(case.skipped_peers)
    for peer in case.peers:
        before = last["peers"].get(peer.name)
        if before is not None and "skipped" in before:
            skipped[peer.name] = before["skipped"]
        elif before is None or MIN_ROUNDS * before["seconds"] <= budget:
            peers.append(peer)
        elif (lag := before["seconds"] / last["peers"][fastest]["seconds"]) > _OUTCLASSED:
            skipped[peer.name] = (
                f"is over budget, and took {lag:.1f}x {fastest}'s time at width {last['width']}"
            )
        elif peer.form == before["form"]:
            peers.append(peer)
    return replace(case, peers=peers, skipped_peers=skipped)
