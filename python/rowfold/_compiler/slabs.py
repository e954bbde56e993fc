"""A sweep in torch, a slab of edges at a time: for what no kernel of rowfold's suits."""

from collections.abc import Sequence

import torch
from torch import Tensor

from rowfold._compiler import ir
from rowfold._compiler.in_torch import OPERATIONS
from rowfold._compiler.ir import EDGE, SOURCE, Value
from rowfold._native import runtime

# How many numbers a slab's values have in all.
_NUMBERS = {True: 1 << 22, False: 1 << 27}  # By whether they are on the CPU.


def numbers_per_edge(sinks: Sequence[Value]) -> int:
    return sum(value.width for value in ir.walk(sinks) if value.level is EDGE)


def run(
    sinks: Sequence[Value],
    edge_index: Tensor,
    inputs: Sequence[Tensor],
    outputs: Sequence[Tensor],
    dtype: torch.dtype,
    at_once: bool = False,
) -> None:
    """Fills `outputs`. `at_once` takes one slab, whose size nothing then has to look at."""
    results = dict(zip(sinks, outputs, strict=True))
    for sink, out in results.items():
        if sink.op != "store":
            out.fill_(-1 if sink.op == "winner" else 0)
    edges = edge_index.shape[1]
    step = max(256, _NUMBERS[edge_index.is_cpu] // max(numbers_per_edge(sinks), 1))
    for first in [0] if at_once else range(0, edges, step):
        count = edges if at_once else min(step, edges - first)
        _Slab(edge_index, first, count, inputs, dtype).add_to(results)


class _Slab:
    def __init__(
        self, edges: Tensor, first: int, count: int, inputs: Sequence[Tensor], dtype: torch.dtype
    ) -> None:
        self.first, self.count, self.inputs, self.dtype = first, count, inputs, dtype
        self.ends = edges.narrow(1, first, count)
        self.ids = torch.arange(first, first + count, device=edges.device).unsqueeze(1)

    def end(self, level: ir.Level) -> Tensor:
        return self.ends[0 if level is SOURCE else 1]

    def add_to(self, results: dict[Value, Tensor]) -> None:
        known: dict[Value, Tensor] = {}
        for y in ir.walk(results):
            if y.op not in ir.SINKS:
                known[y] = self.compute(y, *(known[arg] for arg in y.args))
            elif y.op != "winner":
                self.finish(y, results, *(known[arg] for arg in y.args))

    def compute(self, y: Value, *args: Tensor) -> Tensor:
        match y.op:
            case "input":
                x = self.inputs[int(y.attrs[0])]
                x = x.narrow(0, self.first, self.count) if y.level is EDGE else x
                return x.to(self.dtype) if x.is_floating_point() else x
            case "constant":
                return self.ids.new_full((1, 1), float.fromhex(y.attrs[0]), dtype=self.dtype)
            case "gather":
                return args[0].index_select(0, self.end(y.home))
            case "lookup":
                return args[0].index_select(0, args[1][:, 0])
            case "random":
                return _draws(args[0], self.ids, y.width).to(self.dtype) / (1 << 24)
            case "won":
                return torch.where(args[0] == self.ids.to(args[0].dtype), args[1], 0)
        return OPERATIONS[y.op](y, *args)

    def finish(self, y: Value, results: dict[Value, Tensor], x: Tensor, *others: Tensor) -> None:
        x, out = x.expand(self.count, -1), results[y]
        match y.op:
            case "store":
                out.narrow(0, self.first, self.count).copy_(x)
            case "fold":
                _add_rows(out, self.end(y.level), x)
            case "scatter":
                _add_rows(out, others[1][:, 0], x)
            case "total" | "squares":
                out += (x.double().square() if y.op == "squares" else x).sum(0, dtype=out.dtype)
            case "outer":
                right = others[0].expand(self.count, -1).reshape(-1, y.attrs[1])
                out += (x.reshape(-1, y.attrs[0]).T @ right).view(1, -1)
            case "extremum":
                self.compete(x, out, results[ir.winner(y)], y.attrs[0])

    def compete(self, x: Tensor, out: Tensor, winners: Tensor, name: str) -> None:
        index = self.end(ir.TARGET).unsqueeze(1).expand_as(x)
        best = torch.zeros_like(out).scatter_reduce(0, index, x, f"a{name}", include_self=False)
        ties = (x == best.gather(0, index)) | x.isnan()
        stop = self.first + self.count
        first = torch.full_like(out, stop, dtype=torch.int64)
        first = first.scatter_reduce(0, index, torch.where(ties, self.ids, stop), "amin")
        beats = ~(best <= out if name == "max" else best >= out) & ~out.isnan()
        wins = (first < stop) & (beats | (winners == -1))
        out.copy_(torch.where(wins, best, out))
        winners.copy_(torch.where(wins, first, winners))


def _add_rows(out: Tensor, index: Tensor, x: Tensor) -> None:
    if out.is_cpu or not runtime.is_deterministic():
        out.index_add_(0, index, x)
    else:  # It sorts the index, where the other uses atomics.
        out.index_put_((index,), x, accumulate=True)


def _draws(seed: Tensor, edges: Tensor, width: int) -> Tensor:
    """`DrawStream` of src/core/formulas/random.h, so that every sweep of a call draws alike."""

    def signed(bits: int) -> int:
        return bits - (1 << 64)

    def shifted(x: Tensor, bits: int) -> Tensor:
        return (x >> bits) & ((1 << 64 - bits) - 1)

    def mixed(x: Tensor) -> Tensor:
        x = (x ^ (x >> 16)) * 0x85EBCA6B & 0xFFFFFFFF
        x = (x ^ (x >> 13)) * 0xC2B2AE35 & 0xFFFFFFFF
        return x ^ (x >> 16)

    key = seed + (edges + 1) * signed(0x9E3779B97F4A7C15)
    key = (key ^ shifted(key, 30)) * signed(0xBF58476D1CE4E5B9)
    key = (key ^ shifted(key, 27)) * signed(0x94D049BB133111EB)
    key = key ^ shifted(key, 31)
    first = mixed(torch.arange(width, device=edges.device) ^ (key & 0xFFFFFFFF))
    return mixed((first + shifted(key, 32)) & 0xFFFFFFFF) >> 8
