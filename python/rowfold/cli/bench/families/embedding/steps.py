"""A training step of embedding tables, against FBGEMM and torch's sparse gradients."""

from collections.abc import Iterator, Sequence
from functools import partial
from statistics import mean
from types import ModuleType

from torch import Tensor

import rowfold
import rowfold.embedding
from rowfold._native.switches import using_determinism
from rowfold.cli.bench.case import OURS, Case, Contender, NotApplicableError, Row
from rowfold.cli.bench.device import Device
from rowfold.cli.bench.families.embedding.check import Expected
from rowfold.cli.bench.families.embedding.sides import FBGEMM, Fused, Side, TorchSparse, find_fbgemm
from rowfold.cli.bench.families.embedding.timing import PASSES, Batches, StepTimer, gather_probes
from rowfold.cli.bench.families.embedding.workloads import Workload
from rowfold.cli.bench.inputs import no_sparse_warnings
from rowfold.cli.bench.rows import bandwidth
from rowfold.cli.bench.settings import Settings
from rowfold.cli.bench.timing import Timer

# The second step's update depends on the state that the first one left.
_CHECKED_STEPS = 2
# Below this size torch's cost for each call matters, so it also runs all tables as one.
_MERGED_BYTES = 256 << 20
# Arrays of lookups x width: torch's gradient and its coalescing, and the check's results.
_LOOKUP_ARRAYS = 12


def _cases(optimizer: str, workload: Workload, settings: Settings) -> Iterator[Case]:
    if optimizer not in workload.families:
        return
    fbgemm = find_fbgemm(settings.device)
    for deterministic in _paths(settings):
        with using_determinism(deterministic), no_sparse_warnings():
            yield _case(optimizer, workload, fbgemm, settings.device)


rowwise_cases, sgd_cases, adagrad_cases = (
    partial(_cases, optimizer) for optimizer in ("rowwise", "sgd", "adagrad")
)


def _paths(settings: Settings) -> tuple[bool, ...]:
    """Only a GPU has a second path, which need not be deterministic."""
    return (True,) if settings.device.is_cpu else (True, False)


def _case(optimizer: str, workload: Workload, fbgemm: ModuleType | str, device: Device) -> Case:
    forms = _torch_forms(optimizer, workload)
    copies = (1 + isinstance(fbgemm, ModuleType) + len(forms)) * (1 + (optimizer == "adagrad"))
    scratch = _LOOKUP_ARRAYS * workload.lookups * workload.width * 4
    if shortage := device.shortage(copies * workload.table_bytes + scratch):
        raise NotApplicableError(f"it {shortage}")

    fused = Fused(OURS, rowfold.embedding, optimizer, workload, device)
    sides: list[Side] = [fused]
    if isinstance(fbgemm, ModuleType):
        sides.append(Fused(FBGEMM, fbgemm, optimizer, workload, device))
    sides += [TorchSparse(optimizer, workload, device, merged) for merged in forms]
    batches = Batches(workload, device)
    timers = [StepTimer(side, batches, device) for side in sides]

    checked = [batches.draw() for _ in range(_CHECKED_STEPS)]
    expected = Expected(optimizer, workload, checked, device)
    for timer in timers:
        expected.confirm(timer.side, [timer.step_on(ids) for ids in checked][-1])

    unique = mean(_unique_rows(ids) for ids in checked)
    moved = _bytes_moved(optimizer, workload, unique)

    def gather_in_pass(name: str, timer: Timer) -> Row:
        has_limit = device.is_cpu and name == "forward"
        probes = gather_probes(fused.module.weights_host, workload, batches) if has_limit else []
        return bandwidth(moved[name], timer, probes)

    ours, *peers = map(_contender, timers)
    return Case(
        ours,
        peers,
        compare=None,  # Each side has been checked above, since a step changes its tables.
        check_sample=lambda: "the formulas",
        skipped_peers={FBGEMM: fbgemm} if isinstance(fbgemm, str) else {},
        always_timed=[peer.name for peer in peers],
        facts={
            "deterministic": rowfold.is_deterministic(),
            "lookups_per_unique_row": workload.lookups / unique,
        },
        gather_in_pass=gather_in_pass,
    )


def _contender(timer: StepTimer) -> Contender:
    timer.queue_steps(2)  # For the runner's calls before its rounds.
    return Contender(timer.side.name, timer.call, lambda _: {}, timer.side.form, lambda: timer)


def _torch_forms(optimizer: str, workload: Workload) -> tuple[bool, ...]:
    """For each form of torch's, whether it merges the tables."""
    if optimizer == "rowwise":  # Torch has no such optimizer.
        return ()
    small = len(workload.rows) > 1 and workload.table_bytes < _MERGED_BYTES
    return (False, True) if small else (False,)


def _unique_rows(ids: Sequence[Tensor]) -> int:
    return sum(len(table.unique()) for table in ids)


def _bytes_moved(optimizer: str, workload: Workload, unique: float) -> dict[str, int]:
    """A row for each lookup in each pass, and each unique row and its state read and written."""
    state = {"sgd": 0, "rowwise": 1, "adagrad": workload.width}[optimizer]
    forward = 4 * workload.lookups * workload.width
    backward = forward + round(2 * 4 * unique * (workload.width + state))
    return dict(zip(PASSES, (forward, backward, forward + backward), strict=True))
