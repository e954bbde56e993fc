"""rowfold.mindspore.ascend on the real MindSpore, with the emulator in place of an NPU.

`make test-mindspore` builds the library that runs the operators' own definitions and kernels.
`EmbeddingTables` has the same tests on the emulator and on the CPU.
"""

import copy
import ctypes
import gc
import importlib
import os
import pickle
import re
import runpy
import weakref
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse
import scipy.special
from numpy.testing import assert_allclose

import rowfold as rf
from rowfold._native.switches import using_determinism

if not os.environ.get("ROWFOLD_REQUIRE_MINDSPORE"):
    pytest.importorskip("mindspore", reason="MindSpore is not installed: run make test-mindspore")
    if "ROWFOLD_ASCEND_BRIDGE" not in os.environ:
        pytest.skip("the emulator is not built: run make test-mindspore", allow_module_level=True)
ms = importlib.import_module("mindspore")
rfms = importlib.import_module("rowfold.mindspore")
ascend = importlib.import_module("rowfold.mindspore.ascend")
simt = importlib.import_module("rowfold.mindspore._simt")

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
    """Replaces each launch. MindSpore has to accept each registration, and the definition too."""
    calls, real_custom = [], ascend.UncastCustom

    def custom(name, shape, dtype, func_type, bprop, info):
        check_registration(name, info)
        operator = real_custom(name, shape, dtype, func_type, bprop, info)
        names, count = operator.input_names, len(info["inputs"])

        def run(*arguments):
            assert (ms.ops.ones(1) * 1).dtype == ms.float32, "to_float would round the inputs"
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

        operator.emulated = run
        return operator

    monkeypatch.setattr(ascend, "UncastCustom", custom)
    monkeypatch.setattr(ms.ops.Custom, "__call__", lambda self, *given: self.emulated(*given))
    for operator in (ascend._spmm, ascend._weight_gradient, ascend._update):
        operator.cache_clear()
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


def test_mixed_precision_rounds_no_input_of_an_operator():
    class Update(ms.nn.Cell):
        def construct(self, table, grad):
            ascend.update_table(table, (), grad, np.array([0]), np.arange(2), learning_rate=1)

    cell = ascend.Aggregate(rf.Graph(np.array([[0], [0]])), "sum", np.float32([1.0001]))
    assert cell.to_float(ms.float16)(ms.ops.ones((1, 1))).asnumpy() == np.float32(1.0001)
    table = ms.ops.ones((1, 1))
    Update().to_float(ms.float16)(table, ms.Tensor([[3.0]]))
    assert table.asnumpy() == -2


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
    with pytest.raises(ValueError, match="learning_rate must be at least 0"):
        ascend.update_table(table, (), grad, ids, offsets, learning_rate=-1)
    with pytest.raises(ValueError, match=r"x must have shape \(30, 4\)"):
        ascend.Aggregate(rf.Graph(np.stack([ids, ids])))(grad)
    assert not calls


def pretend_device(monkeypatch, name):
    real = ms.get_context
    monkeypatch.setattr(
        ms, "get_context", lambda key: name if key == "device_target" else real(key)
    )


def pretend_atlas_350(monkeypatch):
    """The emulator's threads work on the host's memory, and finish before their launch returns."""
    monkeypatch.setenv("ROWFOLD_ASCEND_SIMT_LIBRARY", os.environ["ROWFOLD_ASCEND_BRIDGE"])
    monkeypatch.setattr(simt, "is_atlas_350", lambda: True)
    monkeypatch.setattr(simt, "_on_npu", lambda tensor: tensor.contiguous())
    monkeypatch.setattr(simt, "_lies_on_npu", lambda tensor: True)
    monkeypatch.setattr(ms.runtime, "synchronize", ms.nn.cell._pynative_executor.sync)
    monkeypatch.setattr(ms.runtime, "current_stream", lambda: SimpleNamespace(stream_ptr=int))


