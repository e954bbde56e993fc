"""benchmarks/figures.py and the scripts that it runs."""

import json
import shlex
import sys
from dataclasses import replace

import figures
import layer_memory
import pyg_baselines
import pytest
import scaling
import synthetic
import torch
from page import sections, tables
from page.sections import Section

import rowfold
from rowfold.cli import main
from rowfold.cli.bench.check import MismatchError
from rowfold.cli.bench.settings import Settings
from rowfold.io import GraphData

MACHINE = {"threads": 2, "processor": "X", "memory_bytes": 2**30, "backend": "b", "versions": {}}


def row(graph, ratio):
    return {"graph": graph, "rowfold": {"seconds": 0.002}, "ratio": {"median": ratio}}


def printing(*rows):
    """A section that prints these rows, and the path that it was given."""
    report = json.dumps({"machine": MACHINE, "results": rows})[:-1] + ', "path": "%s"}'
    program = "import sys; print('noise', sys.argv[1] % sys.argv[2], 5, sep=chr(10))"
    return Section(shlex.join(["-c", program, report, "DATA"]), seconds=20)


CRASHING = Section("-c 'raise SystemExit(3)'", seconds=20)
FAILED_CASE = {"family": "spgemm", "graph": "c", "skipped": "it failed: wrong", "failed": True}


@pytest.fixture
def run_figures(tmp_path, monkeypatch, capsys):
    """Runs with stand-ins for the sections. Returns the status, the pages and the errors."""

    def run_figures(*arguments, **stand_ins):
        for name, section in stand_ins.items():
            monkeypatch.setitem(sections.SECTIONS, name, section)
        places = ["--out", str(tmp_path), "--data", str(tmp_path)]
        monkeypatch.setattr(sys, "argv", ["figures.py", *arguments, *places])
        status = figures.main()
        pages = "".join((tmp_path / page.name).read_text() for page in figures.PAGES)
        return status, pages, capsys.readouterr().err

    return run_figures


def test_the_pages_show_the_stored_results_and_have_a_place_for_all():
    page = "".join(page.read_text() for page in figures.PAGES)
    assert tables.render(page, sections.load(sections.ROOT / "benchmarks" / "results")) == page
    assert all(f"<!-- figures: {name} -->" in page for name in tables._BLOCKS)


def test_a_section_is_stored_and_shown_and_survives_a_later_failure(run_figures, tmp_path):
    status, page, _ = run_figures("spgemm", spgemm=printing(row("a", 1), row("b", 9)))
    assert status == 0
    assert "| `spgemm` | SciPy | 2 | **3.0x** | 1.0x (a) | 9.0x (b) |" in page
    assert "<!-- figures: attention -->\nNot measured." in page
    assert str(tmp_path) not in (tmp_path / "spgemm.json").read_text()
    assert (tmp_path / "performance.png").read_bytes().startswith(b"\x89PNG")
    for broken in (CRASHING, printing(FAILED_CASE)):
        assert run_figures("spgemm", spgemm=broken)[:2] == (1, page)


def test_a_failed_case_is_named_on_the_page(run_figures):
    status, page, _ = run_figures("spgemm", spgemm=printing(row("a", 4), FAILED_CASE))
    assert status == 1
    assert "4.0x (a)" in page
    assert "Left out: spgemm on c: it failed: wrong." in page


def test_only_what_failed_is_resumed(run_figures):
    status, page, err = run_figures("spgemm", "plan", spgemm=CRASHING, plan=printing(row("p", 5)))
    assert (status, "5.0x (p)" in page) == (1, True)
    assert "spgemm: it ended with status 3" in err
    status, page, _ = run_figures("--resume", spgemm=printing(row("a", 4)), plan=CRASHING)
    assert (status, "5.0x (p)" in page, "4.0x (a)" in page) == (0, True, True)
    assert run_figures("--resume", spgemm=CRASHING)[0] == 0


