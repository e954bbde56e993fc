"""Finding the parts of a model that work across nodes, and so would see only one rank's.

The search is made in every call, so that it follows a model that is changed. PyG's classes are
known by their names: this package has to work where PyG does not.
"""

import inspect
import itertools
import sys
import weakref
from collections.abc import Iterator
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, TypeVar

import torch
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.conv import _ConvNd
from torch.nn.modules.instancenorm import _InstanceNorm

Model = TypeVar("Model", bound=nn.Module)

_EXEMPT = "_exempt_from_partition_checks"
_PYG = "torch_geometric."
# Any other module of PyG's is taken to work across nodes. Their children are judged in turn.
_PER_NODE = frozenset(
    (
        *("MessagePassing", "HeteroConv", "AntiSymmetricConv", "DeepGCNLayer", "GroupAddRev"),
        *("BasicGNN", "PMLP", "RECT_L", "GAE", "MaskLabel", "TrimToLayer"),
        *("Linear", "HeteroLinear", "HeteroDictLinear", "MLP", "BatchNorm", "MessageNorm"),
        *("JumpingKnowledge", "HeteroJumpingKnowledge", "PositionalEncoding", "TemporalEncoding"),
        *("Sequential", "ModuleDict", "ParameterDict"),
    )
)
# These search among the nodes, or take a mean over them.
_SPANNING_LAYERS = frozenset(("DynamicEdgeConv", "GravNetConv", "HANConv"))
_POOLS = (f"{_PYG}nn.pool", f"{_PYG}nn.glob", f"{_PYG}utils._to_dense_batch")
_POOL_NAMES = frozenset(f"global_{kind}_pool" for kind in ("add", "mean", "max", "sort"))
_MOST_ITEMS = 64  # A longer list holds data, and is searched in every call.
_LIBRARIES = frozenset(("torch", "torch_geometric", "rowfold", "numpy", *sys.stdlib_module_names))

_models: "weakref.WeakValueDictionary[int, nn.Module]" = weakref.WeakValueDictionary()


def exempt(module: Model) -> Model:
    """Vouch that `module` is right on a partitioned graph, and return it.

    It is for a module that could work across nodes but does not, such as an LSTM over each node's
    own history, or one that is given the rows of `graph.gather`. Its children are exempt too,
    except for batch norms.
    """
    module.__dict__[_EXEMPT] = True
    return module


def remember_model(model: nn.Module) -> None:
    """Have the layers of `model` check it, also when they are called from outside it."""
    _models[id(model)] = model


@torch.compiler.disable  # type: ignore[untyped-decorator]
def check_models_around(layer: nn.Module) -> None:
    """Raise unless all the models that hold or are calling `layer` are right on a partition."""
    models = [model for model in list(_models.values()) if _holds(model, layer)]
    callers = [(caller, method) for caller, method in _callers() if caller is not layer]
    models += (caller for caller, _ in callers)
    if not models:
        raise ValueError(
            f"{type(layer).__name__} cannot take a partitioned graph until its model has been "
            "checked for modules that work across nodes. Call rowfold.accelerate(model) first"
        )
    seen: set[int] = set()
    for model in (*models, layer):
        _check(model, False, False, seen)
    for caller, method in callers:  # Such as an encode() that is called in place of forward().
        if method != "forward" and _EXEMPT not in caller.__dict__:
            _refuse_if(_pool_among([getattr(type(caller), method, None)], type(caller)))


def check_model(model: nn.Module) -> None:
    """The same for one model, whose plain batch norms are about to be synchronised."""
    _check(model, False, True, set())


def _holds(model: nn.Module, layer: nn.Module) -> bool:
    return any(module is layer for module in model.modules())


def _callers() -> list[tuple[nn.Module, str]]:
    """The modules and their methods that are running in this thread, the outermost first."""
    callers, frame = [], inspect.currentframe()
    while frame is not None:
        if "self" in frame.f_code.co_varnames + frame.f_code.co_cellvars:
            caller = frame.f_locals.get("self")
            if isinstance(caller, nn.Module):
                callers.append((caller, frame.f_code.co_name))
        frame = frame.f_back
    return callers[::-1]


