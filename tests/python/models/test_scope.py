"""Rowfold takes torch's operators within an accelerated model, and nowhere else."""

import copy
import gc
import io
import pickle
import threading
import weakref

import pytest
import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
from torch import nn

import rowfold as rf
from helpers import assert_close, assert_equal, randn, run_python
from model_checks import accelerated, spying
from rowfold._models import operators

X = randn(6400, 128)
EDGES = torch.randint(len(X), (2, 9000), generator=torch.Generator().manual_seed(0))


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = pyg.GCNConv(128, 128)
        self.head = nn.Sequential(nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 4))

    def encode(self, x, edge_index):
        return F.dropout(self.conv(x, edge_index), 0.5, self.training)

    def forward(self, x, edge_index):
        return self.head(self.encode(x, edge_index))


def sequential():
    return pyg.Sequential("x, e", [(pyg.GCNConv(128, 4), "x, e -> x"), nn.Dropout(), nn.Tanh()])


MODELS = {
    "own": Net,
    "ready-made": lambda: pyg.GraphSAGE(128, 16, 2, dropout=0.5),
    "PyG's Sequential": sequential,
    "a layer": lambda: pyg.GINConv(pyg.MLP([128, 128, 4], dropout=0.5, norm=None)),
}


def drops(function, *args):
    with spying("dropout") as kernel:
        function(*args)
    return kernel.call_count


def test_only_the_accelerated_model_is_taken():
    stock = Net()
    ours = rf.accelerate(copy.deepcopy(stock))
    assert drops(ours, X, EDGES) == drops(ours.encode, X, EDGES) == 1
    assert drops(stock, X, EDGES) == drops(F.dropout, X) == 0
    assert drops(rf.nn.GINConv(nn.Dropout()), X, EDGES) == 0
    assert isinstance(ours, Net)
    assert repr(ours) == repr(stock)
    assert type(ours.head[0]) is nn.Linear


@pytest.mark.parametrize("name", MODELS)
def test_restore_leaves_nothing_behind(name):
    model = MODELS[name]()
    before = [(type(module), set(vars(module))) for module in model.modules()]
    assert drops(rf.accelerate(rf.accelerate(model)), X, EDGES) == 1
    assert drops(rf.restore(model), X, EDGES) == 0
    assert [(type(module), set(vars(module))) for module in model.modules()] == before
    assert b"rowfold" not in pickle.dumps(model)


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_an_exception_ends_the_scope(error):
    def forward(self, x):
        raise error

    keys = torch._C._dispatch_tls_local_include_set()
    with pytest.raises(error):
        accelerated(forward)(X)
    assert torch._C._dispatch_tls_local_include_set() == keys
    assert drops(F.dropout, X) == 0


def test_another_thread_is_left_alone():
    def forward(self, x):
        thread = threading.Thread(target=F.dropout, args=(x,))
        thread.start()
        thread.join()

    assert drops(accelerated(forward), X) == 0


def test_threads_may_share_a_model():
    both = threading.Barrier(2, timeout=60)

    def forward(self, x, is_early):
        both.wait()
        if not is_early:
            threads[0].join()
        F.dropout(x)

    model = accelerated(forward)
    threads = [threading.Thread(target=model, args=(X, is_early)) for is_early in (True, False)]
    with spying("dropout") as kernel:
        for thread in threads:
            thread.start()
        threads[1].join()
    assert kernel.call_count == 2


