"""A `MessagePassing` layer that is not one of ours: a user's, a subclass, or another of PyG's.

Its `forward` runs as it was written, and its messages go through the compiler. If it derives from a
layer that we have, ours is put in as that parent.
"""

import functools
import re
from typing import Any

import torch
from torch_geometric.nn import MessagePassing

from rowfold._torch import scope
from rowfold._torch.classes import Unannounced
from rowfold._torch.obstacles import note_path
from rowfold._torch.retry import standing_for
from rowfold.nn import _steps
from rowfold.nn._foreign import call_foreign
from rowfold.nn._fused_layer import FUSED, FusedLayer, parameters_of

_ENTRIES = (*_steps.ENTRIES, "_orig_propagate", "_jinja_propagate")


class ForeignLayer(FusedLayer):
    """The layer as it is, but for the graphs that its `forward` is given."""

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        # The class is made at run time, so a pickle names the one that it is made from.
        return new_layer, (self._stock,), self.__getstate__()


def class_obstacle(cls: Any) -> str | None:
    """Why layers of this class can never reach the kernels."""
    changed = None if issubclass(cls, FusedLayer) else _steps.changed_entry(cls)
    return f"{changed}() is overridden" if changed else None


def _fused_parent(cls: Any) -> Any:
    return next((FUSED[base] for base in cls.__mro__ if base in FUSED), None)


def accelerated_class(cls: Any) -> Any:
    """The class that `accelerate` gives to layers of `cls`. It has the same name."""
    if cls in FUSED:
        return FUSED[cls]
    if getattr(cls.forward, "is_fused", False):
        return cls
    return _derived_class(cls, class_obstacle(cls))


@functools.cache
def _derived_class(cls: Any, obstacle: str | None) -> Any:
    body = {"__doc__": cls.__doc__, "__module__": __name__, "_stock": cls}
    annotations = getattr(cls.forward, "__annotations__", {}).values()
    body["_knows_our_graphs"] = any(_names_our_graph(annotation) for annotation in annotations)
    parent = None
    bases: tuple[type, ...]
    if obstacle or _steps.changed_entry(cls):
        bases, body["fallback_reason"] = (ForeignLayer, cls), obstacle
    else:
        parent = None if issubclass(cls, FusedLayer) else _fused_parent(cls)
        bases = (ForeignLayer, cls, *filter(None, [parent]))
        body |= {name: vars(FusedLayer)[name] for name in _ENTRIES}
    if body["_knows_our_graphs"] and not parent and not issubclass(cls, FusedLayer):
        bases += _guard_of_pygs_forward(cls)
    parameters = parameters_of(cls.forward)
    # Otherwise an int32 edge_index is widened later, once it has served to find the plan.
    widens = "propagate" not in body

    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():
            return call(self, *args, **kwargs)
        if self.__dict__.get("fallback_reason"):
            note_path(self, obstacle)
        return scope.run(self, call, args, kwargs)

    def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        inner = super(ForeignLayer, self).forward
        if self._knows_our_graphs or (parent and cls.forward is parent._original.forward):
            return inner(*args, **kwargs)
        return call_foreign(self, inner, parameters, (args, kwargs), widens)

    standing_for(cls.forward, call)
    return type(cls)(
        cls.__name__, (Unannounced, *bases), body | {"forward": standing_for(cls.forward, forward)}
    )


def _guard_of_pygs_forward(cls: Any) -> tuple[type, ...]:
    """A base in front of PyG's layer, since `super().forward` does not share the annotation."""
    pygs = next(base for base in cls.__mro__ if base.__module__.startswith("torch_geometric."))
    parameters = parameters_of(pygs.forward)

    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        return call_foreign(self, functools.partial(pygs.forward, self), parameters, (args, kwargs))

    body = {"forward": forward, "__module__": __name__}
    return () if pygs is MessagePassing else (type(pygs)(pygs.__name__, (pygs,), body),)


def _names_our_graph(annotation: Any) -> bool:
    """An annotation may be a class, a union, or the text of either."""
    return bool(re.search(r"\b(Partitioned)?Graph\b", str(annotation)))


def new_layer(cls: Any) -> torch.nn.Module:
    layer: torch.nn.Module = object.__new__(accelerated_class(cls))
    return layer
