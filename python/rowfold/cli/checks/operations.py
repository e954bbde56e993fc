"""The catalogue of operations, which `rowfold check` and the property tests both draw from.

To add one, add it to `CATALOGUE`.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

import rowfold as rf
from rowfold._native.calls import REDUCTIONS, STATISTICS
from rowfold.cli.checks.embedding import EMBEDDING_OPERATIONS
from rowfold.cli.checks.inputs import csr_of
from rowfold.cli.checks.operation import Operation

_ODD = 5  # A width that is made of no whole vector.
_ROWS, _CUSPARSE, _TILES = ("rows",), ("rows", "cusparse"), ("rows", "tiles")
_X = {"x": ("S", "D")}
_WEIGHTS: dict[str, dict[str, Any]] = {
    "edge_weight": {"edge_weight": ("E",)},
    "edge_weight by head": {"x": ("S", "H", "D"), "edge_weight": ("E", "H")},
}


def _aggregation(reduce: str) -> Operation:
    paths = _CUSPARSE if reduce in ("sum", "mean", "gcn") else _ROWS
    options = {} if reduce == "gcn" else _WEIGHTS
    return Operation(reduce, rf.aggregate, _X | {"reduce": reduce}, paths, options)


def _of_int8(graph: rf.Graph, x: Tensor, reduce: str, edge_weight: Tensor | None = None) -> Any:
    rows = rf.quantize(x.detach())
    weight = None if edge_weight is None else edge_weight.detach()
    return rf.aggregate(graph, rows, reduce, weight), rows.values.float(), rows.scales


def _quantized(reduce: str) -> Operation:
    name = f"{reduce} of int8"
    return replace(_aggregation(reduce), name=name, run=_of_int8, cuda_paths=_ROWS, results="TSS")


def _gatv2(graph: rf.Graph, att: Tensor, **others: Any) -> Any:
    # Or one edge would get all of a row's weight.
    return rf.gatv2(graph, att=att / 2 ** (att.shape[1].bit_length() // 2), **others)


def _attention(name: str, run: Any, constant: str, **arguments: tuple[str, ...]) -> Operation:
    options: dict[str, dict[str, Any]] = {
        "edge_score": {"edge_score": ("E", "H")},
        "edge_weight": {"edge_weight": ("E", "H")},
        "return_weights": {"return_weights": True},
        "dropout": {"dropout": 0.25},
        "constant": {constant: 0.125},
        "edge_feat": {"edge_feat": ("E", "H") if name == "gat" else ("E", "H", "D")},
    }
    if name != "gat":
        options["edge_projection"] = {"edge_feat": ("E", "K"), "edge_projection": ("H", "D", "K")}
    paths = _TILES if name == "dot_attention" else _ROWS
    return Operation(name, run, arguments, paths, options, results="TE", cancels=True)


_SOURCES, _TARGETS, _VALUES = ("S", "H", "D"), ("T", "H", "D"), ("S", "H", "V")
_OPERATIONS = [
    *map(_aggregation, REDUCTIONS),
    *map(_quantized, REDUCTIONS),
    Operation("var", rf.aggregate, _X | {"reduce": "var"}, options=_WEIGHTS),
    Operation("statistics", rf.aggregate, _X | {"reduce": list(STATISTICS)}, options=_WEIGHTS),
    Operation(
        "aggregate_relu",
        rf.aggregate_relu,
        _X | {"edge_feat": ("E", "D")},
        options={"edge_projection": {"edge_feat": ("E", "K"), "edge_projection": ("D", "K")}},
    ),
    Operation(
        "aggregate_linear",
        rf.aggregate_linear,
        {"x": ("S", "K"), "weight": ("K", "D")},
        options={
            "narrowing": {"x": ("S", "D"), "weight": ("D", "K")},
            "mean": {"reduce": "mean"},
            "edge_weight": _WEIGHTS["edge_weight"],
        },
        # In a half type, the intermediate's rounding may be all that is left of a small row.
        cancels=True,
    ),
    Operation(
        "aggregate_linear with a bias",
        rf.aggregate_linear,
        {"x": ("S", "K"), "weight": ("K", "D"), "bias": ("D",)},
        options={"for each target": {"bias": ("T", "D")}, "gcn": {"reduce": "gcn"}},
        cancels=True,
    ),
    Operation(
        "edge_dot",
        rf.edge_dot,
        {"x_src": _SOURCES, "x_dst": _TARGETS},
        options={"one head": {"x_src": ("S", "D"), "x_dst": ("T", "D")}},
        results="E",
    ),
    Operation(
        "edge_softmax",
        rf.edge_softmax,
        {"score": ("E", "H")},
        options={"one head": {"score": ("E",)}},
        results="E",
    ),
    _attention(
        "gat", rf.gat, "negative_slope", src_score=("S", "H"), dst_score=("T", "H"), value=_VALUES
    ),
    _attention("gatv2", _gatv2, "negative_slope", x_src=_SOURCES, x_dst=_TARGETS, att=("H", "D")),
    _attention(
        "dot_attention", rf.dot_attention, "scale", query=_TARGETS, key=_SOURCES, value=_VALUES
    ),
]
CATALOGUE = {operation.name: operation for operation in _OPERATIONS}


def _checks_of(operation: Operation) -> Iterator[Operation]:
    """At an even and an odd width, with each option alone, and with all of them."""
    yield operation
    if any(isinstance(s, tuple) and {"D", "V"} & set(s) for s in operation.arguments.values()):
        odd = operation.having(name=f"width {_ODD}", D=_ODD, V=_ODD)
        yield replace(odd, cuda_paths=tuple(p for p in odd.cuda_paths if p != "tiles"))
    yield from map(operation.having, operation.options)
    if len(operation.options) > 2:
        yield operation.having(*operation.options, name="all options")


def _on_other_graphs() -> Iterator[Operation]:
    def looped(graph: rf.Graph, x: Tensor) -> Any:
        return rf.aggregate(graph.with_self_loops(), x, "gcn")

    def into_nans(graph: rf.Graph, x: Tensor) -> Any:
        # A kernel that scales the old output by 0, or skips empty rows, leaves these behind.
        return rf.aggregate(graph, x.detach(), out=torch.full_like(x, torch.nan))

    def from_csr(graph: rf.Graph, x: Tensor) -> Any:
        return rf.aggregate(rf.Graph.from_csr(*csr_of(graph)), x)

    def on_prefix(graph: rf.Graph, x: Tensor) -> Any:
        return rf.aggregate(graph.prefix(graph.num_edges // 2, graph.num_dst), x)

    yield Operation("gcn with self-loops", looped, _X, _CUSPARSE)
    yield Operation("sum into out=", into_nans, _X, _CUSPARSE)
    yield Operation("sum from CSR", from_csr, _X)
    yield Operation("max, reversed", lambda g, x: rf.aggregate(g.reversed(), x, "max"), _X)
    yield Operation("sum on a prefix", on_prefix, _X)


def _message(reduce: str) -> Operation:
    def message(x_j: Tensor, e: Tensor) -> Tensor:
        return (x_j + e).tanh() * (x_j * e).mean(1, keepdim=True)

    def run(graph: rf.Graph, x: Tensor, e: Tensor) -> Any:
        return rf.propagate(graph, message, reduce, x=x, e=e)

    return Operation(f"{reduce} of a message", run, _X | {"e": ("E", "D")}, ("compiled",))


# What `rowfold check` runs.
OPERATIONS = [
    *(check for operation in _OPERATIONS for check in _checks_of(operation)),
    *(CATALOGUE[name].having(name="width 48", D=48) for name in ("sum", "max", "sum of int8")),
    CATALOGUE["gcn of int8"].having(name="width 69", D=69),  # A GPU pads these rows.
    *_on_other_graphs(),
    *map(_message, ("sum", "max")),
    *EMBEDDING_OPERATIONS,
]
