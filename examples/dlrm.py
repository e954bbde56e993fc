"""Train a small DLRM to predict clicks, with a table for each field.

    python examples/dlrm.py criteo_tiny.npz
    python examples/dlrm.py criteo_tiny.npz --torch    # the same without rowfold

The file holds `dense` [samples, counts], `sparse` [samples, fields], the fields'
`cardinalities`, and `label` [samples].
"""

import argparse

import numpy as np
import torch
from torch import Tensor, nn

import rowfold as rf

WIDTH = 16
BATCH = 128
LEARNING_RATE = 0.02
EPS = 1e-4


class DLRM(nn.Module):
    """Dense features and each field become vectors, whose pairwise products feed an MLP."""

    def __init__(self, num_dense: int, tables: list[nn.Module]) -> None:
        super().__init__()
        self.tables = nn.ModuleList(tables)
        self.bottom = nn.Sequential(nn.Linear(num_dense, 64), nn.ReLU(), nn.Linear(64, WIDTH))
        pairs = len(tables) * (len(tables) + 1) // 2
        self.top = nn.Sequential(nn.Linear(WIDTH + pairs, 64), nn.ReLU(), nn.Linear(64, 1))

    def forward(self, dense: Tensor, sparse: Tensor) -> Tensor:
        fields = [table(ids) for table, ids in zip(self.tables, sparse.split(1, 1), strict=True)]
        vectors = torch.stack([self.bottom(dense), *fields], dim=1)
        i, j = torch.tril_indices(vectors.shape[1], vectors.shape[1], offset=-1)
        products = (vectors @ vectors.mT)[:, i, j]
        logits: Tensor = self.top(torch.cat([vectors[:, 0], products], dim=1))
        return logits.squeeze(1)


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a small DLRM to predict clicks.")
    parser.add_argument("path", help="the data, such as criteo_tiny.npz")
    parser.add_argument("--torch", action="store_true", help="leave rowfold out")
    parser.add_argument("--epochs", type=int, default=3)
    args = parser.parse_args()

    data = np.load(args.path)
    dense = torch.from_numpy(data["dense"]).nan_to_num().clamp(min=0).log1p()
    sparse = torch.from_numpy(data["sparse"]).long()
    labels = torch.from_numpy(data["label"]).float()

    torch.manual_seed(0)
    weights = (0.05 * torch.randn(int(rows), WIDTH) for rows in data["cardinalities"])
    model = DLRM(dense.shape[1], [nn.EmbeddingBag.from_pretrained(w, False) for w in weights])
    if not args.torch:
        rf.accelerate(model)
    optimizer = torch.optim.Adagrad(model.parameters(), lr=LEARNING_RATE, eps=EPS)

    for epoch in range(1, args.epochs + 1):
        total = 0.0
        for batch in torch.randperm(len(labels)).split(BATCH):
            logits = model(dense[batch], sparse[batch])
            loss = nn.functional.binary_cross_entropy_with_logits(logits, labels[batch])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.item() * len(batch)
        print(f"epoch {epoch}: loss {total / len(labels):.6f}")


if __name__ == "__main__":
    main()
