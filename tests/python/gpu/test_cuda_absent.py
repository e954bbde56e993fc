"""What needs neither a GPU nor the emulator: a missing back end, and fake CUDA tensors."""

import functools
import warnings

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import rowfold.nn
from helpers import compiled, raises
from layer_checks import ATTENTION_LAYERS, LAYERS
from rowfold._native import cuda
from rowfold._torch import obstacles


@pytest.fixture
def library(monkeypatch, tmp_path):
    """Where the back end will be looked for. Nothing is there yet."""
    monkeypatch.setattr(cuda, "LIBRARY", tmp_path / "librowfold_cuda.so")
    monkeypatch.setattr(cuda, "_load", functools.cache(cuda._load.__wrapped__))
    return cuda.LIBRARY


@pytest.fixture
def fake_cuda():
    """Tensors made in the test have a shape and the device cuda:0, but no values."""
    with FakeTensorMode(allow_non_fake_inputs=True, shape_env=ShapeEnv()):
        yield functools.partial(torch.empty, device="cuda:0")


def on_cuda(layer):
    for module in layer.modules():
        for name, parameter in list(module.named_parameters(recurse=False)):
            setattr(module, name, torch.nn.Parameter(torch.empty(parameter.shape, device="cuda:0")))
    return layer


class Devices(TorchDispatchMode):
    """Notes each operator that makes a tensor off the GPU, and each of rowfold's that runs."""

    def __init__(self):
        super().__init__()
        self.strays, self.kernels = set(), set()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **(kwargs or {}))
        if operator.namespace == "rowfold":
            self.kernels.add(operator.overloadpacket.__name__)
        if any(torch.is_tensor(t) and t.dim() and not t.is_cuda for t in tree_leaves(result)):
            self.strays.add(operator.overloadpacket.__name__)
        return result


def test_a_missing_back_end_says_how_to_get_one(library):
    with raises(RuntimeError, "where nvcc is on the PATH"):
        cuda.require()


def test_a_back_end_that_does_not_load_says_why(library):
    library.write_text("not a library")
    assert "did not load" in cuda.obstacle()
    assert library.name in cuda.obstacle()


@pytest.mark.usefixtures("unwarned")
def test_without_a_back_end_layers_warn_once_and_run_pyg(library, fake_cuda):
    layers = [on_cuda(rowfold.nn.SAGEConv(5, 4)) for _ in range(2)]
    x, edges = fake_cuda(7, 5), fake_cuda(2, 9, dtype=torch.int64)
    with warnings.catch_warnings(record=True) as caught, Devices() as seen:
        warnings.simplefilter("always")
        outputs = [layer(x, edges) for layer in layers]
    assert ["make cuda-wheel" in str(warning.message) for warning in caught] == [True]
    assert all("no back end for cuda" in layer.fallback_reason for layer in layers)
    assert (outputs[1].shape, seen.kernels) == ((7, 4), set())


@pytest.mark.parametrize(
    ("name", "options", "per_edge"),
    [
        *((name, {}, None) for name in LAYERS),
        *((name, {"heads": 2, "edge_dim": 3, "dropout": 0.5}, (3,)) for name in ATTENTION_LAYERS),
        ("GCNConv", {}, ()),
        ("GCNConv", {"aggr": "max"}, None),
    ],
)
def test_a_layer_makes_nothing_on_the_cpu_but_its_key(
    monkeypatch, fake_cuda, name, options, per_edge
):
    monkeypatch.setattr(cuda, "obstacle", lambda: None)
    layer = on_cuda(getattr(rowfold.nn, name)(5, 4, **options))
    args = [fake_cuda(7, 5), fake_cuda(2, 9, dtype=torch.int64)]
    args += [] if per_edge is None else [fake_cuda(9, *per_edge)]
    flags = {"return_attention_weights": True} if name in ATTENTION_LAYERS else {}
    with Devices() as seen:
        layer(*args, **flags)
    sums_edge_rows = name == "TransformerConv" and per_edge is not None  # By a plan of its own.
    assert seen.strays == ({"plan", "plan_membership"} if sums_edge_rows else {"plan"})
    assert len(seen.kernels) > 1


@pytest.mark.parametrize("obstacle", [None, "there is none"])
def test_the_compiler_traces_past_the_search_for_a_back_end(monkeypatch, obstacle):
    monkeypatch.setattr(cuda, "obstacle", lambda: torch._dynamo.graph_break() or obstacle)
    function = compiled(lambda x: x + 1 if obstacles.missing_backend("cuda") else x - 1)
    assert function(torch.zeros(1)) == (1 if obstacle else -1)


def test_inductor_may_not_replay_an_operator_on_a_plan_of_the_past():
    for name in ("plan", "edges", "aggregate", "extremum", "attention", "attention_backward"):
        assert torch.Tag.cudagraph_unsafe in getattr(torch.ops.rowfold, name).default.tags
