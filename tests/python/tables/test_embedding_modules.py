"""`EmbeddingBag` and `Embedding`, against torch's own."""

import contextlib

import pytest
import torch
from torch import nn

from embedding_cases import (
    every_optimizer,
    longs,
    random_bags,
    snapshot,
    train_step,
    updated_where,
)
from helpers import assert_close, assert_equal, assert_two_derivatives, every_half, raises, randn
from rowfold.embedding import Embedding, EmbeddingBag, OptimType

IDS, CLOSED = random_bags([11], [9], seed=3)
OFFSETS = CLOSED[:-1]
GRID = IDS[:12].view(4, 3)
fused_or_not = pytest.mark.parametrize("fused", [{}, {"optimizer": "sgd", "lr": 1}], ids=str)
every_mode = pytest.mark.parametrize("mode", ["sum", "mean", "max"])


def table(ours, dtype=torch.float32, **options):
    return ours.from_pretrained(randn(11, 5, dtype=dtype), freeze=False, **options)


def after_sgd(module):
    """The weights after a step of size 1, whether or not the module has taken it itself."""
    if getattr(module, "optimizer", None) is None:
        return (module.weight - module.weight.grad).detach().cpu()
    assert module.weight.grad is None
    return module.weight.detach().cpu()


def assert_same_step(ours, theirs, *inputs):
    actual = train_step(ours, *(x.to(ours.weight.device) for x in inputs))
    assert_close(actual.cpu(), train_step(theirs, *inputs))
    assert_close(after_sgd(ours), after_sgd(theirs))


BAG_CASES = {
    "offsets": ({}, IDS, OFFSETS),
    "int32": ({"padding_idx": 1}, IDS.int(), OFFSETS.int()),
    "last offset": ({"include_last_offset": True}, IDS, CLOSED),
    "2-D": ({}, GRID),
    "2-D, transposed": ({"include_last_offset": True}, GRID.t()),
    "padding": ({"padding_idx": int(IDS[0])}, IDS, OFFSETS),
    "negative padding": ({"padding_idx": -1}, longs(10, 10, 10, 3).view(2, 2)),
    "only padding": ({"padding_idx": 0}, torch.zeros(50, 100, dtype=torch.int64)),
    "max_norm": ({"max_norm": 2.0, "padding_idx": int(IDS[0])}, IDS, OFFSETS),
    "norm_type": ({"max_norm": 3.0, "norm_type": 1.0}, GRID),
    "float64": ({"dtype": torch.float64}, IDS, OFFSETS),
    "empty bags": ({}, longs(0, 1, 2, 3, 4), longs(0, 0, 1, 1, 3, 3, 4, 5)),
    "only an empty bag": ({}, longs(), longs(0)),
}


@fused_or_not
@every_mode
@pytest.mark.parametrize("case", BAG_CASES)
def test_bags_match_torch(device, fused, mode, case):
    options, *inputs = BAG_CASES[case]
    ours = table(EmbeddingBag, mode=mode, **options, **fused).to(device)
    assert_same_step(ours, table(nn.EmbeddingBag, mode=mode, **options), *inputs)


@fused_or_not
@pytest.mark.parametrize("ids", [IDS, GRID.t().int(), IDS[0], GRID[:0], GRID[None]], ids=range(5))
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"padding_idx": int(IDS[0])},
        {"max_norm": 2.0},
        {"scale_grad_by_freq": True, "padding_idx": int(IDS[1])},
        {"sparse": True},
        {"dtype": torch.float64},
    ],
    ids=str,
)
def test_embeddings_match_torch(device, fused, ids, options):
    ours = table(Embedding, **options, **fused).to(device)
    assert_same_step(ours, table(nn.Embedding, **options), ids)


@fused_or_not
@pytest.mark.parametrize("options", [{}, {"padding_idx": int(IDS[0])}, {"sparse": True}], ids=str)
def test_sample_weights_match_torch(device, fused, options):
    ours = table(EmbeddingBag, mode="sum", **options, **fused).to(device)
    theirs = table(nn.EmbeddingBag, mode="sum", **options)
    actual, expected = (randn(4, 3).requires_grad_() for _ in "ab")
    train_step(ours, GRID.to(device), None, actual.to(device))
    train_step(theirs, GRID, None, expected)
    assert_close([actual.grad, after_sgd(ours)], [expected.grad, after_sgd(theirs)])
    if not fused:
        assert ours.weight.grad.is_sparse == theirs.weight.grad.is_sparse


