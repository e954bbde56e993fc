"""Targets for checkpoints. An input says how to damage a valid one's entries."""

import copy
from dataclasses import replace

import numpy as np
import torch

import rowfold.nn
from readers.choices import Choices, damaged_bytes, damaged_tree
from readers.oracle import unless_refused
from rowfold import embedding
from rowfold.cli.training.checkpoint import Checkpoints
from rowfold.cli.training.loop import Trainer
from rowfold.cli.training.recipes import RECIPES
from rowfold.cli.training.task import Task


def _damaged_tensor(value, choices):
    tensor = value if isinstance(value, torch.Tensor) else torch.ones(2)
    changes = (
        lambda: torch.full_like(tensor, choices.among((0, 1, 7, 100))),
        lambda: -1 - tensor.abs(),
        lambda: (tensor * torch.nan).to(tensor.dtype),
        lambda: tensor.to(choices.among((torch.bool, torch.int32, torch.half, torch.double))),
        lambda: tensor.flatten()[: choices.below(4)],
        lambda: tensor[None],
        lambda: tensor.new_zeros(()),
        lambda: tensor.new_zeros(1).expand(2**40),  # Four bytes in a file.
        lambda: tensor.new_zeros(2**40, 0),
        lambda: tensor.to("meta"),
        lambda: tensor.to_sparse(),
    )
    is_plain = tensor.layout == torch.strided and tensor.is_cpu and tensor.dtype != torch.bool
    return choices.among(changes)() if is_plain and max(tensor.shape, default=0) < 2**40 else value


def _damaged(state, choices):
    for _ in range(choices.below(3)):
        state = damaged_tree(state, choices, _damaged_tensor)
    return state


def _trainer(stopping):
    both = np.arange(2)
    task = Task(np.stack([both, 1 - both]), np.eye(2, dtype=np.float32), both, 2, both, both, both)
    recipe = replace(RECIPES["gcn"], hidden=2, epochs=2, stopping=stopping)
    return Trainer(task, recipe, rowfold.nn, 0, torch.device("cpu"))


_SAVED = {}


def training_checkpoints(data, folder):
    choices, checkpoints = Choices(data), Checkpoints(folder, 1, {"seed": 0})
    if (stopping := choices.among(("plateau", "rising"))) not in _SAVED:
        first = _trainer(stopping)
        first.recipe = replace(first.recipe, epochs=1)
        first.fit(checkpoints=checkpoints)
        _SAVED[stopping] = torch.load(checkpoints.path, weights_only=True)
    torch.save(_damaged(_SAVED[stopping], choices), checkpoints.path)
    checkpoints.path.write_bytes(damaged_bytes(checkpoints.path.read_bytes(), choices))
    trainer = _trainer(stopping)
    if unless_refused(lambda: trainer.resume(checkpoints) or True, folder):
        try:
            trainer.fit()
        except FloatingPointError:  # Weights may be any numbers.
            return
        assert len(trainer.losses) == len(trainer.seconds) > 0


def _split(optimizer):
    specs = [(3, 4, embedding.EmbeddingLocation.HOST, embedding.ComputeDevice.CPU)]
    return embedding.SplitTableBatchedEmbeddingBagsCodegen(specs, optimizer=optimizer)


def _as_fbgemm_saves(own):
    layout = {"rows_per_table": [3], "D_offsets": [0, 4], "weights_offsets": [0], "iter": [2]}
    arrays = {"weights_host": own["weights"], "momentum1_host": own["first_state"]}
    return arrays | {name: torch.tensor(values) for name, values in layout.items()}


_MODULES = (
    (lambda: embedding.EmbeddingBag(3, 4, optimizer="adam", include_last_offset=True), dict),
    (lambda: _split(embedding.OptimType.ADAM), dict),
    (lambda: _split(embedding.OptimType.EXACT_ROWWISE_ADAGRAD), _as_fbgemm_saves),
)


def embedding_checkpoints(data, folder):
    choices = Choices(data)
    make, convert = choices.among(_MODULES)
    module, saved = make(), _damaged(convert(make().state_dict()), choices)
    if not isinstance(saved, dict):
        return
    saved.pop("placeholder_autograd_tensor", None)  # Torch loads that one.
    before = copy.deepcopy(module.state_dict())
    try:
        module.load_state_dict(saved, strict=False)
    except RuntimeError as error:
        if " was not loaded: " not in str(error):
            raise
        torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
    module(torch.tensor([0, 2]), torch.tensor([0, 2])).sum().backward()


SEEDS = {
    "training_checkpoints": [b"\0", b"\1", b"\0\1\0\4\0\0\0\0\0\0\0\0\1\0\0\4"],
    "embedding_checkpoints": [b"\0", b"\1", b"\2", b"\0\1\0\5\0\0\0"],
}
