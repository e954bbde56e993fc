"""Reordering a graph, and timing each kernel before and after, in turn."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from time import perf_counter
from typing import Any

import torch
from torch import Tensor

import rowfold
from rowfold.cli.bench import inputs
from rowfold.cli.bench.check import MismatchError, compare_rows
from rowfold.cli.bench.settings import Settings
from rowfold.cli.bench.timing import Timer, interleave, ratio
from rowfold.cli.inspection.kernels import KERNELS, Kernel
from rowfold.cli.inspection.payback import epochs_to_pay
from rowfold.graph import Graph
from rowfold.ops.ordering import find_order, measure_locality

Row = dict[str, Any]


@dataclass(frozen=True)
class Reordered:
    method: str
    used: str
    order: Tensor
    graph: Graph
    order_seconds: float
    cost_seconds: float  # Also of planning the new graph both ways, and of moving the features.

    def describe(self) -> Row:
        names = ("method", "used", "order_seconds", "cost_seconds")
        locality = measure_locality(self.graph)
        return {name: getattr(self, name) for name in names} | {"locality": locality}


def reorder_timed(graph: Graph, method: str, settings: Settings) -> Reordered:
    device = settings.device
    # Neither loading a library nor the given graph's transpose, which training needs anyway, is a
    # cost of the method that happens to go first.
    find_order(inputs.toy_graph().graph, method)
    graph.reversed().stats  # noqa: B018
    x = torch.ones(graph.num_src, settings.widths[0], device=device.name)
    device.synchronize()
    start = perf_counter()
    order, used = find_order(graph, method)
    ordered = perf_counter()
    permuted = graph.permute(order)
    permuted.reversed().stats  # noqa: B018
    x.index_select(0, order)
    device.synchronize()
    return Reordered(method, used, order, permuted, ordered - start, perf_counter() - start)


def measure_kernel(
    name: str, graph: Graph, orders: Sequence[Reordered], settings: Settings, layers: int
) -> Row:
    kernel, width = KERNELS[name], settings.widths[0]
    operands = [
        inputs.normal(math.prod(shape), 1, settings.device, seed).view(shape)
        for seed, shape in enumerate(kernel.shapes(graph, width))
    ]
    grad = _checked_output(name, graph, orders, operands)
    # The values do not affect the time, so every order reads the very same memory.
    graphs = [graph, *(order.graph for order in orders)]
    forward = _time([partial(kernel.forward, g, *operands) for g in graphs], settings)
    leaves = [operand.requires_grad_() for operand in operands]
    training = _time([partial(_train, kernel, g, leaves, grad) for g in graphs], settings)
    rowfold.empty_cache()

    after = {}
    for index, order in enumerate(orders, 1):
        gain, before = training[index]["gain"], training[0]["seconds"]
        after[order.method] = {
            "forward": forward[index],
            "training": training[index],
            "epochs_to_pay": None
            if order.used == "identity"
            else epochs_to_pay(order.cost_seconds, before, gain, layers),
        }
    return {
        "flops": kernel.flops * graph.num_edges * width,
        "bytes": kernel.moved_bytes(graph, width),
        "before": {"forward": forward[0], "training": training[0]},
        "after": after,
    }


def _checked_output(
    name: str, graph: Graph, orders: Sequence[Reordered], operands: Sequence[Tensor]
) -> Tensor:
    kernel = KERNELS[name]
    out: Tensor = kernel.forward(graph, *operands)
    for new in orders:
        got = kernel.forward(new.graph, *kernel.permuted(operands, new.order))
        try:
            compare_rows({"the output": got}, {"the output": out[new.order]})
        except MismatchError as error:
            raise MismatchError(f"{name} changes in {new.used} order: {error}") from None
    return out


def _train(kernel: Kernel, graph: Graph, leaves: Sequence[Tensor], grad: Tensor) -> None:
    torch.autograd.grad(kernel.forward(graph, *leaves), leaves, grad)


def _time(calls: Sequence[Callable[[], Any]], settings: Settings) -> list[Row]:
    """Each call's seconds, and for all but the first, the first's time over its own."""
    first, *others = timers = [Timer(call, settings.device.synchronize) for call in calls]
    first.call()  # Fills the pool of buffers, which the others share.
    for timer in timers:
        timer.warm_up()
    interleave(first, others, [], settings)
    rows: list[Row] = [{"seconds": first.seconds}]
    for timer in others:
        loss = ratio(timer, first)
        gain = {"median": 1 / loss["median"], "low": 1 / loss["high"], "high": 1 / loss["low"]}
        rows.append({"seconds": timer.seconds, "gain": gain})
    return rows
