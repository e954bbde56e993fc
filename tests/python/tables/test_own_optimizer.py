"""Accelerated tables, and rowfold's without `optimizer=`, train as torch's do in any loop."""

import copy
import io
import pickle
from functools import partial

import pytest
import torch
from torch import nn
from torch.nn.utils import clip_grad_norm_, clip_grad_value_
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import rowfold as rf
import rowfold.embedding
from helpers import raises, randn
from model_checks import spying
from ranks import Ranks
from rowfold._native import table_calls
from rowfold._tables import steps
from rowfold._tables.gradient import RowGradient

ROWS, DIM = 40, 6
OPTIMIZERS = {
    "sgd": partial(torch.optim.SGD, lr=0.1),
    "ascent": partial(torch.optim.SGD, lr=0.01, maximize=True),
    "adagrad": partial(torch.optim.Adagrad, lr=0.1, lr_decay=0.1, eps=0.01),
    "momentum": partial(torch.optim.SGD, lr=0.1, momentum=0.9),
    "decay": partial(torch.optim.Adagrad, lr=0.1, weight_decay=0.1),
    "adamw": partial(torch.optim.AdamW, lr=0.1),
    "fused": partial(torch.optim.Adam, lr=0.1, fused=True),
}
BY_ROWS = ("sgd", "ascent", "adagrad")


class Model(nn.Module):
    def __init__(self, library=nn, dtype=torch.float64, **options):
        super().__init__()
        torch.manual_seed(0)
        self.items = library.Embedding(ROWS, DIM, padding_idx=3, **options)
        self.means = library.EmbeddingBag(ROWS, DIM, padding_idx=-1, **options)
        self.sums = library.EmbeddingBag(ROWS, DIM, mode="sum", **options)
        self.bias, self.scales = nn.Parameter(torch.randn(8 * DIM)), nn.Parameter(torch.randn(24))
        self.to(dtype)

    @property
    def tables(self):
        return self.items, self.means, self.sums

    def forward(self, ids):
        offsets = ids.new_tensor([0, 0, 1, 5, 9, 9, 20, 22])
        first = self.items(ids[:, 0])
        first += self.bias.view(8, DIM)  # Its gradient shares its memory with the lookup's.
        second = self.items(ids.int()).sum(1) * self.means(ids) + self.means(ids[:, :2])
        third = self.sums(ids.flatten(), offsets, self.scales) + self.sums(input=ids)
        return (first * second + third).sin().mean()


def batches(count=4, device="cpu"):
    generator = torch.Generator().manual_seed(1)
    return torch.randint(ROWS, (count, 8, 3), generator=generator).to(device)


@pytest.fixture(autouse=True)
def _no_table_is_small(monkeypatch):
    monkeypatch.setattr(steps, "SMALL_TABLE", 0)


@pytest.fixture(params=["accelerated", "rowfold's classes"])
def make(request):
    if request.param == "accelerated":
        return lambda **options: rf.accelerate(Model(**options))
    return partial(Model, rowfold.embedding)


def plain(model, optimizer, ids):
    optimizer.zero_grad()
    model(ids).backward()
    optimizer.step()


def accumulating(model, optimizer, ids):
    optimizer.zero_grad(set_to_none=False)
    for shift in range(5):
        model((ids + shift) % ROWS).backward()
    optimizer.step()


def never_clearing(model, optimizer, ids):
    model(ids).backward()
    optimizer.step()


def clipping(model, optimizer, ids):
    model.zero_grad()
    model(ids).backward()
    norm = clip_grad_norm_(model.parameters(), 0.05)
    model(ids.flip(1)).backward()
    clip_grad_value_(model.parameters(), 0.01)
    optimizer.step()
    return norm


def scaling(model, optimizer, ids):
    scaler = torch.amp.GradScaler("cpu")
    for factor in (1, torch.inf):
        optimizer.zero_grad()
        scaler.scale(model(ids) * factor).backward()
        scaler.unscale_(optimizer)
        scaler.step(optimizer)
        scaler.update()
    optimizer.zero_grad()
    return scaler.get_scale()


def by_closure(model, optimizer, ids):
    def closure():
        optimizer.zero_grad()
        (loss := model(ids)).backward()
        return loss

    return optimizer.step(closure), optimizer.step(closure=closure)


