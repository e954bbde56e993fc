"""`rf.reorder`, `Graph.permute` and `rowfold reorder`. The C++ tests judge the orders further."""

import importlib.util
import json

import numpy as np
import pytest
import torch

import rowfold as rf
from graph_cases import CASES, MIXED
from helpers import assert_equal, raises, randn, using_threads
from rowfold.cli import main
from rowfold.cli.generate import generate_graph
from rowfold.io import write_npz
from rowfold.ops.ordering import METHODS, find_order, measure_locality

HAS_METIS = importlib.util.find_spec("pymetis") is not None
each_method = pytest.mark.parametrize(
    "method",
    [
        pytest.param(m, marks=pytest.mark.skipif(m == "metis" and not HAS_METIS, reason="no METIS"))
        for m in METHODS
    ],
)


def blocks(count=40, size=200, degree=12):
    """Directed communities, with loops and duplicates, under scrambled ids."""
    rng = np.random.default_rng(0)
    targets = np.arange(count * size).repeat(degree)
    sources = targets // size * size + rng.integers(size, size=len(targets))
    sources[::20] = rng.integers(count * size, size=len(sources[::20]))
    return rng.permutation(count * size)[np.stack([sources, targets])]


@each_method
def test_every_square_graph_gets_a_permutation(method):
    star = np.stack([np.zeros(3000, np.int64), np.arange(3000)])
    graphs = [case.graph() for case in CASES.values() if case.num_src == case.num_dst]
    graphs += [rf.Graph(star, 5000), rf.Graph(star[:, :1], 5000), rf.Graph(star[:, :0], 0)]
    for g in graphs:
        assert sorted(rf.reorder(g, method).tolist()) == list(range(g.num_dst))


@each_method
def test_results_are_the_same_bits_in_the_new_order(method):
    g = rf.Graph(torch.from_numpy(blocks(10)))
    x, weight = randn(g.num_src, 8), randn(g.num_edges)
    order = rf.reorder(g, method)
    for reduce in ("sum", "max"):
        after = rf.aggregate(g.permute(order), x[order], reduce, weight)
        assert_equal(after, rf.aggregate(g, x, reduce, weight)[order])


@each_method
def test_orders_repeat_for_any_threads_and_clustering_ones_find_the_blocks(method):
    g = rf.Graph(blocks())
    with using_threads(1):
        order = rf.reorder(g, method)
    with using_threads(3):
        assert np.array_equal(rf.reorder(g, method), order)
    if method in ("auto", "community", "metis"):
        before, after = (measure_locality(h)["core_misses"] for h in (g, g.permute(order)))
        assert after < before / 4


@pytest.mark.parametrize("unwritten", [np.zeros, np.arange])
def test_a_failure_inside_metis_is_an_error_not_an_order(monkeypatch, unwritten):
    pymetis = pytest.importorskip("pymetis")
    monkeypatch.setattr(pymetis, "part_graph", lambda *args, **options: (0, unwritten(2000)))
    with raises(OSError, "METIS gave no partition"):
        rf.reorder(rf.Graph(blocks(10)), "metis")


def test_auto_keeps_an_order_that_is_good_already():
    g = rf.Graph(blocks())
    order, used = find_order(g)
    assert used == "community"
    again, used = find_order(g.permute(order))
    assert (used, again.tolist()) == ("identity", list(range(g.num_dst)))


@pytest.mark.parametrize("kind", [np.asarray, torch.as_tensor])
@pytest.mark.parametrize("order_kind", [np.asarray, torch.as_tensor])
def test_permute_keeps_the_edges_positions_kind_and_dtype(kind, order_kind):
    edge_index = kind(np.array([[0, 2, 2, 1], [1, 0, 0, 1]], np.int32))
    g = rf.Graph(edge_index, 4)
    permuted = g.permute(order_kind([2, 3, 0, 1]))
    assert permuted.edge_index.tolist() == [[2, 0, 0, 3], [3, 2, 2, 3]]
    assert (permuted.edge_index.dtype, permuted.num_dst) == (edge_index.dtype, 4)
    assert type(rf.reorder(g)) is type(edge_index)
    variant = g.reversed().with_self_loops()
    assert variant.permute(np.arange(4)).edge_index.tolist() == variant.edge_index.tolist()


