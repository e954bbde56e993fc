"""The worker's loop. It keeps objects under the client's numbers, and times steps by itself."""

import contextlib
import gc
import importlib
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from rowfold._system.memory import is_out_of_memory, peak_memory
from rowfold._system.process import become_child
from rowfold.cli.bench.timing import Timer
from rowfold.cli.bench.workers import wire


class Step(NamedTuple):
    """A peer's work for one case."""

    call: Callable[[], Any]  # All that is timed.
    read: Callable[[Any], Mapping[str, Any]]  # From what it returns to NumPy arrays, by name.


class _Server:
    def __init__(self, module: str) -> None:
        self._module = f"{__package__}.{module}"
        self.kept: dict[int, Any] = {}

    def start(self, *arguments: Any) -> Any:
        description = importlib.import_module(self._module).start(*arguments)
        gc.freeze()  # Measuring a peak collects garbage, and need not visit the libraries.
        return description

    def make(self, number: int, function: str, arguments: Sequence[Any]) -> None:
        self.kept[number] = getattr(sys.modules[self._module], function)(*arguments)

    def check(self, step: Step) -> tuple[float, int, Mapping[str, Any]]:
        timer = Timer(step.call, lambda: None)
        with peak_memory() as peak:
            result = timer.warm_up()
        return timer.estimate, peak.bytes, step.read(result)

    def sample(self, step: Step, estimate: float) -> tuple[float, float]:
        timer = Timer(step.call, lambda: None, estimate)
        timer.sample(0)
        return timer.seconds, timer.estimate


def serve(module: str) -> None:
    """Answer requests about a module of this package until the client is gone."""
    replies = become_child()
    server = _Server(module)
    with contextlib.suppress(EOFError, BrokenPipeError):
        while True:
            wire.send(replies, _answer(server))


def _answer(server: _Server) -> tuple[str, Any]:
    released, method, arguments = wire.receive(sys.stdin.buffer, server.kept.__getitem__)
    for number in released:
        server.kept.pop(number, None)
    try:
        return "done", getattr(server, method)(*arguments)
    except Exception as error:
        kind = "memory" if is_out_of_memory(error) else "failed"
        return kind, f"{type(error).__name__}: {error}"
