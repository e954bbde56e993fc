"""What keeps a layer off the fast path, and the record of which path it took."""

import contextlib
import warnings
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from rowfold._native.torch_arrays import missing_backend
from rowfold._torch.library import in_forward_mode

_GLOBAL_HOOKS = [
    getattr(torch.nn.modules.module, f"_global_{kind}_hooks")
    for kind in ("forward_pre", "forward", "backward_pre", "backward")
]
_noted: list[dict[int, Any]] = []
_warned: set[str] = set()


def is_hooked(module: torch.nn.Module) -> bool:
    return bool(
        module._forward_pre_hooks
        or module._forward_hooks
        or module._backward_pre_hooks
        or module._backward_hooks
    )


def is_exactly(module: torch.nn.Module, cls: type) -> bool:
    """Whether `module` is just a `cls`: not lazy, wrapped, pruned or watched by a hook."""
    if type(module) is not cls or is_hooked(module) or "forward" in module.__dict__:
        return False
    return torch.compiler.is_compiling() or not any(_GLOBAL_HOOKS)


def kernel_obstacle(x: Tensor, library: str = "PyG") -> str | None:
    """Why no kernel can run on `x` at this moment, whatever the layer."""
    if not x.is_cpu and (reason := missing_backend(x.device.type)):
        if not torch.compiler.is_compiling():
            warn_once(f"rowfold's layers are running {library}'s own code: {reason}")
        return reason
    if not x.dtype.is_floating_point:
        return f"the features are {x.dtype}"
    if torch.compiler.is_compiling():
        return "the model is being exported to ONNX" if torch.onnx.is_in_onnx_export() else None
    if in_forward_mode() or torch._C._are_functorch_transforms_active():
        return "a torch.func transform or forward-mode differentiation is active"
    return "the model is being traced" if torch._C._is_tracing() else None


def note_path(layer: torch.nn.Module, reason: str | None) -> None:
    """Sets the layer's `fallback_reason`, which compiled code cannot do."""
    if not torch.compiler.is_compiling():
        layer.__dict__["fallback_reason"] = reason
        for layers in _noted:
            layers[id(layer)] = type(layer).__name__, reason


@contextlib.contextmanager
def noting_layers() -> Iterator[dict[int, Any]]:
    """For the id of each layer that runs meanwhile: its class's name and `fallback_reason`."""
    layers: dict[int, Any] = {}
    _noted.append(layers)
    try:
        yield layers
    finally:
        _noted.pop()


def warn_once(message: str) -> None:
    """Python's own record of past warnings is lost whenever a library changes the filters."""
    if message not in _warned:
        _warned.add(message)
        warnings.warn(message, stacklevel=2)
