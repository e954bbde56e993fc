"""Runs a message on lazy tensors, which note what is done to them and compute nothing.

The user's Python runs once in every call, so no attribute, global or branch is ever frozen. Only
the translations and the programs are cached. Where a lazy tensor meets something that has no
translation, it is computed and becomes an ordinary tensor, and the code goes on from there.
"""

import functools
import os
import sys
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, cast

import torch
from torch import Tensor

from rowfold._compiler import ir, program
from rowfold._compiler.call import Call
from rowfold._compiler.ir import EDGE, SOURCE, TARGET, UNIFORM, Level, Value
from rowfold._compiler.lowering import Argument
from rowfold._compiler.shaped import Shaped, same
from rowfold._native.torch_arrays import PLAIN
from rowfold._native.torch_compat import CAN_SWAP_TENSORS
from rowfold._torch.classes import turn_into

_LIBRARIES = (
    os.path.dirname(torch.__file__) + os.sep,
    os.path.dirname(os.path.dirname(__file__)) + os.sep,
)


class RestartError(BaseException):
    """The message cannot go on from here. No `except Exception` in it may catch this."""


class Record:
    """What a lazy tensor stands for. It has an `argument`, a way to `make` it, or both."""

    __slots__ = ("argument", "fill", "index", "level", "make", "parent", "real", "root", "rows")

    def __init__(
        self,
        argument: Argument | None,
        level: Level,
        rows: int,
        make: Callable[..., Any] | None = None,
        parent: "Record | None" = None,
    ) -> None:
        self.argument, self.level, self.rows = argument, level, rows
        self.make, self.parent = make, parent  # A view is made from its parent.
        self.root: Record | None = parent and (parent.root or parent)
        self.real: Tensor | None = None
        self.fill: float | None = None  # Of a tensor from `new_zeros` and its like.
        # Of integers: which end of the edges they are, if either, and the dimension of the edges.
        self.index: tuple[Level | None, int] | None = None