@pytest.fixture(params=["CPU", "Ascend", "SIMT"])
def device(request, monkeypatch):
    pretend_device(monkeypatch, "CPU" if request.param == "CPU" else "Ascend")
    pretend_atlas_350(monkeypatch)
    with using_determinism(request.param != "SIMT"):
        yield request.param


# Two tables share a width, two features share a table, and the last table has no feature.
TABLES, FEATURES, BAGS = [(9, 4), (40, 3), (7, 4), (2, 5)], [2, 1, 0, 2], 12


def draw_batch(rng):
    lengths = rng.integers(0, 14, (len(FEATURES), BAGS))
    lengths[:, 1] = 0
    ids = [rng.integers(0, TABLES[t][0], n) for t, n in zip(FEATURES, lengths.sum(1), strict=True)]
    return np.concatenate(ids), np.append(0, lengths.cumsum())


def tables_of(cell):
    return [cell.table(i).asnumpy().astype(np.float64) for i in range(len(cell.shapes))]


def pool(tables, ids, offsets, factors, pooling, grad):
    """The result, the factors' gradient, and each used row's gradient, one lookup at a time."""
    out, grad_factors, grad_rows = np.zeros(grad.shape), np.zeros(len(ids)), {}
    starts = np.cumsum([0, *(TABLES[table][1] for table in FEATURES)])
    for bag, length in enumerate(np.diff(offsets)):
        feature, sample = divmod(bag, BAGS)
        table, at = FEATURES[feature], (sample, slice(*starts[feature : feature + 2]))
        for i in range(offsets[bag], offsets[bag + 1]):
            scale, key = 1 / length if pooling == "mean" else 1, (table, ids[i])
            out[at] += scale * factors[i] * tables[table][ids[i]]
            grad_factors[i] = scale * grad[at] @ tables[table][ids[i]]
            grad_rows[key] = grad_rows.get(key, 0) + scale * factors[i] * grad[at]
    return out, grad_factors, grad_rows


def direction(optimizer, g, state, step, eps):
    if optimizer == "sgd":
        return g
    if optimizer == "adam":
        state += [0.1 * (g - state[0]), 0.001 * (g * g - state[1])]
        return state[0] / (1 - 0.9**step) / (np.sqrt(state[1] / (1 - 0.999**step)) + eps)
    state[0] += g * g if optimizer == "adagrad" else np.mean(g * g)
    return g / (np.sqrt(state[0]) + eps)


def step_of(cell, grad, ids, offsets, factors=None):
    """The result, and the gradient of the factors if there are any."""

    def forward(factors):
        out = cell(ids, offsets, factors)
        return (out * ms.Tensor(grad, ms.float32)).sum(), out

    position = None if factors is None else 0
    (_, out), grads = ms.value_and_grad(forward, position, cell.trainable_params(), True)(factors)
    return out.asnumpy(), None if factors is None else grads[0].asnumpy()


@pytest.mark.parametrize(
    ("optimizer", "pooling", "is_weighted"),
    [
        ("sgd", "sum", True),
        ("sgd", "mean", False),
        ("adagrad", "sum", False),
        ("rowwise_adagrad", "mean", True),
        ("adam", "mean", True),
    ],
)
def test_tables_follow_the_formulas(device, calls, optimizer, pooling, is_weighted):
    rng = np.random.default_rng(0)
    cell = rfms.EmbeddingTables(TABLES, FEATURES, pooling, optimizer, 2, eps=0.1, weight_decay=0.2)
    tables, states = tables_of(cell), {}
    for step, rate in enumerate([0.5, 0.25, 0.125], 1):
        cell.options["learning_rate"] = rate
        (ids, offsets), grad = draw_batch(rng), rng.normal(size=(BAGS, 15))
        factors = rng.random(len(ids), np.float32) if is_weighted else np.ones(len(ids))
        given = ms.Tensor(factors) if is_weighted else None
        out, grad_factors = step_of(cell, grad, ms.Tensor(ids, ms.int32), offsets, given)
        expected = pool(tables, ids, offsets, factors, pooling, grad)
        assert_allclose(out, expected[0], rtol=1e-4, atol=1e-4)
        if is_weighted:
            assert_allclose(grad_factors, expected[1], rtol=1e-4, atol=1e-4)
        for (table, row), g in expected[2].items():
            state = states.setdefault((table, row), np.zeros((2, len(g))))
            weights = tables[table][row]
            weights -= rate * (direction(optimizer, g, state, step, 0.1) + 0.2 * weights)
        for found, table in zip(tables_of(cell), tables, strict=True):
            assert_allclose(found, table, rtol=1e-4, atol=1e-5)
    # Each operator is called once a step for each of the two widths in use. SIMT's update is none.
    operators = {"CPU": 0, "Ascend": 2 + is_weighted, "SIMT": 1 + is_weighted}
    assert len(calls) == 3 * 2 * operators[device]


