import gc
import os
import sys
from pathlib import Path

import pytest
import torch

sys.path.append(str(Path(__file__).resolve().parents[2] / "scripts"))
pytest.register_assert_rewrite("helpers", "layer_checks", "drop_in_checks")

import rowfold as rf  # noqa: E402
from gpus import EMULATOR_VARIABLE, using_gpu  # noqa: E402
from helpers import using_backend  # noqa: E402
from rowfold._native import cuda  # noqa: E402
from rowfold._torch import obstacles, plan_cache  # noqa: E402

_KINDS = {"real": pytest.mark.gpu, "emulated": pytest.mark.emulated}


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs a GPU")
    config.addinivalue_line("markers", "emulated: runs the CUDA back end on the emulator")


@pytest.fixture(scope="session", autouse=True)
def _frozen_heap():
    """Spares each collection a walk through torch and through every collected test."""
    gc.collect()
    gc.freeze()
    yield
    gc.unfreeze()


def pytest_generate_tests(metafunc):
    if "gpu" in metafunc.fixturenames:
        kinds = dict(_KINDS)
        if metafunc.definition.get_closest_marker("gpu"):
            del kinds["emulated"]
        params = [pytest.param(kind, marks=mark) for kind, mark in kinds.items()]
        metafunc.parametrize("gpu", params, indirect=True)


@pytest.fixture
def gpu(request):
    """Runs the test on a real GPU, and unless it is marked `gpu`, on the emulator too."""
    with using_gpu(request.param) as gpu:
        yield gpu


@pytest.fixture(params=rf.available_backends())
def backend(request):
    """Runs the test on each back end that this machine has, the reference included."""
    with using_backend(request.param):
        yield request.param


@pytest.fixture(params=[name for name in rf.available_backends() if name != "reference"])
def fast_backend(request):
    """The same without the reference, for tests that compare with it."""
    with using_backend(request.param):
        yield request.param


@pytest.fixture
def planned(monkeypatch):
    """Starts from an empty plan cache, and lists the sizes of each graph that it plans."""
    sizes, plan = [], plan_cache.plan_edges
    monkeypatch.setattr(
        plan_cache, "plan_edges", lambda *args: sizes.append(args[2:]) or plan(*args)
    )
    rf.empty_cache()
    return sizes


_GPU_PATHS = [
    pytest.param((kind, path), id=f"{kind}, {path}", marks=_KINDS[kind])
    for kind in _KINDS
    for path in cuda.UPDATE_PATHS
    if (torch.cuda.is_available() if kind == "real" else os.environ.get(EMULATOR_VARIABLE))
]


@pytest.fixture(params=rf.available_backends() + _GPU_PATHS)
def device(request):
    """Runs the test on each CPU back end, and on both update paths of a GPU and the emulator."""
    if isinstance(request.param, str):
        with using_backend(request.param):
            yield "cpu"
        return
    kind, path = request.param
    with using_gpu(kind), cuda.preferring(path):
        yield "cuda" if kind == "real" else "cpu"


@pytest.fixture
def unwarned(monkeypatch):
    """Forgets the warnings that are given only once."""
    monkeypatch.setattr(obstacles, "_warned", set())


@pytest.fixture
def patched():
    rf.patch()
    yield
    rf.unpatch()
