"""Running a page's examples. Commands run in this process, or in forks: torch is slow to import."""

import contextlib
import io
import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from manual.checking import check
from manual.pages import ROOT, examples_of


def run_page(page, environment, folder, names=()):
    """Returns what the examples printed. They start with `names` and the files in `folder`."""
    names, printed = {"__name__": "__main__", **dict(names)}, ""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for example in examples_of(ROOT / page):
            if example.environment != environment:
                continue
            with contextlib.redirect_stdout(io.StringIO()) as out:
                _run(example, names)
            printed += out.getvalue()
            assert f"\n{example.output}" in f"\n{out.getvalue()}", (
                f"{example.place} printed:\n{out.getvalue()}"
            )
    return printed


def _run(example, names):
    if example.excuse:
        check(example)
    elif example.file:
        Path(example.file).write_text(example.code)
    elif example.language == "python":
        # In a file, since `accelerate` reads the source of a layer.
        source = Path(example.place.replace(":", "-line-")).absolute()
        source.write_text(example.code)
        exec(compile(example.code, source, "exec"), names)
    else:
        for words in example.commands():
            match words:
                case ["rowfold", "run", *_]:
                    statuses = [_in_own_process(words)]
                case ["rowfold", *arguments]:
                    statuses = [_rowfold(arguments)]
                case ["torchrun", "--nproc-per-node", count, *program]:
                    statuses = _torchrun(int(count), program)
                case _:
                    pytest.fail(f"{example.place}: {words[0]} cannot run here, so say why not")
            assert not any(statuses), f"{example.place}: {words} ended with {statuses}"


def _in_own_process(words):
    """`rowfold run` takes over its process: the patch, `__main__` and the arguments all last."""
    done = subprocess.run([sys.executable, "-m", *words], capture_output=True, text=True)
    print(done.stdout, done.stderr, sep="", end="")
    return done.returncode


def _rowfold(arguments):
    from rowfold.cli import main

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            "rowfold.cli.commands.train.run_in_fresh_process", lambda f, *a, **k: f(*a, **k)
        )
        return main(arguments)


def _torchrun(count, program):
    import ranks

    place = {"WORLD_SIZE": count, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": ranks.free_port()}
    logs, processes = [Path(f"rank-{rank}.log").absolute() for rank in range(count)], []
    try:
        for rank, log in enumerate(logs):
            variables = ranks.LOOPBACK | place | {"RANK": rank, "LOCAL_RANK": rank}
            process = ranks.process_context().Process(target=_rank, args=(program, variables, log))
            process.start()
            processes.append(process)
        for process in processes:
            process.join(ranks.PATIENCE)
            if process.exitcode != 0:
                break
    finally:
        for process in processes:
            process.kill()
            process.join()
    statuses = [process.exitcode for process in processes]
    texts = (log.read_text() for log in logs if log.exists())
    print(*texts, sep="", end="", file=sys.stderr if any(statuses) else sys.stdout)
    return statuses


def _rank(program, variables, log):
    import torch

    os.environ.update({name: str(value) for name, value in variables.items()})
    os.chdir(log.parent)
    torch.set_num_threads(1)
    sys.stdout = sys.stderr = log.open("w", buffering=1)
    if program[0] == "-m":
        sys.argv = program[1:]
        runpy.run_module(program[1], run_name="__main__")
    else:
        sys.argv = program
        runpy.run_path(program[0], run_name="__main__")
