"""From whatever a file holds to a complete classification task."""

import hashlib
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from rowfold.cli.training.scaling import Matrix, feature_kind, scaled, unscaled
from rowfold.io import GraphData

Nodes = NDArray[np.int64]

GENERATED_NOTE = "no features given: using degrees and random vectors smoothed over the graph"
# Numbers with more different values, or with fewer nodes for each, are taken for a quantity.
_MOST_CLASSES = 1000
_FEW_CLASSES = 50
_NODES_PER_CLASS = 4
_STRUCTURAL_WIDTH = 64
# Without features, Cora and Pubmed validate about 20 points better at 16 hops than at 3.
_STRUCTURAL_HOPS = 16
_TINY = 1e-6


@dataclass(frozen=True, eq=False)
class Task:
    """Everything that training reads, checked. `notes` says what was made up or changed."""

    edge_index: NDArray[np.signedinteger[Any]]
    x: Matrix
    y: NDArray[np.int64]  # Classes from 0, and -1 for no label.
    num_classes: int
    train: Nodes
    val: Nodes  # May be empty.
    test: Nodes
    notes: tuple[str, ...] = ()


def make_task(
    data: GraphData, seed: int, scale: bool = True, max_classes: int | None = None
) -> Task:
    """Complete `data` with a split and features if it has none; raise ValueError if unusable."""
    data.require_square("training")
    notes = list(data.notes)
    if data.edge_weight is not None:
        notes.append("the models do not use the edges' weights")
    rng = np.random.default_rng([seed, 1])  # Not the stream that generates a graph from `seed`.
    y, num_classes = _classes(data.y)
    _check_classes(data, int((y >= 0).sum()), num_classes, max_classes)
    if data.train_mask is None and data.val_mask is None and data.test_mask is None:
        train, val, test = _random_split(y, rng)
        notes.append("no split given: drew 60/20/20% of the labelled nodes from the seed")
    else:
        train, val, test = _given_split(data, y, notes)
    if data.x is None:
        x: Matrix = _structural_features(data, rng)
        notes.append(GENERATED_NOTE)
    else:
        x = (scaled if scale else unscaled)(data.x, feature_kind(data.x), notes)
    return Task(data.edge_index, x, y, num_classes, train, val, test, tuple(notes))


def _classes(labels: NDArray[Any] | None) -> tuple[NDArray[np.int64], int]:
    if labels is None:
        raise ValueError(
            "the graph has no labels, so nothing to learn: give a table with --labels, "
            "or an archive with an array named y"
        )
    if labels.ndim != 1:
        raise ValueError(
            f"y is multi-label, of shape {list(labels.shape)}; training needs one class a node"
        )
    if labels.dtype.kind == "f" and not (np.isfinite(labels) & (labels == labels.round())).all():
        raise ValueError("y must hold whole numbers (classes, or -1 for a node with no label)")
    known = labels >= 0
    classes, codes = np.unique(labels[known], return_inverse=True)
    if len(classes) < 2:
        raise ValueError(f"y must hold at least 2 classes, got {len(classes)}")
    y = np.full(len(labels), -1, np.int64)
    y[known] = codes
    return y, len(classes)


def _check_classes(data: GraphData, labelled: int, classes: int, most: int | None) -> None:
    if most is None:
        most = max(_FEW_CLASSES, labelled // _NODES_PER_CLASS)
        most = most if data.class_names is not None else min(most, _MOST_CLASSES)
    if classes > most:
        raise ValueError(
            f"the labels have {classes:,} different values for {labelled:,} nodes, so they look "
            "like a quantity or ids, and training predicts classes. Group the values, choose "
            f"another --label-column, or pass --max-classes {classes} if they are classes"
        )


def _random_split(y: NDArray[np.int64], rng: np.random.Generator) -> tuple[Nodes, Nodes, Nodes]:
    nodes = rng.permutation(np.flatnonzero(y >= 0))
    train, val, test = np.split(nodes, [len(nodes) * 3 // 5, len(nodes) * 4 // 5])
    return np.sort(train), np.sort(val), np.sort(test)


def _given_split(
    data: GraphData, y: NDArray[np.int64], notes: list[str]
) -> tuple[Nodes, Nodes, Nodes]:
    def select(name: str, mask: NDArray[np.bool_] | None) -> Nodes:
        nodes = np.empty(0, np.int64) if mask is None else np.flatnonzero(mask)
        if len(nodes) == 0 and name != "val_mask":
            raise ValueError(f"the graph has a split, but {name} is missing or selects no node")
        if (y[nodes] < 0).any():
            node = data.node_ids[nodes[y[nodes].argmin()]]
            raise ValueError(f"{name} selects node {node}, which has no label")
        return nodes

    train = select("train_mask", data.train_mask)
    val = select("val_mask", data.val_mask)
    test = select("test_mask", data.test_mask)
    if len(val) == 0:
        notes.append("no validation nodes: training does not stop early")
    if seen := len(np.intersect1d(train, test)):
        notes.append(f"{seen} test nodes are also training nodes, which inflates the accuracy")
    return train, val, test


def fingerprint(data: GraphData, task: Task, seed: int) -> str:
    """A digest of `task`, which `make_task(data, seed)` gave."""
    integers = [*task.edge_index, task.y, task.train, task.val, task.test]
    floats = []
    if data.x is None:  # Generated features round differently from one machine to the next.
        integers.append(np.array([seed]))
    elif isinstance(data.x, np.ndarray):
        floats.append(data.x)
    else:
        integers += [data.x.indptr, data.x.indices]
        floats.append(data.x.data)
    digest = hashlib.sha256(str([len(array) for array in (*integers, *floats)]).encode())
    for arrays, dtype in ((integers, "<i8"), (floats, "<f4")):
        for array in arrays:
            digest.update(np.ascontiguousarray(array, dtype).data)
    return digest.hexdigest()


def _structural_features(data: GraphData, rng: np.random.Generator) -> NDArray[np.float32]:
    """Nearby nodes get similar vectors, which is all that a graph alone can tell a model."""
    nodes = data.num_nodes
    ones = np.ones(data.num_edges, np.float32)
    adjacency = sparse.csr_array((ones, tuple(data.edge_index)), shape=(nodes, nodes))
    adjacency = adjacency + adjacency.T
    degree = adjacency.sum(axis=1)[:, None] + 1
    x = rng.standard_normal((nodes, _STRUCTURAL_WIDTH), dtype=np.float32)
    for _ in range(_STRUCTURAL_HOPS):
        # Averaging alone would fade every column to a constant.
        x = _standardised((x + adjacency @ x) / degree)
    x /= np.maximum(np.linalg.norm(x, axis=1, keepdims=True), _TINY)
    x[:, 0] = np.log(degree[:, 0])
    return _standardised(x)


def _standardised(x: NDArray[np.float32]) -> NDArray[np.float32]:
    centred = x - x.mean(axis=0, dtype=np.float64)
    return np.asarray(centred / np.maximum(centred.std(axis=0), _TINY), np.float32)
