"""What every layer shares: living beside PyG's generated code, and choosing a path."""

import inspect
import sys
from collections.abc import Callable
from functools import partial
from operator import itemgetter
from typing import Any, TypeVar, cast

import torch
from torch import Tensor
from torch_geometric.nn import MessagePassing

from rowfold._torch import scope
from rowfold._torch.classes import class_of, set_class
from rowfold._torch.obstacles import is_hooked, kernel_obstacle, note_path
from rowfold._torch.retry import REFUSALS, retry_as_stock, standing_for
from rowfold.distributed.graph import PartitionedGraph
from rowfold.graph import Graph
from rowfold.nn import _steps
from rowfold.nn._edges import adjacency_obstacle, edge_list, is_block, unwrapped
from rowfold.nn._foreign import (
    OUR_GRAPHS,
    SealedEdges,
    call_foreign,
    first_tensor,
    unsealed,
    widened,
)
from rowfold.nn._partitioned import check_partitioned
from rowfold.nn._passing import Round
from rowfold.nn._propagation import Reduction, reduction_of

Forward = TypeVar("Forward", bound=Callable[..., Any])

# A fused layer calls none of these, so it must not run if a user has hooked or replaced one.
_HOOKS = tuple(
    f"_{step}_forward_{kind}"
    for step in ("propagate", "message", "aggregate", "message_and_aggregate", "edge_update")
    for kind in ("pre_hooks", "hooks")
)
_hooks_of = itemgetter(*_HOOKS)
_METHODS = frozenset((*_steps.STEPS, *_steps.ENTRIES))

FUSED: dict[type, Any] = {}  # Each of our layers, by the class of PyG's that it replaces.


class _DeclinedError(Exception):
    """The call has to take the stock path."""


class FusedLayer(MessagePassing):
    """A base to list before the PyG layer that is being replaced.

    It adds no state, so assigning `__class__` turns either layer into the other. Users' classes
    come before ours in the order of bases, so a layer's own helpers have mangled names.
    """

    fallback_reason: str | None = None
    """Why the last eager call ran PyG's code; None if it ran rowfold's kernels."""

    _stock: Any  # The class that `restore` gives back.
    _original: Any  # PyG's class, whose `forward` ours stands for.
    _original_codes: tuple[Any, ...]  # Those of its steps.
    _original_forward: Any
    _only_reductions: tuple[str, ...] | None = None
    _knows_our_graphs = False  # Whether a user's `forward` asks for them, by an annotation.
    _takes_blocks = True
    _takes_partitions = False  # Whether `forward` fetches the halo of a PartitionedGraph.

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if getattr(vars(cls).get("forward"), "is_fused", False) and not hasattr(cls, "_original"):
            stock: Any = cls.__bases__[-1]
            cls._stock = cls._original = stock
            FUSED[stock] = cls
            cls._original_codes = tuple(_steps.pygs_code(getattr(stock, s)) for s in _steps.STEPS)
            cls._original_forward = _steps.pygs_code(stock.forward)

    def _set_jittable_templates(self, *args: Any, **kwargs: Any) -> None:
        """PyG calls this to generate a class's `propagate`, when a layer is made or unpickled."""
        cls = type(self)
        if replaces_stock(self):  # The stock class's generated code is inherited.
            self.__class__ = self.inspector._cls = cls._stock
            try:
                self._set_jittable_templates(*args, **kwargs)
            finally:
                self.__class__ = cls
            return
        # For a user's subclass. PyG caches source text by class name, and ours is our parent's.
        self.inspector._source_dict[cls._stock.__name__] = inspect.getsource(cls._stock)
        has_own_entry = _steps.changed_entry(cls)
        super()._set_jittable_templates(*args, **kwargs)
        # Explainers switch to this "original". PyG records the parent's generated method there,
        # which ignores their masks.
        if not has_own_entry:
            cls._orig_propagate = MessagePassing.propagate
            cls._orig_edge_updater = MessagePassing.edge_updater

    def propagate(self, *args: Any, **kwargs: Any) -> Any:
        return _enter(self, "propagate", args, kwargs)

    def edge_updater(self, *args: Any, **kwargs: Any) -> Any:
        return _enter(self, "edge_updater", args, kwargs)

    # PyG switches between these two when it explains or decomposes.
    _orig_propagate = _jinja_propagate = propagate

    def _become_stock(self) -> None:
        self.__dict__.pop("fallback_reason", None)
        if (cache := self.__dict__.get("_cached_edge_index")) is not None:
            whole = getattr(cache, "partition", None) is None
            self._cached_edge_index = (cache[0], cache[1]) if whole else None
        change_class(self, self._stock)

    def _require_kernels(self, edge_index: Any, x: Any, reason: str | None = None) -> None:
        """Leave a `fused` forward for the stock path, unless the kernels cover this call.

        `reason` is the layer's own objection.
        """
        if isinstance(edge_index, PartitionedGraph) and not self._takes_partitions:
            reason = "it needs the whole graph"
        elif not self._takes_blocks and is_block(self, x, edge_index):
            reason = "the graph is a block, and the layer needs the targets of every source"
        reason = reason or self._layer_obstacle() or _feature_obstacle(self, x)
        reason = _obstacle(self, edge_index, reason or adjacency_obstacle(self, edge_index))
        note_path(self, reason)
        if reason is not None:
            raise _DeclinedError

    def _fused_reduction(self) -> Reduction:
        return reduction_of(self._modules.get("aggr_module"))

    def _changed_entry(self) -> str | None:
        return _steps.changed_entry(type(self)) or _steps.changed_entry(self._stock)

    def _layer_obstacle(self) -> str | None:
        cls, reduction = type(self), self._fused_reduction()
        only = cls._only_reductions
        if not reduction or (only is not None and reduction not in only):
            return f"the aggregation is {self.aggr}"
        if _steps.code_of(cls._original.forward) is not cls._original_forward:
            return "forward() is overridden"
        changed = _steps.changed_step(cls, cls._original_codes) or self._changed_entry()
        return f"{changed}() is overridden" if changed else None


