"""`rowfold bench` from the command line. No test depends on how long anything takes."""

import json
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

import command_runs
import rowfold
import rowfold.nn
from rowfold._system.memory import peak_memory
from rowfold._system.process import ProcessDiedError
from rowfold.cli import main
from rowfold.cli.bench import inputs, memory, runner, spot_check
from rowfold.cli.bench.device import Device
from rowfold.cli.bench.families import FAMILIES, aggregate, attention
from rowfold.cli.generate import generate_graph

QUICK = ["--width", "8", "--repeats", "3"]
TINY = ["--generate", "60x400"]
LAYERS = ["gat", "gatv2", "transformer"]


@pytest.fixture
def messy(tmp_path):
    """Directed and unsorted, with repeated edges, self-loops and isolated nodes."""
    edges = np.random.default_rng(0).integers(0, 40, (2, 500))
    data = generate_graph(50, 2)
    np.savez(tmp_path / "messy.npz", edge_index=edges, x=data.x, y=data.y)
    return str(tmp_path / "messy.npz")


report_of = partial(command_runs.report_of, "bench", *QUICK)
error_of = partial(command_runs.error_of, "bench")


@pytest.fixture
def no_timing(monkeypatch):
    monkeypatch.setattr(runner, "interleave", lambda *_: pytest.fail("timed a wrong result"))


@pytest.fixture
def no_room_for_pyg(monkeypatch):
    monkeypatch.setattr(aggregate, "_PYG_ARRAYS", {"sum": (1e12, 0), "max": (1e12, 0)})
    monkeypatch.setattr(attention, "_PYG_EDGE_ARRAYS", 1e12)


def ignore_an_edge(monkeypatch, layer):
    forward = layer.forward
    monkeypatch.setattr(layer, "forward", lambda self, x, edges: forward(self, x, edges[:, 1:]))


@pytest.mark.parametrize(
    "family", [n for n, f in FAMILIES.items() if f.by_default and n != "loader"]
)
def test_every_family_agrees_with_its_peers_and_times_them_all(family, messy):
    products = {"torch a@x", "torch CSR", "SciPy", "PyG"}
    peers = {
        "sum": products,
        "sum-backward": products,
        "min": {"torch CSR", "PyG"},
        "max": {"torch CSR", "PyG"},
        "plan": {"torch CSR"},
        "sampled": {"PyG", "PyG trimmed"},
    }.get(family, {"PyG"})
    report = report_of(messy, "--only", family, "--without", "DGL", "MKL")
    (row,) = report["results"]
    assert (row["family"], row["graph"]) == (family, "messy")
    assert set(row["checked_against"]) == set(row["peers"]) == peers
    assert {len(side["samples"]) for side in [row["rowfold"], *row["peers"].values()]} == {3}
    fastest = row["peers"][row["fastest_peer"]]
    assert fastest["seconds"] == min(peer["seconds"] for peer in row["peers"].values())
    ratios = np.divide(fastest["samples"], row["rowfold"]["samples"])
    figures = [row["ratio"][key] for key in ("low", "median", "high")]
    assert figures == pytest.approx(np.percentile(ratios, [25, 50, 75]))
    assert report["summary"][family]["fastest_peer"]["worst"] == row["ratio"]["median"]


def test_peers_can_be_left_out():
    without = ["--without", "PyG", "torch a@x", "DGL", "MKL"]
    report = report_of(*TINY, "--only", "sum", "gat", *without)
    assert [list(row["peers"]) for row in report["results"]] == [["torch CSR", "SciPy"], []]
    assert report["absent_peers"] == {}


@pytest.mark.parametrize("kernel", ["gat", "gatv2", "dot_attention"])
def test_an_attention_kernel_is_checked_and_set_against_the_limit(kernel, monkeypatch):
    family = f"{kernel.removesuffix('_attention')}-kernel"
    (row,) = report_of(*TINY, "--only", family)["results"]
    assert row["checked_against"] == ["the reference on 60 sampled rows"]
    assert row["gather"]["bytes"] == 400 * 128 * 4 * (2 if kernel == "dot_attention" else 1)
    assert row["gather"]["share_of_limit"] > 0

    def wrong(*arguments):
        return right(*arguments) * (1 if rowfold.get_backend() == "reference" else 1.01)

    right, backend = getattr(rowfold, kernel), rowfold.get_backend()
    monkeypatch.setattr(rowfold, kernel, wrong)
    assert "sampled rows disagree" in error_of(*TINY, "--only", family)
    assert rowfold.get_backend() == backend


