"""Times rowfold beside its rivals, and prints and saves each result as it comes.

Its arguments are the output folder, the device, the scale, and any families or graphs to keep to.
"""

import functools
import json
import sys
import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from gpu_check import report
from gpu_check.graphs import SIZES, draw_workload
from rowfold.cli.bench import turbo
from rowfold.cli.bench.case import Row
from rowfold.cli.bench.device import Device
from rowfold.cli.bench.families import FAMILIES
from rowfold.cli.bench.families.embedding.sides import FBGEMM
from rowfold.cli.bench.families.embedding.workloads import load_workloads
from rowfold.cli.bench.machine import describe_machine
from rowfold.cli.bench.peers import PYG, TORCH_MATMUL
from rowfold.cli.bench.runner import run_family
from rowfold.cli.bench.settings import Settings


class Comparison(NamedTuple):
    families: Sequence[str]
    inputs: Sequence[str]  # Graphs, or cases of the embedding families.
    rival: str  # On a GPU, a result without its ratio is a failure.
    widths: tuple[int, ...] = (128,)
    dtype: str = "float32"


_GRAPHS = list(SIZES)[:10]
_SMALL = ["pubmed", "tolokers", "arxiv"]
# What matters most comes first, in case time runs out.
COMPARISONS = [
    Comparison(["embedding-sgd"], ["published"], FBGEMM),
    Comparison(["gatv2-backward", "dot-backward", "max"], _GRAPHS, turbo.NAME),
    Comparison(["sum"], _GRAPHS, "cuSPARSE", (64, 256)),
    Comparison(["model-gcn", "model-sage", "model-gin", "model-gatv2"], _SMALL, PYG),
    Comparison(["message-gated", "message-softmax"], ["tolokers", "arxiv"], PYG),
    Comparison(["embedding-rowwise"], ["one-zipf", "fbgemm-default", "dcnv2-1m"], FBGEMM),
    Comparison(["min"], _SMALL, turbo.NAME),
    Comparison(["gat", "gatv2", "transformer"], _SMALL, PYG),
    Comparison(["gatv2", "transformer"], ["dense", "arxiv"], turbo.NAME, dtype="bfloat16"),
    Comparison(["sum"], ["products"], "cuSPARSE", (100,)),
    Comparison(["sum"], ["reddit"], "cuSPARSE", (602,)),
]


def measure(device: Device, scale: float, only: Collection[str]) -> Iterator[Row]:
    graph = functools.cache(lambda name: draw_workload(name, scale, device.name))
    for families, inputs, rival, widths, dtype in COMPARISONS:
        without = () if rival == PYG or device.is_cpu else (PYG, TORCH_MATMUL)
        settings = Settings((), widths, device, repeats=5, budget=0.1, dtype=dtype)
        settings = replace(settings, without=without, keep_going=True)
        for name in inputs:
            for family in families:
                if not _is_chosen(family, name, only):
                    continue
                if FAMILIES[family].inputs == "ids":
                    rows = _table_rows(family, name, scale, settings)
                else:
                    rows = run_family(family, graph(name), settings)
                for row in rows:
                    failure = _failure(row, None if device.is_cpu else rival)
                    yield row | {"dtype": dtype, "failure": failure}


def _is_chosen(family: str, name: str, only: Collection[str]) -> bool:
    families = {family for comparison in COMPARISONS for family in comparison.families}
    wanted = families.intersection(only), set(only) - families
    return all(
        not words or word in words for word, words in zip((family, name), wanted, strict=True)
    )


def _table_rows(family: str, name: str, scale: float, settings: Settings) -> Iterator[Row]:
    """Whole steps, under the keys that a graph's rows have."""
    (case,) = load_workloads([], [name], on_cpu=False)
    # Drawing a round's ids on the host takes far longer than the steps on them.
    for row in run_family(family, case.scaled(scale), replace(settings, repeats=3)):
        if row.get("pass", "step") == "step":
            path = "sorted" if row["deterministic"] else "sort-free"
            yield row | {"family": f"{family}, {path}", "graph": name}


def _failure(row: Row, rival: str | None) -> str | None:
    if "skipped" in row:
        return str(row["skipped"]) if rival or row.get("failed") else None
    peer = row["peers"].get(rival, {"skipped": "is not installed"})
    return f"{rival} {peer['skipped']}" if rival and "skipped" in peer else None


def main(out: str, device: str, scale: str, *only: str) -> int:
    Device(device).require_backend()
    machine, rows, start = describe_machine(Device(device)), [], time.monotonic()
    for row in measure(Device(device), float(scale), only):
        rows.append(row)
        print(f"{time.monotonic() - start:3.0f} s  {report.line(row)}")
        Path(out, "ratios.json").write_text(json.dumps({"machine": machine, "results": rows}))
    if not rows:
        sys.exit(f"no comparison matches {' '.join(only)}")
    print(f"\nOn {machine['gpu'] or machine['processor']}:", *report.summary(rows), sep="\n")
    return int(any(row["failure"] for row in rows))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
