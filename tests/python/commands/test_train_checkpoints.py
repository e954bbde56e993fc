"""`rowfold train --checkpoint` in one process."""

import shutil

import numpy as np
import pytest
import torch
from scipy import sparse

from command_runs import command, error_of, report_of
from helpers import DATA
from rowfold.cli.training.checkpoint import Checkpoints
from rowfold.io import GraphData, write_npz
from training_runs import SMALL, alone, saved

SAMPLE = DATA / "training_v1.pt"
OUTCOME = ("losses", "test_accuracy", "val_accuracy")


def assert_same_outcome(actual, expected):
    assert [actual[key] for key in OUTCOME] == [expected[key] for key in OUTCOME]


@pytest.mark.parametrize("model", ["gcn", "sage"])
def test_an_interrupted_run_ends_as_an_unbroken_one_does(tmp_path, monkeypatch, model):
    noise = np.random.default_rng(0).integers(4, size=SMALL.num_nodes)  # Soon overfitted.
    arguments = (saved(tmp_path, y=noise), "--model", model)
    expected = alone(*arguments, "--predictions", tmp_path / "expected.csv")
    assert expected["epochs"] < 200
    # The rule has to remember what it saw before the break, to stop so soon after it.
    last = expected["epochs"] - 2
    arguments += ("--checkpoint", tmp_path / "run", "--checkpoint-every", last)

    def save_and_stop(*args, save=Checkpoints.save):
        save(*args)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Checkpoints, "save", save_and_stop)
        assert command("train", *arguments)[0] == 130
    for done in (last, expected["epochs"]):  # The second time, nothing is left to do.
        report = alone(*arguments, "--predictions", tmp_path / "resumed.csv")
        assert report["resumed_from"] == done
        assert_same_outcome(report, expected)
        assert (tmp_path / "resumed.csv").read_text() == (tmp_path / "expected.csv").read_text()


@pytest.fixture
def run(tmp_path):
    """The arguments of a run that has done three epochs."""
    arguments = (saved(tmp_path), "--checkpoint", tmp_path / "run", "--epochs", 3)
    alone(*arguments)
    return arguments


def test_another_run_s_checkpoint_is_refused_and_kept(run, tmp_path):
    path = tmp_path / "run" / "checkpoint.pt"
    before = path.read_bytes()
    for options, cause in [
        (("--model", "sage"), "model gcn, not sage"),
        (("--hidden", 8), "hidden 16, not 8"),
        (("--layers", 3), "layers 2, not 3"),
        (("--lr", 0.1), "lr 0.01, not 0.1"),
        (("--no-scale",), "scale True, not False"),
        (("--seed", 1), "seed 0, not 1"),
        (("--epochs", 2), "has done 3 epochs, more than the 2"),
    ]:
        assert cause in error_of("train", *run, *options)
    for change in ({"x": -SMALL.x}, {"y": SMALL.y[::-1]}, {"edge_index": SMALL.edge_index[:, 1:]}):
        saved(tmp_path, **change)
        assert f"{path}: the checkpoint is of a run with another graph" in error_of("train", *run)
    assert path.read_bytes() == before


def test_wider_sparse_features_are_refused(tmp_path):
    arguments = (saved(tmp_path, x=sparse.csr_array(SMALL.x)), "--checkpoint", tmp_path)
    alone(*arguments, "--epochs", 1)
    saved(tmp_path, x=sparse.csr_array(np.pad(SMALL.x, [(0, 0), (0, 1)])))
    assert "checkpoint.pt: its weights do not fit" in error_of("train", *arguments)


def test_features_from_another_seed_are_other_features(tmp_path):
    even = np.arange(SMALL.num_nodes) % 2 == 0
    graph, options = saved(tmp_path, x=None, train_mask=even, test_mask=~even), ("--epochs", 1)
    alone(graph, *options, "--checkpoint", tmp_path)
    report_of("partition", graph, tmp_path / "shards", "--parts", 1, "--seed", 1)
    error = error_of("train", tmp_path / "shards", *options, "--checkpoint", tmp_path)
    assert "other features" in error


def test_a_damaged_or_newer_checkpoint_is_refused(run, tmp_path):
    path = tmp_path / "run" / "checkpoint.pt"
    whole, content = path.read_bytes(), torch.load(path, weights_only=True)
    weight = whole.index(content["model"]["hidden.lin.weight"].numpy().tobytes())
    flipped = whole[:weight] + bytes([whole[weight] ^ 1]) + whole[weight + 1 :]
    for damaged in (b"", whole[:-100], flipped):
        path.write_bytes(damaged)
        assert f"{path}: not a training checkpoint, or one that is" in error_of("train", *run)
    torch.save(content | {"version": 3}, path)
    assert "version 3, but this release of rowfold reads 1" in error_of("train", *run)
    del content["optimizer"]
    torch.save(content, path)
    assert "has no optimizer" in error_of("train", *run)


