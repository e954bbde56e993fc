"""The command behind each section of the page, and its stored result."""

import contextlib
import json
import os
import shlex
import subprocess
import sys
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Json = dict[str, Any]

ROOT = Path(__file__).resolve().parents[2]
SUITE = ("tolokers", "github", "gowalla", "ogbl_ddi", "cnr_2000", "mdual", "gowalla_covisit")


class SectionError(Exception):
    """A section gave no report."""


@dataclass(frozen=True)
class Section:
    # GRAPHS stands for the suite's files and DATA for their folder's parent. An option whose
    # value is DGL_ENV or MKL_ENV is dropped if that environment is not given.
    command: str
    seconds: int  # Roughly, on two cores.
    environment: str | None = None  # The one that it runs in, if not this one.
    variables: Mapping[str, str] = field(default_factory=dict)
    trial: str = ""  # Further options that make it quick.


def _files(*graphs: str) -> str:
    return " ".join(f"DATA/graphs/{graph}.npz" for graph in graphs)


def _bench(options: str, seconds: int, **rest: Any) -> Section:
    return Section(f"rowfold bench {options} --keep-going --json", seconds, **rest)


def _embedding(families: str, seconds: int) -> Section:
    ids = "DATA/recsys/gowalla.npz DATA/recsys/avazu_tiny.npz"
    options = f"{ids} --only {families} --budget 0.25 --repeats 5"
    rest = {"environment": "FBGEMM_ENV", "variables": _KEEP_PAGES, "trial": "--case avazu_tiny"}
    return _bench(options, seconds, **rest)


# PyG's scatter takes ten times as long as the sparse products, or more.
_KERNEL = "--dgl DGL_ENV --without PyG --budget 0.1 --repeats 7 --patience 2"
_SUM = f"--mkl MKL_ENV {_KERNEL}"
_LAYER = "--dgl DGL_ENV --budget 0.5 --patience 2"
_SQUARED = _files("tolokers", "github", "cnr_2000", "mdual")
_OTHERS = _files("pubmed", "amazon_computers", "blogcatalog", "coauthor_physics", "twitter")
_BASELINES = f"benchmarks/pyg_baselines.py {_files('tolokers', 'amazon_photo', 'mdual')}"
_MESSAGES = (
    f"benchmarks/messages.py {_files('amazon_photo')} DATA/structured/naca0012.npz "
    "DATA/structured/lipophilicity.npz"
)
_TYPICAL = "ResGatedGraphConv GENConv EdgeConv 'EdgeConv, sum' MeshGraphNet"
_STEPS = "benchmarks/whole_steps.py DATA"
_ONE = "--only GENConv"
# Glibc's malloc then keeps what is freed, in huge pages, so that no side faults in its output.
_KEEP_PAGES = {
    "GLIBC_TUNABLES": "glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=17179869184"
    ":glibc.malloc.hugetlb=1"
}

SECTIONS = {
    "steps": Section(_STEPS, 400, variables=_KEEP_PAGES, trial="--only Cora"),
    "steps-compiled": Section(
        f"{_STEPS} --compile --without RGCN", 900, variables=_KEEP_PAGES, trial="--only Cora"
    ),
    "supplied": Section(
        "benchmarks/supplied.py DATA", 60, "PYG_LIB_ENV", _KEEP_PAGES, "--only scatters"
    ),
    "sum": _bench(f"GRAPHS --only sum {_SUM}", 110),
    "sum-backward": _bench(f"GRAPHS --only sum-backward --width 128 {_SUM}", 70),
    # These two share their kernels, so they share out the widths.
    "max": _bench(f"GRAPHS --only max --width 128 {_KERNEL}", 75),
    "min": _bench(f"GRAPHS --only min --width 64 {_KERNEL}", 45),
    "limit": _bench("GRAPHS --only gat-kernel gatv2-kernel dot-kernel --budget 0.25", 35),
    "threads": Section("benchmarks/threads.py", 20, trial="--nodes 5000"),
    "narrow": _bench("GRAPHS --only int8 bfloat16 --width 256 --budget 0.25", 25),
    "accuracy": Section(f"benchmarks/int8_accuracy.py {_files('cora')}", 10, trial="--seeds 1"),
    "linear": _bench("GRAPHS --only linear --width 64 128 --budget 0.25", 35),
    "spgemm": _bench(f"{_SQUARED} --only spgemm --patience 2", 35),
    "recommenders": Section(
        "benchmarks/recommenders.py DATA", 90, variables=_KEEP_PAGES, trial="--batch 64 --only SGD"
    ),
    "rowwise": _embedding("embedding-rowwise", 80),
    "memory": Section(f"benchmarks/layer_memory.py {_files('gowalla_covisit')} --dgl DGL_ENV", 35),
    "gatv2": _bench(f"GRAPHS --only gatv2 {_LAYER}", 100),
    "gat": _bench(f"GRAPHS --only gat {_LAYER}", 85),
    "transformer": _bench(f"GRAPHS --only transformer {_LAYER}", 100),
    "scaling": Section("benchmarks/scaling.py", 90, trial="--scale 0.005"),
    "best": Section(f"{_BASELINES} --compile", 450, variables=_KEEP_PAGES, trial="--only GCNConv"),
    "installed": Section(_BASELINES, 170, trial="--only GCNConv"),
    "messages": Section(f"{_MESSAGES} --molecules 18 128", 150, variables=_KEEP_PAGES, trial=_ONE),
    "messages-best": Section(
        f"{_MESSAGES} --compile --only {_TYPICAL}", 600, variables=_KEEP_PAGES, trial=_ONE
    ),
    "messages-memory": Section(
        f"benchmarks/messages.py {_files('amazon_photo')} --memory --only {_TYPICAL}",
        60,
        trial=_ONE,
    ),
    "allocator": _bench(f"GRAPHS --only sum --width 128 {_SUM}", 40, variables=_KEEP_PAGES),
    "others": _bench(f"{_OTHERS} --only sum --width 16 602 {_SUM}", 35),
    "plan": _bench("GRAPHS --only plan --budget 0.25 --patience 2", 30),
    "epoch": _bench(f"{_files('cora')} --only epoch --budget 0.5", 10),
    "optimizers": _embedding("embedding-sgd embedding-adagrad", 100),
}


