"""Embedding tables, and optimizers that update only the rows that were looked up.

`EmbeddingBag` and `Embedding` stand in for torch's, `SplitTableBatchedEmbeddingBagsCodegen` for
FBGEMM's. The manual is docs/embedding.md and docs/fbgemm.md.
"""

from rowfold._system.extras import require

require("torch", "rowfold.embedding", only=("torch",))

from rowfold._system.public import publish  # noqa: E402
from rowfold.embedding.bag import EmbeddingBag  # noqa: E402
from rowfold.embedding.enums import (  # noqa: E402
    BoundsCheckMode,
    ComputeDevice,
    EmbeddingLocation,
    OptimType,
    PoolingMode,
    SparseType,
    WeightDecayMode,
)
from rowfold.embedding.optimizer import FusedOptimizer  # noqa: E402
from rowfold.embedding.row_optimizers import LazyAdam, RowwiseAdagrad  # noqa: E402
from rowfold.embedding.split import SplitTableBatchedEmbeddingBagsCodegen  # noqa: E402
from rowfold.embedding.unpooled import Embedding  # noqa: E402

__all__ = [
    "BoundsCheckMode",
    "ComputeDevice",
    "Embedding",
    "EmbeddingBag",
    "EmbeddingLocation",
    "FusedOptimizer",
    "LazyAdam",
    "OptimType",
    "PoolingMode",
    "RowwiseAdagrad",
    "SparseType",
    "SplitTableBatchedEmbeddingBagsCodegen",
    "WeightDecayMode",
]
publish(__name__, __all__)
