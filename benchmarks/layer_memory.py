"""The GATv2 layer's peak memory on a graph that is too large for PyG and DGL. Prints JSON.

Rowfold runs the whole graph in a fresh process, planning included. Each peer runs two random
subsets of the edges, and its peak is extrapolated along the line through the two.
"""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import synthetic

import rowfold
from rowfold._system.memory import peak_memory
from rowfold.cli.bench import inputs
from rowfold.cli.bench.case import OURS, Case, Contender
from rowfold.cli.bench.families.attention import gatv2_cases
from rowfold.cli.bench.memory import fresh_peaks
from rowfold.cli.bench.peers import DGL, PYG
from rowfold.cli.bench.settings import Settings
from rowfold.cli.bench.workers.client import RemoteCall, RemoteTimer
from rowfold.io import GraphData

_SHARES = (1 / 64, 1 / 16)


def _peak(peer: Contender) -> int:
    if isinstance(peer.call, RemoteCall):
        timer = RemoteTimer(peer.call)
        timer.warm_up()
        return timer.peak_bytes or 0
    with peak_memory() as peak:
        peer.call()
    return peak.bytes


def _case(data: GraphData, settings: Settings) -> Case:
    return next(gatv2_cases(data, settings))


def _peers(data: GraphData, settings: Settings) -> list[dict[str, Any]]:
    for peer in _case(inputs.toy_graph(), settings).peers:
        peer.call()  # Code that is loaded on first use does not count.
    order = np.random.default_rng(0).permutation(data.num_edges)
    points: dict[str, list[tuple[int, int]]] = {}
    for share in _SHARES:
        part = GraphData(data.edge_index[:, order[: int(share * len(order))]], data.num_nodes)
        case = _case(part, settings)
        for name, reason in case.skipped_peers.items():
            raise MemoryError(f"{name} on {part.num_edges:,} edges {reason}")
        for peer in case.peers:
            points.setdefault(peer.name, []).append((part.num_edges, _peak(peer)))
    return [
        {"side": name, "peak_memory_bytes": _extrapolate(pairs, data.num_edges), "from": pairs}
        for name, pairs in points.items()
    ]


def _extrapolate(points: list[tuple[int, int]], edges: int) -> int:
    (few, low), (many, high) = points
    slope = max(high - low, 0) / (many - few)  # On a small graph, noise can outweigh the edges.
    return round(high + slope * (edges - many))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graph", type=Path)
    parser.add_argument("--dgl", type=Path, metavar="ENV", help="an environment that has DGL")
    options = parser.parse_args()
    data, settings = rowfold.read_graph(options.graph, edges_only=True), Settings(dgl=options.dgl)

    alone = _case(data, replace(settings, without=(PYG, DGL)))
    peak = fresh_peaks(alone.cold_starts, data, settings.device)[OURS]
    rows = [{"side": OURS, "peak_memory_bytes": peak, "from": None}, *_peers(data, settings)]
    synthetic.print_report([{"graph": options.graph.stem} | row for row in rows])


if __name__ == "__main__":
    main()
