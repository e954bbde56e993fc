"""Train PyG's GraphSAGE on batches from its NeighborLoader, with no pyg-lib. One line is rowfold's.

python examples/sampled_training.py
"""

import argparse

import torch
import torch.nn.functional as F
from torch_geometric import seed_everything
from torch_geometric.data import Data
from torch_geometric.loader import NeighborLoader
from torch_geometric.nn import GraphSAGE

import rowfold as rf

rf.patch()

parser = argparse.ArgumentParser()
parser.add_argument("--nodes", type=int, default=100_000)
parser.add_argument("--epochs", type=int, default=3)
args = parser.parse_args()

# Most edges join nodes of one class. A node's own features are too noisy to tell which.
seed_everything(0)
classes, nodes = 8, args.nodes // 8 * 8
y = torch.arange(nodes) % classes
sources, targets = torch.randint(nodes, (2, 20 * nodes))
alike = targets - y[targets] + y[sources]
targets = alike.where(torch.rand(len(alike)) < 0.7, targets)
x = torch.randn(nodes, 32) + F.one_hot(y, 32)
data = Data(x, torch.stack([sources, targets]), y=y)

is_test = torch.rand(nodes) < 0.2
train = NeighborLoader(data, [10, 5], ~is_test, batch_size=512, shuffle=True)
test = NeighborLoader(data, [10, 5], is_test, batch_size=4096)
model = GraphSAGE(32, 128, num_layers=2, out_channels=classes, dropout=0.2)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)


def predict(batch: Data) -> torch.Tensor:
    """With the counts for each hop, a layer computes only the rows that the next one reads."""
    out = model(
        batch.x,
        batch.edge_index,
        num_sampled_nodes_per_hop=batch.num_sampled_nodes,
        num_sampled_edges_per_hop=batch.num_sampled_edges,
    )
    return out[: batch.batch_size]


for epoch in range(1, args.epochs + 1):
    model.train()
    total = 0.0
    for batch in train:
        optimizer.zero_grad()
        loss = F.cross_entropy(predict(batch), batch.y[: batch.batch_size])
        loss.backward()
        optimizer.step()
        total += loss.item()
    model.eval()
    with torch.no_grad():
        accuracy = (torch.cat([*map(predict, test)]).argmax(1) == y[is_test]).float().mean()
    print(f"epoch {epoch}: loss {total / len(train):.5f}, test accuracy {accuracy:.3f}")
