"""A model with its data, and reading that data."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

Arrays = dict[str, Tensor]
_SPARSE_PARTS = ("indptr", "indices", "data", "shape")


@dataclass(frozen=True)
class Workload:
    make: Callable[[], torch.nn.Module]
    arguments: tuple[Any, ...]
    loss: Callable[[Tensor], Tensor]
    predict: Callable[..., Any] = lambda model, *arguments: model(*arguments)
    is_batched: bool = False  # Whether a loader would give new tensors in every step.
    samples: bool = False  # Whether a step calls one of the samplers that `patch` supplies.

    def batch(self) -> Any:
        if not self.is_batched:
            return self.arguments
        return tree_map_only(Tensor, Tensor.clone, self.arguments)


def read(folder: Path, name: str) -> Arrays:
    """A file's numbers. Sparse features become the dense `x` that PyG's datasets have."""
    with np.load(folder / f"{name}.npz") as file:
        arrays = {key: torch.tensor(file[key]) for key in file if file[key].dtype.kind != "U"}
    arrays = {key: x.long() if x.dtype == torch.int32 else x for key, x in arrays.items()}
    if "x_data" in arrays:
        starts, columns, values, shape = (arrays[f"x_{part}"] for part in _SPARSE_PARTS)
        arrays["x"] = torch.sparse_csr_tensor(starts, columns, values, shape.tolist()).to_dense()
    return arrays


def classifying(y: Tensor, mask: Tensor | slice = slice(None)) -> Callable[[Tensor], Tensor]:
    return lambda out: torch.nn.functional.cross_entropy(out[mask], y[mask])


def regressing(y: Tensor) -> Callable[[Tensor], Tensor]:
    return lambda out: torch.nn.functional.mse_loss(out.view_as(y), y)


def half_are_true(scores: Tensor) -> Tensor:
    """The loss of a link predictor, whose true links come before as many false ones."""
    labels = (torch.arange(len(scores)) < len(scores) // 2).float()
    return torch.nn.functional.binary_cross_entropy_with_logits(scores, labels)
