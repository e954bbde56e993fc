"""Lists of reductions, the variance and the standard deviation, against PyG's aggregations."""

from functools import partial

import numpy as np
import pytest
import torch

import rowfold as rf
from graph_cases import MIXED, SMALL, every_case
from helpers import (
    KernelCalls,
    assert_close,
    assert_equal,
    assert_matches_reference,
    assert_two_derivatives,
    every_dtype,
    integers,
    raises,
    randn,
    saved_sizes,
    using_backend,
    with_gradients,
)

F64 = torch.float64
ALL = ["mean", "max", "std", "sum", "min", "var"]


def pyg(case, x, names, weight=None):
    aggregation_resolver = pytest.importorskip("torch_geometric.nn.resolver").aggregation_resolver
    sources, targets = case.edge_index
    messages = x[sources] if weight is None else x[sources] * weight.unsqueeze(-1)
    parts = [
        aggregation_resolver(n)(messages, targets, dim_size=case.num_dst, dim=0) for n in names
    ]
    return torch.stack(parts, 1)


@every_case
def test_results_and_gradients_are_pygs(case):
    x = randn(case.num_src, 2, 3, dtype=F64)
    actual = with_gradients(rf.aggregate, case.graph(), x, ALL)
    assert_close(actual, with_gradients(partial(pyg, case), x, ALL), ulps=2**14)


@pytest.mark.parametrize("names", [ALL, ["var"], ["max", "sum"], ["std", "min"]], ids="+".join)
def test_edge_weights_scale_the_messages(backend, names):
    x, weight = randn(MIXED.num_src, 2, 3, dtype=F64), randn(MIXED.num_edges, 2, dtype=F64, seed=1)
    actual = with_gradients(rf.aggregate, MIXED.graph(), x, names, weight)
    assert_close(actual, with_gradients(partial(pyg, MIXED), x, names, weight), ulps=2**14)


@every_dtype
def test_every_dtype(fast_backend, dtype):
    x = integers(MIXED.num_src, 19, dtype=dtype)
    assert_matches_reference(lambda x: rf.aggregate(MIXED.graph(), x, ALL), x)


@pytest.mark.parametrize("names", [ALL, "var", "std", ("min", "mean")], ids=str)
@pytest.mark.parametrize("weighted", [False, True])
def test_derivatives(names, weighted):
    inputs = [randn(5, 2, dtype=F64)] + [randn(8, dtype=F64, seed=1)] * weighted
    function = lambda x, weight=None: rf.aggregate(SMALL.graph(), x, names, weight)  # noqa: E731
    assert_two_derivatives(function, *(t.requires_grad_() for t in inputs))


def test_one_kernel_runs_and_saves_nothing_for_an_edge():
    graph, x = MIXED.graph(), randn(MIXED.num_src, 4).requires_grad_()
    with KernelCalls() as seen:
        assert max(saved_sizes(lambda: rf.aggregate(graph, x, ALL))) <= x.numel()
    assert seen.calls == [("statistics", (MIXED.num_src, 4))]


def test_the_result_may_be_changed_in_place():
    graph, x = MIXED.graph(), randn(MIXED.num_src, 3)
    for reduce in (ALL, "std"):
        assert_equal(
            with_gradients(lambda x, r: rf.aggregate(graph, x, r).mul_(2), x, reduce),
            with_gradients(lambda x, r: rf.aggregate(graph, x, r) * 2, x, reduce),
        )


@pytest.mark.parametrize("shape", [(), (3,), (0,)], ids=str)
@pytest.mark.parametrize("reduce", [ALL, "var"], ids=str)
def test_numpy_and_out(reduce, shape):
    graph, x = MIXED.graph(), randn(MIXED.num_src, *shape)
    expected = rf.aggregate(graph, x, reduce)
    assert expected.shape == (MIXED.num_dst, *([6] if reduce == ALL else []), *shape)
    assert_equal(rf.aggregate(graph, x, reduce, out=torch.empty_like(expected)), expected)
    for out in (None, np.empty_like(expected.numpy())):
        assert_equal(torch.from_numpy(rf.aggregate(graph, x.numpy(), reduce, out=out)), expected)


@pytest.mark.parametrize("reduce", [[], ["sum", "sum"], ["gcn"], ["max", None], [["max"]], 3])
def test_a_bad_list_is_named(reduce):
    with raises(ValueError, f"a list of different ones without gcn, got {reduce!r}"):
        rf.aggregate(SMALL.graph(), randn(5, 2), reduce)


def test_on_a_gpu(gpu):
    x, weight = integers(MIXED.num_src, 5), integers(MIXED.num_edges, seed=1)
    with using_backend("reference"):
        expected = with_gradients(rf.aggregate, MIXED.graph(), x, ALL, weight)
    actual = with_gradients(rf.aggregate, gpu.graph(MIXED), gpu.put(x), ALL, gpu.put(weight))
    assert_close(gpu.put(actual, None), expected)