@pytest.mark.parametrize("how", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
@pytest.mark.parametrize("name", MODELS)
def test_a_copy_is_accelerated_too(name, how):
    model = rf.accelerate(MODELS[name]())
    pyg.Sequential("x, e", [(nn.Identity(), "x -> x")])  # It writes its forward to the class.
    twin = how(model)
    assert drops(twin, X, EDGES) == 1
    assert_equal(twin.eval()(X, EDGES), model.eval()(X, EDGES))


@pytest.mark.parametrize("name", ["ready-made", "a layer"])
def test_a_pickle_opens_in_a_new_process(name, tmp_path):
    model = rf.accelerate(MODELS[name]())
    torch.save((model, X, EDGES), tmp_path / "model.pt")
    torch.manual_seed(0)
    printed = run_python(f"""
        import torch
        model, *args = torch.load({str(tmp_path / "model.pt")!r}, weights_only=False)
        torch.manual_seed(0)
        print(model(*args).norm().item())
    """)
    assert float(printed) == pytest.approx(model.train()(X, EDGES).norm().item(), rel=1e-5)


class Registered(nn.Module):
    known = ()

    def __init_subclass__(cls, scale=1):
        Registered.known += (cls,)
        cls.scale = scale


class Tripling(Registered, scale=3):
    def forward(self, x):
        return F.dropout(x) * 0 + self.scale


class TriplingLayer(Registered, pyg.MessagePassing, scale=3):
    def forward(self, x):
        return F.dropout(x) * 0 + self.scale


@pytest.mark.filterwarnings("ignore:rowfold.accelerate found nothing")
@pytest.mark.parametrize("cls", [Tripling, TriplingLayer])
def test_the_users_hook_for_subclasses_is_not_run(cls):
    model = rf.accelerate(cls())
    assert drops(model, X) == 1
    assert model(X).unique().tolist() == [3]
    assert Registered.known == (Tripling, TriplingLayer)


class Delegating(nn.Module):
    def __init__(self, module):
        super().__init__()
        self.module = module

    def __getattr__(self, name):
        try:
            return super().__getattr__(name)
        except AttributeError:
            return getattr(self.module, name)

    def forward(self, x):
        return F.dropout(self.module(x))


class Reducing(Delegating):
    def __reduce__(self):
        return type(self), (self.module,)


class AskingItsClass(Delegating):
    def forward(self, x):
        return super(type(self), self).forward(x)


@pytest.mark.parametrize("cls", [Delegating, Reducing, AskingItsClass])
def test_a_class_with_habits_of_its_own(cls):
    model = rf.accelerate(cls(nn.Linear(128, 128)))
    for each in (model, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert isinstance(each, cls)
        assert each(X).shape == X.shape
    model = rf.accelerate(cls(nn.utils.parametrizations.weight_norm(nn.Linear(128, 128))))
    assert isinstance(model, cls)
    assert type(rf.restore(model)) is cls


def test_a_class_that_is_put_on_top_stays_in_a_copy():
    model = rf.accelerate(Net())
    model.__class__ = type("Marked", (type(model),), {"is_marked": True})
    assert copy.deepcopy(model).is_marked


def test_an_argument_may_hold_itself():
    cyclic = {"x": X[:3]}
    cyclic["self"] = cyclic
    assert drops(accelerated(lambda self, given: F.dropout(X)), cyclic) == 1


def test_a_model_is_freed_without_the_collector():
    gc.disable()
    try:
        model = accelerated(lambda self, x: F.dropout(x))
        model(X)
        ref = weakref.ref(model)
        del model
        assert ref() is None
    finally:
        gc.enable()


def test_a_tiny_model_opens_no_scope():
    model = rf.accelerate(Net())
    with spying("current", operators.scope) as asked:
        model(X[:20], EDGES[:, :60] % 20)
    assert asked.call_count == 1  # By the Sequential, and by no operator.


@pytest.mark.parametrize("name", ["own", "ready-made", "a layer"])
def test_it_compiles_and_exports_whole(name):
    model = rf.accelerate(MODELS[name]()).eval()
    expected = model(X, EDGES)
    assert_close(torch.compile(model, fullgraph=True, backend="aot_eager")(X, EDGES), expected)
    for strict in (False, True):
        exported = torch.export.export(model, (X, EDGES), strict=strict)
        assert_close(exported.module()(X, EDGES), expected)
    assert drops(model.train(), X, EDGES) == 1


def test_a_compiled_part_and_a_break_in_the_graph():
    def broken(self, x):
        x = self.part(x).sin()
        torch._dynamo.graph_break()
        return F.dropout(x, 0.5, self.training)

    linear = nn.Linear(128, 128)
    model = accelerated(broken, part=torch.compile(linear, backend="aot_eager", fullgraph=True))
    assert drops(model, X) == 1
    assert_close(model.eval()(X), linear(X).sin())
    assert_close(torch.compile(model, backend="aot_eager")(X), linear(X).sin())


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_it_scripts_and_traces():
    model = rf.accelerate(Net()).eval()
    expected = model(X, EDGES)
    scripted = torch.jit.script(model)
    torch.jit.save(scripted, io.BytesIO())
    assert_close(scripted(X, EDGES), expected)
    assert drops(model.train(), X, EDGES) == 1
    assert_close(torch.jit.trace(model.head, X)(X), model.head(X))


def test_to_hetero_before_and_after():
    kinds = ["a"], [("a", "to", "a")]
    args = {"a": X}, {kinds[1][0]: EDGES}

    class Plain(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = pyg.SAGEConv(128, 128)

        def forward(self, x, edge_index):
            return F.dropout(self.conv(x, edge_index))

    model = rf.accelerate(pyg.to_hetero(rf.accelerate(Plain()), kinds))
    assert drops(model, *args) == 1
    assert copy.deepcopy(model)(*args)["a"].shape == X.shape
    assert drops(rf.restore(model), *args) == 0


def test_function_transforms_get_torchs_operators():
    linear = nn.Linear(128, 128)
    model = accelerated(lambda self, x: self.linear(x)[EDGES[0]].sin().sum(), linear=linear)
    (expected,) = torch.autograd.grad(model(x := X.clone().requires_grad_()), x)
    assert_close(torch.func.grad(model)(X), expected)
    assert_close(torch.func.jvp(model, (X,), (X,))[1], (expected * X).sum(), terms=1e4)


def test_profile(capsys):
    model = rf.accelerate(nn.ModuleList([Net(), pyg.SAGEConv(4, 4, aggr="median")]))

    def step():
        model[1](model[0](X, EDGES), EDGES).tanh().sum().backward()

    step()
    shares = rf.profile(step)
    lines = {(share.kind, share.path) for share in shares if share.seconds > 0}
    assert {("dropout", "fast"), ("aggregation", "fast"), ("dense products", "fast")} <= lines
    assert {("activations", "stock"), ("sorting and searching", "stock")} <= lines
    assert [share.seconds for share in shares] == sorted((s.seconds for s in shares), reverse=True)
    printed = capsys.readouterr().out
    assert f"SAGEConv ran as stock: {model[1].fallback_reason}" in printed
    assert printed.endswith("ms was in rowfold's code\n")
    with pytest.raises(TypeError, match="step must be a function"):
        rf.profile(None)
