"""The group of commands. Each imports torch only once it runs, so that `--help` is instant."""

from collections.abc import Sequence
from typing import Annotated

import typer

import rowfold
from rowfold._system.memory import is_out_of_memory
from rowfold._system.stopping import STATUS
from rowfold.cli.commands.bench import BenchCommand, bench
from rowfold.cli.commands.check import check
from rowfold.cli.commands.inspect import inspect
from rowfold.cli.commands.output import EXPECTED_ERRORS, describe_error, print_error
from rowfold.cli.commands.partition import partition
from rowfold.cli.commands.reorder import reorder
from rowfold.cli.commands.train import train
from rowfold.cli.script import run_script

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
app.command()(train)
app.command(cls=BenchCommand)(bench)
app.command()(inspect)
app.command()(reorder)
app.command()(partition)
app.command()(check)


@app.command("run")
def _run(
    script: Annotated[list[str], typer.Argument(metavar="SCRIPT [ARGS]...", show_default=False)],
) -> int:
    """Run a Python script with PyG on rowfold, as after rowfold.patch(), and report what ran."""
    return run_script(script)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"rowfold {rowfold.__version__}")
        raise typer.Exit


@app.callback()
def _group(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Fast sparse kernels for graph neural networks."""


def run(argv: Sequence[str]) -> int:
    """Run a command and return its exit status. What a user can put right takes one line."""
    try:
        return int(app(list(argv) or ["--help"], prog_name="rowfold", standalone_mode=False) or 0)
    except typer.Abort:
        return STATUS
    except EXPECTED_ERRORS as error:
        print_error(describe_error(error))
        return 1
    except Exception as error:
        if is_out_of_memory(error):
            print_error(describe_error(MemoryError(str(error))))
            return 1
        # A usage error. Its class is Click's or Typer's own, depending on Typer's release.
        if not hasattr(error, "format_message"):
            raise
        print_error(error.format_message())
        return 2
