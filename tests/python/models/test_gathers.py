"""Rows that an accelerated model's own code gathers."""

import copy
import pickle

import pytest
import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
from torch import nn
from torch.utils.checkpoint import checkpoint

from helpers import assert_close, assert_equal, randn, with_gradients
from model_checks import accelerated, pair_around, spying
from rowfold._compiler import entry
from rowfold._models import gathers

F64 = torch.float64
Z, OTHERS, WEIGHTS = randn(40, 12, dtype=F64), randn(9, 12, dtype=F64, seed=1), randn(700).double()
A, B, C = (
    torch.randint(n, (700,), generator=torch.Generator().manual_seed(n)) for n in (40, 39, 9)
)


@pytest.fixture(autouse=True)
def small_gathers_count(monkeypatch):
    monkeypatch.setattr(gathers, "_LEAST_NUMBERS", 0)
    monkeypatch.setattr("rowfold._models.operators._LEAST_GATHERED", 0)


def pair(function):
    first, last = nn.Linear(24, 10).double(), nn.Linear(10, 1).double()
    return pair_around(function, first=first, last=last, conv=pyg.EdgeConv(copy.deepcopy(first)))


def assert_same(function):
    ours, stock = pair(function)
    results = with_gradients(ours, Z, OTHERS)
    assert_close(results, with_gradients(stock, Z, OTHERS), ulps=2**12)
    return results[0]


def named(self, z, others):
    source, target = z[A], z[B]
    return (source * target).sum(1).sigmoid()


def decoded(self, z, others):
    both = torch.cat([z[A], others[C]], dim=-1)
    return self.last(self.first(both).relu()).view(-1)


FUSED = {
    "dot": lambda self, z, others: (z[A] * z[B]).sum(dim=-1),
    "named": named,
    "two tables": lambda self, z, others: torch.mul(z[A], others[C]).mean(1, keepdim=True),
    "DistMult": lambda self, z, others: torch.sum(z[A] * others[C] * z[B], dim=1),
    "TransE": lambda self, z, others: -(z[A] + others[C] - z[B]).norm(p=1, dim=-1),
    "distance": lambda self, z, others: 1 - ((z[A] - z[B]) ** 2).sum(-1) * WEIGHTS,
    "decoder": decoded,
    "a loss": lambda self, z, others: F.logsigmoid((z[A] * z[B]).sum(-1)).mean(),
}


@pytest.mark.parametrize("name", FUSED)
def test_a_decoder_makes_no_row_for_a_pair(name):
    with spying("run", entry) as compiler, spying("_in_torch", gathers) as unfused:
        out = assert_same(FUSED[name])
    assert type(out) is torch.Tensor
    assert compiler.call_count == 1
    assert all(step.function for call in unfused.call_args_list for step in call.args[0])


@pytest.mark.parametrize("shape", [(40, 12), (40, 3, 4)], ids=str)
def test_the_gradient_of_joined_rows_is_summed_on_torchs_fast_path(shape):
    def joined(self, z, others):
        rows = z.view(shape)[A]
        # This call makes a deferred gather real.
        torch.atleast_1d(rows).grad_fn.register_hook(lambda _, grads: seen.extend(grads))
        return torch.cat([rows, rows.sin().detach()], dim=-1)

    seen = []
    ours, stock = pair(joined)
    actual = with_gradients(ours, Z, OTHERS)
    assert [grad.is_contiguous() for grad in seen] == [True]
    assert_close(actual, with_gradients(stock, Z, OTHERS), ulps=2**12)


