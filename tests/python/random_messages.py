"""Seeded random messages, each on rowfold and in torch."""

import random

import torch
import torch.nn.functional as F
from torch_geometric.utils import scatter, softmax

import rowfold as rf
from helpers import randn

F64 = torch.float64
UNARY = [
    *(torch.sigmoid, torch.tanh, torch.sin, torch.cos, torch.erf, torch.abs, torch.neg),
    *(F.relu, F.silu, F.gelu, F.elu, F.softplus, F.leaky_relu),
    lambda a: a.tanh().exp(),
    lambda a: a.tanh().expm1(),
    lambda a: (a * a + 0.3).log(),
    lambda a: (a * a).log1p(),
    lambda a: (a * a + 0.3).sqrt(),
    lambda a: (a.sigmoid() + 0.1) ** 1.7,
    lambda a: a.clamp(-0.6, 0.9),
    lambda a: 0.37 * a - 1.9,
    lambda a: a.detach() * a,
    lambda a: a.softmax(1),
    lambda a: F.layer_norm(a, a.shape[1:], eps=0.1),
    lambda a: F.batch_norm(a, None, None, training=True, eps=0.1),
    lambda a: a.sum(1, keepdim=True),
    lambda a: a.amax(1, keepdim=True),
    lambda a: a[:, a.shape[1] // 2 :],
    lambda a: a[:, ::3],
    lambda a: a.repeat(1, 2),
    lambda a: torch.stack([a, a.sin()], 1).transpose(1, 2).flatten(1),
    lambda a: (a.unsqueeze(1) * a[:, :3].unsqueeze(2)).mean(2),
    lambda a: (a.unsqueeze(2) * a[:, :2].unsqueeze(1)).flatten(1),
]
BINARY = [
    *(torch.add, torch.sub, torch.mul, torch.add, torch.mul),
    lambda a, b: torch.maximum(a, b + 0.01),
    lambda a, b: a / (b * b + 1),
    lambda a, b: torch.where(a > 0.1, a, b),
    lambda a, b: torch.atan2(a, b.sigmoid()),
]


def program(seed):
    """A message whose `parameters` give it a weight of any shape that it asks for."""

    def message(x_i, x_j, e, kind, index, size_i, parameters):
        choose = random.Random(seed)
        values = [x_i, x_j, e, x_j]

        def weight(*shape):
            return parameters(shape) / shape[-1] ** 0.5

        for _ in range(choose.randint(1, 9)):
            a, b = choose.choice(values[-3:]), choose.choice(values)
            match choose.choice("uuubbbcllstf"):
                case "u":
                    a = choose.choice(UNARY)(a)
                case "b":
                    fits = a.shape[1] == b.shape[1] or 1 in (a.shape[1], b.shape[1])
                    b = b if fits else F.linear(b, weight(a.shape[1], b.shape[1]))
                    a = choose.choice(BINARY)(a, b)
                case "c":
                    a = torch.cat([a, b], 1)
                case "l":
                    width = choose.choice([1, 3, 8, 17, 40])
                    a = F.linear(a, weight(width, a.shape[1]), weight(width))
                case "s":
                    a = softmax(b.mean(1, keepdim=True), index, num_nodes=size_i) * a
                case "t":
                    a = a * weight(choose.choice([3, 300]), a.shape[1])[kind]
                case "f":
                    a = a - 0.5 * scatter(a, index, 0, size_i, "mean")[index]
            values.append(a)
        # No two edges may tie for a maximum, since torch would split its gradient.
        return values[-1] + e[:, :1]

    return message


def case(seed, large=False, device="cpu"):
    """The function on rowfold, the same in torch, and their arguments."""
    choose = random.Random(-seed)
    sources, targets = (choose.choice([9, 40, 400]) * (3 if large else 1) for _ in range(2))
    edges, width = 9000 if large else choose.choice([30, 200]), choose.choice([1, 3, 8, 12, 33])
    generator = torch.Generator().manual_seed(seed)
    row, col = (torch.randint(n - 1, (edges,), generator=generator) for n in (sources, targets))
    col[: edges // 4] = 1  # On the large graphs, this target's edges span several tasks.
    row, col = row.to(device), col.to(device)
    graph = rf.Graph(torch.stack([row, col]), (sources, targets))
    reduce = choose.choice(["sum", "sum", "mean", "max", "min", None])
    message, kind, weights = program(seed), torch.arange(edges, device=device) % 3, []

    def in_torch(x_src, x_dst, e, parameters):
        out = message(x_dst[col], x_src[row], e, kind, col, targets, parameters)
        return out if reduce is None else scatter(out, col, 0, targets, reduce)

    def on_rowfold(x_src, x_dst, e, parameters):
        given = {"x": (x_src, x_dst), "e": e, "kind": kind, "parameters": parameters}
        return rf.propagate(graph, message, reduce, **given)

    def new_weight(shape):
        weights.append(randn(*shape, dtype=F64, seed=len(weights)).to(device))
        return weights[-1]

    def taking_weights(function):
        def call(x_src, x_dst, e, *others):
            remaining = iter(others)
            return function(x_src, x_dst, e, lambda _: next(remaining))

        return call

    rows = sources, targets, edges
    inputs = [randn(n, width, dtype=F64, seed=seed + i).to(device) for i, n in enumerate(rows)]
    in_torch(*inputs, new_weight)
    return taking_weights(on_rowfold), taking_weights(in_torch), [*inputs, *weights]
