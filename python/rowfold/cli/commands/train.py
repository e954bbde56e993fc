"""`rowfold train`."""

from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.console import Console

from rowfold._system.extras import require
from rowfold._system.process import run_in_fresh_process
from rowfold.cli.commands.output import JsonFlag, describe_error, make_console, print_json
from rowfold.cli.commands.reading import (
    MaxClassesOption,
    Reading,
    check_seed,
    require_graph,
    with_table_options,
)
from rowfold.cli.commands.train_ranks import launched_ranks, train_on_ranks
from rowfold.cli.commands.train_report import print_heading, print_results, progress_bar
from rowfold.cli.commands.train_run import Run
from rowfold.cli.training.checkpoint import Checkpoints
from rowfold.cli.training.recipes import RECIPES, choose_recipe
from rowfold.cli.training.result import Result
from rowfold.io import atomic_write

if TYPE_CHECKING:
    from rowfold.cli.training.task import Task

_LIBRARIES = {"rowfold": "rowfold.nn", "PyG": "torch_geometric.nn"}


@with_table_options
def train(
    graph: Annotated[
        Path | None,
        typer.Argument(
            metavar="GRAPH", help="A graph or its shards; by default a generated graph."
        ),
    ] = None,
    model: Annotated[str, typer.Option(metavar="NAME", help=f"{', '.join(RECIPES)}.")] = "gcn",
    predictions: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write each node's class: .csv, .tsv or .parquet."),
    ] = None,
    compare: Annotated[bool, typer.Option("--compare", help="Also train on stock PyG.")] = False,
    epochs: Annotated[
        int | None, typer.Option(metavar="N", help="No early stopping: exactly N epochs.")
    ] = None,
    hidden: Annotated[
        int | None, typer.Option(metavar="N", help="The hidden width, over all heads.")
    ] = None,
    dropout: Annotated[
        float | None, typer.Option(metavar="P", help="Dropout on features and on attention.")
    ] = None,
    layers: Annotated[
        int | None, typer.Option(metavar="N", help="The number of layers; 2 by default.")
    ] = None,
    lr: Annotated[float | None, typer.Option(metavar="RATE", help="Adam's learning rate.")] = None,
    scale: Annotated[
        bool | None,
        typer.Option(
            "--scale/--no-scale", help="Whether to standardise features; by default, yes."
        ),
    ] = None,
    max_classes: MaxClassesOption = None,
    seed: Annotated[int, typer.Option(metavar="N", help="The seed of all that is random.")] = 0,
    device: Annotated[str, typer.Option(metavar="D", help="cpu, cuda or cuda:N.")] = "cpu",
    checkpoint: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Save the run here, and resume from here.")
    ] = None,
    checkpoint_every: Annotated[
        int, typer.Option(metavar="N", help="The epochs between checkpoints.")
    ] = 10,
    timeout: Annotated[
        float, typer.Option(metavar="S", help="Seconds that a rank waits for the others.")
    ] = 600,
    as_json: JsonFlag = False,
    *,
    reading: Reading,
) -> None:
    """Train a node classifier; show its scores, time per epoch and peak memory."""
    require("torch", "rowfold train")
    recipe = choose_recipe(
        model, epochs=epochs, hidden=hidden, dropout=dropout, learning_rate=lr, layers=layers
    )
    check_seed(seed)
    if checkpoint_every < 1:
        raise ValueError(f"checkpoint-every must be at least 1, got {checkpoint_every}")
    if not 1 <= timeout <= 1e6:
        raise ValueError(f"timeout must be from 1 to 1,000,000 seconds, got {timeout}")
    if checkpoint is not None and checkpoint.exists() and not checkpoint.is_dir():
        raise ValueError(f"{checkpoint}: checkpoints go in a directory, but this is a file")
    require_graph(reading, graph is not None)
    if predictions is not None:
        _check_destination(predictions, [graph, reading.get("features"), reading.get("labels")])
    run = Run(
        graph,
        reading,
        model,
        recipe,
        scale,
        max_classes,
        seed,
        device,
        predictions,
        checkpoint,
        checkpoint_every,
    )

    console, ranks = make_console(stderr=as_json), launched_ranks()
    if ranks == 1 and not run.has_shards:
        report = train_alone(run, console, compare)
    elif compare:
        raise ValueError("--compare needs a graph file and one process: PyG takes no partition")
    elif (from_ranks := train_on_ranks(run, console, ranks, timeout)) is not None:
        report = from_ranks
    else:
        return
    print_results(console, report)
    if as_json:
        print_json(report)


def _check_destination(path: Path, inputs: list[Path | None]) -> None:
    if path.exists() and any(other is not None and path.samefile(other) for other in inputs):
        raise ValueError(f"{path}: the predictions would replace an input")
    if path.suffix.lower() not in (".csv", ".tsv", ".txt", ".parquet", ""):
        raise ValueError(f"{path}: predictions are written as .csv, .tsv or .parquet")


def train_alone(run: Run, console: Console, compare: bool) -> dict[str, Any]:
    # SciPy would slow down --help.
    from rowfold.cli.training.predictions import write_predictions
    from rowfold.cli.training.task import fingerprint, make_task

    run = run.resuming(run.saved_settings())
    data = run.load()
    task = make_task(data, run.seed, run.scales, run.max_classes)
    sizes = len(task.y), task.edge_index.shape[1], task.x.shape[1], task.num_classes
    setup = run.describe(sizes, task.notes) | {"world_size": 1}
    print_heading(console, setup)

    checkpoints = None
    if run.checkpoint is not None:  # The digest takes a pass over the whole graph.
        checkpoints = run.checkpoints(fingerprint(data, task, run.seed))
    with nullcontext() if run.predictions is None else atomic_write(run.predictions) as file:
        result = _run("rowfold", task, run, checkpoints)
        if run.predictions is not None and file is not None:
            write_predictions(file, run.predictions, data, task, result.predictions)
    report: dict[str, Any] = setup | result.figures()
    if compare:
        try:
            report["pyg"] = _run("PyG", task, run, None).figures()
        except Exception as error:  # Whatever stops PyG, rowfold's own result stands.
            report["pyg"] = {"error": describe_error(error)}
        report["speedup"] = _ratio(report, "seconds_per_epoch")
        report["memory_ratio"] = _ratio(report, "peak_memory_bytes")
    return report


def _ratio(report: dict[str, Any], key: str) -> float | None:
    """PyG's figure over rowfold's, where there are both."""
    return report["pyg"][key] / report[key] if key in report["pyg"] and report[key] else None


def _run(side: str, task: "Task", run: Run, checkpoints: Checkpoints | None) -> Result:
    """Train in a process of its own."""
    with progress_bar(side, run.recipe.epochs) as advance:
        arguments = (task, run.recipe, _LIBRARIES[side], run.seed, run.device, checkpoints)
        return run_in_fresh_process(_train, *arguments, on_progress=advance)


def _train(*arguments: Any, on_progress: Callable[[int, float], None]) -> Result:
    # Imported here so that only the child pays for loading torch.
    from rowfold.cli.training import loop

    task, recipe, library, seed, device, checkpoints = arguments
    return loop.train(task, recipe, library, seed, device, on_progress, checkpoints)
