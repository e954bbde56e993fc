"""PyG's side of `rowfold.accelerate`."""

from typing import Any

import torch
from torch_geometric.nn import MessagePassing

from rowfold._torch.classes import class_of
from rowfold.distributed.checks import remember_model
from rowfold.nn import _custom, sampling
from rowfold.nn._layer import FusedLayer, change_class, end_pause, is_paused, replaces_stock


def is_layer(module: torch.nn.Module) -> bool:
    return isinstance(module, MessagePassing)


def accelerate(model: torch.nn.Module) -> None:
    remember_model(model)
    for module in model.modules():
        if is_layer(module):
            fuse(module)
        sampling.fuse_trimming(module)


def fuse(layer: Any) -> None:
    end_pause(layer)
    # A layer that was accelerated before is judged again, since its code may have changed.
    current = class_of(layer)
    cls = _custom.accelerated_class(current._stock if replaces_stock(layer) else current)
    if cls is not current:
        change_class(layer, cls)


def restore(module: Any) -> None:
    if is_layer(module):
        end_pause(module)
        if replaces_stock(module):
            module._become_stock()
    if isinstance(module, sampling.FusedTrim):
        sampling.restore_trimming(module)


def why_stock(layer: Any) -> str | None:
    if isinstance(layer, FusedLayer):
        return type(layer).fallback_reason
    if obstacle := _custom.class_obstacle(class_of(layer)):
        return obstacle
    if is_paused(layer):
        return "torch.jit.script has made it PyG's layer until its next eager call"
    return "rowfold.accelerate has not been applied"
