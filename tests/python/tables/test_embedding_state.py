"""Checkpoints, copies and moves of modules with a fused optimizer."""

import copy
import io
import pickle

import pytest
import torch
from torch import nn

from embedding_cases import every_optimizer, longs, random_bags, snapshot, tables, train_step
from helpers import DATA, assert_equal, raises, randn
from rowfold.embedding import Embedding, EmbeddingBag, SparseType

PRECISIONS = {torch.float32: SparseType.FP32, torch.float16: SparseType.FP16}
LARGE = {"rows": 9000, "dim": 16}  # Enough to be in the pool's memory.
every_module = pytest.mark.parametrize("name", ["split", "bag", "embedding"])


def make(name, kind="partial_rowwise_adam", dtype=torch.float16, rows=6, dim=5):
    if name == "split":
        return tables([(rows, dim), (6, 3)], None, kind, weights_precision=PRECISIONS[dtype])
    return {"bag": EmbeddingBag, "embedding": Embedding}[name](
        rows, dim, dtype=dtype, optimizer=kind
    )


def train(module, steps):
    for step in steps:
        ids, offsets = random_bags([6, 6], [4, 4], seed=step)
        train_step(module, *([ids] if isinstance(module, Embedding) else [ids, offsets]), seed=step)
    return module


def trained(name, *args, **options):
    module = make(name, *args, **options)
    module.fused_optimizer.set_hyper_parameters({"lr": 0.3, "beta1": 0.6, "weight_decay": 0})
    return train(module, range(2))


def through_a_file(state):
    file = io.BytesIO()
    torch.save(state, file)
    file.seek(0)
    return torch.load(file, weights_only=True)


@every_module
@every_optimizer
@pytest.mark.parametrize("dtype", PRECISIONS, ids=str)
def test_resuming_equals_not_stopping(name, kind, dtype):
    module = trained(name, kind, dtype)
    saved = through_a_file(nn.Sequential(module).state_dict())
    resumed = train(make(name, kind, dtype), range(5))
    nn.Sequential(resumed).load_state_dict(saved)
    assert_equal(train(resumed, [2, 3]).state_dict(), train(module, [2, 3]).state_dict())


def onto_meta(assign):
    def load(module, name):
        with torch.device("meta"):
            other = make(name, **LARGE)
        assert all(buffer.is_meta for buffer in other.buffers())
        other.half()
        if not assign:
            other.to_empty(device="cpu")
            assert not other.first_state.any()
        other.load_state_dict(snapshot(module), assign=assign)
        return other

    return load


COPIES = {
    "deepcopy": lambda module, name: copy.deepcopy(module),
    "pickle": lambda module, name: pickle.loads(pickle.dumps(module)),
    "there and back": lambda module, name: copy.deepcopy(module).double().half(),
    "to_empty": onto_meta(assign=False),
    "assign": onto_meta(assign=True),
}


@every_module
@pytest.mark.parametrize("how", COPIES)
def test_a_copy_trains_on_alone(name, how):
    module = trained(name, **LARGE).half()  # As "there and back" leaves FBGEMM's placeholder.
    before = snapshot(module)
    other = train(COPIES[how](module, name), [2])
    assert_equal(module.state_dict(), before)
    assert_equal(other.state_dict(), train(module, [2]).state_dict())


@every_module
def test_shared_memory(name):
    module = trained(name, **LARGE)
    private = copy.deepcopy(module)
    module.share_memory()
    assert all(t.is_shared() for t in (module.first_state, module.fused_step, module.fused_seed))
    assert_equal(train(module, [2]).state_dict(), train(private, [2]).state_dict())


@every_module
def test_halving_keeps_the_state_and_starts_the_rounding_stream(name):
    module = trained(name, dtype=torch.float32)
    state = module.first_state.clone()
    assert module.fused_seed == 0
    seed = int(module.bfloat16().fused_seed)
    assert_equal(module.first_state, state)
    assert train(module, [2, 3]).fused_seed == seed + 2 > 2


def test_torchs_seed_decides_the_rounding():
    def run(seed):
        torch.manual_seed(seed)
        return trained("split").weights

    assert_equal(run(0), run(0))
    assert not torch.equal(run(0), run(1))


@pytest.mark.parametrize("ours", [Embedding, EmbeddingBag])
def test_torchs_checkpoints_load_both_ways(ours):
    theirs = getattr(nn, ours.__name__)(6, 5)
    plain, fused = ours(6, 5), train(ours(6, 5, optimizer="adam"), [0])
    theirs.load_state_dict(plain.state_dict())
    assert_equal(theirs.weight, plain.weight)
    assert not theirs.load_state_dict(fused.state_dict(), strict=False).missing_keys
    assert_equal(theirs.weight, fused.weight)
    for module in (plain, fused):
        module.load_state_dict({"weight": randn(6, 5)})
    fresh = ours.from_pretrained(randn(6, 5), optimizer="adam")
    assert_equal([plain.weight, fused.state_dict()], [fresh.weight, fresh.state_dict()])


def test_reset_parameters_restarts_the_optimizer():
    module = trained("bag")
    module.reset_parameters()
    assert not any(t.any() for t in (module.first_state, module.second_state, module.fused_step))


def without(key):
    return lambda name: {k: v for k, v in trained(name).state_dict().items() if k != key}


def changed(**entries):
    return lambda name: trained(name).state_dict() | entries


