"""Choosing owners, shards on disk, and `rowfold partition`."""

import itertools
import json
import os
import shutil
import stat
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.distributed as dist
from scipy import sparse

import rowfold as rf
import rowfold.distributed as rd
from command_runs import error_of, report_of
from helpers import DATA, raises
from ranks import Ranks
from rowfold.cli.training.sharing import settle
from rowfold.io import GraphData
from rowfold.io.partitioning import Cut, assign_owners
from rowfold.io.shards import MANIFEST, read_manifest, read_shard, write_shards
from training_runs import SMALL, saved

NODES = np.arange(SMALL.num_nodes)
FULL = replace(
    SMALL,
    ids=np.array([f"n{node}" for node in NODES]),
    train_mask=NODES % 3 == 0,
    edge_weight=np.arange(SMALL.num_edges, dtype=np.float32),
    class_names=np.array(list("abcdefgh")),
)
UNEVEN = np.where(NODES % 10 == 0, 2, 0)  # Rank 1 has nothing.


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def shards(tmp_path):
    write_shards(tmp_path / "shards", FULL, 3, owners=UNEVEN)
    return tmp_path / "shards"


@pytest.mark.parametrize("method", ["metis", "community"])
def test_parts_are_balanced_and_have_a_small_halo(method):
    if method == "metis":
        pytest.importorskip("pymetis")
    grid = np.random.default_rng(0).permutation(3600).reshape(60, 60)
    pairs = [(grid[:-1], grid[1:]), (grid[:, :-1], grid[:, 1:])]
    edges = np.concatenate([np.stack([a.ravel(), b.ravel()]) for a, b in pairs], axis=1)
    edges = np.concatenate([edges, edges[::-1]], axis=1)
    chosen, drawn = (
        list(Cut(edges, assign_owners(edges, 3600, 4, how), 4)) for how in (method, "random")
    )
    assert max(len(part.edge_ids) for part in chosen) < 1.1 * edges.shape[1] / 4
    assert sum(len(part.halo) for part in chosen) < 0.15 * sum(len(part.halo) for part in drawn)


def test_on_a_dense_graph_the_edges_decide_the_balance():
    rng = np.random.default_rng(0)
    hubs, others = rng.integers(100, size=(2, 200_000)), rng.integers(100, 500, size=(2, 40_000))
    edges = np.concatenate([hubs, others], axis=1)
    loads = np.bincount(assign_owners(edges, 500, 2, "community")[edges[1]])
    assert loads.max() < 1.1 * loads.mean()


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
def test_the_shards_hold_the_whole_graph_between_them(tmp_path, storage):
    write_shards(tmp_path, replace(FULL, x=storage(FULL.x)), 3, owners=UNEVEN)
    for rank in range(3):
        manifest, shard = read_shard(tmp_path, rank, 3)
        part, own = shard.part, rank == UNEVEN
        leads_here = own[FULL.edge_index[1]]
        numbers = np.concatenate([part.nodes, part.halo])
        np.testing.assert_array_equal(numbers[part.edge_index], FULL.edge_index[:, leads_here])
        np.testing.assert_array_equal(shard.edge_weight, FULL.edge_weight[leads_here])
        np.testing.assert_array_equal(sparse.csr_array(shard.x).toarray(), FULL.x[own])
        for name in ("node_ids", "y", "train_mask"):
            np.testing.assert_array_equal(getattr(shard, name), getattr(FULL, name)[own])
        assert (shard.val_mask, shard.class_names.tolist()) == (None, list("abcdefgh"))
        assert part.sizes().items() <= manifest.shards[rank].items()


@pytest.mark.parametrize("nodes", [0, 2])
def test_there_may_be_more_parts_than_nodes(tmp_path, nodes):
    write_shards(tmp_path, GraphData(np.zeros((2, nodes), np.int64), nodes), 3)
    assert sum(len(read_shard(tmp_path, rank, 3)[1].part.nodes) for rank in range(3)) == nodes


