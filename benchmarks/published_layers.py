"""Layers from papers, written for PyG in the usual way, with no thought of rowfold.

Each takes the width of its features, and is called with node features, edges and one more tensor.
"""

import itertools
import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric.nn import MessagePassing
from torch_geometric.utils import degree, scatter

BOND_KINDS = (5, 6, 2)
RELATIONS = 12
GAUSSIANS = 50


def mlp(*widths: int, activation: type[nn.Module] = nn.ReLU) -> nn.Sequential:
    layers: list[nn.Module] = []
    for inputs, outputs in itertools.pairwise(widths):
        layers += [nn.Linear(inputs, outputs), activation()]
    return nn.Sequential(*layers[:-1])


class BondEncoder(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(kinds, width) for kinds in BOND_KINDS)

    def forward(self, bonds: Tensor) -> Any:
        out = 0
        for column, table in enumerate(self.tables):
            out += table(bonds[:, column])
        return out


class OgbGin(MessagePassing):
    """The Open Graph Benchmark's GIN for molecules (Hu et al., 2020)."""

    def __init__(self, width: int) -> None:
        super().__init__("add")
        self.mlp, self.bonds = mlp(width, 2 * width, width), BondEncoder(width)
        self.eps = nn.Parameter(torch.zeros(1))

    def forward(self, x: Tensor, edge_index: Tensor, bonds: Tensor) -> Any:
        neighbours = self.propagate(edge_index, x=x, edge_attr=self.bonds(bonds))
        return self.mlp((1 + self.eps) * x + neighbours)

    def message(self, x_j: Tensor, edge_attr: Tensor) -> Any:
        return F.relu(x_j + edge_attr)


class OgbGcn(MessagePassing):
    """Its GCN, here with the bonds encoded within the message."""

    def __init__(self, width: int) -> None:
        super().__init__("add")
        self.linear, self.bonds = nn.Linear(width, width), BondEncoder(width)
        self.root = nn.Parameter(torch.randn(1, width))

    def forward(self, x: Tensor, edge_index: Tensor, bonds: Tensor) -> Any:
        x, (row, col) = self.linear(x), edge_index
        deg = degree(row, x.size(0), dtype=x.dtype) + 1
        norm = deg.pow(-0.5)[row] * deg.pow(-0.5)[col]
        neighbours = self.propagate(edge_index, x=x, bonds=bonds, norm=norm)
        return neighbours + F.relu(x + self.root) / deg.view(-1, 1)

    def message(self, x_j: Tensor, bonds: Tensor, norm: Tensor) -> Any:
        return norm.view(-1, 1) * F.relu(x_j + self.bonds(bonds))


class ShiftedSoftplus(nn.Module):
    def forward(self, x: Tensor) -> Any:
        return F.softplus(x) - math.log(2)


class SchNetFilter(MessagePassing):
    """The continuous-filter convolution (Schütt et al., 2017)."""

    def __init__(self, width: int) -> None:
        super().__init__("add")
        self.filter = mlp(GAUSSIANS, width, width, activation=ShiftedSoftplus)
        self.before, self.after = nn.Linear(width, width, bias=False), nn.Linear(width, width)
        self.register_buffer("centres", torch.linspace(0, 5, GAUSSIANS))

    def forward(self, x: Tensor, edge_index: Tensor, pos: Tensor) -> Any:
        return self.after(self.propagate(edge_index, x=self.before(x), pos=pos))

    def message(self, x_j: Tensor, pos_i: Tensor, pos_j: Tensor) -> Any:
        distance = (pos_i - pos_j).norm(dim=-1)
        basis = torch.exp(-2.5 * (distance.view(-1, 1) - self.centres.view(1, -1)) ** 2)
        cutoff = 0.5 * (torch.cos(distance * math.pi / 10.0) + 1.0)
        return x_j * (self.filter(basis) * cutoff.view(-1, 1))


