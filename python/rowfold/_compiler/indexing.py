"""Lazy tensors and indices: gathers, folds, and lookups in tables.

Integers for each edge cost little, so whatever else is done to them is done at once. They are lazy
only so that their use as an index is seen.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from rowfold._compiler import ir
from rowfold._compiler.functions import eq, exp, log, lt, where
from rowfold._compiler.ir import EDGE, SOURCE, TABLE, TARGET, Level, Value
from rowfold._compiler.lowering import Argument
from rowfold._compiler.recording import Record, Recording
from rowfold._compiler.shaped import LACKING, MIXES, Shaped, UnsupportedError, same
from rowfold._native.torch_arrays import PLAIN

_INTEGERS = (torch.int32, torch.int64)
# These keep an index what it is: one number for each edge, perhaps repeated.
_RESHAPING = frozenset(("view", "reshape", "unsqueeze", "squeeze", "contiguous", "long", "clone"))
_REPEATING = frozenset(("expand", "repeat"))
_ASSIGNING = frozenset(
    ("__setitem__", "__iand__", "__ior__", "__ixor__", "__ilshift__", "__irshift__")
)


def record_of(x: Any) -> Record | None:
    record = getattr(x, "record", None) if isinstance(x, Tensor) else None
    return record if isinstance(record, Record) and record.real is None else None


def is_plain(x: Tensor, recording: Recording) -> bool:
    is_ordinary = type(x) in PLAIN or recording.call.is_traced
    is_here = x.device == recording.call.device or x.dim() == 0
    is_dense = x.layout is torch.strided and not x.is_complex()
    return (
        is_ordinary
        and is_here
        and is_dense
        and not any(type(n) is int and not n for n in x.shape[1:])
    )


def integers(recording: Recording, make: Callable[[], Tensor], like: Any, index: Any) -> Tensor:
    record = Record(None, EDGE, recording.call.rows[EDGE], make)
    record.index = index
    return recording.lazy(record, like)


def of_edges(recording: Recording, x: Any, axis: int = 0) -> Any:
    """`x`, made lazy if it is a tensor with a row for each edge."""
    edges = recording.call.rows[EDGE]
    if not isinstance(x, Tensor) or record_of(x) or not is_plain(x, recording) or x.dim() <= axis:
        return x
    if not same(x.shape[axis], edges) or isinstance(x, torch.nn.Parameter):
        return x
    if not x.is_floating_point():
        return integers(recording, lambda: x, (x.shape, x.dtype), (None, axis))
    argument = Argument(recording.input(x, EDGE, axis), x.dtype)
    return recording.lazy(Record(argument, EDGE, edges, lambda: x))


def on_integers(recording: Recording, func: Any, args: Any, kwargs: Any) -> Any:
    name, first = getattr(func, "__name__", ""), record_of(args[0]) if args else None
    is_in_place = name.endswith("_") and not name.endswith("__")
    if first and (is_in_place or name in _ASSIGNING):
        raise UnsupportedError("changes an index in place")
    if (
        name == "unbind"
        and first
        and first.index == (EDGE, 1)
        and args[1:] in ((), (0,))
        and not kwargs
    ):
        return args[0][0], args[0][1]
    if name == "expand_as":
        name, func, args = "expand", Tensor.expand, (args[0], args[1].shape)

    out = func(*_real(recording, args), **{k: _real(recording, v) for k, v in kwargs.items()})
    if not isinstance(out, Tensor) or out.is_floating_point() or (is_in_place and not first):
        return out
    end, axis = first.index if first and first.index else (None, 0)
    picks = args[1] if name == "__getitem__" and type(args[1]) is tuple else args[1:2]
    if end is EDGE:  # Both ends.
        is_row = name == "__getitem__" and type(picks[0]) is int and all(map(_is_whole, picks[1:]))
        end = (
            (SOURCE, TARGET)[picks[0] % 2 ^ recording.call.is_reversed]
            if is_row and out.dim() == 1
            else None
        )
        axis = 0
    elif name in _REPEATING:
        axis += out.dim() - args[0].dim()
    elif name in _RESHAPING or (name == "__getitem__" and all(map(_is_whole, picks))):
        end = (
            end
            if same(out.numel(), recording.call.rows[EDGE]) or out.shape == args[0].shape
            else None
        )
        if out.shape != args[0].shape:
            axis = next((i for i, size in enumerate(out.shape) if not same(size, 1)), 0)
    else:
        end, axis = None, 0
    if out.dim() <= axis or not same(out.shape[axis], recording.call.rows[EDGE]):
        return out
    return integers(recording, lambda: out, (out.shape, out.dtype), (end, axis))


def _real(recording: Recording, x: Any) -> Any:
    if type(x) in (list, tuple):
        return type(x)([_real(recording, item) for item in x])
    return recording.real(record) if (record := record_of(x)) else x


def _is_whole(pick: Any) -> bool:
    if type(pick) is slice:
        return pick.start is None and pick.stop is None and pick.step is None
    return pick is None or pick is ...


def _is_list(pick: Any) -> bool:
    """A few columns, named by their numbers."""
    return type(pick) is list and 0 < len(pick) <= 32 and all(type(item) is int for item in pick)


def gather(recording: Recording, x: Tensor, dim: int, end: Level) -> Any:
    """The rows of `x` at each edge's `end`; NotImplemented if they have to be copied."""
    call, dim = recording.call, dim % max(x.dim(), 1)
    if record := record_of(x):
        like = record.argument.shaped if record.argument else None
        if like is None or record.level is not end or like.axis != dim or like.dims[dim] != 1:
            raise UnsupportedError(MIXES)
    elif (
        x.is_floating_point()
        and is_plain(x, recording)
        and x.dim()
        and same(x.shape[dim], call.rows[end])
    ):
        like = recording.input(x, end, dim)
    else:
        return NotImplemented
    return _rows(recording, like.having(ir.gather(like.value)), x.dtype, EDGE, call.rows[EDGE])


