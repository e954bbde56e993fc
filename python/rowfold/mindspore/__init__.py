"""Aggregation, attention and a GCN cell for MindSpore, in graph and PyNative modes. No torch.

These run on the CPU. `rowfold.mindspore.ascend` has the operators for an NPU. `EmbeddingTables`
runs on either, in PyNative mode.
"""

from importlib.util import find_spec as _find_spec

if _find_spec("mindspore") is None:
    raise ImportError(
        "rowfold.mindspore needs mindspore. Install with: pip install 'mindspore==2.10.*' 'numpy<2'"
    )

from rowfold.mindspore._aggregate import GCNConv, aggregate
from rowfold.mindspore._attention import dot_attention, gat, gatv2
from rowfold.mindspore._native import graph_tensor, last_error
from rowfold.mindspore._tables import EmbeddingTables

__all__ = [
    "EmbeddingTables",
    "GCNConv",
    "aggregate",
    "dot_attention",
    "gat",
    "gatv2",
    "graph_tensor",
    "last_error",
]
