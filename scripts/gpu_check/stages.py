"""Each stage, as the commands that it runs side by side."""

import argparse
import os
import re
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from gpu_check.runner import ROOT, Command

_PYTHON = (sys.executable, "-m")
_SANITIZERS = {
    # Libraries probe the driver with calls that may fail; rowfold's own failures raise.
    "memcheck": ("--report-api-errors", "no"),
    "racecheck": ("--kernel-name", "kns=rowfold"),
    "synccheck": ("--kernel-name", "kns=rowfold"),
}


def build(options: argparse.Namespace) -> Iterator[Command]:
    install = (*_PYTHON, "pip", "install", "--quiet", "--upgrade", "--no-deps", "--no-compile")
    settings = (
        f"-Cbuild-dir={options.site.with_name('cmake')}",
        "-Ccmake.define.ROWFOLD_AVX512=OFF",  # Slow to compile, and of no use to a GPU.
    )
    yield Command(
        "build",
        (*install, "--no-build-isolation", *settings, "--target", options.site, ROOT),
        {"ROWFOLD_CUDA": "OFF" if options.device == "cpu" else "ON"},
    )


def ratios(options: argparse.Namespace) -> Iterator[Command]:
    arguments = (options.out, options.device, options.scale, *options.only)
    yield Command("ratios", (*_PYTHON, "gpu_check.ratios", *arguments))


def tests(options: argparse.Namespace) -> Iterator[Command]:
    # This fails without a usable GPU, where the tests would only be skipped.
    yield Command("check", _check(options))
    pytest = (*_PYTHON, "pytest", "-q", "--tb=short", "--no-summary", "--disable-warnings")
    plugins = ("-p", "no:cacheprovider", "-p", "gpu_check.failures")
    # The tests wait for the host far more than for the card, so several share it.
    workers = ("-n", min(os.cpu_count() or 1, 10), "--continue-on-collection-errors")
    chosen = ("-m", "emulated" if options.device == "cpu" else "gpu", *files_to_test())
    selected = ("-k", " or ".join(options.only)) if options.only else ()
    yield Command(
        "pytest", (*pytest, *plugins, *workers, *chosen, *selected), {"OMP_NUM_THREADS": "1"}
    )


def sanitizers(options: argparse.Namespace) -> Iterator[Command]:
    program = shutil.which("compute-sanitizer") or "/usr/local/cuda/bin/compute-sanitizer"
    for tool, settings in _SANITIZERS.items():
        sanitizer = (program, "--tool", tool, *settings, "--error-exitcode", 1, "--print-limit", 20)
        # --verbose puts each finding under the name of its operation. Inside one of torch's large
        # blocks, an overrun would touch only valid memory.
        env = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1", "OMP_NUM_THREADS": "1"}
        yield Command(tool, (*sanitizer, *_check(options), "--verbose"), env)


def files_to_test() -> list[Path]:
    """Files that name neither fixture may import what this machine lacks."""
    files = sorted((ROOT / "tests" / "python").rglob("test_*.py"))
    return [file for file in files if re.search(r"\b(gpu|device)\b", file.read_text())]


def _check(options: argparse.Namespace) -> tuple[str, ...]:
    return (*_PYTHON, "rowfold", "check", "--device", options.device)


STAGES = {stage.__name__: stage for stage in (build, ratios, tests, sanitizers)}
