"""The .npz archives that docs/formats.md describes: our own, and SciPy's."""

import math
import os
import zipfile
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from rowfold._system.atomic import atomic_write
from rowfold._system.extras import require
from rowfold.io import archives
from rowfold.io.archives import CSR_PARTS, Archive, check_ids, open_archive
from rowfold.io.data import MASKS, GraphData
from rowfold.io.errors import damage, naming
from rowfold.io.limits import check_memory, check_node_count

_FIELDS = ("edge_index", "num_nodes", "edge_weight", "sides", "order", "y", "class_names", *MASKS)


def write_npz(destination: str | os.PathLike[str] | BinaryIO, data: GraphData) -> None:
    """Write all of `data` but its notes: atomically to a path, or to an open file."""
    if isinstance(destination, str | os.PathLike):
        with atomic_write(destination) as file:
            write_npz(file, data)
        return
    arrays = {name: getattr(data, name) for name in _FIELDS}
    if not (isinstance(data.ids, int) and data.ids == 0):
        arrays["node_ids"] = data.node_ids
    np.savez(destination, **archives.storable(arrays, data.x))


def read_npz(path: str | os.PathLike[str], *, edges_only: bool = False) -> GraphData:
    """Read and check a graph. With `edges_only`, the arrays about nodes stay compressed.

    A malformed file raises a ValueError that names it and the cause. No pickle is ever loaded.
    """
    with naming(path), open_archive(path) as archive:
        if "edge_index" not in archive.names and "format" in archive.names:
            return _read_matrix(archive, path)
        return _read_graph(archive, edges_only)


def array_names(path: str | os.PathLike[str]) -> list[str]:
    """The arrays in a file, if it is an archive."""
    if not (os.path.isfile(path) and zipfile.is_zipfile(path)):  # A pipe can be read only once.
        return []
    with naming(path), open_archive(path) as archive:
        return archive.names if {"edge_index", "format"} & set(archive.names) else []


def unread_arrays(path: str | os.PathLike[str]) -> list[str]:
    """The arrays in a graph's archive that `read_npz` leaves out, wholly or in part."""
    names = array_names(path)
    read = {*_FIELDS, "format_version", "node_ids", "x", *(f"x_{part}" for part in CSR_PARTS)}
    if not {"format_version", "y"} <= set(names):
        read.remove("class_names")
    return [name for name in names if name not in read] if "edge_index" in names else []


def _read_graph(archive: Archive, edges_only: bool) -> GraphData:
    if "format_version" in archive.names:
        archives.check_version(archive)
    edge_index = archive.read("edge_index", "integers")
    if edge_index.ndim != 2 or len(edge_index) != 2:
        raise ValueError(f"edge_index must have shape [2, E], got {list(edge_index.shape)}")
    num_nodes = _count_nodes(archive, edge_index)
    check_node_count(num_nodes)
    check_ids("edge_index", edge_index, num_nodes)
    data = GraphData(
        edge_index,
        num_nodes,
        edge_weight=archives.read_weights(archive, edge_index.shape[1]),
        sides=_sides(archive, edge_index, num_nodes),
    )
    return data if edges_only else archives.with_nodes(archive, data)


def _sides(archive: Archive, edge_index: NDArray[Any], num_nodes: int) -> tuple[int, int] | None:
    if "sides" not in archive.names:
        return None
    sides = archive.read("sides", "integers")
    if sides.shape != (2,) or sides.min() < 0 or sides.max() != num_nodes:
        raise ValueError(f"sides must be two counts, the larger being {num_nodes}, got {sides}")
    for ids, limit in zip(edge_index, sides, strict=True):
        check_ids("edge_index", ids, int(limit))
    return int(sides[0]), int(sides[1])


def _read_matrix(archive: Archive, path: str | os.PathLike[str]) -> GraphData:
    """What `scipy.sparse.save_npz` writes. SciPy's loader trusts the sizes and the indices."""
    require("cli", "Reading a SciPy matrix", only=("scipy",))
    from scipy import sparse

    if (shape := archive.read("shape", "integers")).shape != (2,) or shape.min() < 0:
        raise ValueError(f"shape must be two counts, got {shape}")
    rows, columns = shape.tolist()
    for name, holding in {"format": "text", "_is_array": "numbers"}.items():
        if name in archive.names:
            archive.read_one(name, holding)
    check_node_count(max(rows, columns))
    stored = archives.as_floats("data", archive.read("data", "numbers")).shape
    # Even where there are no blocks or diagonals, SciPy makes indices for one.
    check_memory(math.prod(stored[1:]) * 16, f"data of shape {list(stored)}")
    for name in {"indices", "indptr", "row", "col", "coords", "offsets"} & set(archive.names):
        if archive.read(name, "integers").shape[:-1] != ((2,) if name == "coords" else ()):
            raise ValueError(f"{name} does not have the shape that a sparse matrix gives it")
    with damage("the matrix"):
        if hasattr(matrix := sparse.load_npz(path), "indptr"):
            archives.check_compressed(matrix, stored[0])
        entries = matrix.tocoo()
    return GraphData(
        np.stack([entries.col, entries.row]),
        max(rows, columns),
        edge_weight=entries.data.astype(np.float32, copy=False),
        sides=None if rows == columns else (columns, rows),
    )


def _count_nodes(archive: Archive, edge_index: NDArray[Any]) -> int:
    if "num_nodes" in archive.names:
        if (count := archive.read_one("num_nodes", "integers")) < 0:
            raise ValueError(f"num_nodes must be at least 0, got {count}")
        return int(count)
    # The last nodes may have no edges, so the largest id is the last resort.
    for name in ("y", "x"):
        if name in archive.names:
            return len(np.atleast_1d(archive.read(name, "numbers")))
    if "x_indptr" in archive.names:
        return max(archive.read("x_indptr", "integers").size - 1, 0)
    return int(edge_index.max()) + 1 if edge_index.size else 0
