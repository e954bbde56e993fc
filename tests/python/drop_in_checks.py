"""Comparing a layer with PyG's or DGL's on what is not ordinary input."""

import itertools

import torch
from torch.utils._pytree import tree_leaves

from helpers import assert_close


def assert_finite_where_stock_is(actual, expected, tolerance=1e-6):
    for got, wanted in zip(tree_leaves(actual), tree_leaves(expected), strict=True):
        finite = wanted.isfinite()
        assert got[finite].isfinite().all()
        if finite.any():
            error = (got[finite].double() - wanted[finite].double()).abs().max()
            assert error <= tolerance * max(wanted[finite].abs().max(), 1)


def _survives_a_change(layer, arguments, changed, learned):
    """The gradients after `changed` was edited in place; None if the backward pass refuses."""
    floats = {k: v for k, v in arguments.items() if torch.is_tensor(v) and v.is_floating_point()}
    leaves = {k: v.clone().requires_grad_(k in learned) for k, v in floats.items()}
    given = {key: leaf.clone() for key, leaf in leaves.items()}
    layer.requires_grad_("parameters" in learned)
    out = tree_leaves(layer(**arguments | given))[0]
    wanted = [t for t in (*leaves.values(), *layer.parameters()) if t.requires_grad]
    if not out.requires_grad:
        return None
    given[changed].detach().add_(1)
    try:
        return torch.autograd.grad(out.square().sum(), wanted, materialize_grads=True)
    except RuntimeError as error:
        if "inplace" not in str(error):
            raise
        return None


def assert_saves_no_more(ours, stock, arguments):
    """Whichever input the stock layer lets be changed before the backward pass, ours does too."""
    names = [k for k, v in arguments.items() if torch.is_tensor(v) and v.is_floating_point()]
    for changed, learned in itertools.product(names, [*names, "parameters", None]):
        learned = [*names, "parameters"] if learned is None else [learned]
        if (expected := _survives_a_change(stock, arguments, changed, learned)) is not None:
            actual = _survives_a_change(ours, arguments, changed, learned)
            assert actual is not None, f"{changed} is saved for the gradient of {learned}"
            assert_close(actual, expected, ulps=2**14, terms=1)


def _variations(tensor):
    """Shapes and types that a program might pass in place of `tensor`."""
    yield from (tensor.unsqueeze(dim) for dim in range(tensor.dim() + 1))
    yield from (tensor[:1], tensor[..., :1], tensor[..., 0], tensor.flatten(), tensor[:-1])
    yield from (torch.cat([tensor, tensor]), torch.stack([tensor, tensor], 1))
    yield from (tensor.to(t) for t in (torch.float32, torch.int64, torch.uint8, torch.bool))
    yield from ((tensor, tensor), [tensor, tensor], (tensor, None), None, 2.0)


def assert_accepts_as_much(ours, stock, arguments):
    """Each argument in turn takes other shapes and types. Where stock has a result, so has ours."""
    accepted = 0
    for name, tensor in arguments.items():
        for position, value in enumerate(_variations(tensor) if torch.is_tensor(tensor) else ()):
            try:
                expected = stock(**arguments | {name: value})
            except Exception:
                continue
            actual, accepted = ours(**arguments | {name: value}), accepted + 1
            message = f"{name}, variation {position}: {{}}".format
            options = {"rtol": 1e-4, "atol": 1e-4, "equal_nan": True, "msg": message}
            torch.testing.assert_close(actual, expected, **options)
    assert accepted
