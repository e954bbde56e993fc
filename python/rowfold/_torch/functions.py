"""The operators behind the public functions, under the names that NumPy's have."""

from rowfold._native.torch_operators import needs_grad
from rowfold._torch.aggregate import aggregate, edge_dot, prepare_out
from rowfold._torch.aggregate_linear import aggregate_linear
from rowfold._torch.aggregate_relu import aggregate_relu
from rowfold._torch.attention import attention
from rowfold._torch.points import farthest, search
from rowfold._torch.quantized import aggregate_quantized, quantize
from rowfold._torch.statistics import statistics

__all__ = [
    "aggregate",
    "aggregate_linear",
    "aggregate_quantized",
    "aggregate_relu",
    "attention",
    "edge_dot",
    "farthest",
    "needs_grad",
    "prepare_out",
    "quantize",
    "search",
    "statistics",
]
