"""Translates one call of a torch function, by running it on small stand-ins for its tensors.

Torch checks the arguments, applies autocast and decomposes the function, and the operators that are
left have rules. The result depends on nothing but the arguments given here, so it is cached.
"""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from rowfold._compiler import foreign, ir, rules, shaped
from rowfold._compiler.ir import Value
from rowfold._compiler.shaped import LACKING, MIXES, Shaped, UnsupportedError

_MOST_ROWS = 2000


class Argument(NamedTuple):
    shaped: Shaped
    dtype: torch.dtype


class Number(NamedTuple):
    """A Python number that the program takes as an input, so that it may change."""

    value: Value
    example: float  # Of its type and in its range.


class Nested(NamedTuple):
    """A list, a tuple or a slice; or with the `kind` of a plain argument, that argument."""

    kind: type
    items: tuple[Any, ...]


class Result(NamedTuple):
    argument: Argument
    alias: Argument | None  # The argument whose memory it shares.


class Lowered(NamedTuple):
    results: tuple[Result, ...]
    container: type | None
    changes_first: bool  # The call is in place, and its one result is the first argument.
    streams: int  # Of random numbers, counting those that came before.


@functools.lru_cache(maxsize=1 << 14)
def lower(
    function: Callable[..., Any],
    args: tuple[Any, ...],
    names: tuple[str, ...],
    setting: tuple[torch.device, torch.dtype | None, int],
) -> Lowered | str:
    """The last `args` are passed by `names`. Text says why the call has no translation.

    `setting` is the device, autocast's type, and the first unused stream of random numbers.
    """
    try:
        with _disable_current_modes(), torch._C.DisableTorchFunction():
            # If two choices of rows and numbers give one program, neither is frozen into it.
            outcomes = {_Trace(*setting, attempt).run(function, args, names) for attempt in (0, 1)}
    except UnsupportedError as error:
        return str(error)
    except Exception:  # The real call will say what is wrong, if anything is.
        return LACKING
    return outcomes.pop() if len(outcomes) == 1 else LACKING


def _leaves(args: Sequence[Any]) -> Iterator[Any]:
    for arg in args:
        yield from _leaves(arg.items) if isinstance(arg, Nested) else [arg]


def _stand_in_rows(args: Sequence[Any]) -> Iterator[int]:
    """Primes that no size and no bound of a slice can be mistaken for."""
    sizes = [n for arg in _leaves(args) if isinstance(arg, Argument) for n in arg.shaped.dims]
    least = max((abs(arg) for arg in _leaves(args) if isinstance(arg, int)), default=0)
    for rows in range(max(least + 1, 7), _MOST_ROWS):
        if all(rows % n for n in range(2, rows)) and all(size % rows for size in sizes):
            yield rows
    raise UnsupportedError(LACKING)


