"""rowfold's sharders against TorchRec's own, which run FBGEMM's CPU build, on gloo ranks.

`make test-fbgemm` runs this in an environment that has TorchRec and its release of torch.
"""

import contextlib
import dataclasses
import importlib
import io
import multiprocessing.forkserver
import os
import runpy
import sys
import warnings
from functools import partial
from pathlib import Path
from unittest import mock

import pytest

if not os.environ.get("ROWFOLD_REQUIRE_TORCHREC"):
    pytest.importorskip("torchrec", reason="TorchRec is not installed: run make test-fbgemm")
sys.path.append(str(Path(__file__).parents[1] / "python"))  # For ranks.py and the manual.

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
import torchrec
import torchrec_cases as cases
from torch.testing import assert_close
from torchrec import DataType
from torchrec.datasets.utils import Batch
from torchrec.distributed.embeddingbag import ShardedEmbeddingBagCollection
from torchrec.distributed.sharding.dynamic_sharding import output_sharding_plan_delta_single
from torchrec.distributed.sharding_plan import (
    column_wise,
    construct_module_sharding_plan,
    data_parallel,
    row_wise,
    table_row_wise,
    table_wise,
)
from torchrec.distributed.train_pipeline import TrainPipelineSparseDist
from torchrec.distributed.types import ShardingEnv2D
from torchrec.distributed.utils import EmbeddingQuantizationUtils
from torchrec.inference.modules import quantize_embeddings
from torchrec.models.dlrm import DLRMTrain
from torchrec.modules.feature_processor_ import PositionWeightedModuleCollection
from torchrec.modules.fp_embedding_modules import FeatureProcessedEmbeddingBagCollection
from torchrec_cases import (
    FLOAT32,
    JOBS,
    OURS,
    ROWS,
    STEPS,
    THEIRS,
    Clicks,
    Pooled,
    Sequences,
    Setup,
    Trainer,
    assert_train_alike,
    counting_kernels,
    draw,
    fbgemm,
    gather,
    local,
    on_ranks,
)

from manual import pages_for, run_page
from rowfold.torchrec import _kernels, _release, report

OPTIMIZERS = {
    "sgd": torch.optim.SGD,
    "adagrad": torchrec.optim.Adagrad,
    "rowwise_adagrad": torchrec.optim.RowWiseAdagrad,
}
EPS = {"eps": 1e-3}
PLANNED = {"users": "table_wise", "films": "column_wise", "tiny": "table_wise"}
LAYOUTS = {
    "table_wise": dict.fromkeys(ROWS, "table_wise"),
    "column_wise": dict.fromkeys(ROWS, "column_wise"),
    "table_column_wise": dict.fromkeys(ROWS, "table_column_wise"),
    # TorchRec's planner offers these to bags only on a GPU, but gloo runs them.
    "row_wise": dict.fromkeys(ROWS, row_wise()),
    "table_row_wise": dict.fromkeys(ROWS, table_row_wise(host_index=0)),
    "mixed": {"users": row_wise(), "films": column_wise([1, 0, 1, 1]), "tiny": data_parallel()},
}
ON_RANK_0 = dict.fromkeys(ROWS, table_wise(0))


@pytest.fixture(scope="module", autouse=True)
def _ranks():
    # The server imports these once, and each rank is a fork of it.
    multiprocessing.set_forkserver_preload(["pytest", "rowfold.torchrec", dcp.__name__])
    multiprocessing.forkserver.ensure_running()
    with JOBS[2], JOBS[3]:
        yield


def pair(layout, **options):
    setup = Setup(layout, **{"options": EPS} | options)
    return Trainer(OURS, setup), Trainer(THEIRS, setup)


def kernels(model):
    with contextlib.redirect_stdout(io.StringIO()):
        return {row.table: (row.kernel, row.reason) for row in report(model)}


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@on_ranks(2)
def test_a_dlrm_matches_fbgemm_step_for_step(optimizer):
    options = {} if optimizer == "sgd" else EPS
    ours, theirs = pair(PLANNED, optimizer=OPTIMIZERS[optimizer], options=options)
    assert str(ours.model.plan) == str(theirs.model.plan)
    assert_close(local(ours.state()), local(theirs.state()), rtol=0, atol=0)
    assert_train_alike(ours, theirs)
    assert kernels(ours.model) == dict.fromkeys(ROWS, ("rowfold", None))


@pytest.mark.parametrize("layout", LAYOUTS)
@on_ranks(2)
def test_each_sharding_of_bags(layout):
    assert_train_alike(*pair(LAYOUTS[layout]))


