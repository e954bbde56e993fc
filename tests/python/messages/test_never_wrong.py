"""Nothing that Python can change is frozen, and what cannot be fused runs as stock and says why."""

import functools
import gc
import weakref

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from published_layers import mlp
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch_geometric.utils import softmax

import rowfold as rf
from helpers import assert_equal, compiled, raises, randn, with_gradients
from message_checks import (
    ATTR,
    EDGES,
    F64,
    NODES,
    WIDTH,
    X,
    assert_fused,
    assert_near,
    layer_with,
    line_of,
    pair_of,
)
from rowfold._compiler import lowering, program

SETTINGS = {"slope": 0.1}


def test_what_python_changes_is_followed():
    def message(self, x_j, e):
        out = F.leaky_relu(self.inner(x_j * e), SETTINGS["slope"]) / self.temperature
        return out.sin() if self.training else out

    pair = pair_of(layer_with(message, inner=nn.Tanh(), temperature=2.5))
    for change in (
        lambda layer: None,
        lambda layer: setattr(layer, "temperature", 1),
        lambda layer: setattr(layer, "temperature", torch.tensor(0.3)),
        lambda layer: SETTINGS.update(slope=0.6),
        lambda layer: layer.eval(),
        lambda layer: setattr(layer, "inner", nn.Softplus()),
        lambda layer: setattr(layer.inner, "beta", 7.0),
        lambda layer: setattr(layer.inner, "forward", torch.cos),
        lambda layer: layer.inner.register_forward_hook(lambda module, args, out: out + args[0]),
    ):
        for layer in pair:
            change(layer)
        assert_fused(*pair)


def test_a_number_that_changes_costs_no_compilation():
    def message(self, x_j, e):
        out = (x_j * self.step + e / self.rate).clamp(max=self.rate).sigmoid() ** self.rate
        return F.softplus(out, beta=self.rate) + 0 * F.dropout(e, self.rate)

    pair, counts = pair_of(layer_with(message)), set()
    for step in range(10, 15):
        for layer in pair:
            layer.step, layer.rate = step, 1 / step
        edges = 100 + step
        assert_fused(*pair, X, EDGES[:, :edges], ATTR[:edges])
        counts.add((lowering.lower.cache_info().misses, program.compiled.cache_info().misses))
    assert len(counts) == 1


class Reversal(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x

    @staticmethod
    def backward(ctx, grad):
        return -grad


def branching(self, x_j, e):
    self.calls += 1
    out = x_j * e
    return out if out.sum() > 0 else -out  # Here.


def reading(self, x_j, e):
    self.calls += 1
    return x_j * e[3, 0].item()  # Here.


def running_total(self, x_j, e):
    self.calls += 1
    return (x_j * e).cumsum(0)  # Here.


def first_rows(self, x_j, e):
    self.calls += 1
    return torch.cat([x_j[:100], e[100:]])  # Here.


def masked(self, x_j, e):
    self.calls += 1
    out = x_j + e
    out[e[:, 0] > 0] = 0  # Here.
    return out


def through_a_view(self, x_j, e):
    self.calls += 1
    out = x_j + e
    out[:, :3].mul_(2)  # Here.
    return out


def hooked(self, x_j, e):
    self.calls += 1
    out = x_j * e
    out.register_hook(lambda grad: 2 * grad)  # Here.
    return out


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (branching, "it branches on the values of a tensor"),
        (reading, "mixes edges"),
        (running_total, "cumsum mixes edges"),
        (first_rows, "mixes edges"),
        (masked, "setitem"),
        (through_a_view, "in place"),
        (hooked, "register_hook"),
    ],
    ids=lambda value: getattr(value, "__qualname__", ""),
)
def test_the_rest_runs_as_stock_once_a_call(message, cause):
    ours, stock = pair_of(layer_with(message, calls=0))
    for sign in (1, -1):
        assert_near(*(with_gradients(layer, sign * X, EDGES, ATTR) for layer in (ours, stock)))
    assert ours.calls == 2
    place = f"test_never_wrong.py, line {line_of(message, '# Here.')}: "
    assert ours.fallback_reason.startswith(place)
    assert cause in ours.fallback_reason