@fused_or_not
@pytest.mark.parametrize("option", ["scale_grad_by_freq", "sparse", "padding_idx"])
@pytest.mark.parametrize(
    ("mode", "fold"), [("sum", torch.sum), ("mean", torch.mean), ("max", torch.amax)]
)
def test_a_bag_is_an_embedding_and_a_fold(device, fused, option, mode, fold):
    """This also covers the mixes of options that torch's bags refuse."""
    ids, scales = longs(2, 3, 7, 7, 3, 7).view(2, 3), randn(2, 3)
    options = {option: 9 if option == "padding_idx" else True}
    ours = table(EmbeddingBag, mode=mode, **options, **fused).to(device)
    theirs = table(nn.Embedding, **options)
    actual = train_step(ours, ids.to(device), None, scales.to(device))
    expected = train_step(lambda: fold(theirs(ids) * scales[..., None], 1))
    assert_close([actual.cpu(), after_sgd(ours)], [expected, after_sgd(theirs)])


@fused_or_not
def test_nested_input(fused):
    nested = torch.nested.nested_tensor_from_jagged(IDS, CLOSED)
    assert_same_step(table(EmbeddingBag, **fused), table(nn.EmbeddingBag), nested)
    rows = table(Embedding, **fused)(nested)
    assert_equal([rows.values(), rows.offsets()], [randn(11, 5)[IDS], CLOSED])


@fused_or_not
@every_mode
def test_no_bags(device, fused, mode):
    module = table(EmbeddingBag, mode=mode, **fused).to(device)
    assert train_step(module, IDS[:6].to(device), longs(device=device)).shape == (0, 5)
    assert_equal(train_step(module, GRID[:, :0].to(device)).cpu(), torch.zeros(4, 5))
    assert_equal(after_sgd(module), randn(11, 5))


@fused_or_not
def test_a_tie_gives_the_gradient_to_the_first_id(device, fused):
    weight = torch.full((2, 1), 5.0, device=device)
    module = EmbeddingBag.from_pretrained(weight, False, mode="max", **fused)
    module(longs(1, 0, device=device)[None]).sum().backward()
    assert after_sgd(module).tolist() == [[5], [4]]


@every_half
@every_mode
def test_duplicates_are_summed_in_float32(device, dtype, mode):
    weight = torch.zeros(2, 3, dtype=dtype, device=device)
    module = EmbeddingBag.from_pretrained(weight, False, mode=mode, optimizer="adagrad", lr=1)
    out = module(torch.ones(4097, 1, dtype=torch.int64, device=device))
    out.sum().backward()
    assert out.dtype == dtype
    assert_equal(module.first_state.cpu(), torch.tensor([0.0] * 3 + [4097.0**2] * 3))


@every_mode
@pytest.mark.parametrize("padding_idx", [None, int(IDS[0])])
def test_two_derivatives_without_an_optimizer(mode, padding_idx):
    module = table(EmbeddingBag, torch.float64, mode=mode, padding_idx=padding_idx)

    def lookup(weight, scales):
        return torch.func.functional_call(module, {"weight": weight}, (IDS, OFFSETS, scales))

    scales = randn(len(IDS), dtype=torch.float64, seed=1)
    assert_two_derivatives(lookup, module.weight, scales.requires_grad_())


