"""Full-graph training across the ranks of `torch.distributed`.

Each rank owns some nodes, with all the edges that lead to them. Rowfold's layers take its
`PartitionedGraph` in place of `edge_index`, and the features of its own nodes.
"""

from rowfold._system.extras import require

require("torch", "rowfold.distributed", only=("torch",))

from rowfold._system.public import publish  # noqa: E402
from rowfold.distributed import pickled as pickled  # noqa: E402
from rowfold.distributed.checks import exempt  # noqa: E402
from rowfold.distributed.collectives import RankLostError, mean  # noqa: E402
from rowfold.distributed.graph import PartitionedGraph, partition  # noqa: E402
from rowfold.distributed.loading import ShardData, load_shard  # noqa: E402
from rowfold.distributed.norms import synchronize_norms  # noqa: E402
from rowfold.io.shards import write_shards  # noqa: E402

__all__ = [
    "PartitionedGraph",
    "RankLostError",
    "ShardData",
    "exempt",
    "load_shard",
    "mean",
    "partition",
    "synchronize_norms",
    "write_shards",
]
publish(__name__, __all__)
