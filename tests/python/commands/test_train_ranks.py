"""`rowfold train` on several ranks, against the same command in one process."""

import contextlib
import csv
import hashlib
import json
import os
import signal
import subprocess
import sys
import threading
import time
import weakref
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from scipy import sparse

from command_runs import error_of, report_of
from ranks import LOOPBACK, PATIENCE, Launch, endings, free_port, trained
from rowfold._system import atomic
from rowfold.cli.training.recipes import RECIPES
from rowfold.cli.training.sharing import settle
from rowfold.io.shards import read_manifest, write_shards
from training_runs import EXACT, SMALL, alone, assert_same_run, saved

NODES = np.arange(SMALL.num_nodes)
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    return saved(tmp_path_factory.mktemp("graph"))


def lopsided(folder, data=SMALL):
    """Shards for three ranks: the first has no node, and the last only two that are tested."""
    data, training = settle(data, 0)
    owners = 1 + np.isin(NODES, np.flatnonzero(data.test_mask)[:2])
    write_shards(folder / "shards", data, 3, owners=owners, training=training)
    return folder / "shards"


def assert_all_fail(ended, *words):
    for ending in ended:
        assert (ending.status, ending.out) == (1, ""), ending
        assert "Traceback" not in ending.err
        line = ending.err.splitlines()[-1]
        assert line.startswith("rowfold: error: ")
        assert all(str(word) in line for word in words), line


