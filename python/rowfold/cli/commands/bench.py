"""`rowfold bench`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from typer.core import TyperCommand

from rowfold._native.switches import using_threads
from rowfold._system.extras import require
from rowfold.cli.bench import peers
from rowfold.cli.bench.device import Device
from rowfold.cli.bench.families import FAMILIES, Inputs, families_on
from rowfold.cli.bench.families.embedding.workloads import load_workloads as load_ids
from rowfold.cli.bench.settings import DTYPES, Settings
from rowfold.cli.bench.summary import summarise, summarise_steps
from rowfold.cli.bench.workloads import SHAPE, load_workloads
from rowfold.cli.commands import bench_report as printing
from rowfold.cli.commands.output import JsonFlag, make_console, print_json
from rowfold.cli.commands.reading import Reading, require_graph, with_reading_options

_READING = "an option for reading a graph"
_ALL_TABLES = "embedding"
# For each kind of input: its families' title, and the options that only some families take.
_KINDS: dict[Inputs, tuple[str, tuple[str, ...]]] = {
    "ids": ("the embedding families", ("GRAPH", "--case", "--keep-going")),
    "its own": (" and ".join(families_on("its own")), ()),
    "graphs": (
        "the graph families",
        (
            *("GRAPH", "--generate", "--width", "--memory", "--dtype", _READING),
            *("--keep-going", "--without", "--dgl", "--mkl"),
        ),
    ),
}
# The options that take a list, and how to tell a further value from a graph file.
_LISTS: dict[str, Callable[[str], object]] = {
    "--only": lambda word: word in FAMILIES or word == _ALL_TABLES,
    "--case": lambda word: not word.startswith("-") and not word.endswith(".npz"),
    "--width": str.isdecimal,
    "--generate": SHAPE.fullmatch,
    "--without": peers.OPTIONAL.__contains__,
}


def _families(only: Sequence[str], dtype: str) -> tuple[str, ...]:
    names = [n for name in only for n in (families_on("ids") if name == _ALL_TABLES else [name])]
    usual = [
        n for n, f in FAMILIES.items() if f.by_default and (dtype == "float32" or f.takes_halves)
    ]
    return tuple(dict.fromkeys(names or usual))


def _inputs_of(families: Sequence[str], options: Mapping[str, object]) -> Inputs:
    """What the families run on, once it is sure that they agree and take every option given."""
    found = {FAMILIES[name].inputs for name in families if name in FAMILIES} or {"graphs"}
    inputs = next(kind for kind in _KINDS if kind in found)
    title, taken = _KINDS[inputs]
    strangers = [option for option, given in options.items() if given and option not in taken]
    if inputs != "graphs":
        if strangers := [name for name in families if name not in families_on(inputs)] + strangers:
            raise ValueError(f"{strangers[0]} does not go with {title}, which run alone")
    elif strangers:
        names = ", ".join([_ALL_TABLES, *families_on("ids")])
        raise ValueError(f"{strangers[0]} needs --only with one of {names}")
    return inputs


def _measure(workloads: Sequence[Any], settings: Settings, console: Console) -> dict[str, Any]:
    """Every family on every input. A line for each case: a live display would take a core."""
    # These load torch, which would slow down --help.
    from rowfold.cli.bench.machine import describe_machine
    from rowfold.cli.bench.runner import run_family
    from rowfold.cli.bench.workers import peers as workers

    results: list[dict[str, Any]] = []
    progress = make_console(stderr=True)
    wanted = {peer for family in settings.families for peer in FAMILIES[family].workers}
    with using_threads(settings.threads):
        versions, absent = workers.versions(wanted, settings), workers.absent(wanted, settings)
        for family in settings.families:
            for workload in workloads:
                for row in run_family(family, workload, settings):
                    printing.print_progress(progress, row)
                    results.append(row)
            printing.print_family(console, family, [r for r in results if r["family"] == family])
        machine: Any = describe_machine(settings.device)
    machine["versions"] |= versions
    shown = ["families", "repeats", "budget"]
    if FAMILIES[settings.families[0]].inputs == "graphs":
        shown += ["widths", "dtype", "without"]
    used = {key: getattr(settings, key) for key in shown}
    return {"settings": used, "machine": machine, "absent_peers": absent, "results": results}


class BenchCommand(TyperCommand):
    """Reads `--width 64 128` as `--width 64 --width 128`, which is all that Typer knows."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        words: list[str] = []
        for word in args:
            if len(words) >= 2 and words[-2] in _LISTS and _LISTS[words[-2]](word):
                words.append(words[-2])
            words.append(word)
        return super().parse_args(ctx, words)


