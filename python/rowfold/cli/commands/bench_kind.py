"""What `rowfold bench` hands to a kind of family: on graphs, on ids, or on small graphs."""

import contextlib
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rich.console import Console

from rowfold._native.switches import using_threads
from rowfold.cli.bench.settings import Settings
from rowfold.cli.commands.reading import Reading

Report = dict[str, Any]


@dataclass(frozen=True)
class Request:
    """The command line, with an empty list for each option that was not given."""

    only: Sequence[str]
    paths: Sequence[Path]
    shapes: Sequence[str]
    cases: Sequence[str]
    widths: Sequence[int]
    dtype: str
    reading: Reading
    settings: Settings  # Without families, widths or dtype.


@dataclass(frozen=True)
class Kind:
    """Families that share their inputs and the form of their report."""

    title: str
    names: Collection[str]
    help: str
    options: Collection[str]  # Those that it takes, beyond the ones that all kinds do.
    run: Callable[[Request, Console], Report]  # Prints its tables, and returns the JSON.


@contextlib.contextmanager
def measuring(settings: Settings) -> Iterator[Report]:
    """Set the threads, and give the report's description of the machine."""
    # It loads torch, which would slow down --help.
    from rowfold.cli.bench.machine import describe_machine

    with using_threads(settings.threads):
        yield describe_machine(settings.device)
