"""Where a step's time goes, from torch's own profiler."""

import re
import time
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

from rowfold._system.extras import require

require("torch", "rowfold.profile", only=("torch",))

import torch  # noqa: E402

from rowfold._torch.obstacles import noting_layers  # noqa: E402

_PYTHON = "Python, and code outside torch"
# Torch's operators, by their names. The first match counts.
_STOCK = {
    "dense products": r"(add|b|baddb)?mm|(add)?mv|dot|matmul|linear|einsum",
    "dropout and random numbers": r".*dropout.*|bernoulli|uniform|normal|rand.*|multinomial",
    "attention": r".*attention.*",
    "norms": r".*_norm(_backward)?",
    "gathers and scatters": r"index.*|.*scatter.*|gather|embedding.*|segment.*|masked_select",
    "sorting and searching": r".*sort.*|unique.*|nonzero|topk|isin|bincount|cumsum|cdist.*",
    "copies and fills": r"copy|to_copy|clone|cat|stack|fill|zero|zeros.*|contiguous|repeat.*",
    "activations": r".*(elu|softplus|sigmoid|tanh|silu|softmax|threshold|clamp).*",
    "arithmetic and sums": r"add.*|sub|mul|div|neg|pow|exp|log|sqrt|sum|mean|a?max|a?min|where",
    "other operators": r".*",
}
# Rowfold's operators and autograd functions, likewise.
_OURS = {
    "dense products": r"grouped_product|_Project.*",
    "dropout": r"dropout",
    "attention": r"attention.*",
    "compiled messages": r"sweep|_Eager.*",
    "planning": r"plan.*|edges|prefix",
    "aggregation": r".*",
}
_OUR_EVENT = re.compile(
    r"rowfold::(\w+)|GeneratedBackwardFor_rowfold_(\w+)_default\w*|((?:_Project|_Eager)\w*)"
)


class Share(NamedTuple):
    """One line of `profile`."""

    kind: str
    path: str  # "fast" for rowfold's code, and otherwise "stock".
    seconds: float


Share.__module__ = "rowfold"  # For pickles.


def profile(step: Callable[[], object]) -> list[Share]:
    """Call `step()` once, and print and return where its time on the CPU went.

    Call `step` once beforehand, or planning and tracing will be among the figures.
    """
    if not callable(step):
        raise TypeError(f"step must be a function with no arguments, got {type(step).__name__}")
    with torch.autograd.profiler.profile() as profiler, noting_layers() as layers:
        start = time.perf_counter()
        step()
        total = time.perf_counter() - start
    microseconds: dict[tuple[str, str], Counter[str]] = {}
    for event in profiler.function_events:
        kind, path, name = _classify(event)
        microseconds.setdefault((kind, path), Counter())[name] += event.self_cpu_time_total
    outside = total * 1e6 - sum(times.total() for times in microseconds.values())
    microseconds.setdefault((_PYTHON, "stock"), Counter())[""] += max(round(outside), 0)
    shares = [Share(*line, times.total() / 1e6) for line, times in microseconds.items()]
    shares.sort(key=lambda share: -share.seconds)

    total = sum(share.seconds for share in shares)
    for kind, path, seconds in shares:
        largest = ", ".join(name for name, _ in microseconds[kind, path].most_common(3) if name)
        if seconds >= 0.005 * total:
            line = f"{1e3 * seconds:9.1f} ms {seconds / total:4.0%}  {path:5}  {kind}"
            print(f"{line}: {largest}" if largest else line)
    for name, reason in dict.fromkeys(layers.values()):
        if reason:
            print(f"{name} ran as stock: {reason}")
    fast = sum(share.seconds for share in shares if share.path == "fast")
    print(f"{fast / total:.0%} of the step's {1e3 * total:.1f} ms was in rowfold's code")
    return shares


def _classify(event: Any) -> tuple[str, str, str]:
    """Its kind, its path and its name. What an operator of rowfold's calls is part of that."""
    caller = event
    while caller is not None:
        if found := _OUR_EVENT.fullmatch(caller.name):
            return _first_match(_OURS, next(filter(None, found.groups()))), "fast", ""
        caller = caller.cpu_parent
    if not event.name.startswith("aten::"):
        return _PYTHON, "stock", ""
    name = event.name.removeprefix("aten::").strip("_")
    return _first_match(_STOCK, name), "stock", name


def _first_match(kinds: dict[str, str], name: str) -> str:
    return next(kind for kind, pattern in kinds.items() if re.fullmatch(pattern, name))