def _check(module: nn.Module, is_exempt: bool, synchronizing: bool, seen: set[int]) -> None:
    if id(module) in seen:
        return
    seen.add(id(module))
    names = {cls.__name__ for cls in type(module).__mro__ if cls.__module__.startswith(_PYG)}
    is_exempt = is_exempt or _EXEMPT in module.__dict__
    if isinstance(module, torch.jit.ScriptModule) and "Norm" in module.original_name:
        is_local = module.original_name in ("LayerNorm", "RMSNorm") or not module.training
        _refuse_if(None if is_local or is_exempt else f"scripted {module.original_name}")
    elif isinstance(module, _BatchNorm):
        _check_batch_norm(module, synchronizing)
    elif not is_exempt:
        _refuse_if(type(module).__name__ if _spans_nodes(module, names) else _pool_in(module))
    for name, child in module.named_children():
        # These run over the edges of one target, or over the layers of one node.
        is_local = name == "aggr_module" and "MessagePassing" in names
        _check(child, is_exempt or is_local or "JumpingKnowledge" in names, synchronizing, seen)


def _check_batch_norm(norm: _BatchNorm, synchronizing: bool) -> None:
    if isinstance(norm, nn.SyncBatchNorm) or getattr(norm, "spans_ranks", False):
        return
    is_plain = type(norm) is nn.BatchNorm1d
    if synchronizing and is_plain:
        return
    if synchronizing or norm.training or norm.running_mean is None:
        remedy = "Call rowfold.distributed.synchronize_norms(model) first"
        raise _refusal(type(norm).__name__, remedy if is_plain else "Use torch's BatchNorm1d")


def _refuse_if(name: str | None) -> None:
    if name:
        raise _refusal(
            name,
            "Use a module that takes each node alone, or a batch norm. If this one is right as it "
            "is used, pass its module to rowfold.distributed.exempt",
        )


def _refusal(name: str, remedy: str) -> ValueError:
    return ValueError(
        f"on a partitioned graph, the model's {name} would see only one rank's nodes. {remedy}"
    )


def _spans_nodes(module: Any, pyg_names: set[str]) -> bool:
    if pyg_names & {"LayerNorm", "HeteroLayerNorm"}:
        return bool(getattr(module, "mode", "node") == "graph")
    if pyg_names:
        return bool(pyg_names & _SPANNING_LAYERS or not pyg_names & _PER_NODE)
    if isinstance(module, (nn.Softmax, nn.LogSoftmax, nn.Softmin)):
        return module.dim in (0, -2)
    if isinstance(module, _ConvNd):
        return max(module.kernel_size) > 1
    is_pool = any(cls.__module__ == nn.AvgPool1d.__module__ for cls in type(module).__mro__)
    return is_pool or isinstance(module, (nn.MultiheadAttention, nn.RNNBase, _InstanceNorm))


def _pool_in(module: nn.Module) -> str | None:
    """The name of a pooling function that `module` holds, or that its own `forward` mentions."""
    forwards = [vars(cls).get("forward") for cls in type(module).__mro__]
    return _pool_among([*vars(module).values(), *forwards], type(module))


def _pool_among(pending: list[Any], owner: type) -> str | None:
    """Follows functions, and the lists and dictionaries that hold them, as hooks are held."""
    seen = set()
    while pending:
        found = pending.pop()
        if isinstance(found, (list, tuple, dict)):
            items = found.values() if isinstance(found, dict) else found
            pending += filter(callable, itertools.islice(items, _MOST_ITEMS))
            continue
        function = found.func if isinstance(found, partial) else found
        function = function.__func__ if isinstance(function, MethodType) else function
        if not isinstance(function, FunctionType) or function in seen:
            continue
        seen.add(function)
        function = inspect.unwrap(function)
        origin, name = function.__module__ or "", function.__name__
        if origin.startswith(_POOLS) or (origin == "rowfold.nn" and name in _POOL_NAMES):
            return str(name)
        if origin.partition(".")[0] in _LIBRARIES or not hasattr(function, "__code__"):
            continue
        names = list(_names_in(function.__code__))
        if pool := next((name for name in names if name in _POOL_NAMES), None):
            return pool
        used = [function.__globals__.get(name) for name in names]
        used += inspect.getclosurevars(function).nonlocals.values() if function.__closure__ else ()
        used += [vars(m).get(name) for m in used if isinstance(m, ModuleType) for name in names]
        pending += [*used, function.__defaults__, function.__kwdefaults__]
        pending += (getattr(owner, name, None) for name in names)
    return None


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
