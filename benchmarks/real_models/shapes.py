"""Point clouds and a mesh. The neighbours are found beforehand, from the positions."""

from pathlib import Path
from typing import Any

import torch
import torch_geometric.nn as pyg
from published_layers import MeshGraphNet, mlp
from torch import Tensor, nn

from real_models.workload import Workload, classifying, read, regressing

_CLOUDS, _POINTS = 8, 1024


class Dgcnn(nn.Module):
    """Wang et al. (2019)."""

    def __init__(self) -> None:
        super().__init__()
        self.first = pyg.EdgeConv(pyg.MLP([6, 64, 64, 64]))
        self.second = pyg.EdgeConv(pyg.MLP([128, 128]))
        self.wide = nn.Linear(192, 1024)
        self.last = pyg.MLP([1024, 512, 256, 10], dropout=0.5, norm=None)

    def forward(self, pos: Tensor, near: Tensor, alike: Tensor, batch: Tensor) -> Any:
        x = self.first(pos, near)
        x = self.wide(torch.cat([x, self.second(x, alike)], dim=1))
        return self.last(pyg.global_max_pool(x, batch))


class PointNet(nn.Module):
    """Qi et al. (2017). Each level keeps some of the points before it."""

    def __init__(self) -> None:
        super().__init__()
        self.levels = nn.ModuleList(
            pyg.PointNetConv(pyg.MLP(widths), add_self_loops=False)
            for widths in ([3, 64, 64, 128], [131, 128, 128, 256])
        )
        self.wide = pyg.MLP([259, 256, 512, 1024])
        self.last = pyg.MLP([1024, 512, 256, 10], dropout=0.5, norm=None)

    def forward(self, pos: Tensor, batch: Tensor, levels: list[tuple[Tensor, Tensor]]) -> Any:
        x = None
        for layer, (kept, edges) in zip(self.levels, levels, strict=True):
            x = layer((x, None if x is None else x[kept]), (pos, pos[kept]), edges)
            pos, batch = pos[kept], batch[kept]
        assert x is not None
        return self.last(pyg.global_max_pool(self.wide(torch.cat([x, pos], dim=1)), batch))


class Simulator(nn.Module):
    """Pfaff et al. (2021), with five steps."""

    def __init__(self, width: int = 128) -> None:
        super().__init__()
        self.nodes = nn.Sequential(mlp(5, width, width), nn.LayerNorm(width))
        self.edges = nn.Sequential(mlp(3, width, width), nn.LayerNorm(width))
        self.steps = nn.ModuleList(MeshGraphNet(width) for _ in range(5))
        self.last = mlp(width, width, 2)

    def forward(self, x: Tensor, edge_index: Tensor, edge_attr: Tensor) -> Any:
        x, e = self.nodes(x), self.edges(edge_attr)
        for step in self.steps:
            x, e = step(x, edge_index, e)
        return self.last(x)


def _clouds(folder: Path) -> tuple[Tensor, Tensor, Any]:
    data = read(folder, "structured/modelnet10")
    chosen = torch.randperm(len(data["y"]))[:_CLOUDS]
    batch = torch.arange(_CLOUDS).repeat_interleave(_POINTS)
    return data["pos"][chosen], batch, classifying(data["y"][chosen])


def _nearest(points: Tensor, centres: Tensor, count: int, radius: float = torch.inf) -> Tensor:
    """The edges to each centre from the nearest points of its own cloud."""
    distances, sources = torch.cdist(centres, points).topk(count, largest=False)
    sources = sources + torch.arange(_CLOUDS).view(-1, 1, 1) * points.shape[1]
    targets = torch.arange(sources.numel()) // count
    return torch.stack([sources.flatten(), targets])[:, distances.flatten() < radius]


def dgcnn(folder: Path) -> Workload:
    pos, batch, loss = _clouds(folder)
    edges = _nearest(pos, pos, 20)
    return Workload(Dgcnn, (pos.flatten(0, 1), edges, edges, batch), loss, is_batched=True)


def pointnet(folder: Path) -> Workload:
    pos, batch, loss = _clouds(folder)
    levels, points = [], pos
    for stride, radius in ((2, 0.2), (4, 0.4)):
        kept = torch.arange(0, _CLOUDS * points.shape[1], stride)
        levels.append((kept, _nearest(points, points[:, ::stride], 64, radius)))
        points = points[:, ::stride]
    return Workload(PointNet, (pos.flatten(0, 1), batch, levels), loss, is_batched=True)


def mesh_graph_net(folder: Path) -> Workload:
    """The mesh has no flow on it, so the target is random."""
    data = read(folder, "structured/naca0012")
    pos, edges = data["pos"], data["edge_index"]
    x = torch.cat([pos, nn.functional.one_hot(data["node_type"])], dim=1)
    offset = pos[edges[0]] - pos[edges[1]]
    edge_attr = torch.cat([offset, offset.norm(dim=1, keepdim=True)], dim=1)
    return Workload(Simulator, (x, edges, edge_attr), regressing(torch.randn_like(pos)))
