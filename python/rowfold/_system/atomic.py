"""Files that appear whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from rowfold._system.stopping import on_stop


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A binary file that replaces `path` when the block ends, unless the block raises.

    A path that cannot be written fails on entry, so enter before any long work.
    """
    if os.path.exists(path) and not os.path.isfile(path):
        raise ValueError(f"{path}: cannot be written, since it is not a regular file")
    target = Path(os.path.realpath(path))  # A link stays, and what it points to is replaced.
    draft = target.with_name(f".rowfold-{secrets.token_hex(8)}.tmp")
    try:
        with on_stop(draft.unlink):
            with open(draft, "xb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, draft)
            os.replace(draft, target)
        _sync_folder(target.parent)
    except OSError as error:
        if error.filename == str(draft):
            error.filename = os.fspath(path)
        raise
    finally:
        if draft.exists():
            draft.unlink()


def _sync_folder(folder: Path) -> None:
    """Make a new name outlast a power cut. Windows and some file systems have no way to."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
