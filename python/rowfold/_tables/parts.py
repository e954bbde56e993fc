"""A table's gradient as the lookups that made it, and the kernels that sum those."""

from collections.abc import Sequence

import torch
from torch import Tensor

from rowfold._native import table_calls
from rowfold._native.table_calls import Part, TableUpdate, UpdateOptions
from rowfold._native.torch_arrays import TORCH, TorchArrays

_ADDING = UpdateOptions()
_ADDING.learning_rate, _ADDING.ascends = 1, True


def update(updates: Sequence[TableUpdate]) -> None:
    """Makes them with one call for each device."""
    by_device: dict[TorchArrays, list[TableUpdate]] = {}
    for each in updates:
        arrays = TORCH.for_device_of(each.weights)
        if arrays is not TORCH and each.part.offsets is None:
            offsets = torch.arange(len(each.part.ids) + 1, device=each.weights.device)
            each = each._replace(part=each.part._replace(offsets=offsets))
        by_device.setdefault(arrays, []).append(each)
    for arrays, listed in by_device.items():
        table_calls.update_tables(arrays, listed)


def joined(parts: Sequence[Part]) -> Part:
    if len(parts) == 1:
        return parts[0]
    ids, grad = torch.cat([part.ids for part in parts]), torch.cat([part.grad for part in parts])
    is_mean = all(part.is_mean for part in parts)
    offsets = scales = None
    if any(part.offsets is not None for part in parts):
        lengths = torch.cat([_lengths(part) for part in parts])
        offsets = torch.nn.functional.pad(lengths.cumsum(0), (1, 0))
    if any(part.scales is not None or part.is_mean != is_mean for part in parts):
        is_mean, scales = False, torch.cat([factors(part) for part in parts])
    return Part(ids, offsets, is_mean, grad, scales)


def _lengths(part: Part) -> Tensor:
    lengths: Tensor = torch.ones_like(part.ids) if part.offsets is None else part.offsets.diff()
    return lengths


def for_each_id(part: Part, of_bags: Tensor) -> Tensor:
    if part.offsets is None:
        return of_bags
    return of_bags.repeat_interleave(_lengths(part), 0, output_size=len(part.ids))


def factors(part: Part) -> Tensor:
    """What multiplies each id's row."""
    scales: Tensor = part.grad.new_ones(len(part.ids)) if part.scales is None else part.scales
    return scales / for_each_id(part, _lengths(part)) if part.is_mean else scales


def adding(part: Part, rows: int, dtype: torch.dtype) -> TableUpdate:
    """The update whose `weights` will be the dense gradient."""
    arrays, shape = TORCH.for_device_of(part.grad), (rows, part.grad.shape[1])
    return TableUpdate(_ADDING, part, arrays.empty(shape, str(dtype)[len("torch.") :]).zero_())


def as_dense(part: Part, rows: int, dtype: torch.dtype) -> Tensor:
    step = adding(part, rows, dtype)
    if rows > 0:
        update([step])
    dense: Tensor = step.weights
    return dense


def as_distinct(part: Part, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Each id once, and the sum of its gradients."""
    if TORCH.for_device_of(part.ids) is TORCH:
        distinct, places = table_calls.number_distinct(TORCH, part.ids)
    else:
        distinct, places = torch.unique(part.ids.long(), return_inverse=True)
    return distinct, as_dense(part._replace(ids=places), len(distinct), dtype)


def of_rows(ids: Tensor, values: Tensor) -> Part:
    values = values if values.itemsize >= 4 else values.float()
    return Part(ids.contiguous(), None, False, TORCH.contiguous(values))