@pytest.mark.parametrize(
    ("family", "function", "peer", "spoil"),
    [
        ("int8", "quantize", "float32", lambda right, x: right(1.02 * x)),
        ("bfloat16", "aggregate", "float32", lambda right, g, x: right(g, x) * x.element_size()),
        ("linear", "aggregate_linear", "two calls", lambda right, *given: right(*given[:-1])),
        ("spgemm", "spgemm", "SciPy", lambda right, a, b: right(a, b.T)),
    ],
)
def test_narrow_types_and_products_are_checked_and_timed(
    family, function, peer, spoil, messy, monkeypatch
):
    (row,) = report_of(messy, "--only", family)["results"]
    assert (row["checked_against"], row["fastest_peer"]) == ([peer], peer)
    assert "error" not in row or 1e-4 < row["error"] < 0.01
    monkeypatch.setattr(rowfold, function, partial(spoil, getattr(rowfold, function)))
    assert f"rowfold and {peer} disagree" in error_of(*QUICK, messy, "--only", family)


def test_a_failed_case_can_be_reported_and_the_rest_run(monkeypatch, capsys):
    def wrong_maximum(graph, x, reduce="sum"):
        return right(graph, x, reduce) * (1.01 if reduce == "max" else 1)

    right = rowfold.aggregate
    monkeypatch.setattr(rowfold, "aggregate", wrong_maximum)
    assert main(["bench", *QUICK, *TINY, "--only", "max", "min", "--keep-going", "--json"]) == 1
    out, err = capsys.readouterr()
    failed, measured = json.loads(out)["results"]
    assert set(failed) == {"family", "graph", "skipped", "failed"}
    assert "disagree" in failed["skipped"]
    assert (measured["family"], measured["ratio"]["median"] > 0) == ("min", True)
    assert err.splitlines()[-1].endswith("these cases failed: max on 60x400")


def test_memory_is_warmed_for_the_peers_that_will_run(monkeypatch):
    warm, sizes = Device.warm_memory, []
    monkeypatch.setattr(Device, "warm_memory", lambda self, count: sizes.append(count))
    report_of(*TINY, "--only", "gat", "--without", "DGL")
    monkeypatch.setattr(attention, "_PYG_EDGE_ARRAYS", 1e12)
    report_of(*TINY, "--only", "gat", "--without", "DGL")
    assert sizes == [(7 * 400 + 24 * 60) * 512, 0]
    monkeypatch.setattr(Device, "usable_bytes", lambda _: 64e6)
    with peak_memory() as peak:
        warm(Device("cpu"), 1e15)
    assert 50e6 < peak.bytes < 80e6


def test_lists_of_widths_and_shapes_give_a_row_each(messy):
    before = torch.get_num_threads()
    arguments = ["--only", "sum", "--generate", "60x400", "30x100", "--width", "20", "3", messy]
    report = report_of(*arguments, "--threads", "1")
    shapes = [(graph["name"], graph["nodes"], graph["edges"]) for graph in report["graphs"]]
    assert shapes == [("messy", 50, 500), ("60x400", 60, 400), ("30x100", 30, 100)]
    assert [row["width"] for row in report["results"]] == [3, 8, 20] * 3
    assert (report["machine"]["threads"], torch.get_num_threads()) == (1, before)
    row = report["results"][0]
    assert row["gather"]["bytes"] == 500 * 3 * 4
    assert row["gather"]["bytes_per_second"] == pytest.approx(6000 / row["rowfold"]["seconds"])
    assert row["gather"]["limit_bytes_per_second"] > 0
    assert row["plan_bytes"] >= 500 * 4


def test_without_json_the_tables_go_to_standard_output(capsys, no_room_for_pyg):
    assert main(["bench", *QUICK, *TINY, "--only", "sum", "plan"]) == 0
    out = capsys.readouterr().out
    for text in ("quartiles", "GB/s", "geometric mean", "60x400, width 8: PyG skipped: it needs"):
        assert text in out


