"""DGL's layers on rowfold's kernels: the same constructors, checkpoints and results.

Each takes a DGLGraph, a sampled block or a `rowfold.Graph`. DGL itself is not needed.
"""

from rowfold._system.extras import require

require("torch", "rowfold.dgl", only=("torch",))

from rowfold._system.public import publish  # noqa: E402
from rowfold.dgl import ops  # noqa: E402
from rowfold.dgl._errors import DGLError  # noqa: E402
from rowfold.dgl.attention import DotGatConv, GATConv, GATv2Conv  # noqa: E402
from rowfold.dgl.gcn import GraphConv  # noqa: E402
from rowfold.dgl.gin import GINConv  # noqa: E402
from rowfold.dgl.sage import SAGEConv  # noqa: E402

__all__ = [
    "DGLError",
    "DotGatConv",
    "GATConv",
    "GATv2Conv",
    "GINConv",
    "GraphConv",
    "SAGEConv",
    "ops",
]
publish(__name__, __all__)
