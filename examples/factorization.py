"""Recommend places from who visited what. One line makes its tables cost only the rows it reads.

    python examples/factorization.py gowalla.npz
    python examples/factorization.py gowalla.npz --torch    # the same without that line

The file holds `user`, `item` and `is_test`, each [visits], and `num_users` and `num_items`.
The model learns to score a visited item above a random one (Bayesian personalised ranking).
"""

import argparse

import numpy as np
import torch
from torch import Tensor, nn

import rowfold as rf

WIDTH = 32
BATCH = 8192
LEARNING_RATE = 0.1
EPS = 1e-3


class Recommender(nn.Module):
    def __init__(self, num_users: int, num_items: int) -> None:
        super().__init__()
        self.users, self.items = nn.Embedding(num_users, WIDTH), nn.Embedding(num_items, WIDTH)
        for weight in self.parameters():
            nn.init.normal_(weight, std=0.1)

    def forward(self, visits: Tensor) -> Tensor:
        """How far each visit's item scores above a random item."""
        user, item = visits.unbind(1)
        other = torch.randint_like(item, self.items.num_embeddings)
        scores: Tensor = self.users(user) * (self.items(item) - self.items(other))
        return scores.sum(dim=1)


def main() -> None:
    parser = argparse.ArgumentParser(description="Factorise who visited what.")
    parser.add_argument("path", help="the data, such as gowalla.npz")
    parser.add_argument("--torch", action="store_true", help="leave rowfold out")
    parser.add_argument("--epochs", type=int, default=5)
    args = parser.parse_args()

    data = np.load(args.path)
    visits = torch.from_numpy(np.stack([data["user"], data["item"]], axis=1)).long()
    is_test = torch.from_numpy(data["is_test"])
    train, test = visits[~is_test], visits[is_test]

    torch.manual_seed(0)
    model = Recommender(int(data["num_users"]), int(data["num_items"]))
    if not args.torch:
        rf.accelerate(model)
    optimizer = torch.optim.Adagrad(model.parameters(), lr=LEARNING_RATE, eps=EPS)

    for epoch in range(1, args.epochs + 1):
        total = 0.0
        for batch in train[torch.randperm(len(train))].split(BATCH):
            loss = -nn.functional.logsigmoid(model(batch)).sum()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.item()
        with torch.no_grad():
            auc = (model(test) > 0).float().mean()
        print(f"epoch {epoch}: loss {total / len(train):.6f}, test AUC {auc:.4f}")


if __name__ == "__main__":
    main()
