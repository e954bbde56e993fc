"""What a user meets after installing: each module and command works, or names the missing extra.

scripts/test-wheel and cibuildwheel run this. ROWFOLD_EXTRAS lists the extras that they installed.
"""

import importlib
import json
import os
import pkgutil
import platform
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest

import rowfold as rf

EXTRAS = set(os.environ.get("ROWFOLD_EXTRAS", "").replace("all", "torch,cli,metis").split(","))
NODES, EDGES = 3000, 60_000


@pytest.fixture(scope="module")
def edges():
    rng = np.random.default_rng(0)
    sources, targets = rng.integers(NODES, size=(2, EDGES))
    targets[:3000] = 0  # A row that is split between threads.
    targets[-NODES:] = np.arange(NODES)  # No empty row.
    return np.stack([sources, targets])


def features(*shape):
    return np.random.default_rng(shape).standard_normal((NODES, *shape), np.float32)


def fold(ufunc, start, edges, messages):
    out = np.full((NODES, *messages.shape[1:]), start, np.float64)
    ufunc.at(out, edges[1], messages)
    return out


def attempt(extra, job):
    """The job's result; or None without the extra, after checking that the error names it."""
    if extra in EXTRAS:
        return job()
    with pytest.raises(ImportError, match=rf"pip install 'rowfold\[{extra}\]'"):
        job()
    return None


def test_the_package_is_the_installed_one():
    assert Path(rf.__file__).resolve().is_relative_to(Path(sys.prefix).resolve())


def test_the_headers_of_generated_kernels_are_whole():
    folder = Path(rf.__file__).with_name("_headers")
    texts = [path.read_text() for path in folder.rglob("*.*")]
    included = {name for text in texts for name in re.findall(r'#include "(.+)"', text)}
    assert all((folder / name).is_file() for name in (*included, "cuda/device/message.cuh"))


def test_the_build_is_a_fast_one():
    assert rf.get_backend() == rf.available_backends()[-1] != "reference"
    if platform.machine() in ("aarch64", "arm64"):
        assert rf.get_backend() == "neon"
    elif sys.platform == "linux":
        has_avx2 = "avx2" in Path("/proc/cpuinfo").read_text().split()
        assert ("avx2" in rf.available_backends()) == has_avx2
    assert rf._core.has_openmp() == (sys.platform == "linux")


@pytest.fixture(params=rf.available_backends())
def backend(request):
    before = rf.get_backend()
    rf.set_backend(request.param)
    yield
    rf.set_backend(before)


def test_aggregation(edges, backend):
    graph, x = rf.Graph(edges), features(37)
    np.testing.assert_allclose(
        rf.aggregate(graph, x), fold(np.add, 0, edges, x[edges[0]]), atol=1e-3
    )
    np.testing.assert_array_equal(
        rf.aggregate(graph, x, "max"), fold(np.maximum, -np.inf, edges, x[edges[0]])
    )


def test_attention(edges, backend):
    scores, value = features(2, 4), features(4, 16)
    logits = scores[edges[0], 0] + scores[edges[1], 1]
    weights = np.exp(np.where(logits > 0, logits, 0.2 * logits))[..., None]
    expected = fold(np.add, 0, edges, weights * value[edges[0]]) / fold(np.add, 0, edges, weights)
    out = rf.gat(rf.Graph(edges), scores[:, 0], scores[:, 1], value)
    np.testing.assert_allclose(out, expected, atol=1e-4)


def test_native_errors_arrive_as_exceptions(edges):
    with pytest.raises(IndexError):
        rf.Graph(edges, NODES - 1)
    with pytest.raises(ValueError, match="backend must be one of"):
        rf.set_backend("sse9")


def test_archives_need_no_extra_and_text_needs_cli(edges, tmp_path):
    with rf.io.atomic_write(tmp_path / "graph.npz") as file:
        rf.io.write_npz(file, rf.io.GraphData(edges, NODES))
    np.testing.assert_array_equal(rf.read_graph(tmp_path / "graph.npz").edge_index, edges)
    (tmp_path / "edges.csv").write_text("0,1\n1,2\n2,0\n")
    if data := attempt("cli", lambda: rf.read_graph(tmp_path / "edges.csv")):
        assert data.edge_index.tolist() == [[0, 1, 2], [1, 2, 0]]


@pytest.mark.parametrize("method", ["community", "rcm", "degree", "metis"])
def test_reordering(edges, method):
    def job():
        return rf.reorder(rf.Graph(edges), method)

    order = attempt("metis", job) if method == "metis" else job()
    assert order is None or sorted(order) == list(range(NODES))


