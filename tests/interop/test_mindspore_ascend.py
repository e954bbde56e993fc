"""rowfold.mindspore.ascend on the real MindSpore, with the emulator in place of an NPU.

`make test-mindspore` builds the library that runs the operators' own definitions and kernels.
"""

import ctypes
import importlib
import os
import re
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
import scipy.special
from numpy.testing import assert_allclose

import rowfold as rf

if not os.environ.get("ROWFOLD_REQUIRE_MINDSPORE"):
    pytest.importorskip("mindspore", reason="MindSpore is not installed: run make test-mindspore")
    if "ROWFOLD_ASCEND_BRIDGE" not in os.environ:
        pytest.skip("the emulator is not built: run make test-mindspore", allow_module_level=True)
ms = importlib.import_module("mindspore")
ascend = importlib.import_module("rowfold.mindspore.ascend")

ROOT = Path(__file__).resolve().parents[2]
DEFINITIONS = ROOT / "src/ascend/operators/definitions.cpp"
CORA = ROOT.parent / "shared/data/graphs/cora.npz"


class HostTensor(ctypes.Structure):
    """As in tests/ascend/python/bridge.cpp."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("dtype", ctypes.c_char_p),
        ("data", ctypes.c_void_p),
        ("bytes", ctypes.c_int64),
        ("ndim", ctypes.c_int64),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
    )


def emulate(name, arrays, attributes):
    tensors = (HostTensor * len(arrays))()
    for i, (label, a) in enumerate(arrays.items()):
        shape = (ctypes.c_int64 * a.ndim)(*a.shape)
        tensors[i] = label.encode(), a.dtype.name.encode(), a.ctypes.data, a.nbytes, a.ndim, shape
    run = ctypes.CDLL(os.environ["ROWFOLD_ASCEND_BRIDGE"]).rowfold_run_operator
    run.restype = ctypes.c_bool
    values = (ctypes.c_double * len(attributes))(*attributes)
    assert run(name.encode(), tensors, ctypes.c_int64(len(arrays)), values)


def check_registration(name, info):
    definition = DEFINITIONS.read_text().split(f"class {name} ")[1].split("OP_ADD")[0]
    declared = re.findall(r'(?:Input|Output|Attr)\("(\w+)"\)(.*)', definition)
    inputs = info["inputs"][3:] if "kPlan" in definition else info["inputs"]
    registered = [*inputs, *info["outputs"], *info.get("attr", [])]
    for (label, line), entry in zip(declared, registered, strict=True):
        assert entry["name"] == label
        assert entry["paramType"] == ("optional" if "OPTIONAL" in line else "required")
        assert entry.get("type", "") in line.lower()


@pytest.fixture(autouse=True)
def calls(monkeypatch):
    """Replaces ops.Custom. MindSpore has to accept each registration, and the definition too."""
    calls, real_custom = [], ms.ops.Custom

    def custom(name, shape, dtype, func_type, bprop, info):
        check_registration(name, info)
        names = real_custom(name, shape, dtype, func_type, bprop, info).input_names
        count = len(info["inputs"])

        def run(*arguments):
            calls.append(dict(zip(names, arguments, strict=True)))
            arrays = {
                label: np.empty(0, np.float32) if tensor is None else tensor.asnumpy().copy()
                for label, tensor in zip(names[:count], arguments, strict=False)
            }
            kind = dtype(*(getattr(each, "dtype", None) for each in arguments))
            out = np.empty(shape(*(a.shape for a in arrays.values())), ms.dtype_to_nptype(kind))
            arrays[info["outputs"][0]["name"]] = out
            variants = [[each[0] for each in variant] for variant in info["dtype_format"]]
            assert [a.dtype.name for a in arrays.values()] in variants
            emulate(name, arrays, arguments[count:])
            for label in ("weights", "first_state", "second_state"):
                if calls[-1].get(label) is not None:
                    calls[-1][label].copy_(ms.Tensor(arrays[label]))
            return ms.Tensor(out)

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


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("reduce", ["sum", "mean"])
def test_gradients_of_rows_and_of_learned_weights(reduce, dtype):
    rng = np.random.default_rng(0)
    g = rf.Graph(rng.integers(0, [[50], [40]], (2, 900)), (50, 40))
    x, grad = rng.random((50, 21)).astype(dtype), rng.random((40, 21)).astype(dtype)
    weight = rng.random(900, np.float32)
    cell = ascend.WeightedAggregate(g, reduce, cores=4)
    out, backward = ms.vjp(cell, ms.Tensor(x), ms.Tensor(weight))
    out, grad_x, grad_weight = (each.asnumpy() for each in (out, *backward(ms.Tensor(grad))))
    assert (out.dtype, grad_x.dtype, grad_weight.dtype) == (dtype, dtype, np.float32)

    sources, targets = g.edge_index
    scale = 1 / np.bincount(targets)[targets] if reduce == "mean" else np.ones(900)
    matrix = scipy.sparse.coo_array((weight * scale, (targets, sources)), (40, 50))
    x, grad = x.astype(np.float64), grad.astype(np.float64)
    rounding = 1e-5 if dtype == np.float32 else 5e-4
    assert_allclose(out, matrix @ x, rtol=rounding)
    assert_allclose(grad_x, matrix.T @ grad, rtol=rounding)
    assert_allclose(grad_weight, (x[sources] * grad[targets]).sum(1) * scale, rtol=1e-5)


def test_learned_weights_of_a_graph_without_edges():
    cell = ascend.WeightedAggregate(rf.Graph(np.zeros((2, 0), np.int64), 3))
    grad_x, grad_weight = ms.grad(cell, (0, 1))(ms.ops.ones((3, 2)), ms.ops.ones(0))
    assert grad_x.asnumpy().tolist() == [[0, 0]] * 3
    assert grad_weight.shape == (0,)


def test_learned_weights_are_checked(calls):
    g, x = rf.Graph(np.array([[0], [1]])), ms.ops.ones((2, 4))
    with pytest.raises(ValueError, match="one of sum, mean, got 'gcn'"):
        ascend.WeightedAggregate(g, "gcn")
    with pytest.raises(ValueError, match=r"edge_weight must have shape \(1,\)"):
        ascend.WeightedAggregate(g)(x, ms.ops.ones(2))
    with pytest.raises(TypeError, match="edge_weight must be float32"):
        ascend.WeightedAggregate(g)(x, ms.ops.ones(1, ms.float16))
    with pytest.raises(TypeError, match="x must be float32 or float16"):
        ascend.WeightedAggregate(g)(x.astype(ms.float64), ms.ops.ones(1))
    assert not calls


def gcn_losses(cora, aggregate, transpose):
    """Two layers and 20 steps of Adam. The dense part is in NumPy, which starts sooner."""
    x = scipy.sparse.csr_array((cora["x_data"], cora["x_indices"], cora["x_indptr"]))
    train, labels = np.flatnonzero(cora["train_mask"]), cora["y"][cora["train_mask"]]
    rng = np.random.default_rng(0)
    weights = [rng.normal(0, 0.1, size).astype(np.float32) for size in [(x.shape[1], 16), (16, 7)]]
    moments, losses = [np.zeros((2, *each.shape), np.float32) for each in weights], []
    for step in range(1, 21):
        hidden = np.maximum(aggregate(x @ weights[0]), 0)
        logits = aggregate(hidden @ weights[1])
        chances = scipy.special.softmax(logits[train], 1)
        losses.append(-np.log(chances[np.arange(len(train)), labels]).mean())
        grad = np.zeros_like(logits)
        grad[train] = (chances - np.eye(7)[labels]) / len(train)
        second = transpose(grad)
        first = transpose(second @ weights[1].T * (hidden > 0))
        grads = [x.T @ first, hidden.T @ second]
        for weight, (mean, square), g in zip(weights, moments, grads, strict=True):
            mean += 0.1 * (g - mean)
            square += 0.001 * (g * g - square)
            weight -= 0.01 * mean / (1 - 0.9**step) / (np.sqrt(square / (1 - 0.999**step)) + 1e-8)
    return losses


@pytest.mark.skipif(not CORA.is_file(), reason="cora.npz is not beside this checkout")
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float16, 1e-3)])
def test_a_gcn_trains_on_cora_to_the_losses_of_the_cpu(dtype, tolerance):
    cora = dict(np.load(CORA))
    loops = np.tile(np.arange(cora["num_nodes"]), (2, 1))
    g = rf.Graph(np.hstack([cora["edge_index"], loops]))
    cell = ascend.Aggregate(g, "gcn")

    def on_cpu(rows):  # Cora is undirected, so this is its own transpose.
        return rf.aggregate(g, rows, "gcn")

    def emulated(function):
        return lambda rows: function(ms.Tensor(rows.astype(dtype))).asnumpy().astype(np.float32)

    expected = gcn_losses(cora, on_cpu, on_cpu)
    assert expected[-1] < expected[0] / 4
    backward = emulated(lambda grad: cell.bprop(None, None, grad)[0])
    assert_allclose(gcn_losses(cora, emulated(cell), backward), expected, rtol=tolerance)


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
    sums = np.zeros((30, 4))
    np.add.at(sums, ids, grad.repeat(5, axis=0) / 5)
    squares = 1 + (sums**2).mean(1)
    assert_allclose(state.asnumpy(), squares, rtol=1e-5)
    assert_allclose(table.asnumpy(), 1 - 0.01 * sums / (np.sqrt(squares)[:, None] + 1), rtol=1e-6)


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
