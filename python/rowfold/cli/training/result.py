"""What a training run reports."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Predictions:
    """For each node, the likeliest of the task's classes, and its probability."""

    classes: NDArray[np.int64]
    probabilities: NDArray[np.float32]


@dataclass(frozen=True)
class Result:
    """One run's figures, under the names that they have in `rowfold train --json`."""

    test_accuracy: float
    test_macro_f1: float
    test_auc: float | None  # For two classes.
    majority_accuracy: float  # On the test nodes, of always naming training's largest class.
    majority_macro_f1: float
    val_accuracy: float | None
    loss: float  # The last of `losses`.
    epochs: int
    seconds_per_epoch: float  # The median step: forward, backward and optimizer.
    peak_memory_bytes: int  # The highest of any rank.
    threads: int
    fast_path: bool  # Whether every layer ran on rowfold's kernels in every pass.
    fallback_reasons: list[str]
    losses: list[float]  # Each epoch's cross-entropy on the training nodes.
    predictions: Predictions  # Not in the JSON.
    resumed_from: int = 0  # The epochs that a checkpoint had done.

    def figures(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "predictions"}
