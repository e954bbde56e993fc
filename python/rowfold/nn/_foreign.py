"""Calling a `forward` that is not ours. It gets only types that PyG knows.

Such code asks `isinstance(edge_index, Tensor)` before it normalises or adds loops, and would
silently skip that for one of rowfold's graphs.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from rowfold._torch import plans
from rowfold._torch.retry import MisfitError
from rowfold.distributed.graph import PartitionedGraph
from rowfold.graph import Graph
from rowfold.nn._edges import is_block
from rowfold.ops.sparse_matrix import SparseMatrix

OUR_GRAPHS = (Graph, SparseMatrix, PartitionedGraph)
Arguments = tuple[tuple[Any, ...], dict[str, Any]]


class SealedEdges(Tensor):
    """Stands for a partitioned graph's `edge_index`. It can be handed on, but not read.

    Whatever was computed from one rank's edges, such as degrees, would be wrong.
    """

    partition: PartitionedGraph
    reader: str

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function in _KIND_QUERIES:
            with torch._C.DisableTorchFunctionSubclass():
                return function(*args, **(kwargs or {}))
        sealed = next(leaf for leaf in _leaves((args, kwargs)) if isinstance(leaf, cls))
        raise ValueError(
            f"{sealed.reader} cannot take a partitioned graph: its forward() reads edge_index, "
            "of which a rank has only its own share"
        )

    def __getattr__(self, name: str) -> Any:
        return getattr(self.partition, name)

    def __repr__(self) -> str:  # type: ignore[override]
        return repr(self.partition)


_KIND_QUERIES = (
    Tensor.dim,
    *(getattr(Tensor, name).__get__ for name in ("device", "dtype", "is_sparse", "layout", "ndim")),
)


def unsealed(value: Any) -> Any:
    return value.partition if type(value) is SealedEdges else value


def widened(index: Any) -> Any:
    """Torch's scatter gives wrong gradients for int32 indices, and no error."""
    if isinstance(index, Tensor) and index.dtype == torch.int32 and index.layout == torch.strided:
        return index.long()
    return index


def call_foreign(
    layer: Any,
    forward: Callable[..., Any],
    parameters: Sequence[str],
    arguments: Arguments,
    widens: bool = True,
) -> Any:
    """`forward`, whose `parameters` are named, with tensors in place of rowfold's graphs."""
    leaves = _leaves(arguments)
    if not any(isinstance(leaf, OUR_GRAPHS) or (widens and _is_narrow(leaf)) for leaf in leaves):
        return forward(*arguments[0], **arguments[1])
    run = _call
    if torch.compiler.is_compiling() and any(isinstance(leaf, PartitionedGraph) for leaf in leaves):
        run = torch.compiler.disable(_call)  # The compiler would look into the sealed edges.
    return run(layer, forward, parameters, arguments, widens)


def _call(
    layer: Any,
    forward: Callable[..., Any],
    parameters: Sequence[str],
    arguments: Arguments,
    widens: bool,
) -> Any:
    like = first_tensor(arguments)

    def known(value: Any) -> Any:
        if isinstance(value, Graph):
            edges = plans.planned_edges(value)
            return edges if like is None else edges.to(like.device)
        if isinstance(value, PartitionedGraph):
            sealed = torch.empty(2, 0, dtype=torch.int64, device=value.device)
            sealed = sealed.as_subclass(SealedEdges)
            sealed.partition, sealed.reader = value, type(layer).__name__
            return sealed
        if isinstance(value, SparseMatrix):
            return value.tensor
        return widened(value) if widens and _is_narrow(value) else value

    given = [*arguments[0], *arguments[1].values()]
    args, kwargs = tree_map(known, arguments)
    graph = next((value for value in given if isinstance(value, Graph)), None)
    if graph is None or graph.num_src == graph.num_dst:
        return forward(*args, **kwargs)

    # A tensor has no number of targets. That goes in `size`, or else the result is cut to it.
    x = args[0] if args else kwargs.get(parameters[0])
    if "size" in parameters and not is_block(layer, x, graph):
        position, size = parameters.index("size"), (graph.num_src, graph.num_dst)
        if position < len(args):
            args = (*args[:position], size, *args[position + 1 :])
        else:
            kwargs["size"] = size
    out = forward(*args, **kwargs)
    if isinstance(out, tuple):  # With something for each edge, such as attention weights.
        return _targets_of(layer, out[0], graph), *out[1:]
    return _targets_of(layer, out, graph)


def _targets_of(layer: Any, out: Any, graph: Graph) -> Any:
    senders, receivers = graph.num_src, graph.num_dst
    if layer.flow != "source_to_target":
        senders, receivers = receivers, senders
    if not isinstance(out, Tensor) or out.dim() == 0:
        return out
    dim = layer.node_dim if -out.dim() <= layer.node_dim < out.dim() else 0
    if out.shape[dim] != senders:
        return out
    if receivers > senders:
        raise MisfitError(
            f"{type(layer).__name__} cannot tell that the graph has {receivers} targets. "
            "Give it a pair of features, for the sources and for the targets"
        )
    return out.narrow(dim, 0, receivers)


def first_tensor(arguments: Arguments) -> Tensor | None:
    return next((leaf for leaf in _leaves(arguments) if isinstance(leaf, Tensor)), None)


def _is_narrow(value: Any) -> bool:
    return (
        isinstance(value, Tensor)
        and value.dtype == torch.int32
        and value.dim() == 2
        and value.shape[0] == 2
    )


# This runs in every call, and torch's tree_leaves would take as long as a small layer does.
def _leaves(value: Any) -> list[Any]:
    if isinstance(value, dict):
        value = list(value.values())
    elif not isinstance(value, (tuple, list)):
        return [value]
    return [leaf for item in value for leaf in _leaves(item)]
