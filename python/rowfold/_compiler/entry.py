"""Where a front end hands its steps to the compiler."""

import sys
from collections.abc import Callable
from typing import Any

import torch

from rowfold._compiler.passing import Edges, Passing
from rowfold._compiler.recording import Recording, RestartError
from rowfold._native.torch_operators import untraced
from rowfold._torch import scope


def run(
    steps: Callable[[Any], Any], edges: Edges, on_giving_up: Callable[[str], None] | None = None
) -> tuple[Any, Recording | None]:
    """`steps(passing)`, and its recording unless `torch.compile` is reading the code.

    It raises RestartError if the steps have to be run again, on ordinary tensors.
    """
    if torch.compiler.is_dynamo_compiling():
        from rowfold._compiler.marking import Marking

        return steps(Marking(edges)), None
    passing = Passing(edges)
    recording = passing.recording
    recording.on_giving_up = on_giving_up
    try:
        # Torch must not compile a message that has lazy arguments.
        with scope.suspended():
            out = _undisturbed(steps, passing) if "torch._dynamo" in sys.modules else steps(passing)
    except Exception:  # TorchScript turns any error into one of its own.
        if recording.restart_reason is None:
            raise
    if recording.restart_reason is not None:
        raise RestartError(recording.restart_reason)
    return out, recording


@untraced
def _undisturbed(steps: Callable[[Passing], Any], passing: Passing) -> Any:
    return steps(passing)
