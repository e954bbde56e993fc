"""What the wheel in ROWFOLD_WHEEL holds, and the sdist in ROWFOLD_SDIST."""

import email
import os
import re
import subprocess
import tarfile
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture(scope="module")
def sources():
    command = ["git", "ls-files", "--cached", "--others", "--exclude-standard"]
    listed = subprocess.check_output(command, cwd=ROOT, text=True).splitlines()
    return {name for name in listed if (ROOT / name).exists()}


@pytest.fixture(scope="module")
def wheel():
    with zipfile.ZipFile(os.environ["ROWFOLD_WHEEL"]) as archive:
        yield archive


def test_the_wheel_holds_the_package_its_module_and_headers_alone(wheel, sources):
    names = {name for name in wheel.namelist() if not re.search(r"\.dist-info/|/$", name)}
    package = {name.removeprefix("python/") for name in sources if name.startswith("python/")}
    assert {"rowfold/py.typed", "rowfold/_core.pyi"} <= package <= names
    headers = {name for name in names if re.fullmatch(r"rowfold/_headers/.*\.(cu)?h", name)}
    (module,) = names - package - headers - {"rowfold/librowfold_cuda.so"}
    assert re.fullmatch(r"rowfold/_core\..*so", module)


def test_the_module_links_no_openmp_runtime(wheel, tmp_path):
    """If it did, repairing the wheel would bundle a second one beside torch's."""
    (module,) = [name for name in wheel.namelist() if re.fullmatch(r"rowfold/_core\..*so", name)]
    dynamic = subprocess.check_output(["readelf", "-d", wheel.extract(module, tmp_path)], text=True)
    needed = re.findall(r"\(NEEDED\).*\[(.*)\]", dynamic)
    assert needed
    assert not [name for name in needed if "omp" in name]


def test_the_metadata(wheel):
    files = {name.partition(".dist-info/")[2]: name for name in wheel.namelist()}
    assert wheel.read(files["licenses/LICENSE"]) == (ROOT / "LICENSE").read_bytes()
    metadata = email.message_from_string(wheel.read(files["METADATA"]).decode())
    assert metadata.get_payload().startswith("# rowfold")
    assert all(metadata[key] for key in ("Summary", "License-Expression", "Requires-Python"))
    assert "Typing :: Typed" in metadata.get_all("Classifier")
    assert sorted(metadata.get_all("Provides-Extra")) == ["all", "cli", "metis", "torch"]
    required = [line for line in metadata.get_all("Requires-Dist") if "extra ==" not in line]
    assert [line.partition(">")[0] for line in required] == ["numpy", "xxhash"]


@pytest.mark.skipif("ROWFOLD_SDIST" not in os.environ, reason="no sdist was made")
def test_the_sdist_holds_the_sources_and_nothing_else(sources):
    with tarfile.open(os.environ["ROWFOLD_SDIST"]) as archive:
        names = {member.name.partition("/")[2] for member in archive if member.isfile()}
    assert {"CMakeLists.txt", "LICENSE", "Makefile", "README.md", "pyproject.toml"} <= names
    folders = [
        "benchmarks",
        "cmake",
        "docs",
        "examples",
        "include",
        "python",
        "scripts",
        "src",
        "tests",
    ]
    assert {name for name in sources if name.partition("/")[0] in folders} <= names
    assert names - sources == {"PKG-INFO"}
