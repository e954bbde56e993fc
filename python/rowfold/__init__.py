"""IO-aware sparse kernels for graph neural networks.

Every function takes NumPy arrays or torch tensors and returns the same kind; with tensors it is
differentiable. `accelerate` speeds up an existing PyG or DGL model, and `patch` all of PyG.
`rowfold.nn` has drop-in replacements for PyG's layers, `rowfold.dgl` for DGL's, and
`rowfold.embedding` for torch's and FBGEMM's embedding tables.
"""

import typing as _typing
from importlib import import_module as _import_module
from importlib.metadata import version as _version

from rowfold import _old_pickles
from rowfold._native.runtime import (
    available_backends,
    get_backend,
    get_num_threads,
    is_deterministic,
    pool_stats,
    set_backend,
    set_deterministic,
    set_num_threads,
    set_pool_limit,
)
from rowfold._system.public import publish as _publish
from rowfold.graph import DegreeStats, Graph
from rowfold.io import read_graph
from rowfold.ops import (
    Quantized,
    Sample,
    aggregate,
    aggregate_linear,
    aggregate_relu,
    dot_attention,
    edge_dot,
    edge_softmax,
    empty_cache,
    fps,
    gat,
    gatv2,
    knn,
    knn_graph,
    quantize,
    radius,
    radius_graph,
    reorder,
    sample_neighbors,
    spgemm,
)

if _typing.TYPE_CHECKING:
    from rowfold import dgl as dgl
    from rowfold import embedding as embedding
    from rowfold import nn as nn
    from rowfold import scatter as scatter
    from rowfold import torchrec as torchrec
    from rowfold._accelerate import LayerReport as LayerReport
    from rowfold._accelerate import accelerate as accelerate
    from rowfold._accelerate import report as report
    from rowfold._accelerate import restore as restore
    from rowfold._models.profile import Share as Share
    from rowfold._models.profile import profile as profile
    from rowfold._patch import patch as patch
    from rowfold._patch import unpatch as unpatch
    from rowfold.ops.messages import propagate as propagate
    from rowfold.ops.sparse_matrix import sparse as sparse

__version__ = _version("rowfold")

__all__ = [
    "DegreeStats",
    "Graph",
    "Quantized",
    "Sample",
    "aggregate",
    "aggregate_linear",
    "aggregate_relu",
    "available_backends",
    "dot_attention",
    "edge_dot",
    "edge_softmax",
    "empty_cache",
    "fps",
    "gat",
    "gatv2",
    "get_backend",
    "get_num_threads",
    "is_deterministic",
    "knn",
    "knn_graph",
    "pool_stats",
    "quantize",
    "radius",
    "radius_graph",
    "read_graph",
    "reorder",
    "sample_neighbors",
    "set_backend",
    "set_deterministic",
    "set_num_threads",
    "set_pool_limit",
    "spgemm",
]
_publish(__name__, __all__)
_old_pickles.install()

# These import torch, so they load on first use, and stay out of `__all__`.
_LAZY_PACKAGES = ("nn", "dgl", "embedding", "scatter", "torchrec")
_LAZY_NAMES = {
    "LayerReport": "_accelerate",
    "Share": "_models.profile",
    "accelerate": "_accelerate",
    "patch": "_patch",
    "profile": "_models.profile",
    "propagate": "ops.messages",
    "report": "_accelerate",
    "restore": "_accelerate",
    "sparse": "ops.sparse_matrix",
    "unpatch": "_patch",
}

if not _typing.TYPE_CHECKING:  # Or a checker would accept any misspelt name.

    def __getattr__(name: str) -> object:
        if name in _LAZY_PACKAGES:
            return _import_module(f"rowfold.{name}")
        if name in _LAZY_NAMES:
            found = getattr(_import_module(f"rowfold.{_LAZY_NAMES[name]}"), name)
            found.__module__ = __name__
            return found
        raise AttributeError(f"module 'rowfold' has no attribute {name!r}")
