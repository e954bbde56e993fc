"""What torch 2.3, to which DGL ties its users, spells differently or lacks."""

import sys
from typing import Any

import torch

# Older releases get plain autograd Functions: eager mode works, and compiling is not supported.
HAS_OPERATORS = hasattr(torch.Tag, "cudagraph_unsafe")
CAN_SWAP_TENSORS = hasattr(torch.Tensor, "_use_count")
HAS_SCOPES = HAS_OPERATORS and hasattr(torch._C._autograd, "_top_saved_tensors_default_hooks")
# Keys of the dispatcher that come before autograd's, and for which torch has no kernel.
DROPOUT_KEY, DENSE_KEY = "TESTING_ONLY_GenericMode", "DeferredInit"
SCOPE_KEYS: dict[str, Any] = {
    name: torch._C._parse_dispatch_key(name) for name in (DROPOUT_KEY, DENSE_KEY) if HAS_SCOPES
}


def key_bits(*keys: torch._C.DispatchKey) -> int:
    """A set of dispatch keys as a mask; 0 where torch does not show the bits."""
    return sum(torch._C.DispatchKeySet(key).raw_repr() for key in keys) if HAS_OPERATORS else 0


def is_autocast_enabled(device: str) -> bool:
    if HAS_OPERATORS:
        return torch.is_autocast_enabled(device)
    return torch.is_autocast_cpu_enabled() if device == "cpu" else torch.is_autocast_enabled()


def autocast_dtype(device: str) -> torch.dtype | None:
    """The type to which autocast lowers products; None if it is off."""
    if not is_autocast_enabled(device):
        return None
    if HAS_OPERATORS:
        return torch.get_autocast_dtype(device)
    return torch.get_autocast_cpu_dtype() if device == "cpu" else torch.get_autocast_gpu_dtype()


def is_in_compiled_autograd() -> bool:
    engine = sys.modules.get("torch._dynamo.compiled_autograd")
    return bool(getattr(engine, "in_compiled_autograd_region", False))
