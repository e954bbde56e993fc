"""Child processes that answer through a pipe, and running a function in a fresh one."""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import IO, Any, TypeVar, cast

from rowfold._system import stopping
from rowfold._system.extras import hide_deprecations
from rowfold._system.memory import is_out_of_memory

T = TypeVar("T")

# Not multiprocessing: its children import the caller's main module, and all that it imports.
_BOOTSTRAP = (
    "import sys; sys.path[:] = sys.argv[1:]; import rowfold._system.process as p; p._serve()"
)
# Giving back a great deal of memory takes a while.
_DYING_SECONDS = 10


class ProcessDiedError(RuntimeError):
    """The child ended without an answer."""


def start_child(command: Sequence[str], **options: Any) -> "subprocess.Popen[bytes]":
    """In a session of its own it does not see Ctrl-C: `end_child` ends it, with no traceback."""
    pipe = subprocess.PIPE
    if sys.platform == "win32":
        options["creationflags"] = subprocess.CREATE_NEW_PROCESS_GROUP
    child = subprocess.Popen(command, stdin=pipe, stdout=pipe, start_new_session=True, **options)
    stopping.cleanups[child] = partial(_terminate, child)
    return child


def end_child(child: "subprocess.Popen[bytes]") -> None:
    _terminate(child)
    stopping.cleanups.pop(child, None)
    for pipe in (child.stdin, child.stdout):
        with contextlib.suppress(BrokenPipeError):
            cast(IO[bytes], pipe).close()


def _terminate(child: "subprocess.Popen[bytes]") -> None:
    """It gets a moment to remove a file that it was writing."""
    child.terminate()
    with contextlib.suppress(subprocess.TimeoutExpired):
        child.wait(stopping.GRACE_SECONDS)
    child.kill()
    with contextlib.suppress(subprocess.TimeoutExpired):
        child.wait(_DYING_SECONDS)


def become_child() -> IO[bytes]:
    """The pipe for replies. Whatever is printed from now on goes to standard error."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    # If this job exhausts the machine, Linux should end it rather than some other program.
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    return replies


def run_in_fresh_process(
    function: Callable[..., T], *args: Any, on_progress: Callable[..., None] | None = None
) -> T:
    """Return `function(*args)`, computed by a new interpreter that has none of this one's heap.

    The function must be importable (so not in `__main__`), and its arguments and result must
    pickle. Given `on_progress`, it gets a keyword of that name whose calls are relayed here.
    What it prints goes to standard error. Its exceptions are raised here, torch's failures to
    allocate as MemoryError; if it is killed, ProcessDiedError is. It does not outlive the caller.
    """
    child = start_child([sys.executable, "-c", _BOOTSTRAP, *sys.path])
    requests, replies = cast(IO[bytes], child.stdin), cast(IO[bytes], child.stdout)
    try:
        try:
            _send(requests, (function, args, on_progress is not None))
            kind, value = pickle.load(replies)
            while kind == "progress" and on_progress is not None:
                on_progress(*value)
                kind, value = pickle.load(replies)
        except (BrokenPipeError, EOFError, pickle.UnpicklingError):
            raise ProcessDiedError(_describe_exit(child.wait())) from None
    finally:
        end_child(child)
    if kind == "error":
        error, trace = value
        raise error from RuntimeError(f"in the fresh process:\n{trace}")
    return cast(T, value)


def _describe_exit(status: int) -> str:
    if sys.platform == "win32" or status >= 0:
        return f"the process ended with status {status}"
    if -status == signal.SIGKILL:
        return "the process was killed, probably for lack of memory"
    return f"the process was ended by signal {-status} ({signal.strsignal(-status)})"


def _send(pipe: IO[bytes], message: object) -> None:
    pickle.dump(message, pipe, pickle.HIGHEST_PROTOCOL)
    pipe.flush()


def _take_standard_input() -> int:
    """On Windows, loading SciPy blocks for as long as a thread is reading standard input."""
    taken = os.dup(0)
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    return taken


def _exit_with_parent(requests: int) -> None:
    os.read(requests, 1)  # Nothing follows the request, so this returns when the parent is gone.
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(stopping.GRACE_SECONDS)
    stopping.stop()


def _portable(error: Exception) -> Exception:
    """The exception as the parent should see it."""
    if is_out_of_memory(error):
        return MemoryError(str(error))
    try:
        return cast(Exception, pickle.loads(pickle.dumps(error)))
    except Exception:
        return RuntimeError(f"{type(error).__name__}: {error}")


def _serve() -> None:
    """The child's half of `run_in_fresh_process`."""
    replies = become_child()
    hide_deprecations()
    stopping.stop_on([signal.SIGTERM], 0)  # The parent is about to kill it.

    def reply(kind: str, value: object) -> None:
        sys.stdout.flush()
        try:
            _send(replies, (kind, value))
        except BrokenPipeError:
            stopping.stop()

    try:
        function, args, relay = pickle.load(sys.stdin.buffer)
        requests = _take_standard_input()
        threading.Thread(target=_exit_with_parent, args=[requests], daemon=True).start()
        keywords = {"on_progress": lambda *values: reply("progress", values)} if relay else {}
        reply("result", function(*args, **keywords))
    except Exception as error:
        reply("error", (_portable(error), traceback.format_exc()))