@every_optimizer
@pytest.mark.parametrize("mode", ["mean", "max", None])
def test_fused_optimizers_follow_the_formulas(device, kind, mode):
    """Evaluation takes no step, the padding row does not decay, and clipping precedes the sum."""
    padding, betas = int(IDS[0]), (0.5, 0.75)
    options = {"dtype": torch.float64, "padding_idx": padding} | ({"mode": mode} if mode else {})
    hyper = {"lr": 0.1, "eps": 0.2, "betas": betas, "weight_decay": 0.3, "max_gradient": 0.4}
    ours = table(EmbeddingBag if mode else Embedding, **options, optimizer=kind, **hyper).to(device)
    theirs = table(nn.EmbeddingBag if mode else nn.Embedding, **options)
    state = [
        torch.zeros_like(s, device="cpu").view(11, -1).squeeze(1)
        for s in (ours.first_state, ours.second_state)
        if s is not None
    ]
    decay = {"decoupled" if len(state) == 2 else "l2": 0.3}
    touched = (GRID.flatten().bincount(minlength=11) > 0) & (torch.arange(11) != padding)
    for step in (1, 2):
        ours(GRID.to(device))
        grad = randn(*train_step(ours, GRID.to(device), seed=step).shape, seed=100 + step).double()
        (g,) = torch.autograd.grad(theirs(GRID), theirs.weight, grad.clamp(-0.4, 0.4))
        theirs.weight.data, state = updated_where(
            touched, kind, theirs.weight, g, state, step, 0.1, 0.2, betas, **decay
        )
        assert_close(ours.weight.cpu(), theirs.weight)


@pytest.mark.parametrize(
    ("kind", "optimizer", "options"),
    [
        ("sgd", torch.optim.SGD, {}),
        (OptimType.EXACT_ADAGRAD, torch.optim.Adagrad, {"eps": 1e-8}),
        ("adam", torch.optim.AdamW, {}),
        ("adam", torch.optim.Adam, {}),
    ],
)
def test_schedulers_drive_it_as_they_drive_torchs_optimizers(kind, optimizer, options):
    mode = {"weight_decay_mode": "l2"} if optimizer is torch.optim.Adam else {}
    ours = table(Embedding, torch.float64, optimizer=kind, weight_decay=0.1, **mode)
    theirs = table(nn.Embedding, torch.float64)
    handles = ours.optimizer, optimizer(theirs.parameters(), weight_decay=0.1, **options)
    outer = torch.optim.AdamW(ours.parameters(), lr=100)
    for module, handle in zip((ours, theirs), handles, strict=True):
        schedule = torch.optim.lr_scheduler.OneCycleLR(handle, 1, 8, cycle_momentum=kind == "adam")
        for step in range(6):
            handle.zero_grad()
            train_step(module, torch.arange(20) % 11, seed=step)
            outer.step()
            handle.step()
            schedule.step()
    assert_close(ours.weight, theirs.weight)


def test_the_handle():
    handle = Embedding(3, 2, optimizer="adam", lr=0.5).optimizer
    other = Embedding(3, 2, optimizer="adam").optimizer
    other.load_state_dict(handle.state_dict())
    assert other.hyper_parameters()["lr"] == 0.5
    assert handle.step(lambda: 7) == 7
    assert Embedding(3, 2).optimizer is None
    with raises(ValueError, "must be that of sgd, got that of adam"):
        Embedding(3, 2, optimizer="sgd").optimizer.load_state_dict(handle.state_dict())
    with raises(ValueError, "only its own module's tables"):
        handle.add_param_group({"params": [torch.ones(1)]})


@fused_or_not
@pytest.mark.parametrize("name", ["Embedding", "EmbeddingBag"])
def test_a_seed_gives_torchs_weights_and_leaves_the_same_generator(fused, name):
    def draw(module, **options):
        torch.manual_seed(0)
        return module(3000, 32, padding_idx=2, **options).weight, torch.rand(1)

    assert_equal(draw(globals()[name], **fused), draw(getattr(nn, name)))


@every_mode
def test_a_frozen_table_is_not_updated(mode):
    module = EmbeddingBag.from_pretrained(randn(11, 5), mode=mode, optimizer="adam")
    before, scales = snapshot(module), torch.ones(4, 3, requires_grad=True)
    assert not module(GRID).requires_grad
    train_step(module, GRID, None, scales)
    assert scales.grad.any()
    assert_equal(module.state_dict(), before)


def test_another_use_of_the_weight_cannot_see_the_update_unnoticed():
    module = table(Embedding, optimizer="sgd")
    tied = torch.ones(1, 11, requires_grad=True) @ module.weight
    module(IDS).sum().backward()
    with raises(RuntimeError, "modified by an inplace operation"):
        tied.sum().backward()


def test_a_computed_weight_is_refused():
    module = nn.utils.parametrizations.weight_norm(table(Embedding, optimizer="sgd"))
    with raises(RuntimeError, "that a fused optimizer can update in place"):
        module(IDS)


