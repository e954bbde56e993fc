"""Running a function in a fresh process."""

import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from rowfold._system.process import ProcessDiedError, run_in_fresh_process

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")


def count_to(limit, on_progress):
    for number in range(limit):
        on_progress(number, os.getpid())
    return limit


def announce_and_wait(on_progress):
    on_progress(os.getpid())
    time.sleep(600)


def fail_like_torch():
    raise RuntimeError("DefaultCPUAllocator: can't allocate memory")


def test_progress_is_relayed_in_order_from_another_process():
    calls = []
    assert run_in_fresh_process(count_to, 3, on_progress=lambda *call: calls.append(call)) == 3
    assert [number for number, _ in calls] == [0, 1, 2]
    assert calls[0][1] != os.getpid()


def test_what_the_child_prints_stays_off_standard_output(capfd):
    run_in_fresh_process(print, "chatter")
    out, err = capfd.readouterr()
    assert (out, err.strip()) == ("", "chatter")


def test_exceptions_come_back():
    with pytest.raises(ValueError, match="invalid literal"):
        run_in_fresh_process(int, "ten")
    with pytest.raises(MemoryError):
        run_in_fresh_process(fail_like_torch)


@posix_only
def test_a_death_is_reported():
    with pytest.raises(ProcessDiedError, match="killed"):
        run_in_fresh_process(signal.raise_signal, signal.SIGKILL)
    with pytest.raises(ProcessDiedError, match="status 3"):
        run_in_fresh_process(os._exit, 3)


def test_an_interrupt_ends_the_child():
    children = []

    def interrupt(pid):
        children.append(pid)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_in_fresh_process(announce_and_wait, on_progress=interrupt)
    assert not psutil.pid_exists(children[0])


def test_the_child_does_not_outlive_a_killed_parent():
    program = (
        "import os, test_process as t;"
        "t.run_in_fresh_process(t.announce_and_wait, on_progress=lambda pid: os._exit(7))"
    )
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    # The child shares this standard error, so reading it to the end waits for the child too.
    parent = subprocess.run(
        [sys.executable, "-c", program], env=environment, capture_output=True, timeout=120
    )
    assert (parent.returncode, parent.stderr) == (7, b"")
