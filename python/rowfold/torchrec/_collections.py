"""TorchRec's sharded collections, with rowfold's lookups. Communication stays TorchRec's."""

import warnings
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

from torchrec.distributed import embedding, embeddingbag
from torchrec.distributed.types import ShardingType

from rowfold.torchrec._kernels import DENSE, obstacle
from rowfold.torchrec._lookups import BagLookup, SequenceLookup

# These split a bag among ranks, so its mean is taken after the kernels have summed their parts.
_SPLIT_BAGS = {
    ShardingType.ROW_WISE.value: ShardingType.ROW_WISE,
    ShardingType.TABLE_ROW_WISE.value: ShardingType.TABLE_ROW_WISE,
    ShardingType.GRID_SHARD.value: ShardingType.TABLE_ROW_WISE,
}


class Shard(NamedTuple):
    table: str
    rank: int
    obstacle: str | None


def _judge(sharding: Any) -> list[Shard]:
    """Every rank judges all shards, so a bad option stops all, and a report needs no exchange."""
    shards = []
    for rank, groups in enumerate(sharding._grouped_embedding_configs_per_rank):
        for group in groups:
            reason = obstacle(group, sharding._device, sharding._env)
            shards += [Shard(table.name, rank, reason) for table in group.embedding_tables]
    return shards


def _has_own_kernel(shards: Iterable[Shard], rank: int) -> bool:
    return any(shard.rank == rank and shard.obstacle is None for shard in shards)


def _warn_of_fbgemm(shards: list[Shard]) -> None:
    reasons = {shard.obstacle for shard in shards}
    if reasons != {DENSE}:  # Planners replicate small tables, which is news only if all are small.
        reasons.discard(DENSE)
    for reason in sorted(filter(None, reasons)):
        tables = sorted({shard.table for shard in shards if shard.obstacle == reason})
        warnings.warn(f"rowfold leaves {', '.join(tables)} on FBGEMM: {reason}", stacklevel=2)


def _create_bag_lookups(module: Any) -> None:
    module.rowfold_shards = []
    for kind, sharding in zip(module._sharding_types, module._embedding_shardings, strict=True):
        module.rowfold_shards += (shards := _judge(sharding))
        if _has_own_kernel(shards, sharding._rank):
            lookup = BagLookup(
                sharding._grouped_embedding_configs_per_rank[sharding._rank],
                sharding._device,
                sharding._pg,
                sharding_type=_SPLIT_BAGS.get(kind),
                env=sharding._env,
            )
        else:
            lookup = sharding.create_lookup()
        module._lookups.append(lookup)
    _warn_of_fbgemm(module.rowfold_shards)


def _create_sequence_lookups(module: Any) -> None:
    module.rowfold_shards = []
    for sharding in module._sharding_type_to_sharding.values():
        module.rowfold_shards += (shards := _judge(sharding))
        if _has_own_kernel(shards, sharding._rank):
            groups = sharding._grouped_embedding_configs_per_rank[sharding._rank]
            lookup = SequenceLookup(groups, sharding._pg, sharding._device, sharding._env)
        else:
            lookup = sharding.create_lookup()
        if module.enable_embedding_update and sharding.enable_embedding_update:
            module._updates.append(sharding.create_update(lookup))
        module._lookups.append(lookup)
    _warn_of_fbgemm(module.rowfold_shards)


def _build(kind: Any, create_lookups: Callable[[Any], None], *args: Any, **options: Any) -> Any:
    # It is no subclass, since tools such as torch's quantizer find a module by its exact type.
    module = kind.__new__(kind)
    vars(module)["_create_lookups"] = partial(create_lookups, module)
    kind.__init__(module, *args, **options)
    return module


sharded_bags = partial(_build, embeddingbag.ShardedEmbeddingBagCollection, _create_bag_lookups)
sharded_sequences = partial(_build, embedding.ShardedEmbeddingCollection, _create_sequence_lookups)
