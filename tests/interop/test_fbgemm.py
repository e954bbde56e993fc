"""rowfold's drop-in against FBGEMM's CPU build, wherever that is a sound oracle.

`make test-fbgemm` runs this in an environment that has FBGEMM and its release of torch.
"""

import importlib
import inspect
import json
import os
import subprocess
import sys
from functools import partial

import pytest
import torch
from torch.optim import swa_utils
from torch.testing import assert_close

import rowfold.embedding
from rowfold.cli import main
from rowfold.cli.bench.families.embedding import workloads

if not os.environ.get("ROWFOLD_REQUIRE_FBGEMM"):
    pytest.importorskip("fbgemm_gpu", reason="FBGEMM is not installed: run make test-fbgemm")
fbgemm = importlib.import_module("fbgemm_gpu.split_table_batched_embeddings_ops_training")

ROWWISE = "EXACT_ROWWISE_ADAGRAD"
every_optimizer = pytest.mark.parametrize("optimizer", ["EXACT_SGD", "EXACT_ADAGRAD", ROWWISE])

ENUMS = {
    "optimizer": "OptimType",
    "pooling_mode": "PoolingMode",
    "bounds_check_mode": "BoundsCheckMode",
    "weight_decay_mode": "WeightDecayMode",
    "weights_precision": "SparseType",
    "output_dtype": "SparseType",
}
# Rows and widths. A batch repeats the rows of a small table, and misses most of a large one's.
MIXED = ((7, 4), (300, 36), (40, 128))
EVEN = ((7, 12), (300, 12), (40, 12))
SHARED = [0, 0, 1, 1, 2, 2]
BATCH = 13
STEPS = 4
FLOAT32 = {"rtol": 2e-5, "atol": 2e-5}


def build(library, tables=MIXED, enums=None, **options):
    """A module of `library` with seeded weights. Options name the members of `enums`' enums."""
    enums = enums or library
    options = {"learning_rate": 0.1, "eps": 0.01, "stochastic_rounding": False} | options
    for key in options.keys() & ENUMS.keys():
        options[key] = getattr(enums, ENUMS[key])[options[key]]
    specs = [(*table, enums.EmbeddingLocation.HOST, enums.ComputeDevice.CPU) for table in tables]
    module = library.SplitTableBatchedEmbeddingBagsCodegen(specs, **options)
    generator = torch.Generator().manual_seed(0)
    for table in module.split_embedding_weights():
        table.copy_(torch.randn(table.shape, generator=generator))
    return module


def pair(**options):
    """Ours, then FBGEMM's."""
    return build(rowfold.embedding, **options), build(fbgemm, **options)


def draw(module, seed, weighted=False, dtype=torch.int64, sizes=None):
    """The arguments of one call, with bags of 0 to 5 ids."""
    generator = torch.Generator().manual_seed(seed)
    lengths, ids = [], []
    for feature, table in enumerate(module.feature_table_map):
        bags = BATCH if sizes is None else sum(sizes[feature])
        lengths.append(torch.randint(6, (bags,), generator=generator))
        rows = module.embedding_specs[table][0]
        ids.append(torch.randint(rows, (int(lengths[-1].sum()),), generator=generator))
    offsets = torch.cat([torch.zeros(1, dtype=torch.int64), *lengths]).cumsum(0)
    batch = {"indices": torch.cat(ids).to(dtype), "offsets": offsets.to(dtype)}
    if weighted:
        batch["per_sample_weights"] = torch.randn(len(batch["indices"]), generator=generator)
    if sizes is not None:
        batch["batch_size_per_feature_per_rank"] = sizes
    return batch


def step(module, batch, seed=0):
    """Train on a copy of `batch`, which FBGEMM may edit, and return all that can be seen."""
    batch = {key: item.clone() if torch.is_tensor(item) else item for key, item in batch.items()}
    weights = batch.get("per_sample_weights")
    if weights is not None:
        weights.requires_grad_()
    out = module(**batch)
    out.backward(torch.randn(out.shape, generator=torch.Generator().manual_seed(seed)).to(out))
    return {
        "output": out.detach(),
        "sample weights' gradient": None if weights is None else weights.grad,
        "tables": module.split_embedding_weights(),
        "state": module.split_optimizer_states(),
    }


def assert_train_alike(ours, theirs, tolerance=FLOAT32, extra=None, **drawing):
    for seed in range(STEPS):
        batch = draw(theirs, seed, **drawing) | (extra or {})
        assert_close(step(ours, batch, seed), step(theirs, batch, seed), **tolerance)


