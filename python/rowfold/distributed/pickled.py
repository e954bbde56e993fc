"""What a pickled model may name besides `PartitionedGraph`. These are not meant to be called."""

from rowfold._system.public import publish
from rowfold.distributed.halo import Routes, SplitEdges
from rowfold.distributed.norms import BatchNormAcrossRanks

__all__ = ["BatchNormAcrossRanks", "Routes", "SplitEdges"]
publish(__name__, __all__)
