"""The report of `rowfold bench`, for people: the same figures as in its JSON."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from rich.console import Console
from rich.segment import Segments
from rich.table import Table

from rowfold.cli.bench.families import FAMILIES
from rowfold.cli.commands.output import format_bytes

Row = Mapping[str, Any]
Column = tuple[str, Callable[[Row], str]]

_WIDTH = 100
_FAMILY_WIDTH = 120
_NAMES = ("graph", "case", "model")  # A row has one of these.


def print_inputs(console: Console, title: str, inputs: Sequence[Row]) -> None:
    sizes = [key for key, value in inputs[0].items() if isinstance(value, int)]
    cells = [[each["name"], *(f"{each[size]:,}" for size in sizes)] for each in inputs]
    print_table(console, [title, *sizes], cells)
    for each in inputs:
        for note in filter(None, [*each.get("notes", ()), each.get("note")]):
            console.print(f"note: {each['name']}: {note}", style="dim")


def print_progress(console: Console, row: Row) -> None:
    if row.get("pass", "step") == "step" and "model" not in row:
        outcome = "skipped" if "skipped" in row else times(("ratio", "median"), row) or "measured"
        place = _place(_name(row), row.get("width"))
        console.print(f"{row['family']} on {place}: {outcome}", style="dim")


def print_family(console: Console, family: str, rows: Sequence[Row]) -> None:
    console.print(f"\n{family}: {FAMILIES[family].title}", style="bold")
    if measured := [row for row in rows if "skipped" not in row]:
        # A family shows only the columns that it has figures for.
        columns = [(title, show) for title, show in _columns(measured) if any(map(show, measured))]
        cells = [[show(row) or "-" for _, show in columns] for row in measured]
        print_table(console, [title for title, _ in columns], cells, width=_FAMILY_WIDTH)
    notes = (f"{_place(_name(r), r.get('width'))}: {note}" for r in rows for note in _notes(r))
    for note in dict.fromkeys(notes):
        console.print(note, style="dim")


def print_step_summary(console: Console, summary: Sequence[Row]) -> None:
    cells = [
        [line["family"] + _mark(line), line["peer"], str(line["cases"])]
        + [times((key,), line) for key in ("geometric_mean", "worst")]
        + [line["worst_case"]]
        for line in summary
    ]
    _print_ratios(console, cells)


def print_summary(console: Console, report: Row) -> None:
    cells = [
        [
            family,
            title,
            f"{ratios['cases']} of {summary['cases'] + summary['skipped']}",
            f"{figure(ratios['geometric_mean'])}x",
            f"{figure(ratios['worst'])}x",
            _place(ratios["worst_graph"], ratios["worst_width"]),
        ]
        for family, summary in report["summary"].items()
        for title, ratios in (
            ("the fastest peer", summary["fastest_peer"]),
            ("PyG", summary["pyg"]),
        )
        # Where PyG is the only peer, one line says it all.
        if ratios is not None and (title == "PyG" or ratios != summary["pyg"])
    ]
    _print_ratios(console, cells)
    for peer, reason in report["absent_peers"].items():
        console.print(f"{peer} was absent: it {reason}", style="dim")


def _print_ratios(console: Console, cells: Sequence[Sequence[str]]) -> None:
    if not cells:
        return
    console.print("\nsummary: a peer's time over rowfold's", style="bold")
    titles = ["family", "against", "cases", "geometric mean", "worst", "worst case"]
    print_table(console, titles, cells, text_columns=(0, 1, 5))


def print_machine(console: Console, machine: Row) -> None:
    console.print(
        f"\n{machine['processor']}, CPUs: {machine['cpus']}, "
        f"memory: {format_bytes(machine['memory_bytes'])}, {machine['system']}\n"
        f"device: {machine['gpu'] or machine['device']}, back end: {machine['backend']}, "
        f"threads: {machine['threads']}, MKL: {'yes' if machine['mkl'] else 'no'}"
    )
    console.print(", ".join(f"{name} {number}" for name, number in machine["versions"].items()))


def _columns(rows: Sequence[Row]) -> Iterator[Column]:
    yield next(key for key in _NAMES if key in rows[0]), _name
    for key in ("width", "edges", "pass"):
        yield key, partial(_text, key)
    yield "lookups /\nunique row", partial(cell, ("lookups_per_unique_row",), 1)
    for statistic in ("median", "p99"):
        for side in ("rowfold", "PyG"):
            yield f"{side}\n{statistic} ms", partial(cell, (side, statistic), 1e3)
    yield "rowfold\nms", partial(cell, ("rowfold", "seconds"), 1e3)
    peers = [(name, peer) for row in rows for name, peer in row.get("peers", {}).items()]
    for peer in dict.fromkeys(name for name, peer in peers if "skipped" not in peer):
        yield "\n".join([*peer.split(), "ms"]), partial(_peer_time, peer)
        if "pass" in rows[0]:  # The fastest peer of a whole step need not be that of a pass.
            yield f"{peer} /\nrowfold", partial(times, ("peers", peer, "ratio", "median"))
    if "pass" not in rows[0]:
        yield "peer /\nrowfold", partial(times, ("ratio", "median"))
    yield "quartiles", quartiles
    yield "GB/s", partial(cell, ("gather", "bytes_per_second"), 1e-9)
    yield "limit\nGB/s", partial(cell, ("gather", "limit_bytes_per_second"), 1e-9)
    if not any(row.get("gather") for row in rows):  # The kernels' tables have no room for it.
        yield "plan\nMB", partial(cell, ("plan_bytes",), 1e-6)
    yield "peak\nMB", partial(cell, ("rowfold", "peak_memory_bytes"), 1e-6)
    yield "PyG peak\nMB", partial(cell, ("peers", "PyG", "peak_memory_bytes"), 1e-6)
    if not any(row.get("gather") for row in rows):
        yield "DGL peak\nMB", partial(cell, ("peers", "DGL", "peak_memory_bytes"), 1e-6)
    yield "PyG peak /\nrowfold's", partial(times, ("memory_ratio",))


def cell(path: Sequence[str], scale: float, row: Row) -> str:
    """The figure at `path` in `row`, or nothing."""
    value: Any = row
    for key in path:
        if (value := value.get(key)) is None:
            return ""
    return figure(value * scale)


def times(path: Sequence[str], row: Row) -> str:
    figure = cell(path, 1, row)
    return figure and f"{figure}x"


def _peer_time(peer: str, row: Row) -> str:
    skipped = "skipped" in row["peers"].get(peer, {})
    return "skip" if skipped else cell(("peers", peer, "seconds"), 1e3, row)


def quartiles(row: Row) -> str:
    ratio = row.get("ratio")
    return "" if ratio is None else f"{figure(ratio['low'])}-{figure(ratio['high'])}"


def _notes(row: Row) -> Iterator[str]:
    if "skipped" in row:
        yield f"skipped: {row['skipped']}"
        return
    if _mark(row):
        yield "with set_deterministic(False)"
    for name, peer in row.get("peers", {}).items():
        if "skipped" in peer:
            yield f"{name} skipped: it {peer['skipped']}"
    if paths := set(row.get("cuda_paths") or ()) - {"rows"}:
        yield f"rowfold ran on {', '.join(sorted(paths))}"
    if "checked_against" in row and row["fastest_peer"] is None:
        yield f"checked against {', '.join(row['checked_against'])}"


def _text(key: str, row: Row) -> str:
    return str(row.get(key) or "")


def _name(row: Row) -> str:
    return "".join(_text(key, row) for key in _NAMES) + _mark(row)


def _mark(row: Row) -> str:
    return "" if row.get("deterministic", True) else "*"


def _place(graph: str, width: int | None) -> str:
    return graph if width is None else f"{graph}, width {width}"


def figure(value: float) -> str:
    """About three digits, and never an exponent."""
    return f"{value:.{0 if value >= 99.95 else 1 if value >= 9.995 else 2}f}"


def print_table(
    console: Console,
    titles: Sequence[str],
    cells: Sequence[Sequence[str]],
    text_columns: Sequence[int] = (0,),
    width: int = _WIDTH,
) -> None:
    table = Table(box=None, pad_edge=False)
    for index, title in enumerate(titles):
        if index in text_columns:
            table.add_column(title, overflow="fold")
        else:
            table.add_column(title, justify="right", no_wrap=True)
    for row in cells:
        table.add_row(*row)
    # Rich takes a pipe for 80 columns, and would cut figures short to fit a narrow terminal.
    options = console.options.update_width(max(console.width, width))
    console.print(Segments(console.render(table, options)), crop=False)
