"""FBGEMM's interface: options, bounds checks, accessors and autograd."""

import copy
import enum
import warnings
from functools import partial
from types import SimpleNamespace

import pytest
import torch
from torch.utils.checkpoint import checkpoint

from embedding_cases import (
    longs,
    random_bags,
    snapshot,
    specs,
    tables,
    train_step,
)
from helpers import TORCH_LAYOUTS, assert_equal, raises, randn, run_python
from rowfold.embedding import (
    BoundsCheckMode,
    ComputeDevice,
    EmbeddingLocation,
    OptimType,
    PoolingMode,
    SparseType,
    WeightDecayMode,
)
from rowfold.embedding import SplitTableBatchedEmbeddingBagsCodegen as Tables

SHAPES = [(3, 4), (5, 2)]
IDS, OFFSETS = longs(0, 2, 2, 4, 1), longs(0, 1, 3, 3, 5)
needs_torchscript = pytest.mark.skipif(
    not hasattr(torch.jit, "script"), reason="this torch has no TorchScript"
)


def test_it_needs_torch_alone_and_loads_on_first_use():
    code = """
        import sys

        sys.modules.update(dict.fromkeys(["torch_geometric", "fbgemm_gpu", "xxhash", "scipy"]))
        import rowfold as rf

        print("torch" in sys.modules, rf.embedding.EmbeddingBag(3, 2, optimizer="sgd"))
    """
    assert run_python(code) == "False EmbeddingBag(3, 2, mode='mean', optimizer='sgd')"


def test_defaults():
    module = Tables(specs(SHAPES))
    assert_equal(module.weights, torch.zeros(22))
    train_step(module, IDS, OFFSETS)
    assert_equal(module.split_embedding_weights()[0][0], -0.01 * randn(2, 6, seed=100)[0, :4])
    assert [p.numel() for p in module.parameters()] == [0]
    assert module.bounds_check_mode == BoundsCheckMode.WARNING


def test_another_librarys_enums_are_read_by_name():
    optimizers = enum.Enum("EmbOptimType", {"ADAM": 7, "SHAMPOO": 8})
    types = enum.Enum("SparseType", {"FP16": "half"})
    module = tables(SHAPES, optimizer=optimizers.ADAM, weights_precision=types.FP16)
    assert module.optimizer is OptimType.ADAM
    assert module.weights.dtype == torch.float16
    assert types.FP16 == module.weights_precision != SparseType.FP32
    assert {types.FP16: 1}[module.weights_precision] == 1
    with raises(NotImplementedError, "OptimType.SHAMPOO is not implemented"):
        tables(SHAPES, optimizer=optimizers.SHAMPOO)


def test_options_that_cannot_matter_are_accepted():
    module = tables(
        SHAPES,
        cache_precision=SparseType.FP16,
        cache_load_factor=0.5,
        embedding_shard_info=[(3, 4, 0, 0)],
        res_params=object(),
        enable_raw_embedding_streaming=False,
        extra_optimizer_config=SimpleNamespace(use_rowwise_bias_correction=False),
        optimizer_state_dtypes={"momentum1": SparseType.FP32},
        embedding_table_index_type=torch.int32,
        table_names=["a", "b"],
        device="cpu",
    )
    assert_equal(module(IDS, OFFSETS), tables(SHAPES)(IDS, OFFSETS))


