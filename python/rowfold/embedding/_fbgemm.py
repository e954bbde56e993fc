"""Reading FBGEMM's checkpoints and arguments. Each is honoured, cannot matter, or is refused."""

import operator
import os
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from rowfold._tables.inputs import check_limits
from rowfold.embedding._checkpoint import check_dense, listed
from rowfold.embedding.enums import (
    BoundsCheckMode,
    ComputeDevice,
    EmbeddingLocation,
    SparseType,
    member_of,
)

Spec = tuple[int, int, EmbeddingLocation, ComputeDevice]

_MODE_VARIABLE = "FBGEMM_TBE_BOUNDS_CHECK_MODE"
# These only tune a feature that is refused when it is switched on, or are hints about speed.
_WITHOUT_EFFECT = {
    "ar_alpha",
    "cache_algorithm",
    "cache_load_factor",
    "cache_precision",
    "cache_reserved_memory",
    "cache_sets",
    "ema_beta",
    "embedding_shard_info",
    "embedding_table_index_type",
    "embedding_table_offset_type",
    "enforce_hbm",
    "eta",
    "min_shrinkage",
    "momentum",
    "res_params",
    "use_experimental_tbe",
    "uvm_host_mapped",
}
# These are accepted while they are None or False.
_NOT_IMPLEMENTED = {
    "counter_based_regularization",
    "cowclip_regularization",
    "emainplace_mode",
    "enable_raw_embedding_streaming",
    "ensemble_mode",
    "gather_uvm_cache_stats",
    "global_weight_decay",
    "is_qr_tbe",
    "multipass_prefetch_config",
    "prefetch_pipeline",
    "stats_reporter_config",
    "tbe_input_multiplexer_config",
    "uvm_non_rowwise_momentum",
}
# These are bundles of switches, accepted while all are off but those of write-back.
_BUNDLES = {"extra_optimizer_config", "record_cache_metrics"}
_WRITEBACK = {"precompute_writeback", "use_writeback_bwd_prehook", "writeback_first_feature_only"}
# A checkpoint has each of these arrays once for each place, and empty where no table lives.
ARRAYS = {"weights": "weights", "momentum1": "first_state", "momentum2": "second_state"}
PLACES = ("host", "dev", "uvm")


class BadBufferError(ValueError, AssertionError):
    """Also an AssertionError, which is what callers of FBGEMM catch."""


def check_other(options: Mapping[str, Any]) -> None:
    """The keyword arguments that the module has no use for."""
    for name, value in options.items():
        if name in _NOT_IMPLEMENTED:
            refuse({name: value})
        elif name in _BUNDLES:
            if value is not None:
                switches = value._asdict() if isinstance(value, tuple) else vars(value)  # type: ignore[attr-defined]
                others = sorted(switches.keys() - _WRITEBACK)
                refuse({f"{name}.{switch}": switches[switch] for switch in others})
        elif name == "optimizer_state_dtypes":
            for dtype in (value or {}).values():
                member_of(SparseType, name, dtype, SparseType.FP32)
        elif name not in _WITHOUT_EFFECT:
            raise TypeError(f"SplitTableBatchedEmbeddingBagsCodegen has no argument {name!r}")


def refuse(options: Mapping[str, object]) -> None:
    for name, value in options.items():
        if value is not None and value is not False:
            raise NotImplementedError(f"{name} is not implemented")


def read_specs(embedding_specs: Sequence[Sequence[Any]]) -> list[Spec]:
    specs = [_read_spec(f"embedding_specs[{i}]", spec) for i, spec in enumerate(embedding_specs)]
    if not specs:
        raise ValueError("embedding_specs must have at least one table, got none")
    if len({spec[3] for spec in specs}) > 1:
        raise ValueError("embedding_specs must name one ComputeDevice, got both CPU and CUDA")
    check_limits("embedding_specs", [spec[:2] for spec in specs])
    return specs


