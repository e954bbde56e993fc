"""PyG's `propagate` and `edge_updater`, with the layer's own steps run through the compiler."""

import inspect
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.nn import MessagePassing
from torch_geometric.typing import SparseTensor

from rowfold._compiler import entry
from rowfold._compiler.ir import SOURCE, TARGET
from rowfold._compiler.passing import INDICES, Edges
from rowfold._compiler.program import Program
from rowfold._compiler.recording import Recording, RestartError
from rowfold._native.calls import REDUCTIONS
from rowfold._native.torch_arrays import TORCH
from rowfold._torch import scope
from rowfold._torch.obstacles import kernel_obstacle, note_path
from rowfold._torch.retry import REFUSALS, retry_as_stock
from rowfold.graph import Graph
from rowfold.nn import _steps
from rowfold.nn._edges import Size, as_dense, edges_of_sizes, is_matrix, partition_of, unwrapped
from rowfold.nn._partitioned import check_partitioned, with_halo
from rowfold.nn._propagation import reduction_of

_AGGREGATE = _steps.pygs_code(MessagePassing.aggregate)
_STEPS = {"propagate": ("message", "aggregate", "update"), "edge_updater": ("edge_update",)}


class _History:
    """What a layer's earlier calls have shown. It decides speed alone: stock is always right."""

    def __init__(self) -> None:
        self.restarts: dict[Any, str] = {}  # By what the layer was made of.
        self.least_gpu_edges: dict[str, int] = {}
        self.programs: dict[str, list[Program]] = {}


_histories: weakref.WeakKeyDictionary[Any, _History] = weakref.WeakKeyDictionary()


def description_of(layer: Any) -> list[str]:
    """What the last compiled calls hoisted and fused."""
    history = _histories.get(layer) or _History()
    return [line for last in history.programs.values() for p in last for line in p.description]


