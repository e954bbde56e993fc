"""A real GPU and the emulator behind one interface, so that a test can run on both.

The emulator's device memory is host memory. While it is active, CPU tensors pass for tensors on
cuda:0, but for those placed elsewhere with `put`, and for all while the reference is selected.
"""

import atexit
import contextlib
import ctypes
import functools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch.utils._pytree import tree_map_only

import rowfold as rf
from rowfold._native import cuda, nvrtc, torch_arrays
from rowfold._native.torch_arrays import DTYPES, TorchArrays

EMULATOR_VARIABLE = "ROWFOLD_EMULATED_LIBRARY"
_DLPACK_CUDA = 2
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class RealGpu:
    device = "cuda:0"

    def __init__(self):
        if not torch.cuda.is_available():
            pytest.skip("torch finds no GPU")
        if obstacle := cuda.obstacle():
            pytest.skip(obstacle)
        self.capability = torch.cuda.get_device_capability(0)
        self.count = torch.cuda.device_count()

    def put(self, tensors, index=0):
        """A copy of each tensor on a GPU, or with `index=None` on the CPU."""
        return tree_map_only(torch.Tensor, lambda t: self._copy(t.detach(), index), tensors)

    def graph(self, case, index=0):
        return rf.Graph(self.put(case.edge_index, index), (case.num_src, case.num_dst))

    def _copy(self, tensor, index):
        return tensor.to("cpu" if index is None else f"cuda:{index}", copy=True)

    @contextlib.contextmanager
    def side_stream(self):
        """Runs a block on another stream, in order with the current one. Gives its handle."""
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            yield side.cuda_stream
        torch.cuda.current_stream().wait_stream(side)

    def capture(self):
        return torch.cuda.graph(torch.cuda.CUDAGraph())


class EmulatedGpu(RealGpu):
    device, capability, count = "cpu", (9, 0), 2

    def __init__(self, patch):
        path = os.environ.get(EMULATOR_VARIABLE)
        if not path:
            pytest.skip(f"{EMULATOR_VARIABLE} is not set: run `make test-emulated`")
        self.stream, self.capturing = 0, False
        patch.setattr(cuda, "LIBRARY", Path(path).resolve())
        patch.setattr(cuda, "_load", functools.cache(cuda._load.__wrapped__))
        patch.setattr(
            torch_arrays, "cuda_arrays", functools.cache(lambda i: _EmulatedArrays(self, i))
        )
        patch.setattr(torch_arrays, "cuda_index", _pretended_index)
        patch.setattr(TorchArrays, "export", _export)
        patch.setattr(torch.Tensor, "record_stream", lambda tensor, stream: None, raising=False)
        patch.setattr(torch.cuda, "current_stream", self._current_stream)
        cuda.require()

    def _current_stream(self, index=None):
        return SimpleNamespace(cuda_stream=self.stream)

    def _copy(self, tensor, index):
        copy = tensor.clone()
        copy.untyped_storage().pretended_index = index
        return copy

    @contextlib.contextmanager
    def side_stream(self):
        self.stream += 256
        yield self.stream
        self.stream -= 256

    @contextlib.contextmanager
    def capture(self):
        """Only Python is told: the kernels still run."""
        self.capturing = True
        try:
            yield
        finally:
            self.capturing = False


class _EmulatedArrays(torch_arrays.CudaArrays):
    def __init__(self, gpu, index):
        super().__init__(index)
        self.gpu, self.device = gpu, torch.device(gpu.device)

    def _release_plan(self, address):
        if torch_arrays.cuda_index is not _pretended_index:
            self._streams.clear()  # The plan has outlived its test, and the fake streams.
        super()._release_plan(address)

    def stream(self):
        return self.gpu.stream

    def machine_code(self, source):
        return _built_for_emulator(source)

    def _shared_zero(self):
        return torch.zeros(1, dtype=torch.int32)

    def _synchronize(self):
        pass

    def is_capturing(self):
        return self.gpu.capturing

    def empty(self, shape, dtype):
        tensor = torch.empty(shape, dtype=DTYPES[dtype], device="cpu")
        tensor.untyped_storage().fill_(0xFF)  # NaN or -1, wherever a kernel forgets to write.
        tensor.untyped_storage().pretended_index = self.index
        return tensor


@functools.cache
def _built_for_emulator(source):
    """The host's compiler builds it, and the emulator takes the library's path for an image."""
    folder = tempfile.mkdtemp(prefix="rowfold-kernel-")
    atexit.register(shutil.rmtree, folder)
    library, emulator = f"{folder}/kernel.so", Path(__file__).parents[1] / "emulator" / "include"
    command = ["c++", "-std=c++20", "-shared", "-fPIC", "-ffp-contract=off", "-w", "-o", library]
    command += [f"-I{emulator}", f"-I{nvrtc.HEADERS}", "-xc++", "-", "-xnone", cuda.LIBRARY]
    subprocess.run(command, input=source, text=True, check=True)
    return library.encode()


def _pretended_index(tensor):
    if rf.get_backend() == "reference":
        return None
    return getattr(tensor.untyped_storage(), "pretended_index", 0)


def _export(arrays, tensor):
    capsule = torch._C._to_dlpack(tensor)
    if (index := _pretended_index(tensor)) is not None:
        # A DLTensor begins with the data pointer, then the device's type and number.
        address = _capsule_pointer(capsule, b"dltensor") + ctypes.sizeof(ctypes.c_void_p)
        (ctypes.c_int32 * 2).from_address(address)[:] = _DLPACK_CUDA, index
    return capsule


@contextlib.contextmanager
def using_gpu(kind):
    with pytest.MonkeyPatch.context() as patch:
        gpu = RealGpu() if kind == "real" else EmulatedGpu(patch)
        try:
            yield gpu
        finally:
            rf.empty_cache()
    if kind != "real":
        cuda._load.__wrapped__()  # Registers the real back end again, if there is one.


def blocks_held():
    """The addresses of what rowfold holds on cuda:0 for plans and workspaces."""
    return set(torch_arrays.arrays_on(0)._blocks)
