"""Sampled mini-batches: each layer computes only the rows that the next one reads."""

import weakref
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map
from torch_geometric import EdgeIndex
from torch_geometric.nn import BatchNorm, models
from torch_geometric.utils._trim_to_layer import TrimToLayer
from torch_geometric.utils._trim_to_layer import trim_to_layer as stock_trim

from rowfold._torch import plans
from rowfold._torch.classes import unscoped_class
from rowfold._torch.obstacles import kernel_obstacle
from rowfold.graph import Graph
from rowfold.nn._edges import Adjacency, edge_list, is_matrix, partition_of, unwrapped
from rowfold.nn.gat import GATConv
from rowfold.nn.gatv2 import GATv2Conv
from rowfold.nn.gcn import GCNConv
from rowfold.nn.gin import GINConv
from rowfold.nn.pna import PNAConv
from rowfold.nn.sage import SAGEConv

_MODELS = (models.GCN, models.GraphSAGE, models.GIN, models.GAT, models.PNA)
_BLOCK_LAYERS = (GCNConv, SAGEConv, GINConv, GATConv, GATv2Conv, PNAConv)
_ACTIVATIONS = (
    *(getattr(torch.nn, name) for name in ("ReLU", "LeakyReLU", "PReLU", "ELU", "GELU", "SiLU")),
    *(torch.nn.Tanh, torch.nn.Sigmoid, torch.relu, torch.tanh),
    *(getattr(torch.nn.functional, name) for name in ("relu", "leaky_relu", "elu", "gelu", "silu")),
)


def trim_to_layer(
    layer: int,
    num_sampled_nodes_per_hop: Any,
    num_sampled_edges_per_hop: Any,
    x: Any,
    edge_index: Any,
    edge_attr: Any = None,
) -> tuple[Any, Any, Any]:
    """PyG's `trim_to_layer`, but the next layer also leaves out the rows that nothing will read.

    It returns a block: a Graph whose targets are the first `num_dst` rows of `x`. A layer gives
    just those rows, so a skip connection adds `x[:block.num_dst]`. Pass the block back in for the
    next layer, which is then cut from the same plan.

    Dictionaries, sparse matrices, and counts that are not those of the batch get PyG's own result.
    """
    nodes, edges = num_sampled_nodes_per_hop, num_sampled_edges_per_hop
    if not isinstance(edge_index, Graph) and not _has_hops(layer, nodes, edges, x, edge_index):
        edge_index = tree_map(lambda edges: edge_list(unwrapped(edges), None), edge_index)
        trimmed: tuple[Any, Any, Any] = stock_trim(layer, nodes, edges, x, edge_index, edge_attr)
        return trimmed
    if len(nodes) != len(edges) + 1:
        raise ValueError(
            "num_sampled_nodes_per_hop must count the seeds and then each hop, so have "
            f"{len(edges) + 1} entries, got {len(nodes)}"
        )
    if not 0 <= layer <= len(edges):
        raise ValueError(f"layer must be from 0 to {len(edges)}, got {layer}")
    hops = len(edges) - layer
    return _trim(hops, nodes, edges, x, edge_index, edge_attr, square=hops == 0)


def _has_hops(layer: int, nodes: Any, edges: Any, x: Any, edge_index: Any) -> bool:
    """Whether the counts describe this batch. PyG counts from its end, and we from its start."""
    if not (isinstance(x, Tensor) and isinstance(edge_index, Tensor)) or is_matrix(edge_index):
        return False
    if layer < 0 or len(nodes) != len(edges) + 1:
        return False
    hops = len(edges) - layer
    whole = edge_index.shape[1] == sum(edges) and (layer > 0 or x.shape[0] <= sum(nodes))
    return whole or (layer > 0 and edge_index.shape[1] == sum(edges[: hops + 1]))


def _trim(
    hops: int,
    nodes: Sequence[int],
    edges: Sequence[int],
    x: Tensor,
    edge_index: Tensor | Graph,
    edge_attr: Tensor | None,
    square: bool,
) -> tuple[Tensor, Graph, Tensor | None]:
    """The first `hops` hops of a batch. A `square` graph keeps the outermost nodes as targets."""
    num_src, num_edges = sum(nodes[: hops + 1]), sum(edges[:hops])
    num_dst = num_src if square else sum(nodes[:hops])
    if x.shape[0] < num_src:
        raise ValueError(f"x must have {num_src} rows for {hops} hops, got {x.shape[0]}")
    if isinstance(edge_index, Graph):
        block = edge_index.prefix(num_edges, (num_src, num_dst))
    else:
        listed = edge_index.as_tensor() if isinstance(edge_index, EdgeIndex) else edge_index
        block = plans.cached_graph(listed[:, :num_edges], num_src, num_dst)
    x = x if x.shape[0] == num_src else x[:num_src]
    return x, block, None if edge_attr is None else edge_attr[:num_edges]


