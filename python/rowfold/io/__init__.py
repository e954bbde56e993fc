"""Graphs from files, and back. Importing this needs NumPy alone."""

from rowfold._system.atomic import atomic_write
from rowfold._system.public import publish
from rowfold.io.data import GraphData
from rowfold.io.npz import read_npz, write_npz
from rowfold.io.read import read_graph

__all__ = ["GraphData", "atomic_write", "read_graph", "read_npz", "write_npz"]
publish(__name__, __all__)
