"""Graphs with several types of node or of edge."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
from torch import Tensor, nn
from torch_geometric.utils import degree

from real_models.links import Encoder
from real_models.workload import Arrays, Workload, classifying, half_are_true, read

Edges = dict[Any, Tensor]


class TypedClassifier(nn.Module):
    """The types that have no features get embeddings."""

    def __init__(self, data: Arrays, target: str, width: int, layers: list[nn.Module]) -> None:
        super().__init__()
        self.target, self.layers = target, nn.ModuleList(layers)
        self.first = nn.Linear(data["x"].shape[1], width)
        self.last = nn.Linear(width, int(data["y"].max()) + 1)
        others = (name for name in _metadata(data)[0] if name != target)
        self.tables = nn.ParameterDict(
            {name: torch.randn(int(data[f"num_nodes__{name}"]), width) for name in others}
        )

    def forward(self, x: Tensor, edges: Edges) -> Any:
        features = {self.target: self.first(x).relu(), **self.tables}
        for layer in self.layers:
            features = layer(features, edges)
        return self.last(features[self.target])


class Han(nn.Module):
    def __init__(self, features: int, paths: list[Any]) -> None:
        super().__init__()
        self.layer = pyg.HANConv(features, 128, (["paper"], paths), heads=8, dropout=0.6)
        self.last = nn.Linear(128, 3)

    def forward(self, x: Tensor, edges: Edges) -> Any:
        return self.last(self.layer({"paper": x}, edges)["paper"])


class Rgcn(nn.Module):
    """The encoder of Schlichtkrull et al. (2018), with the DistMult decoder."""

    def __init__(self, entities: int, relations: int, width: int, **options: int) -> None:
        super().__init__()
        self.entities = nn.Parameter(torch.randn(entities, width))
        self.relations = nn.Parameter(torch.randn(relations, width) / width)
        self.first = pyg.RGCNConv(width, width, 2 * relations, **options)
        self.second = pyg.RGCNConv(width, width, 2 * relations, **options)

    def forward(self, edge_index: Tensor, edge_type: Tensor, triples: Tensor) -> Any:
        z = self.first(self.entities, edge_index, edge_type).relu()
        z = self.second(F.dropout(z, 0.2, self.training), edge_index, edge_type)
        head, relation, tail = triples
        return torch.sum(z[head] * self.relations[relation] * z[tail], dim=1)


class CompGcnLayer(pyg.MessagePassing):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__("add")
        self.forwards, self.backwards, self.loops, self.relations = (
            nn.Linear(inputs, outputs, bias=False) for _ in range(4)
        )
        self.own, self.norm = nn.Parameter(torch.randn(inputs)), nn.BatchNorm1d(outputs)

    def forward(self, x: Tensor, rel: Tensor, edge_index: Tensor, edge_type: Tensor) -> Any:
        out = self.loops(x * self.own)
        halves = edge_index.chunk(2, dim=1), edge_type.chunk(2), (self.forwards, self.backwards)
        for edges, types, linear in zip(*halves, strict=True):
            scale = degree(edges[0], len(x)).clamp(min=1).rsqrt()
            norm = scale[edges[0]] * scale[edges[1]]
            part = self.propagate(edges, x=x, types=types, rel=rel, norm=norm, w=linear.weight)
            out = out + F.dropout(part, 0.1, self.training)
        return self.norm(out / 3).tanh(), self.relations(rel)

    def message(self, x_j: Tensor, types: Tensor, rel: Tensor, norm: Tensor, w: Tensor) -> Any:
        return torch.mm(x_j * rel.index_select(0, types), w.T) * norm.view(-1, 1)


class CompGcn(nn.Module):
    """Vashishth et al. (2020). It scores every entity as the tail of each query."""

    def __init__(self, entities: int, relations: int) -> None:
        super().__init__()
        self.entities = nn.Parameter(torch.randn(entities, 100))
        self.relations = nn.Parameter(torch.randn(2 * relations, 100) / 10)
        self.layer = CompGcnLayer(100, 200)

    def forward(self, edge_index: Tensor, edge_type: Tensor, triples: Tensor) -> Any:
        z, rel = self.layer(self.entities, self.relations, edge_index, edge_type)
        return (z[triples[0]] * rel[triples[1]]) @ z.T


def _edges(data: Arrays) -> Edges:
    return {tuple(k.split("__")[1:]): x for k, x in data.items() if k.startswith("edge_index")}


def _metadata(data: Arrays) -> tuple[list[str], list[Any]]:
    return sorted({kind[0] for kind in _edges(data)}), list(_edges(data))


def _authors(folder: Path, layers: Callable[[Any], list[nn.Module]]) -> Workload:
    data = read(folder, "structured/dblp")
    return Workload(
        lambda: TypedClassifier(data, "author", 64, layers(_metadata(data))),
        (data["x"], _edges(data)),
        classifying(data["y"], data["train_mask"]),
    )


def hetero_sage(folder: Path) -> Workload:
    def layers(metadata: Any) -> list[nn.Module]:
        return [pyg.to_hetero(Encoder(pyg.SAGEConv(64, 64), pyg.SAGEConv(64, 64)), metadata)]

    return _authors(folder, layers)


def hgt(folder: Path) -> Workload:
    return _authors(folder, lambda kinds: [pyg.HGTConv(64, 64, kinds, heads=4) for _ in range(2)])


def han(folder: Path) -> Workload:
    """Papers are joined through an author, and through a subject, of which a tenth is kept."""
    data, paths = read(folder, "structured/acm"), {}
    for (source, _, middle), edges in _edges(data).items():
        if source == "paper":
            matrix = torch.sparse_coo_tensor(edges, torch.ones(edges.shape[1])).to_dense()
            joined = (matrix @ matrix.T).nonzero().T
            paths["paper", middle, "paper"] = joined[:, :: 10 if middle == "subject" else 1].clone()
    loss = classifying(data["y"], data["train_mask"])
    return Workload(lambda: Han(data["x"].shape[1], list(paths)), (data["x"], paths), loss)


def _knowledge(folder: Path) -> tuple[tuple[int, int], Tensor, Tensor, Tensor]:
    """The numbers of entities and relations; the edges and their types, both ways; the triples."""
    data = read(folder, "structured/fb15k_237")
    sizes, triples = (int(data["num_entities"]), int(data["num_relations"])), data["train"].T
    edges, types = triples[::2], triples[1]
    both_ways = torch.cat([edges, edges.flip(0)], dim=1), torch.cat([types, types + sizes[1]])
    return sizes, *both_ways, triples


def rgcn(folder: Path, width: int, **options: int) -> Workload:
    sizes, edges, types, true = _knowledge(folder)

    def predict(model: Any, *graph: Tensor) -> Any:
        false = torch.cat([true[:2], torch.randint(sizes[0], (1, true.shape[1]))])
        return model(*graph, torch.cat([true, false], dim=1))

    return Workload(lambda: Rgcn(*sizes, width, **options), (edges, types), half_are_true, predict)


def rgcn_blocks(folder: Path) -> Workload:
    return rgcn(folder, 100, num_blocks=5)


def rgcn_bases(folder: Path) -> Workload:
    return rgcn(folder, 32, num_bases=30)


def compgcn(folder: Path) -> Workload:
    sizes, edges, types, triples = _knowledge(folder)
    queries = triples[:, :128]
    return Workload(lambda: CompGcn(*sizes), (edges, types, queries), classifying(queries[2]))
