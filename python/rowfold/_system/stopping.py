"""Ending the process at once, as a signal asks, with no child and no unfinished file left behind.

A handler that raises cannot promise that: it waits for NumPy's or torch's call to return, a
finalizer or an `except` swallows its exception, and within an import it can abort the process.
"""

import contextlib
import os
import signal
import socket
import threading
import time
from collections.abc import Callable, Collection, Iterator
from typing import NoReturn

STATUS = 130
# A main thread that has not got to its handler by then is in a long call.
GRACE_SECONDS = 0.25

cleanups: dict[object, Callable[[], object]] = {}
"""What `stop` calls, newest first. Each may be called twice, and from any thread."""


@contextlib.contextmanager
def on_stop(cleanup: Callable[[], object]) -> Iterator[None]:
    """If the process is stopped inside the block, `cleanup` stands in for its `finally`."""
    cleanups[key := object()] = cleanup
    try:
        yield
    finally:
        del cleanups[key]


def stop(status: int = STATUS, last_words: bytes = b"") -> NoReturn:
    for cleanup in reversed(list(cleanups.values())):
        with contextlib.suppress(Exception):
            cleanup()
    with contextlib.suppress(OSError):
        os.write(2, last_words)  # Not sys.stderr, which the interrupted code may have locked.
    os._exit(status)


def stop_on_signals() -> None:
    """From now on Ctrl-C and SIGTERM call `stop`, unless they are ignored or already handled."""
    if threading.current_thread() is threading.main_thread():
        usual = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}
        if numbers := [number for number in usual if signal.getsignal(number) is usual[number]]:
            stop_on(numbers, GRACE_SECONDS)


def stop_on(numbers: Collection[int], grace_seconds: float) -> None:
    """The signals call `stop`, with the status that a shell would report.

    If the main thread takes longer than `grace_seconds` to get to a handler, another thread runs
    it. That goes for a handler that replaces this one too.
    """
    for number in numbers:
        signal.signal(number, lambda number, _: stop(128 + number))
    reader, writer = socket.socketpair()
    writer.setblocking(False)
    signal.set_wakeup_fd(writer.detach(), warn_on_full_buffer=False)

    def watch() -> None:
        while received := reader.recv(1):
            if received[0] in numbers:
                time.sleep(grace_seconds)
                if callable(handler := signal.getsignal(received[0])):
                    handler(received[0], None)

    threading.Thread(target=watch, daemon=True).start()
