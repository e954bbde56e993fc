"""A training step of embedding tables, against FBGEMM and torch's sparse gradients.

A step changes the tables and needs new ids, which the graph families' runner does not allow for.
"""

import gc
import sys
from collections.abc import Iterator, Sequence
from statistics import mean
from types import ModuleType

from torch import Tensor

import rowfold
import rowfold.embedding
from rowfold._native.switches import using_determinism
from rowfold._system.memory import peak_memory
from rowfold.cli.bench.case import OURS, NotApplicableError, Row
from rowfold.cli.bench.families.embedding.check import Expected
from rowfold.cli.bench.families.embedding.sides import FBGEMM, Fused, Side, TorchSparse, find_fbgemm
from rowfold.cli.bench.families.embedding.timing import PASSES, Batches, StepTimer, gather_probes
from rowfold.cli.bench.families.embedding.workloads import Workload
from rowfold.cli.bench.inputs import no_sparse_warnings
from rowfold.cli.bench.outcomes import guarded
from rowfold.cli.bench.rows import bandwidth, comparison
from rowfold.cli.bench.settings import Settings
from rowfold.cli.bench.timing import interleave

# The second step's update depends on the state that the first one left.
_CHECKED_STEPS = 2
# Below this size torch's cost for each call matters, so it also runs all tables as one.
_MERGED_BYTES = 256 << 20
# Arrays of lookups x width: torch's gradient and its coalescing, and the check's results.
_LOOKUP_ARRAYS = 12


def run(family: str, workloads: Sequence[Workload], settings: Settings) -> Iterator[list[Row]]:
    """For each case, a row for each pass, or one row that says why it was `skipped`."""
    optimizer = family.removeprefix("embedding-")
    fbgemm = find_fbgemm(settings.device)
    for workload in workloads:
        if optimizer not in workload.families:
            continue
        for deterministic in _paths(settings):
            label = {"family": family, "case": workload.name, "deterministic": deterministic}
            measured = _measure(optimizer, workload, fbgemm, settings)
            with using_determinism(deterministic), no_sparse_warnings():
                rows = list(guarded(measured, f"{family} on {workload.name}", settings))
            gc.collect()  # The next case asks how much memory is free.
            rowfold.empty_cache()
            yield [label | row for row in rows]


def peer_versions() -> dict[str, str]:
    """FBGEMM's, if it was loaded. Its builds are distributed under several names."""
    package = sys.modules.get("fbgemm_gpu")
    return {} if package is None else {"fbgemm_gpu": package.__version__}


def _paths(settings: Settings) -> tuple[bool, ...]:
    """Only a GPU has a second path, which need not be deterministic."""
    return (True,) if settings.device.is_cpu else (True, False)


def _measure(
    optimizer: str, workload: Workload, fbgemm: ModuleType | str, settings: Settings
) -> Iterator[Row]:
    device = settings.device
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
    ours, *peers = timers = [StepTimer(side, batches, device) for side in sides]

    checked = [batches.draw() for _ in range(_CHECKED_STEPS)]
    expected = Expected(optimizer, workload, checked, device)
    for timer in timers:
        expected.confirm(timer.side, [timer.step_on(ids) for ids in checked][-1])
    del expected

    batch = fused.prepare(batches.draw())
    rowfold.empty_cache()
    with peak_memory(device.name) as peak:
        fused.backward(fused.forward(batch))
    interleave(ours, peers, [], settings)

    unique = mean(_unique_rows(ids) for ids in checked)
    moved = _bytes_moved(optimizer, workload, unique)
    probes = gather_probes(fused.module.weights_host, workload, batches) if device.is_cpu else []
    skipped = {FBGEMM: fbgemm} if isinstance(fbgemm, str) else {}
    for name in PASSES:
        timed, limits = ours.passes[name], probes if name == "forward" else []
        others = [(peer.side.name, peer.side.form, peer.passes[name]) for peer in peers]
        yield {
            "pass": name,
            "lookups_per_unique_row": workload.lookups / unique,
            **comparison(timed, others, {OURS: peak.bytes} if name == "step" else {}, skipped),
            "gather": bandwidth(moved[name], timed, limits),
        }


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
