"""Whether the methods that a fused layer passes over are still the ones that PyG wrote."""

import os
from operator import attrgetter
from typing import Any

import torch
import torch_geometric

ENTRIES = ("propagate", "edge_updater")
STEPS = ("message", "aggregate", "message_and_aggregate", "update", "edge_update")

_PYG_FOLDER = os.path.dirname(torch_geometric.__file__) + os.sep
_codes_of = attrgetter(*(f"{step}.__code__" for step in STEPS))


def code_of(method: Any) -> Any:
    """A notebook's reload keeps the function and replaces this."""
    return getattr(method, "__code__", None)


def pygs_code(method: Any) -> Any:
    """The code of `method` if PyG wrote it, and otherwise something that equals no code."""
    code = code_of(method)
    return code if code is not None and code.co_filename.startswith(_PYG_FOLDER) else False


def changed_step(cls: Any, codes: tuple[Any, ...]) -> str | None:
    """The first of `STEPS` that no longer has its code."""
    if not torch.compiler.is_compiling():  # The usual answer, in a quicker form.
        try:
            if _codes_of(cls) == codes:
                return None
        except AttributeError:
            pass
    for step, code in zip(STEPS, codes, strict=True):
        if code_of(getattr(cls, step)) is not code:
            return step
    return None


def is_pygs(method: Any, name: str) -> bool:
    """Whether `method` is PyG's plain entry of that name, or one that PyG generated."""
    is_plain = getattr(method, "__module__", None) == torch_geometric.nn.MessagePassing.__module__
    return (is_plain or is_generated(method, name)) and not hasattr(method, "__wrapped__")


def is_generated(method: Any, name: str) -> bool:
    """It then comes from a module of its own, named after the class and the method."""
    return (getattr(method, "__module__", None) or "").endswith(f"_{name}")


def changed_entry(cls: Any) -> str | None:
    """The first of `ENTRIES` that is neither PyG's nor ours."""
    for name in ENTRIES:
        method = getattr(cls, name)
        is_ours = getattr(method, "__module__", None) == "rowfold.nn._fused_layer"
        if not is_pygs(method, name) and (not is_ours or hasattr(method, "__wrapped__")):
            return name
    return None
