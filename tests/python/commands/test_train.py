"""`rowfold train`: its task, its loop and its command line."""

import importlib.util
import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch_geometric.nn
from scipy import sparse

import rowfold
from helpers import GRAPHS, needs_graphs
from rowfold._system.process import ProcessDiedError
from rowfold.cli import main
from rowfold.cli.commands.output import print_json
from rowfold.cli.generate import generate_graph
from rowfold.cli.training.loop import train
from rowfold.cli.training.models import Features
from rowfold.cli.training.recipes import choose_recipe
from rowfold.cli.training.stopping import Plateau, RisingLoss
from rowfold.cli.training.task import make_task
from rowfold.io import read_npz

PYG = "torch_geometric.nn"
SMALL = generate_graph(400, 20)
EVEN = np.arange(400) % 2 == 0


@pytest.fixture
def write(tmp_path):
    def write(**changes):
        arrays = vars(replace(SMALL, **changes))
        np.savez(tmp_path / "graph.npz", **{k: v for k, v in arrays.items() if v is not None})
        return str(tmp_path / "graph.npz")

    return write


@pytest.fixture
def in_process(monkeypatch):
    """Spare each run the seconds that a fresh process takes to import torch."""
    monkeypatch.setattr(
        "rowfold.cli.commands.train.run_in_fresh_process",
        lambda run, *args, **kwargs: run(*args, **kwargs),
    )


def error_of(capsys, *arguments):
    assert main(["train", "--json", *arguments]) != 0
    out, err = capsys.readouterr()
    assert out == ""
    assert err.splitlines()[-1].startswith("rowfold: error: ")
    return err.splitlines()[-1]


def test_a_missing_split_is_drawn_from_the_seed_among_labelled_nodes():
    data = replace(SMALL, y=np.where(EVEN, SMALL.y * 1000, -1))
    task, again, other = (make_task(data, seed) for seed in (0, 0, 1))
    assert [len(task.train), len(task.val), len(task.test)] == [120, 40, 40]
    assert sorted([*task.train, *task.val, *task.test]) == list(range(0, 400, 2))
    assert task.train.tolist() == again.train.tolist() != other.train.tolist()
    assert task.num_classes == task.y.max() + 1 == 8
    assert "no split" in task.notes[0]


def test_missing_features_are_made_from_the_graph():
    task = make_task(replace(SMALL, x=None), 0)
    assert any("no features" in note for note in task.notes)
    assert train(task, choose_recipe("sage", epochs=60)).test_accuracy > 0.4  # Chance is 1 in 8.


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
def test_only_word_counts_are_row_normalised(storage):
    def prepared(x, scale=True):
        return sparse.csr_array(make_task(replace(SMALL, x=storage(x)), 0, scale).x).toarray()

    counts = np.random.default_rng(0).poisson(0.03, (400, 50)).astype(np.float32)
    expected = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    np.testing.assert_allclose(prepared(counts), expected, rtol=1e-6)
    weights = np.random.default_rng(0).random((400, 200), np.float32).clip(0.95) - np.float32(0.95)
    np.testing.assert_allclose(prepared(weights).sum(axis=1), 1, rtol=1e-5)
    for other in (-counts, counts + 1, counts * 100):
        np.testing.assert_allclose(prepared(other).mean(axis=0), 0, atol=1e-6)
    for other in (-counts, counts + 1):
        np.testing.assert_array_equal(prepared(other, scale=False), other)


def test_sparse_dropout_is_dropout_and_leaves_no_trace():
    task = make_task(replace(SMALL, x=np.eye(400, dtype=np.float32)), 0)
    features = Features(task, torch.device("cpu"))
    torch.manual_seed(0)
    dropped = features.dropped(0.75)
    assert dropped.unique().tolist() == [0, 4]
    assert 70 < dropped.count_nonzero() == dropped.diagonal().count_nonzero() < 130
    assert torch.equal(features.dropped(0), torch.eye(400))


