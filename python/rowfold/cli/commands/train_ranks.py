"""`rowfold train` under torchrun, or on shards. Only rank 0 prints and writes."""

import os
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, BinaryIO

from rich.console import Console

from rowfold.cli.commands.train_report import print_heading, progress_bar
from rowfold.cli.commands.train_run import Run
from rowfold.io import atomic_write
from rowfold.io.shards import Manifest, Shard

if TYPE_CHECKING:
    from rowfold.cli.training.ranks import Job


def launched_ranks() -> int:
    """The number of processes that the launcher says it has started; 1 without a launcher."""
    return int(os.environ["WORLD_SIZE"]) if {"RANK", "WORLD_SIZE"} <= set(os.environ) else 1


def train_on_ranks(run: Run, console: Console, size: int, timeout: float) -> dict[str, Any] | None:
    """The report on rank 0, and None on the others."""
    from rowfold.cli.training import ranks
    from rowfold.cli.training.predictions import write_predictions
    from rowfold.cli.training.sharing import share_of_task
    from rowfold.distributed.collectives import from_first_rank, gather_objects, together

    with ranks.joined(size, run.device, timeout) as job, ExitStack() as stack:

        def open_predictions() -> BinaryIO | None:
            if job.rank > 0 or run.predictions is None:
                return None
            return stack.enter_context(atomic_write(run.predictions))

        file = together(open_predictions)
        run = run.resuming(from_first_rank(run.saved_settings))
        manifest, shard = _own_shard(run, job)
        task = share_of_task(shard, manifest, run.scales, gather_objects)
        training = manifest.training
        sizes = manifest.nodes, manifest.edges, training["features"], len(training["classes"])
        setup = run.describe(sizes, task.notes) | {
            "world_size": size,
            "backend": job.backend,
            "partition": manifest.method,
            "ranks": gather_objects(shard.part.sizes()),
        }
        if job.rank == 0:
            print_heading(console, setup)
        checkpoints = run.checkpoints(training["fingerprint"])
        with progress_bar("rowfold", run.recipe.epochs, shown=job.rank == 0) as advance:
            result = ranks.train(job, shard, task, run.recipe, run.seed, advance, checkpoints)
        if run.predictions is not None:
            whole = ranks.gather_predictions(job, shard, training["classes"], result.predictions)
            if file is not None and whole is not None:
                write_predictions(file, run.predictions, *whole)
    return setup | result.figures() if job.rank == 0 else None


def _own_shard(run: Run, job: "Job") -> tuple[Manifest, Shard]:
    from rowfold.cli.training.ranks import deal
    from rowfold.distributed.collectives import gather_objects
    from rowfold.distributed.loading import read_own_shard

    # A machine that lacks the directory has to say so, and not wait to be sent a shard.
    if run.graph is None or not any(gather_objects(run.has_shards)):
        return deal(job, run.load, run.seed, run.max_classes)
    if run.reading:
        options = ", ".join(run.reading)
        raise ValueError(f"{run.graph}: options for reading go to rowfold partition, got {options}")
    manifest, shard = read_own_shard(run.graph, None)
    if "classes" not in manifest.training:
        cause = manifest.training.get("obstacle", "`rowfold partition` did not write them")
        raise ValueError(f"{run.graph}: these shards cannot be trained on, since {cause}")
    return manifest, shard
