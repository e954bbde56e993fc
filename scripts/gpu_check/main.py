"""Check the CUDA back end on a borrowed GPU machine, which needs no network and no compiler.

Beforehand, on any machine with nvcc and the same release of Python:
  build        the package, into the site folder; CUDAARCHS=90-real builds for an H100 alone

Put whatever the GPU machine lacks into the site folder too, Turbo-GNN and FBGEMM among them, and
take it along. There, each of these stands alone and ends within 8 minutes:
  ratios       times against Turbo-GNN, cuSPARSE, FBGEMM and PyG; a missing rival is a failure
  tests        rowfold check, and the tests that need a GPU
  sanitizers   rowfold check under compute-sanitizer's memcheck, racecheck and synccheck

With --device cpu each is a rehearsal, in which the tests run on the emulator.
"""

import argparse
import asyncio
import os
import signal
import sys
import time
from pathlib import Path

from gpu_check.runner import ROOT, run_together
from gpu_check.stages import STAGES


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add, work = parser.add_argument, ROOT / "build" / "gpu-check"
    add("stage", choices=STAGES)
    add("--out", type=os.path.abspath, default=work / "results", help="for the logs and the JSON")
    add("--site", type=Path, default=work / "site", help="the site folder")
    add("--device", default="cuda", help="cuda, cuda:N or cpu")
    add("--only", nargs="+", default=[], metavar="NAME", help="of families, graphs or tests")
    add("--scale", type=float, default=1, help="multiplies the sizes of graphs and tables")
    add("--seconds", type=float, help="the time limit; by default 470, and none for the build")
    return parser.parse_args()


def main() -> int:
    options = parse_options()
    options.site, out = options.site.resolve(), Path(options.out)
    out.mkdir(parents=True, exist_ok=True)
    folders = [options.site, ROOT / "scripts", os.environ.get("PYTHONPATH")]
    path = os.pathsep.join(str(folder) for folder in folders if folder)
    env = os.environ | {"PYTHONPATH": path, "PYTHONUNBUFFERED": "1", "PYTHONFAULTHANDLER": "1"}
    seconds = options.seconds or (None if options.stage == "build" else 470)

    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    start = time.monotonic()
    failures = asyncio.run(run_together(STAGES[options.stage](options), env, out, seconds))
    print(f"{options.stage} took {time.monotonic() - start:.0f} s")
    for name, failure in failures.items():
        print(f"{name} FAILED: {failure}" if failure else f"{name} passed")
    return int(any(failures.values()))
