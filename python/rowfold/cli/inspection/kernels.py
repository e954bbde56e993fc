"""The kernel families, each without the dense products of the layers that use it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import rowfold
from rowfold._native.arrays import Array
from rowfold.cli.bench.families import LAYER_HEADS
from rowfold.graph import Graph

Shapes = list[tuple[int, ...]]


@dataclass(frozen=True)
class Kernel:
    forward: Callable[..., Array]  # Takes the graph, then the operands.
    # What each operand has: "s" a row for each source, "t" for each target, and "-" a single one.
    # A row has every feature; in upper case it has one score a head.
    operands: str
    flops: int  # For each edge and feature, forward. Work for each head alone is not counted.

    def shapes(self, graph: Graph, width: int) -> Shapes:
        heads = math.gcd(width, LAYER_HEADS)
        rows = {"s": (graph.num_src,), "t": (graph.num_dst,), "-": ()}
        return [
            (*rows[kind.lower()], heads, *(() if kind.isupper() else (width // heads,)))
            for kind in self.operands
        ]

    def moved_bytes(self, graph: Graph, width: int) -> int:
        """Forward, in float32: an index and the source's rows for each edge, and targets' rows."""
        floats = graph.num_edges + graph.num_dst * width
        for kind, shape in zip(self.operands, self.shapes(graph, width), strict=True):
            gathered = kind.lower() == "s"
            floats += graph.num_edges * math.prod(shape[1:]) if gathered else math.prod(shape)
        return 4 * floats

    def permuted(self, operands: Sequence[Array], order: Array) -> list[Array]:
        pairs = zip(self.operands, operands, strict=True)
        return [operand if kind == "-" else operand[order] for kind, operand in pairs]


KERNELS = {
    "sum": Kernel(rowfold.aggregate, "s", 1),
    "max": Kernel(lambda graph, x: rowfold.aggregate(graph, x, "max"), "s", 1),
    "gat": Kernel(rowfold.gat, "STs", 2),
    "gatv2": Kernel(rowfold.gatv2, "st-", 7),
    "transformer": Kernel(rowfold.dot_attention, "tss", 4),
}
