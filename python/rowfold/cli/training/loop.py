"""Train one model on one task, and measure it."""

import importlib
import math
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from statistics import median
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from rowfold._system.memory import peak_memory
from rowfold.cli.training.checkpoint import Checkpoints
from rowfold.cli.training.metrics import auc, macro_f1
from rowfold.cli.training.models import Features, Network
from rowfold.cli.training.recipes import Recipe
from rowfold.cli.training.result import Predictions, Result
from rowfold.cli.training.saved_state import check_state
from rowfold.cli.training.stopping import Plateau, RisingLoss
from rowfold.cli.training.task import Task
from rowfold.io.errors import naming


class Trainer:
    """A task's tensors on a device, with a model and its optimizer."""

    rank, ranks = 0, 1

    def __init__(
        self,
        task: Task,
        recipe: Recipe,
        layers: ModuleType,
        seed: int,
        device: torch.device,
        graph: object = None,
    ) -> None:
        """The layers are given `graph`, or else the task's edges."""

        def tensor(array: Any) -> Tensor:
            return torch.as_tensor(array, dtype=torch.int64, device=device).contiguous()

        self.recipe, self.seed, self.device = recipe, seed, device
        self.features = Features(task, device)
        self.edge_index = tensor(task.edge_index) if graph is None else graph
        self.y, self.train, self.val, self.test = map(
            tensor, (task.y, task.train, task.val, task.test)
        )
        self.validates = len(task.val) > 0
        # Both libraries' layers initialise alike, so one seed gives both the same weights.
        torch.manual_seed(seed)
        self.model = Network(layers, recipe, task.x.shape[1], task.num_classes).to(device)
        output_decay = recipe.weight_decay if recipe.decay_output_layer else 0.0
        hidden = [p for name, p in self.model.named_parameters() if name.startswith("hidden")]
        self.optimizer = torch.optim.Adam(
            [
                {"params": hidden, "weight_decay": recipe.weight_decay},
                {"params": self.model.output.parameters(), "weight_decay": output_decay},
            ],
            lr=recipe.learning_rate,
        )
        self.forward: torch.nn.Module = self.model
        self.losses: list[float] = []
        self.seconds: list[float] = []
        self.rising = RisingLoss(recipe.patience)
        self.plateau = Plateau(recipe.patience, self.model)
        self.stopped = False

    @property
    def rule(self) -> str | None:
        return self.recipe.stopping if self.validates else None

    @property
    def finished(self) -> bool:
        return self.stopped or len(self.losses) >= self.recipe.epochs

    def loss(self, logits: Tensor, y: Tensor) -> Tensor:
        return functional.cross_entropy(logits, y)

    def from_all(self, value: Any) -> list[Any]:
        """Every rank's `value`."""
        return [value]

    def once(self, step: Callable[[], Any]) -> Any:
        """The result of `step()`, which only one rank runs."""
        return step()

    def fit(
        self,
        on_progress: Callable[[int, float], None] | None = None,
        checkpoints: Checkpoints | None = None,
    ) -> None:
        """Train until the recipe says to stop, and leave the model with the weights it selects."""
        while not self.finished:
            self.step()
            epoch = len(self.losses)
            if not math.isfinite(self.losses[-1]):
                raise FloatingPointError(f"the loss became {self.losses[-1]} in epoch {epoch}")
            if on_progress is not None:
                on_progress(epoch, self.losses[-1])
            if self.rule == "rising":
                # Unlike processors may round the penalty differently, and all must stop together.
                penalty = self.from_all(self.penalty())[0]
                self.stopped = self.rising.should_stop(self.score(self.val)[0] + penalty)
            elif self.rule == "plateau":
                self.stopped = self.plateau.should_stop(*self.score(self.val))
            if checkpoints is not None and (self.finished or epoch % checkpoints.every == 0):
                self.once(partial(checkpoints.save, self.state()))
        self.plateau.restore_best()

    def state(self) -> dict[str, Any]:
        random = {"cpu": torch.get_rng_state()}
        if self.device.type == "cuda":
            random["cuda"] = torch.cuda.get_rng_state(self.device)
        rules = {"rising": self.rising.state(), "plateau": self.plateau.state()}
        return {
            "model": self.model.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "losses": self.losses,
            "seconds": self.seconds,
            "stopping": {"rule": self.rule, "stopped": self.stopped, **rules},
            "random": self.from_all(random),
        }

    def resume(self, checkpoints: Checkpoints) -> None:
        if (state := self.once(checkpoints.load)) is None:
            return
        with naming(checkpoints.path):
            check_state(state, self.model, self.optimizer)
        if (done := len(state["losses"])) > self.recipe.epochs:
            raise ValueError(
                f"{checkpoints.path}: the checkpoint has done {done} epochs, more than the "
                f"{self.recipe.epochs} that this run is to have in all"
            )
        try:
            self.model.load_state_dict(state["model"])
        except RuntimeError as error:
            cause = " ".join(str(error).split())
            raise ValueError(f"{checkpoints.path}: its weights do not fit: {cause}") from None
        # The recipe sets the optimizer's options, whose names vary with torch's release.
        moments = {"state": state["optimizer"]["state"]}
        self.optimizer.load_state_dict(self.optimizer.state_dict() | moments)
        self.losses, self.seconds = state["losses"], state["seconds"]
        if (stopping := state["stopping"])["rule"] == self.rule:
            self.stopped = stopping["stopped"]
            self.rising.resume(stopping["rising"])
            self.plateau.resume(stopping["plateau"])
        self.reseed()
        if len(state["random"]) == self.ranks:
            random = state["random"][self.rank]
            torch.set_rng_state(random["cpu"])
            if self.device.type == "cuda" and "cuda" in random:
                torch.cuda.set_rng_state(random["cuda"], self.device)

    def reseed(self) -> None:
        """Start a stream of dropout masks that no other rank, and no earlier epoch, has had."""
        entropy = np.random.SeedSequence([self.seed, len(self.losses), self.rank])
        torch.manual_seed(int(entropy.generate_state(1)[0]))

    def step(self) -> None:
        """One timed epoch: forward, backward and optimizer."""
        self.model.train()
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)  # What is still queued is not this step's.
        start = time.perf_counter()
        self.optimizer.zero_grad()
        logits = self.forward(self.features, self.edge_index)
        loss = self.loss(logits[self.train], self.y[self.train])
        loss.backward()
        self.optimizer.step()
        self.losses.append(loss.item())  # On an accelerator this waits for the whole step.
        self.seconds.append(time.perf_counter() - start)

    @torch.no_grad()
    def score(self, nodes: Tensor) -> tuple[float, float]:
        """The loss and the accuracy on `nodes`, without dropout."""
        self.model.eval()
        logits, y = self.model(self.features, self.edge_index)[nodes], self.y[nodes]
        counts = self.from_all((int((logits.argmax(dim=1) == y).sum()), len(nodes)))
        correct, scored = map(sum, zip(*counts, strict=True))
        return self.loss(logits, y).item(), correct / scored

    @torch.no_grad()
    def test_scores(self) -> dict[str, Any]:
        """On the test nodes: the model's, and those of always naming training's largest class."""
        self.model.eval()
        logits = self.model(self.features, self.edge_index)[self.test]
        own = (
            self.y[self.train],
            self.y[self.test],
            logits.argmax(dim=1),
            logits[:, 1] - logits[:, 0],
        )
        shares = self.from_all([tensor.cpu().numpy() for tensor in own])
        trained, y, predicted, margins = map(np.concatenate, zip(*shares, strict=True))
        majority = np.full_like(y, np.bincount(trained).argmax())
        return {
            "test_accuracy": float(np.mean(predicted == y)),
            "test_macro_f1": macro_f1(y, predicted),
            "test_auc": auc(y == 1, margins) if logits.shape[1] == 2 else None,
            "majority_accuracy": float(np.mean(majority == y)),
            "majority_macro_f1": macro_f1(y, majority),
        }

    @torch.no_grad()
    def predict(self) -> Predictions:
        self.model.eval()
        logits = self.model(self.features, self.edge_index)
        likeliest = logits.softmax(dim=1).amax(dim=1)
        return Predictions(logits.argmax(dim=1).cpu().numpy(), likeliest.cpu().numpy())

    @torch.no_grad()
    def penalty(self) -> float:
        """The L2 term whose gradient is the optimizer's weight decay."""
        return math.fsum(
            group["weight_decay"] / 2 * float(parameter.square().sum())
            for group in self.optimizer.param_groups
            for parameter in group["params"]
        )


