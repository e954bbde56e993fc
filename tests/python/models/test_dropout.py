"""Dropout within an accelerated model."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.functional import dropout as imported_dropout
from torch.utils.checkpoint import checkpoint

import rowfold as rf
from helpers import assert_close, assert_equal, every_dtype, randn, using_threads
from model_checks import accelerated, spying
from rowfold._native.switches import using_backend

X = randn(601, 257)
FORMS = {
    "function": lambda self, x: F.dropout(x, 0.3, self.training),
    "imported": lambda self, x: imported_dropout(x, p=0.3, training=self.training),
    "torch's": lambda self, x: torch.dropout(x, 0.3, self.training),
    "module": lambda self, x: self.drop(x),
    "in place": lambda self, x: F.dropout(x * 1, 0.3, self.training, inplace=True),
}


def seeded(function, *args):
    torch.manual_seed(5)
    return function(*args)


@pytest.mark.parametrize("form", FORMS)
def test_it_keeps_no_mask_and_uses_one_in_both_passes(form):
    model, x, saved = accelerated(FORMS[form], drop=nn.Dropout(0.3)), X.clone().requires_grad_(), []
    hooks = torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t)
    with spying("dropout") as kernel, hooks:
        out = model(x)
    assert kernel.call_count == 1
    assert all(t.numel() <= 1 for t in saved)
    out.backward(X)
    assert_equal(x.grad, out.detach())
    assert_close(out[out != 0], X[out != 0] / 0.7)
    assert_equal(model.eval()(X), X)


@pytest.mark.parametrize("p", [0.01, 0.5, 0.9])
def test_its_draws_are_fair_and_independent(p):
    model = accelerated(lambda self, x: F.dropout(x, p))
    first, second = ((model(torch.ones(1024, 1024)) == 0).double() - p for _ in range(2))
    deviation = (p * (1 - p)) ** 0.5
    assert abs(first.mean()) < 5 * deviation / 1024
    for dim in (0, 1):
        assert abs(first.mean(dim).std() * 32 / deviation - 1) < 0.12
    for other in (second, *(first.flatten().roll(by).view_as(first) for by in (1, 8, 1024, 4096))):
        assert abs((first * other).mean()) < 5 * deviation**2 / 1024


@every_dtype
def test_it_follows_the_seed_on_any_back_end_and_threads(dtype, fast_backend):
    model, x = accelerated(FORMS["function"]), X.to(dtype)
    with using_backend("reference"):
        expected = seeded(model, x)
    with using_threads(1):
        alone = seeded(model, x)
    assert_close(alone, expected)
    assert_equal(alone == 0, expected == 0)
    with using_threads(3):
        assert_equal(seeded(model, x), alone)
    assert not torch.equal(model(x), alone)


def test_its_limits_are_torchs():
    model = accelerated(lambda self, x, p: F.dropout(x, p))
    assert model(X, 0.0) is X
    assert_equal(model(X, 1.0), X * 0)
    assert model(torch.full_like(X, torch.nan), 0.5).isnan().all()
    assert model(X.T, 0.5).stride() == F.dropout(X.T, 0.5).stride()
    with pytest.raises(ValueError, match="between 0 and 1"):
        model(X, 1.5)


def test_second_and_batched_derivatives():
    x = X.clone().requires_grad_()
    out = accelerated(FORMS["function"])(x)
    factors = (out / x).detach()
    (first,) = torch.autograd.grad(out.square().sum(), x, create_graph=True)
    assert_close(torch.autograd.grad(first.sum(), x, retain_graph=True)[0], 2 * factors**2)
    (batched,) = torch.autograd.grad(out, x, torch.stack([X, -X]), is_grads_batched=True)
    assert_close(batched, torch.stack([out, -out]).detach())


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.drop = nn.Dropout(0.4)

    def forward(self, x):
        return self.drop(x)

    def other(self, x):
        return F.dropout(x, 0.4)


CHECKPOINTED = {
    "a function": lambda self: lambda x: F.dropout(x, 0.4),
    "torch's module": lambda self: self.block.drop,
    "a module": lambda self: self.block,
    "its forward": lambda self: self.block.forward,
    "its method": lambda self: self.block.other,
    "a mixture": lambda self: lambda x: F.dropout(self.block(F.dropout(x, 0.1)), 0.1),
}


@pytest.mark.parametrize("backward_inside", [False, True])
@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("what", CHECKPOINTED)
def test_a_checkpoint_within_the_model_draws_the_same_masks_again(what, reentrant, backward_inside):
    def forward(self, x):
        inner = CHECKPOINTED[what](self)
        out = checkpoint(lambda x: inner(x).square(), x, use_reentrant=reentrant)
        if backward_inside:
            out.sum().backward()
        return out

    x = randn(600, 256).requires_grad_()
    with spying("dropout") as kernel:
        out = accelerated(forward, block=Block())(x)
    if not backward_inside:
        out.sum().backward()
    assert_close(x.grad, (2 * out / x).detach())
    assert bool(kernel.call_count) == (what in ("a module", "its method", "a mixture"))


@pytest.mark.parametrize("reentrant", [False, True])
def test_so_does_a_checkpoint_around_the_model(reentrant):
    model, x = accelerated(lambda self, x: F.dropout(x, 0.4).square()), X.clone().requires_grad_()
    with spying("dropout") as kernel:
        out = checkpoint(model, x, use_reentrant=reentrant)
        out.sum().backward()
    assert kernel.call_count == 3
    assert_close(x.grad, (2 * out / x).detach())


@pytest.mark.parametrize("outer", [False, True])
@pytest.mark.parametrize("inner", [False, True])
@pytest.mark.parametrize("what", ["a function", "a module", "a mixture"])
def test_so_do_nested_checkpoints(what, inner, outer):
    def forward(self, x):
        return checkpoint(CHECKPOINTED[what](self), F.dropout(x, 0.1), use_reentrant=inner).square()

    x = X.clone().requires_grad_()
    out = checkpoint(accelerated(forward, block=Block()), x, use_reentrant=outer)
    out.sum().backward()
    assert_close(x.grad, (2 * out / x).detach())


def test_a_restored_model_draws_torchs_masks():
    model = rf.restore(accelerated(FORMS["function"]))
    assert_equal(seeded(model, X), seeded(F.dropout, X, 0.3))
