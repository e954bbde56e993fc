"""Scores that show whether a classifier has learnt more than the classes' sizes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def macro_f1(y: NDArray[Any], predicted: NDArray[Any]) -> float:
    """The mean F1 score of the classes that occur in `y` or are predicted."""
    classes = max(y.max(), predicted.max()) + 1
    correct, true, chosen = (
        np.bincount(a, minlength=classes) for a in (y[y == predicted], y, predicted)
    )
    occurs = true + chosen > 0
    return float(np.mean(2 * correct[occurs] / (true + chosen)[occurs]))


def auc(is_positive: NDArray[np.bool_], scores: NDArray[Any]) -> float | None:
    """The chance that a positive node scores above a negative one, or None without both."""
    positive, negative = scores[is_positive], np.sort(scores[~is_positive])
    if len(positive) == 0 or len(negative) == 0:
        return None
    # Ties count half.
    below = sum(np.searchsorted(negative, positive, side).sum() for side in ("left", "right")) / 2
    return float(below / len(positive) / len(negative))