def test_torchrun(graph):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    launcher += ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    arguments = [*map(str, (graph, "--model", "gatv2", *EXACT))]
    done = subprocess.run(
        [*launcher, "-m", "rowfold", "train", *arguments, "--json"],
        env=os.environ | LOOPBACK,
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert done.returncode == 0, done.stderr
    report, expected = json.loads(done.stdout), alone(*arguments)
    assert_same_run(report, expected)
    assert (report["world_size"], expected["world_size"], report["backend"]) == (2, 1, "gloo")
    assert set(expected) <= set(report)
    assert report["graph"] == expected["graph"]
    assert sum(rank["edges"] for rank in report["ranks"]) == SMALL.num_edges
    assert all(rank["halo"] > 0 for rank in report["ranks"])
    assert done.stderr.count("test accuracy") == 1


@pytest.mark.parametrize("model", RECIPES)
def test_every_model_has_one_process_s_losses(graph, tmp_path, model):
    options = ("--model", model, *EXACT)
    expected = alone(graph, *options)
    assert_same_run(trained(2, graph, *options), expected)
    report = trained(3, lopsided(tmp_path), *options)
    assert [rank["nodes"] for rank in report["ranks"]] == [0, 298, 2]
    assert_same_run(report, expected)


@pytest.mark.parametrize("model", ["gcn", "sage"])
def test_the_ranks_stop_early_together(tmp_path, model):
    noise = np.random.default_rng(0).integers(4, size=len(NODES))  # Soon overfitted.
    arguments = (saved(tmp_path, y=noise), "--model", model, "--dropout", 0)
    report, expected = trained(2, *arguments), alone(*arguments)
    assert report["epochs"] == expected["epochs"] < RECIPES[model].epochs
    assert_same_run(report, expected, rel=1e-2)


def test_what_is_decided_on_the_whole_graph_holds_on_every_rank(tmp_path):
    """On its own nodes a rank would find other classes, and take the features for another kind."""
    counts = np.random.default_rng(0).poisson(0.05, (len(NODES), 40)).astype(np.float32)
    counts[:2] += 1
    y = np.where(NODES % 7 == 6, -1, SMALL.y * 10 + 3)
    split = {"train_mask": (NODES >= 100) & (y >= 0), "test_mask": (NODES < 100) & (y >= 0)}
    changes = {"x": sparse.csr_array(counts), "y": y, "ids": NODES[::-1] * 2, **split}
    path = saved(tmp_path, **changes)
    shards = lopsided(tmp_path, replace(SMALL, **changes))
    report = trained(3, shards, *EXACT, "--predictions", tmp_path / "ranks.csv")
    expected = alone(path, *EXACT, "--predictions", tmp_path / "alone.csv")
    assert_same_run(report, expected)
    assert report["notes"] == expected["notes"]

    tables = [(tmp_path / name).read_text().splitlines() for name in ("ranks.csv", "alone.csv")]
    for ours, theirs in zip(*map(csv.DictReader, tables), strict=True):
        wanted = pytest.approx(float(theirs.pop("probability")), abs=1e-4)
        assert (float(ours.pop("probability")), ours) == (wanted, theirs)


def test_ranks_scale_and_score_as_one_process_does(tmp_path):
    """The ranks' own nodes differ in their amounts, and in their classes."""
    amounts = np.exp(NODES[:, None] / 10, dtype=np.float32)
    changes = {"x": np.hstack([SMALL.x, amounts]), "y": (NODES % 10 < NODES / 50).astype(int)}
    report = trained(3, lopsided(tmp_path, replace(SMALL, **changes)), *EXACT, "--layers", 3)
    expected = alone(saved(tmp_path, **changes), *EXACT, "--layers", 3)
    assert_same_run(report, expected)
    for key in ("majority_accuracy", "test_macro_f1", "test_auc"):
        assert report[key] == pytest.approx(expected[key], abs=0.02), key


def test_shards_of_the_partition_command(tmp_path):
    path, shards = saved(tmp_path, x=None), tmp_path / "shards"
    expected = alone(path, *EXACT, "--seed", 5)
    report_of("partition", path, "--parts", 1, shards, "--seed", 5)
    assert_same_run(trained(1, shards, *EXACT, "--seed", 5), expected)
    report_of("partition", path, "--parts", 3, shards, "--seed", 5)
    path.unlink()
    assert_same_run(trained(3, shards, *EXACT, "--seed", 5), expected)


def test_a_checkpoint_resumes_on_any_number_of_ranks(graph, tmp_path):
    options = ("--model", "gat", "--dropout", 0)
    resumed = (*options, "--checkpoint", tmp_path / "run", "--epochs")
    trained(2, graph, *resumed, 2)
    assert trained(3, lopsided(tmp_path), *resumed, 4)["resumed_from"] == 2
    assert alone(graph, *resumed, 6)["resumed_from"] == 4
    report = trained(2, graph, *resumed, 8)
    assert report["resumed_from"] == 6
    assert_same_run(report, alone(graph, *options, "--epochs", 8))


def test_on_as_many_ranks_dropout_resumes_exactly(graph, tmp_path):
    resumed = (graph, "--model", "gat", "--checkpoint", tmp_path, "--epochs")
    trained(2, *resumed, 2)
    first, second = torch.load(tmp_path / "checkpoint.pt", weights_only=True)["random"]
    assert not torch.equal(first["cpu"][:8], second["cpu"][:8])  # The generators' seeds.
    unbroken = trained(2, graph, "--model", "gat", "--epochs", 5)
    assert trained(2, *resumed, 5)["losses"] == unbroken["losses"]


def endless(count, graph, folder, *options, setup=None):
    saving = ("--checkpoint", folder, "--checkpoint-every", 1)
    options = ("--json", "--dropout", 0, "--epochs", 10**8, *saving, *options)
    return Launch(count, graph, *options, setup=setup)


def has_saved(launch, folder):
    """Waits for a checkpoint. False if a rank ends first."""
    deadline = time.monotonic() + PATIENCE
    while not (folder / "checkpoint.pt").exists():
        assert time.monotonic() < deadline
        if not all(process.is_alive() for process in launch.processes):
            return False
        time.sleep(0.01)
    return True


@pytest.mark.parametrize("victim", [0, 2])
def test_when_a_rank_is_killed_the_others_say_so_and_the_checkpoint_is_whole(
    graph, tmp_path, victim
):
    with endless(3, graph, tmp_path) as launch:
        assert has_saved(launch, tmp_path)
        launch.processes[victim].kill()
        ended = [launch.ending(rank) for rank in range(3) if rank != victim]
    assert_all_fail(ended, "another rank has ended")
    done = len(torch.load(tmp_path / "checkpoint.pt", weights_only=True)["losses"])
    options = (graph, "--dropout", 0, "--epochs", done + 2)
    report = alone(*options, "--checkpoint", tmp_path)
    assert report["resumed_from"] == done
    assert_same_run(report, alone(*options), rel=1e-3)


@posix
def test_a_rank_that_hangs_is_given_up_after_the_timeout(graph, tmp_path):
    for seconds in (4, 16, 64):  # On a busy machine, starting up can outlast a short timeout.
        with endless(2, graph, tmp_path, "--timeout", seconds) as launch:
            if has_saved(launch, tmp_path):
                os.kill(launch.processes[1].pid, signal.SIGSTOP)
                assert_all_fail([launch.ending(0)], "stopped answering", f"{seconds}000ms")
                return
    pytest.fail("the ranks never began to train")


def where_errors_are_suppressed():
    with contextlib.suppress(OSError):
        signal.raise_signal(signal.SIGTERM)


def in_a_finalizer():
    weakref.finalize(set(), signal.raise_signal, signal.SIGTERM)


def in_a_call_that_heeds_no_signal():
    threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGTERM)).start()
    hashlib.pbkdf2_hmac("sha512", b"", b"", 2**31 - 1)


