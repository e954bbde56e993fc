"""What to run, checked."""

import math
import os
from dataclasses import dataclass
from pathlib import Path

from rowfold.cli.bench.device import Device
from rowfold.cli.bench.families import FAMILIES
from rowfold.cli.bench.peers import OPTIONAL

# The fewest rounds whose median survives one disturbance.
MIN_ROUNDS = 3
DTYPES = ("float32", "bfloat16", "float16")


@dataclass(frozen=True)
class Settings:
    families: tuple[str, ...] = ()
    widths: tuple[int, ...] = (64, 128, 256)
    device: Device = Device("cpu")  # noqa: RUF009 (it is immutable)
    threads: int | None = None  # None leaves torch's choice.
    repeats: int = 9  # The most rounds.
    budget: float = 1.0  # Seconds of timing for each contender in each case.
    fresh_memory: bool = False
    dtype: str = "float32"
    patience: float = math.inf  # Seconds, beyond which a long peer gets fewer than MIN_ROUNDS.
    without: tuple[str, ...] = ()  # Peers to leave out.
    dgl: Path | None = None  # The environments that hold these peers, if not this one.
    mkl: Path | None = None
    keep_going: bool = False  # Whether a case that fails is reported, and the next one run.

    def __post_init__(self) -> None:
        if self.dtype not in DTYPES:
            raise ValueError(f"dtype must be one of {', '.join(DTYPES)}, got {self.dtype!r}")
        for family in self.families:
            if family not in FAMILIES:
                raise ValueError(f"family must be one of {', '.join(FAMILIES)}, got {family!r}")
            if self.dtype != "float32" and not FAMILIES[family].takes_halves:
                raise ValueError(f"dtype must be float32 for {family}, got {self.dtype}")
        for width in self.widths:
            if not 1 <= width < 2**31:
                raise ValueError(f"width must be at least 1 and below 2^31, got {width}")
        cpus = os.cpu_count() or 1
        if self.threads is not None and not 1 <= self.threads <= cpus:
            raise ValueError(f"threads must be from 1 to {cpus}, the CPUs here, got {self.threads}")
        if self.repeats < MIN_ROUNDS:
            raise ValueError(f"repeats must be at least {MIN_ROUNDS}, got {self.repeats}")
        if not 0 < self.budget < math.inf:
            raise ValueError(f"budget must be a positive number of seconds, got {self.budget}")
        if not self.patience > 0:
            raise ValueError(f"patience must be a positive number of seconds, got {self.patience}")
        for peer in self.without:
            if peer not in OPTIONAL:
                raise ValueError(f"without must be one of {', '.join(OPTIONAL)}, got {peer!r}")
