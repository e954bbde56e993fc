"""Putting PyG on rowfold for a whole process, and taking it off again."""

import contextlib
import multiprocessing.spawn
from typing import Any

from rowfold._system.extras import require

require("torch", "rowfold.patch")

import torch  # noqa: E402

from rowfold._patch import first_call, pyg, stand_ins  # noqa: E402
from rowfold._system.changes import Changes  # noqa: E402

_made: list[Changes] = []


def patch() -> None:
    """Make PyG run on rowfold in this process and its workers, however it was imported.

    Its loaders, neighbour searches and random walks then need no other package, and every model is
    accelerated at its first call. Where torch_scatter or torch_cluster cannot be imported,
    importing it gives rowfold's functions. A second call does nothing.
    """
    if _made:
        return
    with contextlib.ExitStack() as on_failure:
        on_failure.callback(unpatch)
        _made.append(changes := Changes())
        pyg.install(changes)
        stand_ins.install(changes)
        changes.set(torch.nn.Module, "__call__", first_call.accelerating(torch.nn.Module.__call__))
        _reach_new_processes(changes)
        on_failure.pop_all()


def unpatch() -> None:
    """Undo `patch`. A model that has been accelerated stays so, until `restore` is given it."""
    while _made:
        _made.pop().close()


class _PatchesWhenLoaded:
    def __reduce__(self) -> tuple[Any, ...]:
        return patch, ()


def _reach_new_processes(changes: Changes) -> None:
    """A worker that is not forked loads this data before the script, and before its own work."""
    prepare = multiprocessing.spawn.get_preparation_data

    def prepare_and_patch(name: str) -> dict[str, Any]:
        return prepare(name) | {"rowfold": _PatchesWhenLoaded()}

    changes.set(multiprocessing.spawn, "get_preparation_data", prepare_and_patch)
