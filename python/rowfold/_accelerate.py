"""Changing an existing model in place, changing it back, and saying what ran where."""

import warnings
from importlib import import_module
from typing import Any, NamedTuple, Protocol, TypeVar, cast

from rowfold._system.extras import require

require("torch", "rowfold.accelerate", only=("torch",))

import torch  # noqa: E402

from rowfold import pickled  # noqa: E402, F401
from rowfold._models import accelerate as models  # noqa: E402
from rowfold._models.classes import TABLES  # noqa: E402

Model = TypeVar("Model", bound=torch.nn.Module)

# Each library's side, and the packages of its classes. A side is loaded only for a model that holds
# one, since it may need what is not installed.
_LIBRARIES = {
    "rowfold.nn._accelerate": ("torch_geometric.", "rowfold.nn"),
    "rowfold.dgl._accelerate": ("dgl.", "rowfold.dgl"),
}
_DENSE = (torch.nn.Linear, torch.nn.Dropout)


class _Library(Protocol):
    def is_layer(self, module: torch.nn.Module) -> bool: ...

    def accelerate(self, model: torch.nn.Module) -> None: ...

    def restore(self, module: torch.nn.Module) -> None:
        """It is given every module of a model."""

    def describe(self, layer: torch.nn.Module) -> list[str]:
        """What the compiler made of the layer's last messages."""

    def why_stock(self, layer: torch.nn.Module) -> str | None:
        """Why the layer's class is not rowfold's; None if it is."""


class LayerReport(NamedTuple):
    name: str  # As in `named_modules()`.
    layer: str
    path: str  # "fast", "stock", or "not run" before the first eager call.
    reason: str | None  # Why it is "stock".


LayerReport.__module__ = "rowfold"  # For pickles.


def accelerate(model: Model) -> Model:
    """Put `model` on rowfold's kernels, in place, and return `model`.

    That covers its PyG and DGL layers, its embedding tables and, on the CPU, its dropout, dense
    products and gathers of rows. Only classes change: parameters, optimizers, hooks and
    checkpoints stay valid.
    """
    change(model)
    layers = _layers(model)
    is_dense = any(isinstance(module, _DENSE) for module in [*model.modules()][1:])
    has_table = any(isinstance(module, TABLES) for module in model.modules())
    if all(reason for _, _, reason in layers) and (layers or not (is_dense or has_table)):
        reasons = sorted({f"{type(layer).__name__}: {reason}" for _, layer, reason in layers})
        why = "; ".join(reasons) or (
            "it has no message-passing layer of PyG or DGL. For torch.sparse.mm(adj, x), use "
            "rowfold.sparse(adj)"
        )
        warnings.warn(
            f"rowfold.accelerate found nothing to change in {type(model).__name__} ({why})",
            stacklevel=2,
        )
    return model


def change(model: torch.nn.Module) -> None:
    libraries = _libraries(model)
    for library in libraries:
        library.accelerate(model)
    models.accelerate(model, lambda module: any(each.is_layer(module) for each in libraries))


def restore(model: Model) -> Model:
    """Undo `accelerate`, in place, and return `model`. Rowfold's layers become PyG's and DGL's."""
    libraries = _libraries(model)
    for module in model.modules():
        models.restore(module)
        for library in libraries:
            library.restore(module)
    return model


def report(model: torch.nn.Module, details: bool = False) -> list[LayerReport]:
    """Print, and return, the path that each message-passing layer took in its last eager call.

    With `details`, it also prints which steps of a compiled message run at the nodes, and which
    are fused over the edges. Last, it prints how each embedding table was updated.
    """
    rows = [
        LayerReport(name, type(layer).__name__, *_path(layer, reason))
        for name, layer, reason in _layers(model)
    ]
    cells = [(row.name or "(the model)", row.layer) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    describers = _libraries(model) if details else []
    for (name, layer), row in zip(cells, rows, strict=True):
        outcome = row.path if row.reason is None else f"{row.path}: {row.reason}"
        print(f"{name:{widths[0]}}  {layer:{widths[1]}}  {outcome}")
        for library in describers if row.path == "fast" else ():
            for line in library.describe(model.get_submodule(row.name)):
                print(f"    {line}")
    tables = {name: table for name, table in model.named_modules() if isinstance(table, TABLES)}
    if rows or not tables:
        fast = sum(row.path == "fast" for row in rows)
        print(f"{fast} of {len(rows)} message-passing layers ran on the fast path")
    for name, table in tables.items():
        from rowfold._tables import steps  # Loading it has optimizers look for tables.

        print(f"{name or '(the model)'}: {steps.describe(table)}")
    return rows


def _libraries(model: torch.nn.Module) -> list[_Library]:
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, got {type(model).__name__}")
    origins = {cls.__module__ for module in model.modules() for cls in type(module).__mro__}
    return [
        cast(_Library, import_module(side))
        for side, packages in _LIBRARIES.items()
        if any(origin.startswith(packages) for origin in origins)
    ]


def _layers(model: torch.nn.Module) -> list[tuple[str, Any, str | None]]:
    """Each message-passing layer, between its name and the reason why its class is stock."""
    libraries = _libraries(model)
    return [
        (name, module, library.why_stock(module))
        for name, module in model.named_modules()
        for library in libraries
        if library.is_layer(module)
    ]


def _path(layer: Any, why_stock: str | None) -> tuple[str, str | None]:
    if why_stock:
        return "stock", why_stock
    if "fallback_reason" not in vars(layer):
        return "not run", None
    return "stock" if layer.fallback_reason else "fast", layer.fallback_reason
