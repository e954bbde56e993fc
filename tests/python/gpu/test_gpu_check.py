"""`scripts/gpu-check`, as far as it goes without a GPU."""

import json
import os
import re
import subprocess
import sys

import psutil
import pytest
from gpu_check import ratios, stages
from gpu_check.graphs import SIZES, draw_edges

from helpers import ROOT
from rowfold.cli.bench.families import FAMILIES
from rowfold.cli.bench.families.embedding.workloads import GENERATED

SCRIPT = ROOT / "scripts" / "gpu-check"


@pytest.fixture
def rehearse(tmp_path):
    def rehearse(*arguments):
        folders = ["--out", tmp_path, "--site", tmp_path / "site"]
        env = os.environ | {"PATH": os.pathsep.join([str(tmp_path), os.environ["PATH"]])}
        command = [sys.executable, SCRIPT, *arguments, "--device", "cpu", *folders]
        return subprocess.run(command, env=env, timeout=600, capture_output=True, text=True)

    return rehearse


@pytest.fixture
def sanitizer(tmp_path):
    def sanitizer(script):
        program = tmp_path / "compute-sanitizer"
        program.write_text(f"#!/bin/sh\n{script}\n")
        program.chmod(0o755)

    return sanitizer


def test_ratios_are_printed_saved_and_summed_up(rehearse, tmp_path):
    done = rehearse("ratios", "--scale", "0.001", "--only", "gat")
    assert done.returncode == 0, done.stdout
    rows = json.loads((tmp_path / "ratios.json").read_text())["results"]
    found = sorted((row["ratio"]["median"], row["graph"]) for row in rows)
    mean = (found[0][0] * found[1][0] * found[2][0]) ** (1 / 3)
    summary = f"gat against PyG: {mean:.2f}x over 3, worst {found[0][0]:.2f}x on {found[0][1]}"
    assert summary in done.stdout
    assert (tmp_path / "ratios.txt").read_text().count(" ms, ") == 3


def test_a_choice_that_matches_nothing_fails(tmp_path):
    with pytest.raises(SystemExit, match="no comparison matches gta"):
        ratios.main(str(tmp_path), "cpu", "1", "gta")


def test_every_comparison_asks_for_what_exists():
    for families, inputs, *_ in ratios.COMPARISONS:
        for family in families:
            if FAMILIES[family].inputs == "ids":
                optimizer = family.removeprefix("embedding-")
                assert set(inputs) <= {c.name for c in GENERATED if optimizer in c.families}
            else:
                assert set(inputs) <= set(SIZES)
    assert all(edges <= nodes**2 / 4 for nodes, edges in SIZES.values())


def test_the_test_stage_has_every_file_that_needs_a_gpu():
    needs = re.compile(r"(?m)^def test\w*\((gpu|device)\b")
    files = (ROOT / "tests" / "python").rglob("test_*.py")
    tested = set(stages.files_to_test())
    assert tested >= {path for path in files if needs.search(path.read_text())} != set()


def test_a_failure_is_named_even_if_the_run_is_cut_off(tmp_path):
    (tmp_path / "test_cut.py").write_text(
        "import os\ndef test_first(): assert 2 + 2 == 5\ndef test_second(): os._exit(3)\n"
    )
    command = [sys.executable, "-um", "pytest", "-qs", "-p", "gpu_check.failures", tmp_path]
    env = os.environ | {"PYTHONPATH": str(SCRIPT.parent)}
    env.pop("PYTEST_XDIST_WORKER", None)
    done = subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 3
    assert re.search(r"(?s)FAILED test_cut.py::test_first.*2 \+ 2", done.stdout)


def test_a_drawn_graph_is_simple_symmetric_and_skewed():
    edges = draw_edges(2000, 20_000, "cpu")
    pairs = set(map(tuple, edges.T.tolist()))
    assert len(pairs) == 20_000
    assert pairs == {(b, a) for a, b in pairs if a != b}
    assert edges[0].bincount().max() > 20 * 10


def test_a_finding_fails_its_sanitizer_and_the_others_still_run(rehearse, sanitizer, tmp_path):
    sanitizer('echo "uncached=$PYTORCH_NO_CUDA_MEMORY_CACHING"; test "$2" != memcheck')
    done = rehearse("sanitizers")
    assert done.returncode == 1
    assert done.stdout.splitlines()[-3:] == [
        "memcheck FAILED: it ended with status 1",
        "racecheck passed",
        "synccheck passed",
    ]
    assert (tmp_path / "racecheck.txt").read_text() == "uncached=1\n"


def test_a_command_that_hangs_is_ended_with_its_children(rehearse, sanitizer, tmp_path):
    sanitizer(f"sleep 1000 & echo $! > '{tmp_path}/pid'; wait")
    done = rehearse("sanitizers", "--seconds", "2")
    assert done.returncode == 1
    assert "memcheck FAILED: out of time" in done.stdout
    pid = int((tmp_path / "pid").read_text())
    assert not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
