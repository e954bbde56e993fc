"""`rowfold train` with the attention models."""

import numpy as np
import pytest
import torch

import rowfold.nn
from helpers import GRAPHS, needs_graphs, slow
from rowfold.cli.generate import generate_graph
from rowfold.cli.training.loop import Trainer, train
from rowfold.cli.training.recipes import choose_recipe
from rowfold.cli.training.task import make_task
from rowfold.io import read_npz

every_model = pytest.mark.parametrize("model", ["gat", "gatv2", "transformer"])


@every_model
@pytest.mark.parametrize("dropout", [0, 0.3])
def test_dropout_reaches_attention_and_zero_leaves_nothing_random(model, dropout):
    task, recipe = make_task(generate_graph(200, 10), 0), choose_recipe(model, dropout=dropout)
    trainer = Trainer(task, recipe, rowfold.nn, 0, torch.device("cpu"))
    first, second = (trainer.model(trainer.features, trainer.edge_index) for _ in range(2))
    assert trainer.model.hidden.dropout == trainer.model.output.dropout == dropout
    assert torch.equal(first, second) == (dropout == 0)


@every_model
@pytest.mark.parametrize("hidden", [7, 12])
def test_any_hidden_width_trains(model, hidden):
    recipe = choose_recipe(model, epochs=10, hidden=hidden, dropout=0)
    result = train(make_task(generate_graph(200, 10), 0), recipe)
    assert result.losses[-1] < result.losses[0]


@needs_graphs
@every_model
def test_curves_agree_with_pyg_on_tolokers(model):
    task = make_task(read_npz(GRAPHS / "tolokers.npz"), 0)
    recipe = choose_recipe(model, epochs=5, hidden=8, dropout=0)
    ours, stock = train(task, recipe), train(task, recipe, "torch_geometric.nn")
    assert ours.fast_path
    assert ours.losses == pytest.approx(stock.losses, rel=1e-4)


@needs_graphs
def test_gat_learns_cora_in_a_short_run():
    task = make_task(read_npz(GRAPHS / "cora.npz"), 0)
    # PyG's own layer reaches 0.78 to 0.81 here, depending on the seed.
    assert train(task, choose_recipe("gat", epochs=60)).test_accuracy > 0.75


@slow
@needs_graphs
def test_gat_reaches_the_published_accuracy_on_cora():
    task = make_task(read_npz(GRAPHS / "cora.npz"), 0)
    scores = [train(task, choose_recipe("gat"), seed=seed).test_accuracy for seed in range(5)]
    assert np.mean(scores) == pytest.approx(0.83, abs=0.01)
