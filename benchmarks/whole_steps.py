"""Whole models against stock PyG: a training step with Adam, inference, and the peak memory.

Prints JSON. Both sides start from the same weights, and their outputs and gradients are compared
first, with dropout off.
"""

import argparse
import gc
import json
import random
import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from real_models import MODELS
from real_models.workload import Workload
from torch import Tensor
from torch.utils._pytree import tree_map_only

import rowfold
from rowfold._system.memory import peak_memory
from rowfold.cli.bench.case import OURS, Row
from rowfold.cli.bench.check import (
    MismatchError,
    Results,
    compare_network,
    comparing,
    gradients_of,
    require_fast_path,
)
from rowfold.cli.bench.device import Device
from rowfold.cli.bench.machine import describe_machine
from rowfold.cli.bench.peers import PYG
from rowfold.cli.bench.rows import comparison
from rowfold.cli.bench.settings import Settings
from rowfold.cli.bench.timing import Timer, interleave

_CPU = Device("cpu")


def _patched(predict: Any, *arguments: Any) -> Any:
    rowfold.patch()
    try:
        return predict(*arguments)
    finally:
        rowfold.unpatch()


class Side:
    def __init__(self, workload: Workload, name: str, compiles: bool = False) -> None:
        self.workload, self.predict = workload, workload.predict
        torch.manual_seed(0)
        self.model = workload.make()
        if any(map(torch.nn.parameter.is_lazy, self.model.parameters())):
            self.infer()
        if name == OURS:
            rowfold.accelerate(self.model)
            self.predict = partial(_patched, self.predict) if workload.samples else self.predict
        if compiles:
            self.predict = torch.compile(self.predict)
        # So low a rate keeps the model where it was checked, for the same work.
        self.optimizer = torch.optim.Adam(self.model.parameters(), lr=1e-5)

    def results(self) -> Results:
        torch.manual_seed(1)
        random.seed(1)  # For PyG's negative_sampling.
        for module in self.model.modules():
            module.training = isinstance(module, torch.nn.BatchNorm1d)
        out = self.workload.predict(self.model, *self.workload.batch())
        self.workload.loss(out).backward()
        require_fast_path(self.model)
        return {"output": out.detach()} | gradients_of(self.model)

    def train(self) -> None:
        self.model.train()
        self.optimizer.zero_grad()
        self.workload.loss(self.predict(self.model, *self.workload.batch())).backward()
        self.optimizer.step()

    @torch.no_grad()
    def infer(self) -> None:
        self.predict(self.model.eval(), *self.workload.batch())

    def peak(self) -> int:
        self.optimizer.zero_grad()
        rowfold.empty_cache()
        with peak_memory() as peak:
            self.train()
        return peak.bytes


def _check(ours: Results, theirs: Side) -> None:
    try:
        compare_network(ours, theirs.results())
    except MismatchError:  # Torch's batch norm loses digits over many rows, so float64 decides.
        wide = tree_map_only(Tensor, _widened, theirs.workload.arguments)
        judge = Side(replace(theirs.workload, arguments=wide), PYG)
        judge.model.double()
        compare_network(ours, judge.results())


def _widened(x: Tensor) -> Tensor:
    return x.double() if x.is_floating_point() else x


def _timed(ours: Any, theirs: Any, form: str, settings: Settings, warm_ups: int = 1) -> Row:
    timers = [Timer(call, _CPU.synchronize) for call in (ours, theirs)]
    for timer in timers:
        for _ in range(warm_ups):
            timer.warm_up()
        timer.settle()
    interleave(timers[0], timers[1:], [], settings)
    return comparison(timers[0], [(PYG, form, timers[1])], {}, {})


def _rows(workload: Workload, compiles: bool, settings: Settings) -> Iterator[Row]:
    ours, theirs = Side(workload, OURS), Side(workload, PYG, compiles)
    if compiles:
        torch.compiler.reset()  # Sizes that change take several calls to be compiled for.
        yield {"pass": "compiled"} | _timed(ours.train, theirs.train, "compiled", settings, 4)
        return
    with comparing(OURS, PYG):
        _check(ours.results(), theirs)
    training = _timed(ours.train, theirs.train, "eager", settings)
    yield {"pass": "training", "memory": {OURS: ours.peak(), PYG: theirs.peak()}} | training
    yield {"pass": "inference"} | _timed(ours.infer, theirs.infer, "eager", settings)


def measure(options: argparse.Namespace) -> Iterator[Row]:
    settings = Settings(budget=options.budget, patience=options.patience)
    for name, make in MODELS.items():
        if options.only and not any(word in name for word in options.only):
            continue
        if any(word in name for word in options.without):
            continue
        torch.manual_seed(0)
        try:
            rows = list(_rows(make(options.data), options.compile, settings))
        except RuntimeError as error:
            if not options.compile:
                raise
            rows = [{"pass": "compiled", "skipped": str(error).splitlines()[0]}]
        gc.collect()
        for row in rows:
            print(f"{name}, {row['pass']}: {_summary(row)}", file=sys.stderr)
            yield {"family": name, "case": row["pass"]} | row


def _summary(row: Row) -> str:
    if "skipped" in row:
        return str(row["skipped"])
    peaks = "".join(f", {size / 1e6:.0f} MB" for size in row.get("memory", {}).values())
    return f"{row['ratio']['median']:.2f}x, {1e3 * row[OURS]['seconds']:.1f} ms{peaks}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of graphs/, recsys/ and structured/")
    parser.add_argument("--only", nargs="+", metavar="WORD", help="the models with one in the name")
    parser.add_argument("--without", nargs="+", metavar="WORD", default=[], help="the opposite")
    parser.add_argument("--compile", action="store_true", help="against torch.compile instead")
    parser.add_argument("--budget", type=float, default=1.5, help="seconds for each side's samples")
    parser.add_argument("--patience", type=float, default=6, help="the same, for a slow peer")
    rows = list(measure(parser.parse_args()))
    print(json.dumps({"machine": describe_machine(_CPU), "results": rows}))


if __name__ == "__main__":
    main()
