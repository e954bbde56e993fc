"""Chooses the modules of a model that open a scope."""

from collections.abc import Callable

import torch

from rowfold._models import classes
from rowfold._native.torch_compat import HAS_SCOPES
from rowfold._torch import scope
from rowfold._torch.classes import class_of

# These look at the exact classes of their modules, or have no dense steps.
_LEFT_ALONE = ("rowfold.", "dgl.", "torchrec.", "fbgemm_gpu.", "torch_geometric.nn.aggr.")


def accelerate(model: torch.nn.Module, is_layer: Callable[[torch.nn.Module], bool]) -> None:
    if not HAS_SCOPES:
        return

    def visit(module: torch.nn.Module, is_outermost: bool, is_in_layer: bool) -> None:
        classes.unscope(module)
        gains, _ = classes.forward_for(class_of(module)) or (None, None)
        opens = not (is_layer(module) or is_in_layer) and _opens(module, is_outermost)
        if opens or (gains and gains(module)):
            classes.enscope(module)
        opens = opens or is_layer(module)  # A layer's own class does so.
        if opens:
            module.__dict__[scope.LONGEST_SIDE] = _longest_side(module)
        for child in module.children():
            visit(child, is_outermost and not opens, is_in_layer or is_layer(module))

    visit(model, True, False)


def restore(module: torch.nn.Module) -> None:
    classes.unscope(module)
    module.__dict__.pop(scope.LONGEST_SIDE, None)
    if isinstance(module, classes.TABLES):
        from rowfold._tables import steps

        steps.release(module)


def _opens(module: torch.nn.Module, is_outermost: bool) -> bool:
    """Inner modules do so too, since a loop or a checkpoint may call them directly."""
    cls, has_children = class_of(module), any(True for _ in module.children())
    if cls.__module__.startswith(_LEFT_ALONE) or isinstance(module, torch.jit.ScriptModule):
        return False
    if getattr(cls, "cls_to_become", None) or cls.__module__ == "torch_geometric.nn.dense.linear":
        return False
    if not cls.__module__.startswith("torch."):
        return is_outermost or has_children
    is_plain = cls.__module__.startswith("torch.nn.modules.") and cls.forward is not _NO_FORWARD
    return is_outermost and has_children and (is_plain or isinstance(module, torch.fx.GraphModule))


_NO_FORWARD = torch.nn.Module.forward


def _longest_side(module: torch.nn.Module) -> int:
    sides = [64]  # A usual width, for a module that has no parameters yet.
    for inner in module.modules():
        first = int(isinstance(inner, classes.TABLES))  # A table's rows are no side of a result.
        for parameter in inner.parameters(recurse=False):
            sides += () if torch.nn.parameter.is_lazy(parameter) else parameter.shape[first:]
    return max(sides)
