"""Arrays in an .npz, and those that a graph's archive and a shard have in common."""

import json
import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rowfold._system.extras import require
from rowfold.graph import invert
from rowfold.io.data import MASKS, GraphData, text_array
from rowfold.io.errors import damage
from rowfold.io.limits import check_memory

CSR_PARTS = ("data", "indices", "indptr", "shape")
_KINDS = {"integers": "iu", "numbers": "biuf", "text": "SU", "integers or text": "iuU"}


class Archive:
    def __init__(self, arrays: Any) -> None:
        self._arrays = arrays
        self._sizes = {e.filename.removesuffix(".npy"): e.file_size for e in arrays.zip.infolist()}
        self.names = [name.removesuffix("_json") for name in self._sizes]

    def read(self, name: str, holding: str) -> NDArray[Any]:
        """An array of the kind `holding`. Text comes as str, and "integers" as int32 or int64."""
        if "text" in holding and f"{name}_json" in self._sizes:
            packed = self.read(f"{name}_json", "numbers").tobytes()
            with damage(name):
                return text_array([each.encode().decode() for each in json.loads(packed)])
        if name not in self._sizes:
            raise ValueError(
                f"no array named {name} (it has: {', '.join(self._sizes) or 'none':.500})"
            )
        check_memory(self._sizes[name], f"the values of {name}")
        try:
            array: NDArray[Any] = self._arrays[name]
        except Exception as error:  # From zipfile, zlib or NumPy, which trusts a header's shape.
            if isinstance(error, MemoryError):
                np.empty(self._sizes[name], np.uint8)  # Raises, if memory is truly short.
            if "allow_pickle" in str(error):
                raise ValueError(f"{name} holds pickled objects, which are never loaded") from None
            raise ValueError(f"{name} is cut off or damaged: {error!s:.300}") from None
        with damage(name):
            if array.size > self._sizes[name]:  # Text of width 0 takes no room until it is used.
                raise EOFError("it is smaller than its shape")
            array = array.astype(array.dtype.newbyteorder("="), copy=False)
            if array.dtype.kind in "SU":  # NumPy takes any 32 bits for a character.
                array = array.astype(str, copy=False)
                array.tobytes().decode("utf-32")
        if array.dtype.kind not in _KINDS[holding]:
            raise ValueError(f"{name} must hold {holding}, got {array.dtype!s:.80}")
        if holding != "integers" or array.dtype == np.int32:
            return array
        if array.dtype == np.uint64 and array.size and array.max() >= 2**63:
            raise ValueError(f"{name} holds {array.max()}, which is too large")
        return array.astype(np.int64, copy=False)

    def read_one(self, name: str, holding: str) -> Any:
        if (array := self.read(name, holding)).size != 1:
            one = "integer" if holding == "integers" else "value"
            raise ValueError(f"{name} must be one {one}, got shape {list(array.shape)}")
        return array.item()


@contextmanager
def open_archive(path: str | os.PathLike[str]) -> Iterator[Archive]:
    with open(path, "rb") as file:
        if not zipfile.is_zipfile(file):
            raise ValueError("not an .npz archive, or one that is cut off")
        with damage("the archive"):
            archive = Archive(np.lib.npyio.NpzFile(file, allow_pickle=False))
        yield archive


def storable(arrays: dict[str, Any], x: Any) -> dict[str, Any]:
    """Those of `arrays` that are not None, the features `x` and the version, for `np.savez`."""
    parts = (
        {f"x_{part}": getattr(x, part) for part in CSR_PARTS} if hasattr(x, "indptr") else {"x": x}
    )
    present = {k: np.asarray(v) for k, v in (arrays | parts).items() if v is not None}
    for name in [name for name, array in present.items() if array.dtype.hasobject]:
        texts = present.pop(name).tolist()
        if name not in ("node_ids", "class_names") or not all(isinstance(t, str) for t in texts):
            raise ValueError(f"{name} holds Python objects, which only a pickle could store")
        present[f"{name}_json"] = np.frombuffer(json.dumps(texts).encode(), np.uint8)
    # What has no use for version 2 stays readable by releases that know only the first.
    return {"format_version": 2 if any(name.endswith("_json") for name in present) else 1} | present


def check_version(archive: Archive) -> None:
    if (version := archive.read_one("format_version", "integers")) not in (1, 2):
        raise ValueError(f"format_version is {version}, but this release of rowfold reads 1 and 2")


def check_ids(name: str, ids: NDArray[Any], limit: int) -> None:
    for extreme in (ids.min().item(), ids.max().item()) if ids.size else ():
        if not 0 <= extreme < limit:
            raise ValueError(f"{name} holds the id {extreme}, out of the range [0, {limit})")


