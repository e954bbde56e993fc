"""`rowfold bench --only embedding`: the families that take ids rather than graphs."""

from collections.abc import Sequence
from statistics import geometric_mean

from rich.console import Console

from rowfold.cli.bench.families import EMBEDDING_FAMILIES
from rowfold.cli.bench.families.embedding.workloads import load_workloads
from rowfold.cli.commands import bench_embedding_report as printing
from rowfold.cli.commands.bench_kind import Kind, Report, Request, measuring
from rowfold.cli.commands.bench_report import Row
from rowfold.cli.commands.output import make_console

_ALL = "embedding"


def _run(request: Request, console: Console) -> Report:
    settings, only = request.settings, request.only
    families = [family for family in EMBEDDING_FAMILIES if family in only or _ALL in only]
    settings.device.require_backend()
    workloads = load_workloads(request.paths, request.cases, settings.device.is_cpu)
    report: Report = {
        "settings": {"families": families, "repeats": settings.repeats, "budget": settings.budget},
        "cases": [workload.describe() for workload in workloads],
        "results": [],
    }
    progress = make_console(stderr=True)
    printing.print_cases(console, report["cases"])
    with measuring(settings) as report["machine"]:
        from rowfold.cli.bench.families.embedding import runner

        for family in families:
            rows: list[Row] = []
            for passes in runner.run(family, workloads, settings):
                printing.print_progress(progress, passes[-1])
                rows += passes
            printing.print_family(console, family, rows)
            report["results"] += rows
    if not report["results"]:
        raise ValueError(f"{', '.join(families)} has no case named {', '.join(request.cases)}")
    report["machine"]["versions"] |= runner.peer_versions()
    report["summary"] = _summarise(report["results"])
    printing.print_summary(console, report["summary"])
    return report


KIND = Kind(
    "the embedding families",
    (_ALL, *EMBEDDING_FAMILIES),
    f"Or, on files of ids: {', '.join(EMBEDDING_FAMILIES)}, or {_ALL} for all of those.",
    ("GRAPH", "--case", "--keep-going"),
    _run,
)


def _summarise(rows: Sequence[Row]) -> list[Row]:
    """The whole step's ratios, for each family, path and peer."""
    groups: dict[tuple[str, bool, str], dict[str, float]] = {}
    for row in rows:
        for name, peer in row["peers"].items() if row.get("pass") == "step" else ():
            if "ratio" in peer:
                ratios = groups.setdefault((row["family"], row["deterministic"], name), {})
                ratios[row["case"]] = peer["ratio"]["median"]
    return [
        {
            "family": family,
            "deterministic": deterministic,
            "peer": peer,
            "cases": len(ratios),
            "geometric_mean": geometric_mean(ratios.values()),
            "worst": min(ratios.values()),
            "worst_case": min(ratios, key=ratios.__getitem__),
        }
        for (family, deterministic, peer), ratios in groups.items()
    ]
