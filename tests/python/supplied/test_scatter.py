"""`rowfold.scatter`, against a loop over the groups."""

import math

import pytest
import torch

from helpers import assert_two_derivatives, compiled, raises, randn, with_gradients
from rowfold import scatter as sc
from rowfold.scatter import _groups

GROUPS = 6
# Each function, what it does to a group, and what an empty one gets; None if it keeps the shape.
FUNCTIONS = {
    "sum": (sc.scatter_sum, torch.sum, 0),
    "mean": (sc.scatter_mean, torch.mean, 0),
    "mul": (sc.scatter_mul, torch.prod, 1),
    "min": (lambda *a, **k: sc.scatter_min(*a, **k)[0], torch.min, 0),
    "max": (lambda *a, **k: sc.scatter(*a, **k, reduce="max"), torch.max, 0),
    "std": (sc.scatter_std, lambda x: x.std() if len(x) > 1 else 0 * x.sum(), 0),
    "logsumexp": (sc.scatter_logsumexp, lambda x: x.logsumexp(0), -math.inf),
    "softmax": (sc.scatter_softmax, lambda x: x.softmax(0), None),
    "log_softmax": (sc.scatter_log_softmax, lambda x: x.log_softmax(0), None),
}


def ids(*shape):
    return torch.randint(GROUPS - 1, shape, generator=torch.Generator().manual_seed(0))


SHAPES = {
    "flat": ((14,), ids(14), 0),
    "rows": ((14, 5), ids(14), 0),
    "middle": ((2, 14, 5), ids(14).int(), -2),
    "expanded": ((14, 5), ids(14, 1).expand(14, 5), 0),
    "leading": ((2, 14, 3), ids(2, 14), 1),
    "each": ((14, 3), ids(14, 3), 0),
}


@pytest.fixture(params=[0, 2**40], ids=["kernel", "torch"])
def sums(request, monkeypatch):
    monkeypatch.setattr(_groups, "_LEAST_ELEMENTS", request.param)
    monkeypatch.setattr(_groups, "_LEAST_WIDTH", 0)


def looped(name, src, index, dim):
    _, function, empty = FUNCTIONS[name]
    lines, indices = (t.movedim(dim, -1) for t in (src, sc.broadcast(index, src, dim)))
    results = []
    for x, groups in zip(lines.reshape(-1, 14), indices.reshape(-1, 14), strict=True):
        out = x.new_zeros(14) if empty is None else x.new_full((GROUPS,), empty)
        for group in groups.unique():
            out[groups == group if empty is None else group] = function(x[groups == group])
        results.append(out)
    return torch.stack(results).view(*lines.shape[:-1], -1).movedim(-1, dim)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_values_and_gradients(name, shape, sums):
    shape, index, dim = SHAPES[shape]
    src = randn(*shape, dtype=torch.float64)
    ours = with_gradients(lambda x: FUNCTIONS[name][0](x, index, dim, dim_size=GROUPS), src)
    torch.testing.assert_close(ours, with_gradients(lambda x: looped(name, x, index, dim), src))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_second_derivatives_and_compiling(name):
    def function(x, index):
        return FUNCTIONS[name][0](x, index, 0, dim_size=3)

    index, fast = torch.arange(9) % 3, compiled(function, dynamic=True)
    assert_two_derivatives(lambda x: function(x, index), randn(9, 2).double().requires_grad_())
    for rows in (9, 7):
        arguments = randn(rows, 5), index[:rows].clone()
        expected = with_gradients(function, *arguments)
        torch.testing.assert_close(with_gradients(fast, *arguments), expected)


@pytest.mark.parametrize("name", ["sum", "mean", "min", "max", "softmax"])
def test_rows_run_on_a_kernel(name):
    out = FUNCTIONS[name][0](randn(4096, 1024).requires_grad_(), ids(4096), 0)
    step = out.grad_fn
    while "rowfold" not in step.name():
        assert step.name().startswith(("Clone", "View", "Reshape"))
        step = step.next_functions[0][0]


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64])
def test_places_of_extrema(dtype):
    out, place = sc.scatter_max(torch.tensor([-3, -1], dtype=dtype), torch.tensor([0, 2]))
    assert (out.tolist(), place.tolist()) == ([-3, 0, -1], [0, 2, 1])
    src, index = (
        torch.tensor([[4, 1], [2, 9], [4, 1], [2, 0]], dtype=dtype),
        torch.tensor([1, 0] * 2),
    )
    assert sc.scatter_min(src, index, 0, dim_size=3)[1].tolist() == [[1, 3], [0, 0], [4, 4]]
    assert sc.scatter_max(src[:0], index[:0], 0, dim_size=1)[1].tolist() == [[0, 0]]