def _rows(
    recording: Recording, like: Shaped, dtype: torch.dtype, level: Level, rows: int
) -> Tensor:
    return recording.lazy(Record(Argument(like.in_grad_mode(), dtype), level, rows))


def _select(recording: Recording, x: Any, dim: Any, index: Any, wraps: bool = False) -> Any:
    record = record_of(index)
    if not (
        record
        and record.index
        and index.dim() == 1
        and index.dtype in _INTEGERS
        and type(dim) is int
    ):
        return NotImplemented
    end = record.index[0]
    if end in (SOURCE, TARGET) and (out := gather(recording, x, dim, end)) is not NotImplemented:
        return out
    if record_of(x) or not (x.dim() and x.is_floating_point() and is_plain(x, recording)):
        return NotImplemented
    ids, table = recording.real(record), recording.input(x, TABLE, dim % x.dim())
    ids = torch.where(ids < 0, ids + x.shape[0], ids) if wraps else ids
    value = ir.lookup(table.value, recording.input(ids, EDGE, 0, is_ids=True).value)
    return _rows(recording, table.having(value), x.dtype, EDGE, record.rows)


def _index_select(recording: Recording, _: Any, input: Any, dim: Any, index: Any) -> Any:
    return _select(recording, input, dim, index)


def _getitem(recording: Recording, _: Any, x: Any, picks: Any) -> Any:
    first, *rest = picks if type(picks) is tuple and picks else (picks,)
    if rest and _is_list(rest[-1]) and all(map(_is_whole, (first, *rest[:-1]))):
        leading = (first, *rest[:-1])
        dim = -1 if any(pick is ... for pick in leading) else len(leading)
        return torch.stack([x[(*leading, column)] for column in rest[-1]], dim)
    if not all(pick is not None and _is_whole(pick) for pick in rest):
        return NotImplemented
    return _select(recording, x, 0, first, wraps=True)


def _embedding(recording: Recording, _: Any, input: Any, weight: Any, **options: Any) -> Any:
    if any(options[name] is not None for name in ("padding_idx", "max_norm")):
        return NotImplemented
    is_plain_lookup = not (options["sparse"] or options["scale_grad_by_freq"])
    return _select(recording, weight, 0, input) if is_plain_lookup else NotImplemented


