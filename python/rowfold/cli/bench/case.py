"""What a family hands to the runner."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from rowfold.cli.bench.check import Results, compare_rows
from rowfold.cli.bench.device import Device
from rowfold.cli.bench.timing import Timer
from rowfold.io import GraphData

Row = dict[str, Any]  # A measured case, as the JSON has it.
Call = Callable[[], Any]
# From a graph and a device to a call that plans and then works. It must pickle.
ColdStart = Callable[[GraphData, Device], Call]

OURS = "rowfold"


@dataclass(frozen=True, eq=False)
class Contender:
    """One library's way of doing a case's work."""

    name: str
    call: Call  # All that is timed.
    read: Callable[[Any], Results]  # From what `call` returns to what is checked.
    form: str | None = None  # A peer may enter several forms under one name; the fastest counts.
    timer: Callable[[], Timer] | None = None  # For a call that a plain Timer cannot time.


@dataclass(frozen=True)
class Gather:
    """The rows that a kernel must read, and loops that do nothing but read them."""

    bytes: int
    probes: Sequence[Call]


@dataclass(frozen=True)
class Case:
    """One row of a report."""

    ours: Contender
    peers: Sequence[Contender]
    # Raises MismatchError unless rowfold's results, the first, match a peer's. None where the
    # peers are too inexact to judge by.
    compare: Callable[[Results, Results], None] | None = compare_rows
    # For when no peer can judge the whole: checks a part, and says against what.
    check_sample: Callable[[], str] | None = None
    skipped_peers: Mapping[str, str] = field(default_factory=dict)  # The reasons, by name.
    always_timed: Sequence[str] = ()  # Peers whose ratio is wanted, however slow they are.
    peer_bytes: float = 0  # About the most that a peer allocates, if it may be timed only once.
    width: int | None = None
    facts: Row = field(default_factory=dict)  # Further keys of its row.
    gather: Gather | None = None
    plan_bytes: Callable[[], int] | None = None
    cold_starts: Mapping[str, ColdStart] = field(default_factory=dict)  # By contender's name.
    # Where the timers have `passes`, each gets a row. This gives its `gather` from rowfold's timer.
    gather_in_pass: Callable[[str, Timer], Row] | None = None


class NotApplicableError(Exception):
    """A family cannot run on a graph. The report gives the reason, and the run goes on."""