@every_module
@pytest.mark.parametrize(
    ("checkpoint", "message"),
    [
        (changed(fused_version=torch.tensor([2])), "format version is 2, and this release"),
        (
            lambda name: trained(name, "partial_rowwise_lamb").state_dict(),
            "is partial_rowwise_lamb",
        ),
        (lambda name: trained(name, "sgd").state_dict(), "its optimizer is sgd"),
        (lambda name: make(name, rows=5, dim=6).state_dict(), "[rows, dim] are [[5, 6]"),
        (without("second_state"), "lacking second_state"),
        (without("fused_version"), "lacking fused_version"),
        (changed(second_state=torch.ones(2)), "second_state must have shape"),
        (changed(fused_seed=torch.ones(1)), "fused_seed must be torch.int64"),
        (changed(fused_step=3), "fused_step must be a tensor, got int"),
        (changed(fused_step=longs(-5)), "fused_step must be a count of steps, got -5"),
        (changed(fused_seed=longs(1).to("meta")), "fused_seed must hold data"),
        (changed(fused_step=longs(1).to_sparse()), "fused_step must be a dense tensor"),
        (changed(fused_tables=longs(1).expand(2**40)), "are a tensor of shape [1099511627776]"),
        (changed(fused_hyper_parameters=-torch.ones(5).double()), "lr must be at least 0"),
    ],
)
def test_a_mismatched_checkpoint_loads_nothing(name, checkpoint, message):
    module = make(name)
    before = snapshot(module)
    with raises(RuntimeError, message):
        module.load_state_dict(checkpoint(name), strict=False)
    assert_equal(module.state_dict(), before)


def test_absent_and_foreign_keys_are_reported():
    missing, unexpected = make("split").load_state_dict({"weights_host": randn(48)}, strict=False)
    assert missing == ["placeholder_autograd_tensor", "weights", "first_state", "second_state"]
    assert unexpected == ["weights_host"]


def test_flat_weights_alone_load_and_restart_the_optimizer():
    module = trained("split", dtype=torch.float32)
    module.load_state_dict({"weights": randn(48)})
    assert_equal(module.weights, randn(48))
    assert not module.first_state.any()


def fbgemms_checkpoint(module):
    """What FBGEMM's module would hold, with the tables of `make("split")` on a GPU."""
    arrays = {"weights": module.weights, "momentum1": module.first_state}
    arrays["momentum2"] = module.second_state
    return {
        **{f"{name}_dev": array for name, array in arrays.items()},
        **{f"{name}_host": array[:0] for name, array in arrays.items()},
        "iter": module.iter,
        "rows_per_table": longs(6, 6),
        "D_offsets": longs(0, 5, 8).int(),
        "weights_offsets": longs(0, 30),
    }


def test_fbgemms_checkpoint_loads():
    module = train(make("split", dtype=torch.float32), range(2))
    other = make("split", dtype=torch.float32)
    other.load_state_dict(fbgemms_checkpoint(module))
    assert_equal(train(other, [2]).state_dict(), train(module, [2]).state_dict())


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        (
            {"rows_per_table": longs(6, 7)},
            "rows_per_table are [6, 7], and this module's are [6, 6]",
        ),
        ({"momentum2_dev": torch.ones(0)}, "lacking second_state"),
        ({"momentum2_dev": torch.ones(48)}, "second_state must have shape [12]"),
        ({"row_counter_dev": torch.ones(12)}, "row_counter belongs to an option"),
        ({"D_offsets": longs(0).expand(2**40)}, "D_offsets are a tensor of shape"),
        ({"weights_host": 0}, "weights_host must be a tensor, got int"),
    ],
)
def test_a_mismatched_checkpoint_of_fbgemms_loads_nothing(entries, message):
    module = make("split")
    before = snapshot(module)
    with raises(RuntimeError, message):
        module.load_state_dict(fbgemms_checkpoint(trained("split")) | entries)
    assert_equal(module.state_dict(), before)


@every_module
def test_version_1_still_loads(name):
    """The files hold `trained(name).state_dict()`. They stand for users' files: never redo them."""
    saved = torch.load(DATA / f"embedding_v1_{name}.pt", weights_only=True)
    module = make(name)
    module.load_state_dict(saved)
    assert_equal(module.state_dict(), saved)
    settings = {"lr": 0.3, "eps": 1e-8, "beta1": 0.6, "beta2": 0.999, "weight_decay": 0}
    assert module.fused_optimizer.hyper_parameters() == settings
    assert train(module, [2]).fused_step == 3


@pytest.mark.parametrize("use_buffers", [False, True])
def test_an_averaged_model_averages_the_tables(use_buffers):
    module = make("split", dtype=torch.float32)
    average = torch.optim.swa_utils.AveragedModel(
        nn.Sequential(module), avg_fn=lambda a, b, _: (a + b) / 2, use_buffers=use_buffers
    )
    history = []
    for step in range(2):
        history.append(train(module, [step]).weights.clone())
        average.update_parameters(nn.Sequential(module))
    assert_equal(average.module[0].weights, sum(history) / 2)
    untouched = train(make("split", dtype=torch.float32), range(2))
    assert_equal(module.state_dict(), untouched.state_dict())
    assert [each.numel() for each in (*module.parameters(), *average.parameters())] == [0, 0]


def test_a_copy_of_an_array_is_a_plain_tensor():
    module = trained("split")
    for copied in (through_a_file(module.weights_host), copy.deepcopy(module.weights_host)):
        assert type(copied) is torch.Tensor
        assert_equal(copied, module.weights)
