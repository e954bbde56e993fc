"""The examples, on their real data, against the same models on torch's tables."""

import re
import runpy
from pathlib import Path

import pytest

from helpers import GRAPHS
from model_checks import spying
from rowfold._native import table_calls

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
RECSYS = GRAPHS.parent / "recsys"


@pytest.fixture
def losses_of(monkeypatch, capsys):
    def losses_of(script, *arguments):
        monkeypatch.setattr("sys.argv", [script, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / script), run_name="__main__")
        return [float(loss) for loss in re.findall(r"loss ([\d.]+)", capsys.readouterr().out)]

    return losses_of


@pytest.mark.parametrize(
    ("script", "data", "epochs"),
    [("dlrm.py", "criteo_tiny.npz", 3), ("factorization.py", "gowalla.npz", 2)],
)
def test_the_losses_fall_and_match_torchs(script, data, epochs, losses_of):
    if not (RECSYS / data).is_file():
        pytest.skip(f"{data} is not beside this checkout")
    arguments = (script, RECSYS / data, "--epochs", epochs)
    with spying("update_tables", table_calls) as updates:
        theirs = losses_of(*arguments, "--torch")
        assert not updates.called
        ours = losses_of(*arguments)
        assert updates.called
    assert len(ours) == epochs
    assert ours == pytest.approx(theirs, rel=1e-4)
    assert ours[-1] < 0.9 * ours[0]
