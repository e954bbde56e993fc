"""FBGEMM's write-back, in which only the first lookup of an id in a feature trains its row."""

from typing import Any

from torch import Tensor

from rowfold.embedding.enums import OptimType, PoolingMode


def read(config: Any, optimizer: OptimType, pooling: PoolingMode, features: int) -> int:
    """How many of the features, from the first, write back. It is 0 if the option is off."""
    if not getattr(config, "use_writeback_bwd_prehook", False):
        return 0
    if optimizer != OptimType.EXACT_SGD:
        raise ValueError(f"use_writeback_bwd_prehook needs EXACT_SGD, got {optimizer.name}")
    if pooling != PoolingMode.NONE:
        raise NotImplementedError("use_writeback_bwd_prehook is not implemented with pooling")
    return 1 if getattr(config, "writeback_first_feature_only", False) else features


def idle_lookups(ids: Tensor, features: Tensor, writers: int) -> Tensor:
    """A mask of the lookups whose gradient is dropped. `features` has the feature of each id."""
    keys, order = (features << 32 | ids).sort(stable=True)
    idle = features >= writers
    idle[order[1:]] |= keys[1:] == keys[:-1]
    return idle
