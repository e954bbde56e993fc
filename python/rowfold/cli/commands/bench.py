"""`rowfold bench`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from typer.core import TyperCommand

from rowfold._system.extras import require
from rowfold.cli.bench import peers
from rowfold.cli.bench.device import Device
from rowfold.cli.bench.families import FAMILIES
from rowfold.cli.bench.settings import DTYPES, Settings
from rowfold.cli.bench.summary import summarise
from rowfold.cli.bench.workloads import SHAPE, Workload, load_workloads
from rowfold.cli.commands import bench_embedding, bench_small
from rowfold.cli.commands.bench_kind import Kind, Report, Request, measuring
from rowfold.cli.commands.bench_report import (
    Row,
    print_family,
    print_graphs,
    print_machine,
    print_progress,
    print_summary,
)
from rowfold.cli.commands.output import JsonFlag, make_console, print_json
from rowfold.cli.commands.reading import Reading, require_graph, with_reading_options

_READING = "an option for reading a graph"


def _run_on_graphs(request: Request, console: Console) -> Report:
    usual = [
        name
        for name, family in FAMILIES.items()
        if family.by_default and (request.dtype == "float32" or family.takes_halves)
    ]
    settings = replace(
        request.settings,
        families=tuple(dict.fromkeys(request.only or usual)),
        widths=tuple(sorted(set(request.widths or Settings.widths))),
        dtype=request.dtype,
    )
    settings.device.require_backend()
    require_graph(request.reading, bool(request.paths))
    workloads = load_workloads(request.paths, request.shapes, settings, request.reading)
    shown = ("families", "widths", "repeats", "budget", "dtype", "without")
    report: Report = {
        "settings": {key: getattr(settings, key) for key in shown},
        "graphs": [workload.describe() for workload in workloads],
        "results": [],
        "summary": {},
    }
    print_graphs(console, report["graphs"])
    for workload in workloads:
        for note in workload.data.notes:
            console.print(f"note: {workload.name}: {note}", style="dim")

    with measuring(settings) as report["machine"]:
        from rowfold.cli.bench.workers import peers as workers

        wanted = {peer for family in settings.families for peer in FAMILIES[family].workers}
        report["machine"]["versions"] |= workers.versions(wanted, settings)
        report["absent_peers"] = workers.absent(wanted, settings)
        for family in settings.families:
            rows = _run(family, workloads, settings)
            print_family(console, family, rows)
            report["results"] += rows
            report["summary"][family] = summarise(rows)
    print_summary(console, report)
    return report


def _run(family: str, workloads: list[Workload], settings: Settings) -> list[Row]:
    """One family on every graph. A line for each case: a live display would take a core."""
    from rowfold.cli.bench.runner import run_family

    rows: list[Row] = []
    console = make_console(stderr=True)
    for workload in workloads:
        for row in run_family(family, workload, settings):
            print_progress(console, row)
            rows.append(row)
    return rows


_ON_GRAPHS = Kind(
    "the graph families",
    FAMILIES,
    f"{', '.join(FAMILIES)}.",
    (
        *("GRAPH", "--generate", "--width", "--memory", "--dtype", _READING),
        *("--keep-going", "--without", "--dgl", "--mkl"),
    ),
    _run_on_graphs,
)
_KINDS = (_ON_GRAPHS, bench_small.KIND, bench_embedding.KIND)
# The options that take a list, and how to tell a further value from a graph file.
_LISTS: dict[str, Callable[[str], object]] = {
    "--only": lambda word: any(word in kind.names for kind in _KINDS),
    "--case": lambda word: not word.startswith("-") and not word.endswith(".npz"),
    "--width": str.isdecimal,
    "--generate": SHAPE.fullmatch,
    "--without": peers.OPTIONAL.__contains__,
}


def _kind_of(only: Sequence[str], options: Mapping[str, object]) -> Kind:
    """The kind that the families belong to, once it is sure that it takes every option given."""
    kind = next((kind for kind in reversed(_KINDS) if set(only) & set(kind.names)), _ON_GRAPHS)
    strangers = [
        option for option, given in options.items() if given and option not in kind.options
    ]
    if kind is not _ON_GRAPHS:
        if strangers := [name for name in only if name not in kind.names] + strangers:
            raise ValueError(f"{strangers[0]} does not go with {kind.title}, which run alone")
    elif strangers:
        names = (name for kind in _KINDS if strangers[0] in kind.options for name in kind.names)
        raise ValueError(f"{strangers[0]} needs --only with one of {', '.join(names)}")
    return kind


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
        typer.Option(metavar="FAMILY ...", help=" ".join(kind.help for kind in _KINDS)),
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
    kind = _kind_of(only or [], options)
    settings = Settings((), (), Device(device), threads, repeats, budget, memory, patience=patience)
    settings = replace(settings, without=tuple(without or ()), dgl=dgl, mkl=mkl)
    settings = replace(settings, keep_going=keep_going)
    request = Request(
        only or [], graphs or [], generate or [], case or [], width or [], dtype, reading, settings
    )
    console = make_console(stderr=as_json)
    report = kind.run(request, console)
    print_machine(console, report["machine"])
    if as_json:
        print_json(report)
    if failed := [row for row in report["results"] if row.get("failed")]:
        places = (f"{row['family']} on {row.get('graph') or row['case']}" for row in failed)
        raise ValueError(f"these cases failed: {', '.join(places)}")