@every_optimizer
@pytest.mark.parametrize("pooling", ["SUM", "MEAN", "NONE"])
@pytest.mark.parametrize("dtype", [torch.int32, torch.int64], ids=["int32", "int64"])
def test_training(optimizer, pooling, dtype):
    tables = EVEN if pooling == "NONE" else MIXED
    assert_train_alike(*pair(tables=tables, optimizer=optimizer, pooling_mode=pooling), dtype=dtype)


@every_optimizer
@pytest.mark.parametrize("wanted", [None, [1, 0, 1]])
def test_sample_weights_and_their_gradient(optimizer, wanted):
    extra = wanted and {"feature_requires_grad": torch.tensor(wanted, dtype=torch.int32)}
    assert_train_alike(*pair(optimizer=optimizer), weighted=True, extra=extra)


def test_a_weighted_mean_in_the_forward_pass():
    ours, theirs = pair(pooling_mode="MEAN")
    batch = draw(theirs, 0, weighted=True)
    assert_close(ours(**batch), theirs(**batch), **FLOAT32)


@every_optimizer
@pytest.mark.parametrize("pooling", ["SUM", "MEAN", "NONE"])
def test_shared_tables(optimizer, pooling):
    options = {"optimizer": optimizer, "pooling_mode": pooling}
    assert_train_alike(*pair(tables=EVEN, feature_table_map=[0, 0, 1, 2, 2, 2], **options))


@pytest.mark.parametrize("mode", ["NONE", "L2", "DECOUPLE"])
@pytest.mark.filterwarnings("ignore:weight_decay has no effect")
def test_weight_decay_on_shared_tables(mode):
    decay = {"weight_decay": 0.2, "weight_decay_mode": mode}
    assert_train_alike(*pair(optimizer=ROWWISE, feature_table_map=SHARED, **decay))


@every_optimizer
@pytest.mark.parametrize("pooling", ["SUM", "MEAN"])
def test_clipping(optimizer, pooling):
    modules = pair(
        optimizer=optimizer, pooling_mode=pooling, gradient_clipping=True, max_gradient=0.3
    )
    assert_train_alike(*modules, weighted=pooling == "SUM")


@pytest.mark.parametrize("optimizer", ["EXACT_SGD", ROWWISE])
@pytest.mark.parametrize(("pooling", "weighted"), [("SUM", False), ("SUM", True), ("MEAN", False)])
@pytest.mark.parametrize("sizes", [[[3], [8], [1]], [[3, 1], [0, 6], [5, 2]]], ids=["1", "2"])
def test_variable_batch_sizes(optimizer, pooling, weighted, sizes):
    modules = pair(optimizer=optimizer, pooling_mode=pooling)
    assert_train_alike(*modules, weighted=weighted, sizes=sizes)


@every_optimizer
@pytest.mark.parametrize("output", ["FP32", "FP16"])
def test_float16_weights(optimizer, output):
    ours, theirs = pair(optimizer=optimizer, weights_precision="FP16", output_dtype=output)
    for seed in range(STEPS):
        batch, before = draw(theirs, seed), theirs.weights_host.float()
        got, wanted = step(ours, batch, seed), step(theirs, batch, seed)
        # FBGEMM's SGD and Adagrad round twice: the change, and then the changed weight.
        change = (theirs.weights_host - before).abs().max().item()
        assert_close(got.pop("tables"), wanted.pop("tables"), rtol=2**-10, atol=2**-11 * change)
        assert_close(got, wanted, rtol=2**-10, atol=2e-5)  # One unit in the last place.
        ours.weights_host.copy_(theirs.weights_host)  # A different rounding must not add up.


@every_optimizer
def test_float16_weights_are_float32_ones_rounded_once(optimizer):
    ours = build(rowfold.embedding, optimizer=optimizer, weights_precision="FP16")
    theirs = build(fbgemm, optimizer=optimizer)
    theirs.weights_host.detach().copy_(ours.weights_host)
    for module in (ours, theirs):
        step(module, draw(theirs, 0))
    assert_close(ours.weights_host.float(), theirs.weights_host.data, rtol=2**-11, atol=1e-6)


def spoiled(module, fault):
    batch = draw(module, 0)
    ids, offsets = batch["indices"], batch["offsets"]
    if fault == "large id":
        ids[0], ids[-1] = module.embedding_specs[0][0], 10**6
    elif fault == "negative id":
        ids[5] = -7
    elif fault == "falling offset":
        offsets[5] = 0
    elif fault == "short last offset":
        batch["indices"] = torch.cat([ids, ids[-2:]])
    else:
        offsets[-1] += 3
    return batch