def test_one_long_id_does_not_multiply_a_shard_s_size(tmp_path):
    ids = np.array(["x" * 100_000, *map(str, range(1, SMALL.num_nodes))], object)
    manifest = write_shards(tmp_path, replace(SMALL, ids=ids), 1)
    assert read_shard(tmp_path, 0, 1)[1].node_ids.tolist() == ids.tolist()
    assert manifest.shards[0]["bytes"] < 1e6


def test_version_1_stays_readable():
    """Edges 0>1, 1>2, 2>0 and 2>1, with node 1 on the second rank."""
    manifest, shard = read_shard(DATA / "shards_v1", 1, 2)
    part = shard.part
    assert (manifest.nodes, manifest.edges) == (3, 4)
    assert (part.nodes.tolist(), part.halo.tolist(), shard.x.tolist()) == ([1], [0, 2], [[2, 3]])
    assert (part.edge_index.tolist(), part.edge_ids.tolist()) == ([[1, 2], [0, 0]], [0, 3])
    assert (part.send_counts.tolist(), part.halo_counts.tolist()) == ([1, 0], [2, 0])


def write_every_entry(folder):
    """What data/shards_v1_full holds."""
    nodes = np.arange(4)
    data = GraphData(
        np.array([[0, 1, 2, 3, 3], [1, 2, 3, 0, 2]], np.int64),
        4,
        sparse.csr_array(np.eye(4, 12, 1, np.float32) * 3),
        np.array([0, 2, 2, 0], np.int64),
        *(nodes < 2, nodes == 2, nodes == 3),
        edge_weight=np.arange(5, dtype=np.float32),
        ids=np.array(["a", "b", "c", "d"]),
        class_names=np.array(["red", "green", "blue"]),
    )
    data, training = settle(data, 0)
    write_shards(folder, data, 2, owners=nodes % 2, training=training)
    return data


def test_what_is_written_is_still_version_1(tmp_path):
    def stored(folder):
        manifest = json.loads((folder / MANIFEST).read_text())
        token, arrays = manifest.pop("token"), {}
        for rank, entry in enumerate(manifest["shards"]):
            del entry["bytes"]
            with np.load(folder / f"shard-{rank}-of-2.{token}.npz") as archive:
                assert archive["token"] == token
                names = set(archive.files) - {"token"}
                arrays |= {(rank, n): (archive[n].dtype.kind, archive[n].tolist()) for n in names}
        return manifest | {"notes": bool(manifest["notes"])}, arrays

    sample, data = DATA / "shards_v1_full", write_every_entry(tmp_path)
    assert stored(tmp_path) == stored(sample)
    shard = read_shard(sample, 1, 2)[1]
    np.testing.assert_array_equal(shard.x.toarray(), data.x.toarray()[1::2])
    for name in ("node_ids", "y", "train_mask", "val_mask", "test_mask"):
        np.testing.assert_array_equal(getattr(shard, name), getattr(data, name)[1::2])
    assert (shard.edge_weight.tolist(), shard.class_names[2]) == ([0, 2], "blue")


def _check_loading(folders, other):
    rank = dist.get_rank()
    data = rd.load_shard(folders[rank])
    graph, whole = data.graph, torch.from_numpy(FULL.x)
    assert torch.equal(graph.gather(data.x), whole)
    assert torch.equal(data.edge_weight.long(), graph.edge_ids)
    summed = rf.aggregate(graph.local, graph.exchange(data.x))
    expected = rf.aggregate(FULL.graph, whole)[graph.nodes]
    torch.testing.assert_close(summed, expected)
    with raises(ValueError, "shards of different partitions"):
        rd.load_shard(other if rank else folders[0])


