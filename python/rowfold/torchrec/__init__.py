"""Sharders that put TorchRec's embedding tables on rowfold's kernels.

Pass them to TorchRec's planner and to `DistributedModelParallel` in place of its own. The manual is
docs/torchrec.md.
"""

from rowfold._system.public import publish
from rowfold.torchrec._release import require_torchrec

require_torchrec()

from rowfold.torchrec._report import TableReport, report  # noqa: E402
from rowfold.torchrec._sharders import (  # noqa: E402
    EmbeddingBagCollectionSharder,
    EmbeddingCollectionSharder,
    get_default_sharders,
)

__all__ = [
    "EmbeddingBagCollectionSharder",
    "EmbeddingCollectionSharder",
    "TableReport",
    "get_default_sharders",
    "report",
]
publish(__name__, __all__)