def checkpointing(model, optimizer, ids):
    optimizer.zero_grad()
    run, one = lambda x: model(ids) * x, torch.ones((), device=ids.device, requires_grad=True)
    sum(checkpoint(run, one, use_reentrant=each) for each in (False, True)).backward()
    optimizer.step()


def with_step_hooks(model, optimizer, ids):
    def halve(*_):
        model.items.weight.grad.mul_(0.5)

    norms = []
    with (
        optimizer.register_step_pre_hook(halve),
        optimizer.register_step_post_hook(lambda *_: norms.append(model.sums.weight.grad.norm())),
    ):
        plain(model, optimizer, ids)
    return norms


def with_a_global_hook(model, optimizer, ids):
    def clip(*_):
        clip_grad_norm_(model.parameters(), 0.05, foreach=True)
        clip_grad_value_(model.parameters(), 0.01, foreach=True)

    with register_optimizer_step_pre_hook(clip):
        plain(model, optimizer, ids)


def with_nothing_read(model, optimizer, ids):
    plain(model, optimizer, ids)
    torch._foreach_zero_([each.grad for each in model.parameters()])
    norm = clip_grad_norm_(model.parameters(), 0.05, torch.inf)
    never_clearing(model, optimizer, ids)
    return norm


def reusing_buffers(model, optimizer, ids):
    optimizer.zero_grad()
    ids, grad = ids.clone(), torch.ones(8, DIM, dtype=torch.float64, device=ids.device)
    torch.autograd.backward([model.items(ids[:, 0]), model.means(ids), model.sums(ids)], [grad] * 3)
    ids.zero_(), grad.zero_()
    optimizer.step()


def tied(model, optimizer, ids):
    optimizer.zero_grad()
    (model(ids) + (model.means(ids) @ model.items.weight.T).square().mean()).backward()
    optimizer.step()


def by_hand(model, optimizer, ids):
    model.zero_grad()
    model(ids).backward()
    for weight in model.parameters():
        weight.grad.data *= 2
        weight.grad[1] += 1
        weight.data -= 0.1 * weight.grad.data


def with_gradient_hooks(model, optimizer, ids):
    def step_now(weight):
        weight.data -= weight.grad

    with (
        model.items.weight.register_hook(torch.tanh),
        model.sums.weight.register_post_accumulate_grad_hook(step_now),
    ):
        plain(model, optimizer, ids)


def penalising(model, optimizer, ids):
    optimizer.zero_grad()
    grads = torch.autograd.grad(model(ids), [*model.parameters()], create_graph=True)
    sum(grad.square().sum() for grad in grads).backward()
    optimizer.step()


KEEP_ROWS = [plain, accumulating, never_clearing, clipping, scaling, by_closure, checkpointing]
KEEP_ROWS += [with_step_hooks, with_a_global_hook, with_nothing_read, reusing_buffers]


def train(model, optimizer, habit, device="cpu"):
    optimizer = optimizer(model.parameters())
    schedule, results = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.8), []
    for ids in batches(device=device):
        results.append(habit(model, optimizer, ids))
        schedule.step()
    return results, model.state_dict(), optimizer.state_dict()["state"]


def is_by_rows(table):
    return steps.describe(table) == "updated by rows"


@pytest.mark.filterwarnings("ignore:Detected call of `lr_scheduler.step")
@pytest.mark.parametrize("name", OPTIMIZERS)
@pytest.mark.parametrize("habit", [*KEEP_ROWS, tied, by_hand, with_gradient_hooks])
def test_a_habit_gives_torchs_result(make, name, habit):
    model = make()
    assert_close(train(model, OPTIMIZERS[name], habit), train(Model(), OPTIMIZERS[name], habit))
    if habit in KEEP_ROWS:
        assert [*map(is_by_rows, model.tables)] == [name in BY_ROWS] * 3


@pytest.mark.parametrize("name", ["sgd", "adagrad", "adamw"])
@pytest.mark.parametrize("habit", [plain, clipping])
def test_on_each_back_end(device, make, name, habit):
    model, optimizer = make().to(device), OPTIMIZERS[name]
    assert_close(
        train(model, optimizer, habit, device), train(Model(), optimizer, habit), check_device=False
    )
    assert is_by_rows(model.items) == (name in BY_ROWS)


