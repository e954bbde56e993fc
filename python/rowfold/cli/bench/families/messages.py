"""Training steps of layers that go through the message compiler, against PyG's."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
import torch_geometric.nn as pyg

from rowfold.cli.bench import inputs, steps
from rowfold.cli.bench.case import OURS, Case, Contender, NotApplicableError
from rowfold.cli.bench.check import compare_network
from rowfold.cli.bench.peers import PYG
from rowfold.cli.bench.settings import Settings
from rowfold.io import GraphData

_EDGE_ARRAYS = 10  # Of edges x width, which PyG holds at its peak.


def _cases(
    make: Callable[[int], torch.nn.Module], data: GraphData, settings: Settings
) -> Iterator[Case]:
    device = settings.device
    edges = inputs.edges_by_target(inputs.edges_as_given(data, device), data.num_nodes)

    def contender(width: int, side: str, form: str | None = None) -> Contender:
        x = inputs.normal(data.num_nodes, width, device, 0)
        y = steps.labels(data.num_nodes, device) % width
        trainer = steps.Trainer(steps.build(partial(make, width), side, device))
        run = torch.compile(trainer.model) if form == "compiled" else trainer.model
        return Contender(
            side, lambda: trainer.step(lambda _: (run(x, edges), y)), trainer.read, form
        )

    # On a CPU, compiling takes far longer than all the measuring.
    forms = [None] if device.is_cpu else ["eager", "compiled"]
    for width in settings.widths:
        if shortage := device.shortage(4 * _EDGE_ARRAYS * data.num_edges * width):
            raise NotApplicableError(f"from width {width} on, PyG {shortage}")
        peers = [contender(width, PYG, form) for form in forms]
        yield Case(contender(width, OURS), peers, compare=compare_network, width=width)


gated_cases = partial(_cases, lambda width: pyg.ResGatedGraphConv(width, width))
softmax_cases = partial(_cases, lambda width: pyg.GENConv(width, width, norm=None))
