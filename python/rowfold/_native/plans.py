"""Building plans, and reading them back."""

from typing import TypeAlias

from rowfold import _core
from rowfold._native.arrays import Array, Arrays

Plan: TypeAlias = _core.Graph

# The most edges in a light row, on the CPU and on a GPU, and in a medium row.
LIGHT_DEGREE, GPU_LIGHT_DEGREE = _core.LIGHT_DEGREE, _core.GPU_LIGHT_DEGREE
MEDIUM_DEGREE = _core.MEDIUM_DEGREE


def plan_edges(arrays: Arrays, edge_index: Array, num_src: int, num_dst: int) -> Plan:
    edges = export_indices(arrays, edge_index)
    return Plan.from_edges(edges, num_src, num_dst, arrays.context(planning=True))


def plan_csr(arrays: Arrays, indptr: Array, indices: Array, num_src: int) -> Plan:
    given = export_indices(arrays, indptr), export_indices(arrays, indices)
    return Plan.from_csr(*given, num_src, arrays.context(planning=True))


def copy_edges(arrays: Arrays, plan: Plan, dtype: str) -> Array:
    edge_index = arrays.empty((2, plan.num_edges), dtype)
    plan.copy_edges(arrays.out(edge_index), arrays.context())
    return edge_index


def export_indices(arrays: Arrays, array: Array) -> object:
    return arrays.export(array if arrays.is_addressable(array) else arrays.contiguous(array))
