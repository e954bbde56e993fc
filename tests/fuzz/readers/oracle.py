"""What a reader may do: refuse in its own words, naming the file, or give a valid graph."""

import io
import traceback
from pathlib import Path

import numpy as np

import rowfold as rf
from rowfold.io.data import MASKS

_PACKAGE = str(Path(rf.__file__).parent)


def unless_refused(read, folder):
    """What `read` returns, or None if it refuses a file in `folder` clearly."""
    try:
        return read()
    except (ValueError, FileNotFoundError) as error:
        if str(folder) not in str(error) or len(str(error)) > 2000 or not _is_deliberate(error):
            raise
    return None


def _is_deliberate(error):
    place = traceback.extract_tb(error.__traceback__)[-1]
    # NumPy asks for all that an array's header claims, though it touches none of it.
    if isinstance(error.__context__, MemoryError) and "cut off or damaged" not in str(error):
        return False
    if place.name == "naming":  # It passes on any ValueError, NumPy's and Arrow's too.
        return _is_deliberate(error.__context__)
    return place.filename.startswith(_PACKAGE) and place.line.startswith("raise ")


def check_graph(data, folder):
    nodes, edges = data.num_nodes, data.num_edges
    assert data.edge_index.shape == (2, edges)
    assert data.edge_index.dtype in (np.int32, np.int64)
    for ends, count in zip(data.edge_index, data.sides or (nodes, nodes), strict=True):
        assert ((ends >= 0) & (ends < count)).all()
    if data.edge_weight is not None:
        assert (data.edge_weight.shape, data.edge_weight.dtype) == ((edges,), np.float32)
        assert np.isfinite(data.edge_weight).all()
    if nodes > 1000:
        return
    assert len(set(data.node_ids.tolist())) == nodes
    for name in ("x", "y", *MASKS):
        assert getattr(data, name) is None or getattr(data, name).shape[0] == nodes
    if data.x is not None:
        assert np.isfinite(data.x if isinstance(data.x, np.ndarray) else data.x.data).all()
    assert np.array_equal(data.graph.edge_index, data.edge_index)

    stored = io.BytesIO()
    rf.io.write_npz(stored, data)
    (folder / "again.npz").write_bytes(stored.getvalue())
    assert edges_of(rf.read_graph(folder / "again.npz")) == edges_of(data)


def read_checked(path, **options):
    data = unless_refused(lambda: rf.read_graph(path, **options), path.parent)
    if data is not None:
        check_graph(data, path.parent)
    return data


def edges_of(data):
    """In the file's own ids."""
    return data.node_ids[data.edge_index].T.tolist()