@pytest.mark.parametrize("family", ["sum", "sum-backward", "min", "max", "plan"])
def test_a_wrong_kernel_is_refused_before_timing(family, monkeypatch, no_timing):
    right = rowfold.aggregate
    monkeypatch.setattr(rowfold, "aggregate", lambda *arguments: right(*arguments) * 1.01)
    message = error_of(*QUICK, *TINY, "--only", family)
    assert f"{family} on 60x400: rowfold and torch" in message


def test_a_layer_that_loses_an_edge_is_refused(monkeypatch, no_timing):
    ignore_an_edge(monkeypatch, rowfold.nn.GATv2Conv)
    assert "rowfold and PyG disagree: output" in error_of(*TINY, "--only", "gatv2")


@pytest.mark.parametrize("family", ["epoch", "gat"])
def test_a_layer_on_the_stock_path_is_refused(family, monkeypatch, no_timing):
    monkeypatch.setattr("rowfold.nn._fused_layer._instance_obstacle", lambda _: "a reason")
    assert "ran PyG's code, not its kernels" in error_of(*TINY, "--only", family)


def test_a_peer_that_cannot_fit_is_skipped(no_room_for_pyg):
    report = report_of(*TINY, "--only", "max")
    (row,) = report["results"]
    assert "needs about" in row["peers"]["PyG"]["skipped"]
    assert (row["fastest_peer"], row["checked_against"]) == ("torch CSR", ["torch CSR"])
    assert report["summary"]["max"]["pyg"] is None


@pytest.mark.parametrize("family", LAYERS)
def test_without_pyg_a_layer_is_checked_on_some_rows(family, messy, monkeypatch, no_room_for_pyg):
    monkeypatch.setattr(spot_check, "_SAMPLE_ROWS", 10)
    (row,) = report_of(messy, "--only", family)["results"]
    assert row["checked_against"] == ["PyG on 10 sampled rows"]
    assert row["ratio"] is None
    assert len(row["rowfold"]["samples"]) == 3


def test_the_sampled_check_refuses_a_wrong_layer(monkeypatch, no_room_for_pyg, no_timing):
    ignore_an_edge(monkeypatch, rowfold.nn.GATv2Conv)
    assert "sampled rows disagree" in error_of(*TINY, "--only", "gatv2")


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_half_types_are_checked_against_float32(dtype, monkeypatch):
    rows = report_of(*TINY, "--dtype", dtype)["results"]
    assert [row["family"] for row in rows] == LAYERS
    assert all(row["checked_against"] == ["PyG on 60 sampled rows"] for row in rows)
    assert all(row["fastest_peer"] == "PyG" for row in rows)
    ignore_an_edge(monkeypatch, rowfold.nn.TransformerConv)
    assert "sampled rows disagree" in error_of(*TINY, "--dtype", dtype, "--only", "transformer")


def test_where_no_peer_fits_a_kernel_is_checked_on_two_columns(monkeypatch, no_room_for_pyg):
    def cramped(reduce, a, x):
        if len(x) == 60 and x.shape[1] > 2:
            raise MemoryError
        return peer(reduce, a, x)

    peer, right = aggregate._sparse_extremum, rowfold.aggregate
    monkeypatch.setattr(aggregate, "_sparse_extremum", cramped)
    (row,) = report_of(*TINY, "--only", "max")["results"]
    assert (row["checked_against"], row["ratio"]) == (["torch CSR on 2 columns"], None)
    monkeypatch.setattr(rowfold, "aggregate", lambda *arguments: right(*arguments) * 1.01)
    assert "2 columns disagree" in error_of(*QUICK, *TINY, "--only", "max")


def test_a_graph_without_labels_has_no_epoch(tmp_path):
    np.savez(tmp_path / "bare.npz", edge_index=[[0, 1], [1, 0]], num_nodes=2)
    report = report_of(str(tmp_path / "bare.npz"), "--only", "epoch")
    assert "features and labels" in report["results"][0]["skipped"]
    assert report["summary"]["epoch"]["skipped"] == 1


def test_each_side_of_a_layer_has_its_memory_measured_in_a_fresh_process():
    (row,) = report_of("--generate", "400x20000", "--only", "gatv2", "--memory")["results"]
    ours, pyg = (side["peak_memory_bytes"] for side in (row["rowfold"], row["peers"]["PyG"]))
    messages = 20000 * 128 * 4
    assert row["fresh_memory"]
    assert ours < messages < pyg
    assert row["memory_ratio"] == pyg / ours


