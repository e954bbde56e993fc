"""Dealing a graph's nodes to ranks, and cutting out what each rank needs. NumPy alone."""

import importlib.util
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rowfold._system.extras import require
from rowfold.graph import Graph
from rowfold.ops.ordering import find_order, metis_parts

METHODS = ("auto", "metis", "community", "random")
MOST_PARTS = 1 << 15
# In a model 64 wide, a node takes about the memory of this many edges (benchmarks/distributed.py).
_EDGES_FOR_A_NODE = 32

Ids = NDArray[np.integer[Any]]


@dataclass(frozen=True, eq=False)
class Part:
    """One rank's nodes, with every edge that leads to them.

    Its rows are its `nodes`, and then its `halo`: the other ranks' nodes that those edges leave.
    """

    rank: int
    total_nodes: int
    total_edges: int
    nodes: Ids  # The whole graph's numbers, rising.
    halo: Ids  # Likewise, for one owner after another.
    halo_counts: Ids  # How many of them each rank owns.
    send_rows: Ids  # The rows that are in others' halos, for one rank after another.
    send_counts: Ids
    edge_index: Ids  # [2, E] of rows, in the order that the whole graph has the edges.
    edge_ids: Ids  # Their positions there.

    def sizes(self) -> dict[str, int]:
        return {"nodes": len(self.nodes), "edges": len(self.edge_ids), "halo": len(self.halo)}


def choose_method(method: str) -> str:
    """The method that `method` stands for. Raises unless it is known and installed."""
    if method not in METHODS:
        raise ValueError(f"method must be one of {', '.join(METHODS)}, got {method!r}")
    if method == "auto":
        return "metis" if importlib.util.find_spec("pymetis") else "community"
    if method == "metis":
        require("metis", 'The "metis" partition')
    return method


def check_parts(parts: int) -> None:
    if not 1 <= parts <= MOST_PARTS:
        raise ValueError(f"parts must be from 1 to {MOST_PARTS}, got {parts}")


def assign_owners(edge_index: Ids, num_nodes: int, parts: int, method: str = "auto") -> Ids:
    """For each node, the rank that is to own it."""
    method = choose_method(method)
    check_parts(parts)
    graph = Graph(edge_index, num_nodes)
    if parts == 1:
        return np.zeros(num_nodes, np.int32)
    if method == "random":
        return np.random.default_rng(0).permutation(num_nodes) % parts
    # The nodes weigh no more than the edges in all, so that both come out about even.
    node_load = np.clip(round(graph.num_edges / max(num_nodes, 1)), 1, _EDGES_FOR_A_NODE)
    loads = np.bincount(edge_index[1], minlength=num_nodes) + node_load
    # METIS prints complaints, and leaves parts empty, when it has few nodes to choose from.
    if method == "metis" and num_nodes >= 8 * parts:
        owners = metis_parts(graph, parts, loads)
        if owners is not None:
            return owners
    order = find_order(graph, "community")[0]
    middles = np.cumsum(loads[order]) - loads[order] / 2
    owners = np.empty(num_nodes, np.int64)
    owners[order] = middles * parts // max(loads.sum(), 1)
    return owners


class Cut:
    """A graph whose nodes have owners. Iterating gives each rank's `Part`, one at a time."""

    def __init__(self, edge_index: Ids, owners: Ids, parts: int) -> None:
        _check(edge_index, owners, parts)
        self._edge_index, self._parts = edge_index, parts
        self._owners = owners = owners.astype(np.int16)
        self._edge_owners = owners[edge_index[1]]
        crossing = owners[edge_index[0]] != self._edge_owners
        pairs = self._edge_owners[crossing].astype(np.int64) * len(owners)
        # Not np.unique, whose hash table is many times slower than a sort at this size.
        pairs = np.sort(pairs + edge_index[0][crossing].astype(np.int64))
        pairs = pairs[np.diff(pairs, prepend=-1) != 0]
        # Each row that travels, and where to: sorted by that rank, and then by node.
        self._receivers, self._travelling = np.divmod(pairs, max(len(owners), 1))

    def __iter__(self) -> Iterator[Part]:
        return map(self.part, range(self._parts))

    def part(self, rank: int) -> Part:
        owners, edges = self._owners, self._edge_index.shape[1]
        nodes = np.flatnonzero(owners == rank)
        halo = self._travelling[self._receivers == rank]
        halo = halo[np.argsort(owners[halo], kind="stable")]
        sent = owners[self._travelling] == rank
        rows = np.empty(len(owners), np.int32)
        rows[np.concatenate([nodes, halo])] = np.arange(len(nodes) + len(halo))
        edge_ids = np.flatnonzero(self._edge_owners == rank)
        return Part(
            rank,
            len(owners),
            edges,
            nodes,
            halo,
            halo_counts=np.bincount(owners[halo], minlength=self._parts),
            send_rows=rows[self._travelling[sent]],
            send_counts=np.bincount(self._receivers[sent], minlength=self._parts),
            edge_index=np.ascontiguousarray(rows[self._edge_index[:, edge_ids]]),
            edge_ids=edge_ids.astype(np.int32 if edges < 2**31 else np.int64),
        )


def _check(edge_index: Ids, owners: Ids, parts: int) -> None:
    check_parts(parts)
    if edge_index.ndim != 2 or len(edge_index) != 2:
        raise ValueError(f"edge_index must have shape [2, E], got shape {list(edge_index.shape)}")
    for name, ids, limit in (("owners", owners, parts), ("edge_index", edge_index, len(owners))):
        if ids.dtype.kind not in "iu":
            raise TypeError(f"{name} must hold integers, got {ids.dtype}")
        if ids.size and not 0 <= ids.min() <= ids.max() < limit:
            raise IndexError(
                f"{name} must be from 0 to {limit - 1}, got values from {ids.min()} to {ids.max()}"
            )
