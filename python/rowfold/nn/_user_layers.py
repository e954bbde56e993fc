"""A `MessagePassing` layer that is not one of ours: a user's, a subclass, or another of PyG's.

Its `forward` runs as it was written. If its message is the plain or weighted neighbour, `propagate`
is replaced; and if it derives from a layer that we have, ours is put in as that parent.
"""

import functools
import inspect
import re
import sys
from typing import Any

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.nn import MessagePassing

from rowfold._torch.obstacles import note_path
from rowfold._torch.retry import REFUSALS, retry_as_stock, standing_for
from rowfold.graph import Graph
from rowfold.nn import _steps
from rowfold.nn._edges import Size, edge_list, edges_between, is_matrix, partition_of, unwrapped
from rowfold.nn._foreign import OUR_GRAPHS, call_foreign, unsealed, widened
from rowfold.nn._fused_layer import FUSED, FusedLayer, pair_obstacle, parameters_of, pygs_propagate
from rowfold.nn._message import definition_of, factors_of
from rowfold.nn._partitioned import with_halo
from rowfold.nn._propagation import Propagation, reduction_of
from rowfold.nn._scaling import Scaling

_AGGREGATE = _steps.pygs_code(MessagePassing.aggregate)
# The rows of edge_index that hold the receivers and the senders.
_ROWS = {"source_to_target": (1, 0), "target_to_source": (0, 1)}


class ForeignLayer(FusedLayer):
    """The layer as it is, but for the graphs that its `forward` is given."""

    _knows_our_graphs: bool  # Whether `forward` asks for them, by an annotation.
    _widens = True  # Whether `forward` gets an int32 edge_index as int64.

    def _changed_entry(self) -> str | None:
        return _steps.changed_entry(self._stock)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        # The class is made at run time, so a pickle names the one that it is made from.
        return new_layer, (self._stock,), self.__getstate__()


class FusedMessage(ForeignLayer):
    _proof: tuple[Any, tuple[str, ...]]  # The code of `message`, and the arguments that it scales.

    def propagate(self, edge_index: Any, size: Size = None, **kwargs: Any) -> Any:
        if isinstance(edge_index, OUR_GRAPHS) and (not self._knows_our_graphs or _is_from_pyg()):
            raise TypeError(
                f"{type(self).__name__} was handed a rowfold {type(edge_index).__name__} that its "
                "code may not know. Pass it as an argument of forward(), which then gets a tensor"
            )
        edge_index = unsealed(edge_index)
        if isinstance(edge_index, Graph):
            size = edge_index.num_src, edge_index.num_dst
        name = _widest(_proven_neighbours(type(self)), kwargs)
        x = kwargs.get(name[:-2])
        x_src = x[0] if isinstance(x, (tuple, list)) else x

        def stock() -> Any:
            listed = widened(edge_list(unwrapped(edge_index), x_src))
            return pygs_propagate(self._stock, self)(self, listed, size=size, **kwargs)

        if self._declines(edge_index, x_src, _obstacle(self, edge_index, name, x)):
            return stock()
        try:
            out, arguments = _aggregated(self, edge_index, size, name, kwargs)
        except (*REFUSALS, AttributeError) as error:
            if partition_of(edge_index):
                raise
            return retry_as_stock(self, error, stock, x_src)
        return self.update(out, **self.inspector.collect_param_data("update", arguments))

    # PyG switches between these two when it explains or decomposes.
    _orig_propagate = _jinja_propagate = propagate


def _is_from_pyg() -> bool:
    """Whether the caller's caller is PyG's code, as after `GCNConv.forward(self, x, graph)`."""
    if torch.compiler.is_compiling():
        return False
    return str(sys._getframe(2).f_globals.get("__name__")).startswith("torch_geometric.")


def _obstacle(layer: Any, edge_index: Any, name: str, x: Any) -> str | None:
    if not name:
        return "its message is not the plain or weighted neighbour"
    if _steps.code_of(type(layer).aggregate) is not _AGGREGATE:
        return "aggregate() is overridden"
    if changed := layer._changed_entry():
        return f"{changed}() is overridden"
    if not reduction_of(layer._modules.get("aggr_module")):
        return f"the aggregation is {layer.aggr}"
    is_sorted = isinstance(edge_index, EdgeIndex) and edge_index.is_sorted_by_col
    if layer.fuse and (is_matrix(edge_index) or (is_sorted and layer.SUPPORTS_FUSED_EDGE_INDEX)):
        return "the layer has its own message_and_aggregate() for a sparse matrix"
    if is_matrix(edge_index) and _reads(layer, "adj_t", "edge_index"):
        return "its message or update reads the sparse matrix"
    # These would be in one rank's own numbering of its halo.
    if partition_of(edge_index) and _reads(layer, "edge_index", "edge_index_j", "size", "size_j"):
        return "its message or update reads the numbers of the sources"
    return pair_obstacle(layer, x)


