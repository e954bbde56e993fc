"""Peak memory from a cold start."""

import contextlib
from collections.abc import Mapping

import torch

import rowfold
from rowfold._system.memory import peak_memory
from rowfold._system.process import ProcessDiedError, run_in_fresh_process
from rowfold.cli.bench import inputs
from rowfold.cli.bench.case import OURS, ColdStart
from rowfold.cli.bench.device import Device
from rowfold.io import GraphData


def fresh_peaks(starts: Mapping[str, ColdStart], data: GraphData, device: Device) -> dict[str, int]:
    """Each side's peak beyond its inputs, in a process of its own. A peer that dies is left out."""
    rowfold.empty_cache()
    edges = GraphData(data.edge_index, data.num_nodes)
    setup = (edges, device, torch.get_num_threads(), rowfold.get_backend())
    peaks = {}
    for name, start in starts.items():
        with contextlib.suppress(*(() if name == OURS else (MemoryError, ProcessDiedError))):
            peaks[name] = run_in_fresh_process(_cold_peak, start, *setup)
    return peaks


def _cold_peak(
    start: ColdStart, data: GraphData, device: Device, threads: int, backend: str
) -> int:
    torch.set_num_threads(threads)
    rowfold.set_backend(backend)
    start(inputs.toy_graph(), device)()  # Code that is loaded on first use does not count.
    call = start(data, device)
    rowfold.empty_cache()
    with peak_memory(device.name) as peak:
        call()
    return peak.bytes
