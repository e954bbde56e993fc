"""A seeded graph with heavy-tailed degrees and communities to learn."""

import numpy as np
from numpy.typing import NDArray

from rowfold.io import GraphData

_COMMUNITIES = 8
_FEATURES = 16
# Degrees follow a power law with exponent 1 + _TAIL, as in many social and web graphs.
_TAIL = 1.5
# The share of edges drawn inside a community; the others ignore communities.
_HOMOPHILY = 0.4
# A community's centre, against noise of 1 in each feature: too faint to read from one node.
_SIGNAL = 1.0


def generate_graph(num_nodes: int = 5000, mean_degree: float = 50, seed: int = 0) -> GraphData:
    """Draw a degree-corrected block model, with a node's community as its label.

    Edges are int32, in both directions, sorted by (source, target), with no duplicates or
    self-loops. There is no split. The same arguments give the same graph.
    """
    if not 2 <= num_nodes < 2**31:
        raise ValueError(f"num_nodes must be at least 2 and below 2^31, got {num_nodes}")
    if not 0 <= mean_degree <= num_nodes / 4:
        raise ValueError(f"mean_degree must be from 0 to a quarter of num_nodes, got {mean_degree}")
    rng = np.random.default_rng(seed)
    y = rng.permutation(num_nodes) % _COMMUNITIES
    # Quantiles rather than draws, so that the largest hub is the same size for every seed.
    weight = rng.permutation((np.arange(num_nodes) + 0.5) / num_nodes) ** (-1 / _TAIL)

    wanted = round(num_nodes * mean_degree / 2)
    pairs = np.empty(0, np.int64)
    while len(pairs) < wanted:  # Hubs draw the same pair often, so it takes a few rounds.
        drawn = _draw_pairs(rng, y, weight, 2 * (wanted - len(pairs)) + wanted // 8)
        pairs = np.sort(np.concatenate([pairs, drawn]))
        pairs = pairs[np.diff(pairs, prepend=-1) != 0]
    pairs = rng.permutation(pairs)[:wanted]
    low, high = np.divmod(pairs, num_nodes)
    both_ways = np.sort(np.concatenate([pairs, high * num_nodes + low]))
    edge_index = np.stack(np.divmod(both_ways, num_nodes)).astype(np.int32)

    x = rng.standard_normal((num_nodes, _FEATURES), dtype=np.float32)
    x[np.arange(num_nodes), y] += _SIGNAL
    return GraphData(edge_index, num_nodes, x=x, y=y)


def _draw_pairs(
    rng: np.random.Generator, y: NDArray[np.int64], weight: NDArray[np.float64], count: int
) -> NDArray[np.int64]:
    """Up to `count` pairs of different nodes, each coded as low * nodes + high."""
    nodes = len(y)
    first, second = rng.choice(nodes, size=(2, count), p=weight / weight.sum())
    inside = np.where(rng.random(count) < _HOMOPHILY, y[first], -1)
    for community in range(min(_COMMUNITIES, nodes)):
        members, chosen = np.flatnonzero(y == community), np.flatnonzero(inside == community)
        second[chosen] = rng.choice(members, len(chosen), p=weight[members] / weight[members].sum())
    pairs = np.minimum(first, second).astype(np.int64) * nodes + np.maximum(first, second)
    return np.asarray(pairs[first != second])
