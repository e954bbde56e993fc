"""`rowfold inspect`: its figures and its reasoning, but no timing's value."""

import contextlib
import io
import json
from dataclasses import replace

import numpy as np
import pytest
from matplotlib import image

import rowfold as rf
from rowfold.cli import main
from rowfold.cli.bench import timing
from rowfold.cli.bench.device import Device
from rowfold.cli.generate import generate_graph
from rowfold.cli.inspection import ceilings, plot
from rowfold.cli.inspection.kernels import KERNELS
from rowfold.cli.inspection.payback import epochs_to_pay, verdict
from rowfold.cli.inspection.structure import block_density, describe
from rowfold.io import GraphData, write_npz

SMALL = generate_graph(300, 6)


@pytest.fixture
def inspect(tmp_path, monkeypatch, capsys):
    """Runs the command on a graph, with short samples and small probes."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(timing, "SAMPLE_SECONDS", 1e-9)
    for name, value in {"_GATHERS": 1024, "_MEMORY_ROWS": 8192, "_TRIES": 1}.items():
        monkeypatch.setattr(ceilings, name, value)
    monkeypatch.setitem(ceilings._MATRIX_SIDES, "cpu", 64)

    def run(data, *words, status=0):
        write_npz("g.npz", data)
        assert main(["inspect", "g.npz", "--json", "--repeats=3", "--width=8", *words]) == status
        out, text = capsys.readouterr()
        return (json.loads(out) if status == 0 else out), text

    return run


def test_every_kernel_is_measured_and_drawn(inspect, monkeypatch):
    figures, draw = [], plot.draw
    monkeypatch.setattr(plot, "draw", lambda *args: figures.append(draw(*args)) or figures[0])
    report, text = inspect(SMALL, "--plot", "g.png")
    assert "auto would keep this order" in text
    assert [order["used"] for order in report["orders"]] == ["community"]
    assert list(report["kernels"]) == list(KERNELS)
    for kernel in report["kernels"].values():
        for side in (kernel["before"], kernel["after"]["community"]):
            assert min(side["forward"]["seconds"], side["training"]["seconds"]) > 0
    assert report["verdict"] in text
    assert list(report["ceilings"]["bytes_per_second"]) == [
        "core's cache",
        "shared cache",
        "memory",
    ]

    assert image.imread("g.png").std() > 0
    before, after, degrees, roofline, _ = figures[0].axes
    pictures = [axes.images[0].get_array() for axes in (before, after)]
    assert np.array_equal(pictures[0], block_density(SMALL, 640)[0])
    assert not np.array_equal(*pictures)
    assert [line.get_xdata()[0] for line in degrees.lines[-2:]] == [512, 1024]
    assert roofline.get_legend_handles_labels()[1][4:] == list(KERNELS)


def test_methods_are_compared_on_scrambled_ids(inspect):
    path = GraphData(np.stack([np.arange(1, 9000), np.arange(8999)]).repeat(2, axis=1), 9000)
    report, _ = inspect(path, "--scramble", "--only=sum", "--method=auto", "--method=rcm")
    assert report["graph"]["scrambled"]
    assert [order["used"] for order in report["orders"]] == ["identity", "rcm"]
    assert list(report["kernels"]["sum"]["after"]) == ["auto", "rcm"]
    assert report["kernels"]["sum"]["after"]["auto"]["epochs_to_pay"] is None
    assert "rcm order" in report["verdict"]


def test_a_rectangular_graph_is_measured_but_not_reordered(inspect):
    data = GraphData(np.array([[0, 6, 3], [1, 1, 0]]), 7, sides=(7, 2))
    report, text = inspect(data, "--plot=g.png", "--width=3")
    assert "7 sources, 2 targets" in text
    assert (report["orders"], report["kernels"]["gat"]["after"]) == ([], {})
    assert "does not apply" in report["verdict"]


@pytest.mark.parametrize("nodes", [0, 4])
def test_a_graph_without_edges_is_only_described(inspect, nodes):
    data = GraphData(np.empty((2, 0), np.int64), nodes)
    report, _ = inspect(data)
    assert report["graph"]["degrees"]["in"]["tiers"]["empty"]["rows"] == nodes
    assert "nothing to measure" in report["verdict"]
    assert "nothing to draw" in inspect(data, "--plot=g.png", status=1)[1]


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("--only=mean", "kernel must be one of sum, max"),
        ("--method=best", "method must be one of auto"),
        ("--plot=g.pdf", "must end in .png"),
        ("--plot=nowhere/g.png", "nowhere/g.png: No such file"),
        ("--device=cuda:99", "device 'cuda:99' is not available"),
        ("--width=0", "width must be at least 1"),
    ],
)
def test_bad_options_are_named(inspect, word, message):
    out, text = inspect(SMALL, word, status=1)
    assert (out, text.count("\n")) == ("", 1)
    assert message in text


def test_a_shortage_of_memory_leaves_no_picture(inspect, monkeypatch, tmp_path):
    monkeypatch.setattr(Device, "usable_bytes", lambda device: 0)
    assert "try a smaller --width" in inspect(SMALL, "--plot=g.png", status=1)[1]
    assert [path.name for path in tmp_path.iterdir()] == ["g.npz"]


def test_a_result_that_changes_is_an_error_not_a_figure(inspect, monkeypatch):
    monkeypatch.setattr(rf.Graph, "permute", lambda graph, order: graph)
    assert "sum changes in rcm order" in inspect(SMALL, "--method=rcm", status=1)[1]


def test_tiers_hold_the_rows_and_edges_on_each_side_of_a_bound():
    targets = np.arange(6).repeat([0, 1, 512, 513, 1024, 1025])
    data = GraphData(np.stack([np.full_like(targets, 1), targets]), 6)
    graph = describe(data, data.graph)
    tiers = [tuple(tier.values()) for tier in graph["degrees"]["in"]["tiers"].values()]
    assert tiers == [(1, 0), (2, 513), (2, 1537), (1, 1025)]
    assert (graph["self_loops"], graph["degrees"]["out"]["max"]) == (1, 3075)


def test_blocks_are_128_wide_until_there_are_too_many():
    data = GraphData(np.array([[0, 127, 129], [0, 5, 0]], np.int32), 130)
    density, block = block_density(data, 2)
    assert (density.tolist(), block) == ([[2 / 128**2, 1 / (128 * 2)], [0, 0]], 128)
    density, block = block_density(replace(data, num_nodes=1000), 2)
    assert (density.shape, block) == ((2, 2), 512)


def test_bytes_count_a_gathered_row_for_each_edge_and_any_other_once():
    graph = rf.Graph(np.zeros((2, 10), np.int64), (5, 3))
    assert KERNELS["sum"].moved_bytes(graph, 8) == 4 * (10 + 10 * 8 + 3 * 8)
    assert KERNELS["gat"].moved_bytes(graph, 8) == 4 * (10 + 10 * (8 + 4) + 3 * (8 + 4))


def test_epochs_follow_from_the_cost_and_a_gain_that_is_beyond_doubt():
    assert epochs_to_pay(10, 0.5, {"median": 2, "low": 1.9}, layers=2) == 20
    assert epochs_to_pay(10, 0.5, {"median": 1.04, "low": 1.03}, layers=2) is None
    assert epochs_to_pay(10, 0.5, {"median": 1.3, "low": 0.9}, layers=2) is None


def test_the_verdict_is_about_the_best_order():
    def sentence(**results):
        orders = [{"method": m, "used": m, "cost_seconds": 0.5} for m in ("degree", "rcm")]
        poor = {"training": {"gain": {"median": 0.5}}, "epochs_to_pay": None}
        kernels = {
            name: {
                "after": {
                    "degree": poor,
                    "rcm": {"training": {"gain": {"median": gain}}, "epochs_to_pay": epochs},
                }
            }
            for name, (gain, epochs) in results.items()
        }
        return verdict(orders, kernels, 3)

    assert sentence(sum=(2, 9), max=(1.5, 4)) == (
        "Reordering pays: rcm order makes forward and backward 1.50 to 2.00 times as fast, "
        "and a 3-layer model wins back its 0.500 s after 4 to 9 epochs."
    )
    partly = sentence(sum=(2, 1), max=(1, None), gat=(1, None))
    assert partly.startswith("Reordering pays for sum: ")
    assert partly.endswith("after 1 epoch; there is no clear gain for max and gat.")
    assert sentence(sum=(0.97, None)).startswith("Reordering does not pay: in rcm order")


def test_a_name_that_cannot_be_spelled_is_still_printed_and_drawn(inspect, monkeypatch):
    draw = plot.draw

    def draw_renamed(report, *rest):
        return draw(report | {"graph": report["graph"] | {"name": "caf\udce9.npz"}}, *rest)

    monkeypatch.setattr(plot, "draw", draw_renamed)
    assert "wrote g.png" in inspect(SMALL, "--only=sum", "--plot=g.png")[1]
    with contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO(), "ascii")) as out:
        assert main(["reorder", "g.npz", "é.npz"]) == 0
    assert b"wrote \\xe9.npz" in out.buffer.getvalue()


def test_reorder_names_the_arrays_that_it_drops_and_keeps_their_only_copy(tmp_path, capsys):
    np.savez(path := tmp_path / "g.npz", edge_index=[[0], [1]], y=[0, 1], edge_attr=[[5]])
    assert main(["reorder", str(path), str(path)]) == 1
    assert "would lose edge_attr;" in capsys.readouterr().err
    assert main(["reorder", str(path), out := str(tmp_path / "out.npz")]) == 0
    assert "not copied in full: edge_attr\n" in capsys.readouterr().out
    assert main(["reorder", out, out]) == 0
