"""Random parts of a graph. Results are NumPy arrays; arguments are as `Arrays.flat_in` gives."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rowfold import _core
from rowfold._native.plans import Plan

Ids = NDArray[np.int64]
BIPARTITE, DIRECTED, UNDIRECTED = range(3)


class Relation(NamedTuple):
    """One type of edge: for each node of type `target`, its neighbours of type `source`."""

    offsets: object
    neighbors: object
    source: int
    target: int
    fanouts: Sequence[int]
    weights: object = None
    source_times: object = None
    edge_times: object = None


class Nodes(NamedTuple):
    ids: Ids
    owners: Ids  # If the sample is disjoint: the seed that each node was reached from.
    per_hop: list[int]


class Edges(NamedTuple):
    sources: Ids  # Places among the sampled nodes, like `targets`.
    targets: Ids
    ids: Ids  # Places among the relation's neighbours.
    per_hop: list[int]


def sample_neighbors(
    relations: Sequence[Relation],
    seeds: Sequence[object],
    seed: int,
    threads: object,
    replace: bool = False,
    disjoint: bool = False,
    seed_times: object = None,
    takes_last: bool = False,
) -> tuple[list[Nodes], list[Edges]]:
    """The nodes of each type of `seeds`, and the edges of each relation."""
    options = seed_times, replace, disjoint, takes_last, seed
    nodes, edges = _core.sample_neighbors([*map(tuple, relations)], seeds, *options, threads)
    return [Nodes(*each) for each in nodes], [Edges(*each) for each in edges]


def adjacency_of(plan: Plan, threads: object) -> tuple[NDArray[Any], ...]:
    """Views of a plan on the CPU: its offsets, its sources, and the numbers of its edges."""
    return _core.adjacency_of(plan, threads)


def walk_randomly(
    adjacency: tuple[object, object],
    starts: NDArray[Any],
    steps: int,
    bias: tuple[float, float],
    seed: int,
    threads: object,
) -> tuple[Ids, Ids]:
    """The nodes of each walk, and its edges. `bias` is node2vec's p and q."""
    nodes, edges = (np.empty((len(starts), length), np.int64) for length in (steps + 1, steps))
    _core.walk_randomly(*adjacency, starts, *bias, seed, nodes, edges, threads)
    return nodes, edges


def sample_non_edges(
    edges: object, sizes: Sequence[int], pairs: int, count: int, seed: int, threads: object
) -> Ids:
    found = _core.sample_non_edges(edges, sizes[0], sizes[1], pairs, count, seed, threads)
    return np.reshape(found, (2, -1))