def test_tables_train_in_a_model_and_resume_from_its_checkpoint(device, tmp_path):
    class Model(ms.nn.Cell):
        def __init__(self):
            super().__init__()
            self.tables = rfms.EmbeddingTables(TABLES, FEATURES, "mean", "adam", learning_rate=0.1)
            self.head = ms.nn.Dense(15, 1, "ones", "zeros")

        def construct(self, ids, offsets, target):
            return ((self.head(self.tables(ids, offsets)) - target) ** 2).mean()

    def train(model, steps):
        optimizer, losses = ms.nn.SGD(model.trainable_params(), 0.01), []
        for _ in range(steps):
            loss, grads = ms.value_and_grad(model, None, optimizer.parameters)(*batch, target)
            optimizer(grads)
            losses.append(float(loss))
        return losses

    batch, target = draw_batch(np.random.default_rng(0)), ms.ops.ones((BAGS, 1)) * 5
    model, resumed, path = Model(), Model(), str(tmp_path / "model.ckpt")
    losses = train(model, 4)
    assert losses[-1] < losses[0] / 4
    ms.save_checkpoint(model, path)
    assert ms.load_param_into_net(resumed, ms.load_checkpoint(path)) == ([], [])
    assert train(resumed, 3) == train(model, 3)


def test_tables_take_empty_batches_and_written_rows(device):
    cell, none = rfms.EmbeddingTables([(3, 2), (3, 1)], learning_rate=1), np.zeros(0, np.int64)
    cell.table(0)[:] = ms.ops.ones((3, 2))
    assert cell(none, np.array([0])).shape == (0, 3)
    assert not step_of(cell, np.ones((1, 3)), none, np.zeros(3, np.int64))[0].any()
    batch = np.array([2]), np.array([0, 1, 1]), ms.Tensor([3.0])
    assert cell(*batch).asnumpy().tolist() == [[3, 3, 0]]  # A lookup alone changes nothing.
    assert step_of(cell, np.ones((1, 3)), *batch)[1].tolist() == [2]
    assert tables_of(cell)[0].tolist() == [[1, 1], [1, 1], [-2, -2]]


ROW_1 = np.array([1]), np.array([0, 1])


def ones_table(**arguments):
    cell = rfms.EmbeddingTables([(3, 2)], learning_rate=1, **arguments)
    cell.table(0)[:] = ms.ops.ones((3, 2))
    return cell


def first_column(cell):
    return tables_of(cell)[0][:, 0].round(4).tolist()


