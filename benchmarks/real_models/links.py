"""Predicting links."""

from pathlib import Path
from typing import Any

import torch
import torch_geometric.nn as pyg
from torch import Tensor, nn
from torch_geometric.utils import negative_sampling

from real_models.workload import Workload, half_are_true, read, regressing


class Encoder(nn.Module):
    def __init__(self, first: nn.Module, second: nn.Module) -> None:
        super().__init__()
        self.first, self.second = first, second

    def forward(self, x: Tensor, edge_index: Tensor) -> Any:
        return self.second(self.first(x, edge_index).relu(), edge_index)


class DotPredictor(nn.Module):
    def __init__(self, features: int) -> None:
        super().__init__()
        self.encode = Encoder(pyg.GCNConv(features, 128), pyg.GCNConv(128, 64))

    def decode(self, z: Tensor, pairs: Tensor) -> Tensor:
        return (z[pairs[0]] * z[pairs[1]]).sum(dim=-1)


class RatingPredictor(nn.Module):
    def __init__(self, users: int, metadata: Any, width: int) -> None:
        super().__init__()
        self.users = nn.Embedding(users, width)
        layers = (pyg.SAGEConv((-1, -1), width) for _ in range(2))
        self.encoder = pyg.to_hetero(Encoder(*layers), metadata)
        self.hidden, self.last = nn.Linear(2 * width, width), nn.Linear(width, 1)

    def forward(self, genres: Tensor, edges: dict[Any, Tensor], pairs: Tensor) -> Any:
        z = self.encoder({"user": self.users.weight, "movie": genres}, edges)
        both = torch.cat([z["user"][pairs[0]], z["movie"][pairs[1]]], dim=-1)
        return self.last(self.hidden(both).relu()).view(-1)


def link_prediction(folder: Path) -> Workload:
    data = read(folder, "graphs/amazon_photo")
    x, edges = data["x"], data["edge_index"]
    true = edges[:, edges[0] < edges[1]]

    def predict(model: Any, x: Tensor, edges: Tensor) -> Any:
        pairs = torch.cat([true, torch.randint(len(x), true.shape)], dim=1)
        return model.decode(model.encode(x, edges), pairs)

    return Workload(lambda: DotPredictor(x.shape[1]), (x, edges), half_are_true, predict)


def autoencoder(folder: Path) -> Workload:
    """Its loss draws the false links with PyG's `negative_sampling`."""
    data = read(folder, "graphs/amazon_photo")
    draw = torch.compiler.disable(negative_sampling)  # Tracing its loop would fill the memory.
    return Workload(
        lambda: pyg.GAE(Encoder(pyg.GCNConv(data["x"].shape[1], 32), pyg.GCNConv(32, 16))),
        (data["x"], data["edge_index"]),
        lambda loss: loss,
        lambda model, x, edges: model.recon_loss(
            model.encode(x, edges), edges, draw(edges, len(x))
        ),
        samples=True,
    )


def lightgcn(folder: Path) -> Workload:
    data = read(folder, "recsys/gowalla")
    users, items = int(data["num_users"]), int(data["num_items"])
    visits = torch.stack([data["user"], data["item"] + users])[:, ~data["is_test"]]

    def predict(model: Any, edges: Tensor) -> Any:
        true = visits[:, torch.randint(visits.shape[1], (8192,))]
        false = torch.stack([true[0], torch.randint(users, users + items, (8192,))])
        return model(edges, torch.cat([true, false], dim=1))

    def ranking(scores: Tensor) -> Tensor:
        true, false = scores.chunk(2)
        return -torch.nn.functional.logsigmoid(true - false).mean()

    edges = torch.cat([visits, visits.flip(0)], dim=1)
    return Workload(lambda: pyg.models.LightGCN(users + items, 64, 2), (edges,), ranking, predict)


def ratings(folder: Path) -> Workload:
    data = read(folder, "recsys/movielens_small")
    pairs, counts = torch.stack([data["user"], data["item"]]), data["genre_offsets"].diff()
    genres = torch.zeros(len(counts), 20)
    genres[torch.arange(len(counts)).repeat_interleave(counts), data["genre_indices"]] = 1
    edges = {("user", "rates", "movie"): pairs, ("movie", "rated_by", "user"): pairs.flip(0)}
    return Workload(
        lambda: RatingPredictor(int(data["num_users"]), (["user", "movie"], list(edges)), 64),
        (genres, edges, pairs),
        regressing(data["rating"]),
    )