def test_a_captured_table_has_torchs_gradient(gpu):
    table, ids = rf.accelerate(nn.Embedding(ROWS, DIM)).to(gpu.device), gpu.put(batches()[0])
    with gpu.side_stream():
        table(ids).sum().backward()
    assert type(table.weight.grad) is RowGradient
    table.zero_grad()
    with gpu.capture():
        table(ids).sum().backward()
    assert type(table.weight.grad) is torch.Tensor


def test_second_derivatives(make):
    class Unrolled(Model):  # Torch's bags have none.
        def forward(self, ids):
            rows, kept = self.means.weight[ids], (ids != ROWS - 1)[..., None]
            means = (rows * kept).sum(1) / kept.sum(1)
            sums = (self.sums.weight[ids] * self.scales.view(8, 3, 1)).sum(1)
            return (self.items(ids[:, 0]) * means * sums + self.bias.mean()).sin().mean()

    def forward(ids):
        sums = model.sums(ids, None, model.scales.view(8, 3))
        return (model.items(ids[:, 0]) * model.means(ids) * sums + model.bias.mean()).sin().mean()

    model = make()
    model.forward = forward
    sgd = OPTIMIZERS["sgd"]
    assert_close(train(model, sgd, penalising), train(Unrolled(), sgd, penalising))


@pytest.mark.parametrize("name", ["SGD", "Adagrad", "SparseAdam"])
@pytest.mark.parametrize("habit", [plain, accumulating, by_closure])
def test_sparse_gradients_stay_sparse(make, name, habit):
    def optimizer(parameters):
        tables = [each for each in parameters if each.dim() == 2]
        return getattr(torch.optim, name)(tables, lr=0.1, **{} if name == "SGD" else {"eps": 0.01})

    model = make(sparse=True)
    assert_close(train(model, optimizer, habit), train(Model(sparse=True), optimizer, habit))
    assert all(is_by_rows(table) and table.weight.grad.is_sparse for table in model.tables)


@pytest.mark.parametrize("name", ["sgd", "adagrad"])
@pytest.mark.parametrize("habit", [plain, clipping])
def test_a_small_table_has_torchs_gradient(make, name, habit, monkeypatch):
    monkeypatch.undo()
    model = make()
    assert_close(train(model, OPTIMIZERS[name], habit), train(Model(), OPTIMIZERS[name], habit))
    assert type(model.items.weight.grad) is torch.Tensor
    assert is_by_rows(model.items) == (name == "adagrad")


def test_all_tables_share_one_call(make):
    model = make()
    for name in ("adagrad", "adamw"):
        with spying("update_tables", table_calls) as calls:
            plain(model, OPTIMIZERS[name](model.parameters()), batches()[0])
        assert calls.call_count == 1


def gradients(model):
    model(batches()[0]).backward()
    return [table.weight.grad for table in model.tables]


def saved(x):
    torch.save(x, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()))


@pytest.mark.parametrize(
    "read",
    [
        lambda x: x.detach().numpy(),
        lambda x: x.tolist(),
        lambda x: x.norm(dim=1),
        lambda x: x.norm(-torch.inf),
        lambda x: x.clamp_(0.5, 1),
        lambda x: x.mul_(torch.arange(DIM)),
        lambda x: x.view(-1).add_(1) + x.flatten(),
        lambda x: x.to_sparse().to_dense(),
        lambda x: [ord(letter) for letter in repr(x)],
        lambda x: x.zero_().norm(torch.inf),
        torch.from_dlpack,
        copy.deepcopy,
        saved,
    ],
)
def test_a_gradient_reads_as_torchs(make, read):
    for ours, theirs in zip(gradients(make()), gradients(Model()), strict=True):
        assert type(ours) is RowGradient
        assert_close(read(ours), read(theirs))
        assert_close(ours.clone(), theirs)


def test_a_gradient_follows_its_module_to_another_type(make):
    ours, theirs = make(), Model()
    for model in (ours, theirs):
        gradients(model)
        plain(model.float().share_memory(), torch.optim.SGD([model.bias]), batches()[1])
    assert_close(*([each.grad.clone() for each in m.parameters()] for m in (ours, theirs)))