def test_a_rank_needs_only_the_manifest_and_its_own_file(shards, tmp_path):
    folders = [tmp_path / f"machine{rank}" for rank in range(3)]
    for rank, folder in enumerate(folders):
        folder.mkdir()
        for name in (MANIFEST, read_manifest(shards).file_name(rank)):
            shutil.copy(shards / name, folder)
    write_shards(shards, FULL, 3, owners=UNEVEN)
    with Ranks(3) as ranks:
        ranks.run(_check_loading, folders, shards)


def test_new_shards_replace_the_old_and_nothing_else(shards):
    (shards / "notes.txt").write_text("mine")
    manifest = write_shards(shards, FULL, 2)
    assert set(contents(shards)) == {"notes.txt", MANIFEST, *map(manifest.file_name, range(2))}


def before_each_file(monkeypatch, act):
    """Calls `act` when a file is written but does not have its name yet."""
    monkeypatch.setattr("os.fsync", lambda fd: stat.S_ISREG(os.fstat(fd).st_mode) and act())


@pytest.mark.parametrize("written", [1, 2])
def test_a_write_that_another_overtakes_still_leaves_whole_shards(shards, monkeypatch, written):
    """As when every rank of a job calls `write_shards`."""
    calls = itertools.count()
    before_each_file(monkeypatch, lambda: next(calls) == written and write_shards(shards, FULL, 1))
    manifest = write_shards(shards, FULL, 2)
    assert next(calls) == 5
    assert [read_shard(shards, rank, 2)[0] for rank in range(2)] == [manifest] * 2


@pytest.mark.parametrize("successes", range(3))
@pytest.mark.parametrize("failure", [OSError("No space left on device"), KeyboardInterrupt()])
def test_a_write_that_fails_changes_nothing(shards, tmp_path, monkeypatch, successes, failure):
    def fail():
        if next(calls) == successes:
            raise failure

    before = contents(shards)
    before_each_file(monkeypatch, fail)
    for folder in (shards, tmp_path / "new"):
        calls = iter(range(3))  # Two shards, and then the manifest.
        with pytest.raises(type(failure)):
            write_shards(folder, FULL, 2)
    assert contents(shards) == before
    assert not (tmp_path / "new").exists()


def test_a_damaged_shard_is_refused_by_name(shards):
    path = shards / read_manifest(shards).file_name(0)
    whole = path.read_bytes()
    with np.load(path) as archive:
        arrays = dict(archive)
    middle = len(whole) // 2
    for content, cause in [
        (whole[:middle], "cut off or changed"),
        (whole[:middle] + bytes([whole[middle] ^ 1]) + whole[middle + 1 :], "damaged"),
        (bytes(len(whole)), "damaged"),
    ]:
        path.write_bytes(content)
        with raises(ValueError, f"{path}: the shard is {cause}"):
            read_shard(shards, 0, 3)
    for change, cause in [
        ({"rank": 2}, "it is another rank's"),
        ({"token": "0" * 16}, "it is another rank's, or of another partition"),
        ({"format_version": 3}, "format_version is 3"),
        ({"nodes": arrays["nodes"] + 300}, "nodes holds the id"),
        ({"halo": -arrays["halo"]}, "halo holds the id"),
        ({"edge_ids": -arrays["edge_ids"]}, "edge_ids holds the id"),
        ({"rows": arrays["rows"][::-1].copy()}, "rows holds the id"),
        ({"send_rows": arrays["send_rows"] + 300}, "send_rows holds the id"),
        ({"send_counts": arrays["send_counts"] + 1}, "its arrays' lengths do not agree"),
        ({"send_counts": np.roll(arrays["send_counts"], 1)}, "it counts"),
        ({"halo": arrays["halo"][None]}, "halo must be a vector"),
        ({"token": ["0" * 8] * 2}, "token must be one value"),
    ]:
        np.savez(path, **arrays | change)
        with raises(ValueError, f"{path}: the shard is damaged: {cause}"):
            read_shard(shards, 0, 3)


