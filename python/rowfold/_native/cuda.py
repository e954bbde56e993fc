"""Finds and loads the CUDA back end, a library of its own that only CUDA tensors ever need."""

import contextlib
import ctypes
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from rowfold import _core
from rowfold._native.switches import using_determinism

LIBRARY = Path(_core.__file__).with_name("librowfold_cuda.so")
UPDATE_PATHS = ("sorted", "sort_free")  # Of an embedding table's backward pass.
PATHS = ("rows", "cusparse", "tiles", *UPDATE_PATHS, "compiled")


class Build(NamedTuple):
    toolkit: str
    architectures: list[str]


@functools.cache
def _load() -> Build | str:
    if not LIBRARY.exists():
        return (
            "this build of rowfold has no back end for cuda tensors. To get one, reinstall it "
            "where nvcc is on the PATH and a GPU is visible, or install a wheel from "
            "`make cuda-wheel`"
        )
    try:
        entry = ctypes.CDLL(str(LIBRARY)).rowfold_cuda_backend
        entry.restype = ctypes.c_void_p
        version, architectures = _core.register_cuda_backend(entry())
    except (OSError, RuntimeError) as error:
        return f"rowfold's back end for cuda tensors did not load: {error}"
    return Build(f"{version // 1000}.{version % 1000 // 10}", architectures.split())


def obstacle() -> str | None:
    """Why there is no back end, and how to get one; None if it is loaded."""
    found = _load()
    return found if isinstance(found, str) else None


def require() -> Build:
    found = _load()
    if isinstance(found, str):
        raise RuntimeError(found)
    return found


@contextlib.contextmanager
def preferring(path: str) -> Iterator[None]:
    """For checks and benchmarks: takes one of `PATHS` wherever it can serve the call."""
    require()
    with contextlib.ExitStack() as undo:
        if path in UPDATE_PATHS:  # Determinism alone chooses between these.
            undo.enter_context(using_determinism(path == "sorted"))
        else:
            undo.callback(_core.prefer_cuda_path, _core.prefer_cuda_path(_core.CudaPath[path]))
        yield


def path_runs() -> dict[str, int]:
    """How many sums, attention sweeps, updates and messages have taken each of `PATHS`."""
    require()
    return {path: _core.cuda_path_runs(_core.CudaPath[path]) for path in PATHS}


@contextlib.contextmanager
def counting_paths() -> Iterator[dict[str, int]]:
    """When the block ends, the dictionary holds the paths that it took, and how often."""
    before = path_runs()
    taken: dict[str, int] = {}
    yield taken
    taken.update({path: n - before[path] for path, n in path_runs().items() if n > before[path]})