def train(
    task: Task,
    recipe: Recipe,
    library: str = "rowfold.nn",
    seed: int = 0,
    device: str = "cpu",
    on_progress: Callable[[int, float], None] | None = None,
    checkpoints: Checkpoints | None = None,
) -> Result:
    """Train with the layers of the module `library`, calling `on_progress(epoch, loss)`.

    The peak memory is only comparable between runs that each have a fresh process.
    """
    target = available_device(device)
    layers = importlib.import_module(library)
    if not hasattr(layers, recipe.layer):
        raise ValueError(f"{library} has no layer {recipe.layer}")
    load_lazy_code(recipe, layers, target)
    return measure(Trainer(task, recipe, layers, seed, target), on_progress, checkpoints)


def measure(
    trainer: Trainer,
    on_progress: Callable[[int, float], None] | None,
    checkpoints: Checkpoints | None,
) -> Result:
    if checkpoints is not None:
        trainer.resume(checkpoints)
    resumed_from = len(trainer.losses)
    with peak_memory(str(trainer.device)) as peak:
        trainer.fit(on_progress, checkpoints)
    return Result(
        **trainer.test_scores(),
        val_accuracy=trainer.score(trainer.val)[1] if trainer.validates else None,
        loss=trainer.losses[-1],
        epochs=len(trainer.losses),
        seconds_per_epoch=median(trainer.seconds[resumed_from:] or trainer.seconds),
        peak_memory_bytes=max(trainer.from_all(peak.bytes)),
        threads=torch.get_num_threads(),
        fast_path=trainer.model.fast_path,
        fallback_reasons=sorted(trainer.model.fallback_reasons),
        losses=trainer.losses,
        predictions=trainer.predict(),
        resumed_from=resumed_from,
    )


def available_device(name: str) -> torch.device:
    try:
        device = torch.device(name)
    except RuntimeError:
        raise ValueError(f"device must be like cpu, cuda or cuda:1, got {name!r}") from None
    if device.type not in ("cpu", "cuda"):
        raise ValueError(f"device {name!r} is not available: training runs on cpu or cuda")
    if device.type == "cuda" and (device.index or 0) >= (count := torch.cuda.device_count()):
        raise ValueError(f"device {name!r} is not available: torch finds {count} CUDA devices")
    return device


def load_lazy_code(recipe: Recipe, layers: ModuleType, device: torch.device) -> None:
    """Take a step on two nodes, so that code loaded on first use does not count as growth."""
    both = np.arange(2)
    toy = Task(np.stack([both, 1 - both]), np.eye(2, dtype=np.float32), both, 2, both, both, both)
    Trainer(toy, replace(recipe, hidden=recipe.heads or 1), layers, 0, device).step()