def test_a_damaged_or_newer_manifest_is_refused_and_not_replaced(shards):
    path = shards / MANIFEST
    content = json.loads(path.read_text())
    for text, cause in [
        (json.dumps(content | {"version": 2}), "version 2, but this release of rowfold reads 1"),
        (json.dumps(content)[:-9], "not a manifest"),
        (json.dumps(content | {"version": "1"}), "version '1', but"),
        ("[]", "not a manifest"),
        ("[" * 100_000, "not a manifest"),
    ]:
        path.write_text(text)
        for use in (lambda: read_shard(shards, 0, 3), lambda: write_shards(shards, FULL, 2)):
            with raises(ValueError, f"{path}: {cause}"):
                use()


def test_a_manifest_s_wrong_entry_is_named(shards):
    path = shards / MANIFEST
    content = json.loads(path.read_text())
    training = settle(SMALL, 0)[1]
    for change, cause in [
        ({"parts": 4}, "parts is 4, but it lists 3 shards"),
        ({"parts": 3.0}, "parts must be of type int, got 3.0"),
        ({"nodes": "300"}, "nodes must be of type int, got '300'"),
        ({"edges": 7}, "edges is 7, but its shards have"),
        ({"notes": None}, "notes must be of type list"),
        ({"token": "../elsewhere"}, "token must be 16 hexadecimal digits"),
        ({"shards": [1, 2, 3]}, "nodes is missing"),
        ({"training": {"classes": [0, 1]}}, "features is missing"),
        ({"training": training | {"feature_kind": "Counts"}}, "feature_kind must be dense"),
        ({"training": training | {"classes": [1, 0]}}, "classes must be rising integers"),
        ({"edges": -1}, "edges must be at least 0"),
    ]:
        path.write_text(json.dumps(content | change))
        with raises(ValueError, f"{path}: the manifest is damaged: {cause}"):
            read_manifest(shards)
    del content["token"]
    path.write_text(json.dumps(content))
    with raises(ValueError, "token is missing"):
        read_manifest(shards)


def test_a_shard_does_not_pass_for_a_graph(shards):
    with raises(ValueError, "no array named edge_index"):
        rf.read_graph(shards / read_manifest(shards).file_name(0))


def test_the_command_reports_what_it_wrote(tmp_path):
    (tmp_path / "edges.csv").write_text("from,to\nann,bo\nbo,cy\ncy,di\n")
    (tmp_path / "labels.csv").write_text("id,kind\nann,cat\nbo,dog\ncy,cat\ndi,dog\n")
    options = ("--labels", tmp_path / "labels.csv", "--both-directions", "--method", "community")
    report = report_of("partition", tmp_path / "edges.csv", "--parts", 2, tmp_path / "s", *options)
    assert [report[key] for key in ("nodes", "edges", "parts", "method")] == [4, 6, 2, "community"]
    read = [read_shard(tmp_path / "s", rank, 2)[1] for rank in range(2)]
    assert [entry["nodes"] for entry in report["shards"]] == [len(shard.y) for shard in read]
    labels = {n: s.class_names[y] for s in read for n, y in zip(s.node_ids, s.y, strict=True)}
    assert labels == {"ann": "cat", "bo": "dog", "cy": "cat", "di": "dog"}


def test_the_command_s_errors_leave_nothing(tmp_path):
    graph, out = saved(tmp_path), tmp_path / "out"
    for arguments, cause in [
        ((graph, out, "--parts", 0), "parts must be from 1"),
        ((graph, out, "--parts", 2, "--method", "best"), "method must be one of"),
        ((graph, graph, "--parts", 2), "this is a file"),
        ((graph, out / "deeper", "--parts", 2), "does not exist"),
        ((tmp_path / "absent.npz", out, "--parts", 2), "absent.npz"),
    ]:
        assert cause in error_of("partition", *arguments)
    saved(tmp_path, edge_index=np.zeros((2, 1), np.int64), sides=(300, 5))
    assert "needs one set of nodes" in error_of("partition", graph, out, "--parts", 2)
    assert list(tmp_path.iterdir()) == [graph]
