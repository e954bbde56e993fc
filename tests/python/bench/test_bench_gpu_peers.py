"""The benchmark's GPU branches, on the emulator and with stand-ins for the peers' libraries.

This shows that the branches run and what they ask of each library, not how the real one answers.
"""

import ctypes
import json
import sys
from dataclasses import replace
from importlib.machinery import ModuleSpec
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from gpu_check import ratios
from scipy import sparse
from torch_geometric.utils import scatter, softmax

from gpus import using_gpu
from rowfold._native import cuda
from rowfold.cli import main
from rowfold.cli.bench import cusparse, inputs, turbo
from rowfold.cli.bench.device import Device
from rowfold.cli.bench.families.embedding import steps, workloads

pytestmark = pytest.mark.emulated


class Cusparse:
    """The calls of cusparse.h that the peer makes, in their order of arguments, on SciPy."""

    def __init__(self):
        self.live, self.created, self.algorithms = {}, 0, set()

    def __getattr__(self, name):
        method = getattr(type(self), name.removeprefix("cusparse"))

        def call(*arguments):
            # A bare integer crosses as a C int, which no size or address may be.
            assert all(0 <= a < 16 for a in arguments if isinstance(a, int))
            return method(self, *(getattr(a, "_obj", getattr(a, "value", a)) for a in arguments))

        return call

    def Create(self, out, description=None):
        self.created += 1
        out.value, self.live[self.created] = self.created, description

    def Destroy(self, created):
        del self.live[created]

    DestroySpMat = DestroyDnMat = Destroy

    def CreateCsr(self, out, rows, columns, count, offsets, indices, values, *types):
        assert types == (2, 2, 0, 0)
        arrays = at(values, count), at(indices, count, np.int32), at(offsets, rows + 1, np.int32)
        self.Create(out, sparse.csr_array(arrays, (rows, columns)))

    def CreateDnMat(self, out, rows, columns, stride, values, *types):
        assert (stride, types) == (columns, (0, 2))
        self.Create(out, at(values, rows * columns).reshape(rows, columns))

    def DnMatSetValues(self, dense, values):
        self.live[dense] = at(values, self.live[dense].size).reshape(self.live[dense].shape)

    def SpMM_bufferSize(self, *arguments):
        return 10 if arguments[-2] in self.__dict__.get("unsupported", ()) else 0

    def SpMM_preprocess(self, *arguments):
        assert arguments[-2] == 12

    def SpMM(self, handle, op_a, op_b, alpha, a, x, beta, out, compute, algorithm, workspace):
        assert (op_a, op_b, alpha.value, beta.value, compute) == (0, 0, 1, 0, 0)
        self.algorithms.add(algorithm)
        self.live[out][...] = self.live[a] @ self.live[x]


def at(address, count, dtype=np.float32):
    return np.frombuffer((ctypes.c_byte * (4 * count)).from_address(address), dtype)


def attend(edges, logits, value):
    weights = softmax(logits, edges[1], num_nodes=len(value)).unsqueeze(2)
    return scatter(weights * value[edges[0]], edges[1], dim_size=len(value))


def turbo_gnn():
    def gatv2(edges, x, x_neighbors, att, **settings):
        hidden = torch.nn.functional.leaky_relu(x[edges[1]] + x_neighbors[edges[0]], 0.2)
        return attend(edges, (hidden * att).sum(2), x_neighbors).flatten(1)

    return SimpleNamespace(
        __spec__=ModuleSpec("turbo_gnn", None),
        AdjacencyForwardBackwardWithNodeBuckets=SimpleNamespace(
            from_edge_list=lambda edges, nodes, quantile, index_dtype, is_directed: edges
        ),
        reduction_aggr=lambda e, x, reduce, **_: scatter(x[e[0]], e[1], 0, len(x), reduce),
        gatv2_aggr=gatv2,
        graph_transformer_aggr=lambda e, x, q, k, v, scale, **_: attend(
            e, (q[e[0]] * k[e[1]]).sum(2) * scale, v
        ),
    )


@pytest.fixture
def rows_of(monkeypatch, capsys):
    """Runs `rowfold bench` on a CPU that passes for a GPU."""
    monkeypatch.setattr(Device, "is_cpu", False)
    monkeypatch.setattr(Device, "synchronize", lambda _: None)
    monkeypatch.setattr(Device, "usable_bytes", lambda _: 1 << 30)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "an emulator")
    monkeypatch.setattr("rowfold.cli.bench.families.aggregate.gather_of", lambda *_: None)
    monkeypatch.setattr(inputs, "toy_graph", lambda: inputs.generate_graph(8, 2))

    def rows_of(*arguments, graph=("--generate", "30x100")):
        quick = [*graph, "--width", "8", "--repeats", "3", "--json"]
        assert main(["bench", *quick, *arguments]) == 0
        return json.loads(capsys.readouterr().out)["results"]

    with using_gpu("emulated"):
        yield rows_of


