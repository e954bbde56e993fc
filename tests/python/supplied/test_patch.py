"""`rf.patch` and `rowfold run`."""

import inspect
import subprocess
import sys

import pytest
import torch
import torch_geometric.nn as pyg
import torch_geometric.typing
from torch.utils.checkpoint import checkpoint
from torch_geometric.nn import knn_graph
from torch_geometric.utils import scatter, softmax

import rowfold as rf
from helpers import compiled, randn, with_gradients
from rowfold._native.torch_compat import HAS_OPERATORS
from rowfold._patch.counts import calls

EDGES = torch.tensor([[0, 1, 2, 3, 3], [1, 2, 3, 0, 1]])


def paths(model):
    return {row.path for row in rf.report(model)}


def test_unpatch_undoes_everything():
    def state():
        namespaces = torch_geometric.typing, torch.nn.Module, knn_graph, scatter
        stand_ins = {name for name in sys.modules if name.startswith(("torch_sc", "torch_cl"))}
        return [dict(vars(each)) for each in namespaces], knn_graph.__code__, stand_ins

    before, signature = state(), inspect.signature(knn_graph)
    for _ in range(2):
        rf.patch()
    try:
        assert state() != before
        assert inspect.signature(knn_graph) == signature
        assert torch.equal(knn_graph(randn(9, 2), k=2), rf.knn_graph(randn(9, 2), 2))
    finally:
        rf.unpatch()
    assert state() == before
    model = pyg.GCN(3, 4, 2)
    model(randn(4, 3), EDGES)
    assert paths(model) == {"stock"}


@pytest.mark.parametrize("reduce", ["sum", "mean", "max", "amin", "softmax"])
def test_scatter_and_softmax(reduce):
    def function(x):
        index = torch.arange(x.size(1)) % 50 * 2
        return (
            softmax(x, index, None, 101, 1)
            if reduce == "softmax"
            else scatter(x, index, 1, 101, reduce)
        )

    x = randn(2, 2000, 1050, dtype=torch.float64)
    expected, before = with_gradients(function, x), calls.total()
    rf.patch()
    try:
        torch.testing.assert_close(with_gradients(function, x), expected)
        assert calls.total() == before + 1
        torch.testing.assert_close(with_gradients(compiled(function), x), expected)
    finally:
        rf.unpatch()


def test_a_model_is_accelerated_once_at_its_first_call(patched):
    model = pyg.GCN(3, 4, 2)
    out = model(randn(4, 3), EDGES)
    assert paths(model) == {"fast"}
    torch.testing.assert_close(rf.restore(model)(randn(4, 3), EDGES), out)
    assert paths(model) == {"stock"}


def test_a_model_that_is_entered_by_a_method(patched):
    model = pyg.GAE(pyg.GCN(3, 4, 2))
    model.second = pyg.SAGEConv(3, 3)
    model.encode(randn(4, 3), EDGES)
    assert paths(model) == {"fast", "not run"}


def test_a_first_call_inside_a_checkpoint_is_replayed(patched):
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.norm = torch.nn.LayerNorm(64)

        def encode(self, x):
            return torch.nn.functional.dropout(x + 0 * self.norm(x))

    model, x = Model(), torch.ones(4000, 64, requires_grad=True)
    out = checkpoint(lambda x: model.encode(x), x, use_reentrant=True)
    out.sum().backward()
    assert torch.equal(x.grad, out)


@pytest.mark.skipif(not HAS_OPERATORS, reason="rowfold cannot be compiled on this torch")
def test_compiled_and_scripted_models(patched):
    model, arguments = pyg.GraphSAGE(3, 4, 2), (randn(4, 3), EDGES)
    out = compiled(model)(*arguments)
    torch.testing.assert_close(torch.jit.script(model)(*arguments), out)
    torch.testing.assert_close(model(*arguments), out)


def test_a_scripted_module_alone_and_within_a_model(patched):
    scripted, x = torch.jit.script(torch.nn.Sequential(torch.nn.Linear(3, 3))), randn(4, 3)
    expected = scripted(x)
    model = torch.nn.Sequential(scripted, torch.nn.Dropout(0))
    assert torch.equal(model(x), expected)
    assert torch.equal(rf.restore(model)(x), expected)


@pytest.mark.skipif(not HAS_OPERATORS, reason="rowfold cannot be compiled on this torch")
def test_compiling_before_and_after_patching():
    def function(x):
        return softmax(x, EDGES[1], num_nodes=4)

    x = randn(5, 3)
    expected = compiled(function)(x)
    rf.patch()
    try:
        torch.testing.assert_close(compiled(function)(x), expected)
        with_breaks = torch.compile(lambda x: knn_graph(x, 2), backend="eager")
        assert torch.equal(with_breaks(x), rf.knn_graph(x, 2))
    finally:
        rf.unpatch()


def test_a_softmax_can_be_changed_in_place(patched):
    x = randn(5, 3).requires_grad_()
    softmax(x, EDGES[1]).mul_(2).sum().backward()
    torch.testing.assert_close(x.grad, torch.zeros(5, 3))


def test_models_that_search(patched):
    x, batch = randn(30, 3), torch.arange(30) // 15
    layer = pyg.DynamicEdgeConv(torch.nn.Linear(6, 4), 4)
    expected = pyg.EdgeConv(layer.nn)(x, rf.knn_graph(x, 4, batch, loop=True))
    torch.testing.assert_close(layer(x, batch), expected)
    assert pyg.XConv(3, 8, 3, 4, hidden_channels=4)(x, x, batch).shape == (30, 8)
    assert pyg.GravNetConv(3, 5, 2, 4, 3)(x, batch).shape == (30, 5)
    schnet = pyg.SchNet(8, 8, 1, 4)
    assert schnet(torch.ones(30, dtype=torch.int64), x, batch).shape == (2, 1)
    assert pyg.nearest(x, x.flip(0)).tolist() == list(range(29, -1, -1))
    assert len(pyg.fps(x=x, batch=batch, ratio=0.2)) == 6


def test_the_packages_of_research_code_can_be_imported(patched):
    from torch_cluster import fps, random_walk
    from torch_scatter import scatter_add
    from torch_scatter.composite.softmax import scatter_softmax

    index = torch.tensor([0, 0, 1])
    assert scatter_add(scatter_softmax(torch.ones(3), index), index).tolist() == [1, 1]
    assert fps(torch.arange(4.0), ratio=0.5, random_start=False, ptr=[0, 2, 4]).tolist() == [0, 2]
    assert random_walk(*EDGES[:, :4].flip(1), torch.tensor([2]), 3).tolist() == [[2, 3, 0, 1]]


SCRIPT = """
import atexit, os, pickle, sys, torch, beside
from torch_geometric.nn import GCNConv, knn_graph
class Saved: pass
atexit.register(lambda: pickle.dumps(Saved()))
os.chdir("..")
assert os.path.exists(__file__)
x = torch.randn(9, 3)
GCNConv(3, 2)(x, knn_graph(x, 2))
print(__name__, sys.argv[1:])
sys.exit(3)
"""


def test_run(tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    (tmp_path / "beside.py").touch()
    command = [sys.executable, "-m", "rowfold", "run", "train.py", "--help", "--", "a b"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout) == (3, "__main__ ['--help', '--', 'a b']\n")
    assert done.stderr.splitlines()[-2:] == [
        "rowfold: 1 of 1 message-passing layers ran on the fast path",
        "rowfold: calls supplied: knn_graph 1",
    ]
    done = subprocess.run([*command[:4], "absent.py"], capture_output=True, text=True, check=False)
    assert (done.returncode, "absent.py" in done.stderr) == (1, True)
