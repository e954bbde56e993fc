"""Orders a program's work: steps in torch for the nodes, and as few sweeps as the edges need."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from rowfold._compiler import costs, ir
from rowfold._compiler.ir import EDGE, NARROW, SINKS, SOURCE, TARGET, UNIFORM, Level, Value
from rowfold._compiler.sweep import Sweep, sweep_of


class _Step(NamedTuple):
    sweep: Sweep | None  # Otherwise its one result is computed at the nodes.
    args: list[Value]
    results: list[Value]
    dead: list[Value]  # What no later step reads.


class Schedule:
    def __init__(self, roots: Sequence[Value]) -> None:
        self.roots = roots
        self.inputs = [value for value in ir.walk(roots) if value.op == "input"]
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

    def work(self) -> Counter[Level]:
        """The cost of each row of each level."""
        work = Counter[Level]()
        for sweep, _, (y, *_), _ in self.steps:
            if sweep is not None:
                inner = [x for x in ir.walk(sweep.sinks) if x.level is EDGE or x.op in SINKS]
                work.update({UNIFORM: costs.SWEEP, EDGE: sum(map(costs.of, inner))})
            elif y.op in ir.KERNELS:
                work.update({UNIFORM: 2 * costs.STEP, EDGE: max(y.width, y.args[0].width)})
            else:
                work.update({UNIFORM: costs.STEP})
                work.update({y.level: costs.of(y)})
        return work

    @property
    def sweeps(self) -> list[Sweep]:
        return [step.sweep for step in self.steps if step.sweep is not None]

    def _add(self, root: Value) -> None:
        for y in ir.walk([root], lambda value: value in self._done or value.op in SINKS):
            if y in self._done:
                continue
            if y.op in SINKS:
                self._add_sweep(self._stages[y])
            else:
                self.steps.append(_Step(None, [*y.args], [y], []))
                self._done.add(y)

    def _add_sweep(self, stage: int) -> None:
        sinks = self._groups[stage] + [ir.store(x) for x, at in self._stored.items() if at == stage]
        sinks = list(dict.fromkeys(sinks + [ir.winner(y) for y in sinks if y.op == "extremum"]))
        earlier = [x for x, at in self._stored.items() if at < stage]
        for part in _by_direction(sinks):
            self._add_part(part, earlier)

    def _add_part(self, sinks: list[Value], earlier: list[Value]) -> None:
        def is_outside(x: Value) -> bool:
            if x.level is UNIFORM and x.op in ("constant", "expand"):
                return False
            return x not in sinks and (x.level is not EDGE or x.op in ir.WRITTEN or x in earlier)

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
        sweep = sweep_of(ir.rewrite(sinks, lambda y: y, numbered))
        args = [ir.store(x) if x in earlier else x for x in outside]
        self.steps.append(_Step(sweep, args, sinks, []))
        self._done.update(sinks)

    def _worth_storing(self) -> dict[Value, int]:
        """Such values as an attention's logits, each with the first stage that has it."""

        def cone(roots: Sequence[Value], stops: Callable[[Value], bool]) -> list[Value]:
            found = ir.walk(roots, lambda x: x.level is not EDGE or x.op in ir.WRITTEN or stops(x))
            return [x for x in found if x.level is EDGE]

        def args_at(stage: int) -> list[Value]:
            return [arg for sink in self._groups[stage] for arg in sink.args]

        cones = {stage: cone(args_at(stage), lambda _: False) for stage in sorted(self._groups)}
        sharers = Counter(x for values in cones.values() for x in values)

        def pays(x: Value) -> bool:
            if sharers[x] < 2 or x.width > NARROW or x.op in ir.WRITTEN:
                return False
            return max(y.width for y in cone([x], lambda _: False)) >= 4 * x.width

        chosen = [x for stage in cones for x in cone(args_at(stage), pays) if pays(x)]
        return {x: next(stage for stage in cones if x in cones[stage]) for x in chosen}


def _by_direction(sinks: list[Value]) -> list[list[Value]]:
    """Sums into sources get a sweep of their own, unless it would repeat too much work."""
    by_source = [y for y in sinks if y.op == "fold" and y.level is SOURCE]
    others = [y for y in sinks if y not in by_source]
    if not by_source or all(y.level is not TARGET for y in others):
        return [sinks]
    first, second = (
        ir.walk([arg for y in part for arg in y.args], lambda x: x.level is not EDGE)
        for part in (by_source, others)
    )
    repeated = sum(costs.of(x) for x in {*first} & {*second} if x.level is EDGE)
    return (
        [others, by_source] if repeated < costs.SLAB * sum(y.width for y in by_source) else [sinks]
    )
