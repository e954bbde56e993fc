"""`rowfold check`: it passes on this build, and fails when a result is wrong."""

import json
import sys
from dataclasses import replace

import pytest
import torch

import rowfold as rf
from rowfold import _core
from rowfold._native import attention_calls, calls, cuda
from rowfold.cli import main
from rowfold.cli.checks import inputs, operations

FAST_BACKENDS = rf.available_backends()[1:]


@pytest.fixture
def only(monkeypatch):
    def only(*names):
        chosen = [operation for operation in operations.OPERATIONS if operation.name in names]
        monkeypatch.setattr(operations, "OPERATIONS", chosen)

    return only


def report_of(capsys, status):
    assert main(["check", "--device", "cpu", "--json"]) == status
    report = json.loads(capsys.readouterr().out)
    assert report["ok"] == (status == 0)
    return report


def spoil(monkeypatch, module, name, damage):
    """Passes a native call's result through `damage`, on the last back end only."""
    right = getattr(module, name)

    def wrong(*args, **kwargs):
        result = right(*args, **kwargs)
        if rf.get_backend() == FAST_BACKENDS[-1]:
            damage(result)
        return result

    monkeypatch.setattr(module, name, wrong)


def test_every_operation_passes_in_every_dtype_on_every_back_end(capsys):
    before = rf.get_backend(), torch.get_rng_state()
    report = report_of(capsys, 0)
    counts = {result["kernels"]: result["passed"] for result in report["results"]}
    assert counts == dict.fromkeys(FAST_BACKENDS, 4 * len(operations.OPERATIONS))
    assert report["build"]["version"] == rf.__version__
    assert report["devices"][0]["instruction_set"] == rf.get_backend() == before[0]
    assert torch.equal(torch.get_rng_state(), before[1])


@pytest.mark.parametrize("repeats", [False, True])
def test_the_graph_has_rows_of_every_tier_in_both_directions(repeats):
    edge_index = inputs.edge_index(repeats)
    graph = rf.Graph(edge_index, inputs.NODES)
    for stats in (graph.stats, graph.reversed().stats):
        assert min(stats.empty_rows, stats.light_rows, stats.medium_rows, stats.heavy_rows) > 0
    assert (edge_index.unique(dim=1).shape[1] < graph.num_edges) == repeats


@pytest.mark.parametrize(
    ("module", "call", "damage", "operation", "reason"),
    [
        (
            calls,
            "aggregate",
            lambda out: out[-500 % len(out), -1].add_(1),
            "sum, width 5",
            "output 0 differs",
        ),
        (calls, "aggregate", lambda out: out[-1].fill_(torch.nan), "sum into out=", "row 1099"),
        (attention_calls, "backward", lambda g: g[2].mul_(1.1), "gat", "the gradient of value"),
        (calls, "edge_dot", lambda out: 1 / 0, "edge_dot", "ZeroDivisionError"),
    ],
    ids=["one element", "an empty row", "a gradient", "an exception"],
)
def test_a_fault_fails_its_own_checks(
    monkeypatch, capsys, only, module, call, damage, operation, reason
):
    only(operation, "edge_softmax" if module is calls else "max, reversed")
    spoil(monkeypatch, module, call, damage)
    *sound, spoiled = report_of(capsys, 1)["results"]
    assert all(result["passed"] == 8 for result in sound)
    assert spoiled["passed"] == 4
    assert {failure["operation"] for failure in spoiled["failures"]} == {operation}
    assert all(reason in failure["reason"] for failure in spoiled["failures"])


@pytest.mark.parametrize(
    ("option", "value", "operation", "reason"),
    [
        ("learning_rate", 0.25, "EmbeddingBag, sgd", "table 0 differs"),
        ("beta2", 0.5, "EmbeddingBag, adam", "differs"),
        ("frozen_row", -1, "Embedding, padding_idx", "table 0 differs in 1 of"),
        ("max_gradient", 0, "many tables, clipping and max_norm", "differs"),
    ],
)
def test_a_wrong_update_fails_in_every_dtype(
    monkeypatch, capsys, only, option, value, operation, reason
):
    def wrong(batch, options, *arrays):
        if rf.get_backend() != "reference":
            setattr(options, option, value)
        right(batch, options, *arrays)

    right = _core.update
    monkeypatch.setattr(_core, "update", wrong)
    only(operation)
    for result in report_of(capsys, 1)["results"]:
        assert [reason in failure["reason"] for failure in result["failures"]] == [True] * 4


def test_verbose_names_an_operation_before_it_runs(monkeypatch, capsys, only):
    only("edge_dot")
    monkeypatch.setattr(calls, "edge_dot", lambda *_: sys.exit())
    with pytest.raises(SystemExit):
        main(["check", "--verbose"])
    assert capsys.readouterr().out.endswith("edge_dot\n")


def test_a_result_of_another_dtype_fails(monkeypatch, capsys):
    def run(graph, x, reduce):
        return x.detach() if rf.get_backend() == "reference" else x.detach().double()

    monkeypatch.setattr(operations, "OPERATIONS", [replace(operations.OPERATIONS[0], run=run)])
    assert "got torch.float64" in report_of(capsys, 1)["results"][0]["failures"][0]["reason"]


def test_the_text_names_the_failure_and_says_how_to_get_cuda(monkeypatch, capsys, only):
    only("mean, width 5")
    spoil(monkeypatch, calls, "aggregate", torch.Tensor.neg_)
    monkeypatch.setattr(cuda, "_load", lambda: "build it with nvcc")
    assert main(["check"]) == 1
    out = capsys.readouterr().out
    for text in ("No CUDA: build it with nvcc", "4 FAILED", "mean, width 5 (float32): output 0"):
        assert text in out


@pytest.mark.parametrize(("device", "message"), [("tpu", "must be cpu"), ("cuda:99", "available")])
def test_a_bad_device_gets_one_line(capsys, device, message):
    assert main(["check", "--device", device, "--json"]) == 1
    out, err = capsys.readouterr()
    assert out == ""
    assert len(err.splitlines()) == 1
    assert message in err


def test_without_torch_the_extra_is_named(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "torch", None)
    assert main(["check"]) == 1
    assert "pip install 'rowfold[torch]'" in capsys.readouterr().err