HOST, CPU = EmbeddingLocation.HOST, ComputeDevice.CPU
CACHED = [(3, 4, EmbeddingLocation.MANAGED_CACHING, ComputeDevice.CUDA)]
CORRECTION = SimpleNamespace(use_rowwise_bias_correction=True)
WRITEBACK = {"extra_optimizer_config": SimpleNamespace(use_writeback_bwd_prehook=True)}


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"optimizer": OptimType.LARS_SGD}, NotImplementedError, "LARS_SGD"),
        ({"optimizer": OptimType.NONE}, NotImplementedError, "OptimType.NONE"),
        ({"weights_precision": SparseType.INT8}, NotImplementedError, "weights_precision: Sparse"),
        ({"output_dtype": SparseType.FP8}, NotImplementedError, "output_dtype: SparseType.FP8"),
        ({"weight_decay_mode": WeightDecayMode.COUNTER}, NotImplementedError, "COUNTER"),
        ({"global_weight_decay": object()}, NotImplementedError, "global_weight_decay"),
        ({"prefetch_pipeline": True}, NotImplementedError, "prefetch_pipeline"),
        ({"extra_optimizer_config": CORRECTION}, NotImplementedError, "rowwise_bias_correction"),
        (WRITEBACK, NotImplementedError, "use_writeback_bwd_prehook is not implemented with pool"),
        (WRITEBACK | {"optimizer": OptimType.ADAM}, ValueError, "needs EXACT_SGD, got ADAM"),
        ({"optimizer_state_dtypes": {"m": SparseType.BF16}}, NotImplementedError, "BF16"),
        ({"embedding_specs": CACHED}, NotImplementedError, "MANAGED_CACHING"),
        ({"learning_rat": 1}, TypeError, "no argument 'learning_rat'"),
        ({"pooling_mode": BoundsCheckMode.FATAL}, TypeError, "pooling_mode must be a member"),
        ({"pooling_mode": PoolingMode.NONE}, ValueError, "tables of one dim, got [4, 2]"),
        ({"embedding_specs": []}, ValueError, "at least one table"),
        ({"embedding_specs": [(3, 4)]}, ValueError, "embedding_specs[0] must be (rows"),
        ({"embedding_specs": [(-3, 4, HOST, CPU)]}, ValueError, "must have positive sizes"),
        ({"embedding_specs": [(4, 0, HOST, CPU)]}, ValueError, "got 4 rows of 0"),
        ({"embedding_specs": [(2**31, 4, HOST, CPU)]}, ValueError, "rows in all"),
        ({"embedding_specs": [(3, 4, HOST, ComputeDevice.CUDA)]}, ValueError, "HOST with CUDA"),
        ({"embedding_specs": specs(SHAPES) + specs(SHAPES, "cuda")}, ValueError, "one Compute"),
        ({"feature_table_map": [0, 0]}, ValueError, "every table from 0 to 1"),
        ({"feature_table_map": [0, 1, -1]}, ValueError, "every table from 0 to 1"),
        ({"device": "cuda"}, ValueError, "device must be cpu"),
        ({"learning_rate": float("nan")}, ValueError, "lr must be at least 0"),
        ({"beta2": 1}, ValueError, "beta2 must be at least 0 and below 1"),
        ({"max_norm": -1}, ValueError, "max_norm must be at least 0"),
        ({"gradient_clipping": True, "max_gradient": 0}, ValueError, "max_gradient must be pos"),
    ],
)
def test_refused_options(options, error, message):
    with raises(error, message):
        Tables(**{"embedding_specs": specs(SHAPES), **options})


@pytest.mark.parametrize("kind", ["rowwise_adagrad", "adam"])
def test_an_empty_table_changes_nothing_for_the_others(kind, device):
    module = tables([(3, 4), (0, 6), (5, 2)], kind=kind, device=device)
    plain = tables(SHAPES, kind=kind, device=device)
    assert module.split_embedding_weights()[1].shape == (0, 6)
    assert {len(state) for state in module.split_optimizer_states()[1]} == {0}
    assert module.total_hash_size == 8
    module.split_embedding_weights()[2].copy_(plain.split_embedding_weights()[1])
    out = module(IDS.to(device), longs(0, 1, 3, 3, 3, 3, 5, device=device))
    expected = plain(IDS.to(device), OFFSETS.to(device))
    assert_equal(out[:, 4:10], torch.zeros(2, 6, device=device))
    for result in (out, expected):
        result.square().sum().backward()
    torch.testing.assert_close(
        module.split_embedding_weights()[::2], plain.split_embedding_weights()
    )