@pytest.mark.parametrize("optimizer", ["sgd", "adagrad", "rowwise_adagrad", "adam"])
def test_several_calls_make_the_step_of_one(device, optimizer):
    rng = np.random.default_rng(0)
    cell = rfms.EmbeddingTables(TABLES, FEATURES, "mean", optimizer, 2, eps=0.1, weight_decay=0.2)
    batches, grads = [draw_batch(rng) for _ in range(3)], rng.normal(size=(3, BAGS, 15))
    factors = [rng.random(len(ids), np.float32) for ids, _ in batches]
    factors[1][:] = 1  # This call gives none.
    tables, sums = tables_of(cell), {}

    def loss(first, last):
        outs = [
            cell(*batch, given) for batch, given in zip(batches, [first, None, last], strict=True)
        ]
        return (ms.ops.stack(outs) * ms.Tensor(grads, ms.float32)).sum()

    found, _ = ms.grad(loss, (0, 1), cell.trainable_params())(*map(ms.Tensor, factors[::2]))
    for i, batch in enumerate(batches):
        _, grad_factors, grad_rows = pool(tables, *batch, factors[i], "mean", grads[i])
        if i != 1:
            assert_allclose(found[i // 2].asnumpy(), grad_factors, rtol=1e-4, atol=1e-6)
        for key, g in grad_rows.items():
            sums[key] = sums.get(key, 0) + g
    for (table, row), g in sums.items():
        weights = tables[table][row]
        weights -= 0.01 * (direction(optimizer, g, np.zeros((2, len(g))), 1, 0.1) + 0.2 * weights)
    for after, table in zip(tables_of(cell), tables, strict=True):
        assert_allclose(after, table, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("is_reentrant", [True, False])
def test_recomputed_calls_make_one_step(is_reentrant):
    cell, batch = ones_table(optimizer="adagrad"), [ms.Tensor(each) for each in ROW_1]

    def loss():
        outs = [ms.recompute(cell, *batch, use_reentrant=is_reentrant) for _ in range(2)]
        return (outs[0] + outs[1]).sum()

    ms.grad(loss, None, cell.trainable_params())()
    assert first_column(cell) == [1, 0, 1]


def test_only_a_pass_that_asks_for_the_trigger_updates(device):
    cell, factors = ones_table(), ms.Tensor([3.0])

    def loss(factors):
        return cell(*ROW_1, factors).sum()

    assert ms.grad(loss)(factors).asnumpy().tolist() == [2]
    cell.trigger.requires_grad = False
    ms.grad(loss, 0, [cell.trigger])(factors)
    assert first_column(cell) == [1, 1, 1]
    cell.trigger.requires_grad = True
    _, unasked = ms.vjp(loss, factors)
    _, asked = ms.vjp(loss, factors, weights=[cell.trigger])
    unasked(ms.Tensor(1.0))
    asked(ms.Tensor(1.0))
    assert first_column(cell) == [1, -2, 1]


def test_tables_go_on_after_a_step_that_failed(device):
    class Failing(ms.nn.Cell):
        def construct(self, x):
            return x * 1

        def bprop(self, x, out, grad):
            raise KeyError("after the lookup's own pass")

    def loss(factors):
        return cell(*ROW_1, Failing()(factors)).sum() + cell.trigger.sum()

    cell, grad = ones_table(), np.ones((1, 2))
    with pytest.raises(IndexError):
        step_of(cell, grad, np.array([3]), ROW_1[1])
    assert step_of(cell, grad, *ROW_1, ms.Tensor([1.0]))[1].tolist() == [2]
    with pytest.raises(KeyError):
        ms.grad(loss)(ms.Tensor([5.0]))
    step_of(cell, grad, *ROW_1)
    assert first_column(cell) == [1, -1, 1]


def test_the_update_uses_the_batch_as_it_was(device):
    cell, (ids, offsets), factors = ones_table(), copy.deepcopy(ROW_1), ms.Tensor([1.0])

    def loss():
        first = cell(ids, offsets, factors)
        ids[0] = 2
        factors[:] = ms.Tensor([3.0])
        second = cell(ids, offsets, factors)
        ids[0] = offsets[1] = 0
        factors[:] = ms.Tensor([5.0])
        return (first + second).sum()

    ms.grad(loss, None, cell.trainable_params())()
    assert first_column(cell) == [1, 0, -2]


@pytest.mark.parametrize("is_first", [True, False])
def test_a_table_that_the_loss_reads_gives_its_old_rows(is_first):
    cell, x = ones_table(), ms.ops.ones((1, 3))

    def loss(x):
        if is_first:
            return ms.mint.matmul(x, cell.table(0)).sum() + cell(*ROW_1).sum()
        return cell(*ROW_1).sum() + ms.mint.matmul(x, cell.table(0)).sum()

    assert ms.grad(loss, 0, cell.trainable_params())(x)[0].asnumpy().tolist() == [[2, 2, 2]]
    assert first_column(cell) == [1, 0, 1]


def test_second_derivatives_of_tables_raise():
    cell = ones_table()
    slope = ms.grad(lambda factors: cell(*ROW_1, factors).sum())
    with pytest.raises(RuntimeError, match="no second derivatives"):
        ms.grad(slope, None, cell.trainable_params())(ms.Tensor([1.0]))
    with pytest.raises(RuntimeError, match="no second derivatives"):
        ms.grad(ms.grad(lambda factors: cell(*ROW_1, factors).square().sum()))(ms.Tensor([1.0]))
    assert first_column(cell) == [1, 1, 1]


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda cell: pickle.loads(pickle.dumps(cell))])
def test_a_copy_of_tables_trains_by_itself(clone):
    cell = ones_table(optimizer="adam")
    step_of(cell, np.ones((1, 2)), *ROW_1)
    other = clone(cell)
    step_of(other, np.ones((1, 2)), *ROW_1)
    assert (first_column(cell), first_column(other)) == ([1, 0, 1], [1, -1, 1])


def test_two_cells_train_in_train_one_step_cell():
    class Model(ms.nn.Cell):
        def __init__(self):
            super().__init__()
            self.users, self.items = ones_table(), ones_table()

        def construct(self, ids, offsets):
            return (self.users(ids, offsets) + 2 * self.items(ids, offsets)).sum()

    model = Model()
    step = ms.nn.TrainOneStepCell(model, ms.nn.Adam(model.trainable_params()))
    for _ in range(2):
        step(*map(ms.Tensor, ROW_1))
    assert (first_column(model.users), first_column(model.items)) == ([1, -1, 1], [1, -3, 1])


def test_tables_are_freed_with_their_cell():
    cell = ones_table()
    step_of(cell, np.ones((1, 2)), *ROW_1)
    stack = weakref.ref(cell.stacks[0])
    del cell
    gc.collect()
    assert stack() is None


def test_tables_refuse_a_bad_step_before_any_write(device, calls):
    cell = rfms.EmbeddingTables([(3, 2), (3, 2)])
    before, grad = tables_of(cell), np.ones((1, 4))
    ids, offsets = np.array([0, 1]), np.arange(3)
    for error, message, batch in [
        (IndexError, "is 3", (np.array([3, 0]), offsets)),  # The stack has such a row.
        (ValueError, "offsets", (ids, np.array([0, 2]))),
        (ValueError, "offsets", (ids, np.array([0, 3, 2]))),
        (TypeError, "int32 or int64", (ids.astype(np.float32), offsets)),
        (TypeError, "ids must be a mindspore.Tensor", ([0, 1], offsets)),
        (ValueError, r"sample_weights must have shape \(2,\)", (ids, offsets, ms.ops.ones(3))),
    ]:
        with pytest.raises(error, match=message):
            step_of(cell, grad, *batch)
    cell.options["learning_rate"] = -1
    with pytest.raises(ValueError, match="learning_rate"):
        step_of(cell, grad, ids, offsets)
    assert np.array_equal(tables_of(cell), before)
    cell.options.clear()
    cell.stacks[0].weight.set_data(ms.ops.ones((2, 6)).transpose())  # A copy would be updated.
    with pytest.raises(ValueError, match="must be contiguous"):
        step_of(cell, grad, ids, offsets)
    assert not calls


@pytest.mark.parametrize("device", ["SIMT"], indirect=True)
def test_what_the_simt_update_refuses(device, monkeypatch):
    cell = rfms.EmbeddingTables([(1, 3), (1, 7000), (1, 2)], optimizer="adam")
    before, grad, batch = tables_of(cell), np.ones((1, 7005)), (np.zeros(3, int), np.arange(4))
    with pytest.raises(ValueError, match="dim must be at most 6144"):
        step_of(cell, grad, *batch)
    monkeypatch.setattr(simt, "_lies_on_npu", lambda tensor: False)
    with pytest.raises(RuntimeError, match="must lie on the NPU"):
        step_of(cell, grad, *batch)
    monkeypatch.delenv("ROWFOLD_ASCEND_SIMT_LIBRARY")
    with pytest.raises(RuntimeError, match="needs ROWFOLD_ASCEND_SIMT_LIBRARY"):
        step_of(cell, grad, *batch)
    assert all(map(np.array_equal, tables_of(cell), before))


def test_another_chip_keeps_its_update_without_determinism(calls, monkeypatch):
    pretend_device(monkeypatch, "Ascend")
    with using_determinism(False):
        step_of(rfms.EmbeddingTables([(3, 2)]), np.ones((1, 2)), np.arange(1), np.arange(2))
    assert calls[-1]["optimizer"] == 0


def test_tables_refuse_to_be_compiled(monkeypatch, tmp_path):
    monkeypatch.setenv("MS_OM_PATH", str(tmp_path))  # The compiler writes a report there.
    cell = rfms.EmbeddingTables([(3, 2)])

    def lookup(ids, offsets):
        return cell(ids, offsets)

    with pytest.raises(RuntimeError, match=r"GRAPH_MODE.*EmbeddingTables.*not supported"):
        ms.jit(lookup)(ms.Tensor([1]), ms.Tensor([0, 1]))


def test_tables_stay_float32_under_mixed_precision(device):
    cell = rfms.EmbeddingTables([(3, 2)], learning_rate=1).to_float(ms.float16)
    (before,) = tables_of(cell)
    step_of(cell, np.ones((1, 2)), np.array([1]), np.arange(2), ms.Tensor([2.0]))
    assert_allclose(tables_of(cell)[0] - before, [[0, 0], [-2, -2], [0, 0]], atol=1e-6)


@pytest.mark.parametrize(
    ("error", "message", "arguments"),
    [
        (ValueError, "pooling must be", {"pooling": "none"}),
        (ValueError, "optimizer must be", {"optimizer": "lamb"}),
        (TypeError, "no option step", {"step": 2}),
        (ValueError, "cores must be at least 1", {"cores": 0}),
        (ValueError, "beta1", {"optimizer": "adam", "beta1": 1}),
        (ValueError, "feature", {"feature_tables": [4]}),
    ],
)
def test_tables_refuse_a_bad_argument(error, message, arguments):
    with pytest.raises(error, match=message):
        rfms.EmbeddingTables(TABLES, **arguments)


@pytest.fixture
def compare(monkeypatch):
    """The part of scripts/ascend-check that follows the build."""
    monkeypatch.setattr(ms, "set_device", lambda name: pretend_device(monkeypatch, name))
    main = runpy.run_path(str(ROOT / "scripts/ascend_compare.py"))["main"]
    return lambda: main(["--nodes", "6", "--cores", "2", "--repeats", "1"])


def test_the_owners_comparison_passes_and_times_every_case(compare, calls, capsys, monkeypatch):
    pretend_atlas_350(monkeypatch)
    assert compare() == 0
    assert len(re.findall(r": ok, .* NPU [\d.]+ ms, CPU [\d.]+ ms", capsys.readouterr().out)) == 10
    assert len(calls) == 2 * (6 * 3 + 4 * 2)  # Each case runs twice. Four of them use SIMT.


def test_the_owners_comparison_reports_each_failure(compare, monkeypatch, capsys):
    def refuse(*arguments):
        raise RuntimeError("no such operator")

    monkeypatch.setattr(ascend, "WeightedAggregate", refuse)
    monkeypatch.setattr(ascend, "update_table", lambda *arguments, **options: None)
    assert compare() == 1
    printed = capsys.readouterr().out
    assert printed.count("RuntimeError: no such operator") == 2
    assert printed.count("FAILED, with an error") == 4
