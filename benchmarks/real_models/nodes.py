"""Classifying the nodes of one graph."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
from torch import Tensor, nn
from torch_geometric.utils import dropout_edge

from real_models.workload import Workload, classifying, read
from rowfold.cli.bench.sampler import Sampler


class TwoLayerGcn(nn.Module):
    """As Kipf and Welling (2017) have it."""

    def __init__(self, features: int, width: int, classes: int, edge_dropout: float = 0) -> None:
        super().__init__()
        self.first = pyg.GCNConv(features, width, cached=not edge_dropout)
        self.second = pyg.GCNConv(width, classes, cached=not edge_dropout)
        self.edge_dropout = edge_dropout

    def forward(self, x: Tensor, edge_index: Tensor) -> Any:
        if self.edge_dropout:
            edge_index, _ = dropout_edge(edge_index, self.edge_dropout, training=self.training)
        x = self.first(F.dropout(x, 0.5, self.training), edge_index).relu()
        return self.second(F.dropout(x, 0.5, self.training), edge_index)


class Residual(nn.Module):
    """The models of Platonov et al. (2023): each block is a norm, a layer and a small network."""

    def __init__(self, features: int, width: int, depth: int, layer: Callable[[], Any]) -> None:
        super().__init__()
        self.embed = nn.Sequential(nn.Linear(features, width), nn.Dropout(0.2), nn.GELU())
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(depth))
        self.layers = nn.ModuleList(layer() for _ in range(depth))
        self.networks = nn.ModuleList(
            nn.Sequential(nn.Dropout(0.2), nn.GELU(), nn.Linear(width, width), nn.Dropout(0.2))
            for _ in range(depth)
        )
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 2))

    def forward(self, x: Tensor, edge_index: Tensor) -> Any:
        x = self.embed(x)
        for norm, layer, network in zip(self.norms, self.layers, self.networks, strict=True):
            x = x + network(layer(norm(x), edge_index))
        return self.head(x)


def _full_batch(folder: Path, name: str, make: Callable[[int], nn.Module]) -> Workload:
    data = read(folder, f"graphs/{name}")
    loss = classifying(data["y"], data["train_mask"])
    return Workload(lambda: make(data["x"].shape[1]), (data["x"], data["edge_index"]), loss)


def planetoid_gcn(folder: Path) -> Workload:
    return _full_batch(folder, "cora", lambda features: TwoLayerGcn(features, 16, 7))


def drop_edge_gcn(folder: Path) -> Workload:
    return _full_batch(folder, "tolokers", lambda features: TwoLayerGcn(features, 128, 2, 0.3))


def residual_gcn(folder: Path) -> Workload:
    def layer() -> Any:
        return pyg.GCNConv(128, 128, cached=True)

    return _full_batch(folder, "tolokers", lambda features: Residual(features, 128, 5, layer))


def residual_gat(folder: Path) -> Workload:
    def layer() -> Any:
        return pyg.GATConv(512, 64, heads=8)

    return _full_batch(folder, "minesweeper", lambda features: Residual(features, 512, 3, layer))


def sampled_sage(folder: Path) -> Workload:
    """The graph has no features, so they are random."""
    data = read(folder, "graphs/github")
    seeds = torch.randperm(len(data["y"]))[:1024]
    batch = Sampler(data["edge_index"], len(data["y"])).sample(seeds, (15, 10, 5))
    return Workload(
        lambda: pyg.GraphSAGE(128, 256, 3, 2, dropout=0.5),
        (torch.randn(len(batch.nodes), 128), batch.edge_index),
        classifying(data["y"][seeds]),
        lambda model, *arguments: model(*arguments)[: len(seeds)],
        is_batched=True,
    )