@pytest.mark.parametrize("mode", ["FATAL", "WARNING", "IGNORE", "NONE"])
@pytest.mark.parametrize("sizes", [None, [[1, 2], [1, 0]]])
def test_an_id_in_an_empty_table_is_never_repaired(mode, sizes, device):
    module = tables([(5, 2), (0, 2)], device=device, bounds_check_mode=BoundsCheckMode[mode])
    look_up = partial(module, longs(4, 0, device=device), batch_size_per_feature_per_rank=sizes)
    assert look_up(longs(0, 1, 2, 2, 2, device=device)).numel() == 8
    with raises(IndexError, "table 1 has no rows, so feature 1 must have no ids, got 1"):
        look_up(longs(0, 1, 1, 1, 2, device=device))


def test_buffers_by_fbgemms_names():
    module = tables(SHAPES, kind="partial_rowwise_adam")
    train_step(module, IDS, OFFSETS)
    module.get_optimizer_buffer("momentum2_host").fill_(7)
    assert_equal(module.get_optimizer_state()[1]["exp_avg_sq"], torch.full((5,), 7.0))
    assert_equal(module.get_optimizer_buffer("momentum1_host"), module.first_state)
    assert module.momentum1_dev.numel() == 0
    assert not hasattr(tables(SHAPES), "momentum1_host")
    assert module.get_optimizer_buffer("iter").item() == 1
    for name in ("momentum1_host", "weights_disk", "weights"):
        with raises(ValueError, f"a module with sgd has no buffer {name!r}"):
            tables(SHAPES).get_optimizer_buffer(name)


def test_evicting_rows_is_refused_where_fbgemm_would_act():
    eviction = longs(1), longs(0, 1), longs(0), longs(0)
    module = tables(SHAPES, kind="adagrad")
    module.reset_embedding_weight_momentum(*eviction)
    assert_equal(module.weights, tables(SHAPES).weights)
    with raises(NotImplementedError, "reset_embedding_weight_momentum is not implemented"):
        tables(SHAPES, kind="rowwise_adagrad").reset_embedding_weight_momentum(*eviction)


def test_decay_without_a_mode_warns_and_does_nothing():
    with pytest.warns(UserWarning, match="weight_decay has no effect"):
        module = tables(SHAPES, weight_decay=0.5)
    plain = tables(SHAPES)
    for each in (module, plain):
        train_step(each, IDS, OFFSETS)
    assert_equal(module.weights, plain.weights)


@pytest.mark.parametrize("kind", ["sgd", "adagrad"])
@pytest.mark.parametrize("option", ["weight_decay", "max_norm"])
def test_applying_what_fbgemm_ignores_warns(kind, option):
    with pytest.warns(UserWarning, match=f"applies {option} with EXACT_.* FBGEMM ignores it"):
        tables(SHAPES, None, kind, weight_decay_mode=WeightDecayMode.L2, **{option: 0.5})


# The ids and offsets given, what they are repaired to, and the error if they are not.
FAULTS = {
    "too large": ([0, 2, 100, 2], [0, 2, 4], [0, 2, 0, 2], [0, 2, 4], IndexError),
    "the next table's": ([3, 2, 3, 2], [0, 2, 4], [0, 2, 3, 2], [0, 2, 4], IndexError),
    "negative": ([1, -2, 1, 2], [0, 2, 4], [1, 0, 1, 2], [0, 2, 4], IndexError),
    "wraps in 32 bits": ([1, 2**32 + 1, 1, 2], [0, 2, 4], [1, 0, 1, 2], [0, 2, 4], IndexError),
    "ends early": ([1, 2, 1, 2], [0, 2, 3], [1, 2, 1, 2], [0, 2, 4], ValueError),
    "ends late": ([1, 2, 1, 2], [0, 2, 9], [1, 2, 1, 2], [0, 2, 4], ValueError),
    "negative start": ([1, 2, 1, 2], [-1, 2, 4], [1, 2, 1, 2], [0, 2, 4], ValueError),
    "goes backwards": ([1, 2, 1, 2], [0, 7, 4], [1, 2, 1, 2], [0, 4, 4], ValueError),
}