NEEDS_TORCH = ("dgl", "distributed", "embedding", "nn", "pickled", "scatter", "transforms")
NEEDS_FRAMEWORK = ("mindspore", "torchrec")
MODULES = [m.name for m in pkgutil.iter_modules(rf.__path__) if m.name.isidentifier()]


@pytest.mark.parametrize("name", [m for m in MODULES if not m.startswith(("_", "librowfold"))])
def test_importing(name):
    def job():
        return importlib.import_module(f"rowfold.{name}")

    if name in NEEDS_FRAMEWORK:
        with pytest.raises(ImportError, match=f"Install with: pip install .*{name}"):
            job()
    elif name in NEEDS_TORCH:
        attempt("torch", job)
    else:
        job()


@pytest.mark.parametrize("name", ["accelerate", "report", "restore", "sparse"])
def test_functions_that_load_torch(name):
    attempt("torch", lambda: getattr(rf, name))


@pytest.mark.skipif("torch" not in EXTRAS, reason="the extra is not installed")
def test_an_accelerated_model_and_a_table_train(edges):
    import torch
    from torch_geometric.nn import GAT

    model = GAT(16, 16, num_layers=2, heads=2, v2=True).double()
    x, edge_index = torch.tensor(features(16)).double().requires_grad_(), torch.tensor(edges)
    expected = torch.autograd.grad(model(x, edge_index).square().sum(), x)
    found = torch.autograd.grad(rf.accelerate(model)(x, edge_index).square().sum(), x)
    torch.testing.assert_close(found, expected)
    assert [layer.reason for layer in rf.report(model)] == [None, None]

    table = rf.embedding.EmbeddingBag(5, 4, mode="sum", optimizer="sgd", lr=1.0)
    before = table.weight.detach().clone()
    table(torch.tensor([[1, 1, 3]])).sum().backward()
    torch.testing.assert_close((before - table.weight).mean(1), torch.tensor([0.0, 2, 0, 1, 0]))


@pytest.mark.parametrize("start", ["script", "module"])
def test_starting_the_command(start):
    script = Path(sysconfig.get_path("scripts"), "rowfold")
    command = [script] if start == "script" else [sys.executable, "-m", "rowfold"]
    done = subprocess.run([*command, "--version"], capture_output=True, text=True)
    if "cli" in EXTRAS:
        assert (done.returncode, done.stdout) == (0, f"rowfold {rf.__version__}\n")
    else:
        assert done.returncode == 1
        assert done.stderr.endswith("pip install 'rowfold[cli]'\n")


# Each command, and the extra that it needs beyond cli.
COMMANDS = {
    "reorder graph.npz out.npz --json": None,
    "reorder graph.npz out.npz --method metis --json": "metis",
    "partition graph.npz shards --parts 2 --json": None,
    "partition graph.npz shards --parts 2 --method metis --json": "metis",
    "train graph.npz --epochs 2 --json": "torch",
    "inspect graph.npz --only sum --repeats 3 --budget 0.01 --plot plot.png --json": "torch",
    "bench graph.npz --only sum --repeats 3 --budget 0.01 --json": "torch",
    "check --device cpu --json": "torch",
}


@pytest.mark.parametrize("command", COMMANDS)
def test_commands(command, edges, tmp_path, monkeypatch, capsys):
    from rowfold.cli import main

    monkeypatch.chdir(tmp_path)
    np.savez("graph.npz", edge_index=edges, x=features(8), y=np.arange(NODES) % 3)
    status = main(command.split())
    out, err = capsys.readouterr()
    if missing := [extra for extra in ("cli", COMMANDS[command]) if extra and extra not in EXTRAS]:
        assert status == 1
        assert f"'rowfold[{missing[0]}]'" in err
    else:
        assert status == 0, err
        assert json.loads(out)


def test_running_a_script(tmp_path):
    (script := tmp_path / "script.py").write_text("import torch_scatter; print('ran')")
    command = [sys.executable, "-m", "rowfold", "run", script]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if "torch" in EXTRAS:
        assert (done.returncode, done.stdout) == (0, "ran\n"), done.stderr
    else:
        assert (done.returncode, "'rowfold[torch]'" in done.stderr) == (1, True)


@pytest.mark.skipif("cli" not in EXTRAS, reason="the extra is not installed")
def test_every_command_is_tried_and_has_help(capsys):
    from rowfold.cli import app, main

    names = {each.name or each.callback.__name__ for each in app.app.registered_commands}
    assert names == {"run", *(command.split()[0] for command in COMMANDS)}
    assert main(["run", "--help"]) == 0
    assert "SCRIPT" in capsys.readouterr().out
    for name in names - {"run"}:  # That one prints what its script does, and no JSON.
        assert main([name, "--help"]) == 0
        assert "--json" in capsys.readouterr().out
