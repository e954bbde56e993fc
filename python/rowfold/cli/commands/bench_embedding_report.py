"""The report of the embedding families, for people: the same figures as in its JSON."""

from collections.abc import Iterator, Sequence
from functools import partial

from rich.console import Console

from rowfold.cli.bench.families import EMBEDDING_FAMILIES
from rowfold.cli.commands.bench_report import Column, Row, cell, print_table, quartiles, times

_SIZES = ("tables", "rows", "width", "batch", "lookups")


def print_cases(console: Console, cases: Sequence[Row]) -> None:
    cells = [[case["name"], *(f"{case[size]:,}" for size in _SIZES)] for case in cases]
    print_table(console, ["case", *_SIZES], cells)
    for case in cases:
        if case["note"]:
            console.print(f"{case['name']}: {case['note']}", style="dim")


def print_progress(console: Console, row: Row) -> None:
    outcome = "skipped" if "skipped" in row else times(("ratio", "median"), row) or "no peer"
    console.print(f"{row['family']} on {row['case']}{_mark(row)}: {outcome}", style="dim")


def print_family(console: Console, family: str, rows: Sequence[Row]) -> None:
    console.print(f"\n{family}: {EMBEDDING_FAMILIES[family]}", style="bold")
    if measured := [row for row in rows if "skipped" not in row]:
        columns = [(title, show) for title, show in _columns(measured) if any(map(show, measured))]
        cells = [[show(row) or "-" for _, show in columns] for row in measured]
        print_table(console, [title for title, _ in columns], cells, (0, 1), width=120)
    for note in dict.fromkeys(note for row in rows for note in _notes(row)):
        console.print(note, style="dim")


def print_summary(console: Console, summary: Sequence[Row]) -> None:
    if not summary:
        return
    console.print("\nsummary: a peer's time for a whole step over rowfold's", style="bold")
    cells = [
        [
            line["family"] + _mark(line),
            line["peer"],
            str(line["cases"]),
            times(("geometric_mean",), line),
            times(("worst",), line),
            line["worst_case"],
        ]
        for line in summary
    ]
    titles = ["family", "against", "cases", "geometric mean", "worst", "worst case"]
    print_table(console, titles, cells, text_columns=(0, 1, 5))


def _columns(rows: Sequence[Row]) -> Iterator[Column]:
    yield "case", lambda row: row["case"] + _mark(row)
    yield "pass", lambda row: row["pass"]
    yield "lookups /\nunique row", partial(cell, ("lookups_per_unique_row",), 1)
    yield "rowfold\nms", partial(cell, ("rowfold", "seconds"), 1e3)
    for peer in dict.fromkeys(name for row in rows for name in row["peers"]):
        yield f"{peer}\nms", partial(cell, ("peers", peer, "seconds"), 1e3)
        yield f"{peer} / rowfold\n(quartiles)", partial(_ratio, peer)
    yield "GB/s", partial(cell, ("gather", "bytes_per_second"), 1e-9)
    yield "limit\nGB/s", partial(cell, ("gather", "limit_bytes_per_second"), 1e-9)
    yield "peak\nMB", partial(cell, ("rowfold", "peak_memory_bytes"), 1e-6)


def _ratio(peer: str, row: Row) -> str:
    median = times(("peers", peer, "ratio", "median"), row)
    return median and f"{median} ({quartiles(row['peers'][peer])})"


def _mark(row: Row) -> str:
    return "" if row["deterministic"] else "*"


def _notes(row: Row) -> Iterator[str]:
    if not row["deterministic"]:
        yield "* with set_deterministic(False)"
    if "skipped" in row:
        yield f"{row['case']}{_mark(row)}: skipped: {row['skipped']}"
    for name, peer in row.get("peers", {}).items():
        if "skipped" in peer:
            yield f"{name} skipped: it {peer['skipped']}"
