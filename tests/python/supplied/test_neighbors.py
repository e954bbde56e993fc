"""Searches among points, against brute force."""

import numpy as np
import pytest
import torch

import rowfold as rf
from helpers import compiled, raises, randn, using_backend
from rowfold import _core
from rowfold._native import runtime


def squared_distances(x, y, batch_x, batch_y):
    found = (y.double()[:, None] - x.double()[None]).square().sum(-1)
    return found.masked_fill(batch_y[:, None] != batch_x[None], torch.inf)


def brute_force(distances, most, r=torch.inf):
    """Each query's neighbours: the nearest first, and of equals the lowest."""
    values, order = distances.sort(dim=1, stable=True)
    return [[q, i] for q, row in enumerate(order) for i in row[values[q] < r * r][:most].tolist()]


def clouds(sizes, dims, dtype, seed):
    """On a grid, so that every distance is exact, and many are equal."""
    batch = torch.repeat_interleave(torch.tensor(sizes))
    return (randn(len(batch), dims, seed=seed) * 4).round().to(dtype), batch


@pytest.mark.parametrize("dims", [1, 3, 8, 9, 40])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_searches_are_exact(backend, dims, dtype):
    x, batch_x = clouds([300, 0, 1, 17, 0, 90], dims, dtype, 0)
    y, batch_y = clouds([20, 3, 2, 0, 0, 11, 4], dims, dtype, 1)
    across = squared_distances(x, y, batch_x, batch_y)
    within = squared_distances(x, x, batch_x, batch_x).fill_diagonal_(torch.inf)
    r = round(4 * dims**0.5)
    for most in (0, 1, 7, 64, 65, 1000):
        assert rf.knn(x, y, most, batch_x, batch_y).T.tolist() == brute_force(across, most)
        found = rf.radius(x, y, r, batch_x, batch_y, most)
        assert sorted(found.T.tolist()) == sorted(brute_force(across, most, r))
    for most in (5, 70):
        assert rf.knn_graph(x, most, batch_x).flip(0).T.tolist() == brute_force(within, most)
        found = rf.radius_graph(x, r, batch_x, False, most, "target_to_source")
        assert sorted(found.T.tolist()) == sorted(brute_force(within, most, r))


@pytest.mark.parametrize("dims", [3, 32])
@pytest.mark.parametrize(("shift", "scale"), [(2**20, 1), (0, 2.0**80), (0, 2.0**-90)])
def test_far_from_the_origin_and_at_any_scale(dims, shift, scale):
    x, _ = clouds([200], dims, torch.float32, 0)
    assert torch.equal(rf.knn_graph(x * scale + shift, 6), rf.knn_graph(x, 6))
    assert torch.equal(rf.fps(x * scale + shift, None, 0.3, False), rf.fps(x, None, 0.3, False))


def test_cosine():
    x = torch.tensor([[0.0, 0], [100, 1], [1, 3], [-1, 0]])
    assert rf.knn(x, torch.tensor([[1e-3, 0]]), 4, cosine=True)[1].tolist() == [1, 2, 0, 3]


def test_a_cap_is_kept_and_takes_the_nearest(backend):
    assert rf.radius_graph(torch.arange(4.0), 9, max_num_neighbors=1).shape == (2, 4)
    x = torch.tensor([5, -4, 3, -2, 1, -0.5])
    assert set(rf.radius(x, torch.zeros(1), 9, max_num_neighbors=2)[1].tolist()) == {4, 5}


def test_equal_points_get_no_loop(backend):
    assert rf.knn_graph(torch.ones(4, 3), 1).tolist() == [[1, 0, 0, 0], [0, 1, 2, 3]]
    assert rf.knn_graph(torch.eye(2), 1, loop=True).tolist() == [[0, 1], [0, 1]]


@pytest.mark.parametrize("dims", [1, 3, 20])
def test_farthest_points(backend, dims):
    x, batch = clouds([150, 0, 1, 33], dims, torch.float32, 0)
    distances, expected = squared_distances(x, x, batch, batch), []
    for first, last in ((0, 150), (150, 151), (151, 184)):
        chosen = [first]
        while len(chosen) < (last - first) * 0.7:
            nearest = distances[chosen].amin(0).index_fill(0, torch.tensor(chosen), -1)
            chosen.append(first + int(nearest[first:last].argmax()))
        expected += chosen
    assert rf.fps(x, batch, 0.7, random_start=False).tolist() == expected


def test_the_count_and_the_start_of_fps():
    assert len(rf.fps(randn(13, 3), ratio=7 / 13)) == 7
    batch = torch.arange(20) // 10 * 2
    assert batch[rf.fps(randn(20, 3), batch, torch.tensor([0.3, 1, 0.1]))].tolist() == [0, 0, 0, 2]
    assert rf.fps(torch.tensor([0.0, 0, 5]), ratio=1, random_start=False).tolist() == [0, 2, 1]

    def start(seed):
        torch.manual_seed(seed)
        return int(rf.fps(randn(5, 2), ratio=0.1))

    assert [start(seed) for seed in range(40)] == [start(seed) for seed in range(40)]
    assert {start(seed) for seed in range(40)} == set(range(5))


