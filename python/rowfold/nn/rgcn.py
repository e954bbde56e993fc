"""The relational graph convolution of Schlichtkrull et al."""

from typing import Any

import torch
import torch_geometric.nn
from torch import Tensor
from torch_geometric.typing import SparseTensor

from rowfold._native.torch_operators import needs_grad
from rowfold._torch import grouped
from rowfold._torch.arithmetic import add_into
from rowfold._torch.derived_plans import relation_graph, relation_pairs
from rowfold._torch.library import accumulator_dtype
from rowfold.graph import Graph
from rowfold.nn._edges import Adjacency, as_dense, edges_between, is_block, is_matrix, partition_of
from rowfold.nn._fused_layer import FusedLayer, fused, pair_obstacle
from rowfold.nn._partitioned import with_halo
from rowfold.ops.aggregation import aggregate, edge_dot

_MOST_NUMBERS, _MOST_PARTS = 1 << 25, 16


class RGCNConv(FusedLayer, torch_geometric.nn.RGCNConv):
    """`torch_geometric.nn.RGCNConv`: it works on the (target, relation) pairs that occur."""

    _only_reductions = ("sum", "mean", "min", "max")
    _takes_partitions = True

    @fused
    def forward(self, x: Any, edge_index: Adjacency, edge_type: Tensor | None = None) -> Tensor:
        x_src, x_dst = x if isinstance(x, tuple) else (x, x)
        if x_src is None:
            x_src = torch.arange(self.in_channels_l, device=self.weight.device)
            x_dst = x_dst if isinstance(x, tuple) else x_src
        if is_block(self, x, edge_index):
            x_dst = x_src[: edge_index.num_dst]
        types = edge_index.storage.value() if isinstance(edge_index, SparseTensor) else edge_type
        takes_ids = not x_src.is_floating_point()
        obstacle = self.__obstacle(x_src, x_dst, edge_index, types)
        obstacle = obstacle or (pair_obstacle(self, x) if isinstance(x, tuple) else None)
        self._require_kernels(edge_index, self.weight if takes_ids else x_src, obstacle)

        assert types is not None
        graph = edges_between(self, edge_index, x_src, x_dst).graph
        weight = self.weight
        if self.num_bases is not None:
            weight = (self.comp @ weight.flatten(1)).view(-1, *weight.shape[1:])
        if takes_ids:
            out = self.__look_up(graph, types, weight.transpose(0, 1)[x_src])
        else:
            out = self.__transform(graph, types, with_halo(edge_index, as_dense(x_src)), weight)
        out = out.to(torch.promote_types(out.dtype, torch.float32))  # PyG's sum starts there.
        if self.root is not None:
            out = add_into(out, self.root[x_dst] if takes_ids else x_dst @ self.root)
        return add_into(out, self.bias)

    def _become_stock(self) -> None:
        # PyG's forward leaves this behind, and TorchScript cannot compile the layer without it.
        self.__dict__["_use_segment_matmul_heuristic_output"] = False
        super()._become_stock()

    def __obstacle(
        self, x_src: Tensor, x_dst: Any, edge_index: Adjacency, types: Any
    ) -> str | None:
        if types is None or types.dtype not in (torch.int32, torch.int64):
            return "edge_type is not a tensor of int32 or int64"
        if is_matrix(edge_index) and not isinstance(edge_index, SparseTensor):
            return "the adjacency is a torch sparse matrix"
        dims = 2 if x_src.is_floating_point() else 1
        if x_dst is None or x_src.dim() != dims or x_dst.dim() != dims:
            return "the features are neither both matrices nor both ids"
        if dims == 1 and partition_of(edge_index):
            return "the features are node ids"
        if dims == 1 and (self.num_blocks is not None or self._fused_reduction() in ("min", "max")):
            return "node ids are used with blocks, min or max"
        is_counted = dims == 1 and not torch.compiler.is_compiling()
        nodes = max(x_src.shape[0], x_dst.shape[0]) if is_counted else 0
        return "nodes x relations is 2^31 or more" if nodes * self.num_relations >= 2**31 else None

    def __transform(self, graph: Graph, types: Tensor, x: Tensor, weight: Tensor) -> Tensor:
        """Reduces each target's neighbours by relation, then applies the relations' matrices."""
        blocks, count = weight if weight.dim() == 4 else weight.unsqueeze(1), self.num_relations
        # With no gradient to keep them for, PyG holds one relation's rows at a time, not all.
        parts = 1
        if not (torch.compiler.is_compiling() or needs_grad(x, weight)):
            numbers = types.shape[0] * max(x.shape[1], self.out_channels)
            parts = min(numbers // _MOST_NUMBERS + 1, count, _MOST_PARTS)
        out = self.__of_relations(graph, types, x, blocks, 0, count // parts)
        for part in range(1, parts):
            first, last = count * part // parts, count * (part + 1) // parts
            out += self.__of_relations(graph, types, x, blocks, first, last)
        return out

    def __of_relations(
        self, graph: Graph, types: Tensor, x: Tensor, blocks: Tensor, first: int, last: int
    ) -> Tensor:
        to_pairs, to_targets, sizes = relation_pairs(graph, types, self.num_relations, first, last)
        rows = aggregate(to_pairs, x, self._fused_reduction())
        blocks = blocks if last - first == self.num_relations else blocks[first:last]
        # PyG adds up the relations in float32, where they cannot overflow.
        is_cast = rows.dtype == blocks.dtype or torch.is_autocast_enabled(x.device.type)
        if not is_cast or rows.shape[1] != blocks.shape[1] * blocks.shape[2]:
            raise ValueError("x does not match the layer's weights")
        wide = accumulator_dtype(rows)
        rows = grouped.product(rows.to(wide), blocks.to(wide), sizes)
        out: Tensor = aggregate(to_targets, rows, "sum")
        return out

    def __look_up(self, graph: Graph, types: Tensor, table: Tensor) -> Tensor:
        """For node ids, whose messages are the rows of `table`, `[sources, relations, width]`."""
        share = None
        if self._fused_reduction() == "mean":
            by_target = relation_graph(graph, types, self.num_relations, split_sources=False)
            ones = table.new_ones(graph.num_src, 1)
            share = edge_dot(by_target, ones, 1 / aggregate(by_target, ones).clamp(min=1))
        split = relation_graph(graph, types, self.num_relations, split_sources=True)
        out: Tensor = aggregate(split, table.flatten(0, 1), "sum", share)
        return out