@pytest.mark.parametrize("mode", BoundsCheckMode, ids=lambda mode: mode.name)
@pytest.mark.parametrize("fault", FAULTS)
def test_bounds_checks(device, mode, fault):
    *lists, error = FAULTS[fault]
    ids, offsets, good_ids, good_offsets = (longs(*values, device=device) for values in lists)
    module, plain = (tables(SHAPES, None, "adam", device, bounds_check_mode=mode) for _ in "ab")
    if "FATAL" in mode.name or (mode.name == "NONE" and device == "cpu"):
        with pytest.raises(error, match="indices" if error is IndexError else "offsets") as raised:
            module(ids, offsets)
        assert isinstance(raised.value, RuntimeError)  # As FBGEMM's is.
    else:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            out = train_step(module, ids, offsets)
        assert len(caught) == ("WARNING" in mode.name and device == "cpu")
        assert module.bounds_check_warning.tolist() == ["WARNING" in mode.name]
        assert_equal(out, train_step(plain, good_ids, good_offsets))
    assert_equal(module.state_dict(), plain.state_dict())
    assert [ids.tolist(), offsets.tolist()] == lists[:2]
    module(good_ids, good_offsets)
    assert module.bounds_check_warning.tolist() == [0]


@pytest.mark.parametrize("fault", FAULTS)
def test_prepare_inputs_gives_what_a_lookup_reads(device, fault):
    ids, offsets, *good = (longs(*values, device=device) for values in FAULTS[fault][:4])
    module = tables(SHAPES, device=device, bounds_check_mode=BoundsCheckMode.IGNORE)
    assert_equal(list(module.prepare_inputs(ids, offsets)[:2]), good)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_writing_back_trains_from_each_features_first_lookup_of_an_id(device, dtype):
    options = {"pooling_mode": PoolingMode.NONE, "learning_rate": 1, **WRITEBACK}
    module = Tables(specs([(3, 1), (3, 1)], device), **options)
    ids, offsets = longs(2, 0, 2, 2, 2, device=device), longs(0, 3, 3, 3, 5, device=device)
    module(ids.to(dtype), offsets).backward(-torch.arange(1.0, 6, device=device)[:, None])
    assert module.weights.tolist() == [2, 0, 1, 0, 0, 4]


def test_the_environment_overrides_the_bounds_check_mode(monkeypatch):
    monkeypatch.setenv("FBGEMM_TBE_BOUNDS_CHECK_MODE", "6")
    assert tables(SHAPES).bounds_check_mode == BoundsCheckMode.FATAL
    monkeypatch.setenv("FBGEMM_TBE_BOUNDS_CHECK_MODE", "loud")
    with raises(ValueError, "FBGEMM_TBE_BOUNDS_CHECK_MODE must be from 0 to 6, got 'loud'"):
        tables(SHAPES)


