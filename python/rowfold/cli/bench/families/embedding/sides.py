"""Each library's embedding tables behind one interface, and starting from the same weights."""

import contextlib
import ctypes
import importlib
import importlib.util
import sys
from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from rowfold.cli.bench import inputs
from rowfold.cli.bench.device import Device
from rowfold.cli.bench.families.embedding.workloads import Workload

FBGEMM = "FBGEMM"
TORCH = "torch"

# Near the 0.1 of FBGEMM's own benchmark, but exact in binary: see `output_gradient`.
LEARNING_RATE = EPS = 0.125

_OPTIM_TYPES = {"rowwise": "EXACT_ROWWISE_ADAGRAD", "sgd": "EXACT_SGD", "adagrad": "EXACT_ADAGRAD"}
# Tables repeat one random block, as drawing gigabytes would take longer than the measuring.
# Its rows are a prime number, so that a wrong row is most unlikely to pass for the right one.
_BLOCK_ROWS = 4099


def _sixty_fourths(shape: Sequence[int], largest: int, seed: int, device: Device) -> Tensor:
    values = torch.randint(-largest, largest + 1, shape, generator=inputs.seeded(seed))
    return (values / 64).to(device.name)


def output_gradient(workload: Workload, device: Device) -> Tensor:
    """[tables, batch, width], of numbers whose sums are exact in float32.

    A row's gradient then does not depend on the order of its lookups, however many they are.
    """
    return _sixty_fourths((len(workload.rows), workload.batch, workload.width), 8, 0, device)


def initial_block(workload: Workload, table: int, device: Device) -> Tensor:
    """Row i of a table starts as row i of this, modulo its length."""
    rows = min(workload.rows[table], _BLOCK_ROWS)
    return _sixty_fourths((rows, workload.width), 64, 1 + table, device)


class Side(ABC):
    """One library's tables. A step is `backward(forward(prepare(ids)))`."""

    name: str
    form: str | None = None  # A peer may enter several forms under one name; the fastest counts.
    tables: list[Tensor]  # The live weights.

    @abstractmethod
    def prepare(self, ids: Sequence[Tensor]) -> Any:
        """Each table's ids, as a data loader for this library would give them. Not timed."""

    @abstractmethod
    def forward(self, batch: Any) -> Any: ...

    @abstractmethod
    def backward(self, out: Any) -> None:
        """Everything from the output's gradient to updated tables."""

    @abstractmethod
    def read(self, out: Any) -> Tensor:
        """The output as [tables x batch, width]. Not timed."""

    def _fill(self, workload: Workload, device: Device) -> None:
        for index, table in enumerate(self.tables):
            block = initial_block(workload, index, device)
            whole = len(table) - len(table) % len(block)
            table[:whole].view(-1, *block.shape).copy_(block)
            table[whole:] = block[: len(table) - whole]


def _offsets(bags: Sequence[int], batch: int, device: Device) -> Tensor:
    lengths = torch.tensor(bags).repeat_interleave(batch)
    return nn.functional.pad(lengths.cumsum(0), (1, 0)).to(device.name)


class Fused(Side):
    """FBGEMM's module or rowfold's drop-in, from the same arguments."""

    def __init__(
        self, name: str, library: ModuleType, family: str, workload: Workload, device: Device
    ) -> None:
        self.name, self._workload = name, workload
        place = (
            (library.EmbeddingLocation.HOST, library.ComputeDevice.CPU)
            if device.is_cpu
            else (library.EmbeddingLocation.DEVICE, library.ComputeDevice.CUDA)
        )
        self.module = library.SplitTableBatchedEmbeddingBagsCodegen(
            [(rows, workload.width, *place) for rows in workload.rows],
            optimizer=library.OptimType[_OPTIM_TYPES[family]],
            learning_rate=LEARNING_RATE,
            eps=EPS,
            pooling_mode=library.PoolingMode["SUM" if workload.pooled else "NONE"],
            bounds_check_mode=library.BoundsCheckMode.NONE,
            stochastic_rounding=False,
            device=torch.device(device.name),
        )
        self.tables = self.module.split_embedding_weights()
        self._fill(workload, device)
        self._offsets = _offsets(workload.bags, workload.batch, device)
        grad = output_gradient(workload, device)
        self._grad = grad.transpose(0, 1).flatten(1) if workload.pooled else grad.flatten(0, 1)

    def prepare(self, ids: Sequence[Tensor]) -> Tensor:
        return torch.cat(list(ids))

    def forward(self, batch: Tensor) -> Any:
        return self.module(batch, self._offsets)

    def backward(self, out: Tensor) -> None:
        out.backward(self._grad)

    def read(self, out: Tensor) -> Tensor:
        if self._workload.pooled:
            return torch.cat(out.split(self._workload.width, dim=1))
        return out


