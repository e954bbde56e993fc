"""`RowwiseAdagrad` and `LazyAdam`, against their formulas."""

import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import rowfold as rf
from helpers import raises, randn
from rowfold.embedding import LazyAdam, RowwiseAdagrad

IDS = torch.tensor([[1, 1, 4], [0, 4, 5], [1, 2, 2]])
MASK = torch.tensor([[1.0], [1.0], [0.0]])  # So some rows are read, and get a gradient of zero.
both = pytest.mark.parametrize("cls", [RowwiseAdagrad, LazyAdam])


def by_formula(cls, weight, grad, state, step):
    weight, grad = (x.view((*x.shape, 1)[0], -1) for x in (weight, grad))
    for row in grad.any(1).nonzero().flatten().tolist():
        mean, square = state.get(row, (0, 0))
        if cls is RowwiseAdagrad:
            whole = grad[row] + 0.2 * weight[row]
            square = square + whole.square().mean()
            direction = whole / (square.sqrt() + 0.01)
        else:
            mean, square = 0.9 * mean + 0.1 * grad[row], 0.999 * square + 0.001 * grad[row] ** 2
            root = (square / (1 - 0.999**step)).sqrt()
            direction = mean / (1 - 0.9**step) / (root + 0.01) + 0.2 * weight[row]
        weight[row] -= 0.1 * direction
        state[row] = mean, square


def new_model(**options):
    torch.manual_seed(0)
    return nn.Sequential(nn.Embedding(7000, 5, **options), nn.Linear(5, 2)).double()


def backward(model, ids):
    model.zero_grad()
    (model(ids).sin() * MASK.to(ids.device)).sum().backward()


@both
@pytest.mark.parametrize("kind", ["rows", "dense", "sparse"])
def test_any_gradient_gives_the_formulas_result(device, cls, kind):
    ours, theirs = new_model(sparse=kind == "sparse").to(device), new_model()
    if kind == "rows":
        rf.accelerate(ours)
    optimizer, states = cls(ours.parameters(), lr=0.1, eps=0.01, weight_decay=0.2), [{}, {}, {}]
    for step, ids in enumerate(IDS, 1):
        backward(ours, ids.to(device))
        optimizer.step()
        backward(theirs, ids)
        for weight, state in zip(theirs.parameters(), states, strict=True):
            by_formula(cls, weight.data, weight.grad, state, step)
    assert_close(ours.state_dict(), theirs.state_dict(), check_device=False)
    assert kind != "rows" or ours[0].weight.grad.rows.dense is None


@both
@pytest.mark.parametrize("shape", [(), (3,), (3, 2, 4)])
def test_a_parameter_of_any_shape_and_strides(cls, shape):
    start, grad = (randn(24, dtype=torch.float64)[: torch.Size(shape).numel()] for _ in "ab")
    weight = nn.Parameter(start.clone().view(shape[::-1]).permute([*range(len(shape))][::-1]))
    expected, weight.grad = weight.detach().contiguous().clone(), grad.view(shape)
    cls([weight], lr=0.1, eps=0.01, weight_decay=0.2).step()
    by_formula(cls, expected, weight.grad, {}, 1)
    assert_close(weight.detach(), expected)


@both
def test_resuming_a_half_type_is_exact(cls):
    def run(model, optimizer, batches):
        for ids in batches:
            backward(model, ids)
            optimizer.step()

    model = rf.accelerate(new_model().bfloat16())
    run(model, optimizer := cls(model.parameters(), lr=0.1), IDS[:1])
    resumed = copy.deepcopy(model)
    again = cls(resumed.parameters())
    again.load_state_dict(optimizer.state_dict())
    run(model, optimizer, IDS[1:])
    run(resumed, again, IDS[1:])
    assert_close(again.state_dict()["state"], optimizer.state_dict()["state"], rtol=0, atol=0)
    assert_close(resumed.state_dict(), model.state_dict(), rtol=0, atol=0)


@both
def test_bad_input_changes_nothing(cls):
    good, bad = nn.Parameter(torch.ones(2, 2)), nn.Parameter(torch.ones(2, dtype=torch.complex64))
    with raises(ValueError, "lr must be at least 0"):
        cls([good], lr=-1)
    (good.sum() + bad.abs().sum()).backward()
    with raises(TypeError, "complex64"):
        cls([good, bad]).step()
    assert good.eq(1).all()
