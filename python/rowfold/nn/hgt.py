"""The heterogeneous graph transformer of Hu et al."""

import itertools
import math
from typing import Any

import torch
import torch.nn.functional as F
import torch_geometric.nn
from torch import Tensor

from rowfold._torch import grouped, plans
from rowfold._torch.classes import unscoped_class
from rowfold._torch.obstacles import is_hooked
from rowfold.nn import _steps
from rowfold.nn._fused_layer import FusedLayer, fused
from rowfold.ops.attention import dot_attention

_HELPERS = ("_cat", "_construct_src_node_feat")


class HGTConv(FusedLayer, torch_geometric.nn.HGTConv):
    """`torch_geometric.nn.HGTConv`: one product and one attention for all the types of edge."""

    _only_reductions = ("sum",)

    @fused
    def forward(self, x_dict: dict[str, Tensor], edge_index_dict: dict[Any, Any]) -> dict[str, Any]:
        like = next(iter(x_dict.values()), None)
        first = next(iter(edge_index_dict.values()), None)
        self._require_kernels(first, like, self.__obstacle(like, edge_index_dict))
        thirds = {name: rows.chunk(3, dim=1) for name, rows in self.kqv_lin(x_dict).items()}
        counts = {name: parts[0].shape[0] for name, parts in thirds.items()}
        starts = dict(zip(counts, itertools.accumulate([0, *counts.values()]), strict=False))

        # Each type of edge has its own copy of its sources.
        kinds, pieces, sources = list(edge_index_dict), [], 0
        for kind, edges in edge_index_dict.items():
            pieces.append(torch.stack([edges[0] + sources, edges[1] + starts[kind[-1]]]))
            sources += counts[kind[0]]
        graph = plans.cached_graph(torch.cat(pieces, dim=1), sources, sum(counts.values()))
        sizes = torch.tensor([counts[kind[0]] for kind in kinds], device="cpu")
        places = [self.edge_types_map[kind] for kind in kinds]

        def transformed(third: int, linear: Any, scale: Tensor | float) -> Tensor:
            blocks = linear.weight.unflatten(0, (self.heads, -1)).transpose(0, 1)[places] * scale
            rows = torch.cat([thirds[kind[0]][third] for kind in kinds])
            return torch.unflatten(grouped.product(rows, blocks, sizes), 1, (self.heads, -1))

        # A type's prior multiplies its logits, and so may multiply its keys.
        priors = torch.cat([self.p_rel["__".join(kind)] for kind in kinds])[:, :, None, None]
        key, value = transformed(0, self.k_rel, priors), transformed(2, self.v_rel, 1)
        query = torch.cat([parts[1] for parts in thirds.values()]).unflatten(1, (self.heads, -1))
        out = dot_attention(graph, query, key, value, 1 / math.sqrt(key.shape[-1])).flatten(1)

        by_type = zip(counts, out.split(list(counts.values())), strict=True)
        active = {name: F.gelu(rows) for name, rows in by_type if name in self.dst_node_types}
        mapped = self.out_lin(active)
        return {name: self.__skip(name, mapped[name], x_dict[name]) for name in active}

    def __skip(self, name: str, out: Tensor, x: Tensor) -> Tensor:
        if out.shape[-1] != x.shape[-1]:
            return out
        share: Tensor = self.skip[name].sigmoid()
        return (share * out).addcmul_(x, 1 - share)

    def __obstacle(self, like: Any, edge_index_dict: dict[Any, Any]) -> str | None:
        for edges in edge_index_dict.values():
            is_listed = type(edges) is Tensor and edges.layout == torch.strided
            if not is_listed or edges.dtype != torch.int64 or edges.shape[:-1] != (2,):
                return "the edges are not lists of int64"
        places = [self.edge_types_map.get(kind, -1) for kind in edge_index_dict]
        if not places or places != sorted(places) or places[0] < 0:
            return "the types of edge are not in the order of the metadata"
        if not isinstance(like, Tensor) or like.dim() != 2 or like.element_size() < 4:
            return "the features are not matrices of float32 or float64"
        if torch.is_autocast_enabled(like.device.type) or self.flow != "source_to_target":
            return "autocast is on, or messages flow from target to source"
        for linear in (self.k_rel, self.v_rel):
            is_plain = unscoped_class(linear) is torch_geometric.nn.HeteroLinear
            if not is_plain or is_hooked(linear) or linear.bias is not None:
                return "k_rel or v_rel is not PyG's"
        changed = [name for name in _HELPERS if not _steps.pygs_code(getattr(self, name))]
        return f"{changed[0]}() is overridden" if changed else None