def after_saving(action):
    atomic._sync_folder = lambda folder: action()


@posix
@pytest.mark.parametrize(
    "place", [where_errors_are_suppressed, in_a_finalizer, in_a_call_that_heeds_no_signal]
)
def test_the_launcher_s_signal_is_explained_and_leaves_no_draft(graph, tmp_path, place):
    options = ("--predictions", tmp_path / "out.csv")
    with endless(2, graph, tmp_path, *options, setup=partial(after_saving, place)) as launch:
        assert_all_fail([launch.ending(0)], "stopped by the launcher")
        assert_all_fail([launch.ending(1)], "another rank has ended")
    assert [path.name for path in tmp_path.iterdir()] == ["checkpoint.pt"]


def test_a_failure_without_other_ranks_leaves_the_process_open_to_signals(tmp_path):
    before = signal.getsignal(signal.SIGTERM)
    assert "made for 3 ranks" in error_of("train", lopsided(tmp_path))
    assert signal.getsignal(signal.SIGTERM) == before != signal.SIG_IGN


def test_a_bad_shard_is_named_by_every_rank(tmp_path):
    shards = lopsided(tmp_path)
    assert_all_fail(endings(2, shards), shards, "made for 3 ranks, but this job has 2")
    assert "made for 3 ranks, but this job has 1" in error_of("train", shards)
    path = shards / read_manifest(shards).file_name(1)
    path.write_bytes(path.read_bytes()[:-100])
    assert_all_fail(endings(3, shards), path, "cut off")
    path.unlink()
    assert_all_fail(endings(3, shards), path, "missing")
    (shards / "shards.json").unlink()
    assert_all_fail(endings(3, shards), shards, "has no shards.json")


def test_what_fails_on_the_first_rank_ends_them_all(graph, tmp_path):
    absent = tmp_path / "absent" / "file.csv"
    assert_all_fail(endings(2, absent), absent)
    assert_all_fail(endings(2, graph, "--predictions", absent), absent)
    assert_all_fail(endings(2, saved(tmp_path, y=None)), "no labels")
    (tmp_path / "checkpoint.pt").write_text("notes")
    assert_all_fail(endings(2, graph, "--json", "--checkpoint", tmp_path), "not a training check")


def test_options_that_shards_cannot_honour(graph, tmp_path):
    shards = tmp_path / "shards"
    report_of("partition", graph, "--parts", 1, shards)
    assert "PyG takes no partition" in error_of("train", shards, "--compare")
    assert "go to rowfold partition" in error_of("train", shards, "--both-directions")
    report_of("partition", saved(tmp_path, y=None), "--parts", 1, shards)
    assert "cannot be trained on, since the graph has no labels" in error_of("train", shards)
    assert "timeout must be" in error_of("train", graph, "--timeout", 0)
