"""The lazy tensor, and what it does with each torch function that it is passed to."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils._pytree import tree_map_only

from rowfold._compiler import indexing, ir, shaped
from rowfold._compiler.ir import EDGE, SOURCE, TARGET, UNIFORM, Level
from rowfold._compiler.lowering import Argument, Lowered, Nested, Number, lower
from rowfold._compiler.matching import SOFTMAX_EPSILON
from rowfold._compiler.recording import Record, Recording
from rowfold._compiler.shaped import LACKING, UnsupportedError, holds, same
from rowfold._native.torch_compat import autocast_dtype

_PROPERTIES = "shape ndim dtype device layout is_cpu is_cuda is_meta is_mps is_sparse is_nested"
QUERIES = frozenset(
    [getattr(Tensor, name).__get__ for name in _PROPERTIES.split()]
    + [Tensor.size, Tensor.dim, Tensor.ndimension, Tensor.__len__, Tensor.element_size]
    + [
        getattr(owner, name)
        for owner in (torch, Tensor)
        for name in ("numel", "is_floating_point", "is_complex")
    ]
)
_CAUSES = {
    "__bool__": "it branches on the values of a tensor",
    **dict.fromkeys(
        ("item", "tolist", "numpy", "__float__", "__int__"), "it reads a tensor's values"
    ),
    **dict.fromkeys(("__repr__", "__format__"), "it prints a tensor"),
}
# These choose a dimension, a cheaper formula or a kernel, and so are part of the program.
_FIXED_NUMBERS = frozenset((*range(-4, 5), 0.5, -0.5, math.inf, -math.inf, SOFTMAX_EPSILON))
_USUAL_SLOPES = _FIXED_NUMBERS | {0.01, 0.1, 0.2}
_FILLS = {Tensor.new_zeros: 0, Tensor.new_ones: 1}
# These read only the dtype, the device or the shape of that argument.
_LIKE_FIRST = frozenset((Tensor.new_tensor, Tensor.new_full, Tensor.new_empty, *_FILLS))
_LIKE_SECOND = frozenset(
    (Tensor.type_as, Tensor.to, Tensor.expand_as, Tensor.view_as, Tensor.reshape_as)
)
# Unless they are given a dimension, these look for one of this size.
_SOUGHT_SIZES = {"squeeze": 1, "cross": 3}
# Where these have nothing to do, they return their argument itself.
_MAYBE_IDLE = frozenset(("dropout", "contiguous", "to", "float", "double", "type_as"))
_RESHAPES: dict[Any, Callable[..., shaped.Shaped]] = {
    **dict.fromkeys((Tensor.view, Tensor.reshape, torch.reshape), shaped.reshape),
    **dict.fromkeys((Tensor.view_as, Tensor.reshape_as), shaped.reshape),
    **dict.fromkeys((Tensor.expand, Tensor.expand_as, torch.broadcast_to), shaped.expand),
}


class Lazy(Tensor):
    record: Record
    recording: Recording

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in QUERIES:
            with torch._C.DisableTorchFunctionSubclass():
                return func(*args, **(kwargs or {}))
        kwargs = kwargs or {}
        tensors = [x for x in _flat([*args, *kwargs.values()]) if type(x) is Lazy]
        lazy = [x for x in tensors if x.record.real is None]
        if not lazy:
            return _for_real(func, args, kwargs)
        recording = lazy[0].recording
        if (
            recording.has_forward_grad
            and recording.has_grad
            and not torch._C._is_fwd_grad_enabled()
        ):
            recording.restart("it calls a torch.autograd.Function")
        if not recording.call.is_traced and torch._C._are_functorch_transforms_active():
            recording.restart("it uses a torch.func transform")
        try:
            if any(x.recording is not recording for x in lazy):
                raise UnsupportedError("is within another message")
            if torch.is_grad_enabled() and not recording.has_grad:
                raise UnsupportedError("has gradients turned on")
            if len(lazy) < len(tensors):
                args, kwargs = tree_map_only(Lazy, _settled, (args, kwargs))
            return _record(recording, func, args, kwargs, lazy)
        except UnsupportedError as error:
            _step_aside(func, str(error), lazy)
        return func(*args, **kwargs)

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        for x in _flat([*args, *(kwargs or {}).values()]):
            if type(x) is Lazy and x.record.real is None:
                x.recording.restart("it calls code that is not Python's")
        return _for_real(func, args, kwargs or {})


def _flat(args: Sequence[Any]) -> Iterator[Any]:
    for arg in args:
        if isinstance(arg, (list, tuple)):
            yield from _flat(arg)
        else:
            yield arg


def _settled(x: Lazy) -> Tensor:
    return x if x.record.real is None else x.record.real


def _for_real(func: Any, args: Any, kwargs: Any) -> Any:
    args, kwargs = tree_map_only(Lazy, lambda x: x.recording.real(x.record), (args, kwargs))
    return func(*args, **kwargs)


def _step_aside(func: Any, complaint: str, lazy: Sequence[Lazy]) -> None:
    """Makes some of the tensors real, and as few as will do. The call is then tried again."""
    recording = lazy[0].recording
    if blank := [x for x in lazy if x.record.fill is not None]:
        recording.settle(blank)
    elif any(x.record.level in (SOURCE, TARGET) for x in lazy):
        recording.settle_nodes()
    else:
        name = getattr(func, "__name__", "")
        name = func.__self__.__name__ if name in ("__get__", "__set__") else name
        recording.give_up(_CAUSES.get(name) or f"{name.strip('_')} {complaint}")


def _record(recording: Recording, func: Any, args: Any, kwargs: Any, lazy: Sequence[Lazy]) -> Any:
    special = indexing.HANDLERS.get(func)
    if special and (out := special(recording, func, *args, **kwargs)) is not NotImplemented:
        return out
    first = indexing.record_of(args[0]) if args else None
    if func in _FILLS and first and not kwargs.keys() - {"size", "dtype"}:
        size = _sizes([*args[1:], kwargs.get("size", ())])
        return _blank(recording, size, kwargs.get("dtype") or args[0].dtype, _FILLS[func])
    if func in _LIKE_FIRST and first and len(lazy) == 1:
        return func(_empty_like(args[0]), *args[1:], **kwargs)
    if func in _LIKE_SECOND and len(args) == 2 and type(args[1]) is Lazy:
        if func in (Tensor.type_as, Tensor.to):
            return args[0].to(args[1].device, args[1].dtype, **kwargs)
        if not first:
            return func(args[0], _empty_like(args[1]))
    if all(x.record.index for x in lazy) or (first and first.index and func in _RESHAPES):
        return indexing.on_integers(recording, func, args, kwargs)
    if first and first.fill == 0 and func in (Tensor.add_, Tensor.__iadd__) and len(args) == 2:
        term = args[1]
        fits = len(lazy) == 2 and (term.shape, term.dtype) == (args[0].shape, args[0].dtype)
        if fits and term.record.argument and not kwargs:
            args[0].record = term.clone().record
            return args[0]
    if any(x.record.fill is not None for x in lazy):
        raise UnsupportedError(LACKING)
    if func in _RESHAPES and first:
        return _reshaped(recording, func, first, [*args[1:], *kwargs.values()])
    if func == Tensor.requires_grad.__get__:  # type: ignore[attr-defined]
        return args[0].record.argument.shaped.value.needs_grad
    if func is F.batch_norm:
        return _batch_norm(recording, *args, **kwargs)
    return _lowered(recording, func, args, kwargs, [x for x in lazy if not x.record.index])


def _sizes(args: Sequence[Any]) -> Sequence[int]:
    sizes = args[0].shape if args and isinstance(args[0], Tensor) else list(_flat(args))
    if not all(isinstance(size, (int, torch.SymInt)) for size in sizes):
        raise UnsupportedError(LACKING)
    return sizes


def _blank(recording: Recording, size: Sequence[int], dtype: torch.dtype, fill: int) -> Tensor:
    """It is lazy so that a scatter into it can be."""
    device = recording.call.device
    record = Record(None, UNIFORM, 1, lambda: torch.full(size, fill, dtype=dtype, device=device))
    record.fill = fill
    return recording.lazy(record, (size, dtype))


def _reshaped(recording: Recording, func: Any, parent: Record, args: Sequence[Any]) -> Tensor:
    """These take the number of rows as an argument, which a stand-in's would not match."""
    assert parent.argument is not None
    sizes, change = _sizes(args), _RESHAPES[func]
    if parent.level is UNIFORM:
        raise UnsupportedError(LACKING)
    like = change(parent.argument.shaped, sizes, parent.rows).in_grad_mode()
    make = _replay(Tensor.expand if change is shaped.expand else Tensor.reshape, [sizes], {}, None)
    argument = Argument(like, parent.argument.dtype)
    return recording.lazy(Record(argument, parent.level, parent.rows, make, parent))


