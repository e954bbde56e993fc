"""`rowfold train` on features and labels as they really are, and the scores that it gives."""

import csv
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from command_runs import command, error_of
from helpers import GRAPHS, needs_graphs
from rowfold.cli.generate import generate_graph
from rowfold.cli.training.metrics import auc, macro_f1
from rowfold.io import read_npz, write_npz
from training_runs import alone

NODES = 1000
GRAPH = generate_graph(NODES, 10)
Y = GRAPH.y % 2
RNG = np.random.default_rng(0)
NOISE = RNG.normal(size=NODES)
TIMES = RNG.integers(1_600_000_000, 1_700_000_000, NODES)
AMOUNTS = np.eye(12)[RNG.integers(12, size=NODES)] * np.exp(3 + 4 * Y + NOISE / 2)[:, None]


def files(folder, labels=Y, **columns):
    pd.DataFrame(GRAPH.edge_index.T, columns=["from", "to"]).to_csv(folder / "edges.csv")
    pd.DataFrame(columns).to_csv(folder / "x.csv")
    pd.DataFrame({"label": labels}).to_csv(folder / "y.csv")
    return folder / "edges.csv", "--features", folder / "x.csv", "--labels", folder / "y.csv"


@pytest.mark.parametrize(
    "columns",
    [
        {f"month {i}": AMOUNTS[:, i] for i in range(12)},
        {"signal": 6 * Y + NOISE, "created": TIMES},
        {"signal": 6 * Y + NOISE, "created": pd.to_datetime(TIMES, unit="s")},
        {"signal": np.where(np.arange(NODES) % 50, 6 * Y + NOISE, np.nan)},
        {"signal": np.where(np.arange(NODES) % 200, 6 * Y + NOISE, -999_999)},
        {"category": np.array(list("abcdefgh"))[GRAPH.y], "noise": NOISE},
        {"city": [f"city {i % 40}" for i in range(NODES)], "years": 20 * Y + TIMES % 10},
    ],
    ids=["amounts", "Unix times", "dates", "gaps", "outliers", "categories", "many categories"],
)
def test_no_kind_of_column_ruins_the_model(tmp_path, columns):
    assert alone(*files(tmp_path, **columns), "--model", "sage")["test_accuracy"] > 0.9


def test_scaling_can_be_turned_off(tmp_path):
    arguments = files(tmp_path, signal=6 * Y + NOISE, created=TIMES)
    assert alone(*arguments, "--no-scale", "--model", "sage")["test_accuracy"] < 0.7


def test_the_labels_among_the_features_do_not_give_the_answer_away(tmp_path):
    names = np.array(["cat", "dog"])[Y]
    report = alone(*files(tmp_path, names, noise=NOISE, animal=names), "--epochs", 1)
    assert report["graph"]["features"] == 1


@needs_graphs
def test_a_timestamp_does_not_drown_word_counts(tmp_path):
    cora = read_npz(GRAPHS / "cora.npz")
    x = np.hstack([cora.x.toarray(), np.resize(TIMES, (cora.num_nodes, 1))], dtype=np.float32)
    write_npz(tmp_path / "cora.npz", replace(cora, x=x))
    assert alone(tmp_path / "cora.npz")["test_accuracy"] > 0.79


def test_the_scores_are_those_of_the_predictions(tmp_path):
    arguments = files(tmp_path, GRAPH.y == 0, signal=(GRAPH.y == 0) * 2 + NOISE)
    report = alone(*arguments, "--model", "sage", "--predictions", tmp_path / "out.csv")
    with open(tmp_path / "out.csv", newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["split"] == "test"]
    assert {row[key] for row in rows for key in ("label", "prediction")} == {"True", "False"}
    y, said = (np.array([row[key] == "True" for row in rows]) for key in ("label", "prediction"))
    likeliest = np.array([float(row["probability"]) for row in rows])
    chance = np.where(said, likeliest, 1 - likeliest)
    f1 = [2 * (a & b).sum() / (a.sum() + b.sum()) for a, b in ((y, said), (~y, ~said))]
    assert report["majority_accuracy"] == pytest.approx(np.mean(~y))
    assert report["test_macro_f1"] == pytest.approx(np.mean(f1))
    assert report["test_auc"] == pytest.approx(np.mean(chance[y, None] > chance[~y]), abs=0.005)


def test_a_model_that_has_learnt_nothing_is_shown_up(tmp_path):
    _, _, shown = command("train", *files(tmp_path, TIMES % 10 == 0, noise=NOISE))
    for text in ("majority class", "macro F1", "AUC", "warning: the accuracy is not a point above"):
        assert text in shown


def test_ties_count_half_and_absent_classes_not_at_all():
    assert auc(np.array([True, True, False, False]), np.array([3, 1, 1, 0])) == 0.875
    assert auc(np.array([True, True]), np.array([3, 1])) is None
    assert macro_f1(np.array([0, 0, 3]), np.array([0, 3, 3])) == pytest.approx(2 / 3)


def test_a_quantity_is_not_taken_for_classes(tmp_path):
    arguments = (*files(tmp_path, TIMES, noise=NOISE), "--epochs", 1)
    assert "--max-classes 1000" in error_of("train", *arguments)
    assert alone(*arguments, "--max-classes", 1000)["graph"]["classes"] == 1000


@pytest.mark.parametrize("model", ["gcn", "gat"])
def test_layers_and_learning_rate(tmp_path, model):
    arguments = (*files(tmp_path, noise=NOISE), "--model", model, "--epochs", 3, "--dropout", 0)
    reports = [alone(*arguments, "--layers", layers, "--compare") for layers in (1, 2, 4)]
    assert len({report["loss"] for report in reports}) == 3
    for report in reports:
        assert report["fast_path"]
        assert report["losses"] == pytest.approx(report["pyg"]["losses"], rel=1e-3)
    still = alone(*arguments, "--lr", 1e-9)["losses"]
    assert still == pytest.approx([reports[1]["losses"][0]] * 3, rel=1e-5)
