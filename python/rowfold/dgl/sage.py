"""GraphSAGE, of Hamilton, Ying and Leskovec."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import Linear

from rowfold._torch.arithmetic import add_into
from rowfold.dgl._errors import error
from rowfold.dgl._layer import Features, Layer, ends, fused, is_plain, pair, project, projects_first
from rowfold.dgl._operands import aligned, by_node, check_rows, weighted
from rowfold.dgl._structure import Structure, structure_of


class SAGEConv(Layer):
    """`dgl.nn.SAGEConv`."""

    def __init__(
        self,
        in_feats: int | tuple[int, int],
        out_feats: int,
        aggregator_type: str,
        feat_drop: float = 0.0,
        bias: bool = True,
        norm: Callable[[Tensor], Tensor] | None = None,
        activation: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        super().__init__()
        if aggregator_type not in ("mean", "gcn", "pool", "lstm"):
            raise error(
                f"aggregator_type must be one of mean, gcn, pool, lstm, got {aggregator_type!r}"
            )
        self._in_src_feats, self._in_dst_feats = width, dst_width = pair(in_feats)
        self._out_feats, self._aggre_type = out_feats, aggregator_type
        # In DGL's order, which an optimizer's checkpoint and a seeded initialisation depend on.
        self.norm = norm
        self.feat_drop = torch.nn.Dropout(feat_drop)
        self.activation = activation
        if aggregator_type == "pool":
            self.fc_pool = Linear(width, width)
        elif aggregator_type == "lstm":
            self.lstm = torch.nn.LSTM(width, width, batch_first=True)
        self.fc_neigh = Linear(width, out_feats, bias=False)
        if aggregator_type == "gcn":
            self.bias = torch.nn.Parameter(torch.zeros(out_feats)) if bias else None
        else:
            self.fc_self = Linear(dst_width, out_feats, bias=bias)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        if self._aggre_type == "lstm":
            self.lstm.reset_parameters()
        for name in ("fc_pool", "fc_self", "fc_neigh"):
            if hasattr(self, name):
                gain = torch.nn.init.calculate_gain("relu")
                torch.nn.init.xavier_uniform_(getattr(self, name).weight, gain)

    @fused
    def forward(self, graph: Any, feat: Features, edge_weight: Tensor | None = None) -> Any:
        structure = structure_of(graph)
        x_src, x_dst = ends(graph, structure, feat, self.feat_drop)
        if edge_weight is not None:
            check_rows(structure, "edge_weight", edge_weight, "e")
        out = self._of_neighbours(structure, x_src, x_dst, edge_weight)
        term = self.bias if self._aggre_type == "gcn" else project(x_dst, self.fc_self)[0]
        out = add_into(out, term) if term is None or is_plain(self.fc_neigh) else out + term
        if self.activation is not None:
            out = self.activation(out)
        return out if self.norm is None else self.norm(out)

    def _of_neighbours(
        self, structure: Structure, x_src: Tensor, x_dst: Tensor, edge_weight: Tensor | None
    ) -> Tensor:
        graph, kind, linear = structure.graph, self._aggre_type, self.fc_neigh
        if kind == "pool":
            pooled = project(x_src, self.fc_pool)[0]
            pooled = pooled.relu_() if is_plain(self.fc_pool) else pooled.relu()
            return project(weighted(graph, pooled, edge_weight, "max"), linear)[0]
        if kind == "lstm":
            return project(self._last_states(structure, x_src, edge_weight), linear)[0]
        if kind == "gcn" and x_src.shape[1:] != x_dst.shape[1:]:
            raise error(
                "the gcn aggregator needs source and destination features of one shape, got "
                f"{tuple(x_src.shape[1:])} and {tuple(x_dst.shape[1:])}"
            )

        first = self._in_src_feats > self._out_feats
        if is_plain(linear) and linear.bias is None:
            first = projects_first(graph, x_src, first, edge_weight)
        x = project(x_src, linear)[0] if first else x_src
        out = weighted(graph, x, edge_weight, "mean" if kind == "mean" else "sum")
        if kind == "gcn":
            own = x if x_dst is x_src else project(x_dst, linear)[0] if first else x_dst
            count = by_node(structure.degrees("v") + 1, out).to(out.dtype)
            out = add_into(out, own).div_(count)
        return out if first else project(out, linear)[0]

    def _last_states(self, structure: Structure, x: Tensor, edge_weight: Tensor | None) -> Tensor:
        """The LSTM over each target's messages in edge order, in one batch for each degree."""
        ids, sources, rows, sizes = structure.mailboxes()
        messages = x.index_select(0, sources)
        if edge_weight is not None:
            messages = torch.mul(*aligned(messages, edge_weight.index_select(0, ids))[:2])
        parts = messages.split([degree * count for degree, count in sizes]) if sizes else ()
        states = [
            self.lstm(part.view(count, degree, -1))[1][0].squeeze(0)
            for part, (degree, count) in zip(parts, sizes, strict=True)
        ]
        last = torch.cat(states) if states else messages
        return last.new_zeros(structure.graph.num_dst, last.shape[1]).index_copy_(0, rows, last)
