"""Measuring peak memory, and recognising a failure to get more."""

import contextlib
import ctypes
import gc
import sys
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

_SAMPLE_SECONDS = 0.001
# Torch, its C++ code and Python's threads all raise RuntimeError, and differ only in their words.
_SHORTAGES = ("can't allocate memory", "std::bad_alloc", "can't start new thread")


def is_out_of_memory(error: Exception) -> bool:
    """Whether an allocation failed, in whichever library."""
    named = type(error).__name__ == "OutOfMemoryError"
    return isinstance(error, MemoryError) or named or any(s in str(error) for s in _SHORTAGES)


@dataclass
class Peak:
    """The result of `peak_memory`, filled in when its block ends."""

    bytes: int = 0


@contextlib.contextmanager
def peak_memory(device: str = "cpu") -> Iterator[Peak]:
    """Measure how far memory rises, at its highest, above its level at the start of the block.

    On the CPU this is resident memory: the kernel's high-water mark on Linux, and elsewhere
    samples taken every millisecond, which can miss a shorter spike. On an accelerator it is what
    torch's allocator has handed out. The marks belong to the process, so blocks must not nest.
    """
    _release_free_memory()
    if device.partition(":")[0] != "cpu":
        meter = _allocator_peak(device)
    elif _reset_high_water_mark():
        meter = _kernel_peak()
    else:
        meter = _sampled_peak()
    with meter as peak:
        yield peak


def _release_free_memory() -> None:
    # Freed pages that malloc still holds would be used again without showing as growth.
    gc.collect()
    if sys.platform == "linux":
        with contextlib.suppress(AttributeError):  # Only glibc has it.
            ctypes.CDLL(None).malloc_trim(0)


def _reset_high_water_mark() -> bool:
    try:
        Path("/proc/self/clear_refs").write_text("5")
    except OSError:
        return False
    return True


def _status_bytes(field: bytes) -> int:
    status = Path("/proc/self/status").read_bytes()
    return int(status.partition(b"\n" + field + b":")[2].split()[0]) * 1024


@contextlib.contextmanager
def _kernel_peak() -> Iterator[Peak]:
    peak, start = Peak(), _status_bytes(b"VmRSS")
    yield peak
    peak.bytes = max(0, _status_bytes(b"VmHWM") - start)


@contextlib.contextmanager
def _sampled_peak() -> Iterator[Peak]:
    import psutil

    process, done = psutil.Process(), threading.Event()
    peak, start = Peak(), process.memory_info().rss

    def sample() -> None:
        last = False
        while not last:
            last = done.wait(_SAMPLE_SECONDS)
            peak.bytes = max(peak.bytes, process.memory_info().rss - start)

    sampler = threading.Thread(target=sample, daemon=True)
    sampler.start()
    try:
        yield peak
    finally:
        done.set()
        sampler.join()


@contextlib.contextmanager
def _allocator_peak(device: str) -> Iterator[Peak]:
    import torch

    allocator = torch.get_device_module(torch.device(device))
    allocator.reset_peak_memory_stats(device)
    peak, start = Peak(), allocator.memory_allocated(device)
    yield peak
    peak.bytes = allocator.max_memory_allocated(device) - start
