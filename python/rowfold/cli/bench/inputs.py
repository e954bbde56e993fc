"""Seeded features, and a graph in the forms that the libraries take."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from rowfold.cli.bench.device import Device
from rowfold.cli.generate import generate_graph
from rowfold.io import GraphData

_BITS_OF_ONE_SIXTEENTH = 0x3D800000


def toy_graph() -> GraphData:
    return generate_graph(32, 4)


def seeded(seed: int, device: str = "cpu") -> torch.Generator:
    return torch.Generator(device).manual_seed(seed)


def normal(rows: int, width: int, device: Device, seed: int) -> Tensor:
    return torch.randn(rows, width, generator=seeded(seed, device.name), device=device.name)


def tie_free(rows: int, width: int, device: Device) -> Tensor:
    """Features with no repeat in a column, and no 0, which PyG's maximum takes for a tie.

    Libraries share out the gradient of a tie differently, and random floats do repeat.
    """
    generator = seeded(0, device.name)
    columns = torch.empty(width, rows, dtype=torch.int32, device=device.name)
    for column in columns:
        torch.randperm(rows, generator=generator, out=column)
    # Distinct bit patterns are distinct floats. These span 1/16 to 16.
    columns.mul_(max(2**26 // rows, 1)).add_(_BITS_OF_ONE_SIXTEENTH)
    signs = (
        torch.empty(rows, width, device=device.name).bernoulli_(generator=generator).mul_(2).sub_(1)
    )
    return signs.mul_(columns.view(torch.float32).T)


def as_output(tensor: Tensor) -> dict[str, Tensor]:
    return {"output": tensor}


def edges_as_given(data: GraphData, device: Device) -> Tensor:
    return torch.tensor(data.edge_index, dtype=torch.int64, device=device.name).contiguous()


def edges_by_target(edge_index: Tensor, num_nodes: int) -> Tensor:
    """The order in which PyG's scatter writes its output from start to end."""
    return edge_index[:, torch.argsort(edge_index[1] * num_nodes + edge_index[0])].contiguous()


def adjacency(data: GraphData) -> sparse.csr_array:
    """Sorted CSR whose rows are targets, and whose values count the copies of each edge."""
    sources, targets = data.edge_index
    ones = np.ones(data.num_edges, np.float32)
    matrix = sparse.csr_array((ones, (targets, sources)), shape=(data.num_nodes, data.num_nodes))
    matrix.sum_duplicates()
    return matrix


def index_forms(matrix: sparse.csr_array) -> dict[str, sparse.csr_array]:
    """The matrix with each type of index that can hold it. Which is faster varies by library."""
    forms = {}
    for dtype in ("int32", "int64") if matrix.nnz < 2**31 else ("int64",):
        form = forms[dtype] = sparse.csr_array(matrix)
        # Set afterwards, because the constructor may choose a type of its own.
        form.indptr, form.indices = matrix.indptr.astype(dtype), matrix.indices.astype(dtype)
    return forms


def torch_csr(matrix: sparse.csr_array, device: Device) -> Tensor:
    indptr, indices, values = map(torch.from_numpy, (matrix.indptr, matrix.indices, matrix.data))
    with no_sparse_warnings():
        return torch.sparse_csr_tensor(
            indptr, indices, values, matrix.shape, device=device.name, check_invariants=True
        )


@contextmanager
def no_sparse_warnings() -> Iterator[None]:
    """Hide the notices that torch gives once, when a process makes its first sparse tensor."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse (CSR tensor support|invariant checks)")
        yield