def measure(
    section: Section, places: Mapping[str, Path], trial: str | None, timeout: float | None
) -> Json:
    """Run a section. `places` has DATA, and whichever environments there are.

    In a trial, the graph of that name stands in for all the others.
    """
    shown: list[str] = []
    for word in shlex.split(f"{section.command} {section.trial if trial else ''}"):
        if trial and word.startswith(("GRAPHS", "DATA/graphs/", "DATA/structured/")):
            shown += [] if _files(trial) in shown else [_files(trial)]
        elif word.endswith("_ENV") and word not in places:
            shown.pop()
        else:
            shown.append(word)
    if shown[0] == "rowfold":
        shown.insert(0, "-m")
    words = [word for each in shown for word in _expanded(each, places)]
    python, shown_python = sys.executable, "python"
    if section.environment in places:
        shown_python = f"{section.environment}/bin/python"
        (python,) = _expanded(shown_python, places)
    start = time.monotonic()
    report = _report_of([python, *words], section.variables, timeout)
    variables = [f"{name}={value}" for name, value in section.variables.items()]
    command = shlex.join([*variables, shown_python, *shown])
    return {**report, "command": command, "seconds": round(time.monotonic() - start)}


def _report_of(command: list[str], variables: Mapping[str, str], timeout: float | None) -> Json:
    """The JSON that a command prints, even if some of its cases fail. Libraries print too."""
    try:
        done = subprocess.run(
            command,
            stdout=subprocess.PIPE,
            cwd=ROOT,
            env={**os.environ, **variables},
            timeout=timeout,
        )
    except subprocess.TimeoutExpired as error:
        raise SectionError(f"it was stopped after {error.timeout:.0f} s") from None
    except OSError as error:
        raise SectionError(f"it could not start: {error}") from None
    for line in done.stdout.splitlines():
        with contextlib.suppress(ValueError):
            if isinstance(report := json.loads(line), dict) and "results" in report:
                return report
    raise SectionError(f"it ended with status {done.returncode}, and no report")


def _expanded(word: str, places: Mapping[str, Path]) -> list[str]:
    if word == "GRAPHS":
        return [str(places["DATA"] / "graphs" / f"{name}.npz") for name in SUITE]
    first, _, rest = word.partition("/")
    return [str(places[first] / rest) if first in places else word]


def store(path: Path, report: Json) -> None:
    """Write a report with a line for each result, and without this machine's paths."""
    head = json.dumps({key: report[key] for key in ("command", "seconds", "machine")})
    rows = ",\n".join(json.dumps(_short(row)) for row in report["results"])
    write(path, f'{head[:-1]}, "results": [\n{rows}\n]}}\n')


def write(path: Path, text: str) -> None:
    """All or nothing."""
    unfinished = path.with_suffix(".part")
    unfinished.write_text(text, encoding="utf-8")
    unfinished.replace(path)


def _short(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _short(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_short(item) for item in value]
    return float(f"{value:.6g}") if isinstance(value, float) else value


def load(folder: Path) -> dict[str, Json]:
    """The sections that have been measured."""
    paths = {name: folder / f"{name}.json" for name in SECTIONS}
    return {name: json.loads(path.read_text()) for name, path in paths.items() if path.exists()}
