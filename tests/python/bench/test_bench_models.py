"""The benchmarks of whole models. No test depends on how long anything takes."""

import json

import pytest
import torch
import torch_geometric.typing

import rowfold.nn
from graph_cases import power_law
from rowfold.cli import main
from rowfold.cli.bench.families import small
from rowfold.cli.bench.sampler import Sampler

TINY = ["--generate", "60x400"]


@pytest.fixture
def results_of(capsys, monkeypatch):
    monkeypatch.setattr(small, "_MODELS", ("SAGE",))
    monkeypatch.setattr(small, "_REQUESTS", 2)

    def results_of(*arguments):
        status = main(["bench", "--json", "--repeats", "3", "--only", *arguments])
        out, err = capsys.readouterr()
        return json.loads(out)["results"] if status == 0 else err.splitlines()[-1]

    return results_of


def test_the_sampler_draws_distinct_in_edges_hop_by_hop():
    edges = power_law(200, 600).edge_index.unique(dim=1)
    batch = Sampler(edges, 200).sample(torch.arange(10), [4, 2])
    assert batch.nodes[:10].tolist() == list(range(10))
    assert len(batch.nodes.unique()) == sum(batch.nodes_per_hop)
    drawn = set(map(tuple, batch.nodes[batch.edge_index].T.tolist()))
    assert len(drawn) == sum(batch.edges_per_hop)
    assert drawn <= set(map(tuple, edges.T.tolist()))
    fanouts = torch.tensor([4, 2, 0]).repeat_interleave(torch.tensor(batch.nodes_per_hop))
    wanted = torch.bincount(edges[1], minlength=200)[batch.nodes].minimum(fanouts)
    assert torch.bincount(batch.edge_index[1], minlength=len(wanted)).tolist() == wanted.tolist()


def test_every_step_on_a_new_batch_plans_it(results_of, planned):
    (row,) = results_of("sampled", *TINY)
    assert len(planned) >= 2 + len(row["rowfold"]["samples"])
    planned.clear()
    (row,) = results_of("molecules")
    assert (row["model"], row["checked_against"]) == ("SAGE", ["PyG"])
    assert len(planned) >= 1 + len(row["rowfold"]["samples"])


def test_the_loader_runs_or_says_what_it_needs(results_of):
    (row,) = results_of("loader", *TINY)
    if torch_geometric.typing.WITH_PYG_LIB:
        assert row["checked_against"] == ["PyG", "PyG trimmed"]
    else:
        assert "needs pyg-lib" in row["skipped"]


def test_serving_plans_every_request(results_of, planned):
    rows = results_of("serving")
    assert [(row["edges"], row["requests"]) for row in rows] == [(50, 24), (500, 24), (5000, 24)]
    assert len(planned) == 3 * (1 + 32)  # The check, then four rounds.
    for side in ("rowfold", "PyG"):
        assert all(0 < row[side]["median"] <= row[side]["p99"] for row in rows)


@pytest.mark.parametrize(
    "arguments", [["model-sage", *TINY], ["sampled", *TINY], ["molecules"], ["serving"]], ids=str
)
@pytest.mark.parametrize("fault", ["disagree", "ran PyG's code"])
def test_a_wrong_or_stock_layer_is_refused(arguments, fault, results_of, monkeypatch):
    forward = rowfold.nn.SAGEConv.forward
    if fault == "disagree":
        monkeypatch.setattr(rowfold.nn.SAGEConv, "forward", lambda *args: 1.01 * forward(*args))
    else:
        monkeypatch.setattr("rowfold.nn._fused_layer._instance_obstacle", lambda _: "a reason")
    assert fault in results_of(*arguments)


@pytest.mark.parametrize("others", [["sum"], TINY, ["--width", "8"]], ids=str)
def test_small_families_run_alone(others, results_of):
    assert "molecules and serving, which run alone" in results_of("serving", *others)