def test_a_checkpoint_with_a_malformed_entry_is_refused(run, tmp_path):
    path = tmp_path / "run" / "checkpoint.pt"
    content = torch.load(path, weights_only=True)
    moments = content["optimizer"]["state"][0] | {"exp_avg": torch.zeros(1).expand(2**40)}
    for change, cause in [
        ({"version": torch.ones(2)}, "but this release of rowfold reads 1"),
        ({"settings": []}, "of a run with model None"),
        ({"model": None}, "model must be of type dict"),
        ({"seconds": []}, "a number for each epoch"),
        ({"stopping": {}}, "stopping has no rule"),
        ({"optimizer": {"state": {0: moments}}}, "optimizer.state.0.exp_avg must be"),
        ({"random": [{"cpu": torch.zeros_like(torch.get_rng_state())}]}, "torch's generator"),
    ]:
        torch.save(content | change, path)
        error = error_of("train", *run)
        assert f"{path}: " in error
        assert cause in error


def test_a_save_that_fails_keeps_the_last_checkpoint(run, tmp_path, monkeypatch):
    def fsync(_):
        raise OSError("No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("os.fsync", fsync)
        assert "No space left" in error_of("train", *run, "--epochs", 5)
    assert [path.name for path in (tmp_path / "run").iterdir()] == ["checkpoint.pt"]
    assert alone(*run, "--epochs", 5)["resumed_from"] == 3


def test_bad_options(tmp_path):
    assert "this is a file" in error_of("train", "--checkpoint", saved(tmp_path))
    assert "checkpoint-every must be at least 1" in error_of("train", "--checkpoint-every", 0)


def ring(folder):
    """The arguments of the stored checkpoint's run, which has done two epochs."""
    nodes = np.arange(6)
    edges, x = np.stack([nodes, np.roll(nodes, 1)]), np.eye(6, dtype=np.float32) + 1
    write_npz(folder / "ring.npz", GraphData(edges, 6, x, nodes % 2, nodes < 4, None, nodes >= 4))
    return folder / "ring.npz", "--hidden", 4, "--dropout", 0


def test_version_1_stays_readable(tmp_path):
    shutil.copy(SAMPLE, tmp_path / "checkpoint.pt")
    report = alone(*ring(tmp_path), "--epochs", 5, "--checkpoint", tmp_path)
    assert report["resumed_from"] == 2
    unbroken = [0.695862, 0.69504, 0.694379, 0.693861, 0.693471]
    assert report["losses"] == pytest.approx(unbroken, rel=1e-5)


def tables(folder):
    """The stored run's files. Version 1 read `size` and `train_mask`, and took -1 for no label."""
    (folder / "edges.txt").write_text("".join(f"{i} {(i + 1) % 12}\n" for i in range(12)))
    rows = [
        f"{i},{3 * i},{'red' if i < 5 else 'blue'},{i}%,{i % 2},{i % 3 - 1}\n" for i in range(12)
    ]
    (folder / "nodes.csv").write_text("id,size,colour,share,train_mask,label\n" + "".join(rows))
    nodes = folder / "nodes.csv"
    return folder / "edges.txt", "--features", nodes, "--labels", nodes, "--dropout", 0


def test_version_1_goes_on_with_the_features_that_it_had(tmp_path):
    shutil.copy(DATA / "training_v1_tables.pt", tmp_path / "checkpoint.pt")
    unbroken = [2.194984, 1.727042, 1.276756, 0.873201, 0.644646]
    for done, epochs in ((2, 3), (3, 5)):  # The second time, from what the first has saved.
        report = alone(*tables(tmp_path), "--epochs", epochs, "--checkpoint", tmp_path)
        assert (report["resumed_from"], report["graph"]["features"]) == (done, 2)
        assert report["losses"] == pytest.approx(unbroken[:epochs], rel=1e-5)


def test_version_2_stays_readable(tmp_path):
    shutil.copy(DATA / "training_v2.pt", tmp_path / "checkpoint.pt")
    report = alone(*ring(tmp_path), "--epochs", 5, "--checkpoint", tmp_path)
    assert report["resumed_from"] == 2
    assert report["losses"] == pytest.approx(
        alone(*ring(tmp_path), "--epochs", 5)["losses"], rel=1e-5
    )


def layout(value):
    if isinstance(value, dict):  # The optimizer's options vary with torch's release.
        return {key: layout(item) for key, item in value.items() if key != "param_groups"}
    if isinstance(value, list):
        return [layout(item) for item in value]
    return (value.dtype, value.dim()) if isinstance(value, torch.Tensor) else type(value)


def test_what_is_written_is_still_version_2(tmp_path):
    alone(*ring(tmp_path), "--epochs", 2, "--checkpoint", tmp_path)
    written, stored = (
        torch.load(p, weights_only=True)
        for p in (tmp_path / "checkpoint.pt", DATA / "training_v2.pt")
    )
    assert layout(written) == layout(stored)
    for key in ("format", "version", "settings", "stopping"):
        assert written[key] == stored[key]
