"""The training checkpoint of docs/formats.md. It says nothing of how the graph was partitioned."""

import io
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

from rowfold.cli.training.recipes import RECIPES
from rowfold.io import atomic_write
from rowfold.io.errors import naming
from rowfold.io.limits import check_memory

VERSION = 2
FILE_NAME = "checkpoint.pt"
_FORMAT = "rowfold training checkpoint"
_STATE = ("model", "optimizer", "losses", "seconds", "stopping", "random")
# Version 1 had no options for these. Its features and labels were read as these values read them.
_SETTINGS_OF_VERSION_1 = {
    "layers": 2,
    "scale": False,
    "feature_columns": "plain",
    "doubtful_labels": "missing",
}


@dataclass(frozen=True)
class Checkpoints:
    """Where a run is saved, and how often. Only a run with the same `settings` may resume it."""

    directory: Path
    every: int
    settings: Mapping[str, object]
    reading: Mapping[str, object] = field(default_factory=dict)  # Stored for a resumed run to use.

    @property
    def path(self) -> Path:
        return self.directory / FILE_NAME

    def save(self, state: Mapping[str, Any]) -> None:
        import torch

        heading = {
            "format": _FORMAT,
            "version": VERSION,
            "settings": {**self.settings, **self.reading},
        }
        content = io.BytesIO()  # Torch would report a full disk as a failed assertion of its own.
        torch.save(heading | dict(state), content)
        with atomic_write(self.path) as file:
            file.write(content.getbuffer())

    def load(self) -> dict[str, Any] | None:
        """What was last saved, if anything. It makes the directory, to fail before any training."""
        self.directory.mkdir(parents=True, exist_ok=True)
        if not self.path.exists():
            return None
        content = self._read()
        settings = content["settings"]
        for name, value in self.settings.items():
            if (
                not isinstance(saved := settings.get(name), str | float | int | None)
                or saved != value
            ):
                other = f"{name} {saved}, not {value}"
                if name == "fingerprint":
                    other = "another graph, or other features, labels or split"
                raise ValueError(f"{self.path}: the checkpoint is of a run with {other}")
        return {key: content[key] for key in _STATE}

    def saved_settings(self) -> dict[str, Any]:
        return dict(self._read()["settings"]) if self.path.exists() else {}

    def _read(self) -> dict[str, Any]:
        content = None
        with naming(self.path), open(self.path, "rb") as file:
            if archive := _unless_damaged(lambda: zipfile.ZipFile(file)):
                check_memory(sum(entry.file_size for entry in archive.infolist()), "its contents")
                content = _unless_damaged(lambda: _load(archive, file))
        if not isinstance(content, dict) or content.get("format") != _FORMAT:
            raise ValueError(f"{self.path}: not a training checkpoint, or one that is damaged")
        if not isinstance(version := content.get("version"), int) or not 1 <= version <= VERSION:
            raise ValueError(
                f"{self.path}: version {version}, but this release of rowfold reads 1 to {VERSION}"
            )
        if missing := [key for key in ("settings", *_STATE) if key not in content]:
            raise ValueError(f"{self.path}: the checkpoint has no {', '.join(missing)}")
        settings = content["settings"] if isinstance(content["settings"], dict) else {}
        if version == 1:
            recipe = RECIPES.get(str(settings.get("model")))
            settings = settings | _SETTINGS_OF_VERSION_1 | {"lr": recipe and recipe.learning_rate}
        return content | {"settings": settings}


def _load(archive: zipfile.ZipFile, file: BinaryIO) -> Any:
    import torch

    is_whole = archive.testzip() is None  # Torch ignores the checksums.
    file.seek(0)
    return torch.load(file, "cpu", weights_only=True) if is_whole else None


def _unless_damaged(step: Callable[[], Any]) -> Any:
    try:
        return step()
    except MemoryError:
        raise
    except Exception:  # Damage surfaces from zipfile, pickle or torch.
        return None
