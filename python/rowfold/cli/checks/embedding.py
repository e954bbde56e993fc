"""Embedding tables: a lookup and two updates, with the graph's rows for bags.

That gives empty and long bags, and ids that are looked up once or a thousand times. The second
update starts from the state, and on a GPU the scratch memory, that the first one left.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from rowfold._native import cuda
from rowfold._native.table_calls import (
    OPTIMIZERS,
)
from rowfold.cli.checks import inputs
from rowfold.cli.checks.operation import Operation, Shape
from rowfold.embedding import (
    BoundsCheckMode,
    ComputeDevice,
    Embedding,
    EmbeddingBag,
    EmbeddingLocation,
    OptimType,
    PoolingMode,
    SplitTableBatchedEmbeddingBagsCodegen,
)
from rowfold.graph import Graph

# Steps large enough to show in a half type, and an eps that keeps a gradient near 0 harmless.
_RATE, _EPS = 0.5, 0.125
# Whole 16-byte runs; neither; and more than a warp reads at once.
_EVEN, _ODD, _WIDE = 16, 5, 264
_FEATURE_TABLES = (0, 1, 1, 0)
_BAGS = inputs.NODES // len(_FEATURE_TABLES)
_PADDING = 7  # The source of a heavy row.


def _train(
    forward: Callable[[], Tensor],
    tables: Sequence[Tensor],
    states: Sequence[Tensor | None],
    scales: Tensor | None,
) -> dict[str, Tensor]:
    """What is read comes from the first step, whose weights no device has rounded yet."""
    results: dict[str, Tensor] = {}
    for step in range(2):
        out = forward()
        out.backward(inputs.values(out.shape, out.dtype, out.device, 100 + step))
        results.setdefault("the output", out)
        if scales is not None and scales.grad is not None:
            results.setdefault("the gradient of per_sample_weights", scales.grad.clone())
    for index, table in enumerate(tables):
        results[f"table {index}"] = table
    for index, state in enumerate(states):
        if state is not None:
            results[f"state {index}"] = state.view(inputs.NODES, -1)
    return results


def _one_table(
    graph: Graph,
    weight: Tensor,
    scales: Tensor | None = None,
    mode: str | None = "sum",
    **options: Any,
) -> dict[str, Tensor]:
    """`EmbeddingBag`; or with no `mode`, `Embedding`."""
    offsets, ids = inputs.csr_of(graph)
    options = {"lr": _RATE, "eps": _EPS, "stochastic_rounding": False} | options
    module: Embedding | EmbeddingBag
    with torch.random.fork_rng(devices=[]):  # Stochastic rounding draws its seed here.
        torch.default_generator.manual_seed(0)
        if mode is None:
            module = Embedding.from_pretrained(weight.detach(), False, **options)
            forward = partial(module, ids)
        else:
            module = EmbeddingBag.from_pretrained(weight.detach(), False, mode=mode, **options)
            forward = partial(module, ids, offsets[:-1], scales)
    return _train(forward, [module.weight], [module.first_state, module.second_state], scales)


def _many_tables(
    graph: Graph,
    first: Tensor,
    second: Tensor,
    scales: Tensor | None = None,
    batch_sizes: Sequence[Sequence[int]] | None = None,
    optimizer: OptimType = OptimType.EXACT_ROWWISE_ADAGRAD,
    **options: Any,
) -> dict[str, Tensor]:
    offsets, ids = inputs.csr_of(graph)
    if options.get("bounds_check_mode") == BoundsCheckMode.IGNORE:
        ids[::100], ids[1::100] = -2, inputs.NODES
    on_gpu = EmbeddingLocation.DEVICE, ComputeDevice.CUDA
    place = on_gpu if first.is_cuda else (EmbeddingLocation.HOST, ComputeDevice.CPU)
    module = SplitTableBatchedEmbeddingBagsCodegen(
        [(*weight.shape, *place) for weight in (first, second)],
        _FEATURE_TABLES,
        learning_rate=_RATE,
        eps=_EPS,
        stochastic_rounding=False,
        device=first.device,
        optimizer=optimizer,
        **options,
    ).to(first.dtype)
    tables = module.split_embedding_weights()
    for table, weight in zip(tables, (first, second), strict=True):
        table.copy_(weight.detach())
    forward = partial(module, ids.int(), offsets.int(), scales, None, batch_sizes)
    states = [state for table in module.split_optimizer_states() for state in table]
    return _train(forward, tables, states, scales)


def _operations() -> Iterator[Operation]:
    def one(name: str, width: int, scaled: bool = False, **options: Any) -> Operation:
        shapes: dict[str, Shape] = {"weight": ("S", width)}
        return operation(name, partial(_one_table, **options), shapes, scaled)

    def many(name: str, width: int = _ODD, scaled: bool = False, **options: Any) -> Operation:
        shapes: dict[str, Shape] = {"first": ("S", _EVEN), "second": ("S", width)}
        return operation(f"many tables, {name}", partial(_many_tables, **options), shapes, scaled)

    def operation(name: str, run: Any, shapes: dict[str, Shape], scaled: bool) -> Operation:
        scales: dict[str, Shape] = {"scales": ("E",)} if scaled else {}
        return Operation(name, run, shapes | scales, cuda.UPDATE_PATHS)

    for kind in OPTIMIZERS:
        yield one(f"EmbeddingBag, {kind}", _EVEN, optimizer=kind)
    yield one("EmbeddingBag, wide rows", _WIDE, optimizer="rowwise_adagrad")
    yield one("EmbeddingBag, mean and decay", _ODD, mode="mean", optimizer="sgd", weight_decay=0.25)
    yield one("EmbeddingBag, max", _ODD, mode="max", optimizer="sgd")
    yield one("EmbeddingBag, per_sample_weights", _ODD, True, optimizer="adagrad")
    yield one("EmbeddingBag, stochastic rounding", _EVEN, optimizer="sgd", stochastic_rounding=True)
    yield one("Embedding, padding_idx", _EVEN, mode=None, optimizer="sgd", padding_idx=_PADDING)
    yield many("mean and per_sample_weights", scaled=True, pooling_mode=PoolingMode.MEAN)
    yield many("no pooling", _EVEN, pooling_mode=PoolingMode.NONE, optimizer=OptimType.EXACT_SGD)
    yield many("variable batch sizes", batch_sizes=[[n, _BAGS - n] for n in (0, 1, 100, _BAGS)])
    yield many("clipping and max_norm", gradient_clipping=True, max_norm=2.0)
    yield many("bad ids repaired", bounds_check_mode=BoundsCheckMode.IGNORE)


EMBEDDING_OPERATIONS = list(_operations())