@pytest.mark.parametrize("kind", ["table_wise", "column_wise", "row_wise"])
@on_ranks(2)
def test_each_sharding_of_sequences(kind):
    assert_train_alike(*pair(dict.fromkeys(ROWS, kind), model=Sequences))


@pytest.mark.parametrize("layout", ["table_wise", "mixed"])
@on_ranks(2)
def test_sample_weights(layout):
    model = partial(Pooled, weighted=True)
    assert_train_alike(*pair(LAYOUTS[layout], model=model, drawing={"weighted": True}))


@on_ranks(2)
def test_learned_position_weights():
    def model():
        positions = PositionWeightedModuleCollection(dict.fromkeys(cases.KEYS, 4))
        return Pooled(FeatureProcessedEmbeddingBagCollection(cases.bags(weighted=True), positions))

    ours, theirs = pair(PLANNED, model=model)
    assert_train_alike(ours, theirs)
    assert kernels(ours.model) == dict.fromkeys(ROWS, ("rowfold", None))


@on_ranks(2)
def test_the_training_pipeline_and_evaluation():
    def run(library):
        setup = Setup(PLANNED, lambda: DLRMTrain(Clicks().dlrm), options=EPS)
        trainer = Trainer(library, setup)
        pipeline = TrainPipelineSparseDist(trainer.model, trainer.schedule, cases.CPU)
        batches = (Batch(*draw(step)) for step in range(2 * STEPS))
        losses = []
        for step in range(2 * STEPS):
            trainer.model.train(step < STEPS)
            with torch.set_grad_enabled(step < STEPS):
                losses.append(pipeline.progress(batches)[0])
        return losses, local(trainer.state())

    with counting_kernels() as calls:
        ours = run(OURS)
    assert calls["lookup"] == 2 * calls["update"] > calls["fbgemm"] == 0
    assert_close(ours, run(THEIRS), **FLOAT32)


@on_ranks(2)
def test_variable_batch_sizes():
    layout = {"users": table_wise(0), "films": table_wise(1), "tiny": table_wise(0)}
    assert_train_alike(*pair(layout, model=Pooled, drawing={"varying": True}))


@on_ranks(2)
def test_variable_batch_sizes_with_several_groups_on_a_rank():
    # FBGEMM's CPU build cannot run this, so it gets the group that pools by mean on another rank.
    options = {"model": Pooled, "options": EPS, "drawing": {"varying": True}}
    ours = Trainer(OURS, Setup(ON_RANK_0, **options))
    theirs = Trainer(THEIRS, Setup(ON_RANK_0 | {"films": table_wise(1)}, **options))
    for trainer in (ours, theirs):
        load_seeded_tables(trainer.model)
    for step in range(STEPS):
        with counting_kernels() as calls:
            logits = ours.step(step)
        assert gather(calls["update"]) == [2, 0]
        assert_close(logits, theirs.step(step), **FLOAT32)


def load_seeded_tables(model, dim=cases.DIM):
    """Whole tables, of which each rank takes its part."""
    generator = torch.Generator().manual_seed(1)
    state = model.state_dict()
    for table, rows in ROWS.items():
        state[f"tables.embedding_bags.{table}.weight"] = torch.randn(rows, dim, generator=generator)
    model.load_state_dict(state.copy())
    return state


@on_ranks(2)
def test_float16_tables_start_as_fbgemms_and_train_alike():
    model = partial(Clicks, data_type=DataType.FP16)
    ours, theirs = pair(PLANNED, model=model)
    assert_close(local(ours.state()), local(theirs.state()), rtol=0, atol=0)
    # FBGEMM's CPU build always rounds to nearest. Sums in another order may round the other way.
    exact = pair(PLANNED, model=model, options=EPS | {"stochastic_rounding": False})
    assert_train_alike(*exact, tolerance={"rtol": 2e-3, "atol": 2e-4})


@on_ranks(2)
def test_adam_and_odd_widths_match_one_unsharded_model():
    # FBGEMM's CPU build has neither. Every step reads both rows of `tiny`, so dense Adam agrees.
    layout = {"users": row_wise(), "films": table_wise(1), "tiny": row_wise()}
    ours = Trainer(OURS, Setup(layout, partial(Pooled, dim=6), torch.optim.Adam, EPS))
    plain = Pooled(dim=6).to_empty(device="cpu")
    plain.load_state_dict(load_seeded_tables(ours.model, dim=6))
    tiny = plain.tables.embedding_bags["tiny"].weight
    adam = torch.optim.Adam([tiny], lr=0.1, **EPS)
    ours.model.fused_optimizer.update_hyper_parameters({"lr": 0.1})
    for step in range(STEPS):
        # Each rank's loss is a sum over features, and TorchRec averages the ranks' gradients.
        for dense, sparse, _ in gather(batch := draw(step)):
            (plain(dense, sparse).sum() / 2).backward()
        adam.step()
        adam.zero_grad()
        with counting_kernels() as calls:
            ours.model(*batch[:2]).sum().backward()
        assert calls["update"] > calls["fbgemm"] == 0
    (row,) = local(ours.model.state_dict())["tables.embedding_bags.tiny.weight"].values()
    assert_close(row[0], tiny[dist.get_rank()].detach(), **FLOAT32)


