"""Whole training steps of PyG's two-layer models on a whole graph, given as `edge_index`."""

from collections.abc import Iterator
from functools import partial

from rowfold.cli.bench import inputs, steps
from rowfold.cli.bench.case import OURS, Call, Case, Contender, NotApplicableError
from rowfold.cli.bench.check import compare_network
from rowfold.cli.bench.device import Device
from rowfold.cli.bench.peers import PYG
from rowfold.cli.bench.settings import Settings
from rowfold.io import GraphData

# What PyG holds at its peak: arrays of edges x width, and of nodes x width for both sides.
_EDGE_ARRAYS = {"GCN": 3.5, "SAGE-max": 6, "GIN": 1.5, "GATv2": 12}
_NODE_ARRAYS = 32


def _cases(model: str, data: GraphData, settings: Settings) -> Iterator[Case]:
    for width in settings.widths:
        rows = _EDGE_ARRAYS[model] * data.num_edges + _NODE_ARRAYS * data.num_nodes
        if shortage := settings.device.shortage(4 * rows * width):
            raise NotApplicableError(f"from width {width} on, PyG {shortage}")
        yield Case(
            _contender(model, width, OURS, data, settings.device),
            [_contender(model, width, PYG, data, settings.device)],
            compare=compare_network,
            width=width,
            cold_starts={side: partial(_cold_start, model, width, side) for side in (OURS, PYG)},
        )


gcn_cases, sage_cases, gin_cases, gatv2_cases = (partial(_cases, name) for name in steps.MODELS)


def _contender(model: str, width: int, side: str, data: GraphData, device: Device) -> Contender:
    x, y = inputs.normal(data.num_nodes, width, device, 0), steps.labels(data.num_nodes, device)
    edges = inputs.edges_as_given(data, device)
    if side == PYG:
        edges = inputs.edges_by_target(edges, data.num_nodes)
    make = partial(steps.ready_made, model, width, 2)
    return steps.contender(side, make, lambda model: (model(x, edges), y), device)


def _cold_start(model: str, width: int, side: str, data: GraphData, device: Device) -> Call:
    return _contender(model, width, side, data, device).call
