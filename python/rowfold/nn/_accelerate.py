"""PyG's side of `rowfold.accelerate`."""

from functools import partial
from typing import Any

import torch
from torch_geometric.nn import MessagePassing

from rowfold._models import operators
from rowfold._torch.classes import class_of
from rowfold.distributed.checks import remember_model
from rowfold.nn import _passing, _user_layers, sampling
from rowfold.nn._fused_layer import FusedLayer, change_class, replaces_stock

operators.install()  # An accelerated layer may come from a pickle, with no model around it.


def is_layer(module: torch.nn.Module) -> bool:
    return isinstance(module, MessagePassing)


def accelerate(model: torch.nn.Module) -> None:
    remember_model(model)
    for module in model.modules():
        if is_layer(module):
            fuse(module)
        sampling.fuse_trimming(module)


def fuse(layer: Any) -> None:
    _end_pause(layer)
    # A layer that was accelerated before is judged again, since its code may have changed.
    current = class_of(layer)
    cls = _user_layers.accelerated_class(current._stock if replaces_stock(layer) else current)
    if cls is not current:
        change_class(layer, cls)


def restore(module: Any) -> None:
    if is_layer(module):
        _end_pause(module)
        if replaces_stock(module):
            module._become_stock()
    if isinstance(module, sampling.FusedTrim):
        sampling.restore_trimming(module)


def describe(layer: Any) -> list[str]:
    return _passing.description_of(layer)


def why_stock(layer: Any) -> str | None:
    if isinstance(layer, FusedLayer):
        return type(layer).fallback_reason
    if obstacle := _user_layers.class_obstacle(class_of(layer)):
        return obstacle
    if _is_paused(layer):
        return "torch.jit.script has made it PyG's layer until its next eager call"
    return "rowfold.accelerate has not been applied"


def _prepare_scriptable(layer: FusedLayer) -> FusedLayer:
    """TorchScript compiles the stock layer.

    It puts whatever this returns into the caller's model, and gives no sign when it has finished.
    So the layer is stock until it is next called.
    """
    if replaces_stock(layer):
        layer._become_stock()
        layer.__dict__["_call_impl"] = partial(resume, layer)
    return layer


FusedLayer.__prepare_scriptable__ = _prepare_scriptable


def resume(layer: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
    if not torch.compiler.is_compiling():  # The compiler cannot change a class.
        fuse(layer)
    return type(layer)._call_impl(layer, *args, **kwargs)


def _is_paused(layer: torch.nn.Module) -> bool:
    """Whether `layer` is stock only for TorchScript's sake."""
    return getattr(layer.__dict__.get("_call_impl"), "func", None) is resume


def _end_pause(layer: torch.nn.Module) -> None:
    if _is_paused(layer):
        layer.__dict__.pop("_call_impl", None)