def test_rising_loss_compares_with_the_mean_of_its_window():
    rule = RisingLoss(patience=2)
    assert [rule.should_stop(loss) for loss in (1, 5, 9, 3, 5, 4.5)] == [False] * 5 + [True]


def test_plateau_waits_on_either_record_and_keeps_the_weights_that_set_both():
    model = torch.nn.Linear(1, 1)
    rule, stops = Plateau(2, model), []
    for epoch, scores in enumerate([(3, 0.5), (2, 0.6), (4, 0.1), (1, 0.1), (4, 0.1), (4, 0.1)]):
        torch.nn.init.constant_(model.bias, epoch)
        stops.append(rule.should_stop(*scores))
    rule.restore_best()
    assert stops == [False] * 5 + [True]
    assert model.bias.item() == 1


def test_training_stops_early_unless_epochs_are_given_or_nothing_validates():
    noise = replace(SMALL, y=np.random.default_rng(0).integers(8, size=400))
    task = make_task(noise, 0)
    stopped = train(task, choose_recipe("sage")).epochs
    assert stopped < 200
    assert train(task, choose_recipe("sage", epochs=stopped + 5)).epochs == stopped + 5
    unvalidated = make_task(replace(noise, train_mask=EVEN, test_mask=~EVEN), 0)
    result = train(unvalidated, choose_recipe("sage"))
    assert (result.epochs, result.val_accuracy) == (200, None)


@pytest.mark.parametrize("model", ["gcn", "sage", "sage-max"])
def test_curves_agree_with_pyg(model):
    task, recipe = make_task(SMALL, 0), choose_recipe(model, epochs=10)
    ours, stock = train(task, recipe, seed=1), train(task, recipe, PYG, seed=1)
    assert (ours.fast_path, stock.fast_path) == (True, False)
    assert ours.losses == pytest.approx(stock.losses, rel=1e-3)
    assert ours.losses != train(task, recipe, seed=2).losses


@needs_graphs
def test_gcn_reaches_the_published_accuracy_on_cora():
    task = make_task(read_npz(GRAPHS / "cora.npz"), 0)
    scores = [train(task, choose_recipe("gcn"), seed=seed).test_accuracy for seed in range(5)]
    assert np.mean(scores) == pytest.approx(0.815, abs=0.01)


