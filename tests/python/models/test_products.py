"""Dense products within an accelerated model."""

import copy

import pytest
import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
from torch import nn

import rowfold as rf
from helpers import assert_close, assert_two_derivatives, randn, with_gradients
from model_checks import assert_same, pair_around, spying
from rowfold._torch import dense, grouped, products

X = randn(3300, 260)


@pytest.fixture(autouse=True, params=[False, True], ids=["torch's kernel", "rowfold's"])
def has_kernel(request, monkeypatch):
    monkeypatch.setattr(products, "beats_torch", lambda columns: request.param)
    return request.param


FORMS = {
    "torch's module": lambda self, x: self.ours(x),
    "PyG's module": lambda self, x: self.pygs(x),
    "function": lambda self, x: F.linear(x, self.ours.weight),
    "operator": lambda self, x: x @ self.ours.weight.T,
    "mm": lambda self, x: torch.mm(x, self.pygs.weight.T.contiguous()),
    "batched": lambda self, x: self.ours(x.view(3, 1100, -1)).relu_(),
    "columns": lambda self, x: F.linear(x[:, 1:], self.ours.weight[:, 1:], self.ours.bias),
    "transposed": lambda self, x: self.ours(x.T.contiguous().T),
}


def pair(form):
    return pair_around(FORMS[form], ours=nn.Linear(260, 37), pygs=pyg.Linear(260, 150))


@pytest.mark.parametrize("form", FORMS)
def test_every_way_of_multiplying(form, has_kernel):
    with spying("multiply", products) as product, spying("multiply") as kernel:
        assert_same(*pair(form), X)
    is_taken = has_kernel and form != "transposed"
    assert product.call_count == kernel.call_count == 2 * is_taken


def test_second_and_batched_derivatives():
    def results(model):
        x = X.clone().requires_grad_()
        out = model(x)
        batch = randn(2, *out.shape)
        batched = torch.autograd.grad(out, x, batch, retain_graph=True, is_grads_batched=True)
        (forces,) = torch.autograd.grad(out.sin().sum(), x, create_graph=True)
        return batched, torch.autograd.grad(forces.square().sum(), [x, *model.ours.parameters()])

    assert_close(*map(results, pair("torch's module")), ulps=512)


def test_a_gradient_that_is_not_asked_for_is_not_computed(has_kernel):
    x, model = X.clone().requires_grad_(), pair("function")[0]
    with spying("weight_gradient", dense) as gradient:
        torch.autograd.grad(model(x).sum(), x)
        assert gradient.call_count == 0
        torch.autograd.grad(model(x).sum(), model.ours.weight)
        assert gradient.call_count == has_kernel


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("form", ["function", "mm"])
def test_a_weights_gradient_is_laid_out_as_torchs(form, is_sparse):
    def strides(model):
        weight = torch.nn.Parameter(model.pygs.weight.T.contiguous())
        model.function = FORMS[form] if form == "function" else lambda self, x: x @ weight
        wanted = model.ours.weight if form == "function" else weight
        return torch.autograd.grad(model(X * (2 * is_sparse < X)).square().sum(), wanted)[
            0
        ].stride()

    assert len(set(map(strides, pair(form)))) == 1


@pytest.mark.parametrize("chance", [0, 0.5])
def test_a_reversible_network_may_free_a_result(chance):
    def forward(self, x, edge_index):
        return self.reversible(F.dropout(self.linear(x), chance), edge_index)

    reversible = pyg.models.GroupAddRev(pyg.SAGEConv(64, 64), num_groups=2)
    model, _ = pair_around(forward, linear=nn.Linear(260, 128), reversible=reversible)
    model(X, torch.randint(len(X), (2, 5000))).sum().backward()
    assert model.linear.weight.grad.abs().min() > 0


def test_errors_and_autocast_are_torchs():
    ours, stock = pair("torch's module")
    for bad in (X[:, 1:].contiguous(), X.double()):
        with pytest.raises(RuntimeError, match="mat1 and mat2"):
            ours(bad)
    with torch.autocast("cpu", torch.bfloat16):
        assert_close(ours(X), stock(X))


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.Sequential(nn.Linear(260, 270), nn.ReLU(), pyg.Linear(270, 260), nn.ReLU(True)),
        lambda: pyg.MLP([260, 270, 260, 3], norm=None),
        lambda: pyg.MLP([260, 270, 260], norm=None, plain_last=False, act_first=True),
    ],
)
def test_a_relu_is_applied_by_the_product_before_it(make):
    stock = make().double()
    ours = rf.accelerate(copy.deepcopy(stock))
    with spying("_projection", dense) as project:
        assert_same(ours, stock, X.double())
    assert [call.args[2].rectifies for call in project.call_args_list].count(True) == 2
    x = X.index_fill(0, torch.tensor(5), torch.nan)
    assert_close(ours.float()(x), stock.float()(x))


def test_a_hook_sees_what_comes_before_the_relu():
    model, seen = rf.accelerate(nn.Sequential(nn.Linear(260, 270), nn.ReLU())), []
    model[0].register_forward_hook(lambda module, args, out: seen.append(out.min()))
    assert model(X).min() == 0 > seen[0]


@pytest.mark.parametrize("poisoned", [None, "features", "weight", "gradient"])
def test_features_that_are_mostly_zeros(poisoned, fast_backend):
    x, grad = X * (randn(*X.shape, seed=1) > 2), randn(3300, 19)
    ours, stock = pair_around(lambda self, x: self.linear(x), linear=nn.Linear(260, 19))

    def results(model):
        targets = {"features": x, "weight": model.linear.weight.data, "gradient": grad}
        if poisoned:
            targets[poisoned][3, 4] = torch.nan
        out = model(x)
        return out, torch.autograd.grad(out, [*model.linear.parameters()], grad)

    with spying("multiply") as forward, spying("multiply_transposed") as backward:
        assert_close(results(ours), results(stock), ulps=512)
    assert any(call.kwargs["skips_zeros"] for call in forward.call_args_list) == (
        poisoned != "weight"
    )
    assert any(call.args[4] for call in backward.call_args_list) == (poisoned != "gradient")


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("is_sorted", [False, True])
def test_typed_linear_maps(is_sorted, dtype, fast_backend):
    types = torch.tensor([0, 1, 1, 1, 1, 1, 4])[torch.randint(7, (len(X),))]
    types = types.sort().values if is_sorted else types
    linear = pyg.HeteroLinear(260, 21, 6, is_sorted).to(dtype)
    ours, stock = pair_around(lambda self, *args: self.linear(*args), linear=linear)
    with spying("product", grouped) as product:
        assert_same(ours, stock, X.to(dtype), types)
    assert product.call_count == 1


def test_a_grouped_product_has_derivatives_of_any_order():
    sizes = torch.tensor([2, 0, 3])
    x, weights = randn(5, 4, dtype=torch.float64), randn(3, 2, 2, 3, dtype=torch.float64)
    matrices = [torch.block_diag(*weights[group]) for group in (0, 0, 2, 2, 2)]
    expected = torch.stack([row @ matrix for row, matrix in zip(x, matrices, strict=True)])
    assert_close(grouped.product(x, weights, sizes), expected)
    assert_two_derivatives(
        lambda *args: grouped.product(*args, sizes), x.requires_grad_(), weights.requires_grad_()
    )
    wide, narrow = (
        with_gradients(lambda *args: grouped.product(*args, sizes), x.to(dtype), weights.to(dtype))
        for dtype in (torch.float64, torch.float32)
    )
    assert_close(narrow, [each.float() for each in wide])
