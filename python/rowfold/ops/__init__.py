"""The public functions, for NumPy arrays and torch tensors alike."""

from rowfold.ops.aggregation import aggregate, aggregate_relu, edge_dot
from rowfold.ops.attention import dot_attention, edge_softmax, gat, gatv2
from rowfold.ops.caches import empty_cache
from rowfold.ops.linear import aggregate_linear
from rowfold.ops.neighbors import fps, knn, knn_graph, radius, radius_graph
from rowfold.ops.ordering import reorder
from rowfold.ops.products import spgemm
from rowfold.ops.quantized import Quantized, quantize
from rowfold.ops.sampling import Sample, sample_neighbors

__all__ = [
    "Quantized",
    "Sample",
    "aggregate",
    "aggregate_linear",
    "aggregate_relu",
    "dot_attention",
    "edge_dot",
    "edge_softmax",
    "empty_cache",
    "fps",
    "gat",
    "gatv2",
    "knn",
    "knn_graph",
    "quantize",
    "radius",
    "radius_graph",
    "reorder",
    "sample_neighbors",
    "spgemm",
]
