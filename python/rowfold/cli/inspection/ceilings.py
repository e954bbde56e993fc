"""The roofs of the roofline, measured on this machine."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from rowfold._native.orders import Locality
from rowfold.cli.bench import inputs
from rowfold.cli.bench.device import Device
from rowfold.cli.bench.gather import gather_of
from rowfold.cli.bench.timing import Timer
from rowfold.graph import Graph

_WIDTH = 128
_GATHERS = 1 << 19
_MEMORY_ROWS = 1 << 20  # 512 MiB, which no cache holds.
_MATRIX_SIDES = {"cpu": 1536, "cuda": 8192}
_TRIES = 5


def measure_ceilings(device: Device) -> dict[str, Any]:
    """The best rates of float32 arithmetic, and of reading from each kind of memory."""
    side = _MATRIX_SIDES["cpu" if device.is_cpu else "cuda"]
    a = inputs.normal(side, side, device, seed=0)
    flops = 2 * side**3 / _fastest([lambda: a @ a], device)

    table = torch.ones(_MEMORY_ROWS, _WIDTH, device=device.name)
    bandwidths = {}
    if device.is_cpu:  # Only the CPU has a loop that does nothing but gather.
        # A quarter of each model cache also fits the real one of a smaller machine.
        for name, rows in (
            ("core's cache", Locality.core_rows // 4),
            ("shared cache", Locality.shared_rows // 4),
        ):
            gather = gather_of(_random_gathers(rows), table[:rows])
            bandwidths[name] = gather.bytes / _fastest(gather.probes, device)
    bandwidths["memory"] = 4 * table.numel() / _fastest([table.sum], device)
    return {"flops_per_second": flops, "bytes_per_second": bandwidths}


def _random_gathers(rows: int) -> Graph:
    sources = torch.randint(rows, (_GATHERS,), generator=inputs.seeded(0))
    return Graph(torch.stack([sources, torch.arange(_GATHERS) // 64]), (rows, _GATHERS // 64))


def _fastest(calls: Sequence[Callable[[], Any]], device: Device) -> float:
    timers = [Timer(call, device.synchronize) for call in calls]
    for timer in timers * _TRIES:
        timer.warm_up()
    return min(timer.estimate for timer in timers)