def test_a_gradient_that_is_never_cleared_stays_small():
    table = rf.accelerate(nn.Embedding(10_000, 2))
    for _ in range(200):
        table(torch.arange(50)).sum().backward()
    assert sum(len(part.ids) for part in table.weight.grad.rows.parts) < 2000
    assert table.weight.grad[:51, 0].tolist() == [200] * 50 + [0]


def test_asking_for_a_gradient_stores_none(make):
    ours, theirs, ids = make(), Model(), batches()[0]
    grads = [torch.autograd.grad(model(ids), [*model.parameters()]) for model in (ours, theirs)]
    assert_close(*grads)
    ours(ids).backward(inputs=[ours.scales])
    assert all(table.weight.grad is None for table in ours.tables)
    seeds = randn(2, 8, DIM, dtype=torch.float64)
    batched = partial(torch.autograd.grad, grad_outputs=seeds, is_grads_batched=True)
    assert_close(*(batched(m.items(ids[:, 0]), m.items.weight) for m in (ours, theirs)))


def test_compiled_autograd(make):
    ours, theirs, ids = make(), Model(), batches()[0]
    theirs.items(ids).sin().sum().backward()
    with torch._dynamo.config.patch(compiled_autograd=True):
        torch.compile(lambda loss: loss.backward(), backend="eager")(ours.items(ids).sin().sum())
    assert_close(ours.items.weight.grad, theirs.items.weight.grad)


def test_another_tensor_takes_a_gradients_data(make):
    other, (grad, *_) = torch.zeros(ROWS, DIM, dtype=torch.float64), gradients(make())
    with raises(RuntimeError, "Pass its .clone()"):
        other.data = grad
        other.sum()
    other.data = grad.data
    assert_close(other, gradients(Model())[0])


def test_an_undefined_gradient_stays_so(make):
    class Blocked(torch.autograd.Function):
        forward, backward = staticmethod(lambda _, x: x.clone()), staticmethod(lambda *_: None)

    for table in make().tables:
        Blocked.apply(table(batches()[0])).sum().backward()
        assert table.weight.grad is None


def test_a_table_that_is_transposed_or_computed():
    class Squashed(nn.Embedding):
        weight = property(lambda self: nn.Module.__getattr__(self, "weight").tanh())

    ours, theirs = rf.accelerate(Model()), Model()
    for model in (ours, theirs):
        model.items.weight = nn.Parameter(randn(DIM, ROWS, dtype=torch.float64).T)
    assert_close(*(train(model, OPTIMIZERS["fused"], plain) for model in (ours, theirs)))
    table = rf.accelerate(Squashed(ROWS, DIM, _weight=randn(ROWS, DIM)))
    assert_close(table(torch.arange(ROWS)), table.weight)


def test_two_modules_with_one_weight(make):
    ours, theirs = make(), Model()
    for model in (ours, theirs):
        model.items.weight = model.means.weight = model.sums.weight
    assert_close(*(train(model, OPTIMIZERS["adagrad"], plain) for model in (ours, theirs)))
    assert is_by_rows(ours.items)


@pytest.mark.parametrize("options", [{"max_norm": 1.0}, {"scale_grad_by_freq": True}], ids=str)
def test_torchs_other_options(options):
    ours, theirs = (nn.Embedding.from_pretrained(randn(ROWS, DIM), False, **options) for _ in "ab")
    for table in (rf.accelerate(ours), theirs):
        table(batches()[0]).square().sum().backward()
        torch.optim.SGD(table.parameters(), lr=0.1).step()
    assert_close(ours.weight, theirs.weight)


@pytest.mark.parametrize("sparse", [False, True])
def test_repeats_in_a_half_type(sparse):
    table = rf.accelerate(nn.Embedding(3, 1, sparse=sparse, dtype=torch.bfloat16))
    nn.init.zeros_(table.weight)
    table(torch.ones(4096, dtype=torch.int64)).sum().backward()
    torch.optim.SGD(table.parameters(), lr=1).step()
    assert table.weight.flatten().tolist() == [0, -4096, 0]


