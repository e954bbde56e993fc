"""Training as one of the processes that torchrun has started."""

import contextlib
import os
import signal
import socket
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn import functional
from torch.nn.parallel import DistributedDataParallel

import rowfold.nn
from rowfold._system import stopping
from rowfold._system.memory import is_out_of_memory
from rowfold.cli.training import loop
from rowfold.cli.training.checkpoint import Checkpoints
from rowfold.cli.training.recipes import Recipe
from rowfold.cli.training.result import Predictions, Result
from rowfold.cli.training.sharing import labelled_task, settle
from rowfold.cli.training.task import Task
from rowfold.distributed import PartitionedGraph, collectives
from rowfold.io.data import MASKS, GraphData
from rowfold.io.shards import Manifest, Shard, make_shards


@dataclass(frozen=True)
class Job:
    """This process's place. The default group is gloo's, and `group` carries the tensors."""

    rank: int
    size: int
    device: torch.device
    group: collectives.Group
    backend: str


@contextlib.contextmanager
def joined(size: int, device: str, timeout: float) -> Iterator[Job]:
    """Join the other ranks for a block. Nothing waits for them for more than `timeout` seconds."""
    target, patience = _own_device(device), timedelta(seconds=timeout)
    meeting: dict[str, Any] = {}  # By default, where the launcher's variables say.
    if size == 1:
        meeting = {"store": dist.HashStore(), "rank": 0, "world_size": 1}  # type: ignore[attr-defined]
    try:
        with _reporting_termination(size), collectives.naming_lost_ranks():
            dist.init_process_group("gloo", timeout=patience, **meeting)
            group: collectives.Group = None
            places = collectives.gather_objects((socket.gethostname(), str(target)))
            # NCCL refuses two ranks on one GPU.
            if target.type == "cuda" and dist.is_nccl_available() and len(set(places)) == size:
                group = dist.new_group(backend="nccl", timeout=patience)
            yield Job(dist.get_rank(), size, target, group, dist.get_backend(group))
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise MemoryError(str(error)) from None
        raise
    finally:
        if dist.is_initialized():
            dist.destroy_process_group()


def _own_device(name: str) -> torch.device:
    device = loop.available_device(name)
    if device.type == "cuda":
        if device.index is None:
            local_rank = int(os.environ.get("LOCAL_RANK", 0))
            device = torch.device("cuda", local_rank % torch.cuda.device_count())
        torch.cuda.set_device(device)
    return device


@contextlib.contextmanager
def _reporting_termination(size: int) -> Iterator[None]:
    """When a rank dies, torchrun's signal may reach the others before the transport's error."""

    def stop(*_: object) -> None:
        cause = b"stopped by the launcher: another rank has ended, or the job has"
        stopping.stop(1, b"rowfold: error: " + cause + b"\n")

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, stop)
    try:
        yield
    except Exception:
        if size > 1:  # The process is ending anyway, and has yet to say why.
            before = signal.SIG_IGN
        raise
    finally:
        signal.signal(signal.SIGTERM, before)


def deal(
    job: Job, load: Callable[[], GraphData], seed: int, max_classes: int | None
) -> tuple[Manifest, Shard]:
    """Rank 0 alone loads and partitions the graph, and sends each rank its shard."""
    shards: list[Shard] = []

    def cut() -> Manifest:
        data, training = settle(load(), seed, max_classes)
        manifest, made = make_shards(data, job.size, training=training)
        shards.extend(made)
        return manifest

    manifest = collectives.from_first_rank(cut)
    if job.rank == 0:
        for rank in range(job.size - 1, 0, -1):
            dist.send_object_list([shards.pop()], dst=rank)
        return manifest, shards.pop()
    box: list[Any] = [None]
    dist.recv_object_list(box, src=0)
    return manifest, box[0]


class RankTrainer(loop.Trainer):
    """Every figure is the whole graph's and the same on all ranks, so they all stop together."""

    def __init__(self, job: Job, shard: Shard, task: Task, recipe: Recipe, seed: int) -> None:
        self.rank, self.ranks, self._group = job.rank, job.size, job.group
        graph = PartitionedGraph(shard.part, job.device, job.group)
        super().__init__(task, recipe, rowfold.nn, seed, job.device, graph)
        self.validates = any(collectives.gather_objects(self.validates))
        self.forward = DistributedDataParallel(self.model, process_group=job.group)
        if job.size > 1:
            self.reseed()  # The ranks share their first weights, but not their dropout masks.

    def loss(self, logits: Tensor, y: Tensor) -> Tensor:
        return collectives.mean(functional.cross_entropy(logits, y, reduction="none"), self._group)

    def from_all(self, value: Any) -> list[Any]:
        return collectives.gather_objects(value)

    def once(self, step: Callable[[], Any]) -> Any:
        return collectives.from_first_rank(step)


def train(
    job: Job,
    shard: Shard,
    task: Task,
    recipe: Recipe,
    seed: int,
    on_progress: Callable[[int, float], None] | None,
    checkpoints: Checkpoints | None,
) -> Result:
    """The whole job's result, with the predictions of this rank's nodes."""
    loop.load_lazy_code(recipe, rowfold.nn, job.device)
    trainer = RankTrainer(job, shard, task, recipe, seed)
    return loop.measure(trainer, on_progress, checkpoints)


def gather_predictions(
    job: Job, shard: Shard, classes: list[int], own: Predictions
) -> tuple[GraphData, Task, Predictions] | None:
    """On rank 0, the last three arguments of `write_predictions`."""
    columns = {name: getattr(shard, name) for name in ("node_ids", "y", *MASKS)} | vars(own)
    shares: list[Any] = [None] * job.size
    dist.gather_object(columns | {"nodes": shard.part.nodes}, shares if job.rank == 0 else None)
    if job.rank != 0:
        return None
    order = np.concatenate([share["nodes"] for share in shares]).argsort()
    whole: dict[str, Any] = {
        name: np.concatenate([share[name] for share in shares])[order] for name in columns
    }
    predictions = Predictions(whole.pop("classes"), whole.pop("probabilities"))
    none: Any = np.empty((2, 0), np.int64)
    known: dict[str, Any] = {"ids": whole.pop("node_ids"), "class_names": shard.class_names}
    data = GraphData(none, len(order), **known, **whole)
    return data, labelled_task(data, none, None, classes), predictions