@pytest.mark.parametrize("index", [[0, 0, 1, 1], [[0, 0, 1, 1], [0, 0, 1, 1]]])
def test_infinities_and_nan(index):
    index = torch.tensor(index)
    src = torch.tensor([-math.inf, -math.inf, 0, 0]).expand(index.shape).clone().requires_grad_()
    out = sc.scatter_logsumexp(src, index, dim_size=3)
    assert out.view(-1, 3)[0].tolist() == pytest.approx([-math.inf, math.log(2), -math.inf])
    out.backward(torch.ones_like(out))
    assert src.grad.view(-1, 4)[0].tolist() == [0, 0, 0.5, 0.5]
    odd = torch.tensor([-math.inf, -math.inf, 1, math.nan]).expand(index.shape)
    best, place = (x.view(-1, 2)[0].tolist() for x in sc.scatter_max(odd, index))
    assert (best[0], math.isnan(best[1]), place) == (-math.inf, True, [0, 3])


def test_a_zero_in_a_product():
    src = torch.tensor([0.0, 3], requires_grad=True)
    out = sc.scatter_mul(src, torch.tensor([0, 0]))
    out.backward()
    assert (out.tolist(), src.grad.tolist()) == ([0], [3, 0])


def test_integers_and_half_types():
    assert sc.scatter_mean(torch.tensor([-1, -2, 7]), torch.tensor([0, 0, 1])).tolist() == [-2, 7]
    ones, zeros = torch.ones(4096, 2, dtype=torch.bfloat16), torch.zeros(4096, 2, dtype=torch.int64)
    for index in (zeros, zeros[:, 0]):
        assert sc.scatter_sum(ones, index, 0).tolist() == [[4096, 4096]]


@pytest.mark.parametrize(
    ("reduce", "expected"),
    [("sum", [6, 2]), ("mul", [6, 2]), ("mean", [3, 2]), ("min", [1, 2]), ("max", [3, 2])],
)
def test_what_out_holds_takes_part(reduce, expected):
    src, out = torch.tensor([1.0, 3], requires_grad=True), torch.tensor([2.0, 2])
    assert sc.scatter(src, torch.tensor([0, 0]), out=out, reduce=reduce) is out
    assert out.tolist() == expected
    out.sum().backward()
    assert src.grad.any()


def test_segments(sums):
    src, indptr = randn(9, 4), torch.tensor([1, 4, 4, 8])
    index = torch.tensor([0, 0, 0, 2, 2, 2, 2])
    for reduce in ("sum", "mean", "min", "max"):
        expected = sc.scatter(src[1:8], index, 0, reduce=reduce)
        torch.testing.assert_close(sc.segment_csr(src, indptr, reduce=reduce), expected)
        torch.testing.assert_close(sc.segment_coo(src[1:8], index, reduce=reduce), expected)
        both = sc.segment_csr(src.expand(2, 9, 4), indptr.expand(2, 4).clone(), reduce=reduce)
        torch.testing.assert_close(both, expected.expand(2, 3, 4))
    assert sc.segment_max_csr(torch.tensor([9, 1, 5, 2]), torch.tensor([1, 1, 4]))[1].tolist() == [
        4,
        2,
    ]
    assert torch.equal(sc.gather_csr(src[:3], indptr - 1), src[index])
    assert torch.equal(sc.gather_coo(src[None], index[None]), src[index][None])
    torch.testing.assert_close(compiled(sc.segment_csr)(src, indptr), sc.segment_csr(src, indptr))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (
            lambda x: sc.scatter_max(x, torch.tensor([0, 5]), 0, None, 2),
            IndexError,
            "index must be",
        ),
        (lambda x: sc.scatter(x, torch.tensor([0, 5]), 0, None, 2), RuntimeError, "out of bounds"),
        (lambda x: sc.scatter(x, torch.tensor([0, 0, 0]), 0), ValueError, "index must fit src"),
        (lambda x: sc.scatter(x, x[:, 0], 0), TypeError, "index must be int32 or int64"),
        (lambda x: sc.scatter(x, ids(2), 2), IndexError, "dim must be from -2 to 1"),
        (lambda x: sc.scatter(x, ids(2), reduce="any"), ValueError, "reduce must be"),
        (lambda x: sc.segment_csr(x, torch.tensor([0, 2, 1])), ValueError, "must be sorted"),
        (lambda x: sc.segment_csr(x, torch.tensor([0, 3])), IndexError, "from 0 to 2"),
    ],
)
def test_bad_input(call, error, message):
    with raises(error, message):
        call(randn(2, 2))
