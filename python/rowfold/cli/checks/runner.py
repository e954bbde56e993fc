"""Running an operation forward and backward, and comparing it with the reference."""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from rowfold._native.arrays import FLOATS
from rowfold._native.torch_arrays import DTYPES
from rowfold.cli.bench.check import MismatchError, Results, compare_rows
from rowfold.cli.checks import inputs
from rowfold.cli.checks.operation import Operation
from rowfold.cli.checks.targets import REFERENCE, Target
from rowfold.graph import Graph


class Outcome(NamedTuple):
    target: Target
    operation: str
    dtype: str
    failure: str | None


def run_checks(operations: Sequence[Operation], targets: Sequence[Target]) -> Iterator[Outcome]:
    for operation in operations:
        for dtype in FLOATS:
            expected = functools.cache(functools.partial(compute, operation, dtype, REFERENCE))
            for target in targets:
                if not target.serves(operation, dtype):
                    continue
                repeats, failure = target.takes_repeated_edges, None
                try:
                    got = compute(operation, dtype, target, repeats)
                    _compare(got, expected(repeats), operation.cancels)
                except MismatchError as error:
                    failure = str(error)
                except Exception as error:  # One broken operation must not hide the others.
                    failure = f"{type(error).__name__}: {error}"
                yield Outcome(target, operation.name, dtype, failure)


def compute(operation: Operation, dtype: str, target: Target, repeats: bool) -> Results:
    """The outputs and the gradients, on the CPU."""

    def values(shape: Sequence[int], seed: int) -> Tensor:
        return inputs.values(shape, DTYPES[dtype], target.device, seed)

    edge_index = inputs.edge_index(repeats).to(target.device)
    shapes = operation.shapes(inputs.NODES, inputs.NODES, edge_index.shape[1]).items()
    leaves = {
        name: values(shape, seed).requires_grad_() for seed, (name, shape) in enumerate(shapes)
    }
    with target.selected():
        with inputs.FixedDropout():
            result = operation(Graph(edge_index, inputs.NODES), **leaves)
        results = result if isinstance(result, dict) else _with_gradients(result, leaves)
    return {name: tensor.detach().cpu() for name, tensor in results.items()}


def _with_gradients(result: Tensor | tuple[Tensor, ...], leaves: Results) -> Results:
    outputs = result if isinstance(result, tuple) else (result,)
    results = {f"output {i}": output for i, output in enumerate(outputs)}
    if outputs[0].requires_grad:
        seeds = [inputs.values(o.shape, o.dtype, o.device, 100 + i) for i, o in enumerate(outputs)]
        gradients = torch.autograd.grad(outputs, list(leaves.values()), seeds)
        results.update(zip((f"the gradient of {n}" for n in leaves), gradients, strict=True))
    return results


def _compare(got: Results, wanted: Results, cancels: bool) -> None:
    def rows(results: Results) -> Results:
        return {
            name: t.flatten() if cancels and t.itemsize == 2 and "gradient" in name else t
            for name, t in results.items()
        }

    compare_rows(rows(got), rows(wanted))
    for name, tensor in wanted.items():
        if got[name].dtype != tensor.dtype:
            raise MismatchError(f"{name} must be {tensor.dtype}, got {got[name].dtype}")