def _read_spec(name: str, spec: Sequence[Any]) -> Spec:
    if len(spec) != 4:
        raise ValueError(f"{name} must be (rows, dim, location, compute device), got {spec}")
    rows, dim = operator.index(spec[0]), operator.index(spec[1])
    if rows < 0 or dim < 1:
        raise ValueError(f"{name} must have positive sizes, or no rows, got {rows} rows of {dim}")
    host, device = EmbeddingLocation.HOST, EmbeddingLocation.DEVICE
    location = member_of(EmbeddingLocation, name, spec[2], host, device)
    compute = member_of(ComputeDevice, name, spec[3], ComputeDevice.CPU, ComputeDevice.CUDA)
    if (location == host) != (compute == ComputeDevice.CPU):
        raise ValueError(
            f"{name} must pair HOST with CPU or DEVICE with CUDA, "
            f"got {location.name} with {compute.name}"
        )
    return rows, dim, location, compute


def read_feature_map(feature_table_map: Sequence[int] | None, tables: int) -> list[int]:
    features = range(tables) if feature_table_map is None else feature_table_map
    result = [operator.index(table) for table in features]
    if set(result) != set(range(tables)):
        raise ValueError(
            f"feature_table_map must name every table from 0 to {tables - 1} and no other, "
            f"got {result}"
        )
    return result


def read_device(device: Any, compute: ComputeDevice) -> torch.device:
    kind = compute.name.lower()
    if device is None:
        device = "meta" if torch.get_default_device().type == "meta" else kind
    result = torch.device(device)
    if result.type not in (kind, "meta"):
        raise ValueError(f"device must be {kind} as embedding_specs says, or meta, got {result}")
    return result


def read_host_buffers(
    given: Mapping[str, Tensor], needed: Mapping[str, tuple[int, torch.dtype]], device: torch.device
) -> dict[str, Tensor]:
    """`preallocated_host_buffers` under rowfold's names. `needed` has each size and dtype."""
    for name, array in given.items():
        if name not in needed:
            raise BadBufferError(
                f"preallocated_host_buffers may hold only {', '.join(needed)}, got {name!r}"
            )
        check_dense(f"preallocated_host_buffers[{name!r}]", array)
        size, dtype = needed[name]
        fits = (array.shape, array.dtype, array.device.type) == ((size,), dtype, device.type)
        if not (fits and array.is_contiguous()):
            raise BadBufferError(
                f"preallocated_host_buffers[{name!r}] must be contiguous, of shape {[size]} and "
                f"{dtype} on {device}, got shape {list(array.shape)}, strides "
                f"{list(array.stride())} and {array.dtype} on {array.device}"
            )
    return {ARRAYS[name]: array.detach() for name, array in given.items()}


def read_bounds_check_mode(mode: object) -> BoundsCheckMode:
    """FATAL, WARNING, IGNORE or NONE. The environment overrides the argument."""
    result = member_of(BoundsCheckMode, "bounds_check_mode", mode)
    if (override := os.environ.get(_MODE_VARIABLE)) is not None:
        modes = {str(member.value): member for member in BoundsCheckMode}
        if override.strip() not in modes:
            raise ValueError(f"{_MODE_VARIABLE} must be from 0 to 6, got {override!r}")
        result = modes[override.strip()]
    return BoundsCheckMode[result.name.removeprefix("V2_")]


def read_checkpoint(
    saved: Mapping[str, Tensor], layout: Mapping[str, list[int]]
) -> dict[str, Tensor]:
    """The arrays and the step count of FBGEMM's `state_dict`, under rowfold's names."""
    for name, value in saved.items():
        if name in layout or name.rpartition("_")[2] in PLACES:
            check_dense(name, value)
    for name, expected in layout.items():
        if (found := listed(saved[name]) if name in saved else None) != expected:
            raise ValueError(f"its {name} are {found}, and this module's are {expected}")
    # Only the optimizers that count steps save `iter`.
    entries = {"fused_step": saved.get("iter", torch.zeros(1, dtype=torch.int64, device="cpu"))}
    for array in (*ARRAYS, "prev_iter", "row_counter"):
        parts = [saved[name] for place in PLACES if (name := f"{array}_{place}") in saved]
        if parts := [part for part in parts if part.numel()]:
            if array not in ARRAYS:
                raise ValueError(f"its {array} belongs to an option that is not implemented")
            entries[ARRAYS[array]] = parts[0]
    return entries