def test_a_time_limit_passes_over_the_long_and_stops_the_stuck(run_figures):
    stand_ins = {
        "spgemm": replace(printing(row("a", 4)), seconds=10**6),
        "epoch": Section("-c 'import time; time.sleep(1000)'", seconds=0),
        "plan": printing(row("p", 5)),
    }
    status, page, err = run_figures(*stand_ins, "--minutes", "60", **stand_ins)
    assert (status, "5.0x (p)" in page, "4.0x (a)" in page) == (1, True, False)
    assert "spgemm: there was no time" in err
    assert "epoch: it was stopped" in err


def test_a_table_from_another_machine_says_so():
    machines = {"plan": MACHINE, "epoch": MACHINE, "spgemm": MACHINE | {"processor_model": "old"}}
    reports = {name: {"machine": m, "results": [row("a", 2)]} for name, m in machines.items()}
    table = tables._BLOCKS["operations"](reports)
    assert "`spgemm` was measured on 2 threads of X (old," in table
    assert table.count("measured on") == 1


def test_every_section_is_on_the_page():
    page = figures.PAGES[-1].read_text()
    assert all(f"results/{name}.json" in page for name in sections.SECTIONS)


def test_a_summary_tells_cases_apart_by_their_widths():
    rows = [row("a", 8) | {"width": 64}, row("a", 2) | {"width": 128}]
    table = tables._BLOCKS["aggregation"]({"sum": {"machine": MACHINE, "results": rows}})
    assert "| 2 | **4.0x** | 2.0x (a, width 128) | 8.0x (a, width 64) |" in table


def test_every_section_asks_for_what_exists(monkeypatch):
    class Accepted(Exception):
        pass

    def accept(*_):
        raise Accepted

    for loader in ("load_workloads", "load_ids"):
        monkeypatch.setattr(f"rowfold.cli.commands.bench.{loader}", accept)
    for section in sections.SECTIONS.values():
        program, *arguments = shlex.split(section.command)
        if program == "rowfold":
            with pytest.raises(Accepted):
                main(arguments)
        else:
            assert (sections.ROOT / program).exists()


def test_the_generated_graphs_have_their_shapes():
    degrees = torch.bincount(synthetic.power_law(2000, 40_000)[1], minlength=2000)
    assert (len(degrees), degrees.sum()) == (2000, 40_000)
    assert 10 * degrees.median() < degrees.max() < 2000 / 5
    assert torch.bincount(synthetic.star(5)[1]).tolist() == [4, 1, 1, 1, 1]


def test_scaling_checks_what_it_measures(monkeypatch):
    assert "| 3,000 | 100 | 20 |" in tables._scaling([scaling._row(100, 3000, 20)])
    right = rowfold.gatv2
    monkeypatch.setattr(rowfold, "gatv2", lambda g, *rest: right(g, *rest) * g.num_edges)
    monkeypatch.setattr("rowfold.cli.bench.spot_check._SAMPLE_ROWS", 10)
    with pytest.raises(MismatchError):
        scaling._row(100, 3000, 20)


def test_a_peak_is_extrapolated_along_a_line():
    assert layer_memory._extrapolate([(10, 150), (20, 200)], 100) == 600
    assert layer_memory._extrapolate([(10, 250), (20, 200)], 100) == 200


@pytest.mark.parametrize("name", ["GINEConv", "GCN"])
def test_the_baselines_check_what_they_measure(name, monkeypatch):
    data = GraphData(synthetic.power_law(50, 400).numpy(), 50)
    monkeypatch.setattr(pyg_baselines, "Settings", lambda: Settings(repeats=3))
    monkeypatch.setattr(torch, "compile", lambda model, options: model)
    result = pyg_baselines._row(name, data, ["eager", "compiled"])
    assert result["peers"]["PyG"]["seconds"] == min(result["forms"].values())
    monkeypatch.setattr(torch, "compile", lambda model, options: lambda *args: 2 * model(*args))
    with pytest.raises(MismatchError, match="PyG, compiled"):
        pyg_baselines._row(name, data, ["eager", "compiled"])
