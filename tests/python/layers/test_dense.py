"""The layers' pooled dense steps, which only large inputs take."""

import pytest
import torch

from graph_cases import SMALL, power_law
from helpers import assert_close, randn, with_gradients
from layer_checks import layer_pair
from rowfold import _core
from rowfold._torch import dense, products

CASE = power_law(50, 30)


@pytest.fixture(autouse=True)
def buffers(monkeypatch):
    """Makes every input count as large, and lists the buffers that are taken."""
    taken, empty = [], dense._empty
    monkeypatch.setattr(dense, "_LEAST_BYTES", 0)
    monkeypatch.setattr("rowfold.nn._linear._SMALL_ELEMENTS", 0)
    monkeypatch.setattr(dense, "_empty", lambda *args: taken.append(args) or empty(*args))
    return taken


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("GCNConv", {}),
        ("SAGEConv", {"project": True}),
        ("GATConv", {"heads": 2, "residual": True}),
        ("GATv2Conv", {"heads": 2}),
        ("GATv2Conv", {"share_weights": True, "bias": False}),
        ("TransformerConv", {"heads": 2}),
        ("TransformerConv", {"root_weight": False}),
    ],
)
@pytest.mark.parametrize("out_channels", [3, 9])
def test_layers_match_pyg(buffers, name, options, out_channels):
    ours, stock = layer_pair(name, 5, out_channels, **options)
    x = randn(CASE.num_src, 5, dtype=torch.float64)
    assert_close(*(with_gradients(each, x, CASE.edge_index) for each in (ours, stock)), terms=1)
    assert ours.fallback_reason is None
    assert buffers
    ours(x, CASE.edge_index).relu_().sum().backward()


def test_first_and_second_derivatives(buffers):
    def function(x, w1, b1, w2, unused):
        a, b, _ = dense.project(x, [(w1, b1), (w2, None), (unused, None)])
        return dense.add(dense.add(a, b), b1) ** 2

    shapes = [(SMALL.num_src, 3), (2, 3), (2,), (2, 3), (4, 3)]
    args = [randn(*s, dtype=torch.float64, seed=i).requires_grad_() for i, s in enumerate(shapes)]
    assert torch.autograd.gradcheck(function, args)
    assert torch.autograd.gradgradcheck(function, args)
    assert buffers


@pytest.mark.parametrize("used", [(0,), (1,), (0, 1)])
def test_derivatives_of_a_prefix(buffers, used):
    def function(x):
        both = dense.with_prefix(x, 2)
        return sum(both[i].sin().sum(0) for i in used)

    x = randn(5, 3, dtype=torch.float64).requires_grad_()
    assert [part.tolist() for part in dense.with_prefix(x, 2)] == [x.tolist(), x[:2].tolist()]
    assert torch.autograd.gradcheck(function, x)
    assert torch.autograd.gradgradcheck(function, x)
    assert bool(buffers) == (len(used) == 2)


@pytest.mark.parametrize("layout", [lambda t: t, lambda t: t.T.contiguous().T, lambda t: t[:, 1:]])
def test_float32_products_have_a_kernel(fast_backend, monkeypatch, layout):
    monkeypatch.setattr(products, "beats_torch", lambda columns: True)
    calls = []
    for name in ("multiply", "multiply_transposed"):
        kernel = getattr(_core, name)
        monkeypatch.setattr(_core, name, lambda *args, f=kernel: calls.append(f) or f(*args))

    def results(dtype):
        x = layout(randn(70, 21).to(dtype)).requires_grad_()
        shapes = [(33, x.shape[1]), (33,), (5, x.shape[1])]
        w1, b1, w2 = (randn(*s, seed=1).to(dtype).requires_grad_() for s in shapes)
        a, b = dense.project(x, [(w1, b1), (w2, None)])
        return a, b, *torch.autograd.grad(a.square().mean() + b.sin().sum(), [x, w1, b1, w2])

    for got, expected in zip(results(torch.float32), results(torch.float64), strict=True):
        torch.testing.assert_close(got, expected.float())
    assert len(calls) == (6 if layout(randn(2, 3)).stride(1) == 1 else 2)


@pytest.mark.parametrize(
    ("is_amd", "backend", "columns", "expected"),
    [
        (True, "avx512", 512, True),
        (True, "avx2", 8, True),
        (True, "avx2", 64, False),
        (False, "avx512", 8, False),
        (False, "neon", 64, False),
    ],
)
def test_the_kernel_is_chosen_only_where_it_is_ahead(
    monkeypatch, is_amd, backend, columns, expected
):
    monkeypatch.setattr(products.runtime, "is_amd", lambda: is_amd)
    monkeypatch.setattr(products.runtime, "get_backend", lambda: backend)
    assert products.beats_torch(columns) == expected


def test_autocast_and_mixed_dtypes_are_left_to_torch(buffers):
    x, weight = randn(4, 3), randn(2, 3)
    with torch.autocast("cpu", torch.bfloat16):
        assert dense.project(x, [(weight, None)])[0].dtype == torch.bfloat16
    assert dense.add(x, x.double()).dtype == torch.float64
    assert not buffers
