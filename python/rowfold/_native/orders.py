"""Orders of a graph's nodes. Each function takes a plan on the CPU, and a number of threads."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from rowfold import _core
from rowfold._native.plans import Plan

Locality: TypeAlias = _core.Locality


def order_nodes(plan: Plan, threads: object, method: str) -> tuple[NDArray[np.int64], str]:
    """The order, and the method that made it."""
    order = np.empty(plan.num_dst, np.int64)
    return order, _core.order_nodes(plan, _core.Ordering[method], order, threads).name


def measure_locality(plan: Plan, threads: object) -> Locality:
    return _core.measure_locality(plan, threads)


def undirected_csr(plan: Plan, threads: object) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    indptr, indices = np.empty(plan.num_dst + 1, np.int64), np.empty(2 * plan.num_edges, np.int64)
    _core.copy_undirected(plan, indptr, indices, threads)
    return indptr, indices[: indptr[-1]]
