"""What `rowfold train` was asked for, on one process or on many."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from rowfold.cli.commands.reading import Reading, read_for_training
from rowfold.cli.generate import generate_graph
from rowfold.cli.training.checkpoint import Checkpoints
from rowfold.cli.training.recipes import Recipe
from rowfold.io import GraphData
from rowfold.io.shards import MANIFEST

_PREPARATION = ("feature_columns", "doubtful_labels")


@dataclass(frozen=True)
class Run:
    graph: Path | None
    reading: Reading
    model: str
    recipe: Recipe
    scale: bool | None  # None where the command does not say.
    max_classes: int | None
    seed: int
    device: str
    predictions: Path | None
    checkpoint: Path | None
    checkpoint_every: int
    saved_reading: Reading = field(default_factory=dict)  # Those of a checkpoint that is resumed.

    @property
    def has_shards(self) -> bool:
        return self.graph is not None and (self.graph / MANIFEST).exists()

    @property
    def scales(self) -> bool:
        return self.scale is not False

    @property
    def _whole_reading(self) -> Reading:
        return {**self.saved_reading, **self.reading}

    def saved_settings(self) -> dict[str, Any]:
        return Checkpoints(self.checkpoint, 1, {}).saved_settings() if self.checkpoint else {}

    def resuming(self, saved: Mapping[str, Any]) -> "Run":
        """With the features and labels that a checkpoint had, unless the command says otherwise."""
        kept = {name: saved[name] for name in _PREPARATION if saved.get(name) is not None}
        scale = saved.get("scale") if self.scale is None else self.scale
        return replace(self, saved_reading=kept, scale=scale)

    def load(self) -> GraphData:
        if self.graph is None:
            return generate_graph(seed=self.seed)
        if self.graph.is_dir():
            raise ValueError(
                f"{self.graph}: is a directory, but has no {MANIFEST} from `rowfold partition`"
            )
        return read_for_training(self.graph, self._whole_reading)

    def checkpoints(self, fingerprint: str) -> Checkpoints | None:
        if self.checkpoint is None:
            return None
        settings = self._settings() | {"fingerprint": fingerprint}
        reading = {name: self._whole_reading.get(name) for name in _PREPARATION}
        return Checkpoints(self.checkpoint, self.checkpoint_every, settings, reading)

    def describe(self, sizes: Sequence[int], notes: Sequence[str]) -> dict[str, Any]:
        """The part of the report that is known before training."""
        counts = zip(("nodes", "edges", "features", "classes"), sizes, strict=True)
        return self._settings() | {
            "device": self.device,
            "graph": {"path": _name(self.graph), **dict(counts)},
            "notes": notes,
            "predictions": _name(self.predictions),
            "checkpoint": _name(self.checkpoint),
        }

    def _settings(self) -> dict[str, Any]:
        sizes = {
            name: getattr(self.recipe, name) for name in ("hidden", "heads", "dropout", "layers")
        }
        rest = {"lr": self.recipe.learning_rate, "scale": self.scales, "seed": self.seed}
        return {"model": self.model, **sizes, **rest}


def _name(path: Path | None) -> str | None:
    return None if path is None else str(path)