SIZES = "batch_size_per_feature_per_rank"


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"indices": IDS.float()}, TypeError, "indices must be int32 or int64, got float32"),
        ({"indices": IDS.tolist()}, TypeError, "indices must be a torch tensor, got list"),
        ({"indices": IDS[None]}, ValueError, "indices must have one dimension"),
        ({"offsets": OFFSETS.to("meta")}, RuntimeError, "offsets must be on cpu"),
        ({"offsets": longs(0, 1, 3, 5)}, ValueError, "offsets"),
        ({"offsets": longs()}, ValueError, "offsets"),
        ({"per_sample_weights": torch.ones(4)}, ValueError, "the ids' shape [5], got shape [4]"),
        ({"per_sample_weights": [1] * 5}, TypeError, "per_sample_weights must be a torch"),
        ({"feature_requires_grad": longs(1)}, ValueError, "feature_requires_grad must have shape"),
        ({SIZES: [[4]]}, ValueError, "a list for each of 2 features, got 1"),
        ({SIZES: [[1, 1], [2]]}, ValueError, "must have 2 batch sizes"),
        ({SIZES: [[5], [-1]]}, ValueError, "a batch size must be from 0"),
        ({SIZES: [[1], [1]]}, ValueError, "offsets"),
        ({"vbe_output": torch.zeros(12)}, NotImplementedError, "vbe_output"),
    ],
)
def test_bad_arguments_change_nothing(arguments, error, message):
    module = tables(SHAPES, kind="adam")
    before = snapshot(module)
    with raises(error, message):
        module(**{"indices": IDS, "offsets": OFFSETS, **arguments})
    assert_equal(module.state_dict(), before)


def test_no_pooling_gives_a_row_for_each_id(device):
    module = tables([(3, 4)], device=device, pooling_mode=PoolingMode.NONE)
    ids, offsets = longs(2, 0, device=device), longs(0, 2, device=device)
    assert_equal(module(ids, offsets), module.weights.view(3, 4)[ids])
    with raises(ValueError, "per_sample_weights needs PoolingMode.SUM or MEAN"):
        module(ids, offsets, ids.float())


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("adagrad", {"sum": (5, 2)}),
        ("rowwise_adagrad", {"sum": (5,)}),
        ("lamb", {"exp_avg": (5, 2), "exp_avg_sq": (5, 2)}),
        ("partial_rowwise_adam", {"exp_avg": (5, 2), "exp_avg_sq": (5,)}),
    ],
)
def test_state_accessors_are_live_views(kind, expected):
    module = tables(SHAPES, kind=kind)
    state = module.get_optimizer_state()[1]
    assert {name: view.shape for name, view in state.items()} == expected
    train_step(module, IDS, OFFSETS)
    assert all(view[4].all() and not view[0].any() for view in state.values())
    assert_equal(list(state.values()), module.split_optimizer_states()[1])


def test_a_parameter_can_be_copied_into_the_views():
    module = tables(SHAPES)
    module.weights_host.copy_(torch.ones(22, requires_grad=True))
    module.split_embedding_weights()[1].copy_(torch.ones(5, 2, requires_grad=True) * 2)
    assert train_step(module, IDS, OFFSETS)[1].tolist() == [2] * 4 + [4] * 2


def test_attributes():
    module = tables(SHAPES, [1, 0, 1])
    assert module.get_optimizer_state() == module.split_optimizer_states() == []
    assert (module.total_D, module.max_D, module.total_hash_size) == (8, 4, 8)
    assert module.D_offsets.tolist() == [0, 2, 6, 8]
    assert module.rows_per_table.tolist() == [5, 3, 5]
    assert module.weights_physical_offsets == [0, 12]
    assert module.weights_dev.numel() == module.weights_uvm.numel() == 0
    module.init_embedding_weights_uniform(2, 3)
    assert module.weights_host.floor().tolist() == [2] * 22


def test_settings_changed_later_act_like_those_given_at_first():
    settings = {"eps": 0.5, "beta1": 0.5, "beta2": 0.7, "weight_decay": 0.1}
    given = tables(SHAPES, kind="adam", learning_rate=0.3, **settings)
    changed = tables(SHAPES, kind="adam")
    changed.update_hyper_parameters(settings)
    changed.set_learning_rate(0.3)
    with raises(NotImplementedError, "'lower_bound' is not implemented"):
        changed.update_hyper_parameters({"lr": 9, "lower_bound": 0})
    assert changed.get_learning_rate() == 0.3
    for module in (given, changed):
        train_step(module, IDS, OFFSETS)
    assert_equal(changed.state_dict(), given.state_dict())