@fused_or_not
@every_mode
def test_ids_after_the_last_offset_are_in_no_bag(fused, mode):
    ours = table(EmbeddingBag, mode=mode, include_last_offset=True, **fused)
    theirs = table(nn.EmbeddingBag, mode=mode)
    assert_close(train_step(ours, IDS, longs(0, 2, 5)), train_step(theirs, IDS[:5], longs(0, 2)))
    assert_close(after_sgd(ours), after_sgd(theirs))


@fused_or_not
@pytest.mark.parametrize("kind", [Embedding, EmbeddingBag])
@pytest.mark.parametrize("how", ["export", "trace"])
@pytest.mark.filterwarnings("ignore:.*torch.jit.trace")
@pytest.mark.usefixtures("unwarned")
def test_a_recorded_program_looks_up_other_ids(fused, kind, how):
    if how == "trace" and not hasattr(torch.jit, "trace"):
        pytest.skip("this torch has no torch.jit.trace")
    module = table(kind, **fused)
    warns = pytest.warns(UserWarning, match="traced or exported program has only the lookup")
    with warns if fused else contextlib.nullcontext():
        program = (torch.jit.trace if how == "trace" else torch.export.export)(module, (GRID,))
    run = program if how == "trace" else program.module()
    assert_close(run(GRID.flip(0)), module(GRID.flip(0)))


def test_a_device_without_kernels():
    ids = GRID.to("meta")
    assert EmbeddingBag(11, 5, device="meta")(ids).shape == (4, 5)
    with raises(RuntimeError, "a fused optimizer cannot run on meta"):
        Embedding(11, 5, device="meta", optimizer="sgd")(ids)


@fused_or_not
@pytest.mark.parametrize(
    ("module", "inputs", "error", "message"),
    [
        (Embedding, [longs(0, 2, 100, 2)], IndexError, "100"),
        (Embedding, [longs(0, -1)], IndexError, "-1"),
        (Embedding, [IDS.float()], TypeError, "input must be int32 or int64, got float32"),
        (EmbeddingBag, [longs(0, 2, 11, 2), longs(0)], IndexError, "11"),
        (EmbeddingBag, [IDS, longs(1, 2)], ValueError, "offsets"),
        (EmbeddingBag, [IDS, longs(0, 3, 2)], ValueError, "offsets"),
        (EmbeddingBag, [IDS, longs(0, 999)], ValueError, "offsets"),
        (EmbeddingBag, [IDS], ValueError, "needs offsets"),
        (EmbeddingBag, [GRID, OFFSETS], ValueError, "takes no offsets"),
        (EmbeddingBag, [GRID[None]], ValueError, "one or two dimensions, got shape [1, 4, 3]"),
        (EmbeddingBag, [IDS, OFFSETS[None]], ValueError, "offsets must have one dimension"),
        (EmbeddingBag, [IDS, OFFSETS, randn(2)], ValueError, "per_sample_weights must have"),
    ],
)
def test_bad_input_changes_nothing(device, fused, module, inputs, error, message):
    module = table(module, max_norm=0.1, padding_idx=2, **fused).to(device)
    before = snapshot(module)
    with raises(error, message):
        module(*(x.to(device) for x in inputs))
    assert_equal(module.state_dict(), before)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"mode": "min"}, ValueError, "mode must be sum, mean or max, got 'min'"),
        ({"lr": 1}, TypeError, "without an optimizer takes no lr"),
        ({"optimizer": "lion"}, ValueError, "optimizer must be one of sgd, "),
        ({"optimizer": torch.optim.SGD}, TypeError, "optimizer must be a member of OptimType"),
        ({"optimizer": "sgd", "momentum": 0.9}, TypeError, "momentum"),
        ({"optimizer": "sgd", "lr": -1}, ValueError, "lr must be at least 0"),
        ({"optimizer": "sgd", "weight_decay_mode": "l1"}, ValueError, "got 'l1'"),
        ({"optimizer": "sgd", "dtype": torch.int32}, TypeError, "weight must be float16"),
    ],
)
def test_refused_options(options, error, message):
    with raises(error, message):
        EmbeddingBag(3, 2, **options)
