"""Neighbour sampling in torch's own operators, since PyG's loader needs a compiled extension."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from rowfold.cli.bench import inputs


@dataclass(frozen=True)
class Sample:
    """A batch as PyG's NeighborLoader lays it out: the seeds first, then hop by hop."""

    nodes: Tensor  # Their ids in the whole graph.
    edge_index: Tensor
    nodes_per_hop: list[int]
    edges_per_hop: list[int]

    @property
    def counts(self) -> dict[str, list[int]]:
        """The keywords that make PyG's ready-made models trim."""
        return {
            "num_sampled_nodes_per_hop": self.nodes_per_hop,
            "num_sampled_edges_per_hop": self.edges_per_hop,
        }


class Sampler:
    def __init__(self, edge_index: Tensor, num_nodes: int) -> None:
        self.sources = inputs.edges_by_target(edge_index, num_nodes)[0]
        self.degree = torch.bincount(edge_index[1], minlength=num_nodes)
        self.first_edge = self.degree.cumsum(0) - self.degree
        self.generator = inputs.seeded(0)

    def sample(self, seeds: Tensor, fanouts: Sequence[int]) -> Sample:
        """Each hop draws up to its fanout of the in-edges of each new node, without replacement."""
        position = torch.full_like(self.degree, -1)
        position[seeds] = torch.arange(len(seeds))
        hops, edges = [seeds], []
        for fanout in fanouts:
            sources, targets = self._draw(hops[-1], fanout)
            new = sources[position[sources] < 0].unique()
            position[new] = sum(map(len, hops)) + torch.arange(len(new))
            hops.append(new)
            edges.append(position[torch.stack([sources, targets])])
        counts = [len(hop) for hop in hops], [hop.shape[1] for hop in edges]
        return Sample(torch.cat(hops), torch.cat(edges, dim=1), *counts)

    def _draw(self, nodes: Tensor, fanout: int) -> tuple[Tensor, Tensor]:
        # Floyd's algorithm, on every node at once.
        degree = self.degree[nodes].unsqueeze(1)
        chosen = degree.new_empty(len(nodes), 0)
        for turn in range(fanout):
            last = degree.clamp(min=fanout) - fanout + turn
            draw = torch.randint(2**62, degree.shape, generator=self.generator) % (last + 1)
            is_taken = (chosen == draw).any(dim=1, keepdim=True)
            chosen = torch.cat([chosen, torch.where(is_taken, last, draw)], dim=1)
        exists = chosen < degree
        edges = (self.first_edge[nodes].unsqueeze(1) + chosen)[exists]
        return self.sources[edges], nodes.unsqueeze(1).expand_as(chosen)[exists]
