"""What a reader needs in order to compare two runs."""

import contextlib
import platform
import sys
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import psutil
import torch

import rowfold
from rowfold.cli.bench.device import Device

_LIBRARIES = ("rowfold", "torch", "torch_geometric", "scipy", "numpy")


def describe_machine(device: Device) -> dict[str, object]:
    versions = {}
    for name in _LIBRARIES:
        with contextlib.suppress(PackageNotFoundError):  # DGL's environment has no PyG.
            versions[name] = version(name)
    if fbgemm := sys.modules.get("fbgemm_gpu"):  # Its builds are distributed under several names.
        versions["fbgemm_gpu"] = fbgemm.__version__
    return {
        "processor": processor_name(),
        "processor_model": _processor_model(),
        "cpus": psutil.cpu_count(),
        "largest_cache_bytes": _largest_cache_bytes(),
        "memory_bytes": psutil.virtual_memory().total,
        "system": f"{platform.system()} {platform.machine()}",
        "device": device.name,
        "gpu": None if device.is_cpu else torch.cuda.get_device_name(device.name),
        "backend": rowfold.get_backend(),
        "threads": torch.get_num_threads(),
        "mkl": torch.backends.mkl.is_available(),
        "versions": versions | {"python": platform.python_version()},
    }


def processor_name() -> str:
    return _cpuinfo("model name") or platform.processor() or platform.machine()


def _processor_model() -> str | None:
    """A virtual machine may give several generations of processor the same name."""
    family, model = _cpuinfo("cpu family"), _cpuinfo("model")
    return f"family {family}, model {model}" if family and model else None


def _cpuinfo(key: str) -> str | None:
    with contextlib.suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            name, _, value = line.partition(":")
            if name.strip() == key:
                return value.strip()
    return None


def _largest_cache_bytes() -> int | None:
    """Only Linux says, in kibibytes."""
    sizes = Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")
    return max((1024 * int(size.read_text().rstrip("K\n")) for size in sizes), default=None)
