"""The network, built from either library's layers, and its input."""

from types import ModuleType

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from rowfold.cli.training.recipes import Recipe
from rowfold.cli.training.task import Task


class Features:
    """A task's features as a dense tensor, with input dropout."""

    def __init__(self, task: Task, device: torch.device) -> None:
        self._nonzeros: tuple[Tensor, Tensor] | None = None
        if isinstance(task.x, np.ndarray):
            self._dense = torch.as_tensor(task.x, device=device).contiguous()
        else:
            entries = task.x.tocoo()
            places = entries.row.astype(np.int64) * task.x.shape[1] + entries.col
            self._nonzeros = (
                torch.as_tensor(places, device=device),
                torch.as_tensor(entries.data, device=device),
            )
            self._dense = torch.zeros(task.x.shape, device=device)

    def dropped(self, probability: float) -> Tensor:
        """The features after dropout. The next call may overwrite the result."""
        if self._nonzeros is None:
            return functional.dropout(self._dense, probability)
        # Dropping a zero changes nothing, and drawing for each would take most of an epoch.
        places, values = self._nonzeros
        self._dense.view(-1)[places] = functional.dropout(values, probability)
        return self._dense


class Network(torch.nn.Module):
    """Layers with dropout before each and an activation between; the output layer has one head."""

    def __init__(self, layers: ModuleType, recipe: Recipe, inputs: int, classes: int) -> None:
        super().__init__()
        layer, options = getattr(layers, recipe.layer), dict(recipe.layer_options)
        sizes = [recipe.hidden]
        if recipe.heads is not None:
            sizes, options["dropout"] = (
                [recipe.hidden // recipe.heads, recipe.heads],
                recipe.dropout,
            )
        for index in range(1, recipe.layers):  # These names are those of stored checkpoints.
            self.add_module(f"hidden{index if index > 1 else ''}", layer(inputs, *sizes, **options))
            inputs = recipe.hidden
        self.output = layer(inputs, classes, **options)
        self.activation = getattr(functional, recipe.activation)
        self.dropout = recipe.dropout
        self.fallback_reasons: set[str] = set()

    def forward(self, features: Features, edge_index: object) -> Tensor:
        dropout = self.dropout if self.training else 0.0
        x = features.dropped(dropout)
        for layer in self.children():
            x = layer(x, edge_index)
            if layer is not self.output:
                x = functional.dropout(self.activation(x), dropout)
            # A layer only remembers its latest pass, and training may differ from evaluation.
            if reason := getattr(layer, "fallback_reason", None):
                self.fallback_reasons.add(f"{type(layer).__name__}: {reason}")
        return x

    @property
    def fast_path(self) -> bool:
        """Whether the layers are rowfold's and have never used the stock path."""
        return hasattr(self.output, "fallback_reason") and not self.fallback_reasons