class _Trace(TorchDispatchMode):
    def __init__(
        self, device: torch.device, autocast: torch.dtype | None, streams: int, attempt: int
    ) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.device, self.autocast, self.streams, self.attempt = device, autocast, streams, attempt
        self.known: dict[int, tuple[Tensor, Shaped]] = {}
        self.stand_ins: dict[Argument, Tensor] = {}
        self.numbers: dict[float, Shaped] = {}
        self.changed: list[Tensor] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Or the first trace would import it, which takes seconds.

    def run(
        self, function: Callable[..., Any], args: Sequence[Any], names: Sequence[str]
    ) -> Lowered:
        self.rows = next(itertools.islice(_stand_in_rows(args), self.attempt, None))
        count = len(args) - len(names)

        def call() -> Any:
            return function(*given[:count], **dict(zip(names, given[count:], strict=True)))

        devices = [self.device] * (self.device.type != "cpu")
        # Only in inference mode does a rule see a composite operator whole.
        with torch.random.fork_rng(devices), torch.inference_mode():
            given = [self.stand_in(arg) for arg in args]
            with self:
                out = call()
            typed = call() if self.autocast else out  # It does not reach into decompositions.
        changed = [x for x in self.changed if self.alias(x)]
        if any(x is not given[0] or x is not out for x in changed):
            raise UnsupportedError("changes a tensor in place")
        container = None if isinstance(out, Tensor) else type(out)
        pairs = [(out, typed)] if container is None else zip(out, typed, strict=True)
        results = [Result(Argument(self.known[id(x)][1], y.dtype), self.alias(x)) for x, y in pairs]
        # A whole number that is no operand has decided a shape, as in `chunk`.
        used = set(ir.walk(result.argument.shaped.value for result in results))
        if any(type(n) is int and x.value not in used for n, x in self.numbers.items()):
            raise UnsupportedError(LACKING)
        return Lowered(tuple(results), container, bool(changed), self.streams)

    def stand_in(self, arg: Any) -> Any:
        if isinstance(arg, Nested):
            items = [self.stand_in(item) for item in arg.items]
            return arg.kind(items) if arg.kind in (list, tuple) else arg.kind(*items)
        if isinstance(arg, Number):
            step = 2 * len(self.numbers) + self.attempt
            number = arg.example + (step if isinstance(arg.example, int) else step / 1024)
            self.numbers[number] = Shaped(arg.value, ())
            return number
        if not isinstance(arg, Argument):
            return arg
        if arg not in self.stand_ins:
            x = torch.ones(arg.shaped.shape(self.rows), dtype=arg.dtype, device=self.device)
            self.stand_ins[arg], self.known[id(x)] = x, (x, arg.shaped)
        return self.stand_ins[arg]

    def alias(self, x: Tensor) -> Argument | None:
        return next((arg for arg, y in self.stand_ins.items() if _shares_memory(x, y)), None)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = func.overloadpacket.__name__
        if func.namespace not in ("aten", "prims") or "out" in kwargs:
            raise UnsupportedError(LACKING)
        is_in_place = name.endswith("_") and not name.endswith("__")
        if (rule := self.rule(func, name.removesuffix("_"), args)) is None:
            return self.decomposed(func, args, kwargs)
        result = rule(*map(self.symbol, args), **{k: self.symbol(v) for k, v in kwargs.items()})
        out = func(*args, **kwargs)
        if is_in_place:
            if any(x is not out and _shares_memory(x, out) for x, _ in self.known.values()):
                raise UnsupportedError("changes a view in place")
            self.changed.append(out)
        elif isinstance(out, Tensor) and id(out) in self.known:
            out = out.view_as(out)  # The rule may see a change where torch has none to make.
        if name in ("add", "add_", "sum") and out.dtype is torch.bool:
            raise UnsupportedError(LACKING)
        if name in ("max", "min"):  # Their places are small integers, which floats hold exactly.
            self.known[id(out[1])] = out[1], result[1]
            return self.noted(out[0], result[0]), out[1]
        return self.noted(out, result)

    def noted(self, out: Any, result: Any) -> Any:
        for x, found in (
            [(out, result)] if isinstance(out, Tensor) else zip(out, result, strict=True)
        ):
            is_real = x.is_floating_point() or x.dtype is torch.bool
            if not is_real or x.shape != found.shape(self.rows) or 0 in x.shape:
                raise UnsupportedError(LACKING)
            self.known[id(x)] = x, found
        return out

    def symbol(self, arg: Any) -> Any:
        if isinstance(arg, Tensor):
            # Any other was made by the function itself, from a number.
            return self.known[id(arg)][1] if id(arg) in self.known else self.symbol(arg.item())
        if isinstance(arg, (list, tuple)):
            return [self.symbol(item) if isinstance(item, Tensor) else item for item in arg]
        return self.numbers.get(arg, arg) if isinstance(arg, (int, float)) else arg

    def rule(self, func: Any, name: str, args: Any) -> Callable[..., Any] | None:
        names = f"{name}.{func._overloadname}", name
        if name in ("view", "_unsafe_view", "reshape", "expand"):
            change = shaped.expand if name == "expand" else shaped.reshape
            return lambda x, shape, **_: change(x, shape, self.rows)
        if name in ("_to_copy", "convert_element_type"):
            return functools.partial(self.cast, args[0].dtype)
        if name == "scalar_tensor":
            return lambda n, **_: n if isinstance(n, Shaped) else Shaped(ir.constant(n), ())
        if (name, func._overloadname) == ("where", "default") or func._overloadname.endswith(
            "_mode"
        ):
            return None
        if found := next(filter(None, map(rules.RANDOM_RULES.get, names)), None):
            return lambda x, *others, **named: found(lambda: self.draw(x), x, *others, **named)
        return next(filter(None, map(rules.RULES.get, names)), None)

    def cast(
        self, old: torch.dtype, x: Shaped, dtype: Any = None, device: Any = None, **_: Any
    ) -> Shaped:
        if device is not None and device.type != self.device.type:
            raise UnsupportedError("moves the edges' values to another device")
        return rules.cast(x, old, dtype or old, self.autocast is not None)

    def draw(self, like: Shaped) -> Value:
        if like.axis is None:
            raise UnsupportedError(LACKING)
        self.streams += 1
        return ir.random(self.streams - 1, like.value.width)

    def decomposed(self, func: Any, args: Any, kwargs: Any) -> Any:
        with self:
            if (out := func.decompose(*args, **kwargs)) is not NotImplemented:
                return out
        is_ordinary = func.namespace == "aten" and not func._schema.is_mutable
        try:
            with self:
                if (out := decomposition_table[func](*args, **kwargs)) is not NotImplemented:
                    return out
        except Exception as error:  # It has no decomposition, or none in terms of the rules.
            if not is_ordinary or (str(error) == MIXES and not _dimensions(func, args, kwargs)):
                raise
        if not is_ordinary:
            raise UnsupportedError(LACKING)
        return self.foreign(func, args, kwargs)

    def foreign(self, func: Any, args: Any, kwargs: Any) -> Any:
        """It has to be elementwise, or to work along dimensions other than that of the rows."""
        tensors = [arg for arg in (*args, *kwargs.values()) if isinstance(arg, Tensor)]
        if torch.Tag.nondeterministic_seeded in func.tags or not all(
            x.is_floating_point() for x in tensors
        ):
            raise UnsupportedError(LACKING)
        operands = shaped.broadcast(*(self.symbol(x) if isinstance(x, Tensor) else x for x in args))
        first = next(x for x in operands if isinstance(x, Shaped))
        if torch.Tag.pointwise not in func.tags:
            if not (dims := _dimensions(func, args, kwargs)) or len(tensors) > 1:
                raise UnsupportedError(LACKING)
            for dim in dims:
                first.within(dim)
        out = func(*args, **kwargs)
        if not isinstance(out, Tensor) or first.axis != 0 or first.dims[0] != 1:
            raise UnsupportedError(LACKING)
        values = [x.value if isinstance(x, Shaped) else x for x in operands]
        value = foreign.call(func, values, kwargs, first.dims[1:] or (1,), out.shape[1:].numel())
        return self.noted(out, Shaped(value, (1, *out.shape[1:]), 0))


def _dimensions(func: Any, args: Any, kwargs: Any) -> list[int]:
    """Those along which the operator is told to work."""
    named = dict(zip((p.name for p in func._schema.arguments), args, strict=False)) | kwargs
    dims = named.get("dim", named.get("dims"))
    return [dims] if isinstance(dims, int) else list(dims or ())


def _shares_memory(a: Tensor, b: Tensor) -> bool:
    return a.untyped_storage().data_ptr() == b.untyped_storage().data_ptr()
