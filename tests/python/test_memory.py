"""Measuring peak memory."""

import mmap
import sys

import numpy as np
import pytest

from rowfold._system import memory
from rowfold._system.memory import peak_memory
from rowfold._system.process import run_in_fresh_process

MB = 2**20


def touch(size):
    """Resident pages that go straight back to the system, whatever state malloc is in."""
    pages = mmap.mmap(-1, size)
    np.frombuffer(pages, np.uint8).fill(1)
    return pages


def peak_of_array(size):
    with peak_memory() as peak:
        np.ones(size, np.uint8)
    return peak.bytes


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux's figure is exact")
def test_peak_counts_a_brief_spike_but_nothing_from_before():
    touch(200 * MB).close()
    with touch(50 * MB), peak_memory() as peak:
        touch(64 * MB).close()
    assert peak.bytes == pytest.approx(64 * MB, abs=8 * MB)


def test_sampling_stands_in_where_the_kernel_keeps_no_mark(monkeypatch):
    monkeypatch.setattr(memory, "_reset_high_water_mark", lambda: False)
    with peak_memory() as peak:
        pages = touch(64 * MB)
    pages.close()
    assert peak.bytes == pytest.approx(64 * MB, abs=8 * MB)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux's figure is exact")
def test_peak_in_a_fresh_process():
    assert run_in_fresh_process(peak_of_array, 64 * MB) == pytest.approx(64 * MB, abs=8 * MB)
