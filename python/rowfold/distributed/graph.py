"""One rank's share of a graph."""

import hashlib
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rowfold._native.arguments import check
from rowfold._native.arrays import INTEGERS
from rowfold._torch.reordering import unread_sources
from rowfold.distributed.collectives import (
    Group,
    from_first_rank,
    gather_objects,
    place,
    start_all_to_all,
    together,
)
from rowfold.distributed.halo import Exchange, OverlappedSum, Routes, SplitEdges
from rowfold.graph import Graph
from rowfold.io.partitioning import Cut, Part, assign_owners


class PartitionedGraph:
    """This rank's nodes, and every edge that leads to them. `partition` and `load_shard` make one.

    A layer takes it in place of `edge_index`, with `x[graph.nodes]` and any per-edge values at
    `graph.edge_ids`, and returns those nodes' rows of the whole graph's result. All ranks have to
    make the same calls in the same order, backward passes included.

    It is deliberately not a `Graph`: code that knows nothing of ranks fails on it.
    """

    nodes: Tensor
    """The whole graph's number of each node that this rank owns, rising."""
    halo: Tensor
    """The same for the other ranks' nodes that its edges leave."""
    local: Graph
    """Its edges. The targets are `nodes`; the sources are `nodes` and then `halo`."""

    def __init__(self, part: Part, device: Any = "cpu", group: Group = None) -> None:
        self.group, (self.rank, self.world_size) = group, place(group)
        self._counts = _check_parts_fit(part, group)
        self.total_nodes, self.total_edges = part.total_nodes, part.total_edges
        self.nodes, self.halo = (
            torch.as_tensor(ids, dtype=torch.int64, device=device)
            for ids in (part.nodes, part.halo)
        )
        self.device = self.nodes.device
        sizes = len(part.nodes) + len(part.halo), len(part.nodes)
        self.local = Graph(torch.as_tensor(part.edge_index, device=device), sizes)
        self._edge_ids = part.edge_ids
        self._routes = Routes(part, self.device, group)
        self._splits: dict[int, SplitEdges] = {}

    @property
    def edge_ids(self) -> Tensor:
        """The position of each of this rank's edges in the whole graph's `edge_index`, rising."""
        return torch.as_tensor(self._edge_ids, dtype=torch.int64, device=self.device)

    @property
    def bytes_sent(self) -> int:
        """What this rank has sent in exchanges so far, in both passes."""
        return self._routes.bytes_sent

    def exchange(self, x: Tensor) -> Tensor:
        """`x`, which has a row for each of `nodes`, and then the rows of `halo`. Differentiable."""
        out: Tensor = self._exchange(x)[0]
        return out

    def gather(self, x: Tensor) -> Tensor:
        """All ranks' rows of `x` in the whole graph's order, on every rank, with no gradient."""
        self._check_rows(x)

        def from_all(own: Tensor) -> Tensor:
            copies, counts = torch.cat([own] * self.world_size), [len(own)] * self.world_size
            return start_all_to_all(copies, counts, self._counts, self.group)()

        rows = from_all(x.detach())
        return torch.empty_like(rows).index_copy_(0, from_all(self.nodes), rows)

    def __repr__(self) -> str:
        return (
            f"PartitionedGraph(rank={self.rank}, world_size={self.world_size}, "
            f"nodes={len(self.nodes)}, halo={len(self.halo)}, edges={self.local.num_edges})"
        )

    def __deepcopy__(self, memo: object) -> "PartitionedGraph":
        return self

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _exchange(self, *xs: Tensor) -> tuple[Tensor, ...]:
        """`exchange` for several tensors of one dtype, in one message."""
        for x in xs:
            self._check_rows(x)
        outs: tuple[Tensor, ...] = Exchange.apply(self._routes, False, *xs)
        return outs

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _sum(self, edges: Graph, x: Tensor, reduce: str) -> Tensor:
        """A sum, a mean or "gcn" over `edges`, which are `local` with or without self-loops."""
        self._check_rows(x)
        if edges._variant not in self._splits:
            with torch.inference_mode(False):
                self._splits[edges._variant] = SplitEdges(edges, self._routes)
        out: Tensor = OverlappedSum.apply(x, self._splits[edges._variant], reduce, False)
        return out

    def _unread(self, x: Tensor) -> Tensor:
        """For each of `nodes`, whether no edge of any rank leaves it."""
        return unread_sources(self.local, x)[: len(self.nodes)].index_fill(0, self._routes.rows, 0)

    def _check_rows(self, x: Tensor) -> None:
        if x.dim() == 0 or len(x) != len(self.nodes):
            raise ValueError(
                f"x must have {len(self.nodes)} rows, one for each node that rank {self.rank} "
                f"owns, got shape {list(x.shape)}. Pass x[graph.nodes]"
            )
        if x.device != self.device:
            raise ValueError(f"x must be on the graph's device, {self.device}, got {x.device}")


def partition(
    edge_index: Any,
    num_nodes: int,
    method: str = "auto",
    *,
    owners: Any = None,
    device: Any = None,
    group: Group = None,
) -> PartitionedGraph:
    """This rank's share of a square graph, which every rank has and passes.

    Args:
        method: "metis" (needs pymetis), "community", "random", or "auto": METIS if it is installed.
        owners: The rank that is to own each node, in place of a method.
        device: By default, that of `edge_index`.
    """
    rank, ranks = place(group)

    def on_host(name: str, ids: Any) -> Any:
        check(name, ids, INTEGERS)
        return ids.cpu().numpy() if isinstance(ids, Tensor) else ids

    def read() -> tuple[Any, Any]:
        given = None if owners is None else on_host("owners", owners)
        if given is not None and given.shape != (num_nodes,):
            raise ValueError(f"owners must have shape [{num_nodes}], got shape {list(given.shape)}")
        return on_host("edge_index", edge_index), given

    edges, chosen = together(read, group)
    if len(set(gather_objects((num_nodes, _digest(edges), _digest(chosen)), group))) > 1:
        raise ValueError("every rank must pass the same edge_index, num_nodes and owners")
    if chosen is None:
        chosen = from_first_rank(lambda: assign_owners(edges, num_nodes, ranks, method), group)
    if device is None:
        device = edge_index.device if isinstance(edge_index, Tensor) else "cpu"
    return PartitionedGraph(Cut(edges, chosen, ranks).part(rank), device, group)


def _digest(ids: Any) -> bytes | None:
    return None if ids is None else hashlib.sha256(np.ascontiguousarray(ids).data).digest()


def _check_parts_fit(part: Part, group: Group) -> list[int]:
    """Each rank's number of nodes. A message of the wrong size would abort the process."""
    own = part.rank, len(part.nodes), part.send_counts.tolist(), part.halo_counts.tolist()
    ranks, counts, sends, receives = zip(*gather_objects(own, group), strict=True)
    fits = list(ranks) == list(range(len(ranks))) and sum(counts) == part.total_nodes
    if not fits or list(sends) != [list(column) for column in zip(*receives, strict=False)]:
        raise ValueError(f"the {len(ranks)} ranks do not hold the parts of one partition, in order")
    return list(counts)
