"""The machine's limit: how fast the rows that a kernel needs can be read, doing nothing else."""

from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from rowfold._native import calls
from rowfold._native.torch_arrays import TORCH
from rowfold.cli.bench.case import Gather
from rowfold.cli.bench.check import MismatchError
from rowfold.graph import Graph

# Edges to prefetch ahead. The best depends on the graph, the width and the machine.
AHEAD = (0, 4, 8, 16, 32)
_LINE_WORDS = 16


def gather_of(graph: Graph, x: Tensor) -> Gather:
    """One row of the float32 `x` for each edge, with checked probes where the device has them."""
    count = graph.num_edges * x.shape[1] * x.element_size()
    if not x.is_cpu:
        return Gather(count, [])
    table = x.detach().view(torch.int32)  # The kernel's own memory, on the same kind of pages.
    if padding := -table.shape[1] % _LINE_WORDS:
        table = functional.pad(table, (0, padding))
    plan = graph._plan()

    reads = torch.bincount(graph.edge_index[0], minlength=graph.num_src)
    wanted = int((table.sum(dim=1) * reads).sum()) % 2**32

    def probe(ahead: int) -> None:
        checksum = calls.gather_probe(TORCH, plan, table, ahead)
        if checksum != wanted:
            raise MismatchError(f"the gather probe's checksum must be {wanted}, got {checksum}")

    return Gather(count, [partial(probe, ahead) for ahead in AHEAD])