class Egnn(MessagePassing):
    """The E(n)-equivariant layer (Satorras et al., 2021). It also moves the positions."""

    def __init__(self, width: int) -> None:
        super().__init__("add")
        self.edge = nn.Sequential(mlp(2 * width + 1, width, width, activation=nn.SiLU), nn.SiLU())
        self.move = mlp(width, width, 1, activation=nn.SiLU)
        self.node = mlp(2 * width, width, width, activation=nn.SiLU)

    def forward(self, x: Tensor, edge_index: Tensor, pos: Tensor) -> Any:
        return self.propagate(edge_index, x=x, pos=pos)

    def message(self, x_i: Tensor, x_j: Tensor, pos_i: Tensor, pos_j: Tensor) -> tuple[Tensor, ...]:
        offset = pos_i - pos_j
        m = self.edge(torch.cat([x_i, x_j, (offset**2).sum(1, keepdim=True)], dim=1))
        return m, offset * self.move(m)

    def aggregate(
        self, inputs: tuple[Tensor, ...], index: Tensor, dim_size: int
    ) -> tuple[Tensor, ...]:
        m, moves = inputs
        return scatter(m, index, 0, dim_size), scatter(moves, index, 0, dim_size, "mean")

    def update(self, inputs: tuple[Tensor, ...], x: Tensor, pos: Tensor) -> tuple[Tensor, Tensor]:
        return x + self.node(torch.cat([x, inputs[0]], dim=1)), pos + inputs[1]


class GatedGcn(MessagePassing):
    """Residual gated convolution with edge features (Bresson and Laurent, 2017)."""

    def __init__(self, width: int) -> None:
        super().__init__("add")
        self.a, self.b, self.c, self.d, self.f = (nn.Linear(width, width) for _ in range(5))

    def forward(self, x: Tensor, edge_index: Tensor, e: Tensor) -> tuple[Tensor, Tensor]:
        out, e = self.propagate(edge_index, b=self.b(x), d=self.d(x), f=self.f(x), c=self.c(e))
        return self.a(x) + out, e

    def message(self, d_i: Tensor, f_j: Tensor, c: Tensor) -> Any:
        self.e = d_i + f_j + c
        return torch.sigmoid(self.e)

    def aggregate(self, gate: Tensor, index: Tensor, b_j: Tensor, dim_size: int) -> Any:
        return scatter(gate * b_j, index, 0, dim_size) / (scatter(gate, index, 0, dim_size) + 1e-6)

    def update(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        e = self.e
        del self.e
        return inputs, e


class CompGcn(MessagePassing):
    """Composition of entities and relations by a product (Vashishth et al., 2020)."""

    def __init__(self, width: int) -> None:
        super().__init__("add")
        self.relations = nn.Parameter(torch.randn(RELATIONS, width))
        self.weight = nn.Parameter(torch.randn(width, width) / math.sqrt(width))

    def forward(self, x: Tensor, edge_index: Tensor, edge_type: Tensor) -> Any:
        scale = degree(edge_index[1], x.size(0), dtype=x.dtype).clamp(min=1).rsqrt()
        norm = scale[edge_index[0]] * scale[edge_index[1]]
        return self.propagate(edge_index, x=x, edge_type=edge_type, rel=self.relations, norm=norm)

    def message(self, x_j: Tensor, edge_type: Tensor, rel: Tensor, norm: Tensor) -> Any:
        composed = x_j * torch.index_select(rel, 0, edge_type)
        return torch.mm(composed, self.weight) * norm.view(-1, 1)


class MeshGraphNet(MessagePassing):
    """One step of the processor (Pfaff et al., 2021). It also updates the edges."""

    def __init__(self, width: int) -> None:
        super().__init__("add")
        self.edge = nn.Sequential(mlp(3 * width, width, width), nn.LayerNorm(width))
        self.node = nn.Sequential(mlp(2 * width, width, width), nn.LayerNorm(width))

    def forward(self, x: Tensor, edge_index: Tensor, e: Tensor) -> tuple[Tensor, Tensor]:
        out, e = self.propagate(edge_index, x=x, e=e)
        return x + self.node(torch.cat([x, out], dim=1)), e

    def message(self, x_i: Tensor, x_j: Tensor, e: Tensor) -> Any:
        return self.edge(torch.cat([x_i, x_j, e], dim=1)) + e

    def aggregate(self, inputs: Tensor, index: Tensor, dim_size: int) -> tuple[Tensor, Tensor]:
        return scatter(inputs, index, 0, dim_size), inputs


def third_argument(layer: type, nodes: int, edges: int, width: int) -> Tensor:
    """A random one, for any of the layers above."""
    if layer in (OgbGin, OgbGcn):
        return torch.stack([torch.randint(kinds, (edges,)) for kinds in BOND_KINDS], dim=1)
    if layer is CompGcn:
        return torch.randint(RELATIONS, (edges,))
    return torch.randn(nodes, 3) if layer in (SchNetFilter, Egnn) else torch.randn(edges, width)


LAYERS = (OgbGin, OgbGcn, SchNetFilter, Egnn, GatedGcn, CompGcn, MeshGraphNet)
