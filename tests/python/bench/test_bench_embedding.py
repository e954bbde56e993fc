"""The embedding families of `rowfold bench`, on tiny tables. No test depends on real time."""

import sys
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

import command_runs
import rowfold
from rowfold.cli import main
from rowfold.cli.bench import runner
from rowfold.cli.bench.device import Device
from rowfold.cli.bench.families import families_on
from rowfold.cli.bench.families.embedding import sides, steps, timing, workloads

EMBEDDING_FAMILIES = families_on("ids")
GENERATED = {workload.name: workload for workload in workloads.GENERATED}
TINY = [
    workloads.generated(
        "bags", [(5000, 4), (300, 1), (900, 3)], 16, 64, partial(workloads.evenly_repeated, 8)
    ),
    workloads.generated("rows", [(40, 1)] * 2, 16, 64, workloads.uniform, pooled=False),
]
PASSES = ["forward", "backward", "step"]


@pytest.fixture(autouse=True)
def tiny_tables_and_no_fbgemm(monkeypatch):
    monkeypatch.setattr(workloads, "GENERATED", TINY)
    monkeypatch.setattr(steps, "find_fbgemm", lambda _: "is not installed")


def results_of(*arguments):
    return command_runs.report_of("bench", "--repeats", 3, *arguments)["results"]


error_of = partial(command_runs.error_of, "bench")


@pytest.mark.parametrize("family", EMBEDDING_FAMILIES)
def test_every_family_reports_each_pass(family):
    rows = results_of("--only", family)
    assert [(row["case"], row["pass"]) for row in rows] == [
        (case, name) for case in ("bags", "rows") for name in PASSES
    ]
    forward, backward, step = rows[:3]
    parts = np.add(forward["rowfold"]["samples"], backward["rowfold"]["samples"])
    assert step["rowfold"]["samples"] == pytest.approx(parts)
    assert forward["gather"]["bytes"] == 64 * 8 * 16 * 4
    for row in rows[:3]:
        assert row["lookups_per_unique_row"] == 8
        assert row["peers"]["FBGEMM"] == {"skipped": "is not installed"}
        if family == "embedding-rowwise":
            assert row["ratio"] is None
        else:
            ratios = np.divide(row["peers"]["torch"]["samples"], row["rowfold"]["samples"])
            assert row["ratio"]["median"] == pytest.approx(np.median(ratios))


def test_each_pass_is_charged_its_own_time(monkeypatch):
    now = [0.0]
    for module in ("rowfold.cli.bench.timing", timing.__name__):
        monkeypatch.setattr(f"{module}.perf_counter", lambda: now[0])

    def charge(owner, name, seconds):
        original = getattr(owner, name)

        def call(*arguments):
            now[0] += seconds
            return original(*arguments)

        monkeypatch.setattr(owner, name, call)

    for name, seconds in {"prepare": 5, "forward": 0.001, "backward": 0.002, "read": 5}.items():
        charge(sides.Fused, name, seconds)
        charge(sides.TorchSparse, name, 4 * seconds)
    charge(rowfold._core, "gather_probe", 0.0005)
    rows = results_of("--only", "embedding-sgd", "--case", "bags")
    assert [row["rowfold"]["seconds"] for row in rows] == pytest.approx([0.001, 0.002, 0.003])
    assert [row["ratio"]["median"] for row in rows] == pytest.approx([4, 4, 4])
    assert [row["gather"]["share_of_limit"] for row in rows] == [pytest.approx(0.5), None, None]


def test_no_step_repeats_a_batch_and_each_path_runs_under_its_setting(monkeypatch):
    seen, forward = {True: [], False: []}, sides.Fused.forward

    def recording(self, batch):
        seen[rowfold.is_deterministic()].append(tuple(batch.tolist()))
        return forward(self, batch)

    monkeypatch.setattr(sides.Fused, "forward", recording)
    monkeypatch.setattr(steps, "_paths", lambda _: (True, False))
    rows = results_of("--only", "embedding-rowwise", "--case", "bags")
    assert [row["deterministic"] for row in rows] == [True] * 3 + [False] * 3
    assert rowfold.is_deterministic()
    for batches in seen.values():
        assert len(set(batches)) == len(batches) >= 6