def test_every_forward_counts_and_a_backward_uses_its_own_count():
    counted, told = (tables(SHAPES, kind="adam") for _ in "ab")
    with torch.inference_mode():
        counted(IDS, OFFSETS)
    out = counted(IDS, OFFSETS)
    counted(IDS, OFFSETS)
    out.sum().backward()
    told.set_optimizer_step(1)
    told(IDS, OFFSETS).sum().backward()
    assert (counted.iter.item(), told.iter.item()) == (3, 2)
    assert_equal(counted.weights, told.weights)


def test_a_module_made_in_inference_mode_works_outside_it():
    with torch.inference_mode():
        module = tables(SHAPES)
    with torch.no_grad():
        assert_equal(module(IDS, OFFSETS), tables(SHAPES)(IDS, OFFSETS))


def test_feature_requires_grad(device):
    ids, offsets = IDS.to(device), OFFSETS.to(device)
    every, some = (torch.ones(5, device=device, requires_grad=True) for _ in "ab")
    train_step(tables(SHAPES, device=device), ids, offsets, every)
    train_step(tables(SHAPES, device=device), ids, offsets, some, torch.tensor([False, True]))
    assert every.grad.all()
    assert_equal(some.grad, every.grad * longs(0, 0, 0, 1, 1, device=device))


@pytest.mark.parametrize("layout", TORCH_LAYOUTS)
def test_any_strides(layout):
    scales, grad = (TORCH_LAYOUTS[layout](x) for x in (randn(5), randn(2, 6)))
    strided, dense = tables(SHAPES), tables(SHAPES)
    strided(IDS.repeat_interleave(2)[::2], OFFSETS.int(), scales).backward(grad)
    dense(IDS, OFFSETS, torch.tensor(scales.tolist())).backward(torch.tensor(grad.tolist()))
    assert_equal(strided.weights, dense.weights)


@pytest.mark.parametrize("bags", [2, 20000])
def test_the_output_and_the_ids_may_be_edited_before_backward(bags):
    ids, offsets = random_bags([3, 5], [bags] * 2)
    edited, plain = tables(SHAPES), tables(SHAPES)
    plain(ids, offsets).relu().sum().backward()
    out = edited(ids, offsets).relu_()
    ids.fill_(1000)
    offsets.fill_(-1)
    out.sum().backward()
    assert_equal(edited.weights, plain.weights)


def test_what_autograd_refuses_changes_nothing():
    module = tables(SHAPES)
    spent, fresh = (module(IDS, OFFSETS).sum() for _ in "ab")
    spent.backward()
    before = snapshot(module)
    with raises(RuntimeError, "backward through the graph a second time"):
        spent.backward()
    with raises(RuntimeError, "has no second derivative"):
        torch.autograd.grad(fresh, module.parameters(), create_graph=True, allow_unused=True)
    assert_equal(module.state_dict(), before)


def test_weights_that_were_replaced_since_the_forward_pass_are_not_updated():
    module = tables(SHAPES)
    out = torch.func.functional_call(module, {"weights": torch.ones(22)}, (IDS, OFFSETS))
    with raises(RuntimeError, "weights was replaced after the forward pass"):
        out.sum().backward()
    assert_equal(module.weights, tables(SHAPES).weights)


@pytest.mark.parametrize("how", ["autocast", "eval", "reentrant", "checkpoint", "prefetch"])
def test_the_surroundings_do_not_change_the_update(how):
    module, plain = (tables(SHAPES, kind="adagrad") for _ in "ab")
    scales = randn(5).requires_grad_()
    call = partial(module.train(how != "eval"), IDS, OFFSETS)
    if how in ("reentrant", "checkpoint"):
        call = partial(checkpoint, call, use_reentrant=how == "reentrant")
    elif how == "prefetch":
        module.prefetch(IDS, OFFSETS)
    with torch.autocast("cpu", enabled=how == "autocast"):
        out = train_step(call, scales)
    assert_equal(out, train_step(plain, IDS, OFFSETS, randn(5)))
    assert_equal([module.weights, module.first_state], [plain.weights, plain.first_state])


