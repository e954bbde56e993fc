"""Finding DGL and MKL, and starting each one's worker once, or again if it has died."""

import importlib.util
import sys
from pathlib import Path

import numpy as np
import torch
from scipy import sparse

from rowfold.cli.bench.peers import DGL, MKL
from rowfold.cli.bench.settings import Settings
from rowfold.cli.bench.workers.client import Worker
from rowfold.cli.bench.workers.wire import Reference

_HOW_TO_ADD = {
    DGL: "is not installed; --dgl names another environment that has it",
    MKL: "is not installed; pip install mkl, or --mkl names another environment that has it",
}
_WORKERS: dict[tuple[str, str, int], Worker] = {}  # By peer, place and threads.


def worker(peer: str, settings: Settings) -> Worker | None:
    """The worker of `DGL` or `MKL`; None if it is absent, or takes no part."""
    place = _place(peer, settings) if _takes_part(peer, settings) else None
    if place is None:
        return None
    key = peer, place, torch.get_num_threads()
    if key not in _WORKERS or not _WORKERS[key].close.alive:
        _WORKERS[key] = _start(peer, place)
    return _WORKERS[key]


def absent(peers: set[str], settings: Settings) -> dict[str, str]:
    """Those of `peers` that would take part if they were there, and how to add each."""
    wanted = (peer for peer in _HOW_TO_ADD if peer in peers and _takes_part(peer, settings))
    return {peer: _HOW_TO_ADD[peer] for peer in wanted if _place(peer, settings) is None}


def versions(peers: set[str], settings: Settings) -> dict[str, str]:
    """Of those of `peers` that take part. This starts them, so a broken one is found early."""
    workers = {peer: worker(peer, settings) for peer in _HOW_TO_ADD if peer in peers}
    return {peer: found.version for peer, found in workers.items() if found}


def dgl_graph(dgl: Worker, matrix: sparse.csr_array, index_dtype: str) -> Reference:
    """DGL's graph, with edges sorted by target. The values of `matrix` count an edge's copies."""
    copies, entries = matrix.data.astype(np.int64), matrix.tocoo()
    edges = np.stack([entries.col, entries.row]).astype(index_dtype)
    if copies.max() > 1:
        edges = edges.repeat(copies, axis=1)
    return dgl.make("graph", edges, matrix.shape[0])


def _takes_part(peer: str, settings: Settings) -> bool:
    return settings.device.is_cpu and settings.dtype == "float32" and peer not in settings.without


def _place(peer: str, settings: Settings) -> str | None:
    """The Python that has DGL, or MKL's library."""
    if peer == DGL:
        if settings.dgl is None:
            return sys.executable if importlib.util.find_spec("dgl") else None
        if not (python := settings.dgl / "bin" / "python").exists():
            raise ValueError(f"dgl must be an environment, with bin/python, got {settings.dgl}")
        return str(python)
    library = max((settings.mkl or Path(sys.prefix)).glob("lib/libmkl_rt.so*"), default=None)
    if library is None and settings.mkl is not None:
        raise ValueError(f"mkl must be an environment with lib/libmkl_rt.so, got {settings.mkl}")
    return None if library is None else str(library.absolute())


def _start(peer: str, place: str) -> Worker:
    if peer == DGL:
        return Worker(place, "dgl", {"DGLBACKEND": "pytorch"})
    return Worker(sys.executable, "mkl", {"MKL_INTERFACE_LAYER": "LP64"}, place)