def test_the_whole_command_prints_one_json_object():
    command = [sys.executable, "-m", "rowfold", "train", "--compare", "--epochs", "5", "--json"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    report = json.loads(done.stdout)
    pyg = report["pyg"]
    for side in (report, pyg):
        assert 0 <= side["test_accuracy"] <= 1
        assert side["epochs"] == len(side["losses"]) == 5
        assert side["loss"] == side["losses"][-1]
    assert report["fast_path"]
    assert report["losses"] == pytest.approx(pyg["losses"], rel=1e-3)
    assert report["speedup"] == pyg["seconds_per_epoch"] / report["seconds_per_epoch"]
    assert report["memory_ratio"] == pyg["peak_memory_bytes"] / report["peak_memory_bytes"]
    assert pyg["peak_memory_bytes"] > report["graph"]["edges"] * report["hidden"] * 4
    assert "test accuracy" in done.stderr


@pytest.mark.usefixtures("in_process")
def test_the_table_and_the_notes(write, capsys):
    assert main(["train", write(x=None), "--compare", "--epochs", "2"]) == 0
    out = capsys.readouterr().out
    for text in ("400 nodes", "no features", "test accuracy", "time per epoch", "PyG / rowfold"):
        assert text in out


@pytest.mark.usefixtures("in_process")
def test_a_fallback_is_never_silent(write, capsys, monkeypatch):
    def falling_back(*args, **kwargs):
        layer = torch_geometric.nn.GCNConv(*args, **kwargs)
        layer.register_forward_hook(
            lambda layer, *_: setattr(layer, "fallback_reason", "why" if layer.training else None)
        )
        return layer

    monkeypatch.setattr("rowfold.nn.GCNConv", falling_back)
    assert main(["train", write(), "--epochs", "1", "--json"]) == 0
    out, err = capsys.readouterr()
    report = json.loads(out)
    assert (report["fast_path"], report["fallback_reasons"]) == (False, ["GCNConv: why"])
    assert "GCNConv: why" in err


@pytest.mark.parametrize(
    ("failure", "text"), [(MemoryError(), "out of memory"), (ProcessDiedError("killed"), "killed")]
)
def test_rowfolds_result_survives_pygs_failure(write, capsys, monkeypatch, failure, text):
    def run(function, *args, **kwargs):
        if PYG in args:
            raise failure
        return function(*args, **kwargs)

    monkeypatch.setattr("rowfold.cli.commands.train.run_in_fresh_process", run)
    assert main(["train", write(), "--compare", "--epochs", "1", "--json"]) == 0
    out, err = capsys.readouterr()
    report = json.loads(out)
    assert (report["epochs"], report["pyg"], report["speedup"]) == (1, {"error": text}, None)
    assert f"PyG did not finish: {text}" in err


@pytest.mark.usefixtures("in_process")
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--model mlp", "model must be one of gcn"),
        ("--epochs 0", "epochs must be"),
        ("--epochs ten", "--epochs"),
        ("--hidden 0", "hidden must be"),
        ("--dropout 1", "dropout must be"),
        ("--dropout nan", "dropout must be"),
        ("--lr 0", "lr must be"),
        ("--lr nan", "lr must be"),
        ("--lr 1e30", "the loss became"),
        ("--layers 0", "layers must be"),
        ("--seed -1", "seed must be"),
        ("--device gpu", "device must be"),
        ("--device cuda:99", "not available"),
        ("--device meta", "not available"),
        ("--colour", "--colour"),
        ("--both-directions", "need a GRAPH"),
        ("absent.npz", "absent.npz: No such file"),
    ],
)
def test_bad_options_get_one_line(capsys, arguments, cause):
    assert cause in error_of(capsys, *arguments.split())


@pytest.mark.usefixtures("in_process")
@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"y": None}, "no labels"),
        ({"y": np.eye(400, 3)}, "multi-label"),
        ({"y": SMALL.y + 0.5}, "whole numbers"),
        ({"y": SMALL.y * 0}, "at least 2 classes"),
        ({"num_nodes": 399}, "out of the range"),
        ({"train_mask": EVEN}, "test_mask is missing"),
        ({"train_mask": EVEN & False, "test_mask": EVEN}, "train_mask is missing or selects no"),
        ({"train_mask": EVEN, "test_mask": ~EVEN, "y": SMALL.y - 1}, "has no label"),
        ({"y": np.arange(400)}, "400 different values for 400 nodes"),
    ],
)
def test_unusable_files_get_one_line(write, capsys, changes, cause):
    assert cause in error_of(capsys, write(**changes))


@pytest.mark.parametrize(("module", "extra"), [("typer", "cli"), ("torch_geometric", "torch")])
def test_a_missing_extra_is_named(capsys, monkeypatch, module, extra):
    find = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda n: None if n == module else find(n))
    assert f"rowfold[{extra}]" in error_of(capsys)


def test_json_holds_no_nan(capsys):
    print_json({"a": [1.5, float("nan")], "b": {"c": float("inf")}})
    assert json.loads(capsys.readouterr().out) == {"a": [1.5, None], "b": {"c": None}}


def test_version(capsys):
    assert main(["--version"]) == 0
    assert capsys.readouterr().out == f"rowfold {rowfold.__version__}\n"


def test_help_does_not_import_torch():
    program = (
        "import sys; from rowfold.cli import main;"
        "sys.exit(main(['--help']) or main(['train', '--help']) or 'torch' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0
    assert "early stopping" in done.stdout


def test_the_demo_prints_no_warning():
    command = [sys.executable, "-m", "rowfold", "train", "--compare", "--epochs", "1"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "time per epoch" in done.stdout
    assert "Warning" not in done.stdout + done.stderr