@functools.cache
def _scripted():
    def shifted(x):
        return F.softplus(x) - 0.69

    return torch.jit.script(shifted)


def _changes_what_it_read(self, x_j):
    scale = torch.ones_like(ATTR)
    out = x_j + scale
    scale += 1
    return out + scale


@pytest.mark.parametrize(
    "message",
    [
        lambda self, x_j, e: Reversal.apply(x_j) * e,
        lambda self, x_j, e: checkpoint(torch.mul, x_j, e, use_reentrant=False).cumsum(0),
        _changes_what_it_read,
        lambda self, x_j, e: _scripted()(x_j * e),
        lambda self, x_j, e: torch.func.jvp(torch.sin, (x_j,), (e,))[1],
    ],
    ids=["function", "checkpoint", "change", "script", "transform"],
)
def test_what_is_found_out_too_late_starts_again(message):
    ours, stock = pair_of(layer_with(message))
    for _ in range(2):
        assert_near(*(with_gradients(layer, X, EDGES, ATTR) for layer in (ours, stock)))
        assert ours.fallback_reason


def test_a_layer_that_fell_back_is_fused_again():
    def message(self, x_j):
        return x_j.flip(0) if self.flips else x_j.exp()

    ours, stock = pair_of(layer_with(message, flips=True))
    ours(X, EDGES)
    assert "flip mixes edges" in ours.fallback_reason
    ours.flips = stock.flips = False
    assert_fused(ours, stock)


def test_what_a_message_stores_is_an_ordinary_tensor_on_the_outputs_path():
    def message(self, x_i, x_j, e):
        self.gate = (x_i * x_j).sum(1).sigmoid()
        self.log.append(e[:, 2:4])
        return self.gate[:, None] * e

    def with_stored(layer):
        return lambda *args: (layer(*args), layer.gate, layer.log.pop())

    pair = pair_of(layer_with(message, log=[]))
    assert_near(*(with_gradients(with_stored(layer), X, EDGES, ATTR) for layer in pair))
    assert pair[0].fallback_reason is None
    assert type(pair[0].gate) is torch.Tensor


def test_an_error_in_a_message_is_torchs_own():
    ours, _ = pair_of(layer_with(lambda self, x_j, e: x_j + e[:, :3]))
    with raises(RuntimeError, "must match the size of tensor b"):
        ours(X, EDGES, ATTR)
    ours, _ = pair_of(layer_with(lambda self, x_j: F.dropout(x_j, 1.5)))
    with raises(ValueError, "dropout probability"):
        ours(X, EDGES)
    ours, _ = pair_of(
        layer_with(lambda self, x_j, e: x_j * self.table(e), table=nn.Embedding(3, 1))
    )
    with raises(IndexError, "has the index 3, but the table has 3 rows"):
        ours(X, EDGES, EDGES[0] % 4)


@pytest.mark.parametrize("value", [float("nan"), float("inf"), 0.0])
@pytest.mark.parametrize("aggr", ["add", "max"])
def test_a_node_that_no_edge_reads_may_hold_anything(value, aggr):
    def message(self, x_i, x_j):
        return self.mlp(torch.cat([x_i, 1 / x_j], 1)) / x_i

    x = X.clone()
    x[-2:] = value
    ours, stock = pair_of(layer_with(message, aggr, mlp=mlp(2 * WIDTH, 12, WIDTH)))
    assert all(part.isfinite().all() for part in with_gradients(stock, x, EDGES))
    assert_fused(ours, stock, x, EDGES)


@pytest.mark.parametrize("aggr", ["add", "mean", "softmax"])
def test_the_input_and_the_result_may_be_changed_in_place(aggr):
    def residual(layer):
        def function(x):
            h = 2 * x
            h += layer(h, EDGES).mul_(3)
            return h

        return with_gradients(function, X)

    stock = layer_with(lambda self, x_i, x_j: (x_i + x_j).tanh(), aggr)
    assert_near(*map(residual, pair_of(stock)))


