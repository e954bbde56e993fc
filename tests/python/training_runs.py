"""`rowfold train` in this process: what a run on ranks, or a resumed one, has to equal."""

from dataclasses import replace

import pytest

from command_runs import report_of
from rowfold.cli.generate import generate_graph
from rowfold.io import write_npz

SMALL = generate_graph(300, 10)
EXACT = ("--dropout", 0, "--epochs", 6)


def saved(folder, name="graph.npz", **changes):
    write_npz(folder / name, replace(SMALL, **changes))
    return folder / name


def alone(*arguments):
    return report_of("train", *arguments)


def assert_same_run(actual, expected, rel=1e-4):
    assert actual["losses"] == pytest.approx(expected["losses"], rel=rel)
    for key in ("test_accuracy", "val_accuracy"):
        assert actual[key] == pytest.approx(expected[key], abs=0.02), key  # One node may flip.
    assert actual["fast_path"]
