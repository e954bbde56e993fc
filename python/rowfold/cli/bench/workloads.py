"""The graphs to measure on."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rowfold.cli.bench.device import Device
from rowfold.cli.bench.families import FAMILIES
from rowfold.cli.bench.settings import Settings
from rowfold.cli.generate import generate_graph
from rowfold.io import GraphData, read_graph

SHAPE = re.compile(r"(\d+)x(\d+)")  # Nodes by edges.
# Gathering rules the first, and writing the output the second.
_DEFAULT_SHAPES = ("2000x100000", "20000x80000")
# The generator's peak, which is on the host whatever the device.
_GENERATOR_BYTES_PER_EDGE = 64
_GENERATOR_BYTES_PER_NODE = 128
# Inputs, results and their differences during a check, each of nodes x width floats.
_NODE_ARRAYS = 16


@dataclass(frozen=True)
class Workload:
    name: str
    path: Path | None
    data: GraphData

    @property
    def label(self) -> dict[str, object]:
        return {"graph": self.name}

    def describe(self) -> dict[str, object]:
        return {
            "name": self.name,
            "path": None if self.path is None else str(self.path),
            "nodes": self.data.num_nodes,
            "edges": self.data.num_edges,
            "notes": self.data.notes,
        }


def load_workloads(
    paths: Sequence[Path], shapes: Sequence[str], settings: Settings, reading: Mapping[str, Any]
) -> list[Workload]:
    """Read and generate every graph now, so that a bad one is found before any long work."""
    families = [FAMILIES[name] for name in settings.families]
    edges_only = not any(family.reads_nodes for family in families)
    paths = list(dict.fromkeys(paths))
    stems = [path.stem for path in paths]
    workloads = [
        Workload(
            path.stem if stems.count(path.stem) == 1 else str(path),
            path,
            _squared(read_graph(path, edges_only=edges_only, **reading)),
        )
        for path in paths
    ]
    workloads += map(_generate, dict.fromkeys(shapes if shapes or paths else _DEFAULT_SHAPES))
    width = max(family.width or max(settings.widths) for family in families)
    for workload in workloads:
        if workload.data.num_edges == 0:
            raise ValueError(f"{workload.path}: the graph has no edges, so nothing to measure")
        needed = _NODE_ARRAYS * workload.data.num_nodes * width * 4
        if shortage := settings.device.shortage(needed):
            raise MemoryError(f"{workload.name} at width {width} {shortage}")
    return workloads


def _squared(data: GraphData) -> GraphData:
    """The cases take one set of nodes."""
    if data.sides is None:
        return data
    sources, targets = data.sides
    note = f"{sources:,} sources and {targets:,} targets were padded to {data.num_nodes:,} of each"
    return replace(data, sides=None).noting(note)


def _generate(shape: str) -> Workload:
    match = SHAPE.fullmatch(shape)
    nodes, edges = map(int, match.groups()) if match else (0, 0)
    if not (nodes < 2**31 and 2 <= edges <= nodes**2 / 4):
        raise ValueError(
            "generate must be NODESxEDGES, with fewer than 2^31 nodes and from 2 to NODES^2 / 4 "
            f"edges, got {shape!r}"
        )
    needed = _GENERATOR_BYTES_PER_EDGE * edges + _GENERATOR_BYTES_PER_NODE * nodes
    if shortage := Device("cpu").shortage(needed):
        raise MemoryError(f"generating {shape} {shortage}")
    return Workload(shape, None, generate_graph(nodes, edges / nodes))
