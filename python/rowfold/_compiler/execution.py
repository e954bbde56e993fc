"""Runs a schedule. A sweep keeps only its inputs and winners, and its backward pass is another."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from rowfold._compiler import ir
from rowfold._compiler.call import Call
from rowfold._compiler.gradients import gradients
from rowfold._compiler.in_torch import OPERATIONS
from rowfold._compiler.ir import Value
from rowfold._compiler.kernels import KERNELS
from rowfold._compiler.schedule import Schedule
from rowfold._compiler.sweep import Sweep, sweep_of, widened
from rowfold._native.torch_arrays import without_autocast
from rowfold._native.torch_operators import needs_grad, register
from rowfold._torch.library import locate
from rowfold.graph import Graph


def run(schedule: Schedule, call: Call, inputs: Sequence[Tensor]) -> list[Tensor]:
    """The schedule's roots, from tensors in the order of its inputs."""
    known = dict(zip(schedule.inputs, inputs, strict=True))
    with without_autocast(call.device):
        for sweep, args, results, dead in schedule.steps:
            given = [known[arg] for arg in args]
            if sweep is None:
                known[results[0]] = _at_nodes(results[0], call, *given)
            else:
                known.update(zip(results, _run_sweep(sweep, call, given), strict=True))
            for value in dead:
                del known[value]
    return [known[root] for root in schedule.roots]


def _at_nodes(y: Value, call: Call, *args: Tensor) -> Tensor:
    if operation := OPERATIONS.get(y.op):
        return operation(y, *args)
    match y.op:
        case "constant":
            return call.number(float.fromhex(y.attrs[0]))
        case "seed":
            return call.seed(y.attrs[0])
        case "count":
            return call.count(y.level)
        case "narrowed":
            return args[0].to(call.dtype)
        case "guard":
            return call.guarded(args[0], y.level)
        case "clear":
            return call.cleared(args[0], y.level)
    return KERNELS[y.op](y, call, *widened(args, call.dtype))


def _run_sweep(sweep: Sweep, call: Call, inputs: list[Tensor]) -> Any:
    if call.is_traced and call.device.type != "cpu":
        return sweep.unfused(call, inputs)
    if call.is_traced:
        text = ir.to_text(sweep.sinks)
        return _operator(*locate(call.graph), text, inputs, call.sizes, call.dtype)
    if needs_grad(*inputs):
        return _Eager.apply(sweep, call, *inputs)
    return sweep.run(*locate(call.graph), inputs, call.sizes, call.dtype)


def _save(ctx: Any, sweep: Sweep, call: Call, inputs: Sequence[Tensor], outputs: Any) -> None:
    pairs = list(zip(sweep.sinks, outputs, strict=True))
    ctx.sweep, ctx.call, ctx.dtype = sweep, call, call.dtype
    ctx.set_materialize_grads(False)
    ctx.mark_non_differentiable(*(out for y, out in pairs if not y.needs_grad))
    # What the backward pass does not read may be changed before it, or freed.
    read = _read_by_backward(sweep)
    kept = [x if slot in read else None for slot, x in enumerate(inputs)]
    ctx.save_for_backward(*kept, *(out for y, out in pairs if y.op == "winner"))


def _input_gradients(ctx: Any, grads: Sequence[Any], wanted: Sequence[bool]) -> list[Tensor | None]:
    call = ctx.call
    call.dtype = ctx.dtype
    schedule, slots = _backward(ctx.sweep, tuple(g is not None for g in grads), tuple(wanted))
    given = [*ctx.saved_tensors, *(g.to(call.dtype) for g in grads if g is not None)]
    results = run(schedule, call, [given[x.attrs[0]] for x in schedule.inputs])
    found = dict(zip(slots, results, strict=True))
    return [found.get(slot) for slot in range(len(wanted))]


@functools.lru_cache(maxsize=1024)
def _backward(
    sweep: Sweep, has_grad: tuple[bool, ...], wanted: tuple[bool, ...]
) -> tuple[Schedule, list[int]]:
    """It takes the inputs, the winners and the gradients, and gives those of the listed inputs."""
    slots = iter(range(len(wanted), len(wanted) + 2 * len(has_grad)))
    chosen = [y for y in sweep.sinks if y.op == "winner"]
    winners = {y.args[0]: ir.given(next(slots), y.level, y.width) for y in chosen}
    chosen = [y for y, has in zip(sweep.sinks, has_grad, strict=True) if has]
    grads = {y: ir.given(next(slots), y.level, y.width, True) for y in chosen}
    found = {x.attrs[0]: g for x, g in gradients(grads, winners).items() if wanted[x.attrs[0]]}
    return Schedule(list(found.values())), list(found)


@functools.lru_cache(maxsize=1024)
def _read_by_backward(sweep: Sweep) -> set[int]:
    has_grad = tuple(y.needs_grad for y in sweep.sinks)
    schedule, _ = _backward(sweep, has_grad, (True,) * len(sweep.inputs))
    return {x.attrs[0] for x in schedule.inputs}


class _Eager(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, sweep: Sweep, call: Call, *inputs: Tensor) -> tuple[Tensor, ...]:
        outputs = sweep.run(*locate(call.graph), inputs, call.sizes, call.dtype)
        _save(ctx, sweep, call, inputs, outputs)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        return None, None, *_input_gradients(ctx, grads, ctx.needs_input_grad[2:])


@functools.lru_cache(maxsize=1024)
def _from_text(text: str) -> Sweep:
    return sweep_of(ir.from_text(text))


def _save_operator(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    key, variant, text, tensors, (sources, targets, edges), dtype = inputs
    graph = Graph._from_key(key, sources, targets, key.device)._as_variant(
        variant, sources, targets
    )
    call = Call(graph, None, False, key.device, True, edges)
    call.dtype = dtype
    _save(ctx, _from_text(text), call, tensors, output)


def _operator_backward(ctx: Any, grads: list[Tensor | None]) -> tuple[Any, ...]:
    return None, None, None, _input_gradients(ctx, grads, ctx.needs_input_grad[3]), None, None


# A compiled or exported model holds the text, so it needs nothing from the process that made it.
_operator = register(
    "sweep(Tensor key, int variant, str text, Tensor[] inputs, SymInt[] sizes, ScalarType dtype) "
    "-> Tensor[]",
    lambda key, variant, text, *others: _from_text(text).run(key, variant, *others),
    lambda key, _, text, inputs, sizes, dtype: _from_text(text).fake(
        inputs, sizes, dtype, key.device
    ),
    _save_operator,
    _operator_backward,
)
