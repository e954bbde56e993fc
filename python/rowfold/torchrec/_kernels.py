"""TorchRec's fused kernels on rowfold's module, and which groups of tables they can take.

A group is the shards on one rank that TorchRec looks up in one call: those with the same sharding,
precision, pooling and optimizer settings.
"""

import dataclasses
import warnings
from typing import Any

import torch
from torch import Tensor
from torchrec.distributed import batched_embedding_kernel as stock
from torchrec.distributed.embedding_types import EmbeddingComputeKernel, GroupedEmbeddingConfig
from torchrec.distributed.types import ShardingEnv, ShardingEnv2D, ShardingType
from torchrec.modules.embedding_configs import data_type_to_sparse_type
from torchrec.sparse.jagged_tensor import KeyedJaggedTensor

from rowfold._native.torch_arrays import missing_backend
from rowfold._tables.inputs import MAX_ROWS
from rowfold.embedding import (
    ComputeDevice,
    EmbeddingLocation,
    PoolingMode,
    SplitTableBatchedEmbeddingBagsCodegen,
)
from rowfold.embedding.optimizer import corrects_bias
from rowfold.torchrec._steps import keep_in_checkpoints

DENSE = "TorchRec trains it as a dense parameter"


def obstacle(
    group: GroupedEmbeddingConfig, device: torch.device | None, env: ShardingEnv
) -> str | None:
    """Why the group has to stay on FBGEMM; None if it need not. Bad options raise."""
    if group.compute_kernel == EmbeddingComputeKernel.DENSE:
        return DENSE
    if isinstance(env, ShardingEnv2D):
        return "2D parallelism synchronises only FBGEMM's tables"
    if device is not None and device.type != "meta" and (reason := missing_backend(device.type)):
        return reason
    for table in group.embedding_tables:
        if table.compute_kernel != EmbeddingComputeKernel.FUSED:
            return f"{table.name}'s compute kernel {table.compute_kernel.value} is not implemented"
        for option in ("stash_weights", "enable_embedding_update", "use_virtual_table"):
            if getattr(table, option):
                return f"{table.name}'s {option} is not implemented"
    if sum(max(table.local_rows, 1) for table in group.embedding_tables) > MAX_ROWS:
        return f"the tables that share its kernel have over {MAX_ROWS} rows"
    if (group.fused_params or {}).get("preallocated_host_buffers") is not None:
        return "preallocated_host_buffers is not implemented for sharded tables"
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # The rank that holds the group will warn.
            _build(group, PoolingMode.SUM, torch.device("meta"))
    except NotImplementedError as refusal:
        return str(refusal)
    return None


def _build(
    group: GroupedEmbeddingConfig, pooling: Any, device: torch.device | None
) -> SplitTableBatchedEmbeddingBagsCodegen:
    # TorchRec takes its streaming settings out of the options as it reads them.
    group = dataclasses.replace(group, fused_params=dict(group.fused_params or {}))
    streams, _ = stock._populate_res_params(group)
    place = EmbeddingLocation.HOST, ComputeDevice.CPU
    if device is not None and device.type == "cuda":
        place = EmbeddingLocation.DEVICE, ComputeDevice.CUDA
    tables = group.embedding_tables
    # Seeding stochastic rounding draws a number, which would give other first weights than FBGEMM.
    with torch.random.fork_rng(devices=[]):
        return SplitTableBatchedEmbeddingBagsCodegen(
            [(table.local_rows, table.local_cols, *place) for table in tables],
            [i for i, table in enumerate(tables) for _ in range(table.num_features())],
            pooling_mode=pooling,
            weights_precision=data_type_to_sparse_type(group.data_type),
            device=device,
            table_names=[table.name for table in tables],
            **group.fused_params | {"enable_raw_embedding_streaming": streams},
        )


def _attach(kernel: Any, pooling: Any, device: torch.device | None) -> None:
    """What the fused kernels' own constructors do, which can build only FBGEMM's module."""
    group = kernel.config
    if (group.fused_params or {}).get("momentum"):
        warnings.warn(
            "momentum has no effect on fused tables: as in FBGEMM, it belongs to LARS_SGD alone",
            stacklevel=2,
        )
    kernel._emb_module = _build(group, pooling, device)
    kernel._optim = stock.EmbeddingFusedOptimizer(group, kernel._emb_module, kernel._pg)
    if corrects_bias(kernel._emb_module.fused_optimizer.kind):
        keep_in_checkpoints()
    kernel.init_parameters()


class BagKernel(stock.BatchedFusedEmbeddingBag):
    def __init__(
        self,
        group: GroupedEmbeddingConfig,
        pg: Any,
        device: torch.device | None,
        sharding_type: ShardingType | None,
    ) -> None:
        stock.BaseBatchedEmbeddingBag.__init__(self, group, pg, device, sharding_type)
        _attach(self, self._pooling, device)

    def forward(self, features: KeyedJaggedTensor) -> Tensor:
        # TorchRec's own method passes variable batch sizes only to FBGEMM's classes.
        varies, weights = features.variable_stride_per_key(), features.weights_or_none()
        out: Tensor = self._emb_module(
            features.values().to(self._embedding_table_index_type),
            features.offsets().to(self._embedding_table_offset_type),
            weights if weights is not None and weights.is_floating_point() else None,
            batch_size_per_feature_per_rank=features.stride_per_key_per_rank() if varies else None,
        )
        return out


class SequenceKernel(stock.BatchedFusedEmbedding):
    def __init__(self, group: GroupedEmbeddingConfig, pg: Any, device: torch.device | None) -> None:
        stock.BaseBatchedEmbedding.__init__(self, group, pg, device)
        _attach(self, PoolingMode.NONE, device)
