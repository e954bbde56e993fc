"""The public functions, for NumPy arrays and torch tensors alike."""

from rowfold.ops.aggregation import aggregate, aggregate_relu, edge_dot
from rowfold.ops.attention import dot_attention, edge_softmax, gat, gatv2
from rowfold.ops.caches import empty_cache
from rowfold.ops.linear import aggregate_linear
from rowfold.ops.ordering import reorder
from rowfold.ops.products import spgemm
from rowfold.ops.quantized import Quantized, quantize

__all__ = [
    "Quantized",
    "aggregate",
    "aggregate_linear",
    "aggregate_relu",
    "dot_attention",
    "edge_dot",
    "edge_softmax",
    "empty_cache",
    "gat",
    "gatv2",
    "quantize",
    "reorder",
    "spgemm",
]
