"""Seeded inputs that are the same on every device."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from rowfold.graph import Graph

NODES = 1100
# A heavy and a medium row, by the CPU's thresholds and by the GPU's.
_HUB_DEGREES = (1050, 520)
_LIGHT_EDGES = 1000
_ISOLATED = 10


@functools.cache
def edge_index(repeats: bool) -> Tensor:
    """Shuffled edges with empty, light, medium and heavy rows in both directions, and loops."""
    rng = np.random.default_rng(0)
    used = NODES - _ISOLATED
    parts = [rng.integers(used, size=(2, _LIGHT_EDGES)), np.tile(np.arange(20, 30), (2, 1))]
    for hub, degree in enumerate(_HUB_DEGREES):
        star = np.stack([rng.permutation(used)[:degree], np.full(degree, hub)])
        parts += [star, (star[::-1] + 7) % used]
    edges = np.unique(np.concatenate(parts, axis=1), axis=1)
    if repeats:
        edges = np.concatenate([edges, edges[:, ::50]], axis=1)
    return torch.from_numpy(rng.permutation(edges, axis=1)).contiguous()


def csr_of(graph: Graph) -> tuple[Tensor, Tensor]:
    """Where each target's edges start, and their sources."""
    sources, targets = graph.edge_index
    targets, order = targets.sort(stable=True)
    starts = torch.searchsorted(targets, torch.arange(graph.num_dst + 1, device=targets.device))
    return starts, sources[order]


def values(shape: Sequence[int], dtype: torch.dtype, device: Any, seed: int) -> Tensor:
    """Multiples of 1/32 from -2 to 2.

    Every dtype holds them, and float32 their short sums and products. So ties, and the side of a
    ReLU's kink, do not depend on rounding.
    """
    generator = torch.Generator().manual_seed(seed)
    whole = torch.empty(shape, device="cpu").random_(-64, 65, generator=generator)
    return (whole / 32).to(device, dtype)


class FixedDropout(TorchFunctionMode):
    """Gives attention one dropout seed, which the CPU's and a GPU's generators would not."""

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if function is torch.randint and "generator" not in kwargs:
            return torch.full(args[-1], 0x123456789ABCDEF, **kwargs)
        return function(*args, **kwargs)
