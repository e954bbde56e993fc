"""`rowfold bench --only molecules serving`: the families that make their own small graphs."""

from rich.console import Console

from rowfold.cli.bench.families import SMALL_FAMILIES
from rowfold.cli.commands.bench_kind import Kind, Report, Request, measuring
from rowfold.cli.commands.bench_report import Row, figure, print_table


def _run(request: Request, console: Console) -> Report:
    settings, families = request.settings, list(dict.fromkeys(request.only))
    settings.device.require_backend()
    report: Report = {
        "settings": {"families": families, "repeats": settings.repeats, "budget": settings.budget},
        "results": [],
    }
    with measuring(settings) as report["machine"]:
        from rowfold.cli.bench.families import small

        for family in families:
            rows = [{"family": family} | row for row in getattr(small, family)(settings)]
            console.print(f"\n{family}: {SMALL_FAMILIES[family]}", style="bold")
            cells = [(_latency_cells if family == "serving" else _step_cells)(row) for row in rows]
            print_table(console, list(cells[0]), [list(row.values()) for row in cells])
            report["results"] += rows
    return report


KIND = Kind(
    " and ".join(SMALL_FAMILIES),
    SMALL_FAMILIES,
    f"Or, on graphs of their own: {', '.join(SMALL_FAMILIES)}.",
    (),
    _run,
)


def _step_cells(row: Row) -> dict[str, str]:
    ratio = row["ratio"]
    return {
        "model": row["model"],
        "rowfold\nms": figure(1e3 * row["rowfold"]["seconds"]),
        "PyG\nms": figure(1e3 * row["peers"]["PyG"]["seconds"]),
        "PyG /\nrowfold": f"{figure(ratio['median'])}x",
        "quartiles": f"{figure(ratio['low'])}-{figure(ratio['high'])}",
    }


def _latency_cells(row: Row) -> dict[str, str]:
    return {"model": row["model"], "edges": f"{row['edges']:,}"} | {
        f"{side}\n{statistic} ms": figure(1e3 * row[side][statistic])
        for statistic in ("median", "p99")
        for side in ("rowfold", "PyG")
    }
