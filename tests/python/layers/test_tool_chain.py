"""Accelerated layers and models under the rest of PyTorch."""

import copy
import io
import pickle

import pytest
import torch
import torch_geometric.nn as pyg
from torch.utils.checkpoint import checkpoint
from torch_geometric.explain import Explainer, GNNExplainer

import rowfold as rf
from graph_cases import power_law
from helpers import (
    KernelCalls,
    assert_close,
    assert_equal,
    compiled,
    randn,
    run_python,
    with_gradients,
)
from layer_checks import Tutorial, share_weights
from layer_table import F64, MAIN, WIDTH, Row
from rowfold._torch import derived_plans

SMALLER, LARGER = power_law(23, 30), power_law(37, 45)
X, EDGES = randn(23, WIDTH, dtype=F64), SMALLER.edge_index
every_layer = pytest.mark.parametrize("row", MAIN, ids=str)


def arguments_of(row, case=SMALLER, dtype=F64):
    return tuple(row.arguments(case.edge_index, case.num_src, dtype).values())


def assert_near(actual, expected):
    assert_close(actual, expected, ulps=2**14, terms=1)


class Model(torch.nn.Module):
    """Layers of each kind, a user's among them, and a pool."""

    def __init__(self, pool=pyg.global_mean_pool):
        super().__init__()
        self.gcn, self.own = pyg.GCNConv(WIDTH, 8), Tutorial()
        self.sage, self.gin = pyg.SAGEConv(4, 4, "max"), pyg.GINConv(torch.nn.Linear(4, 3))
        self.pool = pool

    def forward(self, x, edge_index, batch):
        x = self.own(self.gcn(x, edge_index).tanh(), edge_index)
        return self.pool(self.gin(self.sage(x, edge_index).tanh(), edge_index), batch, 3)


def model_pair():
    return share_weights(rf.accelerate(Model(rf.nn.global_mean_pool)), Model())


def model_arguments(case=SMALLER):
    return randn(case.num_src, WIDTH, dtype=F64), case.edge_index, torch.arange(case.num_src) % 3


def assert_compiles_once(ours, stock, arguments, backend="aot_eager"):
    fast = compiled(ours, backend, dynamic=True)
    for case, stance in ((SMALLER, "default"), (LARGER, "fail_on_recompile")):
        with torch.compiler.set_stance(stance), torch.profiler.profile() as profile:
            actual = with_gradients(fast, *arguments(case))
        assert_near(actual, with_gradients(stock, *arguments(case)))
    assert any(event.name.startswith("rowfold::") for event in profile.events())


@every_layer
def test_a_layer_compiles_once_with_no_graph_break(row):
    assert_compiles_once(*row.pair(), lambda case: arguments_of(row, case))


def test_a_model_compiles_once_with_inductor():
    assert_compiles_once(*model_pair(), model_arguments, "inductor")


def assert_exports(ours, stock, arguments):
    example, auto = arguments(SMALLER), torch.export.Dim.DYNAMIC
    shapes = [None if a is None else {1 if a is EDGES else 0: auto} for a in example]
    program = torch.export.export(ours, example, dynamic_shapes=shapes)
    assert "torch.ops.rowfold" in str(program)
    torch.export.save(program, file := io.BytesIO())
    file.seek(0)
    assert_near(torch.export.load(file).module()(*arguments(LARGER)), stock(*arguments(LARGER)))


@every_layer
def test_a_layer_exports_with_dynamic_sizes(row):
    assert_exports(*row.pair(), lambda case: arguments_of(row, case))


def test_a_model_exports_with_dynamic_sizes():
    assert_exports(*model_pair(), model_arguments)


