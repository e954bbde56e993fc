"""A training loop's habits give torch's result with a fused optimizer, or an error."""

import copy

import pytest
import torch
from torch.nn.utils import clip_grad_norm_, clip_grad_value_
from torch.utils.checkpoint import checkpoint

from helpers import raises, randn, run_python
from rowfold.embedding import (
    BoundsCheckMode,
    ComputeDevice,
    Embedding,
    EmbeddingBag,
    EmbeddingLocation,
    SplitTableBatchedEmbeddingBagsCodegen,
)

START, IDS = randn(6, 4, dtype=torch.float64), torch.tensor([[0, 1, 1], [3, 1, 5]])
ROUTE = "Leave out optimizer="


def fused(cls=EmbeddingBag, optimizer="adagrad", **options):
    return cls.from_pretrained(START.clone(), False, optimizer=optimizer, lr=0.1, **options)


@pytest.mark.parametrize("reentrant", [None, False, True])
@pytest.mark.parametrize(
    ("cls", "options"),
    [
        (Embedding, {"padding_idx": 3}),
        (EmbeddingBag, {"mode": "mean", "padding_idx": 3}),
        (EmbeddingBag, {"mode": "sum"}),
        (EmbeddingBag, {"mode": "max"}),
    ],
)
def test_several_lookups_make_one_update(cls, options, reentrant):
    def train(table):
        dense = torch.ones(4, dtype=torch.float64, requires_grad=True)
        scales = [None, START[:2, :3]] if options.get("mode") == "sum" else []

        def score(dense, ids, *scales):
            return (table(ids, *scales) * dense).sin().sum()

        def run(*args):
            if reentrant is None:
                return score(dense, *args)
            return checkpoint(score, dense, *args, use_reentrant=reentrant)

        (run(IDS) * run(IDS.roll(1) % 4, *scales) + score(dense, IDS.int()[:1])).backward()
        return dense.grad

    ours = fused(cls, eps=1.0, **options)
    stock = getattr(torch.nn, cls.__name__).from_pretrained(START.clone(), False, **options)
    torch.testing.assert_close(train(ours), train(stock))
    torch.optim.Adagrad(stock.parameters(), lr=0.1, eps=1.0).step()
    torch.testing.assert_close(ours.weight, stock.weight)
    assert ours.fused_step == 1


def test_a_pass_that_fails_changes_nothing():
    def fail(_):
        raise ZeroDivisionError

    table, other = fused(mode="sum"), fused(mode="sum")
    scales = START[:2, :3].clone().requires_grad_()
    scales.register_hook(fail)
    with pytest.raises(ZeroDivisionError) as held:
        table(IDS, None, scales).sum().backward()
    assert torch.equal(table.weight, START)
    for each in (table, other):
        each(IDS[:1]).sum().backward()
    assert torch.equal(table.weight, other.weight)
    del held


def test_asking_for_another_gradient_leaves_the_table():
    table, scales = fused(mode="sum"), START[:2, :3].clone().requires_grad_()
    (grad,) = torch.autograd.grad(table(IDS, None, scales).sum(), scales)
    torch.testing.assert_close(grad, START[IDS].sum(-1))
    table(IDS, None, scales).sum().backward(inputs=[scales])
    with raises(RuntimeError, ROUTE):
        torch.autograd.grad(table(IDS).sum(), table.weight)
    assert torch.equal(table.weight, START)


def test_loss_scaling_is_refused_before_any_change():
    table, scaler = fused(), torch.amp.GradScaler("cpu")
    with raises(RuntimeError, ROUTE):
        scaler.scale(table(IDS).sum()).backward()
    with raises(RuntimeError, ROUTE):
        next(scaler.scale(table(IDS).sum() for _ in "a")).backward()
    with raises(RuntimeError, ROUTE):
        torch.compile(lambda: scaler.scale(table(IDS).sum()).backward(), backend="eager")()
    assert torch.equal(table.weight, START)
    scaler.scale(randn(3).requires_grad_().sum()).backward()
    torch.amp.GradScaler("cpu", enabled=False).scale(table(IDS).sum()).backward()
    assert table.fused_step == 1


@pytest.mark.parametrize("clip", [clip_grad_norm_, clip_grad_value_])
def test_clipping_is_refused_unless_the_table_clips_itself(clip):
    for table in (copy.deepcopy(fused()), fused(max_gradient=1)):
        model = torch.nn.Sequential(table, torch.nn.Linear(4, 1).double())
        model(IDS).sum().backward()
        if table.optimizer.defaults["max_gradient"] is None:
            with raises(RuntimeError, ROUTE):
                clip(model.parameters(), 0.01)
            with raises(RuntimeError, ROUTE):
                torch.compile(lambda each: clip(each, 0.01), backend="eager")([table.weight])
            clip(model.parameters(), torch.inf)
            model = model[1:]
        clip(model.parameters(), 0.01)
        assert 0 < model[-1].bias.grad <= 0.01


