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


def print_graphs(console: Console, graphs: Sequence[Row]) -> None:
    cells = [[graph["name"], f"{graph['nodes']:,}", f"{graph['edges']:,}"] for graph in graphs]
    print_table(console, ["graph", "nodes", "edges"], cells)


def print_progress(console: Console, row: Row) -> None:
    outcome = "skipped" if "skipped" in row else times(("ratio", "median"), row) or "no peer"
    place = _place(row["graph"], row.get("width"))
    console.print(f"{row['family']} on {place}: {outcome}", style="dim")


def print_family(console: Console, family: str, rows: Sequence[Row]) -> None:
    console.print(f"\n{family}: {FAMILIES[family].title}", style="bold")
    if measured := [row for row in rows if "skipped" not in row]:
        # A family shows only the columns that it has figures for.
        columns = [(title, show) for title, show in _columns(measured) if any(map(show, measured))]
        cells = [[show(row) or "-" for _, show in columns] for row in measured]
        print_table(console, [title for title, _ in columns], cells, width=_FAMILY_WIDTH)
    for row in rows:
        for note in _notes(row):
            console.print(f"{_place(row['graph'], row.get('width'))}: {note}", style="dim")


def print_summary(console: Console, report: Row) -> None:
    console.print("\nsummary: a peer's time over rowfold's", style="bold")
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
    titles = ["family", "against", "cases", "geometric mean", "worst", "worst case"]
    print_table(console, titles, cells, text_columns=(0, 1, 5))
    for peer, reason in report["absent_peers"].items():
        console.print(f"{peer} was absent: it {reason}", style="dim")


def print_machine(console: Console, machine: Row) -> None:
    console.print(
        f"\n{machine['processor']}, CPUs: {machine['cpus']}, "
        f"memory: {format_bytes(machine['memory_bytes'])}, {machine['system']}\n"
        f"device: {machine['gpu'] or machine['device']}, back end: {machine['backend']}, "
        f"threads: {machine['threads']}, MKL: {'yes' if machine['mkl'] else 'no'}"
    )
    console.print(", ".join(f"{name} {number}" for name, number in machine["versions"].items()))


def _columns(rows: Sequence[Row]) -> Iterator[Column]:
    yield "graph", lambda row: row["graph"]
    yield "width", lambda row: str(row["width"] or "")
    yield "rowfold\nms", partial(cell, ("rowfold", "seconds"), 1e3)
    for peer in dict.fromkeys(name for row in rows for name in row["peers"]):
        yield "\n".join([*peer.split(), "ms"]), partial(_peer_time, peer)
    yield "peer /\nrowfold", partial(times, ("ratio", "median"))
    yield "quartiles", quartiles
    yield "GB/s", partial(cell, ("gather", "bytes_per_second"), 1e-9)
    yield "limit\nGB/s", partial(cell, ("gather", "limit_bytes_per_second"), 1e-9)
    if not any(row["gather"] for row in rows):  # The kernels' tables have no room for it.
        yield "plan\nMB", partial(cell, ("plan_bytes",), 1e-6)
    yield "peak\nMB", partial(cell, ("rowfold", "peak_memory_bytes"), 1e-6)
    yield "PyG peak\nMB", partial(cell, ("peers", "PyG", "peak_memory_bytes"), 1e-6)
    if not any(row["gather"] for row in rows):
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
    ratio = row["ratio"]
    return "" if ratio is None else f"{figure(ratio['low'])}-{figure(ratio['high'])}"


def _notes(row: Row) -> Iterator[str]:
    if "skipped" in row:
        yield f"skipped: {row['skipped']}"
        return
    for name, peer in row["peers"].items():
        if "skipped" in peer:
            yield f"{name} skipped: it {peer['skipped']}"
    if paths := set(row["cuda_paths"] or ()) - {"rows"}:
        yield f"rowfold ran on {', '.join(sorted(paths))}"
    if row["fastest_peer"] is None:
        yield f"checked against {', '.join(row['checked_against'])}"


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
