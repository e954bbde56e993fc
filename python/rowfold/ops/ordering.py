"""Numbering nodes so that rows which gather the same neighbours are worked on together."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rowfold._native import orders
from rowfold._native.arrays import Array
from rowfold._native.plans import Plan
from rowfold._system.extras import require
from rowfold._system.process import run_in_fresh_process
from rowfold.graph import Graph, check_graph

METHODS = ("auto", "community", "rcm", "degree", "metis")

# Nodes in each of METIS's parts. A part and its neighbours should fit a core's cache.
_METIS_PART_NODES = 1024
# From here on METIS takes seconds. It holds the GIL and heeds no Ctrl-C, so it gets a process.
_METIS_LONG_LINKS = 2_000_000


def reorder(g: Graph, method: str = "auto") -> Array:
    """A numbering of a square graph's nodes that helps its kernels: `order[new] = old`.

    Use it as `g.permute(order)` with `x[order]`. It is int64, of the kind and on the device that
    the graph's edges came from, and the same for any number of threads.

    Args:
        method: "community" (nested clusters), "rcm" (reverse Cuthill-McKee), "degree" (hubs
            first), "metis" (needs pymetis), or "auto": whichever of the first three misses least
            in a model of the caches, or the identity unless that is clearly better.
    """
    return find_order(g, method)[0]


def find_order(g: Graph, method: str = "auto") -> tuple[Array, str]:
    """`reorder`'s result, and the method that made it: for "auto", its choice or "identity"."""
    check_graph(g)
    check_method(method)
    g._check_square()
    if method == "metis":
        order = _metis_order(g)
    else:
        order, method = orders.order_nodes(*_on_host(g), method)
    return g._like_edges(order), method


def check_method(method: str) -> None:
    """Raise unless `method` is known, and what it needs is installed."""
    if method not in METHODS:
        raise ValueError(f"method must be one of {', '.join(METHODS)}, got {method!r}")
    if method == "metis":
        require("metis", 'The "metis" ordering')


def measure_locality(g: Graph) -> dict[str, float]:
    """The shares of gathers that miss two model caches, and of those that no order can save."""
    locality = orders.measure_locality(*_on_host(g))
    return {key: getattr(locality, key) for key in ("core_misses", "shared_misses", "first_reads")}


def _on_host(g: Graph) -> tuple[Plan, object]:
    """The graph's plan on the CPU, and the threads to use there."""
    if g._plan().cuda_index is None:
        return g._plan(), g._arrays().context()
    import torch

    copy = Graph(g.edge_index.cpu().numpy(), (g.num_src, g.num_dst))
    return copy._plan(), torch.get_num_threads()


def _metis_order(g: Graph) -> NDArray[np.int64]:
    """Part after part. METIS numbers them by recursive bisection, so neighbours stay close."""
    part_of = metis_parts(g, -(-g.num_dst // _METIS_PART_NODES))
    if part_of is None:
        return np.arange(g.num_dst, dtype=np.int64)
    return np.argsort(part_of, kind="stable").astype(np.int64, copy=False)


def metis_parts(g: Graph, parts: int, loads: NDArray[Any] | None = None) -> NDArray[Any] | None:
    """Each node's part, with their `loads` balanced. None if there is nothing to cut."""
    indptr, indices = orders.undirected_csr(*_on_host(g))
    if parts < 2 or indptr[-1] == 0:
        return None
    arguments = (parts, indptr, indices, loads)
    # A frozen program's executable is the program itself.
    has_python = sys.executable and not getattr(sys, "frozen", False)
    if indptr[-1] < _METIS_LONG_LINKS or not has_python:
        return _run_metis(*arguments)
    return run_in_fresh_process(_run_metis, *arguments)


def _run_metis(parts: int, indptr: Array, indices: Array, loads: Array | None) -> NDArray[Any]:
    import pymetis

    adjacency = pymetis.CSRAdjacency(indptr, indices)
    options = pymetis.Options(seed=0)
    part_of = np.asarray(pymetis.part_graph(parts, adjacency, vweights=loads, options=options)[1])
    # METIS turns a signal or a lack of memory into a status, which pymetis does not pass on.
    if not 0 <= part_of.min() < part_of.max() < parts:
        raise OSError("METIS gave no partition: it was interrupted, or ran out of memory")
    return part_of