@on_ranks(3)
def test_a_rank_that_holds_nothing():
    layout = {"users": table_wise(2), "films": column_wise([2, 0]), "tiny": table_wise(0)}
    for model in (Clicks, Sequences):
        ours, theirs = pair(layout, model=model)
        assert_train_alike(ours, theirs)
        with counting_kernels() as calls:
            ours.step(STEPS)
        assert [count > 0 for count in gather(calls["update"])] == [True, False, True]


@pytest.mark.parametrize("model", [Clicks, Sequences])
@on_ranks(3)
def test_row_wise_shards_that_are_uneven_or_empty(model):
    # The empty shard comes first: as a module's last table, FBGEMM misreads its size now and then.
    configs = cases.configs
    with mock.patch.object(cases, "configs", lambda *a, **k: configs(*a, **k)[::-1]):
        ours, theirs = pair(LAYOUTS["row_wise"], model=model)
    (shards,) = (v for name, v in local(ours.model.state_dict()).items() if ".tiny." in name)
    assert gather([len(shard) for shard in shards.values()]) == [[1], [1], [0]]
    assert_train_alike(ours, theirs)


@pytest.mark.parametrize("direction", ["to_fbgemm", "to_rowfold"])
@pytest.mark.parametrize(
    ("model", "optimizer"), [(Clicks, "rowwise_adagrad"), (Sequences, "adagrad")]
)
@on_ranks(2)
def test_checkpoints_load_in_both_directions(direction, model, optimizer, tmp_path):
    layout = {"users": row_wise(), "films": column_wise([1, 0, 1, 1]), "tiny": table_wise(1)}
    setup = Setup(layout, model, OPTIMIZERS[optimizer], EPS)
    ours, theirs = Trainer(OURS, setup, seed=1), Trainer(THEIRS, setup, seed=2)
    source, target = (ours, theirs) if direction == "to_fbgemm" else (theirs, ours)
    for step in range(2):
        source.step(step)
        target.step(10 + step)
    dcp.save(source.state(), checkpoint_id=tmp_path)
    state = Trainer(THEIRS, setup, seed=3).state()
    dcp.load(state, checkpoint_id=tmp_path)
    target.load(state)
    assert_close(local(target.state()), local(source.state()), rtol=0, atol=0)
    assert_train_alike(ours, theirs, range(2, 4))


@on_ranks(2)
def test_adam_resumes_in_place_under_another_plan(tmp_path):
    setup = Setup(PLANNED, optimizer=torch.optim.Adam, options=EPS)
    first = Trainer(OURS, setup)
    second = Trainer(OURS, dataclasses.replace(setup, layout=LAYOUTS["row_wise"]), seed=1)
    for step in range(2):
        first.step(step)
    second.step(10)
    second.schedule.step()
    dcp.save(first.state(), checkpoint_id=tmp_path)
    dcp.load(second.state(), checkpoint_id=tmp_path)
    for step in range(2, 5):
        assert_close(second.step(step), first.step(step), **FLOAT32)


def adam_and_its_successor(model=Clicks):
    setup = Setup(PLANNED, model, torch.optim.Adam, EPS)
    first, second = Trainer(OURS, setup), Trainer(OURS, setup, seed=1)
    for step in range(2):
        first.step(step)
        second.schedule.step()
    return first, second


def assert_continue_alike(first, second):
    for step in range(2, 4):
        assert_close(second.step(step), first.step(step), rtol=0, atol=0)
    assert_close(local(second.state()), local(first.state()), rtol=0, atol=0)


@pytest.mark.parametrize("model", [Clicks, Sequences])
@on_ranks(2)
def test_adam_resumes_from_a_state_dict(model):
    first, second = adam_and_its_successor(model)
    second.load(first.state())
    assert_continue_alike(first, second)


