"""The PyG examples learn, on the fast path, and as they do without their one added line."""

import re
import runpy

import numpy as np
import pytest

import rowfold as rf
from helpers import GRAPHS
from test_examples import EXAMPLES, RECSYS


def real(path):
    if not path.is_file():
        pytest.skip(f"{path.name} is not beside this checkout")
    return path


def part_of_gowalla(folder):
    """Stock PyG takes seconds a step on all of it."""
    data = np.load(real(RECSYS / "gowalla.npz"))
    kept = (data["user"] < 1000) & (data["item"] < 4000)
    visits = {key: data[key][kept] for key in ("user", "item", "is_test")}
    np.savez(folder / "part.npz", num_users=1000, num_items=4000, **visits)
    return folder / "part.npz"


@pytest.mark.parametrize(
    ("script", "arguments"),
    [
        ("node_classification.py", lambda _: [real(GRAPHS / "cora.npz"), "--epochs", 8]),
        ("graph_classification.py", lambda _: ["--epochs", 2]),
        ("lightgcn.py", lambda folder: [part_of_gowalla(folder), "--steps", 6]),
    ],
    ids=["nodes", "graphs", "lightgcn"],
)
def test_an_example(script, arguments, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", [script, *map(str, arguments(tmp_path))])

    def run():
        model = runpy.run_path(str(EXAMPLES / script))["model"]
        losses = [float(loss) for loss in re.findall(r"loss ([\d.]+)", capsys.readouterr().out)]
        return losses, {row.path for row in rf.report(model)}

    ours, paths = run()
    assert paths == {"fast"}
    monkeypatch.setitem(vars(rf), "accelerate", lambda model: model)
    theirs, paths = run()
    assert paths == {"stock"}
    assert ours == pytest.approx(theirs, rel=0.02)  # Adam magnifies differences in rounding.
    assert ours[-1] < 0.9 * ours[0]


@pytest.mark.parametrize(
    "command", ["sampled_training.py --nodes 8000 --epochs 2", "point_clouds.py --epochs 3"]
)
def test_an_example_that_needs_the_patch(command, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", command.split())
    try:
        model = runpy.run_path(str(EXAMPLES / command.split()[0]))["model"]
    finally:
        rf.unpatch()
    assert float(re.findall(r"accuracy ([\d.]+)", capsys.readouterr().out)[-1]) > 0.7
    assert {row.path for row in rf.report(model)} == {"fast"}