def test_any_kind_of_array():
    x, batch = clouds([40, 9], 3, torch.float32, 0)
    expected = rf.knn_graph(x, 3, batch)
    for same in (x.half(), x.bfloat16(), x.long(), x.T.contiguous().T, x.clone().requires_grad_()):
        assert torch.equal(rf.knn_graph(same, 3, batch.int() * 10**8), expected)
    found = rf.knn_graph(x.numpy(), 3, batch.numpy())
    assert isinstance(found, np.ndarray)
    assert found.tolist() == expected.tolist()
    assert len(rf.fps(x.numpy(), batch.numpy())) == 25
    assert rf.knn_graph(x[:0], 3, batch[:0]).shape == rf.radius(x[:0], x, 1).shape == (2, 0)
    assert rf.fps(x[:0]).shape == (0,)


def test_compiled_with_changing_sizes():
    def search(x):
        return rf.radius(x, x[rf.fps(x, random_start=False)], 1.5), rf.knn_graph(x, 2)

    fast = compiled(search, dynamic=True)
    for x in (randn(30, 3), randn(41, 3)):
        assert all(map(torch.equal, fast(x), search(x)))


def test_a_result_that_cannot_fit_is_refused(monkeypatch):
    monkeypatch.setattr(runtime, "available_bytes", lambda: 10**6)
    x = randn(3000, 3)
    for search in (lambda: rf.knn_graph(x, 2000), lambda: rf.radius(x, x, 9, None, None, 10**9)):
        with raises(MemoryError, "Ask for fewer neighbours"):
            search()
    assert rf.radius_graph(x, 0.1, max_num_neighbors=10**12).shape[1] > 0


X, BATCH = torch.tensor([[0.0], [1], [2]]), torch.tensor([0, 1, 1])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: rf.knn_graph(X, 1, BATCH.flip(0)), ValueError, "sorted, got 0 after 1 in row 2"),
        (lambda: rf.fps(X, BATCH[:2]), ValueError, "batch must have shape [3]"),
        (lambda: rf.fps(X, BATCH - 1), IndexError, "batch must be at least 0"),
        (lambda: rf.knn(X, X / X, 1), ValueError, "got nan in row 0"),
        (lambda: rf.fps(1 / (X - 1)), ValueError, "got inf in row 1"),
        (lambda: rf.knn(X, X, 1, BATCH), ValueError, "must be given together"),
        (lambda: rf.knn(X, X.T, 1), ValueError, "number of coordinates, got 1 and 3"),
        (lambda: rf.knn_graph(X, -1), ValueError, "k must be at least 0"),
        (lambda: rf.radius_graph(X, -1), ValueError, "r must be at least 0"),
        (lambda: rf.radius_graph(X, 1, flow="up"), ValueError, "flow must be"),
        (lambda: rf.fps(X, ratio=1.5), ValueError, "ratio must be"),
        (lambda: rf.knn(X, X.numpy(), 1), TypeError, "y must be a torch tensor"),
    ],
)
def test_bad_input(call, error, message):
    with raises(error, message):
        call()


@pytest.mark.parametrize(("dims", "dtype"), [(3, torch.float32), (9, torch.float64)])
def test_a_gpu_finds_the_same(gpu, dims, dtype, monkeypatch):
    x, batch_x = clouds([150, 0, 1, 17, 0, 600], dims, dtype, 0)
    y, batch_y = clouds([9, 3, 2, 0, 0, 5, 4], dims, dtype, 1)
    r = round(4 * dims**0.5)

    def results(x, y, batch_x, batch_y):
        found = [rf.knn(x, y, most, batch_x, batch_y) for most in (0, 1, 33, 70)]
        found += [rf.knn_graph(x[:168], 5, batch_x[:168]), rf.knn(x[:0], y, 3)]
        found += [rf.knn(x + 0.1 * x.sin(), y + 0.3, 2, cosine=True)]
        found += [rf.fps(x, batch_x, 0.04, False), rf.fps(y.round() * 0, batch_y, 1.0, False)]
        near = [rf.radius(x, y, r, batch_x, batch_y, most) for most in (7, 1000)]
        return [each.tolist() for each in found], [sorted(each.T.tolist()) for each in near]

    with using_backend("reference"):
        expected = results(x, y, batch_x, batch_y)
    for name in ("search_neighbors", "sample_farthest"):
        monkeypatch.delattr(_core, name)
    assert results(*gpu.put([x, y, batch_x, batch_y])) == expected
    with raises(ValueError, "x must be finite"):
        rf.fps(gpu.put(x / 0))
    with raises(ValueError, "batch must be sorted"):
        rf.knn_graph(gpu.put(x), 2, gpu.put(batch_x.flip(0)))
