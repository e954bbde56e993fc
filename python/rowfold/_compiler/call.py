"""What the steps of one call share: its graph, its float type, and its random seeds."""

import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from rowfold._compiler.ir import EDGE, SOURCE, TARGET, UNIFORM, Level
from rowfold._compiler.shaped import same
from rowfold._native.torch_arrays import TORCH
from rowfold._torch import plans
from rowfold.graph import Graph

# By a graph's key, while that lives.
_facts: dict[int, dict[Any, Any]] = {}


class Call:
    def __init__(
        self,
        graph: Graph,
        listed: Tensor | None,
        is_reversed: bool,
        device: torch.device,
        is_traced: bool,
        edges: int | None = None,
    ) -> None:
        """`listed` has the graph's edges, if they are at hand; targets first if `is_reversed`."""
        self.graph, self.is_reversed = graph, is_reversed
        self.device, self.is_traced = device, is_traced
        self.dtype = torch.float32
        self._listed = listed
        self._seeds: dict[int, Tensor] = {}
        self._facts: dict[Any, Any] | None = None
        if edges is None:
            edges = graph.num_edges if listed is None and not is_traced else self.listed.shape[1]
        self.rows = {UNIFORM: 1, SOURCE: graph.num_src, TARGET: graph.num_dst, EDGE: edges}
        self.sizes = [graph.num_src, graph.num_dst, edges]

    @property
    def listed(self) -> Tensor:
        if self._listed is None:
            self._listed = plans.edges(self.graph.reversed() if self.is_reversed else self.graph)
        return self._listed

    def end(self, level: Level) -> Tensor:
        return self.listed[int((level is TARGET) != self.is_reversed)].long()

    def number(self, number: float) -> Tensor:
        if isinstance(number, (int, float)):
            return torch.full((1, 1), number, dtype=self.dtype, device=self.device)
        return self.number(1) * number  # A symbolic one.

    def seed(self, stream: int) -> Tensor:
        if stream not in self._seeds:
            self._seeds[stream] = TORCH.random_seed(self.number(0)).view(1, 1)
        return self._seeds[stream]

    def count(self, level: Level) -> Tensor:
        if level is UNIFORM:
            return self.number(1).double() * self.rows[EDGE]
        counts: Tensor = self._fact(self._degrees, level)
        return counts.to(self.dtype, copy=True)

    def guarded(self, x: Tensor, level: Level) -> Tensor:
        """`x`, in which a node with no edges has the row of one that has some."""
        if not self._is_cheap_to_read():
            used = self._fact(self._degrees, level) > 0
            if same(used.shape[0], 0):
                return x
            return torch.where(used, x, x.detach().index_select(0, used.byte().argmax(0)))
        if len(unused := self._fact(self._unused, level)) == 0:
            return x
        ordinary = x.detach()[self._fact(self._busiest, level)]
        return x.index_copy(0, unused, ordinary.expand(len(unused), -1))

    def cleared(self, x: Tensor, level: Level) -> Tensor:
        if not self._is_cheap_to_read():
            return torch.where(self._fact(self._degrees, level) > 0, x, 0)
        unused = self._fact(self._unused, level)
        return x.index_fill(0, unused, 0) if len(unused) else x

    def _degrees(self, level: Level) -> Tensor:
        end = self.end(level)
        if self._is_cheap_to_read():
            return torch.bincount(end, minlength=self.rows[level]).unsqueeze(1)
        return end.new_zeros(self.rows[level]).index_add(0, end, torch.ones_like(end)).unsqueeze(1)

    def _unused(self, level: Level) -> Tensor:
        degrees: Tensor = self._fact(self._degrees, level)
        return (degrees == 0).nonzero()[:, 0]

    def _busiest(self, level: Level) -> int:
        return int(self._fact(self._degrees, level).argmax())

    def _is_cheap_to_read(self) -> bool:
        return not self.is_traced and self.device.type == "cpu"

    def _fact(self, find: Callable[[Level], Any], level: Level) -> Any:
        if self._facts is None:
            owner, self._facts = self.graph._key, {}
            if self._is_cheap_to_read():
                if id(owner) not in _facts:
                    weakref.finalize(owner, _facts.pop, id(owner), None)
                self._facts = _facts.setdefault(id(owner), {})
        key = find.__name__, level, self.graph._variant
        if key not in self._facts:
            with torch.inference_mode(False):  # A later call may have to save it.
                self._facts[key] = find(level)
        return self._facts[key]
