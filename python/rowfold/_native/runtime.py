"""Process-wide settings: threads, the CPU back end, and the memory that rowfold keeps."""

import contextlib
import operator
from pathlib import Path

from rowfold import _core

_deterministic = True


def get_num_threads() -> int:
    """The threads used on NumPy arrays: at first, the CPUs that this process may use."""
    return _core.num_threads()


def set_num_threads(threads: int) -> None:
    """Set the threads used on NumPy arrays. Tensors follow `torch.set_num_threads`."""
    _core.set_num_threads(operator.index(threads))


def available_backends() -> list[str]:
    """The CPU back ends that this machine can run, from the serial reference to the fastest."""
    return _core.backends()


def get_backend() -> str:
    """The CPU back end in use: the fastest, unless `ROWFOLD_BACKEND` or `set_backend` names one."""
    return _core.backend()


def set_backend(name: str) -> None:
    """Run every later call on one of `available_backends()`."""
    _core.set_backend(name)


def is_deterministic() -> bool:
    """Whether the same inputs must give the same bits."""
    return _deterministic


def set_deterministic(deterministic: bool) -> None:
    """Allow or forbid kernels that are not reproducible. Every CPU kernel is, either way.

    On a GPU, allowing them lets the first sum of each width on a graph time the candidates. There
    and on an Atlas 350, embedding tables then sum their gradients with atomics.
    """
    global _deterministic
    _deterministic = bool(deterministic)


def pool_stats() -> dict[str, int]:
    """The buffer pool's `live_bytes`, `cached_bytes`, `limit_bytes` and `reuses`."""
    return _core.pool_stats()


def set_pool_limit(nbytes: int) -> None:
    """Keep at most `nbytes` of freed buffers for reuse; the default is an eighth of memory."""
    if operator.index(nbytes) < 0:
        raise ValueError(f"nbytes must be at least 0, got {nbytes}")
    _core.set_pool_limit(nbytes)


def empty_pool() -> None:
    _core.empty_pool()


def physical_memory() -> int:
    """In bytes: the machine's, or a container's share of it."""
    return _core.physical_memory()


def available_bytes() -> int:
    """What Linux could give without swapping. The kernel also knows the machine's whole memory."""
    with contextlib.suppress(OSError, IndexError):
        kilobytes = Path("/proc/meminfo").read_bytes().partition(b"MemAvailable:")[2].split()[0]
        return int(kilobytes) * 1024 + pool_stats()["cached_bytes"]
    return 2**63 - 1


def has_openmp() -> bool:
    return _core.has_openmp()


def is_amd() -> bool:
    return _core.is_amd()
