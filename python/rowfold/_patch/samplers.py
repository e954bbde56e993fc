"""The sampling operators of pyg-lib and torch_cluster, in the forms that PyG calls."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rowfold._native import sampling
from rowfold._native.torch_arrays import TORCH
from rowfold._patch.counts import count
from rowfold.scatter._groups import widened

_NODE = "node"
_EDGE = (_NODE, "to", _NODE)
_KEY = "__".join(_EDGE)


def draw_seed() -> int:
    return int(torch.randint(2**63 - 1, (), device="cpu"))


def neighbor_sample(
    rowptr: Tensor,
    col: Tensor,
    seed: Tensor,
    num_neighbors: Sequence[int],
    node_time: Tensor | None = None,
    edge_time: Tensor | None = None,
    seed_time: Tensor | None = None,
    edge_weight: Tensor | None = None,
    *options: Any,
) -> tuple[Any, ...]:
    given = (rowptr, col, seed, num_neighbors, node_time, edge_time, seed_time, edge_weight)
    keys = (_KEY, _KEY, _NODE, _KEY, _NODE, _KEY, _NODE, _KEY)
    by_type: list[Any] = [
        None if x is None else {key: x} for key, x in zip(keys, given, strict=True)
    ]
    found = hetero_neighbor_sample([_NODE], [_EDGE], *by_type, *options)
    return tuple(None if part is None else next(iter(part.values())) for part in found)


def hetero_neighbor_sample(
    node_types: Sequence[str],
    edge_types: Sequence[tuple[str, str, str]],
    rowptr: Mapping[str, Tensor],
    col: Mapping[str, Tensor],
    seeds: Mapping[str, Tensor],
    num_neighbors: Mapping[str, Sequence[int]],
    node_time: Mapping[str, Tensor] | None = None,
    edge_time: Mapping[str, Tensor] | None = None,
    seed_time: Mapping[str, Tensor] | None = None,
    edge_weight: Mapping[str, Tensor] | None = None,
    csc: bool = False,
    replace: bool = False,
    directed: bool = True,
    disjoint: bool = False,
    temporal_strategy: str = "uniform",
    return_edge_id: bool = True,
) -> tuple[Any, ...]:
    if not directed:
        raise NotImplementedError("rowfold does not sample induced subgraphs")
    if temporal_strategy not in ("uniform", "last"):
        raise ValueError(f"temporal_strategy must be uniform or last, got {temporal_strategy!r}")
    count("neighbour sampling")
    types = list(dict.fromkeys([*seeds, *node_types]))
    keys = ["__".join(edge_type) for edge_type in edge_types]
    relations = []
    for key, (first, _, last) in zip(keys, edge_types, strict=True):
        source, target = (first, last) if csc else (last, first)
        times = _part(edge_time, key)
        relation = sampling.Relation(
            offsets=_part(rowptr, key),
            neighbors=_part(col, key),
            source=types.index(source),
            target=types.index(target),
            fanouts=num_neighbors[key],
            weights=_part(edge_weight, key),
            source_times=None if times else _part(node_time, source),
            edge_times=times,
        )
        relations.append(relation)
    nodes, edges = sampling.sample_neighbors(
        relations,
        seeds=[_part(seeds, name) or np.empty(0, np.int64) for name in types],
        seed=draw_seed(),
        threads=TORCH.context(),
        replace=replace,
        disjoint=disjoint,
        seed_times=_seed_times(seeds, seed_time, node_time) if node_time or edge_time else None,
        takes_last=temporal_strategy == "last",
    )
    ids = [np.stack([each.owners, each.ids], 1) if disjoint else each.ids for each in nodes]
    ends = [[each.sources for each in edges], [each.targets for each in edges]]
    return (
        *(_tensors(keys, end) for end in (ends if csc else ends[::-1])),
        _tensors(types, ids),
        _tensors(keys, [each.ids for each in edges]) if return_edge_id else None,
        {name: each.per_hop for name, each in zip(types, nodes, strict=True)},
        {key: each.per_hop for key, each in zip(keys, edges, strict=True)},
    )


def _part(tensors: Mapping[str, Tensor] | None, key: str) -> object:
    tensor = tensors.get(key) if tensors else None
    return None if tensor is None else TORCH.flat_in(widened(tensor.detach()))


def _tensors(keys: Sequence[str], arrays: Sequence[Any]) -> dict[str, Tensor]:
    return dict(zip(keys, map(torch.from_numpy, arrays), strict=True))


def _seed_times(
    seeds: Mapping[str, Tensor],
    given: Mapping[str, Tensor] | None,
    node_time: Mapping[str, Tensor] | None,
) -> object:
    times = []
    for name, ids in seeds.items():
        if given and name in given:
            times.append(given[name])
        elif node_time and name in node_time:
            times.append(node_time[name][ids])
        else:
            raise ValueError(f"temporal sampling needs the times of the seeds of type {name!r}")
    return TORCH.flat_in(torch.cat(times))


def walks_and_edges(
    rowptr: Tensor, col: Tensor, start: Tensor, walk_length: int, p: float = 1, q: float = 1
) -> tuple[Tensor, Tensor]:
    if walk_length < 0:
        raise ValueError(f"walk_length must be at least 0, got {walk_length}")
    count("random walks")
    adjacency = TORCH.flat_in(rowptr.cpu()), TORCH.flat_in(col.cpu())
    starts = np.from_dlpack(TORCH.contiguous(start.cpu()))
    found = sampling.walk_randomly(
        adjacency, starts, walk_length, (p, q), draw_seed(), TORCH.context()
    )
    nodes, edges = (torch.from_numpy(x).to(start.device) for x in found)
    return nodes, edges


def walks(*args: Any, **kwargs: Any) -> Tensor:
    return walks_and_edges(*args, **kwargs)[0]
