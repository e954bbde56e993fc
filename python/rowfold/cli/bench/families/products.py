"""Products of a graph with more than its features: a weight matrix, or the graph itself."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from scipy import sparse

import rowfold
from rowfold.cli.bench import inputs
from rowfold.cli.bench.case import OURS, Case, Contender, NotApplicableError
from rowfold.cli.bench.check import Results
from rowfold.cli.bench.device import Device
from rowfold.cli.bench.families import LAYER_WIDTH
from rowfold.cli.bench.peers import SCIPY
from rowfold.cli.bench.settings import Settings
from rowfold.io import GraphData

# An index and a value.
_BYTES_PER_ENTRY = 12


def linear_cases(data: GraphData, settings: Settings) -> Iterator[Case]:
    graph = rowfold.Graph(inputs.edges_as_given(data, settings.device), data.num_nodes)
    for width in settings.widths:
        yield _linear_case(graph, width, settings.device)


def _linear_case(graph: rowfold.Graph, width: int, device: Device) -> Case:
    x = inputs.normal(graph.num_src, width, device, seed=0)
    weight = inputs.normal(width, LAYER_WIDTH, device, seed=1)
    bias = inputs.normal(1, LAYER_WIDTH, device, seed=2)[0]
    orders = {
        "aggregate first": lambda: torch.addmm(bias, rowfold.aggregate(graph, x), weight),
        "multiply first": lambda: rowfold.aggregate(graph, x @ weight).add_(bias),
    }
    fused = partial(rowfold.aggregate_linear, graph, x, weight, bias)
    peers = [Contender("two calls", call, inputs.as_output, form) for form, call in orders.items()]
    return Case(Contender(OURS, fused, inputs.as_output), peers, width=width)


def spgemm_cases(data: GraphData, settings: Settings) -> Iterator[Case]:
    if not settings.device.is_cpu:
        raise NotApplicableError("spgemm runs only on the CPU")
    a = next(iter(inputs.index_forms(inputs.adjacency(data)).values()))
    most_bytes = _BYTES_PER_ENTRY * np.minimum(a @ np.diff(a.indptr), data.num_nodes).sum()
    if shortage := settings.device.shortage(2 * most_bytes):
        raise NotApplicableError(f"the square {shortage}")
    x = inputs.normal(data.num_nodes, 4, settings.device, seed=0).numpy()

    def read(product: sparse.csr_array) -> Results:
        """SciPy leaves a row's entries unsorted, so the two are compared by what they compute."""
        lengths = torch.from_numpy(np.diff(product.indptr)).double().unsqueeze(1)
        return {"the rows' lengths": lengths, "the product": torch.from_numpy(product @ x)}

    ours = Contender(OURS, partial(rowfold.spgemm, a, a), read)
    yield Case(ours, [Contender(SCIPY, lambda: a @ a, read)], peer_bytes=most_bytes)