class Doubling(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(ctx, grad):
        return 2 * grad * ctx.saved_tensors[0]


def changes_the_table(self, z, others):
    table = z * 1
    rows = table[A]
    table.data.mul_(3)
    return (rows * table[B]).sum(1)


def changes_the_rows(self, z, others):
    rows = z[A]
    before, view = rows + z[B], rows.view(-1, 12)
    rows.mul_(2)
    return before * view


def asks_for_their_gradient(self, z, others):
    rows = z[A]
    out = (rows * z[B]).sum(1).cos()
    return torch.autograd.grad(out.sum(), rows, create_graph=True)[0]


def hooks_them(self, z, others):
    rows = z[A]
    out = (rows * z[B]).sum(1)
    rows.register_hook(lambda grad: grad * 5)
    return out


def without_gradients(self, z, others):
    rows = z[A] * z[B]
    with torch.no_grad():
        scale = (rows * z[B]).sum(1, keepdim=True)
    return rows * scale


def under_autocast(self, z, others):
    rows = F.linear(torch.cat([z.float()[A], z.float()[B]], 1), self.first.weight.float()).detach()
    with torch.autocast("cpu", torch.bfloat16):
        return rows.double().round(decimals=1) * z.sum()


def shares_memory(self, z, others):
    rows = z[A] * z[B]
    first, second = rows.view(-1, 12), rows.unsqueeze(1)
    del rows
    first.mul_(2)
    return second


def has_an_attribute(self, z, others):
    rows = z[A]
    rows.scale = 3
    return rows.cos() * rows.scale


def goes_on_and_on(self, z, others):
    rows = z[A] * z[B]
    for _ in range(1100):
        rows = rows + 1
    return rows


SCRIPTS = torch.jit.CompilationUnit("""
def gathering(z, a, b):
    rows = z[a]
    rows += z[b]
    return rows
def changing(rows):
    return rows.mul_(3.0).sin()
""")


def is_changed_by_a_script(self, z, others):
    rows = z[A]
    return SCRIPTS.changing(rows) + rows


UNUSUAL = [
    *(shares_memory, has_an_attribute, goes_on_and_on, is_changed_by_a_script),
    lambda self, z, others: SCRIPTS.gathering(z, A, B),
    *(changes_the_table, changes_the_rows, asks_for_their_gradient, hooks_them, without_gradients),
    under_autocast,
    lambda self, z, others: z[A],
    lambda self, z, others: [z[A] * z[B], {"rows": z[B]}],
    lambda self, z, others: z[A - 5] * z[B],
    lambda self, z, others: z[A][:, :2].sum(0) + z[B][:, :2].sum(0),
    lambda self, z, others: torch.cat([z[A], z[B]]),
    lambda self, z, others: (z[A] * z[B]).sum(1) * WEIGHTS.view(-1, 1),
    lambda self, z, others: z[A] * z[B[:1]] + z[A[:350]].repeat(2, 1),
    lambda self, z, others: F.relu(z[A] - z[B], inplace=True),
    lambda self, z, others: Doubling.apply(z[A] * z[B]) + Doubling.apply(z[A]),
    lambda self, z, others: checkpoint(torch.atan2, z[A] * z[B], z[B], use_reentrant=False),
    lambda self, z, others: checkpoint(lambda z: (z[A] * z[B]).sum(1), z, use_reentrant=False),
    lambda self, z, others: torch.vmap(lambda v, rows=z[A] * z[B]: rows @ v)(others),
    lambda self, z, others: z.new_zeros(40, 12).index_add_(0, B, z[A] * WEIGHTS.view(-1, 1)),
    lambda self, z, others: self.conv(z[A], torch.stack([A, B])),
    lambda self, z, others: torch.compile(torch.mul, backend="eager")(z[A], z[B]),
    lambda self, z, others: z * pickle.loads(pickle.dumps(z.detach()[A])).numpy().sum(),
]


@pytest.mark.parametrize("function", UNUSUAL)
def test_whatever_is_done_to_them_gives_torchs_result(function):
    assert_same(function)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_torchscript_and_a_reentrant_checkpoint_are_given_their_gradients():
    scripted = torch.jit.CompilationUnit("def f(a, b):\n  return (a * b).sin()\n").f

    def gradient(model):
        z = Z.clone().requires_grad_()
        model(z).sum().backward()
        return z.grad

    for inner in (scripted, lambda a, b: checkpoint(torch.atan2, a, b, use_reentrant=True)):
        assert_close(
            *map(gradient, pair(lambda self, z, f=inner: f(z[A], z[B] * z[A]))), ulps=2**12
        )


def test_a_layer_that_is_given_them_stays_fast():
    ours, _ = pair(lambda self, z: self.conv(z[A], torch.stack([A, B])))
    ours(Z)
    assert ours.conv.fallback_reason is None


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_inference(mode):
    ours, stock = pair(decoded)
    with mode(), spying("run", entry) as compiler:
        assert_close(ours(Z, OTHERS), stock(Z, OTHERS))
    assert compiler.call_count == 1


def test_what_a_model_keeps_or_a_profiler_watches():
    def forward(self, z):
        self.kept = z[A] * z[B]
        raise ValueError

    model = accelerated(forward)
    with pytest.raises(ValueError):  # noqa: PT011
        model(Z)
    assert_equal(model.kept + 0, Z[A] * Z[B])
    with torch.autograd.profiler.profile(record_shapes=True):
        assert_same(lambda self, z, others: self.conv(z[A] * z[B], torch.stack([A, B])))


def test_code_that_reads_their_memory_unasked_gets_an_error():
    with pytest.raises(RuntimeError, match="rowfold has deferred this tensor"):
        accelerated(lambda self, z: torch.utils.dlpack.to_dlpack(z[A]))(Z)
    exported = accelerated(lambda self, z: torch.utils.dlpack.to_dlpack(z[A].contiguous()))(Z)
    assert_equal(torch.from_dlpack(exported), Z[A])


def test_a_wrong_index_is_refused_at_once():
    with pytest.raises(IndexError, match="index 40 is out of bounds"):
        accelerated(lambda self, z: z[A + 1].shape)(Z)