def test_a_frozen_module_still_gives_the_sample_weights_a_gradient():
    module = tables(SHAPES).requires_grad_(False)
    scales = torch.ones(5, requires_grad=True)
    module(IDS, OFFSETS, scales).sum().backward()
    assert_equal(module.weights, tables(SHAPES).weights)
    assert scales.grad[3] == module.split_embedding_weights()[1][4].sum()


def test_a_compiled_model_updates_as_an_eager_one_does():
    def run(wrap):
        module = tables(SHAPES, kind="adam")
        model = wrap(lambda ids: module(ids + 0, OFFSETS).square().sum())
        for _ in range(3):
            model(IDS).backward()
        return module.state_dict()

    torch.compiler.reset()
    assert_equal(run(lambda f: torch.compile(f, backend="aot_eager")), run(lambda f: f))


@pytest.mark.parametrize("name", ["weights_host", "momentum1_host"])
@pytest.mark.parametrize("how", ["data", "tensor", "parameter"])
def test_an_array_can_be_replaced(name, how):
    module, plain = (tables(SHAPES, kind="adagrad") for _ in "ab")
    values = torch.arange(22.0)
    getattr(plain, name).copy_(values)
    if how == "data":
        view = getattr(module, name)
        view.data = values
        assert_equal(view.data, values)
    else:
        setattr(module, name, values if how == "tensor" else torch.nn.Parameter(values))
    assert_equal(train_step(module, IDS, OFFSETS), train_step(plain, IDS, OFFSETS))
    assert_equal(module.state_dict(), plain.state_dict())
    assert_equal(values, getattr(plain, name).data)


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        ("weights_host", torch.ones(21), "have shape [22], got shape [21]"),
        ("weights_host", torch.ones(44)[::2], "with strides [2]"),
        ("weights_host", torch.ones(22).half(), "must be torch.float32 on cpu, got torch.float16"),
        ("weights_host", [1.0] * 22, "must be a tensor, got list"),
        ("weights_dev", torch.ones(22), "have shape [0], got shape [22]"),
    ],
)
def test_an_array_that_does_not_fit_is_refused(name, values, message):
    module = tables(SHAPES)
    with raises(ValueError, message):
        getattr(module, name).data = values
    assert_equal(module.weights, tables(SHAPES).weights)


@pytest.mark.parametrize("names", [["weights", "momentum1", "momentum2"], ["momentum2"]])
def test_preallocated_buffers_are_kept_and_trained_in_place(names):
    sizes, kind = {"weights": 22, "momentum1": 22, "momentum2": 8}, OptimType.PARTIAL_ROWWISE_ADAM
    buffers = {name: torch.arange(sizes[name]).float() for name in names}
    module = Tables(specs(SHAPES), optimizer=kind, preallocated_host_buffers=buffers)
    plain = Tables(specs(SHAPES), optimizer=kind)
    arrays = {name: plain.get_optimizer_buffer(f"{name}_host").data for name in names}
    for name in names:
        arrays[name].copy_(torch.arange(sizes[name]))
    assert_equal(train_step(module, IDS, OFFSETS), train_step(plain, IDS, OFFSETS))
    assert_equal([buffers, module.state_dict()], [arrays, plain.state_dict()])


@pytest.mark.parametrize(
    ("buffers", "message"),
    [
        ({"momentum1": torch.ones(22)}, "may hold only weights, got 'momentum1'"),
        ({"weights": torch.ones(2, 11)}, "got shape [2, 11]"),
        ({"weights": torch.ones(44)[::2]}, "strides [2]"),
        ({"weights": torch.ones(22).half()}, "torch.float16 on cpu"),
        ({"weights": torch.ones(22, device="meta")}, "torch.float32 on meta"),
    ],
)
def test_preallocated_buffers_that_do_not_fit(buffers, message):
    for error in (ValueError, AssertionError):
        with raises(error, message):
            Tables(specs(SHAPES), preallocated_host_buffers=buffers)


