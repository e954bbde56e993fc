"""Training steps of one PyG model, as it is and after `rowfold.accelerate`."""

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
import torch_geometric.nn
from torch import Tensor

import rowfold
from rowfold.cli.bench import inputs
from rowfold.cli.bench.case import OURS, Contender
from rowfold.cli.bench.check import Results, gradients_of, require_fast_path
from rowfold.cli.bench.device import Device

CLASSES = 16
MODELS = ("GCN", "SAGE-max", "GIN", "GATv2")

# From a model to its output and the labels.
Predict = Callable[[Any], tuple[Tensor, Tensor]]


def ready_made(name: str, width: int, layers: int, out: int = CLASSES) -> torch.nn.Module:
    """One of PyG's own models, whose input and hidden layers are `width` wide."""
    models: dict[str, tuple[Any, dict[str, Any]]] = {
        "GCN": (torch_geometric.nn.GCN, {}),
        "SAGE": (torch_geometric.nn.GraphSAGE, {}),
        "SAGE-max": (torch_geometric.nn.GraphSAGE, {"aggr": "max"}),
        "GIN": (torch_geometric.nn.GIN, {}),
        "GATv2": (torch_geometric.nn.GAT, {"v2": True, "heads": math.gcd(width, 4)}),
    }
    cls, options = models[name]
    model: torch.nn.Module = cls(width, width, layers, out, **options)
    return model


def build(make: Callable[[], torch.nn.Module], side: str, device: Device) -> torch.nn.Module:
    """The model for one side. Every side starts from the same weights."""
    torch.manual_seed(0)
    model = make().to(device.name)
    return rowfold.accelerate(model) if side == OURS else model


def labels(count: int, device: Device) -> Tensor:
    return torch.randint(CLASSES, (count,), generator=inputs.seeded(1)).to(device.name)


class Trainer:
    def __init__(self, model: torch.nn.Module) -> None:
        self.model, self.optimizer = model, torch.optim.Adam(model.parameters())

    def step(self, predict: Predict) -> Tensor:
        """Forward, loss, backward and Adam's update."""
        self.optimizer.zero_grad()
        out, wanted = predict(self.model)
        F.cross_entropy(out, wanted).backward()
        self.optimizer.step()
        return out.detach()

    def read(self, out: Tensor) -> Results:
        require_fast_path(self.model)
        return {"output": out} | gradients_of(self.model)


def contender(
    side: str, make: Callable[[], torch.nn.Module], predict: Predict, device: Device
) -> Contender:
    trainer = Trainer(build(make, side, device))
    return Contender(side, lambda: trainer.step(predict), trainer.read)