@pytest.mark.parametrize("inner", [torch.clone, torch.tan], ids=["interpreter", "slabs"])
def test_dropout_has_torchs_distribution_and_one_mask_for_both_passes(inner):
    graph = rf.Graph(torch.randint(NODES, (2, 4000)), NODES)
    e = randn(4000, 25, dtype=F64).sigmoid().requires_grad_()

    def dropped(e):
        return rf.propagate(graph, lambda e: F.dropout(inner(e), 0.3), None, e=e)

    torch.manual_seed(0)
    out, other = dropped(e), dropped(e)
    kept = out != 0
    assert_near(out, kept * inner(e) / 0.7)
    assert_equal(torch.autograd.grad(out.sum(), e)[0] != 0, kept)
    pairs = [(kept, other != 0), (kept[1:], kept[:-1]), (kept[:, 1:], kept[:, :-1])]
    assert [(a & b).double().mean().item() for a, b in pairs] == pytest.approx([0.49] * 3, abs=0.01)
    torch.manual_seed(0)
    assert_equal(rf.propagate(graph, lambda e: F.dropout(e, 0.3), None, e=e) != 0, kept)
    torch.manual_seed(0)
    recomputed = checkpoint(dropped, e, use_reentrant=False)
    assert_equal(torch.autograd.grad(recomputed.sum(), e)[0] != 0, kept)


def test_noise_is_normal():
    graph, e = rf.Graph(torch.randint(NODES, (2, 4000)), NODES), torch.zeros(4000, 25)
    noise = rf.propagate(graph, lambda e: torch.randn_like(e), None, e=e)
    moments = [noise.pow(power).mean().item() for power in (1, 2, 4)]
    assert moments == pytest.approx([0, 1, 3], abs=0.02, rel=0.05)


def test_batch_statistics_far_from_zero_keep_their_digits():
    ours, stock = pair_of(
        layer_with(lambda self, x_j, e: self.norm(e) + 0 * x_j, norm=nn.BatchNorm1d(WIDTH))
    )
    e = ATTR.float() + 3000
    expected = stock(X, EDGES, e.double()).float()
    torch.testing.assert_close(ours.float()(X.float(), EDGES, e), expected, rtol=0, atol=0.01)


def _two_names(self, x_j, e):
    self.first = (x_j * e).sigmoid()
    self.second = self.first.view_as(e).contiguous()
    return self.second * x_j


def _forces(self, x_i, x_j):
    offset = x_i - x_j
    energy = offset.tanh()
    assert not energy.isnan().any()
    return torch.autograd.grad((energy * offset).sum(), offset, create_graph=True)[0]


def _hook_on_a_step(self, x_j, e):
    inner = x_j * e
    out = inner.tanh()
    inner.register_hook(lambda grad: 3 * grad)
    return out


def _accumulating(self, x_j, e):
    out = x_j.new_zeros(x_j.shape)
    out += x_j * e
    out += x_j.new_tensor(0.3) * torch.ones(WIDTH).type_as(x_j).expand_as(x_j)
    return out


def _view_without_gradient(self, x_j, e):
    with torch.no_grad():
        view, same = x_j.view(-1, WIDTH), e.contiguous()
    return view * same * x_j


@pytest.mark.parametrize(
    ("message", "is_fused"),
    [
        (lambda self, x_j, e: x_j.chunk(5, -1)[1] * e.chunk(5, -1)[4], True),
        (lambda self, x_j: x_j / np.sqrt(64) * np.float32(0.25) + np.int64(7), True),
        (lambda self, x_i, x_j: torch.sigmoid(input=torch.cat(tensors=[x_i, x_j], dim=1)), True),
        (lambda self, x_j, e: F.relu(F.dropout(x_j * e, 0.1, False), inplace=True), True),
        (lambda self, x_j, e: F.pad(x_j * e, (1, 2), value=0.3), True),
        (lambda self, x_j, e: x_j * torch.mul(*torch.var_mean(e, 0)), True),
        (lambda self, x_j: x_j.sign() + x_j.floor(), True),
        (_two_names, True),
        (_accumulating, True),
        (_view_without_gradient, True),
        (lambda self, x_j, e: x_j * F.kl_div(x_j, e.sigmoid(), reduction="batchmean"), False),
        (lambda self, x_j, e: torch.distributions.Normal(x_j, e.exp()).log_prob(e), False),
        (lambda self, x_j: x_j[:, np.array([0, 2])], False),
        (_forces, False),
        (_hook_on_a_step, False),
    ],
)
def test_unusual_ways_of_writing_a_message(message, is_fused):
    ours, stock = pair_of(layer_with(message))
    assert_near(*(with_gradients(layer, X, EDGES, ATTR) for layer in (ours, stock)))
    assert (ours.fallback_reason is None) == is_fused