def fused(method: Forward) -> Forward:
    """For a `forward` of ours: PyG's runs in its place wherever it declines, or is stricter."""
    parameters = parameters_of(method)

    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():
            return choose(self, *args, **kwargs)
        return scope.run(self, choose, args, kwargs)

    def choose(self: Any, *args: Any, **kwargs: Any) -> Any:
        scope.settle()
        if SealedEdges in map(type, args) or (kwargs and SealedEdges in map(type, kwargs.values())):
            args, kwargs = tuple(map(unsealed, args)), {k: unsealed(v) for k, v in kwargs.items()}
        try:
            return method(self, *args, **kwargs)
        except _DeclinedError:
            pass
        except REFUSALS as error:
            if any(isinstance(value, PartitionedGraph) for value in (*args, *kwargs.values())):
                raise
            stock = partial(_stock_forward, self, parameters, args, kwargs)
            return retry_as_stock(self, error, stock, first_tensor((args, kwargs)))
        if torch.compiler.is_compiling():
            return _stock_forward(self, parameters, args, kwargs)
        # PyG's forward may yet reach the compiler, which then says how it went.
        reason = self.__dict__.pop("fallback_reason", None)
        try:
            return _stock_forward(self, parameters, args, kwargs)
        finally:
            self.__dict__.setdefault("fallback_reason", reason)

    standing_for(method, choose)
    wrapper = standing_for(method, forward)
    wrapper.is_fused = True
    return cast(Forward, wrapper)


def _stock_forward(layer: Any, parameters: tuple[str, ...], args: Any, kwargs: Any) -> Any:
    return call_foreign(layer, super(FusedLayer, layer).forward, parameters, (args, kwargs))


