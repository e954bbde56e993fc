"""The benchmarks' graphs, drawn on the device: on the host the largest would take minutes."""

import torch
from torch import Tensor

from rowfold.cli.bench.workloads import Workload
from rowfold.io import GraphData

# Nodes and edges. Only the sizes are those of the public graphs: all have power-law degrees.
SIZES = {
    "pubmed": (19_717, 88_648),
    "city-roads-L": (142_257, 279_061),
    "artnet": (50_405, 560_696),
    "tolokers": (11_758, 1_038_000),
    "arxiv": (169_343, 1_166_243),
    "city-reviews": (148_801, 2_330_830),
    "web-traffic": (2_890_331, 12_895_369),
    "twitch": (168_114, 13_595_114),
    "hm-categories": (46_563, 21_461_990),
    "pokec": (1_632_803, 30_622_564),
    "dense": (6_000, 7_200_000),
    "products": (2_449_029, 123_718_280),
    "reddit": (233_000, 115_000_000),
}
# Degrees follow a power law with exponent 1 + _TAIL.
_TAIL = 1.5


def draw_workload(name: str, scale: float, device: str) -> Workload:
    nodes, edges = SIZES[name]
    if scale != 1:
        nodes = max(round(nodes * scale), 16)
        edges = min(max(round(edges * scale), nodes), nodes**2 // 5)
    return Workload(name, None, GraphData(draw_edges(nodes, edges, device).cpu().numpy(), nodes))


def draw_edges(nodes: int, edges: int, device: str) -> Tensor:
    """Chung and Lu's model: in both directions, sorted, with no repeats or self-loops."""
    torch.manual_seed(0)
    ranks = torch.randperm(nodes, device=device).double() + 0.5
    shares = (ranks ** (-1 / _TAIL)).cumsum(0)
    wanted = edges // 2
    pairs = torch.empty(0, dtype=torch.int64, device=device)
    while len(pairs) < wanted:  # Hubs draw the same pair often, so it takes a few rounds.
        drawn = torch.rand(2, wanted, dtype=torch.float64, device=device) * shares[-1]
        low, high = torch.searchsorted(shares[:-1], drawn).aminmax(dim=0)
        pairs = torch.cat([pairs, (low * nodes + high)[low != high]]).unique()
    pairs = pairs[torch.randperm(len(pairs), device=device)[:wanted]]
    both_ways = torch.cat([pairs, pairs % nodes * nodes + pairs // nodes]).sort().values
    return torch.stack([both_ways // nodes, both_ways % nodes]).int()