def test_a_graph_on_a_gpu_gets_the_same_order_and_stays_there(gpu):
    edge_index = torch.from_numpy(blocks(4, 50))
    on_cpu, g = rf.Graph(edge_index.numpy()), rf.Graph(gpu.put(edge_index), 200)
    order = rf.reorder(g, "community")
    assert order.device == g.device
    assert order.tolist() == rf.reorder(on_cpu, "community").tolist()
    permuted = g.permute(order)
    assert permuted._plan().cuda_index == 0
    assert permuted.edge_index.tolist() == on_cpu.permute(order).edge_index.tolist()


@pytest.mark.parametrize(
    ("order", "error", "message"),
    [
        ([0, 1, 2], TypeError, "order must be a NumPy array or a torch tensor, got list"),
        (np.array([0.0, 1, 2]), TypeError, "order must be int32 or int64, got float64"),
        (np.array([0, 1]), ValueError, "order must have shape [3], got shape [2]"),
        (np.array([0, -1, 1]), IndexError, "order[1] is -1, but nodes must lie in [0, 3)"),
        (np.array([0, 1, 3]), IndexError, "order[2] is 3"),
        (np.array([0, 2, 2]), ValueError, "every node once, got one without node 1"),
    ],
)
def test_permute_refuses_what_is_no_permutation(order, error, message):
    with raises(error, message):
        rf.Graph(np.array([[0], [2]])).permute(order)


def test_bad_arguments_are_named(monkeypatch):
    square = rf.Graph(np.array([[0], [2]]))
    with raises(ValueError, "method must be one of auto, community, rcm, degree, metis, got 'x'"):
        rf.reorder(square, "x")
    with raises(TypeError, "g must be a rowfold.Graph, got ndarray"):
        rf.reorder(square.edge_index)
    for call in (rf.reorder, lambda g: g.permute(np.arange(8))):
        with raises(ValueError, "must be square to be reordered, got 40 sources and 8 targets"):
            call(MIXED.graph())
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with raises(ImportError, "pip install 'rowfold[metis]'"):
        rf.reorder(square, "metis")


@pytest.fixture
def saved(tmp_path):
    write_npz(tmp_path / "in.npz", generate_graph(300, 6))
    return tmp_path / "in.npz"


def test_the_command_writes_the_graph_its_nodes_and_the_order(saved, capsys):
    out = saved.with_name("out.npz")
    assert main(["reorder", str(saved), str(out), "--method", "rcm", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["used"], report["nodes"]) == ("rcm", 300)
    old, new = rf.read_graph(saved), rf.read_graph(out)
    assert np.array_equal(new.order, rf.reorder(old.graph, "rcm"))
    assert np.array_equal(new.node_ids[new.edge_index], old.edge_index)
    assert np.array_equal(new.x, old.x[new.order])


def test_the_command_says_when_it_keeps_the_order_and_may_replace_its_input(saved, capsys):
    assert main(["reorder", str(saved), str(saved)]) == 0
    assert "auto expects no gain" in capsys.readouterr().out
    assert rf.read_graph(saved).order.tolist() == list(range(300))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["missing.npz", "in.npz"], "missing.npz: No such file"),
        (["in.npz", "out.csv"], "must end in .npz"),
        (["in.npz", "nowhere/out.npz"], "nowhere/out.npz: No such file"),
        (["in.npz", "out.npz", "--method", "best"], "method must be one of"),
    ],
)
def test_a_failed_command_leaves_the_folder_as_it_was(saved, monkeypatch, capsys, words, message):
    monkeypatch.chdir(saved.parent)
    content = saved.read_bytes()
    assert main(["reorder", *words]) == 1
    assert message in capsys.readouterr().err
    assert (list(saved.parent.iterdir()), saved.read_bytes()) == ([saved], content)