class Scripted(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.own = pyg.GraphSAGE(WIDTH, 8, 1), Tutorial()
        self.last = pyg.GCNConv(4, 3, cached=True)

    def forward(self, x: torch.Tensor, edge_index: torch.Tensor, batch: torch.Tensor):
        x = self.last(self.own(self.first(x, edge_index), edge_index), edge_index)
        return rf.nn.global_add_pool(x, batch)


def test_torchscript_compiles_the_stock_layers():
    model, arguments = rf.accelerate(Scripted().double()), model_arguments()
    expected = model(*arguments)
    scripted = torch.jit.script(model)
    with KernelCalls() as kernels:
        assert_near(scripted(*arguments), expected)
    assert not kernels.calls
    assert all("until its next eager call" in row.reason for row in rf.report(model))
    restored = rf.restore(copy.deepcopy(model))
    for each, path in ((copy.deepcopy(model), "fast"), (model, "fast"), (restored, "stock")):
        assert_near(each(*arguments), expected)
        assert {row.path for row in rf.report(each)} == {path}
    assert_near(scripted(*arguments), expected)


@pytest.mark.parametrize("dynamo", [True, False])
def test_onnx_gets_the_stock_layers(dynamo, tmp_path):
    onnx = pytest.importorskip("onnx")
    pytest.importorskip("onnxscript")
    from onnx.reference import ReferenceEvaluator

    model, path = rf.accelerate(pyg.GraphSAGE(WIDTH, 4, 2)).eval(), tmp_path / "model.onnx"
    names = ["x", "edge_index"]
    torch.onnx.export(model, (X.float(), EDGES), path, input_names=names, dynamo=dynamo)
    inputs = X.float().cos(), EDGES.roll(1, 1) // 2
    evaluator = ReferenceEvaluator(onnx.load(path))
    (out,) = evaluator.run(None, {n: t.numpy() for n, t in zip(names, inputs, strict=True)})
    assert_close(torch.from_numpy(out), model(*inputs), terms=1)
    assert model.convs[0].fallback_reason is None


def test_opcheck_of_the_planning_operators():
    graph, batch = rf.Graph(EDGES, 23), torch.arange(SMALLER.num_edges) % 3
    calls = {
        "plan_csr": (torch.tensor([0, 40, SMALLER.num_edges]), EDGES[0], 23, False),
        "plan_membership": (batch, 3, False),
        "plan_relations": (torch.as_tensor(graph._key), 0, batch, 3, True, False),
        "plan_pairs": (torch.as_tensor(graph._key), 0, batch, 3, 1, 3, True),
    }
    assert len(calls) == sum(name.startswith("_plan_") for name in vars(derived_plans))
    for name, arguments in calls.items():
        # Not the checks that compare two runs: a key is a random number.
        checks = "test_schema", "test_faketensor", "test_autograd_registration"
        torch.library.opcheck(getattr(torch.ops.rowfold, name), arguments, test_utils=checks)


@every_layer
@pytest.mark.parametrize("lowered_input", [False, True], ids=["float32", "bfloat16"])
def test_autocast_gives_pygs_dtype(row, lowered_input):
    (ours, stock), (x, *rest) = row.pair(torch.float32), arguments_of(row, dtype=torch.float32)
    x = x.bfloat16() if lowered_input else x

    def run(layer):
        def function(x):
            with torch.autocast("cpu", torch.bfloat16):
                return layer(x, *rest)

        return with_gradients(function, x)

    (out, gradient), (expected, expected_gradient) = run(ours), run(stock)
    assert ours.fallback_reason is None
    assert (out.dtype, gradient.dtype) == (expected.dtype, expected_gradient.dtype)
    true = stock.double()(x.double(), *arguments_of(row)[1:])
    # PyG's error is that of a few roundings to 8 bits, and so must ours be.
    assert (out - true).norm() <= max(2 * (expected - true).norm(), 2**-7 * true.norm())


@every_layer
def test_inference_mode_and_then_training(row):
    ours, stock = row.pair()
    arguments = arguments_of(row)
    with torch.inference_mode():
        for given in ([None if a is None else a.clone() for a in arguments], arguments):
            assert_near(ours(*given), stock(*given))
    assert_near(with_gradients(ours, *arguments), with_gradients(stock, *arguments))
    assert ours.fallback_reason is None


@every_layer
@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing(row, reentrant):
    def gradients(layer, run):
        x, *rest = arguments_of(row)
        run(x.requires_grad_(), *rest).square().sum().backward()
        return [x.grad, *(p.grad for p in layer.parameters())]

    ours, stock = row.pair()
    actual = gradients(ours, lambda *args: checkpoint(ours, *args, use_reentrant=reentrant))
    assert_near(actual, gradients(stock, stock))


@every_layer
def test_second_derivatives_after_an_in_place_activation(row):
    def penalty(layer):
        def function(*arguments):
            energy = layer(*arguments).tanh_().square().sum()
            floats = [a for a in arguments if a is not None and a.requires_grad]
            forces = torch.autograd.grad(energy, floats, create_graph=True)
            return sum(force.square().sum() for force in forces)

        module = torch.nn.Module()
        module.layer, module.forward = layer, function
        return with_gradients(module, *arguments_of(row))

    ours, stock = row.pair()
    if row.name in ("GINConv", "GINEConv"):
        ours.nn[1] = stock.nn[1] = torch.nn.Identity()  # Tanh needs its own output.
    assert_close(penalty(ours), penalty(stock), ulps=2**20, terms=1)
    assert ours.fallback_reason is None


@every_layer
def test_a_layer_that_has_run_copies_and_pickles(row):
    (ours, _), arguments = row.pair(), arguments_of(row)
    expected = ours(*arguments)
    for duplicate in (copy.deepcopy(ours), pickle.loads(pickle.dumps(ours))):
        with KernelCalls() as kernels:
            assert_equal(duplicate(*arguments), expected)
        assert kernels.calls


def test_a_saved_model_runs_fast_in_another_process(tmp_path):
    layers = [pyg.GCNConv(WIDTH, 4, cached=True), pyg.SSGConv(WIDTH, 4, 0.1), pyg.GAT(WIDTH, 4, 2)]
    model = rf.accelerate(torch.nn.ModuleList(layers).double())
    torch.save((model, X, EDGES, [layer(X, EDGES) for layer in model]), tmp_path / "saved.pt")
    printed = run_python(f"""
        import torch
        model, x, edges, expected = torch.load({str(tmp_path / "saved.pt")!r}, weights_only=False)
        torch.testing.assert_close([layer(x, edges) for layer in model], expected)
        import rowfold
        rowfold.report(model)
        rowfold.restore(model)
        torch.testing.assert_close([layer(x, edges) for layer in model], expected)
    """)
    assert printed.endswith("4 of 4 message-passing layers ran on the fast path")


@pytest.mark.filterwarnings("ignore:.*fork")
def test_forked_loader_workers():
    case = power_law(2000, 60_000)  # Large enough to run on threads, which a fork does not copy.
    x, model = randn(2000, 64), rf.accelerate(pyg.GCN(64, 64, 2)).requires_grad_(False)
    expected = model(x, case.edge_index)
    loader = torch.utils.data.DataLoader(
        [case.edge_index, case.edge_index.flip(1)],
        collate_fn=lambda edges: (model(x, edges[0]), model.convs[0].fallback_reason),
        num_workers=2,
        multiprocessing_context="fork",
        timeout=120,
    )
    for out, reason in loader:
        assert reason is None
        assert_close(out, expected)


@pytest.mark.parametrize("row", [Row("GINConv"), Row("TAGConv"), Row("PNAConv")], ids=str)
def test_an_explainer_finds_what_it_finds_in_pyg(row):
    def explain(model):
        torch.manual_seed(0)
        config = {"mode": "regression", "task_level": "node", "return_type": "raw"}
        explainer = Explainer(model, GNNExplainer(epochs=3), "model", config, None, "object")
        return explainer(X.float(), EDGES, index=0).edge_mask

    ours, stock = row.pair(torch.float32)
    mask = explain(ours)
    assert mask.std() > 0
    assert "explainer" in ours.fallback_reason
    assert_close(mask, explain(stock), ulps=1024)
    ours(X.float(), EDGES)
    assert ours.fallback_reason is None


def test_a_model_compiles_after_it_was_scripted():
    model = rf.accelerate(pyg.GraphSAGE(WIDTH, 4, 2).double())
    expected = model(X, EDGES)
    torch.jit.script(model)
    torch.compiler.reset()
    assert_near(torch.compile(model, backend="eager", fullgraph=True)(X, EDGES), expected)