def test_what_changes_later_in_the_pass_is_not_used():
    table, other, scales = (
        fused(optimizer="sgd", mode="sum"),
        fused(optimizer="sgd", mode="sum"),
        START[:2, :3],
    )
    stepped = scales.clone().requires_grad_()

    def step(x):
        x.detach().zero_()

    stepped.register_post_accumulate_grad_hook(step)
    table(IDS, None, stepped).sum().backward()
    other(IDS, None, scales).sum().backward()
    assert torch.equal(table.weight, other.weight)
    assert not stepped.any()


def test_a_compiled_step_that_holds_the_backward_pass():
    def step(table):
        (table(IDS) * table(IDS % 2)).sum().backward()

    table, other = fused(), fused()
    for _ in range(2):
        torch.compile(step, backend="aot_eager")(table)
        step(other)
    torch.testing.assert_close(table.weight, other.weight)


def test_compiled_autograd_is_refused():
    table = fused()
    with raises(RuntimeError, ROUTE), torch._dynamo.compiled_autograd._enable(lambda graph: graph):
        table(IDS).sum().backward()


def test_tied_weights():
    def loss(table):
        return (table(IDS) @ table.weight.T).square().sum()

    ours, stock = (
        fused(optimizer="sgd"),
        torch.nn.EmbeddingBag.from_pretrained(START.clone(), False),
    )
    for table in (ours, stock):
        loss(table).backward()
        torch.optim.SGD(table.parameters(), lr=0.1).step()
    torch.testing.assert_close(ours.weight, stock.weight)
    with raises(RuntimeError, ROUTE):
        loss(fused()).backward()


REPLICAS = """
import os, torch, torch.distributed as dist
from rowfold.embedding import Embedding
rank = int(os.fork() == 0)
dist.init_process_group("gloo", init_method={store!r}, rank=rank, world_size=2)
model = torch.nn.parallel.DistributedDataParallel(Embedding(4, 2, optimizer="sgd"))
try:
    model(torch.tensor([rank]))
except RuntimeError as error:
    refused = "DistributedDataParallel would drift" in str(error)
dist.barrier()
os._exit(not refused or (rank == 0 and os.wait()[1] != 0))
"""


def test_replicas_are_refused(tmp_path):
    run_python(REPLICAS.format(store=(tmp_path / "store").as_uri()))


def test_a_checkpoint_cannot_silently_stop_training():
    decayed = fused()
    decayed.optimizer.set_hyper_parameters({"lr": 0})
    tuned, resumed = fused(), fused()
    for table in (tuned, resumed):
        table.load_state_dict(decayed.state_dict())
    with raises(RuntimeError, "would not train"):
        copy.deepcopy(tuned)(IDS).sum().backward()
    tuned.optimizer.set_hyper_parameters({"lr": 0.1})
    resumed.optimizer.load_state_dict(decayed.optimizer.state_dict())
    for table in (tuned, resumed):
        table(IDS).sum().backward()
    assert [torch.equal(table.weight, START) for table in (tuned, resumed)] == [False, True]


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_repeats_in_a_half_type(dtype, sparse):
    table = Embedding(3, 1, padding_idx=0, sparse=sparse, dtype=dtype)
    table(torch.tensor([0] + [1] * 4096)).sum().backward()
    assert table.weight.grad.to_dense().flatten().tolist() == [0, 4096, 0]


def counting_table(**options):
    spec = (5, 1, EmbeddingLocation.HOST, ComputeDevice.CPU)
    tables = SplitTableBatchedEmbeddingBagsCodegen([spec], learning_rate=1, **options)
    tables.weights.copy_(torch.arange(1, 6))
    return tables


def test_fbgemms_first_offset_integer_weights_and_learning_rate():
    tables = counting_table(bounds_check_mode=BoundsCheckMode.FATAL)
    out = tables(torch.tensor([4, 1, 2]), torch.tensor([1, 2, 3]), torch.tensor([9, 1, 2]))
    assert out.flatten().tolist() == [2, 6]
    tables.set_learning_rate(100)
    out.sum().backward()
    assert tables.weights.tolist() == [1, 1, 1, 4, 5]


@pytest.mark.parametrize("mode", BoundsCheckMode)
def test_a_pruned_id_is_refused(mode):
    with raises(IndexError, "-1"):
        counting_table(bounds_check_mode=mode)(torch.tensor([2, -1]), torch.tensor([0, 2]))
