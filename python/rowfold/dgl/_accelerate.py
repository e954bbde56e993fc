"""DGL's side of `rowfold.accelerate`."""

import sys

import torch

from rowfold._torch.classes import class_of, set_class
from rowfold.dgl._layer import Layer


def is_layer(module: torch.nn.Module) -> bool:
    return isinstance(module, Layer) or any(
        cls.__module__.startswith("dgl.nn.pytorch.conv.")
        and cls.__name__.endswith(("Conv", "Layer"))
        for cls in type(module).__mro__
    )


def accelerate(model: torch.nn.Module) -> None:
    for layer in filter(is_layer, model.modules()):
        if not isinstance(layer, Layer):
            from rowfold.dgl.pickled import ACCELERATED

            if class_of(layer) in ACCELERATED:
                set_class(layer, ACCELERATED[class_of(layer)])


def restore(module: torch.nn.Module) -> None:
    if isinstance(module, Layer) and sys.modules.get("dgl"):
        from rowfold.dgl.pickled import STOCK

        if class_of(module) in STOCK:
            module.__dict__.pop("fallback_reason", None)
            set_class(module, STOCK[class_of(module)])


def describe(layer: torch.nn.Module) -> list[str]:
    return []  # DGL's layers run on the tuned kernels alone.


def why_stock(layer: torch.nn.Module) -> str | None:
    if isinstance(layer, Layer):
        return None
    from rowfold.dgl.pickled import ACCELERATED

    if class_of(layer) in ACCELERATED:
        return "rowfold.accelerate has not been applied"
    for stock in ACCELERATED:
        if isinstance(layer, stock):
            return f"it is a subclass of DGL's layer: derive it from rowfold.dgl.{stock.__name__}"
    return "rowfold.dgl has no such layer"
