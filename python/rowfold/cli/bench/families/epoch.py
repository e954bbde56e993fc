"""A training step as `rowfold train` takes it. On a small graph this measures call overhead."""

from collections.abc import Iterator

import torch
import torch_geometric.nn

import rowfold.nn
from rowfold.cli.bench.case import OURS, Case, Contender, NotApplicableError
from rowfold.cli.bench.check import Results, compare_network, gradients_of, require_fast_path
from rowfold.cli.bench.peers import PYG
from rowfold.cli.bench.settings import Settings
from rowfold.cli.training.loop import Trainer
from rowfold.cli.training.recipes import RECIPES
from rowfold.cli.training.task import make_task
from rowfold.io import GraphData

# PyG's messages and their gradients; each side's dense features and their dropout.
_EDGE_ARRAYS = 6
_FEATURE_ARRAYS = 6


def cases(data: GraphData, settings: Settings) -> Iterator[Case]:
    if data.x is None or data.y is None:
        raise NotApplicableError("the graph needs features and labels")
    try:
        task = make_task(data, seed=0)
    except ValueError as error:
        raise NotApplicableError(str(error)) from None
    recipe, device = RECIPES["gcn"], torch.device(settings.device.name)
    messages = (data.num_edges + data.num_nodes) * max(recipe.hidden, task.num_classes)
    floats = _EDGE_ARRAYS * messages + _FEATURE_ARRAYS * data.num_nodes * task.x.shape[1]
    if shortage := settings.device.shortage(4 * floats):
        raise NotApplicableError(f"training {shortage}")
    yield Case(
        _contender(OURS, Trainer(task, recipe, rowfold.nn, 0, device)),
        [_contender(PYG, Trainer(task, recipe, torch_geometric.nn, 0, device))],
        compare=compare_network,
    )


def _contender(name: str, trainer: Trainer) -> Contender:
    def read(_: None) -> Results:
        require_fast_path(trainer.model)
        return {"output": torch.tensor(trainer.losses[-1])} | gradients_of(trainer.model)

    return Contender(name, trainer.step, read)
