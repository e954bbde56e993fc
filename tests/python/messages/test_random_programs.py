"""Seeded random messages against torch in float64: values, gradients and second derivatives."""

import pytest
import torch
import torch.nn.functional as F

import rowfold as rf
from helpers import KernelCalls, assert_close, assert_equal, using_backend, with_gradients
from random_messages import case


@pytest.mark.parametrize("seed", range(150))
def test_values_and_gradients(seed):
    ours, theirs, inputs = case(seed)
    expected = with_gradients(theirs, *inputs)
    for name in rf.available_backends():
        with using_backend(name):
            assert_close(with_gradients(ours, *inputs), expected, ulps=2**16, terms=1, note=name)
    with KernelCalls() as kernels:
        ours(*inputs)
    assert kernels.calls


@pytest.mark.parametrize("seed", range(150, 190))
def test_float32_on_each_instruction_set(seed, fast_backend):
    ours, theirs, inputs = case(seed)
    inputs = [x.float() for x in inputs]
    expected = with_gradients(theirs, *(x.double() for x in inputs), cotangent=_ones)
    actual = with_gradients(ours, *inputs, cotangent=_ones)
    assert_close(actual, [x.float() for x in expected], ulps=512, terms=10)


def _ones(*shape, dtype, seed):
    return torch.ones(shape, dtype=dtype)


@pytest.mark.parametrize("seed", range(200, 230))
def test_second_derivatives(seed):
    def penalty(function):
        def penalized(*inputs):
            out = function(*inputs).sin().sum()
            grads = torch.autograd.grad(out, inputs, create_graph=True, allow_unused=True)
            return out + sum(grad.square().sum() for grad in grads if grad is not None)

        return penalized

    ours, theirs, inputs = case(seed)
    actual, expected = (with_gradients(penalty(f), *inputs) for f in (ours, theirs))
    assert_close(actual, expected, ulps=2**20, terms=1)


@pytest.mark.parametrize("seed", range(300, 320))
def test_large_graphs_have_the_same_bits_on_any_number_of_threads(seed):
    ours, theirs, inputs = case(seed, large=True)
    before, sweeps = torch.get_num_threads(), []

    class Repeating(KernelCalls):
        """Torch's own steps at the nodes need not be reproducible, so each sweep is run again."""

        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            for threads in (1, 2, 5) if "rowfold.sweep" in str(operator) else ():
                torch.set_num_threads(threads)
                sweeps.append(operator(*args))
            return operator(*args, **(kwargs or {}))

    try:
        with Repeating():
            actual = with_gradients(ours, *inputs)
    finally:
        torch.set_num_threads(before)
    assert_close(actual, with_gradients(theirs, *inputs), ulps=2**18, terms=1)
    assert sweeps
    assert_equal(sweeps[1::3] + sweeps[2::3], sweeps[::3] * 2)


SPECIAL = [0.0, -0.0, 1e-42, 1e-30, 0.49, 0.51, 1, 30, 87, 88.5, 100, 1e30, float("inf")]


@pytest.mark.parametrize(
    "function",
    [
        *(torch.exp, torch.expm1, torch.log, torch.log1p, torch.tanh, torch.erf, torch.sigmoid),
        *(torch.sqrt, torch.relu, F.softplus, lambda a: a**1.3, lambda a: a**7),
    ],
)
def test_each_function_over_its_whole_range(function, fast_backend):
    sizes = torch.cat([torch.tensor([*SPECIAL, float("nan")]), torch.logspace(-8, 1.9, 2000)])
    e = torch.stack([sizes, -sizes], 1)
    graph = rf.Graph(torch.zeros(2, len(e), dtype=torch.int64))
    actual = rf.propagate(graph, lambda e: function(e), None, e=e)
    expected = function(e.double()).float()
    # A power's relative error grows with the logarithm of the result.
    tolerance = 2e-5 if function.__name__ == "<lambda>" else 6e-7
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=1e-37, equal_nan=True)
