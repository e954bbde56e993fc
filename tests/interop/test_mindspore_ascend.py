"""What rowfold.mindspore.ascend hands to its operators, which only an NPU can run.

Here NumPy stands in for them, and follows the plan as src/ascend/kernels/layout.h describes it.
"""

import importlib
import os
import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import rowfold as rf

if not os.environ.get("ROWFOLD_REQUIRE_MINDSPORE"):
    pytest.importorskip("mindspore", reason="MindSpore is not installed: run make test-mindspore")
ms = importlib.import_module("mindspore")
ascend = importlib.import_module("rowfold.mindspore.ascend")

DEFINITIONS = Path(__file__).resolve().parents[2] / "src/ascend/operators/definitions.cpp"


def fold(given, source, weights, out, step=1):
    stages, segments, edges = (given[name].asnumpy() for name in ("stages", "segments", "edges"))
    scales, pieces = edges[:, 2].copy().view(np.float32), np.zeros((32 * len(stages), out.shape[1]))
    weights = np.ones(len(edges)) if weights is None else weights.asnumpy()
    for stage, to in enumerate([pieces, out, out]):
        for segment in (s for core in stages for s in range(core[stage], core[stage + 1])):
            span = slice(segments[segment, 0], segments[segment + 1, 0])
            sources, positions = edges[span, 0], edges[span, 1]
            if stage == 2:
                rows = pieces[sources]
            else:
                rows = source.asnumpy()[sources // step] * weights[positions, None]
            to[segments[segment, 1]] = scales[span] @ rows


@pytest.fixture(autouse=True)
def calls(monkeypatch):
    """Replaces ops.Custom. MindSpore has to accept each registration, and the definition too."""
    calls, real_custom = [], ms.ops.Custom

    def custom(name, shape, dtype, func_type, bprop, info):
        definition = DEFINITIONS.read_text().split(f"class {name} ")[1].split("OP_ADD")[0]
        declared = re.findall(r'(?:Input|Output|Attr)\("(\w+)"\)(.*)', definition)
        registered = [*info["inputs"][3:], *info["outputs"], *info.get("attr", [])]
        for (label, line), entry in zip(declared, registered, strict=True):
            assert entry["name"] == label
            assert entry["paramType"] == ("optional" if "OPTIONAL" in line else "required")
            assert entry.get("type", "") in line.lower()
        names = real_custom(name, shape, dtype, func_type, bprop, info).input_names

        def run(*arguments):
            given = dict(zip(names, arguments, strict=True))
            calls.append(given)
            out = np.full(shape(*(getattr(each, "shape", None) for each in arguments)), np.nan)
            if name == "RowfoldSpmm":
                fold(given, given["x"], given["edge_weight"], out)
            return ms.Tensor(out, ms.float32)

        return run

    monkeypatch.setattr(ms.ops, "Custom", custom)
    ascend._update.cache_clear()
    return calls


def test_both_passes_of_aggregate(calls):
    rng = np.random.default_rng(0)
    g = rf.Graph(rng.integers(0, [[50], [40]], (2, 900)), (50, 40))
    x, weight = rng.random((50, 3), np.float32), rng.random(900, np.float32)
    out, grad = ms.value_and_grad(ascend.Aggregate(g, "mean", weight, cores=4))(ms.Tensor(x))
    assert_allclose(out.asnumpy(), rf.aggregate(g, x, "mean", weight), rtol=1e-5)
    sources, targets = g.edge_index
    expected = np.bincount(sources, weight / np.bincount(targets)[targets])
    assert_allclose(grad.asnumpy()[:, 0], expected, rtol=1e-5)
    assert [call["stages"].shape[0] for call in calls] == [4, 4]


def test_gcn_takes_no_weights_as_on_the_cpu():
    with pytest.raises(ValueError, match="takes no edge_weight"):
        ascend.Aggregate(rf.Graph(np.array([[0], [1]])), "gcn", np.ones(1, np.float32))


def test_update_table(calls):
    rng = np.random.default_rng(0)
    ids, offsets, grad = rng.integers(0, 30, 500), np.arange(0, 501, 5), rng.random((100, 4))
    table, state, grad_out = ms.ops.ones((30, 4)), ms.ops.ones(30), ms.Tensor(grad, ms.float32)
    ascend.update_table(table, (state,), grad_out, ids, offsets, "rowwise_adagrad", "mean", eps=1)
    (given,) = calls
    assert (given["optimizer"], given["eps"], given["beta1"], given["step"]) == (2, 1, 0.9, 1)
    assert given["first_state"] is state
    assert given["second_state"] is None
    sums, expected = np.zeros((2, 30, 4))
    fold(given, given["grad_out"], None, sums, step=4)
    np.add.at(expected, ids, grad.repeat(5, axis=0) / 5)
    assert_allclose(sums, expected, rtol=1e-5)


def test_a_table_that_mindspore_would_copy_is_refused():
    table, grad = ms.ops.ones((4, 30)).transpose(), ms.ops.ones((1, 4))
    with pytest.raises(ValueError, match="must be contiguous"):
        ascend.update_table(table, (), grad, np.array([3]), np.array([0, 1]))


def test_a_strided_gradient_reaches_the_update_contiguous(calls):
    grad, factors = ms.ops.ones((4, 2)).transpose(), ms.ops.ones(4)[::2]
    assert not grad.is_contiguous()
    ids, offsets = np.array([3, 4]), np.arange(3)
    ascend.update_table(ms.ops.ones((30, 4)), (), grad, ids, offsets, sample_weights=factors)
    assert calls[0]["grad_out"].is_contiguous()
    assert calls[0]["sample_weights"].is_contiguous()


def test_nothing_out_of_bounds_reaches_an_operator(calls):
    table, grad = ms.ops.ones((30, 4)), ms.ops.ones((1, 4))
    ids, offsets = np.array([3, 29]), np.array([0, 2])
    with pytest.raises(IndexError, match="is 30"):
        ascend.update_table(table, (), grad, ids + 1, offsets)
    with pytest.raises(ValueError, match=r"grad_out must have shape \(1, 4\)"):
        ascend.update_table(table, (), table, ids, offsets)
    with pytest.raises(ValueError, match=r"a state must have shape \(30, 4\)"):
        ascend.update_table(table, (grad,), grad, ids, offsets, "adagrad")
    with pytest.raises(ValueError, match=r"x must have shape \(30, 4\)"):
        ascend.Aggregate(rf.Graph(np.stack([ids, ids])))(grad)
    assert not calls
