"""Predicting a number for each molecule of a batch."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
from published_layers import BondEncoder, OgbGcn, OgbGin, mlp
from torch import Tensor, nn

from real_models.workload import Arrays, Workload, read, regressing

_ATOM_KINDS = (119, 5, 12, 12, 10, 6, 6, 2, 2)


class AtomEncoder(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(kinds, width) for kinds in _ATOM_KINDS)

    def forward(self, atoms: Tensor) -> Any:
        return sum(table(atoms[:, column]) for column, table in enumerate(self.tables))


class OgbModel(nn.Module):
    """The Open Graph Benchmark's baseline (Hu et al., 2020): five layers, 300 wide."""

    def __init__(self, layer: Callable[[int], nn.Module]) -> None:
        super().__init__()
        self.atoms, self.last = AtomEncoder(300), nn.Linear(300, 1)
        self.layers = nn.ModuleList(layer(300) for _ in range(5))
        self.norms = nn.ModuleList(nn.BatchNorm1d(300) for _ in range(5))

    def forward(self, atoms: Tensor, edge_index: Tensor, bonds: Tensor, batch: Tensor) -> Any:
        x = self.atoms(atoms)
        for layer, norm in zip(self.layers, self.norms, strict=True):
            x = norm(layer(x, edge_index, bonds))
            x = F.dropout(x if layer is self.layers[-1] else x.relu(), 0.5, self.training)
        return self.last(pyg.global_mean_pool(x, batch))


class Gps(nn.Module):
    """Rampášek et al. (2022): GINE beside attention among all the atoms of a molecule."""

    def __init__(self, width: int = 64) -> None:
        super().__init__()
        self.atoms, self.bonds = AtomEncoder(width), BondEncoder(width)
        self.layers = nn.ModuleList(
            pyg.GPSConv(width, pyg.GINEConv(mlp(width, width, width)), heads=4) for _ in range(10)
        )
        self.last = mlp(width, width // 2, 1)

    def forward(self, atoms: Tensor, edge_index: Tensor, bonds: Tensor, batch: Tensor) -> Any:
        x, edge_attr = self.atoms(atoms), self.bonds(bonds)
        for layer in self.layers:
            x = layer(x, edge_index, batch, edge_attr=edge_attr)
        return self.last(pyg.global_add_pool(x, batch))


class GivenPairs(nn.Module):
    """Stands for SchNet's search for neighbours."""

    def __init__(self, pairs: Tensor) -> None:
        super().__init__()
        self.pairs = pairs

    def forward(self, pos: Tensor, batch: Tensor) -> tuple[Tensor, Tensor]:
        pairs = self.pairs.clone()
        return pairs, (pos[pairs[0]] - pos[pairs[1]]).norm(dim=-1)


def _members(data: Arrays, size: int) -> Tensor:
    return torch.arange(size).repeat_interleave(data["node_ptr"][: size + 1].diff())


def _batch(
    folder: Path, name: str, size: int, make: Callable[[], nn.Module], dtype: Any = torch.int64
) -> Workload:
    data = read(folder, f"structured/{name}")
    batch, edges = _members(data, size), int(data["edge_ptr"][size])
    atoms, bonds = data["x"][: len(batch)].to(dtype), data["edge_attr"][:edges].to(dtype)
    arguments = atoms, data["edge_index"][:, :edges].contiguous(), bonds, batch
    return Workload(make, arguments, regressing(data["y"][:size]), is_batched=True)


def ogb_gin(folder: Path) -> Workload:
    return _batch(folder, "lipophilicity", 32, lambda: OgbModel(OgbGin))


def ogb_gcn(folder: Path) -> Workload:
    return _batch(folder, "lipophilicity", 32, lambda: OgbModel(OgbGcn))


def gps(folder: Path) -> Workload:
    return _batch(folder, "lipophilicity", 32, Gps)


def attentive_fp(folder: Path) -> Workload:
    def make() -> Any:
        return pyg.AttentiveFP(9, 200, 1, 3, num_layers=2, num_timesteps=2, dropout=0.2)

    return _batch(folder, "esol", 200, make, torch.float32)


def schnet(folder: Path) -> Workload:
    """The loss is on the forces, which are a gradient. The data has none, so the target is 0."""
    data = read(folder, "structured/qm7")
    batch = _members(data, 32)
    pos = data["pos"][: len(batch)]
    is_near = (torch.cdist(pos, pos) < 5) & (batch == batch.unsqueeze(1))
    pairs = is_near.fill_diagonal_(False).nonzero().T.flip(0)

    def predict(model: Any, z: Tensor, pos: Tensor, batch: Tensor) -> Tensor:
        is_training = torch.is_grad_enabled()
        with torch.enable_grad():
            energy = model(z, pos.requires_grad_(), batch)
            (forces,) = torch.autograd.grad(-energy.sum(), pos, create_graph=is_training)
        return torch.cat([energy.flatten(), forces.flatten()])

    return Workload(
        lambda: pyg.SchNet(cutoff=5, interaction_graph=GivenPairs(pairs)),
        (data["z"][: len(batch)], pos, batch),
        regressing(torch.cat([data["y"][:32] / 1000, torch.zeros(pos.numel())])),
        predict,
        is_batched=True,
    )
