"""Torch's way of allocating, inspecting and exporting arrays, on the CPU and on each GPU."""

import ctypes
import functools
import math
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor
from torch.utils.dlpack import from_dlpack

from rowfold import _core
from rowfold._native import cuda, nvrtc, runtime
from rowfold._native.arrays import FLOATS, INTEGERS, Arrays
from rowfold._native.torch_compat import HAS_OPERATORS, is_autocast_enabled, key_bits

DTYPES: dict[str, torch.dtype] = {
    name: getattr(torch, name) for name in (*FLOATS, *INTEGERS, "int8")
}
_NAMES = {dtype: name for name, dtype in DTYPES.items()}
PLAIN = (Tensor, torch.nn.Parameter)
_CPU = torch.device("cpu")
# Smaller tensors gain nothing from the pool, and stay ordinary, resizable ones.
_POOLED_BYTES = 256 << 10
_VIRTUAL_KEYS = key_bits(torch._C.DispatchKey.Negative, torch._C.DispatchKey.ZeroTensor)


def without_autocast(like: Tensor | torch.device) -> AbstractContextManager[object]:
    """Keeps products on `like`'s device in their operands' dtype."""
    device = (like.device if isinstance(like, Tensor) else like).type
    if is_autocast_enabled(device):
        return torch.autocast(device, enabled=False)
    return nullcontext()


class TorchArrays(Arrays):
    kind = "a torch tensor"

    def dtype(self, array: Tensor) -> str:
        return _NAMES.get(array.dtype) or str(array.dtype).removeprefix("torch.")

    def check(self, name: str, array: Tensor) -> None:
        if not (array.is_cpu or array.is_cuda):
            raise RuntimeError(f"{name} must be on the cpu or a cuda device, got {array.device}")
        if array.layout != torch.strided:
            raise TypeError(f"{name} must be a dense tensor, got {array.layout}")

    def for_device_of(self, array: Tensor) -> "TorchArrays":
        return arrays_on(cuda_index(array))

    def context(self, planning: bool = False) -> object:
        return torch.get_num_threads()

    def is_capturing(self) -> bool:
        return False

    def empty(self, shape: Sequence[int], dtype: str) -> Tensor:
        kind = DTYPES[dtype]
        if math.prod(shape) * kind.itemsize < _POOLED_BYTES:
            return torch.empty(size=shape, dtype=kind, device=_CPU)
        return from_dlpack(_core.empty_dlpack(shape, dtype))

    def cast(self, array: Tensor, dtype: str) -> Tensor:
        return array if array.dtype == DTYPES[dtype] else array.to(DTYPES[dtype])

    def broadcast(self, array: Tensor, shape: Sequence[int]) -> Tensor:
        return array.expand(shape)

    def einsum(self, equation: str, a: Tensor, b: Tensor) -> Tensor:
        with without_autocast(a):
            return torch.einsum(equation, a, b)

    def random_seed(self, like: Tensor) -> Tensor:
        return torch.randint(2**63 - 1, (1,), dtype=torch.int64, device=like.device)

    def is_addressable(self, array: Tensor) -> bool:
        # Wrappers such as PyG's EdgeIndex own no memory, nor do the zeros that some of torch's
        # derivatives return; and a negated view hides its sign. Tensor.is_neg() and its like
        # would each hand Python's lock to another thread, which delays concurrent callers.
        if type(array) not in PLAIN:
            return False
        if not HAS_OPERATORS:
            return not (array.is_neg() or array._is_zerotensor())
        return not torch._C._dispatch_keys(array).raw_repr() & _VIRTUAL_KEYS

    def is_contiguous(self, array: Tensor) -> bool:
        return array.is_contiguous()

    def export(self, array: Tensor) -> object:
        return torch._C._to_dlpack(array)

    def mark_written(self, array: Tensor) -> None:
        if not array.is_inference():
            torch.autograd.graph.increment_version(array)

    def contiguous(self, array: Tensor) -> Tensor:
        if array.is_contiguous() and self.is_addressable(array):
            return array
        # A copy stays on its own device, where the binding will refuse it if that is the wrong one.
        return self.for_device_of(array).empty(array.shape, self.dtype(array)).copy_(array)

    def rows_in(self, array: Tensor | None) -> object:
        if array is None:
            return None
        is_ready = array.is_contiguous() and self.is_addressable(array)
        return self.export(array if is_ready else self.dense_rows(array))

    def dense_rows(self, array: Tensor) -> Tensor:
        if not array.is_contiguous() and array.stride(0) == 0:
            array = array[:1].contiguous().expand_as(array)  # The gradient of a sum: one row.
        dense: Tensor = super().dense_rows(array)
        return dense


