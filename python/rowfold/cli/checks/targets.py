"""Where operations are checked: each CPU back end, and each path of each GPU."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

import torch

from rowfold._native import cuda, runtime
from rowfold._native.arrays import FLOATS
from rowfold._native.switches import using_backend
from rowfold._native.torch_arrays import missing_backend
from rowfold.cli.bench.check import MismatchError
from rowfold.cli.bench.device import Device
from rowfold.cli.checks.operation import Operation


@dataclass(frozen=True)
class Target:
    device: str
    kernels: str  # A CPU back end, or a CUDA path.
    dtypes: tuple[str, ...] = FLOATS

    @property
    def takes_repeated_edges(self) -> bool:
        return self.kernels != "cusparse"

    def serves(self, operation: Operation, dtype: str) -> bool:
        is_cpu = self.kernels not in cuda.PATHS
        return dtype in self.dtypes and (is_cpu or self.kernels in operation.cuda_paths)

    def selected(self) -> contextlib.AbstractContextManager[None]:
        return (_on_path if self.kernels in cuda.PATHS else using_backend)(self.kernels)


REFERENCE = Target("cpu", "reference")


def find_targets(device: Device | None) -> list[Target]:
    """Those of `device`; or of the CPU and of every GPU, if this build can use GPUs."""
    if device is not None:
        device.require_backend()
        names = [str(torch.empty(0, device=device.name).device)]
    else:
        usable = torch.cuda.is_available() and not missing_backend("cuda")
        gpus = torch.cuda.device_count() if usable else 0
        names = ["cpu", *(f"cuda:{index}" for index in range(gpus))]
    targets = []
    for name in names:
        if name == "cpu":
            targets += [Target(name, backend) for backend in runtime.available_backends()[1:]]
        else:
            targets += cuda_targets(name, torch.cuda.get_device_capability(name))
    return targets


def cuda_targets(device: str, capability: tuple[int, int]) -> list[Target]:
    halves = ("float16", "bfloat16") if capability >= (8, 0) else ("float16",)
    return [
        Target(device, "rows"),
        Target(device, "cusparse", ("float32", "float64")),
        Target(device, "tiles", halves),
        Target(device, "compiled"),
        *(Target(device, path) for path in cuda.UPDATE_PATHS),
    ]


@contextlib.contextmanager
def _on_path(path: str) -> Iterator[None]:
    """A preference that could not be followed would check another path twice, so it is a fault."""
    with cuda.preferring(path), cuda.counting_paths() as runs:
        yield
    # Min, max and edge_dot have one path, and count none.
    if set(runs) != {path} and (runs or path != "rows"):
        raise MismatchError(f"it must run on the path {path}, but ran on {sorted(runs) or 'none'}")