def test_a_stored_tensor_has_the_gradient_of_the_output():
    def message(self, x_i, x_j):
        self.alpha = (x_i * x_j).sum(1, keepdim=True).sigmoid().squeeze(1)
        return self.alpha[:, None] * x_j

    def saliency(layer):
        out = layer(X.clone().requires_grad_(), EDGES)
        return torch.autograd.grad(out.square().sum(), layer.alpha)

    assert_near(*map(saliency, pair_of(layer_with(message))))


@pytest.mark.parametrize("how", ["eager", "inference", "compiled"])
def test_a_small_tensor_may_change_after_it_is_read(how):
    def message(self, x_j):
        scale = torch.ones(WIDTH, dtype=F64)
        out = x_j + scale
        out = out + self.shift
        scale += 1
        self.shift.data.mul_(0.5)
        return out * scale

    ours, stock = pair_of(layer_with(message, shift=nn.Parameter(X[0].clone())))
    with torch.inference_mode(how == "inference"):
        assert_near((compiled(ours) if how == "compiled" else ours)(X, EDGES), stock(X, EDGES))


@pytest.mark.parametrize(
    "wrap", [compiled, lambda f: functools.partial(checkpoint, f, use_reentrant=False)]
)
def test_a_custom_function_under_torchs_tools(wrap):
    scale = nn.Parameter(X[0].clone())
    ours, stock = pair_of(
        layer_with(lambda self, x_j: Reversal.apply(x_j * self.scale.exp()) * 2, scale=scale)
    )
    assert_near(with_gradients(wrap(ours), X, EDGES)[:2], with_gradients(stock, X, EDGES)[:2])


def test_a_call_holds_on_to_nothing():
    ours, _ = pair_of(layer_with(lambda self, x_j, e, index: softmax(x_j * e, index)))
    ours(X, EDGES, ATTR)
    gc.disable()
    try:
        ours(X, EDGES, e := ATTR.clone())
        watcher = weakref.ref(e)
        del e
        assert watcher() is None
    finally:
        gc.enable()


def test_differences_of_positions_keep_their_digits():
    ours, stock = pair_of(layer_with(lambda self, x_i, x_j, e: (x_j - x_i) * e))
    x, edges = (randn(500, 3) + 1e5), torch.randint(500, (2, 60_000))
    e = torch.rand(60_000, 1)
    torch.testing.assert_close(ours(x, edges, e), stock(x, edges, e), rtol=1e-4, atol=1e-3)


def test_autocast_reaches_a_product_within_another_function():
    pair = pair_of(
        layer_with(lambda self, x_j: torch.einsum("ei,ij->ej", x_j, x_j.new_ones(WIDTH, 3)))
    )
    with torch.autocast("cpu", torch.bfloat16):
        assert [layer(X.float(), EDGES).dtype for layer in pair] == [torch.bfloat16] * 2


@pytest.mark.filterwarnings("ignore:.*[sS]parse")
def test_a_sparse_matrix_and_a_message_that_takes_ptr():
    def message(self, x_i, x_j, index, ptr, size_i):
        return softmax(x_i * x_j, index, ptr, size_i) * x_j

    assert_fused(*pair_of(layer_with(message)), X, randn(NODES, NODES).relu().to_sparse_csr())
