"""When to stop and which weights to test, as the papers' own programs decide it."""

import copy
import math
from statistics import fmean
from typing import Any

import torch


class RisingLoss:
    """Kipf and Welling's rule, which keeps the last weights.

    Stop when the validation loss, L2 penalty included, exceeds the mean of the `patience` before.
    """

    def __init__(self, patience: int) -> None:
        self._patience = patience
        self._losses: list[float] = []

    def should_stop(self, loss: float) -> bool:
        stop = len(self._losses) > self._patience and loss > fmean(self._losses[-self._patience :])
        self._losses.append(loss)
        return stop

    def state(self) -> dict[str, Any]:
        return {"losses": self._losses}

    def resume(self, state: dict[str, Any]) -> None:
        self._losses = state["losses"]


class Plateau:
    """The rule of Velickovic et al., which keeps the last weights to set both records at once.

    Stop after `patience` epochs with a record in neither validation loss nor accuracy.
    """

    def __init__(self, patience: int, model: torch.nn.Module) -> None:
        self._patience, self._model = patience, model
        self._loss, self._accuracy, self._waited = math.inf, 0.0, 0
        self._weights: dict[str, Any] | None = None

    def should_stop(self, loss: float, accuracy: float) -> bool:
        records = (loss <= self._loss, accuracy >= self._accuracy)
        if all(records):
            self._weights = copy.deepcopy(self._model.state_dict())
        self._loss, self._accuracy = min(self._loss, loss), max(self._accuracy, accuracy)
        self._waited = 0 if any(records) else self._waited + 1
        return self._waited >= self._patience

    def state(self) -> dict[str, Any]:
        return {key: getattr(self, f"_{key}") for key in ("loss", "accuracy", "waited", "weights")}

    def resume(self, state: dict[str, Any]) -> None:
        self._loss, self._accuracy = state["loss"], state["accuracy"]
        self._waited, self._weights = state["waited"], state["weights"]

    def restore_best(self) -> None:
        if self._weights is not None:
            self._model.load_state_dict(self._weights)
