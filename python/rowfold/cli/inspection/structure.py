"""What can be said of a graph without timing it."""

from dataclasses import asdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rowfold._native.plans import GPU_LIGHT_DEGREE, LIGHT_DEGREE, MEDIUM_DEGREE
from rowfold.graph import Graph
from rowfold.io import GraphData
from rowfold.ops.ordering import measure_locality

BLOCK = 128


def sides_of(data: GraphData) -> tuple[int, int]:
    return data.sides or (data.num_nodes, data.num_nodes)


def degrees_of(data: GraphData) -> dict[str, NDArray[np.intp]]:
    (sources, targets), (num_src, num_dst) = data.edge_index, sides_of(data)
    return {
        "in": np.bincount(targets, minlength=num_dst),
        "out": np.bincount(sources, minlength=num_src),
    }


def describe(data: GraphData, graph: Graph) -> dict[str, Any]:
    """`graph` is `data`'s, planned on the device whose tiers are wanted."""
    on_cpu = graph._plan().cuda_index is None
    bounds = {
        "light": LIGHT_DEGREE if on_cpu else GPU_LIGHT_DEGREE,
        "medium": MEDIUM_DEGREE,
    }
    plans = {"in": graph, "out": graph.reversed()}
    return {
        "sources": graph.num_src,
        "targets": graph.num_dst,
        "edges": graph.num_edges,
        "self_loops": 0 if data.sides else int(np.count_nonzero(np.equal(*data.edge_index))),
        "tier_bounds": bounds,
        "degrees": {
            side: _summary(degrees, plans[side], bounds)
            for side, degrees in degrees_of(data).items()
        },
        "locality": measure_locality(graph),
    }


def _summary(degrees: NDArray[np.intp], graph: Graph, bounds: dict[str, int]) -> dict[str, Any]:
    stats = asdict(graph.stats)
    tier_of = np.searchsorted([0, *bounds.values()], degrees)
    edges = np.bincount(tier_of, weights=degrees, minlength=4)
    median, top = np.percentile(degrees, [50, 99], method="lower") if len(degrees) else (0, 0)
    return {
        "mean": stats["mean_degree"],
        "median": int(median),
        "p99": int(top),
        "max": stats["max_degree"],
        "tiers": {
            tier: {"rows": stats[f"{tier}_rows"], "edges": int(count)}
            for tier, count in zip(("empty", "light", "medium", "heavy"), edges, strict=True)
        },
    }


def block_density(data: GraphData, most_blocks: int) -> tuple[NDArray[np.float64], int]:
    """Edges over entries in each square block of the adjacency matrix, and a block's side.

    Rows are targets. The side is BLOCK, doubled until there are at most `most_blocks` each way.
    """
    block = BLOCK
    while data.num_nodes > block * most_blocks:
        block *= 2
    # The last block each way may be cut short.
    widths, heights = (np.diff([*range(0, size, block), size]) for size in sides_of(data))
    sources, targets = data.edge_index // block
    counts = np.bincount(targets * len(widths) + sources, minlength=len(heights) * len(widths))
    return counts.reshape(len(heights), len(widths)) / np.outer(heights, widths), block