@pytest.mark.parametrize("family", ["sum", "max", "plan", "gat"])
def test_a_peer_whose_fresh_process_dies_has_no_peak(family, monkeypatch):
    def run(function, start, *arguments):
        if "PyG" in getattr(start, "args", ()):
            raise ProcessDiedError
        return function(start, *arguments) + 1

    monkeypatch.setattr(memory, "run_in_fresh_process", run)
    (row,) = report_of(*TINY, "--only", family, "--memory")["results"]
    assert row["fresh_memory"]
    assert row["memory_ratio"] is None


@pytest.mark.parametrize("reduce", ["min", "max"])
def test_the_gpu_peer_for_an_extremum_matches_the_cpu_peer(reduce):
    cpu, sparse = Device("cpu"), generate_graph(60, 1)
    data = replace(sparse, edge_index=sparse.edge_index[:, ::2])
    a = inputs.torch_csr(inputs.index_forms(inputs.adjacency(data))["int64"], cpu)
    features = aggregate._features(data, cpu, "max", 5, backward=True)
    got, wanted = (
        aggregate._step(lambda x, peer=peer: peer(reduce, a, x), *features)
        for peer in (aggregate._segment_extremum, aggregate._sparse_extremum)
    )
    torch.testing.assert_close(got, wanted)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--only", "median"], "family must be one of sum"),
        (["--width", "0"], "width must be at least 1"),
        (["--threads", "0"], "threads must be from 1"),
        (["--repeats", "2"], "repeats must be at least 3"),
        (["--budget", "0"], "budget must be a positive"),
        (["--budget", "nan"], "budget must be a positive"),
        (["--patience", "0"], "patience must be a positive"),
        (["--without", "NumPy"], "without must be one of PyG"),
        ([*TINY, "--dgl", "absent"], "dgl must be an environment, with bin/python"),
        ([*TINY, "--mkl", "absent"], "mkl must be an environment with lib/libmkl_rt.so"),
        (["--only", "serving", "--dgl", "."], "--dgl does not go with molecules and serving"),
        (["--dtype", "int8"], "dtype must be one of float32"),
        (["--dtype", "float16", "--only", "sum"], "dtype must be float32 for sum"),
        (["--dtype", "float16", "--only", "embedding"], "--dtype does not go with"),
        (["--device", "tpu"], "device must be cpu, cuda or cuda:N"),
        (["--device", "cuda:99"], "device 'cuda:99' is not available"),
        (["--generate", "large"], "generate must be NODESxEDGES"),
        (["--generate", "10x100"], "generate must be NODESxEDGES"),
        (["--generate", "1000000000x100000000000000"], "out of memory: generating"),
        ([*TINY, "--width", "2000000000"], "out of memory: 60x400 at width"),
        (["absent.npz"], "absent.npz"),
    ],
)
def test_bad_input_gets_one_line(arguments, message):
    assert message in error_of(*arguments)


def test_a_graph_without_edges_is_refused(tmp_path):
    np.savez(tmp_path / "empty.npz", edge_index=np.empty((2, 0), np.int64), num_nodes=3)
    assert "no edges" in error_of(str(tmp_path / "empty.npz"))


def test_any_graph_file_is_read_with_the_shared_options(tmp_path):
    (edges := tmp_path / "edges.csv").write_text("from,to,km\nAl,Bo,1\nBo,Cy,2\n")
    (graph,) = report_of(str(edges), "--both-directions", "--only", "epoch")["graphs"]
    assert (graph["nodes"], graph["edges"]) == (3, 4)
    assert graph["notes"] == ["columns that were not used: 'km'"]
    wide = tmp_path / "wide.mtx"
    wide.write_text("%%MatrixMarket matrix coordinate pattern general\n2 5 2\n1 5\n2 1\n")
    report = report_of(str(wide), "--only", "sum", "--width", "4")
    assert "padded to 5" in report["graphs"][0]["notes"][0]
    assert "skipped" not in report["results"][0]
    assert "need a GRAPH" in error_of("--both-directions")
