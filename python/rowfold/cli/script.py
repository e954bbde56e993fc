"""`rowfold run`. The script keeps its own arguments, signals, warnings and exit status."""

import os
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from types import ModuleType

from rowfold._system.extras import require


def run_script(argv: Sequence[str]) -> int:
    try:
        require("torch", "rowfold run")
        script = Path(argv[0]).absolute()
        source = script.read_bytes()
    except (ImportError, OSError) as error:
        print(f"rowfold: error: {error}", file=sys.stderr)
        return 1
    from rowfold import _patch
    from rowfold._patch.counts import calls
    from rowfold._torch.obstacles import noting_layers

    _patch.patch()
    sys.argv = list(argv)
    sys.path[0] = str(script.resolve().parent)
    # Unlike runpy's, this module lasts, so a handler can still pickle the script's classes at exit.
    main = sys.modules["__main__"] = ModuleType("__main__")
    main.__file__ = str(script)
    process = os.getpid()
    with noting_layers() as layers:
        try:
            exec(compile(source, script, "exec"), vars(main))
        finally:
            if os.getpid() == process:
                sys.stdout.flush()
                _report(layers.values(), calls)
    return 0


def _report(layers: Iterable[tuple[str, str | None]], calls: Counter[str]) -> None:
    paths = Counter(layers)
    fast = sum(count for (_, reason), count in paths.items() if reason is None)
    lines = [f"{fast} of {paths.total()} message-passing layers ran on the fast path"]
    lines += [f"{name} ran as stock: {reason}" for name, reason in paths if reason]
    if calls:
        lines.append("calls supplied: " + ", ".join(f"{name} {n:,}" for name, n in calls.items()))
    print(*(f"rowfold: {line}" for line in lines), sep="\n", file=sys.stderr)
