"""The sharders. They offer the planner what TorchRec's do, so a model keeps its plan."""

from typing import Any

import torch
from torchrec.distributed import embedding, embeddingbag, fp_embeddingbag, sharding_plan
from torchrec.distributed.types import ModuleSharder, ParameterSharding, ShardingEnv
from torchrec.modules.embedding_modules import EmbeddingBagCollection, EmbeddingCollection

from rowfold.torchrec._collections import sharded_bags, sharded_sequences


class EmbeddingBagCollectionSharder(embeddingbag.EmbeddingBagCollectionSharder):
    """TorchRec's sharder of this name, with the same arguments, on rowfold's kernels."""

    def shard(
        self,
        module: EmbeddingBagCollection,
        params: dict[str, ParameterSharding],
        env: ShardingEnv,
        device: torch.device | None = None,
        module_fqn: str | None = None,
    ) -> embeddingbag.ShardedEmbeddingBagCollection:
        return sharded_bags(
            module,
            params,
            env,
            self.fused_params,
            device,
            qcomm_codecs_registry=self.qcomm_codecs_registry,
            module_fqn=module_fqn,
            sharded_module_order_overwrite=self._sharded_module_order_overwrite,
        )


class EmbeddingCollectionSharder(embedding.EmbeddingCollectionSharder):
    """TorchRec's sharder of this name, with the same arguments, on rowfold's kernels."""

    def shard(
        self,
        module: EmbeddingCollection,
        params: dict[str, ParameterSharding],
        env: ShardingEnv,
        device: torch.device | None = None,
        module_fqn: str | None = None,
    ) -> embedding.ShardedEmbeddingCollection:
        return sharded_sequences(
            module,
            params,
            env,
            self.fused_params,
            device,
            qcomm_codecs_registry=self.qcomm_codecs_registry,
            use_index_dedup=self._use_index_dedup,
            module_fqn=module_fqn,
        )


def get_default_sharders() -> list[ModuleSharder[Any]]:
    """TorchRec's default sharders, with rowfold's for the collections that it covers."""
    bags = EmbeddingBagCollectionSharder()
    processed = fp_embeddingbag.FeatureProcessedEmbeddingBagCollectionSharder(bags)
    own = {each.module_type: each for each in (bags, processed, EmbeddingCollectionSharder())}
    return [own.get(each.module_type, each) for each in sharding_plan.get_default_sharders()]
