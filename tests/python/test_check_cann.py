"""`scripts/check-cann`, as far as it goes without a toolkit."""

import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
HEADERS = [
    "asc/include/kernel_operator.h",
    "tools/cpudebug/include/tikicpulib.h",
    "include/register/op_def_registry.h",
]


def check(folder, compiler="false"):
    environment = {"PATH": os.environ["PATH"], "CXX": compiler}
    command = [ROOT / "scripts/check-cann", folder]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)


@pytest.fixture
def toolkit(tmp_path):
    for header in HEADERS:
        (tmp_path / header).parent.mkdir(parents=True)
        (tmp_path / header).touch()
    return tmp_path


def test_it_skips_without_a_toolkit():
    result = check("")
    assert result.returncode == 0
    assert "Skipped: no CANN toolkit was named" in result.stdout


def test_a_folder_that_is_no_toolkit_fails(tmp_path):
    result = check(tmp_path)
    assert result.returncode == 1
    assert "lacks asc/include/kernel_operator.h" in result.stderr


def test_the_compiler_is_given_every_kernel_and_definition(toolkit):
    result = check(toolkit, "echo")
    assert result.returncode == 0
    ascend = ROOT / "src/ascend"
    for source in [ascend / "launch.cpp", *ascend.glob("[ko]*/*.cpp")]:
        assert f"-include {source.relative_to(ROOT)} " in result.stdout


def test_a_compiler_that_fails_fails_it(toolkit):
    assert check(toolkit, "false").returncode == 1