def _aggregated(
    layer: Any, edge_index: Any, size: Size, name: str, kwargs: dict[str, Any]
) -> tuple[Tensor, dict[str, Any]]:
    """The aggregated messages, whose neighbour is `name`, and the arguments for the other steps."""
    x, partition = kwargs[name[:-2]], partition_of(edge_index)
    x_src, x_dst = x if isinstance(x, (tuple, list)) else (x, None)
    listed = widened(edge_list(unwrapped(edge_index), x_src))
    sizes, (i, j) = layer._check_input(listed, size), _ROWS[layer.flow]
    if isinstance(listed, Tensor) and listed.is_sparse:
        listed, kwargs = _listed_entries(listed, kwargs)
    layer._set_size(sizes, j, x_src)
    if x_dst is not None:
        layer._set_size(sizes, i, x_dst)
    others = [argument for argument in layer._user_args if argument != name]
    remote = sorted(other for other in others if other.endswith("_j")) if partition else []
    arguments = layer._collect([o for o in others if o not in remote], listed, sizes, kwargs)
    for other in remote:
        rows = kwargs.get(other[:-2])
        rows = rows[0] if isinstance(rows, (tuple, list)) else rows
        if isinstance(rows, Tensor):
            rows = with_halo(partition, rows, layer.node_dim)
            rows = rows.index_select(layer.node_dim, listed[0])
        arguments[other] = rows
    arguments[name] = Scaling()
    scaling = layer.message(**layer.inspector.collect_param_data("message", arguments))
    if not isinstance(scaling, Scaling):  # The file that was read is newer than the code.
        raise TypeError("message() does more than scale the neighbour")

    weight, dim = None, layer.node_dim % x_src.dim()
    if scaling.steps:
        weight = scaling.edge_weight(x_src, dim, arguments["index"].shape[0])
    if scaling.steps and weight is None:
        reason = "an edge's weight is neither one number nor one for each head, or is out of range"
        note_path(layer, reason)
        x_j = with_halo(partition, x_src, dim).index_select(dim, arguments["edge_index_j"])
        data = layer.inspector.collect_param_data("aggregate", arguments)
        return layer.aggregate(scaling.applied(x_j), **data), arguments
    graph = edges_between(layer, edge_index, x_src, x_dst, (sizes[0], sizes[1])).graph
    reduce = reduction_of(layer.aggr_module)
    step = Propagation(graph, reduce, weight, scaling.dtype(x_src), partition)
    return step.run(layer, x_src), arguments


def _listed_entries(matrix: Tensor, kwargs: dict[str, Any]) -> tuple[Tensor, dict[str, Any]]:
    """A COO matrix as edges and arguments. `_collect` would write to it, and so spoil gradients."""
    matrix = matrix.coalesce()
    values = matrix.values()
    supplied: dict[str, Tensor | None] = {"edge_weight": values, "edge_type": values}
    supplied["edge_attr"] = values if values.dim() > 1 else None
    missing = {name: value for name, value in supplied.items() if kwargs.get(name) is None}
    return matrix.indices().flip(0), kwargs | missing


def _reads(layer: Any, *arguments: str) -> bool:
    names = layer.inspector.get_flat_param_names(["message", "update"])
    return any(name in arguments for name in names)


def _widest(names: tuple[str, ...], kwargs: dict[str, Any]) -> str:
    """In `scale_j * x_j` either could be the neighbour. Gathering the other must be cheap."""
    best, most = names[0] if names else "", 0
    for name in names if len(names) > 1 else ():
        x = kwargs.get(name[:-2])
        x = x[0] if isinstance(x, (tuple, list)) else x
        if isinstance(x, Tensor) and x.numel() > most:
            best, most = name, x.numel()
    return best


def _proven_neighbours(cls: Any) -> tuple[str, ...]:
    """The proof holds for one piece of code, and is made again once that has been replaced."""
    if _steps.code_of(cls.message) is not cls._proof[0]:
        if torch.compiler.is_compiling():
            return ()
        cls._proof = _prove(cls)
    names: tuple[str, ...] = cls._proof[1]
    return names


def _prove(cls: Any) -> tuple[Any, tuple[str, ...]]:
    taken = ("edge_index_j", "size_j", *inspect.signature(cls.update).parameters)
    names = tuple(name for name in factors_of(cls.message) if name not in taken)
    return _steps.code_of(cls.message), names


def class_obstacle(cls: Any) -> str | None:
    """Why layers of this class can never reach the kernels."""
    if issubclass(cls, FusedLayer):
        return None
    if changed := _steps.changed_entry(cls):
        return f"{changed}() is overridden"
    if _fused_parent(cls):
        return None
    if _steps.code_of(cls.aggregate) is not _AGGREGATE:
        return "aggregate() is overridden"
    if _prove(cls)[1]:
        return None
    if definition_of(cls.message) is None:
        return "message() is decorated, or its source cannot be read"
    return "its message is not the plain or weighted neighbour"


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
        bases, body["_proof"] = (FusedMessage, cls, *filter(None, [parent])), _prove(cls)
        # `propagate` widens it later, once it has served to find the plan.
        body["_widens"] = cls.edge_update is not MessagePassing.edge_update
    if body["_knows_our_graphs"] and not parent and not issubclass(cls, FusedLayer):
        bases += _guard_of_pygs_forward(cls)
    parameters = parameters_of(cls.forward)

    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        inner = super(ForeignLayer, self).forward
        if self._knows_our_graphs or (parent and cls.forward is parent._original.forward):
            return inner(*args, **kwargs)
        return call_foreign(self, inner, parameters, (args, kwargs), self._widens)

    return type(cls)(cls.__name__, bases, body | {"forward": standing_for(cls.forward, forward)})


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