@with_reading_options
def bench(
    graphs: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[GRAPH ...]", help="The graphs; without any, generated ones."),
    ] = None,
    generate: Annotated[
        list[str] | None,
        typer.Option(metavar="NODESxEDGES ...", help="Generated heavy-tailed graphs."),
    ] = None,
    only: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FAMILY ...",
            help=f"{', '.join(FAMILIES)}, or {_ALL_TABLES} for the last three.",
        ),
    ] = None,
    case: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME ...", help="Some of the embedding families' cases."),
    ] = None,
    width: Annotated[
        list[int] | None,
        typer.Option(metavar="N ...", help="Widths for the kernels; by default 64, 128 and 256."),
    ] = None,
    device: Annotated[str, typer.Option(metavar="D", help="cpu, cuda or cuda:N.")] = "cpu",
    dtype: Annotated[
        str, typer.Option(metavar="T", help=f"{', '.join(DTYPES)}; halves for attention only.")
    ] = Settings.dtype,
    threads: Annotated[
        int | None, typer.Option(metavar="N", help="Threads for every side; by default torch's.")
    ] = None,
    repeats: Annotated[
        int, typer.Option(metavar="N", help="The most rounds of timing.")
    ] = Settings.repeats,
    budget: Annotated[
        float,
        typer.Option(metavar="S", help="Seconds for each side of a case; 3 rounds always run."),
    ] = Settings.budget,
    patience: Annotated[
        float,
        typer.Option(metavar="S", help="Seconds after which a very slow peer gets no more rounds."),
    ] = Settings.patience,
    without: Annotated[
        list[str] | None,
        typer.Option(metavar="PEER ...", help=f"Leave out any of {', '.join(peers.OPTIONAL)}."),
    ] = None,
    dgl: Annotated[
        Path | None, typer.Option(metavar="ENV", help="A Python environment that has DGL.")
    ] = None,
    mkl: Annotated[
        Path | None, typer.Option(metavar="ENV", help="An environment that has MKL.")
    ] = None,
    memory: Annotated[
        bool, typer.Option("--memory", help="Measure peak memory in fresh processes.")
    ] = False,
    keep_going: Annotated[
        bool, typer.Option("--keep-going", help="Report a case that fails, and run the rest.")
    ] = False,
    as_json: JsonFlag = False,
    *,
    reading: Reading,
) -> None:
    """Check rowfold against other libraries, then time them in turn."""
    require("torch", "rowfold bench")
    options = {
        "GRAPH": graphs,
        "--generate": generate,
        "--case": case,
        "--width": width,
        "--memory": memory,
        "--dtype": dtype != Settings.dtype,
        "--keep-going": keep_going,
        "--without": without,
        "--dgl": dgl,
        "--mkl": mkl,
        _READING: reading,
    }
    families = _families(only or [], dtype)
    inputs = _inputs_of(families, options)
    widths = tuple(sorted(set(width or Settings.widths)))
    settings = Settings(families, widths, Device(device), threads, repeats, budget, memory, dtype)
    settings = replace(settings, without=tuple(without or ()), dgl=dgl, mkl=mkl)
    settings = replace(settings, patience=patience, keep_going=keep_going)
    settings.device.require_backend()
    console = make_console(stderr=as_json)
    if inputs == "its own":
        report = _measure([None], settings, console)
    elif inputs == "ids":
        cases = load_ids(graphs or [], case or [], settings.device.is_cpu)
        printing.print_inputs(console, "case", described := [each.describe() for each in cases])
        report = _measure(cases, settings, console) | {"cases": described}
        if not report["results"]:
            raise ValueError(f"{', '.join(families)} has no case named {', '.join(case or [])}")
        report["summary"] = summarise_steps(report["results"])
        printing.print_step_summary(console, report["summary"])
    else:
        require_graph(reading, bool(graphs))
        workloads = load_workloads(graphs or [], generate or [], settings, reading)
        printing.print_inputs(console, "graph", described := [w.describe() for w in workloads])
        report = _measure(workloads, settings, console) | {"graphs": described}
        rows = report["results"]
        report["summary"] = {f: summarise([r for r in rows if r["family"] == f]) for f in families}
        printing.print_summary(console, report)
    printing.print_machine(console, report["machine"])
    if as_json:
        print_json(report)
    if failed := [row for row in report["results"] if row.get("failed")]:
        places = (f"{row['family']} on {row.get('graph') or row['case']}" for row in failed)
        raise ValueError(f"these cases failed: {', '.join(places)}")