class FusedTrim(TrimToLayer):
    """Stands in for the trimming inside one of PyG's ready-made models, with the same result."""

    # Its layers and norms are read in every call, since a user may replace them at any time. The
    # reference is weak, or the model's memory would have to wait for the garbage collector.
    def _model(self) -> Any:
        reference = self.__dict__.get("_model_reference")
        return None if reference is None else reference()

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_model_reference": self._model()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        model = state.get("_model_reference")
        super().__setstate__(
            state | {"_model_reference": None if model is None else weakref.ref(model)}
        )

    @torch.jit.unused
    def forward(
        self,
        layer: int,
        num_sampled_nodes_per_hop: Any,
        num_sampled_edges_per_hop: Any,
        x: Any,
        edge_index: Adjacency,
        edge_attr: Tensor | None = None,
    ) -> Any:
        nodes, edges = num_sampled_nodes_per_hop, num_sampled_edges_per_hop
        model = self._model()
        if not _covers(model, layer, nodes, edges, x, edge_index):
            if nodes is not None:
                edge_index = edge_list(unwrapped(_whole(edge_index)), x)
            return super().forward(layer, nodes, edges, x, edge_index, edge_attr)
        # The model's own result keeps all its rows, and so does the input of a batch statistic.
        square = layer == len(model.convs) - 1 or any(map(_mixes_rows, _norms(model)))
        square = square or not _is_elementwise(model.act)
        batch = len(edges) - layer, nodes, edges, x, edge_index, edge_attr
        try:
            return _trim(*batch, square)
        except IndexError:  # An edge may lead to a node of the outermost hop.
            return _trim(*batch, True)


def _whole(edge_index: Adjacency) -> Adjacency:
    if partition_of(edge_index):
        raise ValueError("a partitioned graph is not a sampled batch, so it cannot be trimmed")
    return edge_index


def _covers(model: Any, layer: int, nodes: Any, edges: Any, x: Any, edge_index: Adjacency) -> bool:
    if not (isinstance(nodes, list) and isinstance(edges, list) and isinstance(x, Tensor)):
        return False
    if model is None or model.jk_mode not in (None, "last") or is_matrix(edge_index):
        return False
    if not len(model.convs) <= len(edges) == len(nodes) - 1:
        return False
    if layer > 0:
        return isinstance(edge_index, Graph)
    if not all(_takes_blocks(conv) for conv in model.convs) or partition_of(edge_index):
        return False
    # PyG counts from the end, which is the same only if the counts add up.
    if isinstance(edge_index, Graph):
        adds_up = torch.compiler.is_compiling() or edge_index.num_edges == sum(edges)
    else:
        adds_up = edge_index.shape[1] == sum(edges)
    return adds_up and x.dim() == 2 and x.shape[0] == sum(nodes) and not kernel_obstacle(x)


def _takes_blocks(conv: Any) -> bool:
    return type(conv) in _BLOCK_LAYERS and conv.flow == "source_to_target"


def _norms(model: Any) -> list[Any]:
    found = [*model.norms]
    for conv in model.convs:
        if isinstance(conv, GINConv):  # Its MLP has norms of its own. Any other module might.
            found += conv.nn.norms if type(conv.nn) is models.MLP else [conv.nn]
    return found


def _is_elementwise(activation: Any) -> bool:
    kind = type(activation) if isinstance(activation, torch.nn.Module) else activation
    return activation is None or kind in _ACTIVATIONS


def _mixes_rows(norm: Any) -> bool:
    norm = norm.module if isinstance(norm, BatchNorm) else norm
    if isinstance(norm, torch.nn.BatchNorm1d):
        return norm.training or norm.running_mean is None
    return not isinstance(norm, (torch.nn.Identity, torch.nn.LayerNorm))


def fuse_trimming(model: Any) -> None:
    """If `model` is one of PyG's ready-made models, let it hand blocks to its layers."""
    if unscoped_class(model) in _MODELS and type(model._trim) in (
        TrimToLayer,
        FusedTrim,
    ):
        model._trim.__class__ = FusedTrim
        model._trim._model_reference = weakref.ref(model)


def restore_trimming(trim: FusedTrim) -> None:
    del trim._model_reference
    trim.__class__ = TrimToLayer
