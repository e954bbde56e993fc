"""PyG's layers on rowfold's kernels: the same constructors, checkpoints and results.

Each takes a `rowfold.Graph` wherever PyG takes an `edge_index`.
"""

from rowfold._system.extras import require

require("torch", "rowfold.nn")

from rowfold._system.public import publish  # noqa: E402
from rowfold.nn import pickled as pickled  # noqa: E402
from rowfold.nn.diffusion import APPNP, ChebConv, LGConv, MixHopConv, SGConv, TAGConv  # noqa: E402
from rowfold.nn.gat import GATConv  # noqa: E402
from rowfold.nn.gatv2 import GATv2Conv  # noqa: E402
from rowfold.nn.gcn import GCN2Conv, GCNConv  # noqa: E402
from rowfold.nn.gin import GINConv, GINEConv  # noqa: E402
from rowfold.nn.pna import PNAConv  # noqa: E402
from rowfold.nn.pool import global_add_pool, global_max_pool, global_mean_pool  # noqa: E402
from rowfold.nn.rgcn import RGCNConv  # noqa: E402
from rowfold.nn.sage import GraphConv, SAGEConv  # noqa: E402
from rowfold.nn.sampling import trim_to_layer  # noqa: E402
from rowfold.nn.transformer import TransformerConv  # noqa: E402

__all__ = [
    "APPNP",
    "ChebConv",
    "GATConv",
    "GATv2Conv",
    "GCN2Conv",
    "GCNConv",
    "GINConv",
    "GINEConv",
    "GraphConv",
    "LGConv",
    "MixHopConv",
    "PNAConv",
    "RGCNConv",
    "SAGEConv",
    "SGConv",
    "TAGConv",
    "TransformerConv",
    "global_add_pool",
    "global_max_pool",
    "global_mean_pool",
    "trim_to_layer",
]
publish(__name__, __all__)