def _enter(layer: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
    """`propagate` or `edge_updater`: through the compiler, unless something is in its way."""
    scope.settle()
    cls = layer._stock
    if issubclass(cls, FusedLayer) and not _steps.is_pygs(getattr(cls, name), name):
        cls = cls._original  # A user's subclass of ours has passed the call up.
    original = pygs_propagate(cls, layer) if name == "propagate" else cls.edge_updater
    given = dict(zip(("edge_index", "size"), args, strict=False)) | kwargs
    if len(args) > 2 or "edge_index" not in given or not _steps.is_pygs(original, name):
        note_path(layer, f"{name}() is overridden")
        return original(layer, *args, **kwargs)
    edge_index, size = given.pop("edge_index"), given.pop("size", None)
    if isinstance(edge_index, OUR_GRAPHS) and (not layer._knows_our_graphs or _is_from_pyg()):
        raise TypeError(
            f"{type(layer).__name__} was handed a rowfold {type(edge_index).__name__} that its "
            "code may not know. Pass it as an argument of forward(), which then gets a tensor"
        )
    edge_index = unsealed(edge_index)
    if isinstance(edge_index, Graph):
        size = edge_index.num_src, edge_index.num_dst
    call = Round(layer, name, edge_index, given, _steps.is_generated(original, name))

    def stock() -> Any:
        listed = widened(edge_list(unwrapped(edge_index), call.like))
        return original(layer, listed, size=size, **given)

    changed = layer._changed_entry()
    reason = f"{changed}() is overridden" if changed else adjacency_obstacle(layer, edge_index)
    if reason := _obstacle(layer, edge_index, reason or call.obstacle()):
        note_path(layer, reason)
        return stock()
    return call.run(size, stock)


def _is_from_pyg() -> bool:
    """Whether PyG's code has called the entry, as after `GCNConv.forward(self, x, graph)`."""
    if torch.compiler.is_compiling():
        return False
    return str(sys._getframe(3).f_globals.get("__name__")).startswith("torch_geometric.")


def _obstacle(layer: Any, edge_index: Any, reason: str | None) -> str | None:
    """`reason`, or any other that all layers share. A partitioned graph has no stock path."""
    reason = reason or _instance_obstacle(layer)
    if isinstance(edge_index, PartitionedGraph):
        check_partitioned(layer, reason)
    return reason


def parameters_of(forward: Callable[..., Any]) -> tuple[str, ...]:
    return tuple(inspect.signature(forward).parameters)[1:]


def _instance_obstacle(layer: Any) -> str | None:
    state = layer.__dict__  # This runs in every call, and Module.__getattr__ is slow.
    if state["_explain"]:
        return "an explainer is active"
    if state["_decomposed_layers"] != 1:
        return "decomposed_layers is set"
    if is_hooked(layer._modules["aggr_module"]):
        return "a hook is registered on the aggregation"
    # The usual answer, in a quicker form that the compiler cannot trace.
    is_eager = not torch.compiler.is_compiling()
    if is_eager and not any(_hooks_of(state)) and state.keys().isdisjoint(_METHODS):
        return None
    for hooks in _HOOKS:
        if state[hooks]:
            return "a message-passing hook is registered"
    for step in (*_steps.STEPS, "edge_updater"):
        if step in state:
            return f"{step}() is overridden"
    return "propagate() is overridden" if has_replaced_propagate(layer) else None


def replaces_stock(layer: torch.nn.Module) -> bool:
    """Whether `layer` is one of rowfold's own, and not of a user's subclass of one."""
    return isinstance(layer, FusedLayer) and "_stock" in vars(class_of(layer))


def change_class(layer: Any, cls: Any) -> None:
    rebinds = "propagate" in layer.__dict__ and not has_replaced_propagate(layer)
    set_class(layer, cls)
    if rebinds:
        layer.propagate = pygs_propagate(cls, layer).__get__(layer)


def pygs_propagate(cls: Any, layer: Any) -> Any:
    """The function that PyG would choose: its generated one can neither explain nor decompose."""
    plain = layer._explain or layer._decomposed_layers != 1
    return cls._orig_propagate if plain else cls.propagate


def has_replaced_propagate(layer: Any) -> bool:
    if "propagate" not in layer.__dict__:
        return False
    # PyG itself leaves one there when it explains or decomposes, and afterwards.
    method, cls = getattr(layer.propagate, "__func__", None), type(layer)
    return method is not cls._orig_propagate and method is not cls.propagate


def pair_obstacle(layer: Any, x: object) -> str | None:
    """For the layers that hand PyG's `propagate` a pair."""
    # Its generated code then sends x[0] and its plain code x[1], so only PyG can match PyG.
    if layer.flow != "source_to_target" and not isinstance(x, Tensor):
        return "a pair of features flows from target to source"
    return None


def _feature_obstacle(layer: Any, x: Any) -> str | None:
    if not isinstance(x, Tensor):
        return "the features are not a tensor"
    if x.dim() < 2 or layer.node_dim % x.dim() == x.dim() - 1:
        return "the features' last dimension is the node dimension"
    return kernel_obstacle(x)
