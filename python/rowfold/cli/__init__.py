"""The `rowfold` command."""

import io
import os
import sys
import warnings
from collections.abc import Sequence

from rowfold._system import stopping
from rowfold._system.extras import hide_deprecations, require
from rowfold.cli.script import run_script


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line and return its exit status.

    By default it is the process's own, and Ctrl-C or SIGTERM then ends the process.
    """
    arguments = sys.argv[1:] if argv is None else argv
    if len(arguments) > 1 and arguments[0] == "run" and not arguments[1].startswith("-"):
        return run_script(arguments[1:])
    if argv is None:
        stopping.stop_on_signals()
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name that the terminal cannot spell must not fail a command whose work is done.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        require("cli", "The rowfold command")
    except ImportError as error:
        print(f"rowfold: error: {error}", file=sys.stderr)
        return 1
    try:
        from rowfold.cli.app import run

        with stopping.on_stop(_restore_terminal), warnings.catch_warnings():
            hide_deprecations()
            return run(arguments)
    except KeyboardInterrupt:
        return stopping.STATUS


def _restore_terminal() -> None:
    """A progress bar hides the cursor."""
    if os.isatty(2):
        os.write(2, b"\x1b[?25h\n")
