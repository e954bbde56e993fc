"""Tell spheres, cubes and cylinders apart with a small PointNet++. One line is rowfold's.

python examples/point_clouds.py
"""

import argparse

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric import seed_everything
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader
from torch_geometric.nn import MLP, PointNetConv, fps, global_mean_pool, radius

import rowfold as rf

rf.patch()

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=8)
args = parser.parse_args()


def random_shape(label: int) -> Data:
    """Each shape is where some norm is 1."""
    pos = torch.randn(256, 3)
    norms = pos.norm(dim=1), pos.abs().amax(1), pos[:, :2].norm(dim=1).maximum(pos[:, 2].abs())
    pos = pos / norms[label][:, None] * (0.7 + 0.3 * torch.rand(3))
    return Data(pos=pos, y=torch.tensor([label]))


class PointNet(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        layers = MLP([3, 32, 32]), MLP([32 + 3, 64, 64])
        self.convs = torch.nn.ModuleList(PointNetConv(mlp, add_self_loops=False) for mlp in layers)
        self.head = MLP([64, 64, 3], norm=None)

    def forward(self, pos: Tensor, batch: Tensor) -> Tensor:
        x = None
        for conv, reach in zip(self.convs, (0.5, 1.0), strict=True):
            centres = fps(pos, batch, ratio=0.25)
            edge_index = radius(pos, pos[centres], reach, batch, batch[centres]).flip(0)
            x = conv((x, None), (pos, pos[centres]), edge_index).relu()
            pos, batch = pos[centres], batch[centres]
        return self.head(global_mean_pool(x, batch))


seed_everything(0)
shapes = [random_shape(i % 3) for i in range(480)]
train, test = DataLoader(shapes[:384], 16, shuffle=True), next(iter(DataLoader(shapes[384:], 96)))
model = PointNet()
optimizer = torch.optim.Adam(model.parameters(), lr=0.002)

for epoch in range(1, args.epochs + 1):
    model.train()
    total = 0.0
    for batch in train:
        optimizer.zero_grad()
        loss = F.cross_entropy(model(batch.pos, batch.batch), batch.y)
        loss.backward()
        optimizer.step()
        total += loss.item()
    model.eval()
    with torch.no_grad():
        accuracy = (model(test.pos, test.batch).argmax(1) == test.y).float().mean()
    print(f"epoch {epoch}: loss {total / len(train):.5f}, test accuracy {accuracy:.3f}")
