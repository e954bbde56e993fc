"""A task that is spread over shards: what is settled on the whole graph, and each rank's share."""

from dataclasses import replace
from typing import Any

import numpy as np

from rowfold.cli.training.scaling import COUNTS_NOTE, FromAll, feature_kind, scaled, unscaled
from rowfold.cli.training.task import GENERATED_NOTE, Task, fingerprint, make_task
from rowfold.io.data import MASKS, GraphData
from rowfold.io.shards import Manifest, Shard


def settle(
    data: GraphData, seed: int, max_classes: int | None = None
) -> tuple[GraphData, dict[str, Any]]:
    """`data` with any split and features that it lacked, and the manifest's entry `training`."""
    task = make_task(data, seed, False, max_classes)
    assert data.y is not None
    masks: dict[str, Any] = {name: np.zeros(data.num_nodes, np.bool_) for name in MASKS}
    for mask, nodes in zip(masks.values(), (task.train, task.val, task.test), strict=True):
        mask[nodes] = True
    x = task.x if data.x is None else data.x
    training = {
        "classes": np.unique(data.y[task.y >= 0]).astype(np.int64).tolist(),
        "features": x.shape[1],
        "feature_kind": feature_kind(x),
        "fingerprint": fingerprint(data, task, seed),
    }
    # The features are stored as they came, and are scaled when a run starts.
    notes = tuple(note for note in task.notes if note != COUNTS_NOTE)
    return replace(data, x=x, notes=notes, **masks), training


def share_of_task(shard: Shard, manifest: Manifest, scale: bool, from_all: FromAll) -> Task:
    """The task on the shard's own nodes. Its split may select none of them."""
    kind, notes = manifest.training["feature_kind"], [n for n in manifest.notes if n != COUNTS_NOTE]
    if scale and GENERATED_NOTE not in notes:
        x = scaled(shard.x, kind, notes, from_all)
    else:
        x = unscaled(shard.x, kind, notes)
    task = labelled_task(shard, shard.part.edge_index, x, manifest.training["classes"])
    return replace(task, notes=tuple(notes))


def labelled_task(nodes: Shard | GraphData, edge_index: Any, x: Any, classes: list[int]) -> Task:
    assert nodes.y is not None
    y = np.where(nodes.y >= 0, np.searchsorted(classes, nodes.y), -1)
    train, val, test = (np.flatnonzero(getattr(nodes, name)) for name in MASKS)
    return Task(edge_index, x, y, len(classes), train, val, test)
