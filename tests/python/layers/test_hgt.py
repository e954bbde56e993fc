"""HGTConv on the kernel for dot-product attention."""

import copy
import pickle

import pytest
import torch
import torch_geometric.nn as pyg

import rowfold as rf
from helpers import KernelCalls, assert_close, compiled, randn, with_gradients

COUNTS = {"a": 11, "b": 7, "unread": 3}
KINDS = [("a", "x", "b"), ("b", "y", "a"), ("a", "z", "a"), ("unread", "w", "b")]
X = {name: randn(n, 6 + 2 * (name == "a"), dtype=torch.float64) for name, n in COUNTS.items()}
EDGES = {
    kind: torch.stack([torch.arange(count) * 3 % COUNTS[kind[0]], torch.arange(count) % 5])
    for kind, count in zip(KINDS, (30, 9, 17, 0), strict=True)
}


def pair():
    widths = {name: x.shape[1] for name, x in X.items()}
    stock = pyg.HGTConv(widths, 8, (list(COUNTS), KINDS), heads=2).double()
    for prior in stock.p_rel.values():
        torch.nn.init.normal_(prior)
    return rf.accelerate(copy.deepcopy(stock)), stock


def assert_same(ours, stock, edges):
    results = (with_gradients(layer, X, edges) for layer in (ours, stock))
    assert_close(*results, ulps=1024, terms=1)


@pytest.mark.parametrize(
    ("kinds", "is_fused"), [(KINDS, True), (KINDS[1:3], True), (KINDS[::-1], False)]
)
def test_it_matches_pyg(kinds, is_fused):
    (ours, stock), edges = pair(), {kind: EDGES[kind] for kind in kinds}
    assert_same(ours, stock, edges)
    with KernelCalls() as kernels:
        ours(X, edges)
    assert ours.fallback_reason is None
    assert (
        [name for name, _ in kernels.calls][-2:] == ["grouped_product", "attention"]
    ) == is_fused


def test_a_hook_on_a_typed_map_is_called():
    ours, stock = pair()
    for layer in (ours, stock):
        layer.k_rel.register_forward_hook(lambda module, args, out: out * 2)
    assert_same(ours, stock, EDGES)


def test_it_compiles_and_pickles():
    ours, stock = pair()
    assert_close(compiled(ours)(X, EDGES), stock(X, EDGES), ulps=1024)
    assert_same(pickle.loads(pickle.dumps(ours)), stock, EDGES)