every_fault = pytest.mark.parametrize(
    "fault", ["large id", "negative id", "falling offset", "short last offset", "long last offset"]
)


@every_fault
@pytest.mark.parametrize("mode", ["WARNING", "IGNORE"])
@pytest.mark.filterwarnings("ignore")
def test_repairs(mode, fault):
    ours, theirs = pair(optimizer=ROWWISE, bounds_check_mode=mode)
    for batch in (spoiled(theirs, fault), draw(theirs, 1)):
        assert_close(step(ours, batch), step(theirs, batch), **FLOAT32)
        assert_close(ours.bounds_check_warning, theirs.bounds_check_warning)


@every_fault
def test_the_fatal_mode_raises(fault):
    ours, theirs = pair(bounds_check_mode="FATAL")
    with pytest.raises(RuntimeError):
        theirs(**spoiled(theirs, fault))
    with pytest.raises(RuntimeError):
        ours(**spoiled(theirs, fault))


@pytest.mark.parametrize("mode", ["FATAL", "WARNING", "IGNORE", "NONE"])
def test_good_ids_pass_in_every_bounds_mode(mode):
    assert_train_alike(*pair(bounds_check_mode=mode))


def test_the_defaults():
    modules = []
    for library in (rowfold.embedding, fbgemm):
        spec = (9, 8, library.EmbeddingLocation.HOST, library.ComputeDevice.CPU)
        modules.append(library.SplitTableBatchedEmbeddingBagsCodegen([spec]))
        modules[-1].split_embedding_weights()[0].copy_(torch.arange(72).view(9, 8))
    assert_train_alike(*modules)


@every_optimizer
def test_the_accessors(optimizer):
    ours, theirs = modules = pair(optimizer=optimizer, feature_table_map=[0, 1, 1, 2])
    for module in modules:
        module.set_learning_rate(0.3)
    assert_train_alike(ours, theirs)
    for module in modules:
        module.update_hyper_parameters({"lr": 0.05, "eps": 0.5})
        for states in module.split_optimizer_states():
            for state in states:
                state.add_(1)  # These are views of the live state.
        module.flush()
        module.reset_cache_states()
    assert_train_alike(ours, theirs)
    assert ours.get_learning_rate() == pytest.approx(theirs.get_learning_rate())
    assert_close(ours.get_optimizer_state(), theirs.get_optimizer_state(), **FLOAT32)
    assert_close(ours.weights_host, theirs.weights_host, **FLOAT32)
    for name in ["weights_dev"] + ["momentum1_host", "momentum1_uvm"] * (optimizer != "EXACT_SGD"):
        assert_close(ours.get_optimizer_buffer(name), getattr(theirs, name), **FLOAT32)
    assert list(ours.weights_physical_offsets) == theirs.weights_physical_offsets
    assert list(ours.feature_table_map) == theirs.feature_table_map


@every_optimizer
def test_training_resumes_from_fbgemms_checkpoint(optimizer):
    ours, theirs = pair(optimizer=optimizer, feature_table_map=[0, 1, 1, 2])
    step(theirs, draw(theirs, STEPS))
    torch.nn.Sequential(ours).load_state_dict(torch.nn.Sequential(theirs).state_dict())
    assert_train_alike(ours, theirs)


def test_every_argument_of_fbgemms_is_known():
    arguments = inspect.signature(fbgemm.SplitTableBatchedEmbeddingBagsCodegen).parameters
    defaults = {name: argument.default for name, argument in list(arguments.items())[1:]}
    spec = (9, 8, fbgemm.EmbeddingLocation.HOST, fbgemm.ComputeDevice.CPU)
    given, plain = (
        rowfold.embedding.SplitTableBatchedEmbeddingBagsCodegen([spec], **options)
        for options in (defaults, {})
    )
    assert given.fused_optimizer.defaults == plain.fused_optimizer.defaults
    assert (given.bounds_check_mode, repr(given)) == (plain.bounds_check_mode, repr(plain))