@pytest.mark.parametrize("distributed", [False, True])
@on_ranks(2)
def test_a_checkpoint_without_adams_count_loads_and_warns(distributed, tmp_path):
    first, second = adam_and_its_successor()
    old = first.state()
    old["optimizer"] = {"state": old["optimizer"]["state"]}
    dcp.save(old, checkpoint_id=tmp_path)
    load = partial(dcp.load, second.state(), checkpoint_id=tmp_path)
    with pytest.warns(UserWarning, match="no count of steps"):
        load() if distributed else second.load(old)
    second.optimizer.set_optimizer_step(2)
    assert_continue_alike(first, second)
    with pytest.raises(dcp.CheckpointException, match="Missing key"):
        dcp.load(second.state() | {"other": torch.ones(1)}, checkpoint_id=tmp_path)


@on_ranks(2)
def test_the_optimizer_of_a_single_table_has_adams_count():
    first, _ = adam_and_its_successor(Pooled)
    lookups = first.model.module.tables._lookups
    weights = [weight for each in lookups for _, weight in each.named_parameters_by_table()]
    saved = [weight._in_backward_optimizers[0].state_dict() for weight in weights]
    assert {int(each["rowfold_steps"][""]) for each in saved} == {2}


@on_ranks(2)
def test_casting_the_tables_in_place_is_refused():
    ours, theirs = pair(LAYOUTS["mixed"])
    with pytest.raises(NotImplementedError, match="EmbeddingQuantizationUtils is not implemented"):
        EmbeddingQuantizationUtils().quantize_embedding_modules(ours.model, DataType.FP16)
    assert_close(ours.step(0), theirs.step(0), **FLOAT32)


@on_ranks(2)
def test_a_quantizer_that_is_told_of_torchrecs_sharded_collection_finds_ours():
    class Quantized(torch.nn.Module):
        @classmethod
        def from_float(cls, module):
            return cls()

    kind = ShardedEmbeddingBagCollection
    for trainer in pair(ON_RANK_0, model=Pooled):
        quantize_embeddings(trainer.model.module, torch.qint8, True, [kind], {kind: Quantized})
        assert isinstance(trainer.model.module.tables, Quantized)


@on_ranks(2)
def test_tables_that_move_between_ranks_keep_their_kernel():
    ours, theirs = trainers = pair(ON_RANK_0 | {"films": table_wise(1)}, model=Pooled)
    assert_train_alike(ours, theirs, range(1))
    ranks = {"users": 1, "films": 0, "tiny": 0}
    moved = {table: table_wise(rank, compute_kernel="fused") for table, rank in ranks.items()}
    for trainer in trainers:
        plan = construct_module_sharding_plan(cases.bags(), moved, device_type="cpu")
        delta = output_sharding_plan_delta_single(trainer.model.plan.plan["tables"], plan)
        trainer.model.reshard({"tables": delta}, "tables")
    assert_train_alike(ours, theirs, range(1, 3))
    assert [row.ranks for row in report(ours.model)] == [(1,), (0,), (0,)]


@on_ranks(2)
def test_the_report():
    ours, theirs = pair(LAYOUTS["mixed"] | {"users": table_wise(1)}, model=Pooled)
    if dist.get_rank() == 1:  # It must not wait for the other rank.
        return
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        rows = report(ours.model)
    assert rows[0] == ("tables", "users", "table_wise", (1,), "rowfold", None)
    assert printed.getvalue().splitlines() == [
        "tables  users  table_wise     rank 1     rowfold",
        "tables  films  column_wise    ranks 0,1  rowfold",
        "tables  tiny   data_parallel  ranks 0,1  fbgemm: TorchRec trains it as a dense parameter",
        "2 of 3 tables are on rowfold's kernels",
    ]
    assert set(kernels(theirs.model).values()) == {("fbgemm", "TorchRec's own sharder took it")}
    assert set(kernels(Sequences()).values()) == {("torch", "no sharder took it")}
    with pytest.raises(TypeError, match=r"model must be a torch\.nn\.Module, got list"):
        report([])


@on_ranks(2)
def test_an_option_that_is_not_implemented_goes_to_fbgemm_and_is_reported():
    def model():
        built = Pooled()
        films = built.tables.embedding_bags["films"]
        films.to_empty(device="cpu")  # So that the trainer leaves its optimizer as it is set here.
        options = EPS | {"lr": 0.1, "gather_uvm_cache_stats": True}
        cases.apply_optimizer_in_backward(OPTIMIZERS["adagrad"], films.parameters(), options)
        return built

    reason = "gather_uvm_cache_stats is not implemented"
    with pytest.warns(UserWarning, match=f"rowfold leaves films on FBGEMM: {reason}"):
        ours, theirs = pair(ON_RANK_0, model=model)
    fast = ("rowfold", None)
    assert kernels(ours.model) == {"users": fast, "films": ("fbgemm", reason), "tiny": fast}
    for step in range(STEPS):
        with counting_kernels() as calls:
            logits = ours.step(step)
        assert gather(calls)[0] == {"lookup": 1, "update": 1, "fbgemm": 1}
        assert_close(logits, theirs.step(step), **FLOAT32)