class Recording:
    def __init__(self, call: Call, kind: Any) -> None:
        self.call, self._kind = call, kind
        self.reason: str | None = None  # Why the rest of the message ran as stock.
        self.restart_reason: str | None = None
        self.on_giving_up: Callable[[str], None] | None = None  # It may raise, given the reason.
        self.programs: list[program.Program] = []
        self.streams = 0
        self.effects: list[Callable[[], None]] = []  # They run once their tensors are real.
        self.has_grad = torch.is_grad_enabled()
        self.has_forward_grad = torch._C._is_fwd_grad_enabled()
        self._given: list[Any] = []
        self._values: dict[tuple[Any, ...], Value] = {}
        self._lazy: list[weakref.ref[Any]] = []

    def input(self, x: Tensor, level: Level, axis: int | None, is_ids: bool = False) -> Shaped:
        dims = tuple([1 if i == axis else int(size) for i, size in enumerate(x.shape)])
        version = None if self.call.is_traced or x.is_inference() else x._version
        key = id(x), version, level, axis, is_ids
        if key not in self._values:
            width, needs_grad = torch.Size(dims).numel(), x.requires_grad and self.has_grad
            self._values[key] = ir.given(len(self._given), level, width, needs_grad)
            self._given.append((x, axis, is_ids, version))
        return Shaped(self._values[key], dims, axis)

    def number(self, number: float) -> Value:
        self._given.append(number)
        return ir.given(len(self._given) - 1, UNIFORM, 1)

    def lazy(self, record: Record, like: Any = None) -> Tensor:
        """`like` has the shape and the dtype of a record with no argument."""
        if record.argument is None:
            shape, dtype = like
        else:
            shape, dtype = record.argument.shaped.shape(record.rows), record.argument.dtype
        if dtype is torch.float64:
            self.call.dtype = dtype
        x: Any = Tensor._make_wrapper_subclass(
            self._kind, shape, dtype=dtype, device=self.call.device
        )
        x.record, x.recording = record, self
        self._lazy.append(weakref.ref(x))
        return cast(Tensor, x)

    def living(self) -> list[Any]:
        found = [x for ref in self._lazy if type(x := ref()) is self._kind]
        return [x for x in found if x.record.real is None]  # type: ignore[union-attr]

    def give_up(self, cause: str) -> None:
        self.reason = self.reason or f"{place_in_message()}: {cause}"
        if self.on_giving_up:
            self.on_giving_up(self.reason)
        self.finish()

    def finish(self) -> None:
        """Computes whatever anyone still holds: the result, and what the message has stored."""
        self.settle(self.living())
        effects, self.effects = self.effects, []
        for effect in effects:
            effect()

    def settle_nodes(self) -> None:
        self.settle([x for x in self.living() if x.record.level in (SOURCE, TARGET)])

    def settle(self, tensors: Sequence[Any]) -> None:
        """Turns lazy tensors into ordinary ones.

        One that is computed from another has to come from that very tensor, or hooks and
        `torch.autograd.grad` would not find it. So they are taken in waves.
        """
        known: dict[Value, Value] = {}
        with torch.set_grad_enabled(self.has_grad):
            while tensors:
                values = [_differentiable(x.record) for x in tensors]
                waiting, awaited = _dependencies(frozenset(filter(None, values)))
                pairs = list(zip(tensors, values, strict=True))
                tensors = [x for x, value in pairs if value in waiting]
                ready = [(x, x.record, value) for x, value in pairs if value not in waiting]
                roots = dict.fromkeys(record.root or record for _, record, _ in ready)
                self._compute([r for r in roots if r.make is None and r.real is None], known)
                self._become_real([x for x, _, _ in ready])
                for _, record, value in ready:
                    if value in awaited and same(record.rows, self.call.rows[record.level]):
                        axis = cast(Argument, record.argument).shaped.axis
                        known[value] = self.input(self.real(record), record.level, axis).value

    def _become_real(self, tensors: Sequence[Any]) -> None:
        reals, owned = [], set()
        for x in tensors:
            real, record = self.real(x.record), x.record
            is_plain = type(real) in PLAIN
            if self.call.is_traced or not (is_plain and CAN_SWAP_TENSORS):
                record.real = real  # It stays lazy in name, and passes each call on.
                continue
            with torch._C.DisableTorchFunctionSubclass():
                is_held = x._use_count() > 1
            if is_held:
                self.restart("torch has saved one of its tensors, as a checkpoint does")
            is_own = record.make is None and record not in owned
            owned.add(record)
            reals.append((x, real if is_own else real.view_as(real)))
        for x, real in reals:
            record = x.record
            record.real = turn_into(x, real, "record", "recording")

    def restart(self, cause: str) -> NoReturn:
        self.restart_reason = f"{place_in_message()}: {cause}"
        raise RestartError(self.restart_reason)

    def real(self, record: Record) -> Tensor:
        if record.real is not None:
            return record.real
        assert record.make is not None
        real: Tensor = record.make(*([self.real(record.parent)] if record.parent else []))
        if record.fill is not None:
            record.real = real
        return real

    def _compute(self, records: Sequence[Record], known: dict[Value, Value]) -> None:
        if not records:
            return
        call, arguments = self.call, [cast(Argument, record.argument) for record in records]
        roots = [
            ir.store(x.shaped.value) if record.level is EDGE else x.shaped.value
            for x, record in zip(arguments, records, strict=True)
        ]
        chosen = program.choose(_substituted(tuple(roots), tuple(known.items())), call)
        for value in chosen.schedule.inputs:
            item = self._given[value.attrs[0]]
            if isinstance(item, tuple) and item[3] is not None and item[0]._version != item[3]:
                self.restart("a tensor was changed after it was read")
        self.programs.append(chosen)
        for record, (like, dtype), x in zip(
            records, arguments, chosen.run(call, self._given), strict=True
        ):
            x = x if x.dtype is dtype else x.to(dtype)
            if like.axis is None:
                record.real = x.reshape(like.dims)
                continue
            if record.level is not EDGE and not same(x.shape[0], record.rows):
                x = x.expand(call.rows[record.level], -1)[: record.rows].contiguous()
            if like.axis or len(like.dims) != 2 or like.dims[0] != 1:
                x = x.unflatten(1, like.dims).movedim(0, like.axis).reshape(like.shape(record.rows))
            record.real = x.contiguous()


def _differentiable(record: Record) -> Value | None:
    if record.argument is None:
        return None
    value, dims, axis = record.argument.shaped
    is_whole = value.level is record.level and (axis is None or dims[axis] == 1)
    return value if value.needs_grad and value.op != "input" and is_whole else None


@functools.lru_cache(maxsize=1024)
def _dependencies(values: frozenset[Value]) -> tuple[set[Value], set[Value]]:
    """Those that are computed from one of the others, and those others."""
    earlier = {value: values.intersection(ir.walk(value.args)) for value in values}
    return {value for value in values if earlier[value]}, set().union(*earlier.values())


@functools.lru_cache(maxsize=1024)
def _substituted(roots: tuple[Value, ...], known: tuple[Any, ...]) -> tuple[Value, ...]:
    return ir.rewrite(roots, lambda value: value, dict(known))


def place_in_message() -> str:
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(_LIBRARIES):
        frame = frame.f_back
    return f"{os.path.basename(frame.f_code.co_filename)}, line {frame.f_lineno}"
