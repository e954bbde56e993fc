"""Running a command in this process, with `--json`."""

import contextlib
import io
import json

import pytest

from rowfold.cli import main


def command(*arguments):
    """The exit status and both outputs. No fresh process spends seconds on importing torch."""
    out, err = io.StringIO(), io.StringIO()
    with (
        pytest.MonkeyPatch.context() as patch,
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
    ):
        patch.setattr(
            "rowfold.cli.commands.train.run_in_fresh_process", lambda f, *a, **k: f(*a, **k)
        )
        status = main([*map(str, arguments), "--json"])
    return status, out.getvalue(), err.getvalue()


def report_of(*arguments):
    status, out, err = command(*arguments)
    assert status == 0, err
    return json.loads(out)


def error_of(*arguments):
    status, out, err = command(*arguments)
    assert (status, out) == (1, "")
    assert err.splitlines()[-1].startswith("rowfold: error: ")
    return err.splitlines()[-1]