class Round:
    """One call of the entry `name`. With `is_generated`, PyG would run its generated code."""

    def __init__(
        self, layer: Any, name: str, edge_index: Any, kwargs: dict[str, Any], is_generated: bool
    ) -> None:
        self.layer, self.name, self.edge_index, self.kwargs = layer, name, edge_index, kwargs
        self.partition = partition_of(edge_index)
        self.is_reversed = layer.flow != "source_to_target"
        # The two forms of PyG's code read a pair differently when messages flow backwards.
        self.swaps_pairs = self.is_reversed and not is_generated
        self.users = layer._user_args if name == "propagate" else layer._edge_user_args
        self.features: dict[str, Any] = {}
        for argument in self.users:
            if argument.endswith(("_i", "_j")):
                x = kwargs.get(argument[:-2], inspect.Parameter.empty)
                is_second = argument.endswith("_i") != self.swaps_pairs
                self.features[argument] = x[int(is_second)] if isinstance(x, (tuple, list)) else x
        tensors = [x for x in (*self.features.values(), *kwargs.values()) if isinstance(x, Tensor)]
        self.like = next(
            (x for x in tensors if x.is_floating_point()), tensors[0] if tensors else None
        )

    def obstacle(self) -> str | None:
        layer, edge_index = self.layer, self.edge_index
        if self.like is None:
            return "the features are not a tensor"
        is_sorted = isinstance(edge_index, EdgeIndex) and edge_index.is_sorted_by_col
        has_own = is_matrix(edge_index) or (is_sorted and layer.SUPPORTS_FUSED_EDGE_INDEX)
        if layer.fuse and has_own and self.name == "propagate":
            return "the layer has its own message_and_aggregate() for a sparse matrix"
        if is_matrix(edge_index) and self._reads("adj_t", "edge_index"):
            return "its message or update reads the sparse matrix"
        if isinstance(edge_index, EdgeIndex) and self._reads("edge_index"):
            return "its message or update reads the EdgeIndex"
        # These would be in one rank's own numbering of its halo.
        if self.partition and self._reads("edge_index", "edge_index_j", "size", "size_j"):
            return "its message or update reads the numbers of the sources"
        return kernel_obstacle(self.like) or self._lesson()

    def _reads(self, *arguments: str) -> bool:
        steps = map(self.layer.inspector.get_params, _STEPS[self.name])
        return any(parameter.name in arguments for step in steps for parameter in step)

    def _makeup(self) -> Any:
        codes = [_steps.code_of(getattr(self.layer, step)) for step in _STEPS[self.name]]
        return (*codes, *map(type, self.layer.modules()), self.layer.training)

    def _is_on_gpu(self) -> bool:
        return self.like is not None and TORCH.for_device_of(self.like) is not TORCH

    def _lesson(self) -> str | None:
        history = None if torch.compiler.is_compiling() else _histories.get(self.layer)
        if history is None:
            return None
        least = history.least_gpu_edges.get(self.name)
        if least and not self.partition and not is_matrix(self.edge_index):
            is_planned = isinstance(self.edge_index, Graph)
            edges = self.edge_index.num_edges if is_planned else self.edge_index.shape[-1]
            is_small = self._is_on_gpu() and edges < least
            if is_small and not scope.may_be_repeated():  # Both runs have to take the same steps.
                return "on a GPU, a message of this size is faster on torch's own kernels"
        # A checkpoint has to see the same steps again, a first attempt included.
        if not history.restarts or torch._C._autograd._top_saved_tensors_default_hooks(False):
            return None
        return history.restarts.get(self._makeup())

    def run(self, size: Size, stock: Callable[[], Any]) -> Any:
        if self.partition and torch.compiler.is_compiling():  # Only a recording can refuse it.
            return torch.compiler.disable(self.run)(size, stock)
        layer, refuse = self.layer, self._note if self.partition else None
        try:
            edges = self._edges(size)
        except (*REFUSALS, AttributeError, AssertionError) as error:
            if self.partition:
                raise
            return retry_as_stock(layer, error, stock, self.like)
        try:
            (out, for_update), recording = entry.run(self._steps, edges, refuse)
        except RestartError as error:
            _histories.setdefault(layer, _History()).restarts[self._makeup()] = str(error)
            self._note(str(error))
            return stock()
        if recording is not None:
            self._learn(recording)
        return out if for_update is None else layer.update(out, **for_update)

    def _learn(self, recording: Recording) -> None:
        reason, programs = recording.reason, recording.programs
        if self.partition and any(program.mixes_edges for program in programs):
            reason = "its message has a statistic over all edges"
        self._note(reason)
        history = _histories.get(self.layer) or _histories.setdefault(self.layer, _History())
        history.programs[self.name] = programs
        if self._is_on_gpu():
            sizes = filter(None, (program.least_gpu_edges for program in programs))
            history.least_gpu_edges[self.name] = min(sizes, default=0)

    def _note(self, reason: str | None) -> None:
        if self.partition and reason:
            check_partitioned(self.layer, reason)
        # A forward may pass messages several times, and one that ran as stock is worth knowing of.
        note_path(self.layer, reason or self.layer.__dict__.get("fallback_reason"))

    def _edges(self, size: Size) -> Edges:
        """Plans the graph, with the sizes that PyG would find."""
        layer, edge_index = self.layer, self.edge_index
        if isinstance(edge_index, Graph):
            self.sizes: list[int | None] = [edge_index.num_src, edge_index.num_dst]
        elif self.partition:
            self.sizes = list(size or (None, None))
        else:
            self.sizes = layer._check_input(unwrapped(edge_index), size)
        for argument in self.features:
            x = self.kwargs.get(argument[:-2])
            pair = x if isinstance(x, (tuple, list)) else (x, None)
            if not isinstance(x, (tuple, list)) and argument.endswith("_i") != self.is_reversed:
                pair = None, x
            for side, rows in enumerate(pair):
                if isinstance(rows, Tensor):
                    layer._set_size(self.sizes, side, rows)
        senders, receivers = self.sizes[::-1] if self.is_reversed else self.sizes
        senders = receivers if senders is None else senders
        if senders is None:
            raise ValueError("the number of nodes is not given")
        found = edges_of_sizes(
            layer, edge_index, senders, senders if receivers is None else receivers
        )
        self.graph, self.values = found.graph, found.values
        listed = found.listed if isinstance(found.listed, Tensor) else None
        assert self.like is not None
        if self.like.device.type != torch.device(found.graph.device).type:
            raise ValueError(
                f"x must be on the graph's device, {found.graph.device}, got {self.like.device}"
            )
        return Edges(found.graph, listed, self.is_reversed, self.like.device)

    def _steps(self, passing: Any) -> tuple[Any, dict[str, Any] | None]:
        """The result, and the arguments of `update`. No name here may keep a lazy tensor alive."""
        layer = self.layer
        if self.name == "edge_updater":
            return passing.finish(layer.edge_update(**self._collect(passing, "edge_update"))), None
        out = layer.message(**self._collect(passing, "message"))
        is_plain = _steps.code_of(type(layer).aggregate) is _AGGREGATE
        reduce = reduction_of(layer._modules.get("aggr_module")) if is_plain else ""
        folded = passing.fold(out, layer.node_dim, reduce) if reduce in REDUCTIONS else None
        if folded is None:
            folded = layer.aggregate(out, **self._collect(passing, "aggregate"))
        del out
        for_update = self._collect(passing, "update", is_lazy=False)
        return passing.finish(folded), for_update

    def _collect(self, passing: Any, step: str, is_lazy: bool = True) -> dict[str, Any]:
        arguments = {}
        for parameter in self.layer.inspector.get_params(step):
            value = self._argument(passing, parameter.name, is_lazy)
            if value is inspect.Parameter.empty:
                value = parameter.default
            if value is not inspect.Parameter.empty:
                arguments[parameter.name] = value
        return arguments

    def _argument(self, passing: Any, name: str, is_lazy: bool) -> Any:
        dim = self.layer.node_dim
        if name in self.features:
            x = self.features[name]
            if not isinstance(x, Tensor):
                return x
            if name.endswith("_i"):
                return passing.gather(as_dense(x), dim, TARGET)
            return passing.gather(with_halo(self.partition, as_dense(x), dim), dim, SOURCE)
        if name in INDICES:
            return passing.index(INDICES[name])
        if name not in self.users:
            sizes = {"size_j": self.graph.num_src, "size": self.sizes, "ptr": None, "adj_t": None}
            return sizes.get(name, self.graph.num_dst)
        value = self.kwargs.get(name, inspect.Parameter.empty)
        if (value is None or value is inspect.Parameter.empty) and self.values is not None:
            has_attributes = self.values.dim() > 1 or isinstance(self.edge_index, SparseTensor)
            if name in ("edge_weight", "edge_type") or (name == "edge_attr" and has_attributes):
                value = self.values
        return passing.of_edges(value) if is_lazy and isinstance(value, Tensor) else value
