"""What was built, and what it can run on here."""

import platform
from typing import Any

import numpy as np
import torch

import rowfold
from rowfold._native import cuda, runtime
from rowfold._native.torch_arrays import missing_backend
from rowfold.cli.bench.machine import processor_name


def describe_build() -> dict[str, Any]:
    obstacle = missing_backend("cuda")
    return {
        "version": rowfold.__version__,
        "system": f"{platform.system()} {platform.machine()}",
        "openmp": runtime.has_openmp(),
        "cuda": None if obstacle else cuda.require()._asdict(),
        "cuda_obstacle": obstacle,
        "libraries": {
            "python": platform.python_version(),
            "numpy": np.__version__,
            "torch": str(torch.__version__),
        },
    }


def describe_devices() -> list[dict[str, Any]]:
    devices: list[dict[str, Any]] = [
        {
            "device": "cpu",
            "name": processor_name(),
            "instruction_set": rowfold.get_backend(),
            "threads": torch.get_num_threads(),
        }
    ]
    for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0):
        card = torch.cuda.get_device_properties(index)
        devices.append(
            {
                "device": f"cuda:{index}",
                "name": card.name,
                "instruction_set": f"sm_{card.major}{card.minor}",
                "memory_bytes": card.total_memory,
            }
        )
    return devices
