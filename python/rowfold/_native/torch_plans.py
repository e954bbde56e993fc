"""Plans as operators see them: by a key and a variant."""

import torch
from torch import Tensor

from rowfold._native import keys
from rowfold._native.plans import Plan
from rowfold._native.torch_arrays import TorchArrays, arrays_on
from rowfold._native.torch_operators import fake_key, register


def plan_of(key: Tensor, variant: int) -> tuple[TorchArrays, Plan]:
    """The arrays of the graph's device, and its plan: what every native call begins with."""
    plan = keys.find(key)
    arrays = arrays_on(plan.cuda_index)
    return arrays, keys.variant_of(plan, variant, arrays) if variant else plan


def _run_prefix(key: Tensor, variant: int, num_edges: int, num_src: int, num_dst: int) -> Tensor:
    arrays, whole = plan_of(key, variant)
    plan = whole.prefix(num_edges, num_src, num_dst, arrays.context())
    return torch.from_numpy(keys.register(plan))


prefix = register(
    "prefix(Tensor key, int variant, SymInt num_edges, SymInt num_src, SymInt num_dst) -> Tensor",
    _run_prefix,
    fake_key,
)
