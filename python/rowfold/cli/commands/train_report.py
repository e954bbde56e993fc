"""The report of `rowfold train`, for people: the same figures as in its JSON."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from rich import box, progress
from rich.console import Console
from rich.table import Table

from rowfold.cli.commands.output import format_bytes, format_seconds, make_console

_ROWS: list[tuple[str, str, Callable[[Any], str], str | None]] = [
    ("test accuracy", "test_accuracy", "{:.1%}".format, None),
    ("test macro F1", "test_macro_f1", "{:.3f}".format, None),
    ("test AUC", "test_auc", "{:.3f}".format, None),
    ("training loss", "loss", "{:.4f}".format, None),
    ("epochs", "epochs", str, None),
    ("time per epoch", "seconds_per_epoch", format_seconds, "speedup"),
    ("peak memory", "peak_memory_bytes", format_bytes, "memory_ratio"),
]


def print_heading(console: Console, report: Mapping[str, Any]) -> None:
    graph = report["graph"]
    console.print(
        f"{report['model']} on {graph['path'] or 'a generated graph'}: {graph['nodes']:,} nodes, "
        f"{graph['edges']:,} edges, {graph['features']:,} features, {graph['classes']:,} classes",
        style="bold",
    )
    for note in report["notes"]:
        console.print(f"note: {note}", style="dim")


@contextmanager
def progress_bar(
    title: str, epochs: int, shown: bool = True
) -> Iterator[Callable[[int, float], None]]:
    """Gives the function to call with each epoch and its loss."""
    console = make_console(stderr=True)
    with progress.Progress(
        progress.TextColumn("{task.description:8}"),
        progress.BarColumn(),
        progress.TextColumn("{task.fields[status]}"),
        progress.TimeElapsedColumn(),
        console=console,
        transient=True,
        disable=not (shown and console.is_terminal),
        refresh_per_second=4,  # Drawing takes a core from the steps that are being timed.
    ) as bar:
        row = bar.add_task(title, total=None, status="loading torch")

        def advance(epoch: int, loss: float) -> None:
            bar.update(row, total=epochs, completed=epoch, status=f"epoch {epoch}, loss {loss:.4f}")

        yield advance


def print_results(console: Console, report: Mapping[str, Any]) -> None:
    pyg = report.get("pyg", {})
    compared = bool(pyg) and "error" not in pyg
    table = Table(box=box.SIMPLE_HEAD)
    ranks = f"ranks: {report['world_size']}, " if "ranks" in report else ""
    table.add_column(f"{report['device']}, {ranks}threads: {report['threads']}", header_style="dim")
    majority = {
        "test_accuracy": report["majority_accuracy"],
        "test_macro_f1": report["majority_macro_f1"],
        "test_auc": 0.5,
    }
    for title in ("majority class", "rowfold", *(("PyG", "PyG / rowfold") if compared else ())):
        table.add_column(title, justify="right")
    for title, key, show, ratio_key in _ROWS:
        if report[key] is None:
            continue
        cells = [title, show(majority[key]) if key in majority else "", show(report[key])]
        if compared:
            ratio = report[ratio_key] if ratio_key else None
            cells += [show(pyg[key]), "" if ratio is None else f"{ratio:.1f}x"]
        table.add_row(*cells)
    console.print(table)
    if report["test_accuracy"] < report["majority_accuracy"] + 0.01:
        console.print("warning: the accuracy is not a point above that of always naming one class")
    if report["resumed_from"]:
        console.print(f"resumed from epoch {report['resumed_from']} in {report['checkpoint']}")
    if report["predictions"]:
        console.print(f"wrote every node's predicted class to {report['predictions']}")
    for reason in report["fallback_reasons"]:
        console.print(f"warning: ran on the stock path, not on rowfold's kernels: {reason}")
    if "error" in pyg:
        console.print(f"PyG did not finish: {pyg['error']}")
