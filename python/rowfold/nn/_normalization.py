"""GCN's symmetric normalisation, with PyG's rules for self-loops and for `cached=True`."""

import warnings
from typing import Any

import torch
from torch import Tensor
from torch_geometric.typing import SparseTensor

from rowfold._torch import plans
from rowfold.distributed.graph import PartitionedGraph
from rowfold.graph import Graph
from rowfold.nn._edges import (
    Adjacency,
    check_per_edge,
    edge_list,
    edges_between,
    is_matrix,
    kept_edges,
    loop_edges,
    partition_of,
)
from rowfold.nn._propagation import Propagation, weighted
from rowfold.ops.aggregation import aggregate, edge_dot


class Normalized(Propagation):
    """Indexed, it gives the pair of edges and weights that PyG keeps in `_cached_edge_index`."""

    flow = "source_to_target"

    def serves(self, layer: Any) -> bool:
        """PyG caches only the edges and their weights, so the layer's other options may change."""
        reduce = "sum" if self.reduce == "gcn" else self.reduce
        return bool(self.flow == layer.flow and reduce == layer._fused_reduction())

    def edge_weights(self) -> Tensor:
        if self.weight is not None:
            return self.weight
        return _normalize(self.graph, None, self.dtype, self.partition)

    def __len__(self) -> int:
        return 2

    def __getitem__(self, index: int) -> Tensor:
        if self.partition is not None:
            raise ValueError(
                "the layer has cached a partitioned graph, which PyG's code cannot use"
            )
        if range(2)[index] == 1:
            if self.weight is None:  # Whoever asks for the weights may go on to change them.
                self.weight, self.reduce = self.edge_weights(), "sum"
            return self.weight
        return plans.edges(self.graph if self.flow == "source_to_target" else self.graph.reversed())


def gcn_propagation(
    layer: Any,
    x: Tensor,
    edge_index: Adjacency,
    weight: Tensor | None,
    x_dst: Tensor | None = None,
) -> Propagation:
    """The step that the layer's `normalize`, `add_self_loops`, `improved` and `cached` ask for.

    A layer without one of these options behaves as PyG's does. `x_dst` is given for a block.
    """
    options = layer.__dict__
    normalize, cache = options.get("normalize", True), options.get("_cached_edge_index")
    partition = partition_of(edge_index)
    cached = cache if cache is not None else options.get("_cached_adj_t")
    if partition and normalize and cached is not None and not getattr(cached, "partition", None):
        raise ValueError("the layer has cached a whole graph, so it cannot take a partitioned one")
    if normalize and isinstance(cache, Normalized) and cache.serves(layer):
        return cache
    # The stock path may have left its own normalised edges.
    if normalize and cache is not None:
        normalize, edge_index, weight = False, cache[0], cache[1]
    elif normalize and options.get("_cached_adj_t") is not None:
        normalize, edge_index = False, layer._cached_adj_t
    edges = edges_between(layer, edge_index, x, x if x_dst is None else x_dst)
    if not normalize:
        return weighted(layer, edge_index, edges, weight)

    graph, reduce, matrix = edges.graph, layer._fused_reduction(), is_matrix(edge_index)
    weight = edges.values if matrix else None if weight is None else weight.reshape(-1)
    outer_degree = 0.0
    if options.get("add_self_loops", False):
        fill = 2.0 if options.get("improved", False) else 1.0
        if weight is None and matrix and fill != 1:
            weight = x.new_ones(graph.num_edges)
        if weight is not None:
            listed = edge_list(edges.listed, x)
            weight = _with_loop_weights(edge_index, listed, weight, graph, fill)
        graph, outer_degree = graph.with_self_loops(), 1.0 if weight is None else fill
    knows_degrees = x_dst is None and (partition is None or x.element_size() >= 4)
    if weight is None and reduce == "sum" and knows_degrees:
        step = Normalized(graph, "gcn", None, x.dtype, partition)
    else:
        weight = _normalize(graph, weight, x.dtype, partition, outer_degree)
        step = Normalized(graph, reduce, weight, weight.dtype, partition)
    if options.get("cached", False) and "_cached_edge_index" in options:
        step.flow, layer._cached_edge_index = layer.flow, step
    return step


def _with_loop_weights(
    given: Adjacency, edge_index: Tensor, weight: Tensor, graph: Graph, fill: float
) -> Tensor:
    """The weights of `with_self_loops()`.

    A loop that was there keeps its weight in an edge list, gains `fill` in a torch matrix, and is
    replaced in a SparseTensor.
    """
    check_per_edge("edge_weight", weight, edge_index)
    loops = weight.new_full((graph.num_dst,), fill)
    if not isinstance(given, SparseTensor):
        found = loop_edges(graph, edge_index)
        loops = loops.index_put((edge_index[0][found],), weight[found], is_matrix(given))
    return torch.cat([weight.index_select(0, kept_edges(graph, edge_index)), loops])


def _normalize(
    graph: Graph,
    weight: Tensor | None,
    dtype: Any,
    partition: PartitionedGraph | None,
    outer_degree: float = 1,
) -> Tensor:
    """D^-1/2 A D^-1/2 as a weight for each edge, with D the weighted in-degrees.

    In a block, `outer_degree` is that of the sources that are not targets: their loop's weight.
    """
    if weight is not None and not weight.is_floating_point():
        weight = weight.to(dtype)
    # In float16, a degree or the product of two scales could overflow where no weight does.
    dtype = dtype if weight is None else weight.dtype
    wide = torch.promote_types(dtype, torch.float32)
    weight = None if weight is None else weight.to(wide)
    ones = torch.ones(graph.num_src, 1, dtype=wide, device=graph.device)
    degree = aggregate(graph, ones, "sum", weight)
    # On a GPU, looking would make every step wait for the stream.
    if degree.is_cpu and not torch.compiler.is_compiling() and (degree < 0).any():
        warnings.warn(
            "a node's edge weights sum to a negative degree, whose inverse square root is NaN. "
            "Use non-negative weights, or normalize=False",
            stacklevel=2,
        )
    isolated = degree == 0
    of_sources = scale = degree.masked_fill(isolated, 1).rsqrt().masked_fill(isolated, 0)
    if partition is not None:
        of_sources = partition.exchange(scale)
    elif graph.num_src != graph.num_dst:
        outer = outer_degree**-0.5 if outer_degree else 0.0
        of_sources = torch.cat([scale, ones[graph.num_dst :] * outer])
    norm: Tensor = edge_dot(graph, of_sources, scale)
    return (norm if weight is None else norm * weight).to(dtype)