@pytest.mark.parametrize("family", EMBEDDING_FAMILIES)
def test_a_wrong_update_is_refused_before_timing(family, monkeypatch):
    def backward(self, out):
        self.module.set_learning_rate(1.01 * sides.LEARNING_RATE)
        out.backward(self._grad)

    monkeypatch.setattr(sides.Fused, "backward", backward)
    monkeypatch.setattr(runner, "interleave", lambda *_: pytest.fail("timed a wrong result"))
    assert f"{family} on bags: rowfold and the formulas disagree" in error_of("--only", family)


def test_a_peer_that_does_less_work_is_refused(monkeypatch):
    monkeypatch.setattr(torch.optim.SGD, "step", lambda _: None)
    assert "torch and the formulas disagree" in error_of("--only", "embedding-sgd")


def test_a_case_that_cannot_fit_is_skipped(monkeypatch):
    monkeypatch.setattr(workloads, "GENERATED", [replace(TINY[0], width=10**9), TINY[1]])
    skipped, *rest = results_of("--only", "embedding-sgd")
    assert "needs about" in skipped["skipped"]
    assert [row["case"] for row in rest] == ["rows"] * 3


def test_files_of_ids_become_cases(tmp_path):
    np.savez(tmp_path / "clicks.npz", sparse=np.arange(60).reshape(20, 3) % 2)
    np.savez(tmp_path / "visits.npz", user=np.arange(20) // 2, item=np.arange(20))
    files = tmp_path / "clicks.npz", tmp_path / "visits.npz"
    rows = results_of("--only", "embedding-adagrad", "--case", "clicks", "visits", *files)
    repeats = {row["case"]: row["lookups_per_unique_row"] for row in rows}
    assert repeats == pytest.approx({"clicks": 60 / 6, "visits": 40 / 30})


def test_without_json_the_tables_go_to_standard_output(capsys):
    assert main(["bench", "--only", "embedding", "--case", "rows", "--repeats", "3"]) == 0
    out = capsys.readouterr().out
    for text in (*EMBEDDING_FAMILIES, "unique row", "FBGEMM skipped: it is not", "geometric mean"):
        assert text in out


def test_an_absent_fbgemm_gives_a_reason(monkeypatch):
    monkeypatch.setitem(sys.modules, "fbgemm_gpu", None)
    assert sides.find_fbgemm(Device("cpu")) == "is not installed"


@pytest.mark.parametrize("name", ["many-zipf", "one-zipf", "one-even", "one-row"])
def test_the_repetitive_cases_have_large_tables_and_eight_lookups_a_row(name):
    workload = GENERATED[name]
    assert min(workload.rows) > 10**6
    for ids in workload.draw(np.random.default_rng(0)):
        assert len(ids) / len(np.unique(ids)) >= 8


def test_the_published_shapes_have_their_published_sizes():
    assert GENERATED["fbgemm-default"].lookups == 327_680
    assert GENERATED["published"].lookups == 1_048_570
    assert sum(GENERATED["dcnv2-1m"].bags) == 214
    assert GENERATED["dcnv2-1m"].table_bytes == pytest.approx(3.64e9, rel=0.01)


def test_a_first_id_decides_its_bag():
    bags = workloads.fixed_bags(np.random.default_rng(0), 10**6, (2000, 5))
    distinct = np.unique(bags, axis=0)
    assert len(distinct) == len(np.unique(bags[:, 0])) < 1500
    assert len(np.unique(distinct)) > 0.99 * distinct.size


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--only", "embedding", "sum"], "sum does not go with the embedding families"),
        (["--only", "embedding", "--width", "8"], "--width does not go with"),
        (["--case", "bags"], "--case needs --only"),
        (["--only", "embedding", "--case", "other"], "case must be one of bags, rows"),
        (["--only", "embedding", "--device", "cuda:99"], "device 'cuda:99' is not available"),
        (["--only", "embedding", "absent.npz"], "absent.npz"),
    ],
)
def test_bad_options_get_one_line(arguments, message):
    assert message in error_of(*arguments)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"edge_index": [[0], [0]]}, "no array named sparse"),
        ({"sparse": [0, 1]}, "the ids must be [samples, tables]"),
        ({"sparse": [[0, -1]]}, "sparse holds the id -1"),
        ({"sparse": [[0.5]]}, "sparse must hold integers"),
        ({"user": [0, 1], "item": [0]}, "user and item must be [samples]"),
    ],
)
def test_a_bad_file_gets_one_line(arrays, message, tmp_path):
    np.savez(tmp_path / "bad.npz", **arrays)
    assert f"bad.npz: {message}" in error_of("--only", "embedding", tmp_path / "bad.npz")
