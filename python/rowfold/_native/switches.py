"""The process-wide settings, changed for the length of a block: for checks and benchmarks."""

import contextlib
from collections.abc import Callable, Iterator
from typing import TypeVar

from rowfold._native import runtime

T = TypeVar("T")


@contextlib.contextmanager
def _using(get: Callable[[], T], put: Callable[[T], None], value: T) -> Iterator[None]:
    before = get()
    put(value)
    try:
        yield
    finally:
        put(before)


def using_backend(name: str) -> contextlib.AbstractContextManager[None]:
    return _using(runtime.get_backend, runtime.set_backend, name)


def using_determinism(deterministic: bool) -> contextlib.AbstractContextManager[None]:
    return _using(runtime.is_deterministic, runtime.set_deterministic, deterministic)


@contextlib.contextmanager
def using_threads(threads: int | None) -> Iterator[None]:
    """Give tensors and NumPy arrays the same threads: by default, those that torch has."""
    import torch

    threads = threads or torch.get_num_threads()
    with (
        _using(torch.get_num_threads, torch.set_num_threads, threads),
        _using(runtime.get_num_threads, runtime.set_num_threads, threads),
    ):
        yield