def test_compiles_as_one_graph(make):
    def compiled_step(model, optimizer, ids):
        plain(torch.compile(model, fullgraph=True, backend="aot_eager"), optimizer, ids)

    torch.compiler.reset()
    adagrad = OPTIMIZERS["adagrad"]
    assert_close(train(make(), adagrad, compiled_step), train(Model(), adagrad, plain))


@pytest.mark.parametrize("name", ["adagrad", "adamw"])
def test_the_rest_of_a_step_compiles(make, name):
    def finish(model, optimizer):
        clip_grad_norm_(model.parameters(), 0.05)
        optimizer.step()

    def step(finish, model, optimizer, ids):
        optimizer.zero_grad()
        model(ids).backward()
        finish(model, optimizer)

    torch.compiler.reset()
    compiled = torch.compile(finish, backend="eager")
    assert_close(
        train(make(), OPTIMIZERS[name], partial(step, compiled))[1],
        train(Model(), OPTIMIZERS[name], partial(step, compiled))[1],
    )


def _check_replicas():
    steps.SMALL_TABLE = 0

    def step(model, optimizer, ids):
        clipping(model, optimizer, (ids + torch.distributed.get_rank()) % ROWS)

    for options in ({}, {"gradient_as_bucket_view": True}, {"find_unused_parameters": True}):
        wrap = partial(nn.parallel.DistributedDataParallel, **options)
        models = wrap(rf.accelerate(Model())), wrap(Model(rowfold.embedding)), wrap(Model())
        *ours, theirs = (train(model, OPTIMIZERS["adagrad"], step) for model in models)
        assert_close(ours, [theirs] * 2)


def test_replicas_stay_together():
    with Ranks(2) as ranks:
        ranks.run(_check_replicas)


def test_pickling_restoring_and_the_report(capsys):
    model = pickle.loads(pickle.dumps(rf.accelerate(Model())))
    model(batches()[0]).backward()
    torch.optim.SGD(model.items.parameters()).step()
    torch.optim.Adam(model.means.parameters()).step()
    rf.report(model)
    assert capsys.readouterr().out.splitlines() == [
        "items: updated by rows",
        "means: the optimizer had the whole gradient: Adam may move every row",
        "sums: no optimizer has stepped on a gradient of rowfold's",
    ]
    rf.restore(model)
    assert [type(table) for table in model.tables] == [nn.Embedding] + [nn.EmbeddingBag] * 2
    assert all(type(table.weight.grad) is torch.Tensor for table in model.tables)


@pytest.mark.parametrize(
    ("kind", "options", "expected"),
    [
        (nn, {"mode": "max"}, 'on torch\'s own code: it has mode="max"'),
        (nn, {"scale_grad_by_freq": True}, "on torch's own code: it has scale_grad_by_freq"),
        (rowfold.embedding, {"mode": "max"}, "updated by rows"),
        (rowfold.embedding, {"optimizer": "sgd"}, "updated by rows, in the backward pass"),
    ],
)
def test_the_report_names_the_cause(kind, options, expected, capsys):
    table = rf.accelerate(kind.EmbeddingBag(5000, 8, **options))
    table(torch.tensor([[1, 2], [2, 3]])).sum().backward()
    torch.optim.SGD(table.parameters()).step()
    rf.report(table)
    assert capsys.readouterr().out == f"(the model): {expected}\n"


def test_a_step_that_raised_leaves_no_gradient_for_the_next():
    table, other = rf.accelerate(nn.Embedding(5000, 8)), nn.Parameter(torch.ones(2))
    groups = [{"params": table.parameters()}, {"params": [other], "weight_decay": 0.1}]
    optimizer = torch.optim.Adagrad(groups)
    table(torch.tensor([1, 2])).sum().backward()
    other.grad = torch.ones(2).to_sparse()
    with raises(RuntimeError, "not compatible with sparse gradients"):
        optimizer.step()
    optimizer.zero_grad()
    optimizer.step()
    assert table.weight.grad is None


def test_a_bad_id_is_named(make):
    for table in (make().items, *Model(rowfold.embedding).tables):
        with raises(IndexError, "position 1 is 40"):
            table(torch.tensor([[0, ROWS]]))