TORCH = TorchArrays()


class StalePlanError(RuntimeError):
    """A GPU has found that indices were changed after they were planned."""


class CudaArrays(TorchArrays):
    """One CUDA device. Every call runs on its current stream, in memory from torch's allocator."""

    def __init__(self, index: int) -> None:
        cuda.require()
        self.index = index
        self.device = torch.device("cuda", index)
        self._blocks: dict[int, Tensor] = {}
        self._streams: dict[int, torch.cuda.Stream] = {}
        self._workspace = _core.device_memory(index, self._allocate, self._blocks.pop)
        self._plans = _core.device_memory(index, self._allocate, self._release_plan)
        self.epoch = 0  # Plans that were cached in an earlier one may be stale.
        self._stale, self._stale_address = ctypes.c_int(), 0

    def context(self, planning: bool = False) -> object:
        stream = self.stream()
        if stream not in self._streams:
            self._streams[stream] = torch.cuda.current_stream(self.index)
        if self._stale.value and not self.is_capturing():
            self._report_stale()
        memory = self._plans if planning else self._workspace
        return memory, stream, runtime.is_deterministic(), self._stale_address

    def watch_for_stale_plans(self) -> None:
        """From now on a `Fingerprint` can raise the flag, and each kernel heeds it."""
        if not self._stale_address:
            # Of two threads that come here together, both get the first one's memory.
            address = vars(self).setdefault("_flag_memory", self._shared_zero()).data_ptr()
            self._stale, self._stale_address = ctypes.c_int.from_address(address), address

    def _shared_zero(self) -> Tensor:
        return torch.zeros(1, dtype=torch.int32, device="cpu", pin_memory=True)

    def _synchronize(self) -> None:
        torch.cuda.synchronize(self.index)

    def _report_stale(self) -> None:
        self._synchronize()  # What is queued still has to see the flag.
        self._stale.value = 0
        self.epoch += 1
        raise StalePlanError(
            f"edge_index, or another tensor of indices on {self.device}, was changed in a way that "
            "torch does not record, such as through .data, CuPy or a CUDA graph. Results since "
            "then are NaN. Repeat the call. To avoid this, pass a new tensor after each change, or "
            "call torch.autograd.graph.increment_version on it"
        )

    def stream(self) -> int:
        # Many times quicker than building a Stream object.
        return int(torch._C._cuda_getCurrentRawStream(self.index))

    def machine_code(self, source: str) -> bytes:
        major, minor = torch.cuda.get_device_capability(self.index)
        return nvrtc.machine_code(source, 10 * major + minor)

    def is_capturing(self) -> bool:
        with torch.cuda.device(self.index):
            return bool(torch.cuda.is_current_stream_capturing())

    def empty(self, shape: Sequence[int], dtype: str) -> Tensor:
        return torch.empty(shape, dtype=DTYPES[dtype], device=self.device)

    def _allocate(self, nbytes: int) -> int:
        block = self.empty((-(-nbytes // 4),), "int32")
        self._blocks[block.data_ptr()] = block
        return block.data_ptr()

    def _release_plan(self, address: int) -> None:
        # Any stream may still be reading a plan, and torch waits only for the one that made it.
        block = self._blocks.pop(address)
        # The collector may get here while a model is being traced.
        with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
            for stream in list(self._streams.values()):
                block.record_stream(stream)


@functools.cache
def cuda_arrays(index: int) -> CudaArrays:
    return CudaArrays(index)


def cuda_index(tensor: Tensor) -> int | None:
    """The CUDA device that holds `tensor`; None for the CPU."""
    return tensor.device.index if tensor.is_cuda else None


def arrays_on(index: int | None) -> TorchArrays:
    return TORCH if index is None else cuda_arrays(index)


def missing_backend(device_type: str) -> str | None:
    """Why rowfold's kernels cannot run on this kind of device; None if they can."""
    if device_type == "cpu":
        return None
    if device_type == "cuda" and torch.version.hip is None:
        return cuda.obstacle()
    return f"rowfold has no back end for {device_type} tensors"


# What torch.compiler.assume_constant_result does, without the second that importing Dynamo takes.
vars(missing_backend)["_dynamo_marked_constant"] = True
