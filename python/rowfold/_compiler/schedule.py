"""Orders a program's work: steps in torch for the nodes, and as few sweeps as the edges need."""

import functools
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rowfold._compiler import ir, slabs
from rowfold._compiler.call import Call
from rowfold._compiler.gradients import gradients
from rowfold._compiler.in_torch import OPERATIONS
from rowfold._compiler.ir import EDGE, SINKS, UNIFORM, Value
from rowfold._compiler.sweep import Sweep
from rowfold._native.torch_arrays import without_autocast
from rowfold._torch import aggregate

# A value this narrow is written out for the later sweeps, if it comes from far wider ones.
NARROW = 16


class _Step(NamedTuple):
    run: Callable[..., Any]  # Of the call and the arguments.
    args: list[Value]
    results: list[Value]
    dead: list[Value]  # What no later step reads.


class Schedule:
    def __init__(self, roots: Sequence[Value]) -> None:
        self.roots = roots
        self.inputs = [value for value in ir.walk(roots) if value.op == "input"]
        self.sweeps: list[Sweep] = []
        self.steps: list[_Step] = []
        self._done = set(self.inputs)
        self._stages: dict[Value, int] = {}
        self._groups: dict[int, list[Value]] = {}
        for y in ir.walk(roots):
            stage = max((self._stages[arg] for arg in y.args), default=0)
            self._stages[y] = stage = stage + (y.op in SINKS)
            if y.op in SINKS:
                self._groups.setdefault(stage, []).append(y)
        self._stored = self._worth_storing()
        for root in roots:
            self._add(root)
        last = {arg: step for step in self.steps for arg in step.args}
        for value, step in last.items():
            step.dead.extend([value] * (value not in roots))

    def run(self, call: Call, inputs: Sequence[Tensor]) -> list[Tensor]:
        """`inputs` are in the order of `self.inputs`."""
        known = dict(zip(self.inputs, inputs, strict=True))
        for run, args, results, dead in self.steps:
            out = run(call, *[known[arg] for arg in args])
            if isinstance(out, Tensor):
                known[results[0]] = out
            else:
                known.update(zip(results, out, strict=True))
            for value in dead:
                del known[value]
        return [known[root] for root in self.roots]

    def numbers_per_edge(self) -> int:
        return sum(slabs.numbers_per_edge(sweep.sinks) for sweep in self.sweeps)

    def _add(self, root: Value) -> None:
        for y in ir.walk([root], lambda value: value in self._done or value.op in SINKS):
            if y in self._done:
                continue
            if y.op in SINKS:
                self._add_sweep(self._stages[y])
            else:
                self.steps.append(_Step(functools.partial(_at_nodes, y), [*y.args], [y], []))
                self._done.add(y)

    def _add_sweep(self, stage: int) -> None:
        sinks = self._groups[stage] + [ir.store(x) for x, at in self._stored.items() if at == stage]
        sinks = list(dict.fromkeys(sinks + [ir.winner(y) for y in sinks if y.op == "extremum"]))
        earlier = [x for x, at in self._stored.items() if at < stage]

        def is_outside(x: Value) -> bool:
            if x.level is UNIFORM and x.op in ("constant", "expand"):
                return False
            return x not in sinks and (
                x.level is not EDGE or x.op in ("input", "store") or x in earlier
            )

        values = ir.walk(sinks, is_outside)
        weights = [y.args[1] for y in values if y.op == "product" and not is_outside(y)]
        values = ir.walk(sinks, lambda x: is_outside(x) or x in weights)
        outside = [x for x in values if is_outside(x) or x in weights]
        for x in outside:
            if x not in earlier:
                self._add(x)
            elif ir.store(x) not in self._done:
                self._add_sweep(self._stored[x])
        numbered = {x: ir.given(i, x.level, x.width, x.needs_grad) for i, x in enumerate(outside)}
        sweep = _sweep_of(ir.rewrite(sinks, lambda y: y, numbered))
        args = [ir.store(x) if x in earlier else x for x in outside]
        self.steps.append(_Step(functools.partial(_run_sweep, sweep), args, sinks, []))
        self.sweeps.append(sweep)
        self._done.update(sinks)

    def _worth_storing(self) -> dict[Value, int]:
        """Such values as an attention's logits, each with the first stage that has it."""

        def cone(roots: Sequence[Value], stops: Callable[[Value], bool]) -> list[Value]:
            found = ir.walk(roots, lambda x: x.level is not EDGE or x.op == "store" or stops(x))
            return [x for x in found if x.level is EDGE]

        def args_at(stage: int) -> list[Value]:
            return [arg for sink in self._groups[stage] for arg in sink.args]

        cones = {stage: cone(args_at(stage), lambda _: False) for stage in sorted(self._groups)}
        sharers = Counter(x for values in cones.values() for x in values)

        def pays(x: Value) -> bool:
            if sharers[x] < 2 or x.width > NARROW or x.op == "store":
                return False
            return max(y.width for y in cone([x], lambda _: False)) >= 4 * x.width

        chosen = [x for stage in cones for x in cone(args_at(stage), pays) if pays(x)]
        return {x: next(stage for stage in cones if x in cones[stage]) for x in chosen}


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
    x, weight = args[0], args[1].to(call.dtype) if len(args) > 1 else None
    if weight is None or weight.shape[1] == 1:
        flat = None if weight is None else weight.squeeze(1)
        return aggregate.aggregate(call.graph, x, flat, y.attrs[0])
    by_head = x.unflatten(1, (weight.shape[1], -1))
    return aggregate.aggregate(call.graph, by_head, weight, y.attrs[0]).flatten(1)


_sweep_of = functools.lru_cache(maxsize=1024)(Sweep)


def _run_sweep(sweep: Sweep, call: Call, *inputs: Tensor) -> Sequence[Tensor]:
    if call.is_traced and call.device.type != "cpu":
        return sweep.unfused(call, inputs)
    if not (torch.is_grad_enabled() and any(x.requires_grad for x in inputs)):
        return sweep(call, inputs)
    outputs: Sequence[Tensor] = _Differentiable.apply(sweep, call, *inputs)
    return outputs


class _Differentiable(torch.autograd.Function):
    """Keeps a sweep's inputs and winners, from which the backward pass computes the rest again."""

    @staticmethod
    def forward(ctx: Any, sweep: Sweep, call: Call, *inputs: Tensor) -> tuple[Tensor, ...]:
        outputs = sweep(call, inputs)
        pairs = list(zip(sweep.sinks, outputs, strict=True))
        ctx.sweep, ctx.call, ctx.dtype = sweep, call, call.dtype
        ctx.set_materialize_grads(False)
        ctx.mark_non_differentiable(*(out for y, out in pairs if not y.needs_grad))
        ctx.save_for_backward(*inputs, *(out for y, out in pairs if y.op == "winner"))
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        call, wanted = ctx.call, ctx.needs_input_grad[2:]
        call.dtype = ctx.dtype
        schedule, slots = _backward(ctx.sweep, tuple(g is not None for g in grads), wanted)
        given = [*ctx.saved_tensors, *(g.to(call.dtype) for g in grads if g is not None)]
        with without_autocast(given[0]):
            results = schedule.run(call, [given[x.attrs[0]] for x in schedule.inputs])
        found = dict(zip(slots, results, strict=True))
        return None, None, *(found.get(slot) for slot in range(len(wanted)))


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