@every_optimizer
def test_fbgemms_own_enums_are_accepted(optimizer):
    options = {
        "optimizer": optimizer,
        "pooling_mode": "MEAN",
        "bounds_check_mode": "FATAL",
        "weight_decay_mode": "L2",
        "weight_decay": 0.2 if optimizer == ROWWISE else 0,
        "weights_precision": "FP32",
        "output_dtype": "FP32",
        "feature_table_map": SHARED,
    }
    assert_train_alike(build(rowfold.embedding, enums=fbgemm, **options), build(fbgemm, **options))


@pytest.mark.parametrize("name", sorted({*ENUMS.values(), "EmbeddingLocation", "ComputeDevice"}))
def test_the_enums_have_fbgemms_values(name):
    ours, theirs = (
        {member.name: member.value for member in getattr(library, name)}
        for library in (rowfold.embedding, fbgemm)
    )
    assert ours.items() <= theirs.items()


@every_optimizer
def test_optimizer_args(optimizer):
    options = {"gradient_clipping": True, "max_gradient": 0.3, "momentum": 0.5, "beta1": 0.7}
    ours, theirs = modules = pair(optimizer=optimizer, weight_decay_mode="L2", **options)
    assert ours.optimizer_args._asdict() == theirs.optimizer_args._asdict()
    for module in modules:
        module.update_hyper_parameters({"beta2": 0.5})
        module.optimizer_args = module.optimizer_args._replace(eps=0.5, gradient_clipping=False)
    assert ours.optimizer_args == theirs.optimizer_args
    assert_train_alike(ours, theirs)


@pytest.mark.parametrize("sizes", [None, [[3, 1], [0, 6], [5, 2]]])
@pytest.mark.parametrize("cast", [False, True])
@pytest.mark.parametrize("index_type", [torch.int32, torch.int64])
def test_prepare_inputs(sizes, cast, index_type):
    ours, theirs = pair(embedding_table_index_type=index_type)
    batch = draw(theirs, 0, weighted=True, sizes=sizes) | {"force_cast_input_types": cast}
    if cast:
        batch["offsets"] = batch["offsets"].int()
        batch["per_sample_weights"] = batch["per_sample_weights"].half()
    got, wanted = ours.prepare_inputs(**batch), theirs.prepare_inputs(**batch)
    assert_close((got[:3], got[3]._asdict()), (wanted[:3], wanted[3]._asdict()), rtol=0, atol=0)
    assert ours.iter == 0


@every_fault
@pytest.mark.filterwarnings("ignore")
def test_prepare_inputs_repairs_or_raises(fault):
    ours, theirs = pair()
    batch = spoiled(theirs, fault)
    got = ours.prepare_inputs(**batch)
    assert_close(batch, spoiled(theirs, fault))
    assert_close(got[:3], theirs.prepare_inputs(**batch)[:3])
    assert_close(ours.bounds_check_warning, theirs.bounds_check_warning)
    with pytest.raises(RuntimeError, match=r"indices|offsets"):
        build(rowfold.embedding, bounds_check_mode="FATAL").prepare_inputs(**spoiled(theirs, fault))


@every_optimizer
def test_a_scripted_module(optimizer):
    ours, theirs = pair(optimizer=optimizer)
    assert_train_alike(torch.jit.script(ours), theirs, weighted=True)


@pytest.mark.parametrize("names", [None, [], ["b", "b"], ["b", "a", "b"]])
def test_the_name_for_logging(names):
    ours, theirs = pair()
    assert ours.get_table_name_for_logging(names) == theirs.get_table_name_for_logging(names)


@pytest.mark.parametrize("first_only", [False, True])
def test_writing_back(first_only):
    config = fbgemm.UserEnabledConfigDefinition(
        use_writeback_bwd_prehook=True, writeback_first_feature_only=first_only
    )
    ours, theirs = pair(tables=EVEN, pooling_mode="NONE", extra_optimizer_config=config)
    batch = {"indices": torch.arange(3 * BATCH) ** 2 % 7, "offsets": torch.arange(3 * BATCH + 1)}
    assert_close(step(ours, batch), step(theirs, batch), **FLOAT32)


def test_assigning_to_the_data_of_an_array():
    modules = pair(optimizer=ROWWISE)
    for module in modules:
        module.weights_host.data = module.weights_host.data.flip(0)
        module.momentum1_host.data = module.momentum1_host.data + 2
    assert_train_alike(*modules)


@pytest.mark.parametrize("options", [{}, {"multi_avg_fn": swa_utils.get_ema_multi_avg_fn(0.7)}])
def test_an_averaged_model(options):
    def averaged(module):
        average = swa_utils.AveragedModel(module, **options)
        for seed in range(STEPS):
            step(module, draw(module, seed), seed)
            average.update_parameters(module)
        return average(**draw(module, 0))

    assert_close(*map(averaged, pair(optimizer=ROWWISE)), **FLOAT32)


