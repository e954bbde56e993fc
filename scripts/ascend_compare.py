"""Checks the installed Ascend operators against the CPU kernels, and times both."""

import argparse
import functools
import statistics
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import mindspore as ms  # type: ignore[import-not-found]
import numpy as np

import rowfold as rf
from rowfold._native import table_calls
from rowfold._native.arrays import NUMPY
from rowfold._native.switches import using_determinism

DEGREE, BAG_LENGTH, NUM_TABLES, DIM = 20, 20, 4, 64


class Case(NamedTuple):
    """Each side does the same work, and returns the same results."""

    on_npu: Callable[[], Sequence[Any]]
    on_cpu: Callable[[], Sequence[Any]]
    tolerance: float = 1e-4


def aggregation(nodes: int, cores: int, dtype: str) -> Case:
    """A weighted mean at Reddit's width, with the gradients of rows and weights."""
    from rowfold.mindspore.ascend import WeightedAggregate

    rng = np.random.default_rng(0)
    edges = rng.integers(0, nodes, (2, DEGREE * nodes))
    g, reverse = rf.Graph(edges, nodes), rf.Graph(edges[::-1].copy(), nodes)
    x, grad = rng.random((2, nodes, 602), np.float32).astype(dtype)
    weight = rng.random(g.num_edges, np.float32)
    cell, tensors = WeightedAggregate(g, "mean", cores), [ms.Tensor(a) for a in (x, weight, grad)]
    scale = (1 / np.bincount(edges[1])[edges[1]]).astype(np.float32)
    # On the CPU, the weights' gradient is that of sample weights, with a bag for each target.
    wide_x, wide_grad = x.astype(np.float32).ravel(), grad.astype(np.float32).ravel()
    order = np.argsort(edges[1], kind="stable")
    offsets = np.append(0, np.bincount(edges[1], minlength=nodes).cumsum())
    bags = table_calls.prepare(NUMPY, [x.shape], [0], "mean", edges[0][order], offsets)

    def on_npu() -> Sequence[Any]:
        out, backward = ms.vjp(cell, *tensors[:2])
        return out, *backward(tensors[2])

    def on_cpu() -> Sequence[Any]:
        grad_weight = np.empty_like(weight)
        grad_weight[order] = table_calls.sample_weight_gradient(
            NUMPY, bags, wide_x, wide_grad, None
        )
        grad_x = rf.aggregate(reverse, grad, "sum", weight * scale)
        return rf.aggregate(g, x, "mean", weight), grad_x, grad_weight

    return Case(on_npu, on_cpu, 1e-4 if dtype == "float32" else 2e-3)


def training_step(rows: int, cores: int, optimizer: str, pooling: str) -> Case:
    """A weighted lookup in several tables, the sample weights' gradient, and the update."""
    from rowfold.mindspore import EmbeddingTables

    rng, size, shapes = np.random.default_rng(0), max(rows // 25, 1), [(rows, DIM)] * NUM_TABLES
    ids = rng.integers(0, rows, NUM_TABLES * size * BAG_LENGTH)
    offsets = np.arange(0, len(ids) + 1, BAG_LENGTH)
    factors, grad = (
        rng.random(len(ids), np.float32),
        rng.random((size, NUM_TABLES * DIM), np.float32),
    )
    cell = EmbeddingTables(shapes, None, pooling, optimizer, cores)
    (stack,), tensors = cell.stacks, (ms.Tensor(factors), ms.Tensor(grad))
    parameters = [stack.weight, *stack.states]
    arrays = [parameter.asnumpy().flatten() for parameter in parameters]
    options = table_calls.UpdateOptions()
    options.optimizer = table_calls.OPTIMIZERS[optimizer]

    def on_npu() -> Sequence[Any]:
        out, backward = ms.vjp(
            lambda factors: cell(ids, offsets, factors), tensors[0], weights=[cell.trigger]
        )
        return out, *backward(tensors[1])[0], *parameters

    def on_cpu() -> Sequence[Any]:
        batch = table_calls.prepare(NUMPY, shapes, range(NUM_TABLES), pooling, ids, offsets)
        out = table_calls.lookup(NUMPY, batch, arrays[0], factors, grad.shape)
        grad_factors = table_calls.sample_weight_gradient(
            NUMPY, batch, arrays[0], grad.ravel(), None
        )
        weights, first, second = (*arrays, None, None)[:3]
        given = grad.ravel(), factors, None, (None, None)
        table_calls.update(NUMPY, batch, options, (weights, first, second), *given)
        options.step += 1
        return out, grad_factors, *arrays

    return Case(on_npu, on_cpu)


def cases(nodes: int, cores: int) -> Iterator[tuple[str, bool, Callable[[], Case]]]:
    """Each one's name, whether it is deterministic, and what makes it."""
    from rowfold.mindspore._simt import is_atlas_350

    for dtype in ("float32", "float16"):
        yield f"aggregate {dtype}", True, functools.partial(aggregation, nodes, cores, dtype)
    poolings = {"sgd": "sum", "adagrad": "mean", "rowwise_adagrad": "sum", "adam": "mean"}
    for pair in poolings.items():
        make = functools.partial(training_step, nodes, cores, *pair)
        yield f"tables {' '.join(pair)}", True, make
        if is_atlas_350():
            yield f"tables {' '.join(pair)} SIMT", False, make


def error_of(case: Case) -> float:
    """The largest difference, as a share of the largest number of its result. NaN stays NaN."""
    errors = []
    for tensor, array in zip(case.on_npu(), case.on_cpu(), strict=True):
        found, expected = tensor.asnumpy().ravel(), array.ravel().astype(np.float32)
        errors.append(np.abs(found - expected).max() / np.abs(expected).max())
    return float(np.max(errors))


def milliseconds(work: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        ms.runtime.synchronize()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


def passes(name: str, case: Case, repeats: int) -> bool:
    error = error_of(case)
    if not error <= case.tolerance:
        print(f"{name}: FAILED, with an error of {error:.1e}", flush=True)
        return False
    npu, cpu = milliseconds(case.on_npu, repeats), milliseconds(case.on_cpu, repeats)
    print(f"{name}: ok, error {error:.1e}, NPU {npu:.2f} ms, CPU {cpu:.2f} ms", flush=True)
    return True


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cores", type=int, default=40, help="vector cores: 48 on a 910B1")
    parser.add_argument("--nodes", type=int, default=100_000, help="also each table's rows")
    parser.add_argument("--repeats", type=int, default=10, help="timed calls of each case")
    given = parser.parse_args(arguments)
    if min(given.cores, given.nodes, given.repeats) < 1:
        parser.error("--cores, --nodes and --repeats must be at least 1")
    ms.set_device("Ascend")  # rowfold.mindspore has to be imported after this.
    failures = 0
    for name, is_deterministic, make in cases(given.nodes, given.cores):
        try:
            with using_determinism(is_deterministic):
                failures += not passes(name, make(), given.repeats)
        except Exception:  # The other cases may still tell something.
            print(f"{name}: FAILED\n{traceback.format_exc()}", flush=True)
            failures += 1
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
