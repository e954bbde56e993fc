"""Features on a scale that a network can learn from."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

Matrix: TypeAlias = "NDArray[np.float32] | sparse.csr_array"
FromAll = Callable[[Any], list[Any]]
"""Every rank's value, so that a rank's rows are scaled as the whole graph's are."""

COUNTS_NOTE = "the features look like word counts: each row was scaled to sum to 1"
# Word counts fill 1 to 2% of the citation graphs' feature matrices; measurements fill far more.
_SPARSE_SHARE = 0.1
_FEWEST_WORDS = 32
_LARGEST_MEAN_COUNT = 20
_LARGEST_SHARE = 0.12  # In English, "the" is 7% of the words.
_FEWEST_WEIGHTS = 5  # In the mean row.
_RARE_SHARE = 1 / 16  # Rarer non-zeros are scaled as if they had this share, or they would be vast.
_OUTLYING = 6  # Standard deviations.


def alone(value: Any) -> list[Any]:
    return [value]


def feature_kind(x: Matrix) -> str:
    """Mostly zeros are "sparse", or "counts" if none is negative. All else is "dense"."""
    if (x != 0).sum() > _SPARSE_SHARE * x.shape[0] * x.shape[1]:
        return "dense"
    return "sparse" if x.min() < 0 else "counts"


def unscaled(x: Matrix, kind: str, notes: list[str]) -> Matrix:
    """The features as they are, but that each row of "counts" sums to 1."""
    if kind == "dense":
        return x if isinstance(x, np.ndarray) else sparse.csr_array(x).toarray()
    matrix = sparse.csr_array(x, copy=True)
    matrix.eliminate_zeros()
    if kind == "counts":
        matrix.data /= np.repeat(matrix.sum(axis=1), np.diff(matrix.indptr))
        notes.append(COUNTS_NOTE)
    return matrix


def scaled(x: Matrix, kind: str, notes: list[str], from_all: FromAll = alone) -> Matrix:
    """Each row's word counts sum to 1, and every other column is standardised."""

    def total(values: Any) -> Any:
        return np.sum(from_all(values), axis=0)

    if kind == "dense":
        notes.append("each feature was standardised; --no-scale leaves them as they are")
        return _standardised(unscaled(x, kind, []).copy(), from_all)
    matrix = sparse.csr_array(x, copy=True)
    matrix.eliminate_zeros()
    is_word = _word_columns(matrix, total)
    if is_word.all():
        return unscaled(matrix, "counts", notes)
    others = _standardised(matrix[:, ~is_word].toarray(), from_all)
    notes.append(f"standardised {others.shape[1]:,} features; --no-scale leaves them as they are")
    if not is_word.any():
        return others
    words = sparse.csr_array(unscaled(matrix[:, is_word], "counts", []))
    notes.append(f"the other {words.shape[1]:,} look like word counts: each row's sum to 1")
    # At unit variance, one column would drown all of a row's words.
    others *= np.sqrt(total(np.square(words.data).sum()) / total(len(others)) / others.shape[1])
    return sparse.csr_array(sparse.hstack([words, others], "csr"))


def _word_columns(x: sparse.csr_array, total: Callable[[Any], Any]) -> NDArray[np.bool_]:
    """Many columns of small counts that are often 1, or of weights such as tf-idf's."""

    def by_column(values: NDArray[Any]) -> Any:
        return total(np.bincount(x.indices, values, minlength=x.shape[1]))

    used, size = by_column(x.data != 0), by_column(x.data)
    is_small = (by_column(x.data < 0) == 0) & (size <= _LARGEST_MEAN_COUNT * used)
    # No one word is in most rows and makes up much of them, as an age or a rating would.
    is_small &= (2 * used < total(x.shape[0])) | (size < _LARGEST_SHARE * size[is_small].sum())
    fractions = by_column(x.data != x.data.round())
    are_weights = 2 * fractions[is_small].sum() > used[is_small].sum()
    is_word = is_small & (2 * used < total(x.shape[0]) if are_weights else fractions == 0)
    words, ones = used[is_word].sum(), by_column(x.data == 1)[is_word].sum()
    rows = total(np.count_nonzero(np.diff(x[:, is_word].indptr)))
    # Scaling a row that holds an amount or two would leave nothing of them.
    are_counts = ones == words or (3 * ones >= words > 1.25 * rows)
    is_text = words >= _FEWEST_WEIGHTS * rows if are_weights else are_counts
    return np.asarray(is_word & (is_text and is_word.sum() >= _FEWEST_WORDS))


def _standardised(x: NDArray[np.float32], from_all: FromAll) -> NDArray[np.float32]:
    """In place. A column with outliers, as amounts have, is first brought to a log scale."""

    def total(values: NDArray[Any]) -> Any:
        return np.sum(from_all(values.sum(axis=0, dtype=np.float64)), axis=0)

    rows = sum(from_all(len(x)))
    for start in range(0, x.shape[1], 64):  # A few columns at a time, since they take float64.
        block = x[:, start : start + 64].astype(np.float64)
        used = total(block != 0)
        centred = block - total(block) / rows
        has_outliers = total(centred**2 > _OUTLYING**2 * total(centred**2) / rows) > 0
        if has_outliers.any():
            tails = block[:, has_outliers]
            logs = np.log(np.abs(tails), out=np.zeros_like(tails), where=tails != 0)
            block[:, has_outliers] = np.arcsinh(tails / np.exp(total(logs) / used[has_outliers]))
        block -= total(block) / rows
        spread = np.sqrt(total(block**2) / np.minimum(np.maximum(used, 1) / _RARE_SHARE, rows))
        x[:, start : start + 64] = block / np.where(spread > 0, spread, 1)
    return x