@on_ranks(2)
def test_what_else_stays_on_fbgemm():
    tables = Trainer(OURS, Setup(LAYOUTS["column_wise"], Pooled)).model.module.tables
    group, env = tables._lookups[0].grouped_configs[0], tables._env
    table, kinds = group.embedding_tables[0], type(group.compute_kernel)

    def reason(device="cpu", env=env, options=None, **changes):
        shard = dataclasses.replace(table, **changes)
        changed = dataclasses.replace(group, embedding_tables=[shard], fused_params=options)
        return _kernels.obstacle(changed, torch.device(device), env)

    assert reason() is reason("meta") is reason(options={"res_store_shards": 2}) is None
    assert "2D parallelism" in reason(env=mock.Mock(spec=ShardingEnv2D))
    assert "no back end for mtia" in reason("mtia")
    assert "fused_uvm_caching is not" in reason(compute_kernel=kinds.FUSED_UVM_CACHING)
    assert "stash_weights is not" in reason(stash_weights=True)
    assert "over 2147483647 rows" in reason(local_rows=2**31)
    assert "LARS_SGD is not" in reason(options={"optimizer": fbgemm.OptimType.LARS_SGD})
    assert "buffers is not" in reason(options={"preallocated_host_buffers": {}})
    assert "streaming is not" in reason(options={"enable_raw_embedding_streaming": True})


@on_ranks(2)
def test_a_bad_option_stops_every_rank_and_an_idle_one_warns():
    with pytest.raises(TypeError, match="no argument 'betas'"):
        Trainer(OURS, Setup(ON_RANK_0, optimizer=torch.optim.Adam, options={"betas": (0.5, 0.5)}))
    with pytest.warns(UserWarning, match="momentum has no effect"):
        Trainer(OURS, Setup(LAYOUTS["row_wise"], Pooled, torch.optim.SGD, {"momentum": 0.9}))


@on_ranks(2)
def test_it_warns_only_if_every_table_is_replicated():
    with pytest.warns(UserWarning, match="rowfold leaves films, tiny, users on FBGEMM"):
        Trainer(OURS, Setup(dict.fromkeys(ROWS, data_parallel())))
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "rowfold")
        Trainer(OURS, Setup(LAYOUTS["mixed"]))


@on_ranks(2)
def test_the_sharders_pass_on_their_arguments():
    options = {"beta1": 0.5, "stochastic_rounding": False}
    setup = Setup(LAYOUTS["column_wise"], Sequences, torch.optim.Adam)
    sharder = OURS.EmbeddingCollectionSharder(options, use_index_dedup=True)
    sequences = Trainer(OURS, setup, sharders=[sharder]).model.module.tables
    assert sequences._use_index_dedup
    setup.model = Pooled
    bags = Trainer(OURS, setup, sharders=[OURS.EmbeddingBagCollectionSharder(options)])
    for tables in (sequences, bags.model.module.tables):
        module = tables._lookups[0]._emb_modules[0].emb_module
        assert module.fused_optimizer.hyper_parameters()["beta1"] == 0.5


@on_ranks(2)
def test_the_example():
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "torchrec_dlrm.py"))

    def losses(*flags):
        sizes = "--tables 3 --rows 20000 --dim 8 --batch 64 --bag 2 --steps 40"
        with counting_kernels() as calls:
            return example["train"](example["parse"]([*sizes.split(), *flags]), cases.CPU), calls

    (ours, calls), (theirs, their_calls) = losses(), losses("--fbgemm")
    assert calls["update"] == their_calls["fbgemm"] > calls["fbgemm"] == their_calls["update"]
    assert ours == pytest.approx(theirs, rel=1e-4)
    assert sum(ours[-10:]) < 0.9 * sum(ours[:10])


@pytest.mark.parametrize("page", pages_for("torchrec"))
def test_the_manual(page, tmp_path):
    run_page(page, "torchrec", tmp_path)


def test_another_release_of_torchrec_warns_and_a_missing_one_is_named(monkeypatch):
    monkeypatch.setattr(torchrec, "__version__", "1.10.0")
    with pytest.warns(UserWarning, match=r"written for TorchRec 1\.9, and is untested"):
        _release.require_torchrec()
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: name != "torchrec" or None)
    with pytest.raises(ImportError, match=r"rowfold\.torchrec needs torchrec\. Install"):
        _release.require_torchrec()