def _batch_norm(
    recording: Recording,
    input: Any,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    argument = input.record.argument if type(input) is Lazy else None
    like = argument.shaped if argument else None
    if like is None or input.record.level is not EDGE or len(like.dims) < 2 or like.axis == 1:
        raise UnsupportedError(LACKING)
    count = input.numel() // like.dims[1]
    if holds(count <= 1) if training else running_mean is None:
        raise UnsupportedError("has too few edges")
    wide = input if input.dtype.itemsize > 2 else input.float()
    mean, variance, dims = running_mean, running_var, [0, *range(2, len(like.dims))]
    if training:
        mean, variance = wide.mean(dims), wide.var(dims, correction=0)
    if training and running_mean is not None:
        batch_mean, batch_variance = mean.detach(), variance.detach()

        def update() -> None:
            # Torch's kernel counts no new version, and its saved tensors stay valid.
            unbiased = batch_variance * count / (count - 1)
            for running, batch in ((running_mean, batch_mean), (running_var, unbiased)):
                running = running if recording.call.is_traced else running.data
                running.copy_(running + momentum * (batch - running))

        recording.effects.append(update)
    out: Tensor = _lowered(
        recording, _normalized, (input, mean, variance, weight, bias, eps), {}, [input]
    )
    return out


def _normalized(
    x: Tensor, mean: Tensor, variance: Tensor, weight: Any, bias: Any, eps: float
) -> Tensor:
    def by_channel(values: Tensor) -> Tensor:
        return values.view(-1, *[1] * (x.dim() - 2))

    scale = torch.rsqrt(variance + eps)
    out = (x - by_channel(mean)) * by_channel(scale if weight is None else scale * weight)
    return (out if bias is None else out + by_channel(bias)).to(x.dtype)


def _lowered(recording: Recording, func: Any, args: Any, kwargs: Any, lazy: Sequence[Lazy]) -> Any:
    module = getattr(func, "__module__", None) or "torch"
    levels = {x.record.level for x in lazy} - {UNIFORM} or {UNIFORM}
    if len(levels) > 1 or module.partition(".")[0] not in ("torch", "rowfold", "_operator"):
        raise UnsupportedError(LACKING)
    level = levels.pop()
    rows = next(x.record.rows for x in lazy if x.record.level is level)
    if same(rows, _SOUGHT_SIZES.get(getattr(func, "__name__", ""), -1)):
        raise UnsupportedError("may take the edges for another dimension")
    lowered, reading = _translation(recording, func, args, kwargs, level, rows)
    if level in (SOURCE, TARGET) and (
        lowered.streams > recording.streams or not _keeps_rows(lowered)
    ):
        raise UnsupportedError(LACKING)
    recording.streams = lowered.streams

    outputs, first = [], indexing.record_of(args[0]) if args else None
    is_whole = first and first.parent is None and getattr(func, "__name__", "") in _MAYBE_IDLE
    if is_whole and first and lowered.results == ((first.argument, first.argument),):
        return args[0]
    for place, (argument, alias) in enumerate(lowered.results):
        kind = (UNIFORM, 1) if argument.shaped.axis is None else (level, rows)
        if lowered.changes_first:
            return _changed(recording, args[0] if args else None, Record(argument, *kind))
        argument = Argument(argument.shaped.in_grad_mode(), argument.dtype)
        if alias is None:
            outputs.append(recording.lazy(Record(argument, *kind)))
            continue
        if first is None or first is not reading.records.get(alias):
            raise UnsupportedError(LACKING)
        make = _replay(func, args[1:], kwargs, place if lowered.container else None)
        outputs.append(recording.lazy(Record(argument, *kind, make, first)))
    return lowered.container(outputs) if lowered.container else outputs[0]


def _keeps_rows(lowered: Lowered) -> bool:
    """A statistic over the nodes would be taken for one over the edges."""
    values = [result.argument.shaped.value for result in lowered.results]
    stops = ir.walk(values, lambda x: x.op in ir.SINKS)
    return not any(x.op in ("total", "squares") for x in stops)


def _replay(func: Any, others: Any, kwargs: Any, place: int | None) -> Callable[[Tensor], Any]:
    has_grad = torch.is_grad_enabled()
    if any(type(x) is Lazy for x in _flat([*others, *kwargs.values()])):
        raise UnsupportedError(LACKING)

    def make(x: Tensor) -> Any:
        with torch.set_grad_enabled(has_grad):
            out = func(x if has_grad else x.detach(), *others, **kwargs)
        return out if place is None else out[place]

    return make


def _empty_like(x: Tensor) -> Tensor:
    return torch.empty((), dtype=x.dtype, device=x.device).expand(x.shape)


def _changed(recording: Recording, x: Any, record: Record) -> Any:
    """Only a tensor whose memory nothing else can see may simply take a new value."""
    if (
        type(x) is not Lazy
        or x.record.index
        or (recording.has_grad and not torch.is_grad_enabled())
    ):
        raise UnsupportedError("changes a tensor in place")
    root = x.record.root or x.record
    others = (y.record for y in recording.living() if y is not x)
    if root.make or root.real is not None or any((other.root or other) is root for other in others):
        raise UnsupportedError("changes in place a tensor that has other names")
    x.record = record
    return x


def _translation(
    recording: Recording, func: Any, args: Any, kwargs: Any, level: Level, rows: int
) -> tuple[Lowered, "_Reading"]:
    """Tries the readings that suit most calls first: they are free of sizes and numbers."""
    device, complaints = recording.call.device, list[str]()
    setting = device, autocast_dtype(device.type), recording.streams
    fixed = _USUAL_SLOPES if func is F.leaky_relu else _FIXED_NUMBERS
    for finds_rows, frees_numbers in itertools.product((True, False), repeat=2):
        reading = _Reading(recording, level, rows, finds_rows)
        given = [*args, *kwargs.values()]
        described = tuple(
            [reading.describe(arg, fixed if frees_numbers else None) for arg in given]
        )
        lowered = lower(func, described, tuple(kwargs), setting)
        if isinstance(lowered, Lowered):
            return lowered, reading
        complaints.append(lowered)
    raise UnsupportedError(next((text for text in complaints if text != LACKING), LACKING))


class _Reading:
    """Describes a call's arguments. With `finds_rows`, a size of `rows` means the edges."""

    def __init__(self, recording: Recording, level: Level, rows: int, finds_rows: bool) -> None:
        self.recording, self.level, self.rows, self.finds_rows = recording, level, rows, finds_rows
        self.records: dict[Argument, Record] = {}

    def describe(self, arg: Any, fixed: frozenset[float] | None = None) -> Any:
        """A number is an input of the program if there are `fixed` ones, and it is none of them."""
        arg = arg.item() if isinstance(arg, np.generic) else arg
        kind = type(arg)
        if kind is Lazy and not arg.record.index:
            if arg.record.level is self.level and not same(arg.record.rows, self.rows):
                raise UnsupportedError(LACKING)
            self.records[arg.record.argument] = arg.record
            return arg.record.argument
        if isinstance(arg, Tensor):
            return self.tensor(self.recording.real(arg.record) if kind is Lazy else arg)  # type: ignore[attr-defined]
        if kind in (int, float, torch.SymInt, torch.SymFloat) or isinstance(arg, float):
            is_symbol = not isinstance(arg, (int, float))
            if fixed and (is_symbol or arg not in fixed):
                return Number(self.recording.number(arg), _example(arg))
            kind = int if kind in (int, torch.SymInt) else float
            return Nested(kind, (kind(arg),))
        if isinstance(arg, (list, tuple)):
            return Nested(
                list if kind is list else tuple, tuple([self.describe(item) for item in arg])
            )
        if kind is slice:
            return Nested(slice, tuple(map(self.describe, (arg.start, arg.stop, arg.step))))
        if (
            arg is None
            or arg is ...
            or kind in (bool, str, torch.dtype, torch.device, torch.memory_format)
        ):
            return arg
        raise UnsupportedError(f"is given a {kind.__name__}")

    def tensor(self, x: Tensor) -> Argument:
        if self.level in (SOURCE, TARGET) or not indexing.is_plain(x, self.recording):
            raise UnsupportedError(LACKING)
        sizes = x.shape if self.finds_rows and self.level is EDGE else ()
        axis = next((i for i, size in enumerate(sizes) if same(size, self.rows)), None)
        # The message may change it before the program runs, and no version need show that.
        is_watched = axis is not None and not (self.recording.call.is_traced or x.is_inference())
        x = x if is_watched else x.clone()
        return Argument(self.recording.input(x, UNIFORM if axis is None else EDGE, axis), x.dtype)


def _example(number: Any) -> float:
    """One that torch's checks of ranges treat alike, and that no formula has as a constant."""
    if isinstance(number, (int, torch.SymInt)):
        return -211 if holds(number < 0) else 211
    return -0.3719 if holds(number < 0) else 1.3719 if holds(number > 1) else 0.3719
