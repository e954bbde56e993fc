"""Whole training steps of a click model and of BPR, with `rf.accelerate` and without.

Prints JSON. Torch takes part with dense and with sparse gradients, and its faster form counts.
Every side's weights are compared after a few steps, and then each step has a new batch.
"""

import argparse
import copy
import itertools
import json
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from real_models.workload import read
from torch import Tensor, nn
from torch.nn import functional

import rowfold as rf
from rowfold.cli.bench.case import OURS, Row
from rowfold.cli.bench.device import Device
from rowfold.cli.bench.families.embedding.workloads import zipf
from rowfold.cli.bench.machine import describe_machine
from rowfold.cli.bench.rows import comparison
from rowfold.cli.bench.settings import Settings
from rowfold.cli.bench.timing import Timer, interleave

_CPU = Device("cpu")
_BATCHES, _CHECKED_STEPS = 32, 3
# The fields of Criteo's Kaggle data, cut to 200,000 ids.
_FIELDS = (
    1460, 583, 200_000, 200_000, 305, 24, 12_517, 633, 3, 93_145, 5683, 200_000, 3194, 27, 14_992,
    200_000, 10, 5652, 2173, 4, 200_000, 18, 15, 200_000, 105, 142_572,
)  # fmt: skip
# Adagrad's sum starts above 0, or its first step would magnify rounding errors beyond any check.
_OPTIMIZERS: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "SGD": partial(torch.optim.SGD, lr=0.1),
    "Adagrad": partial(torch.optim.Adagrad, lr=0.05, initial_accumulator_value=0.1),
    "Adam": partial(torch.optim.Adam, eps=1e-4),
}
_Draw = Callable[[int], Sequence[Tensor]]


class ClickModel(nn.Module):
    def __init__(self, fields: Sequence[int], bag: int = 1, width: int = 16) -> None:
        super().__init__()
        table = nn.Embedding if bag == 1 else partial(nn.EmbeddingBag, mode="sum")
        self.tables = nn.ModuleList(table(rows, width) for rows in fields)
        self.top = nn.Sequential(
            nn.Linear(len(fields) * width + 13, 128),
            nn.ReLU(),
            nn.Linear(128, 64),
            nn.ReLU(),
            nn.Linear(64, 1),
        )

    def forward(self, ids: Tensor, dense: Tensor, clicks: Tensor) -> Tensor:
        rows = [table(ids[:, field]) for field, table in enumerate(self.tables)]
        logits = self.top(torch.cat([*rows, dense], 1))
        return functional.binary_cross_entropy_with_logits(logits[:, 0], clicks)


class Bpr(nn.Module):
    """Bayesian personalised ranking (Rendle et al., 2009)."""

    def __init__(self, users: int, items: int, width: int = 64) -> None:
        super().__init__()
        self.users, self.items = nn.Embedding(users, width), nn.Embedding(items, width)

    def forward(self, users: Tensor, liked: Tensor, others: Tensor) -> Tensor:
        margins = (self.users(users) * (self.items(liked) - self.items(others))).sum(1)
        return -functional.logsigmoid(margins).mean()


def workloads(folder: Path) -> Iterator[tuple[str, nn.Module, _Draw]]:
    rng = np.random.default_rng(0)

    def clicks(ids: Tensor) -> Sequence[Tensor]:
        return ids, torch.randn(len(ids), 13), torch.rand(len(ids)).round()

    def skewed(bag: int, size: int) -> Sequence[Tensor]:
        ids = np.stack([zipf(1.05, rng, rows, (size, bag)) for rows in _FIELDS], 1)
        return clicks(torch.from_numpy(ids).squeeze(2))

    yield "Clicks, 1.5M rows", ClickModel(_FIELDS), partial(skewed, 1)
    yield "Clicks, 1.5M rows, bags of 8", ClickModel(_FIELDS, 8), partial(skewed, 8)
    log = read(folder, "recsys/criteo_tiny")["sparse"].long()
    model = ClickModel((log.amax(0) + 1).tolist())
    yield "Clicks, criteo_tiny", model, lambda size: clicks(log[torch.randint(len(log), (size,))])
    visits = read(folder, "recsys/gowalla")
    users, items = visits["user"].long(), visits["item"].long()
    count = int(items.max()) + 1

    def triples(size: int) -> Sequence[Tensor]:
        chosen = torch.randint(len(users), (size,))
        return users[chosen], items[chosen], torch.randint(count, (size,))

    yield "BPR, gowalla", Bpr(int(users.max()) + 1, count), triples


def _timer(model: nn.Module, optimizer: str, batches: Sequence[Sequence[Tensor]]) -> Timer:
    steps, endless = _OPTIMIZERS[optimizer](model.parameters()), itertools.cycle(batches)

    def step() -> None:
        steps.zero_grad()
        model(*next(endless)).backward()
        steps.step()

    timer = Timer(step, _CPU.synchronize)
    for _ in range(_CHECKED_STEPS):
        timer.warm_up()
    return timer


def _row(start: nn.Module, optimizer: str, batches: Sequence[Sequence[Tensor]]) -> Row:
    model = rf.accelerate(copy.deepcopy(start))
    ours, peers = _timer(model, optimizer, batches), []
    for form in ("dense",) if optimizer == "Adam" else ("dense", "sparse"):
        stock = copy.deepcopy(start)
        for table in stock.modules():
            if isinstance(table, (nn.Embedding, nn.EmbeddingBag)):
                table.sparse = form == "sparse"
        peers.append(("torch", form, _timer(stock, optimizer, batches)))
        torch.testing.assert_close(model.state_dict(), stock.state_dict(), rtol=1e-4, atol=1e-4)
    timers = [timer for _, _, timer in peers]
    for timer in (ours, *timers):
        timer.settle()
    interleave(ours, timers, [], Settings(budget=0.3, patience=4))
    return comparison(ours, peers, {}, {})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of recsys/")
    parser.add_argument("--batch", nargs="+", type=int, default=[256, 8192])
    parser.add_argument("--only", nargs="+", choices=_OPTIMIZERS, default=_OPTIMIZERS)
    options, rows = parser.parse_args(), []
    torch.manual_seed(0)
    for (name, model, draw), size in itertools.product(workloads(options.data), options.batch):
        batches = [draw(size) for _ in range(_BATCHES)]
        for optimizer in options.only:
            row, case = _row(model, optimizer, batches), f"{name}, batch {size:,}"
            ratio, milliseconds = row["ratio"]["median"], 1e3 * row[OURS]["seconds"]
            print(f"{case}, {optimizer}: {ratio:.2f}x, {milliseconds:.2f} ms", file=sys.stderr)
            rows.append({"family": optimizer, "case": case} | row)
    print(json.dumps({"machine": describe_machine(_CPU), "results": rows}))


if __name__ == "__main__":
    main()
