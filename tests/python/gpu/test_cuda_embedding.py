"""Embedding modules on CUDA tensors: what `rowfold check` and the tests on `device` leave out."""

import copy

import pytest
import torch

import rowfold as rf
from embedding_cases import random_bags, snapshot, tables, train_step
from gpus import blocks_held
from helpers import assert_close, randn, using_backend
from rowfold import _core
from rowfold._native import cuda
from rowfold.embedding import Embedding, EmbeddingBag

SHAPES = [(9, 4), (6, 3)]
BATCH = random_bags([9, 6], [5, 5])


@pytest.fixture(params=cuda.UPDATE_PATHS)
def path(request, gpu):
    with cuda.preferring(request.param):
        yield request.param


def two_tables(gpu, kind="rowwise_adagrad", **options):
    return tables(SHAPES, kind=kind, eps=0.1, **options).to(gpu.device)


def trained(module, *inputs, steps=2):
    outputs = [train_step(module, *inputs, seed=seed) for seed in range(steps)]
    gradients = [parameter.grad for parameter in module.parameters()]
    tensors = [*outputs, *snapshot(module).values(), *(g for g in gradients if g is not None)]
    return [tensor.to_dense().cpu() for tensor in tensors]


@pytest.mark.parametrize("optimizer", [None, "adam"])
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (EmbeddingBag, {"mode": "sum", "padding_idx": 2, "max_norm": 1.5}),
        (EmbeddingBag, {"mode": "mean", "scale_grad_by_freq": True}),
        (EmbeddingBag, {"mode": "max", "sparse": True}),
        (Embedding, {"padding_idx": 2, "max_norm": 1.5}),
    ],
)
def test_a_module_moved_to_a_gpu_trains_as_on_the_reference(gpu, path, optimizer, kind, options):
    weight, ids = randn(9, 4, dtype=torch.float64), BATCH[0][:18].view(6, 3)
    module = kind.from_pretrained(weight, False, optimizer=optimizer, **options)
    with cuda.counting_paths() as runs:
        actual = trained(copy.deepcopy(module).to(gpu.device), gpu.put(ids))
    assert runs.get(path) == (2 if optimizer else None)
    with using_backend("reference"):
        assert_close(actual, trained(module, ids), ulps=1024)


def test_a_checkpoint_from_a_gpu_resumes_on_the_cpu(gpu, path):
    module, resumed = two_tables(gpu, "adam"), tables(SHAPES, kind="adam")
    train_step(module, *gpu.put(BATCH))
    resumed.load_state_dict(module.state_dict())
    actual = trained(module, *gpu.put(BATCH))
    with using_backend("reference"):
        assert_close(actual, trained(resumed, *BATCH))


def test_the_owners_are_kept_clean_and_dropped_after_a_failure(gpu, monkeypatch):
    module, batch = two_tables(gpu), gpu.put(BATCH)
    train_step(module, *batch)
    assert module._owners is None
    with cuda.preferring("sort_free"):
        train_step(module, *batch)
        owners = module._owners
        train_step(module, *batch)
        assert module._owners is owners
        assert owners.tolist() == [0] * 15
        monkeypatch.setattr(_core, "update", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            train_step(module, *batch)
    assert module._owners is None


def test_a_batch_holds_memory_only_as_long_as_its_output(gpu, path):
    module, before = two_tables(gpu), blocks_held()
    out = module(*gpu.put(BATCH))
    assert blocks_held() - before
    out.sum().backward()
    del out
    assert not blocks_held() - before


@pytest.mark.gpu
def test_a_captured_step_replays_on_new_ids(gpu, path):
    module, twin = two_tables(gpu), two_tables(gpu)
    (ids, offsets), grad = gpu.put((BATCH, randn(5, 7)))
    with gpu.side_stream():
        module(ids, offsets).backward(grad)
    twin(ids, offsets).backward(grad)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        module(ids, offsets).backward(grad)
    for _ in range(2):
        ids.copy_((ids + 1) % 6)
        graph.replay()
        twin(ids, offsets).backward(grad)
    assert_close([module.weights, module.first_state], [twin.weights, twin.first_state])


def test_preferring_an_update_path_restores_determinism(gpu):
    with cuda.preferring("sort_free"):
        assert not rf.is_deterministic()
    assert rf.is_deterministic()


def test_loading_a_checkpoint_keeps_the_flags_that_a_captured_step_addresses(gpu):
    module, (ids, offsets) = two_tables(gpu), gpu.put(BATCH)
    with cuda.preferring("sort_free"):
        module(ids, offsets).sum().backward()
    flags = module._owners
    module.load_state_dict(module.state_dict())
    module.to(gpu.device)
    assert module._owners is flags is not None