class TorchSparse(Side):
    """Torch's modules with sparse gradients, and its optimizer. Outputs are left unjoined."""

    name = TORCH

    def __init__(self, family: str, workload: Workload, device: Device, merged: bool) -> None:
        self.form = "one module" if merged else "a module a table"
        self._starts = [0, *accumulate(workload.rows[:-1])] if merged else None
        self._modules: list[nn.Module] = []
        self._offsets: list[tuple[Tensor, ...]] = []
        self._grads, self.tables = [], []
        grad, count = output_gradient(workload, device), len(workload.rows)
        for group in [slice(count)] if merged else [slice(t, t + 1) for t in range(count)]:
            weight = torch.empty(sum(workload.rows[group]), workload.width, device=device.name)
            self.tables += weight.split(list(workload.rows[group]))
            self._grads.append(grad[group].flatten(0, 1))
            if max(workload.bags[group]) == 1:  # With nothing to pool, this one does less.
                self._modules.append(nn.Embedding.from_pretrained(weight, False, sparse=True))
                self._offsets.append(())
            else:
                bag = nn.EmbeddingBag.from_pretrained(
                    weight, False, mode="sum", sparse=True, include_last_offset=True
                )
                self._modules.append(bag)
                self._offsets.append((_offsets(workload.bags[group], workload.batch, device),))
        self._fill(workload, device)
        weights = nn.ModuleList(self._modules).parameters()
        self._optimizer = (
            torch.optim.SGD(weights, LEARNING_RATE)
            if family == "sgd"
            else torch.optim.Adagrad(weights, LEARNING_RATE, eps=EPS)
        )

    def prepare(self, ids: Sequence[Tensor]) -> Sequence[Tensor]:
        if self._starts is None:
            return ids
        return [torch.cat([part + start for part, start in zip(ids, self._starts, strict=True)])]

    def forward(self, batch: Sequence[Tensor]) -> list[Tensor]:
        calls = zip(self._modules, batch, self._offsets, strict=True)
        return [module(ids, *offsets) for module, ids, offsets in calls]

    def backward(self, out: list[Tensor]) -> None:
        torch.autograd.backward(out, self._grads)
        self._optimizer.step()
        self._optimizer.zero_grad()

    def read(self, out: list[Tensor]) -> Tensor:
        return torch.cat(out)


def _offer_torchs_kernels() -> None:
    """Let FBGEMM's operators find the generated kernels in torch's copy of its library.

    The copy in its 1.9 CPU wheel falls back to scalar loops, which makes the backward pass of
    row-wise Adagrad some 20 times slower. This has to come before FBGEMM is imported.
    """
    library = Path(torch.__file__).parent / "lib" / "libtorch_cpu.so"
    if library.exists():
        ctypes.CDLL(str(library), ctypes.RTLD_GLOBAL)


def find_fbgemm(device: Device) -> ModuleType | str:
    """The module that holds FBGEMM's class and enums, or why it cannot run on `device`."""
    if importlib.util.find_spec("fbgemm_gpu") is None:
        return "is not installed"
    try:
        _offer_torchs_kernels()
        with contextlib.redirect_stdout(sys.stderr):  # Standard output may be for JSON alone.
            package = importlib.import_module("fbgemm_gpu")
            library = importlib.import_module(
                "fbgemm_gpu.split_table_batched_embeddings_ops_training"
            )
    except Exception as error:  # A build for another torch fails in many ways.
        return f"failed to load: {error}"
    if not device.is_cpu and package.__variant__ == "cpu":
        return "is built for the CPU only"
    return library