def fold(recording: Recording, x: Tensor, dim: int, name: str, end: Level, rows: int) -> Tensor:
    """The "sum", "mean", "max", "min" or "prod" of `x` over the edges of each of `rows` nodes."""
    record, call = record_of(x), recording.call
    dim %= max(x.dim(), 1)
    if record and record.fill is not None and x.dim() and same(x.shape[dim], call.rows[EDGE]):
        dims = tuple(1 if i == dim else int(size) for i, size in enumerate(x.shape))
        like = Shaped(ir.constant(record.fill, torch.Size(dims).numel()), dims, dim)
    elif record and record.argument and record.level is EDGE:
        like = record.argument.shaped
    else:
        raise UnsupportedError(LACKING)
    if like.axis != dim or like.dims[dim] != 1 or not x.is_floating_point():
        raise UnsupportedError(MIXES)
    if name not in _FOLDS or (name in ("max", "min") and end is SOURCE):
        raise UnsupportedError(LACKING)
    # PyG takes the largest index for the last node, unless it is told their number.
    is_cut = not same(rows, call.rows[end])
    if is_cut and (call.is_traced or rows > call.rows[end] or (call.end(end) >= rows).any()):
        raise UnsupportedError("has another number of nodes than the graph")
    return _rows(recording, like.having(_FOLDS[name](like.value, end)), x.dtype, end, rows)


def _product(x: Value, end: Level) -> Value:
    """From a sum of logarithms. One zero among the factors still has a gradient."""
    is_zero, negatives = eq(x, 0), ir.fold(lt(x, 0), end)
    size = exp(ir.fold(log(where(is_zero, 1, ir.apply("abs", x))), end))
    sign = 1 - (negatives - ir.apply("floor", negatives / 2) * 2) * 2
    zeros = ir.fold(is_zero, end)
    return size * sign * where(zeros, eq(zeros, 1) * ir.fold(where(is_zero, x, 0), end), 1)


_FOLDS: dict[str, Callable[[Value, Level], Value]] = {
    "sum": ir.fold,
    "mean": lambda x, end: ir.fold(x, end) / ir.apply("maximum", ir.count(end), 1),
    "max": lambda x, _: ir.extremum(x, "max"),
    "min": lambda x, _: ir.extremum(x, "min"),
    "prod": _product,
}


def _scatter(
    recording: Recording,
    func: Any,
    input: Any,
    dim: Any,
    index: Any,
    src: Any = None,
    reduce: str = "sum",
    *,
    include_self: bool = True,
    **others: Any,
) -> Any:
    src = others.pop("source", src)
    ids, source, start = record_of(index), record_of(src), record_of(input)
    if not (ids and ids.index and source) or source.index or others or type(dim) is not int:
        return NotImplemented
    (end, axis), dim = ids.index, dim % max(src.dim(), 1)
    is_by_row = (
        index.dim() == 1 if "index" in func.__name__ else index.shape == src.shape and axis == dim
    )
    sizes = [[*x.shape[:dim], *x.shape[dim + 1 :]] for x in (input, src)]
    if (
        end not in (SOURCE, TARGET)
        or not is_by_row
        or sizes[0] != sizes[1]
        or input.dtype != src.dtype
    ):
        raise UnsupportedError(MIXES)
    name, is_in_place = reduce.removeprefix("a"), func.__name__.endswith("_")
    is_neutral = name in ("sum", "prod") or not include_self
    out = fold(recording, src, dim, name, end, input.shape[dim])
    if start and start.fill == (name == "prod") and is_neutral:
        if not is_in_place:
            return out
        input.record = record_of(out)
        return input
    if not include_self or name != "sum":
        if include_self:
            raise UnsupportedError("counts what the tensor held before")
        used = recording.call.count(end)[: input.shape[dim]].view(-1, *[1] * (src.dim() - dim - 1))
        out = torch.where(used > 0, out, input.clone())
        return input.copy_(out) if is_in_place else out
    return input.add_(out) if is_in_place else input + out


_SCATTERS = ("scatter_add", "scatter_reduce", "index_add", "index_reduce")
# Each is given the recording and the function, and may return NotImplemented.
HANDLERS: dict[Any, Callable[..., Any]] = {
    # PyG replaces `torch.index_select` with a wrapper, and a lazy tensor is shown the original.
    **dict.fromkeys((Tensor.index_select, torch._C._VariableFunctions.index_select), _index_select),
    Tensor.__getitem__: _getitem,
    F.embedding: _embedding,
    **{getattr(torch, name): _scatter for name in _SCATTERS},
    **{getattr(Tensor, name + suffix): _scatter for name in _SCATTERS for suffix in ("", "_")},
}
