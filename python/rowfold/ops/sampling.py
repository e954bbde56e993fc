"""Neighbour sampling on a planned graph."""

import operator
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rowfold._native import sampling
from rowfold._native.arguments import check
from rowfold._native.arrays import INTEGERS, NUMPY, Array
from rowfold.graph import Graph, check_graph


class Sample(NamedTuple):
    """A part of a graph, under the names that a batch of PyG's `NeighborLoader` has."""

    n_id: Array  # The seeds, and then the other nodes as they were reached.
    edge_index: Array  # Its ends are places in `n_id`, and its targets ascend.
    e_id: Array  # Each edge's number in the graph.
    num_sampled_nodes: list[int]  # The seeds, and then those of each hop.
    num_sampled_edges: list[int]


def sample_neighbors(
    g: Graph, seeds: Array, fanouts: Sequence[int], replace: bool = False
) -> Sample:
    """Draw up to `fanouts[0]` edges into each seed, `fanouts[1]` into each new node, and so on.

    A fan-out of -1 takes every edge. The draws follow the global generator of the library that
    `seeds` belongs to. `g` has to be square, and on the CPU.
    """
    check_graph(g)
    arrays = check("seeds", seeds, INTEGERS)
    if g.num_src != g.num_dst:
        raise ValueError(f"g must be square, got {g.num_src} sources and {g.num_dst} targets")
    threads = arrays.context()
    offsets, neighbors, edge_ids = sampling.adjacency_of(g._plan(), threads)
    relation = sampling.Relation(offsets, neighbors, 0, 0, [*map(operator.index, fanouts)])
    seed = int(arrays.random_seed(seeds)[0])
    (nodes,), (edges,) = sampling.sample_neighbors(
        [relation], [arrays.flat_in(seeds)], seed, threads, bool(replace)
    )
    found = [nodes.ids, np.stack(edges[:2]), edge_ids[edges.ids].astype(np.int64)]
    if arrays is not NUMPY:
        import torch

        found = [*map(torch.from_numpy, found)]  # type: ignore[list-item]
    return Sample(found[0], found[1], found[2], nodes.per_hop, edges.per_hop)
