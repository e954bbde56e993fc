"""`scripts/ascend-check`, with stand-ins for the programs that it calls."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
# As CANN's does, it extends a variable that is not set.
INSTALLER = """
folder=${1#--install-path=}/vendors/rowfold/bin
mkdir -p "$folder"
echo 'export ASCEND_CUSTOM_OPP_PATH=installed:$ASCEND_CUSTOM_OPP_PATH' > "$folder/set_env.bash"
"""


@pytest.fixture
def check(tmp_path):
    (tmp_path / "scripts").mkdir()
    script = shutil.copy(ROOT / "scripts/ascend-check", tmp_path / "scripts")
    package = tmp_path / "build/ascend/src/ascend/cann/operators.run"
    package.parent.mkdir(parents=True)
    package.write_text(INSTALLER)

    def run(toolkit=tmp_path, **changed):
        programs = {
            "npu-smi": "echo 910B4",
            "cmake": 'echo cmake "$@"',
            "make": "true",
            "python3": 'echo python "$@" "[$ASCEND_CUSTOM_OPP_PATH $PYTHONPATH]"',
        }
        for name, body in (programs | changed).items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
            (tmp_path / name).chmod(0o755)
        env = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "ASCEND_HOME_PATH": str(toolkit)}
        command = [script, "--cores", "48"]
        return subprocess.run(command, env=env, capture_output=True, text=True, check=False)

    return run


def test_it_compares_what_it_has_built(check, tmp_path):
    result = check()
    assert result.returncode == 0
    *_, built, _, installed, compared = result.stdout.splitlines()
    package = tmp_path / "build/ascend/python"
    assert f"--target {package} " in installed
    assert compared == f"python scripts/ascend_compare.py --cores 48 [installed: {package}]"
    assert f"({built.split()[-1]}\n" in (ROOT / "src/ascend/CMakeLists.txt").read_text()


def test_an_atlas_350_gets_its_own_update_too(check):
    result = check(
        **{"npu-smi": "echo Ascend950PR", "python3": "echo $ROWFOLD_ASCEND_SIMT_LIBRARY"}
    )
    assert "-DROWFOLD_ASCEND_CHIP=ascend950" in result.stdout
    assert "--target rowfold_ascend_simt_kernels" in result.stdout
    assert result.stdout.endswith("/src/ascend/simt/cann/librowfold_ascend_simt.so\n")


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"toolkit": ""}, "source CANN's set_env.sh"),
        ({"npu-smi": "false"}, "finds no NPU"),
        ({"npu-smi": "echo 310P3"}, "built for a 910B"),
        ({"python3": "false"}, "cannot import MindSpore"),
        ({"cmake": "echo no compiler >&2; false"}, "no compiler"),
    ],
)
def test_it_stops_at_what_is_missing(check, changed, message):
    result = check(**changed)
    assert result.returncode == 1
    assert message in result.stderr
    assert "Building rowfold" not in result.stdout


def test_a_failed_comparison_fails_it(check):
    assert check(python3='[ "$1" != scripts/ascend_compare.py ] || exit 3').returncode == 3
