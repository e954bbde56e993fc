"""Seeded inputs, comparisons and switches that the tests share."""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from rowfold._native.switches import using_backend
from rowfold._native.switches import using_threads as using_threads

ROOT = Path(__file__).resolve().parents[2]
DATA = ROOT / "tests" / "python" / "data"
GRAPHS = ROOT.parent / "shared" / "data" / "graphs"
needs_graphs = pytest.mark.skipif(
    not GRAPHS.is_dir(), reason="the real graphs are not beside this checkout"
)
slow = pytest.mark.skipif(
    not os.environ.get("ROWFOLD_SLOW_TESTS"), reason="takes minutes: set ROWFOLD_SLOW_TESTS=1"
)

FLOATS = [torch.float32, torch.float64, torch.bfloat16, torch.float16]
REDUCTIONS = ["sum", "mean", "min", "max"]
every_dtype = pytest.mark.parametrize("dtype", FLOATS, ids=lambda dtype: str(dtype)[6:])
every_half = pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=["bf16", "f16"])
every_reduction = pytest.mark.parametrize("reduce", REDUCTIONS)


TORCH_LAYOUTS = {
    "row gaps": lambda a: a.repeat_interleave(2, 0)[::2],
    "element gaps": lambda a: a.repeat_interleave(2, -1)[..., ::2],
    "transposed": lambda a: a.transpose(0, -1).contiguous().transpose(0, -1),
    "one row repeated": lambda a: a[:1].expand_as(a),
    "one value repeated": lambda a: a.flatten()[0].expand_as(a),
    "lazily negated": lambda a: torch.complex(a, a).conj().imag,
}


def unaligned(a):
    return np.frombuffer(b"\0" + a.tobytes(), a.dtype, offset=1).reshape(a.shape)


NUMPY_LAYOUTS = {
    "plain": lambda a: a,
    "backwards": lambda a: a[::-1].copy()[::-1],
    "backwards rows": lambda a: a[..., ::-1].copy()[..., ::-1],
    "fortran": np.asfortranarray,
    "byte-swapped": lambda a: a.astype(a.dtype.newbyteorder()),
    "unaligned and read-only": unaligned,
}


def raises(error, message):
    return pytest.raises(error, match=re.escape(message))


def randn(*shape, dtype=torch.float32, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(shape, generator=generator, dtype=torch.float64).to(dtype)


def integers(*shape, dtype=torch.float32, seed=0):
    """Values from -3 to 3: they tie often, and their sums are exact in any order."""
    return torch.randint(-3, 4, shape, generator=torch.Generator().manual_seed(seed)).to(dtype)


def assert_equal(actual, expected):
    """The same shapes, dtypes and values, with NaN equal to NaN. Takes nested lists too."""
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)


def assert_close(actual, expected, ulps=64, terms=0, note=""):
    """Equal but for one rounding of the result and `ulps` in the accumulator.

    A sum's error follows its terms and not its result, so `ulps` are those of the largest element,
    or of `terms` where all of a result may cancel. `note` goes in a failure's message.
    """
    pairs = zip(tree_leaves(actual), tree_leaves(expected), strict=True)
    for position, (got, wanted) in enumerate(pairs):
        if wanted is None or not wanted.is_floating_point():
            assert_equal(got, wanted)
            continue
        accumulator = torch.finfo(torch.promote_types(wanted.dtype, torch.float32))
        result = torch.finfo(wanted.dtype)
        largest = wanted.detach().nan_to_num(0, 0, 0).abs().max().item() if wanted.numel() else 0
        atol = ulps * accumulator.eps * max(largest, terms) + result.eps * result.smallest_normal
        message = f"{note} result {position}: {{}}".format
        torch.testing.assert_close(
            got, wanted, rtol=result.eps, atol=atol, equal_nan=True, msg=message
        )


def with_gradients(function, *args, cotangent=randn, **kwargs):
    """`[output, *gradients]`, for each float tensor in `args` and then each parameter."""

    def is_float(arg):
        return isinstance(arg, torch.Tensor) and arg.is_floating_point() and not is_sparse(arg)

    def is_sparse(arg):
        return arg.layout != torch.strided

    args = tree_map(lambda arg: arg.detach().requires_grad_() if is_float(arg) else arg, args)
    out = function(*args, **kwargs)
    inputs = [arg for arg in tree_leaves(args) if is_float(arg)]
    if isinstance(function, torch.nn.Module):
        inputs += function.parameters()
    outputs = [leaf for leaf in tree_leaves(out) if is_float(leaf)]
    grads = [
        cotangent(*o.shape, dtype=o.dtype, seed=99 + i).to(o.device) for i, o in enumerate(outputs)
    ]
    return [out, *torch.autograd.grad(outputs, inputs, grads, materialize_grads=True)]


def assert_matches_reference(function, *args, exact=False):
    """The back end in use gives the reference's output and gradients. `exact` suits `integers`."""
    cotangent = integers if exact else randn
    actual = with_gradients(function, *args, cotangent=cotangent)
    with using_backend("reference"):
        expected = with_gradients(function, *args, cotangent=cotangent)
    (assert_equal if exact else assert_close)(actual, expected)


def assert_two_derivatives(function, *inputs):
    assert gradcheck(function, inputs)
    assert gradgradcheck(function, inputs, fast_mode=True)


def compiled(function, backend="aot_eager", **options):
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, backend=backend, **options)


def saved_sizes(function):
    """The number of elements in each tensor that `function` saves for its backward pass."""
    sizes = []
    with torch.autograd.graph.saved_tensors_hooks(
        lambda t: sizes.append(t.numel()), lambda _: None
    ):
        function()
    return sizes


class KernelCalls(TorchDispatchMode):
    """While active, `calls` gets the name and feature shape of each rowfold operator that runs."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        features = [
            a for a in tree_leaves(args) if isinstance(a, torch.Tensor) and a.is_floating_point()
        ]
        if operator.namespace == "rowfold" and features:
            self.calls.append((operator.overloadpacket.__name__, tuple(features[0].shape)))
        return operator(*args, **(kwargs or {}))


def run_python(code, env=None):
    """Runs `code` in a fresh interpreter, which must succeed, and returns what it printed."""
    command = [sys.executable, "-c", textwrap.dedent(code)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, env=env)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()
