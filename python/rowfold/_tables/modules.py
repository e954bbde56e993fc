"""The `forward` of torch's two modules on these lookups. Each returns None to leave it to torch."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from rowfold._native.arrays import FLOATS
from rowfold._native.table_calls import MAX_TABLE_DIM, MAX_TABLE_ROWS
from rowfold._native.torch_arrays import DTYPES, PLAIN, TORCH, missing_backend
from rowfold._native.torch_operators import is_transformed, needs_grad
from rowfold._tables import inputs, lookups
from rowfold._torch.library import in_forward_mode

_FLOATS = frozenset(DTYPES[name] for name in FLOATS)


def _takes(table: Any, weight: Any, ids: Tensor) -> bool:
    if type(weight) not in PLAIN or not needs_grad(weight):
        return False
    if type(ids) is not Tensor or table.scale_grad_by_freq:
        return False
    if is_transformed() or in_forward_mode() or ids.is_nested or weight.dtype not in _FLOATS:
        return False
    shape = weight.shape
    fits = len(shape) == 2 and 0 < shape[0] <= MAX_TABLE_ROWS and 0 < shape[1] <= MAX_TABLE_DIM
    if not fits or (not weight.is_cpu and missing_backend(weight.device.type)):
        return False
    # A CUDA graph has to refill the same gradient at each replay, and Python is not there for that.
    return not TORCH.for_device_of(weight).is_capturing()


def renorm(table: Any, ids: Tensor) -> None:
    if table.max_norm is not None and ids.numel() > 0:
        weight = table.weight.detach()
        torch.embedding_renorm_(weight, ids.contiguous(), table.max_norm, table.norm_type)


def read_bags(
    table: Any, input: Tensor, offsets: Tensor | None, scales: Tensor | None, prepares: bool = True
) -> tuple[Any, tuple[Tensor, Tensor, Tensor | None]]:
    """Applies `max_norm`. Returns a batch, and its ids, offsets and weights, without padding.

    Unless it `prepares`, there is no batch, and the values are not checked.
    """
    weight, pooling = table.weight, "mean" if table.mode == "mean" else "sum"
    bags = inputs.flat_bags(weight, input, offsets, scales, table.include_last_offset)
    batch = inputs.prepare_one(weight, *bags[:2], pooling) if prepares else None
    renorm(table, bags[0])
    if table.padding_idx is not None:
        bags = inputs.without(table.padding_idx % len(weight), *bags)
        batch = inputs.prepare_one(weight, *bags[:2], pooling) if prepares else None
    return batch, bags


def _embedding(table: Any, input: Tensor) -> Tensor | None:
    weight, padding = table._parameters.get("weight"), table.padding_idx  # None if it is computed.
    if not _takes(table, weight, input):
        return None
    renorm(table, input)
    return lookups.look_up(weight, input, padding and padding % len(weight), table.sparse)


def _embedding_bag(
    table: Any,
    input: Tensor,
    offsets: Tensor | None = None,
    per_sample_weights: Tensor | None = None,
) -> Tensor | None:
    weight, scales = table._parameters.get("weight"), per_sample_weights
    if not _takes(table, weight, input):
        return None
    if table.mode not in ("sum", "mean") or not (offsets is None or type(offsets) is Tensor):
        return None
    if scales is not None:  # A half type's would be widened, which torch's lookup does not take.
        is_usual = table.mode == "sum" and type(scales) in PLAIN and scales.dtype == weight.dtype
        if not is_usual or weight.itemsize < 4:
            return None
    batch, bags = read_bags(table, input, offsets, scales, prepares=False)
    return lookups.pool(weight, batch, bags, table.mode == "mean", table.sparse)


_FORWARDS: dict[Any, Callable[..., Tensor | None]] = {
    torch.nn.Embedding.forward: _embedding,
    torch.nn.EmbeddingBag.forward: _embedding_bag,
}


def forward_for(cls: Any) -> Callable[..., Tensor | None] | None:
    """None for a subclass that has its own, or that may compute its `weight`."""
    getters = ("__getattr__", "__getattribute__")
    is_plain = all(getattr(cls, name) is getattr(torch.nn.Module, name) for name in getters)
    return _FORWARDS.get(cls.forward) if is_plain and not hasattr(cls, "weight") else None
