"""The `grad` of a table: a dense tensor to whoever asks, which holds only the rows that were read.

Clipping and loss scaling work on those rows. Any other operation makes it dense, for good.
"""

import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, distributed
from torch.utils._pytree import tree_map_only

from rowfold._native.table_calls import Part
from rowfold._native.torch_compat import HAS_SCOPES
from rowfold._native.torch_operators import untraced
from rowfold._tables import parts
from rowfold._torch.classes import forbid_access

aten = torch.ops.aten
# Parts are summed once there are this many, or a gradient that is never cleared would grow for
# ever. The first limit is for those that together are larger than their table.
_MOST_LARGE_PARTS, _MOST_PARTS = 4, 32
_lock = threading.RLock()


class Rows:
    """The values, which a gradient shares with its aliases."""

    __slots__ = ("count", "dense", "dtype", "parts", "summed")

    def __init__(self, listed: list[Part], count: int, dtype: torch.dtype) -> None:
        self.parts, self.count, self.dtype = listed, count, dtype
        self.summed: tuple[Tensor, Tensor] | None = None  # Distinct ids, in place of any parts.
        self.dense: Tensor | None = None  # In place of both.

    def as_part(self) -> Part:
        return parts.joined(self.parts) if self.summed is None else parts.of_rows(*self.summed)

    def add(self, part: Part) -> None:
        if self.summed is not None:
            self.parts, self.summed = [self.as_part()], None
        self.parts.append(part)
        if len(self.parts) > _MOST_LARGE_PARTS:
            size = sum(len(each.grad) for each in self.parts)
            if size > self.count or len(self.parts) > _MOST_PARTS:
                self.parts = [parts.of_rows(*parts.as_distinct(self.as_part(), part.grad.dtype))]

    def values(self) -> Tensor:
        """All that is not zero, to be read or changed in place."""
        with _lock, torch.inference_mode(False):
            if self.dense is None and self.summed is None:
                self.summed, self.parts = parts.as_distinct(self.as_part(), self.dtype), []
            if self.summed is None:
                return self.as_dense()
            values = self.summed[1]
            return values if len(values) else values.new_zeros(1, values.shape[1])

    def as_dense(self) -> Tensor:
        make_dense([self])
        assert self.dense is not None
        return self.dense

    def clear(self) -> None:
        if self.dense is not None:
            self.dense.zero_()
        else:
            part = self.as_part() if self.summed else self.parts[0]
            self.parts, self.summed = [parts.of_rows(part.ids[:0], part.grad[:0].clone())], None


def make_dense(gradients: Sequence[Rows]) -> None:
    with _lock, torch.inference_mode(False):
        waiting = [rows for rows in gradients if rows.dense is None]
        updates = [parts.adding(rows.as_part(), rows.count, rows.dtype) for rows in waiting]
        parts.update(updates)
        for rows, update in zip(waiting, updates, strict=True):
            rows.dense, rows.parts, rows.summed = update.weights, [], None


def _on_dense(name: str) -> Callable[..., Any]:
    """For a method that reads memory without passing through the dispatcher."""
    return untraced(lambda self, *args, **kwargs: getattr(_dense(self), name)(*args, **kwargs))


class RowGradient(Tensor):
    rows: Rows

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @classmethod
    @untraced
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs, first = kwargs or {}, args[0] if args else None
        if func is aten._foreach_zero_.default:
            for each in args[0]:
                each.zero_()
            return None
        if isinstance(first, cls) and (func is aten.detach.default or func is aten.alias.default):
            return _holding(first.rows, first)
        if isinstance(first, cls) and func is aten.zero_.default:
            first.rows.clear()
            return first
        keeps_zeros = _KEEPS_ZEROS.get(func)
        if isinstance(first, cls) and keeps_zeros and keeps_zeros(*args[1:], **kwargs):
            out = func(first.rows.values(), *args[1:], **kwargs)
            return first if func._schema.is_mutable else out
        if isinstance(first, list) and keeps_zeros and keeps_zeros(*args[1:], **kwargs):
            listed = [each.rows.values() if isinstance(each, cls) else each for each in first]
            return func(listed, *args[1:], **kwargs)
        args, kwargs = tree_map_only(cls, _dense, (args, kwargs))
        return func(*args, **kwargs)

    @property
    def data(self) -> Tensor:
        """It may be assigned to another tensor's `data`, which takes its memory without asking."""
        return _dense(self)

    @data.setter
    def data(self, value: Tensor) -> None:
        """`Module.to` assigns to this."""
        if not (isinstance(value, RowGradient) and value.rows is self.rows):
            dense = value.data
            vars(torch._C.TensorBase)["data"].__set__(self, dense)
            self.rows = Rows([], len(dense), dense.dtype)
            self.rows.dense = dense

    numpy, tolist, data_ptr = _on_dense("numpy"), _on_dense("tolist"), _on_dense("data_ptr")
    untyped_storage, __dlpack__ = _on_dense("untyped_storage"), _on_dense("__dlpack__")
    __deepcopy__, __reduce_ex__ = _on_dense("__deepcopy__"), _on_dense("__reduce_ex__")
    __repr__ = _on_dense("__repr__")  # type: ignore[assignment]


def _dense(gradient: RowGradient) -> Tensor:
    return gradient.rows.as_dense().detach()


def _is_number(x: Any) -> bool:
    return isinstance(x, (int, float)) or (type(x) is Tensor and x.numel() == 1)


def _is_whole_norm(ord: Any = 2, dim: Any = None, keepdim: bool = False, **_: Any) -> bool:
    return bool(ord > 0 and dim is None and not keepdim)


# Each operation that has no need of the zeros, with the other arguments for which that holds.
_KEEPS_ZEROS: dict[Any, Callable[..., bool]] = {
    aten.mul_.Tensor: _is_number,
    aten.div_.Tensor: _is_number,
    aten.clamp_.default: lambda min=None, max=None: (min or 0) <= 0 <= (max or 0),
    aten.linalg_vector_norm.default: _is_whole_norm,
    aten._amp_foreach_non_finite_check_and_unscale_.default: lambda *_: True,
    aten._foreach_mul_.Tensor: _is_number,
    aten._foreach_clamp_min_.Scalar: lambda least: least <= 0,
    aten._foreach_clamp_max_.Scalar: lambda most: most >= 0,
    aten._foreach_norm.Scalar: lambda ord=2, dtype=None: ord > 0,
}


def _holding(rows: Rows, like: Tensor) -> RowGradient:
    gradient: Any = Tensor._make_wrapper_subclass(
        RowGradient, like.shape, dtype=like.dtype, device=like.device
    )
    gradient.rows = rows
    # DistributedDataParallel asks for the address, though only to compare it.
    if HAS_SCOPES and not (distributed.is_available() and distributed.is_initialized()):
        forbid_access(gradient)
    return gradient  # type: ignore[no-any-return]


def deposit(weight: Tensor, part: Part) -> bool:
    """Adds `part` to `weight.grad`, unless that is dense already."""
    with _lock:
        held = weight.grad
        if held is None:
            weight.grad = _holding(Rows([part], weight.shape[0], weight.dtype), weight)
        elif type(held) is RowGradient and held.rows.dense is None:
            held.rows.add(part)
        else:
            return False
        return True
