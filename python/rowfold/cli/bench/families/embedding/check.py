"""What training steps must do to the tables, from the formulas and torch's dense gradients."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from rowfold.cli.bench.check import compare_rows, comparing
from rowfold.cli.bench.device import Device
from rowfold.cli.bench.families.embedding.sides import (
    EPS,
    LEARNING_RATE,
    Side,
    initial_block,
    output_gradient,
)
from rowfold.cli.bench.families.embedding.workloads import Workload


class Expected:
    """The outcome of a few steps on new tables, worked out on the rows that they touch."""

    def __init__(
        self, family: str, workload: Workload, batches: Sequence[Sequence[Tensor]], device: Device
    ) -> None:
        self._rows, starts, changes, outputs = [], [], [], []
        for table, grad in enumerate(output_gradient(workload, device)):
            rows, ids = torch.stack([batch[table] for batch in batches]).unique(return_inverse=True)
            block = initial_block(workload, table, device)
            start = block[rows % len(block)]
            end, output = _train(family, start, ids.unflatten(1, (workload.batch, -1)), grad)
            self._rows.append(rows)
            starts.append(start)
            changes.append(end - start)
            outputs.append(output)
        self._start = torch.cat(starts)
        self._results = {"the output": torch.cat(outputs), "the update": torch.cat(changes)}

    def confirm(self, side: Side, output: Tensor) -> None:
        """Raise MismatchError unless `side` took the same steps, the last one giving `output`."""
        end = torch.cat([table[rows] for table, rows in zip(side.tables, self._rows, strict=True)])
        with comparing(side.name, "the formulas"):
            # The update rather than the weights, in which a wrong step would be a small error.
            compare_rows({"the output": output, "the update": end - self._start}, self._results)


def _train(family: str, start: Tensor, steps: Tensor, grad: Tensor) -> tuple[Tensor, Tensor]:
    """The last weights and the last output. `steps` is [steps, batch, bag]."""
    weights, squares = start.clone().requires_grad_(), torch.zeros((), device=start.device)
    for bags in steps:
        out = functional.embedding_bag(bags, weights, mode="sum")
        (step,) = torch.autograd.grad(out, weights, grad)
        if family != "sgd":
            square = step.square()
            squares = squares + (square.mean(1, keepdim=True) if family == "rowwise" else square)
            step /= squares.sqrt().add_(EPS)
        weights.detach().sub_(step, alpha=LEARNING_RATE)
    return weights.detach(), out.detach()