def as_floats(name: str, values: NDArray[Any]) -> NDArray[np.float32]:
    with np.errstate(over="ignore"):  # What overflows is reported just below.
        values = values.astype(np.float32, copy=False)
    if not (finite := np.isfinite(values)).all():
        first = [int(i) for i in np.unravel_index(finite.argmin(), finite.shape)]
        raise ValueError(f"{name} holds NaN or infinite values (as float32), first at {first}")
    return values


def check_compressed(matrix: Any, stored: int) -> None:
    """SciPy's own check lets `indptr` fall in an empty matrix, or stop short of the values."""
    if (np.diff(matrix.indptr) < 0).any() or matrix.indptr[-1] != stored:
        raise ValueError(f"indptr must rise from 0 to {stored} and never fall")
    matrix.check_format(full_check=True)


def with_nodes(archive: Archive, data: GraphData) -> GraphData:
    nodes = data.num_nodes
    found: dict[str, Any] = {name: _mask(archive, name, nodes) for name in MASKS}
    found["x"] = _features(archive, nodes)
    if "y" in archive.names:
        y = archive.read("y", "numbers")
        if y.ndim not in (1, 2) or len(y) != nodes:
            raise ValueError(f"y must have shape [{nodes}], got {list(y.shape)}")
        found["y"] = y[:, 0] if y.shape[1:] == (1,) else y
    if "node_ids" in archive.names:
        ids = found["ids"] = archive.read("node_ids", "integers or text")
        if ids.shape != (nodes,) or len(np.unique(ids)) != nodes:
            raise ValueError(f"node_ids must hold {nodes} different ids")
    if "order" in archive.names:
        order = found["order"] = archive.read("order", "integers").astype(np.int64)
        check_ids("order", order, nodes)
        invert(order, nodes)  # Raises unless it holds every node.
    # Other programs' archives use this name too, for pickled lists.
    if {"class_names", "format_version", "y"} <= set(archive.names):
        names = found["class_names"] = archive.read("class_names", "text").ravel()
        check_ids("y", found["y"][found["y"] >= 0], len(names))
    return replace(data, **found)


def read_weights(archive: Archive, num_edges: int) -> NDArray[np.float32] | None:
    if "edge_weight" not in archive.names:
        return None
    weights = as_floats("edge_weight", archive.read("edge_weight", "numbers"))
    if weights.shape != (num_edges,):
        raise ValueError(f"edge_weight must have shape [{num_edges}], got {list(weights.shape)}")
    return weights


def _features(archive: Archive, num_nodes: int) -> Any:
    if "x" in archive.names:
        x = as_floats("x", archive.read("x", "numbers"))
        if x.ndim != 2 or len(x) != num_nodes or x.shape[1] == 0:
            raise ValueError(f"x must have shape [{num_nodes}, F > 0], got {list(x.shape)}")
        return x
    if {f"x_{part}" for part in CSR_PARTS}.isdisjoint(archive.names):
        return None
    require("cli", "Reading sparse features", only=("scipy",))
    from scipy.sparse import csr_array

    data = as_floats("x_data", archive.read("x_data", "numbers"))
    indices, indptr, shape = (archive.read(f"x_{part}", "integers") for part in CSR_PARTS[1:])
    if shape.shape != (2,) or shape[0] != num_nodes or shape[1] <= 0:
        raise ValueError(f"x_shape must be [{num_nodes}, F > 0], got {shape}")
    check_memory(int(shape[1]) * data.itemsize, f"the {shape[1]:,} features of one node")
    check_ids("x_indices", indices, int(shape[1]))
    with damage("the matrix in x_data, x_indices and x_indptr"):
        check_compressed(matrix := csr_array((data, indices, indptr), tuple(shape)), len(data))
    matrix.sum_duplicates()
    as_floats("the sum of x_data's repeated entries", matrix.data)
    return matrix


def _mask(archive: Archive, name: str, num_nodes: int) -> NDArray[np.bool_] | None:
    if name in archive.names:
        mask = archive.read(name, "numbers")
    elif f"{name}s" in archive.names:  # Several splits, one a row: use the first.
        mask = np.atleast_2d(archive.read(f"{name}s", "numbers"))[:1].reshape(-1)
    else:
        return None
    if mask.shape != (num_nodes,):
        raise ValueError(f"{name} must have shape [{num_nodes}], got {list(mask.shape)}")
    if not ((mask == 0) | (mask == 1)).all():
        raise ValueError(f"{name} must hold only true and false, or 1 and 0")
    return mask.astype(np.bool_)
