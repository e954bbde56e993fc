"""Runs commands side by side against a deadline, and logs each line as it is printed."""

import asyncio
import contextlib
import os
import signal
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]


class Command(NamedTuple):
    name: str
    words: Sequence[object]
    env: Mapping[str, str] = {}


async def run_together(
    commands: Iterable[Command], env: Mapping[str, str], out: Path, seconds: float | None
) -> dict[str, str | None]:
    """Each command's failure, if any."""
    runs = {c.name: asyncio.create_task(_run(c, env, out, seconds)) for c in commands}
    return {name: await run for name, run in runs.items()}


async def _run(
    command: Command, env: Mapping[str, str], out: Path, seconds: float | None
) -> str | None:
    try:
        child = await asyncio.create_subprocess_exec(
            *map(str, command.words),
            cwd=ROOT,
            env={**env, **command.env},
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
            limit=1 << 24,
            start_new_session=True,  # So that its own children can be ended with it.
        )
    except OSError as error:
        return str(error)

    async def relay() -> int:
        assert child.stdout is not None
        with (out / f"{command.name}.txt").open("wb", buffering=0) as log:
            async for line in child.stdout:
                log.write(line)
                print(f"{command.name}: {line.decode(errors='replace').rstrip()}", flush=True)
        return await child.wait()

    try:
        status = await asyncio.wait_for(relay(), seconds)
    except asyncio.TimeoutError:
        return "out of time"
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        await child.wait()
    return f"it ended with status {status}" if status else None