def test_optimizer_args_that_are_assigned_act_like_those_given_at_first():
    settings = {"eps": 0.5, "gradient_clipping": True, "max_gradient": 0.2, "max_norm": 1.5}
    settings |= {"weight_decay": 0.1, "weight_decay_mode": WeightDecayMode.L2.value, "eta": 3}
    given, changed = (tables(SHAPES, kind="rowwise_adagrad", **each) for each in (settings, {}))
    args = changed.optimizer_args
    with raises(ValueError, "beta1 must be at least 0"):
        changed.optimizer_args = args._replace(eps=2, beta1=-1)
    with raises(NotImplementedError, "use_rowwise_bias_correction"):
        changed.optimizer_args = args._replace(eps=2, use_rowwise_bias_correction=True)
    assert changed.optimizer_args == args
    changed.optimizer_args = args._replace(**settings)
    assert changed.optimizer_args == given.optimizer_args != args
    for module in (given, changed):
        train_step(module, IDS, OFFSETS)
    assert_equal(changed.state_dict(), given.state_dict())


def test_the_arguments_for_streaming_have_no_effect():
    out = tables(SHAPES)(IDS, OFFSETS, hash_zch_identities=IDS * 9, hash_zch_runtime_meta=IDS)
    assert_equal(out, tables(SHAPES)(IDS, OFFSETS))


class Model(torch.nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.tables = tables(SHAPES, kind=kind)

    def forward(self, ids, offsets, scales):
        return self.tables(ids, offsets, per_sample_weights=scales).sin() / self.tables.total_D


@pytest.mark.parametrize("kind", ["sgd", "adam"])
@needs_torchscript
def test_a_scripted_model_trains_and_resumes_as_an_eager_one_does(kind):
    original, plain = Model(kind), Model(kind)
    scripted = torch.jit.script(original)
    for step in range(4):
        results = []
        for model in (scripted, plain):
            model.tables.set_learning_rate(0.1 * step)
            scales = randn(5).requires_grad_()
            results.append([train_step(model, IDS, OFFSETS, scales), scales.grad])
        assert_equal(*results)
    assert_equal(scripted.tables.split_embedding_weights(), plain.tables.split_embedding_weights())
    resumed = torch.jit.script(Model(kind))
    resumed.load_state_dict(scripted.state_dict())
    for model in (scripted, original, resumed, copy.deepcopy(original)):
        assert_equal(model.state_dict(), plain.state_dict())


@needs_torchscript
def test_a_scripted_module_takes_the_other_arguments():
    scripted, plain = torch.jit.script(tables(SHAPES)), tables(SHAPES)
    options = {SIZES: [[1, 2], [1, 0]], "feature_requires_grad": longs(1, 0)}
    assert_equal(*(train_step(each, IDS, OFFSETS, **options) for each in (scripted, plain)))
    assert_equal(scripted.weights, plain.weights)


@pytest.mark.parametrize("change", [copy.deepcopy, torch.nn.Module.half])
@needs_torchscript
def test_a_scripted_module_that_has_left_its_tables_raises(change):
    with raises(RuntimeError, "call torch.jit.script again"):
        change(torch.jit.script(tables(SHAPES)))(IDS, OFFSETS)


@needs_torchscript
def test_a_scripted_module_cannot_be_saved_as_a_program(tmp_path):
    with raises(RuntimeError, "Could not export Python function call"):
        torch.jit.save(torch.jit.script(tables(SHAPES)), tmp_path / "tables.pt")


@needs_torchscript
def test_tracing_is_refused():
    with raises(RuntimeError, "torch.jit.trace would freeze these ids"):
        torch.jit.trace(tables(SHAPES), (IDS, OFFSETS), check_trace=False)
