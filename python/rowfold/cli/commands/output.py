"""What every command shares: `--json`, errors, and figures for people to read."""

import json
import math
import sys
from collections.abc import Mapping
from typing import Annotated

import typer
from rich.console import Console

from rowfold._system.process import ProcessDiedError

JsonFlag = Annotated[
    bool, typer.Option("--json", help="Print one JSON object, and all else on standard error.")
]

# A command reports a problem by raising one of these. Anything else is a bug, and shows its trace.
EXPECTED_ERRORS = (
    ValueError,
    OSError,
    ImportError,
    MemoryError,
    FloatingPointError,
    ProcessDiedError,
)


def make_console(*, stderr: bool) -> Console:
    """A console that prints text as it is: file names may look like markup."""
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


def print_json(report: Mapping[str, object]) -> None:
    """Print `report` on standard output. JSON has no NaN or infinity, so those become null."""
    print(json.dumps(_finite(report), allow_nan=False), flush=True)


def _finite(value: object) -> object:
    if isinstance(value, Mapping):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def describe_error(error: BaseException) -> str:
    """The cause of `error`, in one line."""
    text = " ".join(str(error).split())
    if isinstance(error, MemoryError):
        return f"out of memory: {text}" if text else "out of memory"
    if isinstance(error, OSError) and error.filename is not None:
        return f"{error.filename}: {error.strerror}"
    return text or type(error).__name__


def print_error(message: str) -> None:
    print("rowfold: error:", *message.split(), file=sys.stderr)


def format_seconds(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1e3:.2f} ms"


def format_bytes(count: float) -> str:
    return f"{count / 1e9:.2f} GB" if count >= 1e9 else f"{count / 1e6:.1f} MB"