@pytest.mark.parametrize(("unsupported", "used"), [((), {6, 12}), ((12,), {6}), ((6, 12), set())])
def test_cusparse_runs_in_each_form_that_it_supports(monkeypatch, rows_of, unsupported, used):
    library = Cusparse()
    library.unsupported = unsupported
    monkeypatch.setattr(cusparse, "_library", lambda: library)
    (row,) = rows_of("--only", "sum-backward")
    assert library.algorithms == used
    assert ("cuSPARSE" in row["checked_against"]) == bool(used)
    assert ("status 10" in row["peers"]["cuSPARSE"].get("skipped", "")) != bool(used)
    assert row["cuda_paths"] == {"rows": 2}
    assert row["peers"]["PyG"]["peak_memory_bytes"] is not None
    assert library.live == {}


def test_turbo_gnn_joins_where_it_has_the_operation(monkeypatch, rows_of):
    monkeypatch.setitem(sys.modules, "turbo_gnn", turbo_gnn())
    has = ["min", "gatv2", "transformer", "gatv2-backward", "dot-backward"]
    rows = rows_of("--only", "gat", *has)
    assert [row["family"] for row in rows if "Turbo-GNN" in row["checked_against"]] == has


def test_turbo_gnn_gets_its_fastest_settings(monkeypatch):
    library, used, clock = turbo_gnn(), [], [0]

    def reduction(edges, x, reduce, **settings):
        used.append(settings)
        clock[0] += abs(settings["warps_per_block"] - 2) + 2 - settings["use_2d_kernel"]
        return 2 * x

    library.reduction_aggr = reduction
    monkeypatch.setitem(sys.modules, "turbo_gnn", library)
    monkeypatch.setattr("rowfold.cli.bench.timing.perf_counter", lambda: clock[0])
    turbo.extremum(torch.tensor([[0], [1]]), "max", torch.ones(2, 3))(torch.ones(2, 3))
    assert (used[-1]["warps_per_block"], used[-1]["use_2d_kernel"]) == (2, True)


@pytest.mark.parametrize("is_installed", [True, False])
def test_the_gpu_check_fails_for_a_missing_rival(monkeypatch, rows_of, tmp_path, is_installed):
    if is_installed:
        monkeypatch.setitem(sys.modules, "turbo_gnn", turbo_gnn())
    status = ratios.main(str(tmp_path), "cpu", "0.0001", "max", "dot-backward", "pubmed")
    rows = json.loads((tmp_path / "ratios.json").read_text())["results"]
    assert status == (not is_installed)
    assert ["Turbo-GNN" in (row["failure"] or "") for row in rows] == [not is_installed] * 2


def test_a_dense_graph_in_a_half_type_takes_the_tensor_cores(rows_of, tmp_path):
    path = str(tmp_path / "complete.npz")
    np.savez(path, edge_index=np.indices((40, 40)).reshape(2, -1), num_nodes=40)
    (row,) = rows_of("--only", "transformer", "--dtype", "bfloat16", graph=[path])
    assert row["cuda_paths"] == {"tiles": 3}


def test_a_turbo_gnn_that_does_not_load_is_left_out(monkeypatch, tmp_path, rows_of):
    (tmp_path / "turbo_gnn.py").write_text("raise ImportError('undefined symbol')")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.warns(UserWarning, match="did not load: undefined symbol"):
        (row,) = rows_of("--only", "max")
    assert row["checked_against"] == ["torch segment", "PyG"]


def test_the_published_embedding_case_takes_both_paths(monkeypatch, capsys, tmp_path, rows_of):
    (case,) = workloads.load_workloads([], ["published"], on_cpu=False)
    assert (case.rows, case.width, case.lookups) == ((1_600_000,) * 10, 128, 1_048_570)
    monkeypatch.setattr(workloads, "GENERATED", [replace(case, width=4)])
    monkeypatch.setattr(steps, "find_fbgemm", lambda _: "is not installed")
    monkeypatch.setattr("rowfold.embedding._fbgemm.read_device", lambda device, _: device)
    with cuda.counting_paths() as runs:
        assert ratios.main(str(tmp_path), "cpu", "0.00005", "published") == 1
    assert set(runs) >= set(cuda.UPDATE_PATHS)
    lines = capsys.readouterr().out.splitlines()
    for line, path in zip(lines, ["sorted", "sort-free"], strict=False):
        assert f"embedding-sgd, {path} on published: " in line
        assert line.endswith("x, FAILED: FBGEMM is not installed")
