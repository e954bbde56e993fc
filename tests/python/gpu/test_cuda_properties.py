"""The properties of test_properties.py on a GPU and on the emulator, round a GPU's own limits."""

from dataclasses import replace
from functools import partial

import pytest
import torch

import rowfold as rf
from helpers import FLOATS, assert_close, every_dtype, every_half, randn, using_backend
from properties import assert_same_but_for_rounding, evaluate, relabelled, seeds
from random_cases import (
    GRAPHS,
    OPERATIONS,
    Call,
    GpuDice,
    crowded,
    extrema,
    many_rows,
    short_rows,
    sums,
)
from random_tables import embedding_step, every_pooling, every_precision
from rowfold._native import cuda
from rowfold.cli.checks.inputs import FixedDropout

every_operation = pytest.mark.parametrize("operation", OPERATIONS)


@pytest.fixture
def dice(request):
    """Seeded by the test's name and parameters, so that a failing one can be run alone."""
    with FixedDropout():
        yield GpuDice(request.node.name)


def on_gpu(gpu, dice, case, call):
    def put(array):  # With its strides, and with what lies in its gaps.
        memory = gpu.put(array.new_empty(0).set_(array.untyped_storage()))
        return memory.as_strided(array.shape, array.stride(), array.storage_offset())

    call = replace(call, arrays={name: put(array) for name, array in call.arrays.items()})
    return gpu.put(evaluate(call, dice.plan(case, gpu.put)), None)


def assert_gives_the_reference(gpu, dice, case, call):
    with using_backend("reference"):
        expected = evaluate(call, case.graph())
    assert_same_but_for_rounding(call, on_gpu(gpu, dice, case, call), expected, "cuda")


@every_operation
@every_dtype
@seeds(1)
def test_every_operation_gives_the_reference(gpu, dice, operation, dtype, seed):
    # Each operation meets each kind of graph, and with more seeds does so in each dtype.
    turn = OPERATIONS.index(operation) + FLOATS.index(dtype) + seed
    case = GRAPHS[turn % len(GRAPHS)](dice)
    assert_gives_the_reference(gpu, dice, case, operation(dice, case, dtype))


@pytest.mark.parametrize("operation", [sums, extrema])
@every_dtype
@seeds(2)
def test_sources_that_are_gathered_often(gpu, dice, operation, dtype, seed):
    case = crowded(dice)
    assert_gives_the_reference(gpu, dice, case, operation(dice, case, dtype))


@seeds(3)
def test_rows_that_are_taken_in_order_of_length(gpu, dice, seed):
    dice.widths = dice.widths[:2]
    case = many_rows(dice)
    call = dice.pick(OPERATIONS)(dice, case, dice.pick(FLOATS))
    assert_gives_the_reference(gpu, dice, case, call)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@seeds(2)
def test_sums_through_cusparse(gpu, dice, dtype, seed):
    case = dice.pick(GRAPHS[1:])(dice)
    case = replace(case, edge_index=case.edge_index.unique(dim=1))
    reduce = dice.pick(["sum", "mean", "gcn"] if case.num_src == case.num_dst else ["sum", "mean"])
    x = randn(case.num_src, dice.near(dice.widths[:7]), dtype=dtype)
    with cuda.preferring("cusparse"), cuda.counting_paths() as runs:
        call = Call(partial(rf.aggregate, reduce=reduce), {"x": x}, {})
        assert_gives_the_reference(gpu, dice, case, call)
    assert runs == {"cusparse": 2}


@every_half
@seeds(2)
def test_attention_on_tensor_cores(gpu, dice, dtype, seed):
    if dtype == torch.bfloat16 and gpu.capability < (8, 0):
        pytest.skip("tensor cores take bfloat16 from sm_80 on")
    case = dice.pick([short_rows, crowded])(dice)
    heads, size, value_size = 1 + dice.below(2), *(16 * dice.rng.integers(1, 9, 2)).tolist()
    arrays = {
        "query": randn(case.num_dst, heads, size, dtype=dtype, seed=1),
        "key": randn(case.num_src, heads, size, dtype=dtype, seed=2),
        "value": randn(case.num_src, heads, value_size, dtype=dtype, seed=3),
    }
    # The weights are rounded to the half type before they meet the values.
    call = Call(rf.dot_attention, arrays, {}, rounds_midway=True)
    with cuda.preferring("tiles"), cuda.counting_paths() as runs:
        assert_gives_the_reference(gpu, dice, case, call)
    assert runs == {"tiles": 3}


@every_operation
@seeds(1)
def test_labels_and_the_order_of_edges_change_only_rounding(gpu, dice, operation, seed):
    dice.widths = dice.widths[:4]
    case = dice.pick([*GRAPHS[1:], crowded])(dice)
    call = operation(dice, case, dice.pick([torch.float32, torch.float64]))
    actual = on_gpu(gpu, dice, *relabelled(dice, case, call))
    assert_same_but_for_rounding(call, actual, on_gpu(gpu, dice, case, call), "cuda")


@every_precision
@every_pooling
@seeds(1)
def test_embedding_steps(gpu, dice, precision, pooling, seed):
    step, ulps = embedding_step(dice, precision, pooling)
    with using_backend("reference"):
        expected = step()
    for path in cuda.UPDATE_PATHS:
        with cuda.preferring(path), cuda.counting_paths() as runs:
            assert_close(gpu.put(step(gpu.device), None), expected, ulps, terms=1, note=path)
        assert runs[path] == 1