@pytest.mark.parametrize(("precision", "pruning"), [("INT8", None), ("INT4", 0.5), ("FP16", None)])
def test_the_converter_for_inference(precision, pruning):
    converters = importlib.import_module("fbgemm_gpu.split_embedding_inference_converter")
    converter = converters.SplitEmbInferenceConverter(fbgemm.SparseType[precision], pruning)
    modules = pair(tables=((7, 8), (300, 32)), pooling_mode="MEAN")
    batch = draw(modules[0], 0, dtype=torch.int32)
    ours, theirs = (converter.convert_model(torch.nn.Sequential(each))[0] for each in modules)
    assert type(ours) is type(theirs) is converters.IntNBitTableBatchedEmbeddingBagsCodegen
    assert_close(ours(**batch), theirs(**batch), rtol=0, atol=0)


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_the_converter_may_be_imported_before_or_after_a_module_is_loaded(order, tmp_path):
    torch.save(torch.nn.Sequential(build(rowfold.embedding, EVEN)), tmp_path / "model.pt")
    lines = [
        "model = torch.load('model.pt', weights_only=False)",
        "from fbgemm_gpu.split_embedding_inference_converter import *",
    ]
    convert = "SplitEmbInferenceConverter(SparseType.INT8, None).convert_model(model)"
    code = "\n".join(["import torch", *(lines[i] for i in order), f"print({convert})"])
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert "IntNBitTableBatchedEmbeddingBagsCodegen" in printed


# Where FBGEMM's CPU build is no oracle. The tests in tests/python use the formulas there.

DECAY = {"weight_decay": 0.2, "weight_decay_mode": "DECOUPLE"}


@pytest.mark.parametrize(
    ("options", "ignored"),
    [
        ({"optimizer": ROWWISE}, DECAY),
        ({"optimizer": ROWWISE}, DECAY | {"weight_decay_mode": "L2"}),
        ({"optimizer": "EXACT_SGD", "feature_table_map": SHARED}, DECAY),
        ({"optimizer": "EXACT_ADAGRAD", "feature_table_map": SHARED}, DECAY),
        ({"optimizer": ROWWISE}, {"max_norm": 0.5}),
        ({"optimizer": ROWWISE, "feature_table_map": SHARED}, {"max_norm": 0.5}),
        ({"weights_precision": "FP16"}, {"stochastic_rounding": True}),
    ],
)
@pytest.mark.filterwarnings("ignore:rowfold applies")
def test_options_that_only_fbgemm_ignores(options, ignored):
    plain, given = pair(**options), pair(**options, **ignored)
    for module in (*plain, *given):
        step(module, draw(module, 0))
    alike = [torch.equal(a.weights_host, b.weights_host) for a, b in zip(plain, given, strict=True)]
    assert alike == [False, True]


def test_fbgemms_backward_pass_takes_a_weighted_mean_for_a_sum():
    ours, theirs = build(rowfold.embedding), build(fbgemm, pooling_mode="MEAN")
    batch = draw(theirs, 0, weighted=True)
    got, wanted = step(ours, batch), step(theirs, batch)
    del got["output"], wanted["output"]
    assert_close(got, wanted, **FLOAT32)


def test_fbgemm_updates_twice_if_a_tables_features_are_apart():
    ours, theirs = pair(tables=EVEN[:2], feature_table_map=[0, 1, 0], optimizer="EXACT_ADAGRAD")
    for module in (ours, theirs):
        module(torch.tensor([5, 5, 5]), torch.arange(4)).sum().backward()
    assert [m.split_optimizer_states()[0][0][5, 0] for m in (ours, theirs)] == [2**2, 1 + 1]


def test_the_benchmark_checks_and_times_fbgemm(monkeypatch, capsys):
    tiny = partial(workloads.generated, width=16, batch=64, draw=workloads.uniform)
    cases = [tiny("bags", [(50, 3), (9, 1)]), tiny("rows", [(50, 1)] * 2, pooled=False)]
    monkeypatch.setattr(workloads, "GENERATED", cases)
    assert main(["bench", "--only", "embedding", "--repeats", "3", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert [len(row["peers"]["FBGEMM"]["samples"]) for row in report["results"]] == [3] * 18
    assert report["machine"]["versions"]["fbgemm_gpu"].startswith("1.9")
