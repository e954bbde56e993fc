"""All that a benchmark needs to know about where it runs."""

import contextlib
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil

import rowfold

# The rest is for other programs, and for the error of an estimate.
_USABLE_SHARE = 0.75
_PAGE_BYTES = 4096
_CONTAINER_FILES = (
    ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory.current"),
    ("/sys/fs/cgroup/memory/memory.limit_in_bytes", "/sys/fs/cgroup/memory/memory.usage_in_bytes"),
)


@dataclass(frozen=True)
class Device:
    """A device, under torch's name."""

    name: str

    def __post_init__(self) -> None:
        if not re.fullmatch(r"cpu|cuda(:\d+)?", self.name):
            raise ValueError(f"device must be cpu, cuda or cuda:N, got {self.name!r}")

    def require_backend(self) -> None:
        """Raise ValueError unless torch has this device and rowfold's kernels run on it."""
        import torch

        try:
            loop = torch.zeros(2, 1, dtype=torch.int64, device=self.name)
            rowfold.aggregate(rowfold.Graph(loop, 1), torch.ones(1, 1, device=self.name))
        except (AssertionError, RuntimeError, TypeError, ValueError) as error:
            raise ValueError(f"device {self.name!r} is not available: {error}") from None

    @property
    def is_cpu(self) -> bool:
        return self.name == "cpu"

    @property
    def counts_bytes(self) -> bool:
        """Whether a peak is exact in any process. An allocator's is; resident memory's is not."""
        return not self.is_cpu

    def synchronize(self) -> None:
        """Wait for the work that has been queued."""
        if not self.is_cpu:
            import torch

            torch.cuda.synchronize(self.name)

    def usable_bytes(self) -> int:
        """How much more memory a benchmark may take without endangering the machine."""
        if not self.is_cpu:
            import torch

            torch.cuda.empty_cache()
            return int(_USABLE_SHARE * torch.cuda.mem_get_info(self.name)[0])
        available = psutil.virtual_memory().available
        for limit, used in _CONTAINER_FILES:
            with contextlib.suppress(OSError, ValueError):  # Absent, or "max" for no limit.
                left = int(Path(limit).read_text()) - int(Path(used).read_text())
                available = min(available, left)
        return int(_USABLE_SHARE * max(available, 0))

    def warm_memory(self, count: float) -> None:
        """Touch this many bytes and free them, so that their next user finds them backed.

        A virtual machine may hand idle memory back to its host, and faulting it in again has taken
        five times as long as an ordinary page fault.
        """
        if self.is_cpu and count:
            import torch

            # NumPy asks for huge pages, and torch brings the threads.
            block = np.empty(int(min(count, self.usable_bytes())), np.uint8)
            torch.from_numpy(block)[::_PAGE_BYTES].fill_(1)

    def shortage(self, needed_bytes: float) -> str | None:
        """Why something of this estimated size must not run; None if it may."""
        usable = self.usable_bytes()
        if needed_bytes <= usable:
            return None
        return f"needs about {needed_bytes / 1e9:.1f} GB, and {usable / 1e9:.1f} GB can be spared"
