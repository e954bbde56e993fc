"""Checks on what a caller passes to `forward`, and the native batch made from it."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from rowfold._native import table_calls
from rowfold._native.arrays import FLOATS, INTEGERS
from rowfold._native.table_calls import (
    MAX_TABLE_DIM,
    MAX_TABLE_ROWS,
    Batch,
)
from rowfold._native.torch_arrays import TORCH
from rowfold._torch.library import accumulator_dtype

MAX_ROWS = MAX_TABLE_ROWS


class BadIdError(IndexError, RuntimeError):
    """Also a RuntimeError, which is what callers of FBGEMM and of torch's EmbeddingBag catch."""


class BadBagsError(ValueError, RuntimeError):
    """The same for offsets and batch sizes."""


def check_limits(name: str, tables: Sequence[tuple[int, int]]) -> None:
    """Raise for tables that no kernel could serve, before any memory is spent on them."""
    if (rows := sum(rows for rows, _ in tables)) > MAX_ROWS:
        raise ValueError(f"{name} must have at most {MAX_ROWS} rows in all, got {rows}")
    if (dim := max(dim for _, dim in tables)) > MAX_TABLE_DIM:
        raise ValueError(f"{name} must have a dim of at most {MAX_TABLE_DIM}, got {dim}")


def check_tensor(name: str, tensor: object, dtypes: Sequence[str], weights: Tensor) -> Tensor:
    """`tensor`, if it has one of `dtypes` and is on the device of `weights`."""
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name} must be a torch tensor, got {type(tensor).__name__}")
    if tensor.device != weights.device:
        raise RuntimeError(
            f"{name} must be on {weights.device} like the weights, got {tensor.device}"
        )
    TORCH.check(name, tensor)
    if TORCH.dtype(tensor) not in dtypes:
        raise TypeError(f"{name} must be {' or '.join(dtypes)}, got {TORCH.dtype(tensor)}")
    return tensor


def as_jagged(tensor: object) -> Any:
    """`tensor`, if it is a nested one with offsets; otherwise None."""
    return tensor if isinstance(tensor, Tensor) and tensor.layout == torch.jagged else None


def check_vector(name: str, tensor: object, weights: Tensor) -> Tensor:
    """`check_tensor` for ids or offsets that must have one dimension."""
    vector = check_tensor(name, tensor, INTEGERS, weights)
    if vector.dim() != 1:
        raise ValueError(f"{name} must have one dimension, got shape {list(vector.shape)}")
    return vector


def flat_sample_weights(tensor: object, ids: Tensor, weights: Tensor) -> Tensor | None:
    """One weight for each id, in the dtype in which the kernels take them."""
    if tensor is None:
        return None
    given = check_tensor("per_sample_weights", tensor, FLOATS, weights)
    if given.shape != ids.shape:
        raise ValueError(
            f"per_sample_weights must have the ids' shape {list(ids.shape)}, "
            f"got shape {list(given.shape)}"
        )
    return given.to(accumulator_dtype(weights)).flatten()


def prepare(
    name: str,
    tables: Sequence[tuple[int, int]],
    feature_tables: Sequence[int],
    pooling: str,
    ids: Tensor,
    offsets: Tensor,
    batch_sizes: Sequence[Sequence[int]] = (),
    repairs: bool = False,
    num_repaired: Tensor | None = None,
) -> Batch:
    """A snapshot of the ids, which the caller knows as `name`. Unless it `repairs`, it raises."""
    arrays = TORCH.for_device_of(ids)
    try:
        return table_calls.prepare(
            arrays,
            tables,
            feature_tables,
            pooling,
            ids,
            offsets,
            batch_sizes,
            repairs,
            num_repaired,
        )
    except IndexError as error:
        raise BadIdError(f"{name}: {error}") from None
    except ValueError as error:
        raise BadBagsError(str(error)) from None


def even_offsets(bags: int, length: int, like: Tensor) -> Tensor:
    """The `bags + 1` offsets of bags of one length."""
    if length == 0:
        return torch.zeros(bags + 1, dtype=torch.int64, device=like.device)
    return torch.arange(0, bags * length + 1, length, device=like.device)


def prepare_one(
    weight: Tensor, ids: Tensor, offsets: Tensor | None = None, pooling: str = "none"
) -> Batch:
    """For the flat input of one of torch's modules."""
    bounds = even_offsets(1, len(ids), ids) if offsets is None else offsets
    rows, dim = weight.shape
    return prepare("input", [(rows, dim)], [0], pooling, ids, bounds)


def flat_bags(
    weight: Tensor, input: Tensor, offsets: Tensor | None, scales: Tensor | None, closed: bool
) -> tuple[Tensor, Tensor, Tensor | None]:
    """Each form of `EmbeddingBag`'s input as flat ids, offsets with the last, and flat weights."""
    if (nested := as_jagged(input)) is not None:
        if offsets is not None or as_jagged(scales) is not scales:
            raise ValueError("a nested input takes no offsets, and nested per_sample_weights")
        if nested.dim() != 2 or not nested.is_contiguous():
            raise ValueError("a nested input must have two dimensions and no gaps")
        input, offsets, closed = nested.values(), nested.offsets(), True
        scales = None if scales is None else scales.values()
    ids = check_tensor("input", input, INTEGERS, weight)
    scales = flat_sample_weights(scales, ids, weight)
    if ids.dim() not in (1, 2):
        raise ValueError(f"input must have one or two dimensions, got shape {list(ids.shape)}")
    if (offsets is None) != (ids.dim() == 2):
        needs = "needs offsets" if offsets is None else "takes no offsets"
        raise ValueError(f"an input of shape {list(ids.shape)} {needs}")
    if offsets is None:
        return ids.flatten(), even_offsets(len(ids), ids.shape[1], ids), scales
    offsets = check_vector("offsets", offsets, weight)
    if closed and len(offsets) == 0:
        raise ValueError("offsets must not be empty with include_last_offset")
    if not closed and offsets.shape[0] > 0:
        return ids, torch.constant_pad_nd(offsets, (0, 1), ids.shape[0]), scales
    offsets = offsets if closed else offsets.new_zeros(1)
    if 0 <= (end := int(offsets[-1])) < len(ids):  # Ids after the last bag are not looked up.
        ids, scales = ids[:end], None if scales is None else scales[:end]
    return ids, offsets, scales


def without(
    padding: int, ids: Tensor, offsets: Tensor, scales: Tensor | None
) -> tuple[Tensor, Tensor, Tensor | None]:
    kept = (ids != padding).nonzero().flatten()
    return ids[kept], torch.searchsorted(kept, offsets), None if scales is None else scales[kept]
