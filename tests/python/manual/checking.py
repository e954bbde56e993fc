"""What can be checked of an example that cannot run: that all it names exists."""

import argparse
import ast
import inspect
import os
import re
import runpy
from pathlib import PurePosixPath
from unittest import mock

import pytest

from manual.pages import ROOT

# Commands that take nothing of this project's.
_FOREIGN = ("bash", "export", "msprof", "source")


def check(example):
    if example.language == "python":
        _check_program(example.code)
    elif example.language == "sh":
        for words in example.commands():
            _check_command(words)


def make_targets():
    return re.findall(r"^([\w-]+):(?!=)", (ROOT / "Makefile").read_text(), re.M)


def _check_command(words):
    match [PurePosixPath(words[0]).name, *words[1:]]:
        case ["rowfold", *arguments] | ["python", "-m", "rowfold", *arguments]:
            _check_rowfold(arguments)
        case ["python", script, *arguments] | ["torchrun", _, _, script, *arguments]:
            _check_script(script, arguments)
        case ["gpu-check", *arguments]:
            _check_script(words[0], arguments)
        case ["make", *arguments]:
            for target in (word for word in arguments if "=" not in word):
                assert target in make_targets(), f"the Makefile has no target {target}"
        case ["pip", "install", *arguments]:
            _check_requirements(word for word in arguments if not word.startswith("-"))
        case ["cmake", *arguments]:
            _check_cmake(re.findall(r"(?:-D(?=ROWFOLD)|--target )(\w+)", " ".join(arguments)))
        case [program, *_] if words[0].startswith("build/"):
            _check_cmake([program])
        case [program, *_] if words[0].startswith("scripts/"):
            assert (ROOT / words[0]).is_file(), f"there is no {words[0]}"
        case [program, *_]:
            assert program in _FOREIGN, f"nothing is known of the command {program}"


def _check_rowfold(arguments):
    import typer

    from rowfold.cli import app
    from rowfold.cli.commands import bench

    command = typer.main.get_command(app.app).commands[arguments[0]]
    options = command.make_context(arguments[0], arguments[1:]).params
    if arguments[0] == "bench":
        # A word after --only that is no family would pass for a file.
        files = [str(graph) for graph in options["graphs"] or ()]
        assert all(file == "GRAPHS" or file.endswith(".npz") for file in files), files
        assert all(bench._LISTS["--only"](name) for name in options["only"] or ()), options["only"]


class _Parsed(Exception):
    pass


def _check_script(script, arguments):
    """Runs it as far as the reading of its arguments."""

    def stopping(parse):
        def parse_and_stop(*args):
            parse(*args)
            raise _Parsed

        return parse_and_stop

    with pytest.MonkeyPatch.context() as patch, mock.patch.dict(os.environ):
        patch.setattr("sys.argv", [script, *arguments])
        patch.syspath_prepend((ROOT / script).parent)
        for name in ("parse_args", "parse_intermixed_args"):
            parse = getattr(argparse.ArgumentParser, name)
            patch.setattr(argparse.ArgumentParser, name, stopping(parse))
        with pytest.raises(_Parsed):
            runpy.run_path(str(ROOT / script), run_name="__main__")


def _check_requirements(requirements):
    """Each is an extra, or a release that the tests install."""
    project = (ROOT / "pyproject.toml").read_text()
    tested = project + (ROOT / "Makefile").read_text()
    for requirement in requirements:
        if requirement.startswith("."):
            for extra in re.findall(r"\w+", requirement):
                assert f"\n{extra} = [" in project, f"there is no extra {extra}"
        else:
            on_a_cpu = requirement.replace("fbgemm-gpu==", "fbgemm-gpu-cpu==")
            assert f'"{on_a_cpu}"' in tested, f"the tests do not install {requirement}"


def _check_cmake(names):
    files = [ROOT / "CMakeLists.txt", *ROOT.glob("[st]*/**/CMakeLists.txt")]
    text = "".join(file.read_text() for file in files)
    for name in names:
        defined = re.search(rf"(option|set|add_\w+)\({name}\b", text)
        assert defined, f"CMake has no option or target {name}"


def _check_program(code):
    """What it imports exists, and what it calls of rowfold's takes those arguments."""
    nodes, names = list(ast.walk(ast.parse(code))), {}
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            exec(ast.unparse(node), names)
    ours = {
        name
        for name, value in names.items()
        if getattr(inspect.getmodule(value), "__name__", "").startswith("rowfold")
    }
    for node in nodes:
        called = ast.unparse(node.func) if isinstance(node, ast.Call) else ""
        if re.fullmatch(r"[\w.]+", called) and called.split(".")[0] in ours:
            keywords = {keyword.arg: None for keyword in node.keywords}
            inspect.signature(eval(called, names)).bind(*node.args, **keywords)
