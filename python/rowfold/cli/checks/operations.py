"""What is checked. To add an operation, add a row to `OPERATIONS`."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

import rowfold as rf
from rowfold._native.calls import REDUCTIONS, STATISTICS
from rowfold.cli.checks.embedding import EMBEDDING_OPERATIONS
from rowfold.cli.checks.inputs import csr_of
from rowfold.cli.checks.operation import Operation, Shape

_HEADS = 2
# Whole 16-byte runs and tensor-core tiles, and a size that is neither.
_EVEN, _ODD = 16, 5
_EDGE_SIZE = 3
_ROWS, _CUSPARSE, _TILES = ("rows",), ("rows", "cusparse"), ("rows", "tiles")


def _gcn(graph: rf.Graph, x: Tensor) -> Any:
    return rf.aggregate(graph.with_self_loops(), x, "gcn")


def _into_nans(graph: rf.Graph, x: Tensor) -> Any:
    # A kernel that scales the old output by 0, or skips empty rows, leaves these behind.
    return rf.aggregate(graph, x.detach(), out=torch.full_like(x, torch.nan))


def _from_csr(graph: rf.Graph, x: Tensor) -> Any:
    return rf.aggregate(rf.Graph.from_csr(*csr_of(graph)), x)


def _on_prefix(graph: rf.Graph, x: Tensor) -> Any:
    return rf.aggregate(graph.prefix(graph.num_edges // 2, graph.num_dst), x)


def _aggregations() -> Iterator[Operation]:
    for reduce in (name for name in REDUCTIONS if name != "gcn"):
        run = partial(rf.aggregate, reduce=reduce)
        paths = _CUSPARSE if reduce in ("sum", "mean") else _ROWS
        for width in (_ODD, 3 * _EVEN):
            yield Operation(f"{reduce}, width {width}", run, {"x": ("N", width)}, paths)
        yield Operation(f"{reduce}, edge_weight", run, {"x": ("N", _EVEN), "edge_weight": ("E",)})
        by_head: dict[str, Shape] = {"x": ("N", _HEADS, _ODD), "edge_weight": ("E", _HEADS)}
        yield Operation(f"{reduce}, edge_weight by head", run, by_head)
    x = {"x": ("N", _EVEN)}
    yield Operation("gcn with self-loops", _gcn, x, _CUSPARSE)
    yield Operation("sum into out=", _into_nans, x, _CUSPARSE)
    yield Operation("sum from CSR", _from_csr, x)
    yield Operation("max, reversed", lambda g, x: rf.aggregate(g.reversed(), x, "max"), x)
    yield Operation("sum on a prefix", _on_prefix, x)


def _statistics() -> Iterator[Operation]:
    run = partial(rf.aggregate, reduce=list(STATISTICS))
    yield Operation("var", partial(rf.aggregate, reduce="var"), {"x": ("N", _ODD)})
    yield Operation("all statistics", run, {"x": ("N", _EVEN)})
    yield Operation("all statistics, edge_weight", run, {"x": ("N", _EVEN), "edge_weight": ("E",)})


def _relu_aggregations() -> Iterator[Operation]:
    for width in (_ODD, _EVEN):
        shapes: dict[str, Shape] = {"x": ("N", width), "edge_feat": ("E", width)}
        yield Operation(f"aggregate_relu, width {width}", rf.aggregate_relu, shapes)
    projected: dict[str, Shape] = {
        "x": ("N", _EVEN),
        "edge_feat": ("E", _EDGE_SIZE),
        "edge_projection": (_EVEN, _EDGE_SIZE),
    }
    yield Operation("aggregate_relu, edge_projection", rf.aggregate_relu, projected)


def _quantize(graph: rf.Graph, x: Tensor) -> Any:
    rows = rf.quantize(x.detach())
    return {"values": rows.values.float(), "scales": rows.scales}


def _quantized(graph: rf.Graph, x: Tensor, reduce: str, **weight: Tensor) -> Any:
    constants = {name: tensor.detach() for name, tensor in weight.items()}
    return rf.aggregate(graph, rf.quantize(x.detach()), reduce, **constants)


def _quantized_aggregations() -> Iterator[Operation]:
    yield Operation("quantize", _quantize, {"x": ("N", 2 * _EVEN + _ODD)})
    by_head: dict[str, Shape] = {"x": ("N", _HEADS, _ODD), "edge_weight": ("E", _HEADS)}
    shapes: dict[str, dict[str, Shape]] = {
        "sum": {"x": ("N", 3 * _EVEN)},
        "mean": by_head,
        "min": {"x": ("N", _EVEN), "edge_weight": ("E",)},
        "max": {"x": ("N", _ODD)},
        "gcn": {"x": ("N", 4 * _EVEN + _ODD)},
    }
    for reduce, inputs in shapes.items():
        yield Operation(f"{reduce} of int8", partial(_quantized, reduce=reduce), inputs)


def _linear_aggregations() -> Iterator[Operation]:
    # In a half type, the intermediate's rounding may be all that is left of a small row.
    linear = partial(Operation, cancels=True)
    for name, depth, columns in (("widening", _ODD, _EVEN), ("narrowing", _EVEN, _ODD)):
        shapes: dict[str, Shape] = {
            "x": ("N", depth),
            "weight": (depth, columns),
            "bias": (columns,),
        }
        yield linear(
            f"aggregate_linear, {name}", partial(rf.aggregate_linear, reduce="mean"), shapes
        )


def _gatv2(graph: rf.Graph, att: Tensor, **others: Any) -> Any:
    return rf.gatv2(graph, att=att / 4, **others)  # Or one edge would get all of a row's weight.


def _attentions(name: str, function: Callable[..., Any], *arguments: str) -> Iterator[Operation]:
    def inputs(size: int, **more: Shape) -> dict[str, Shape]:
        special: dict[str, Shape] = {"att": (_HEADS, size)}
        special |= dict.fromkeys(("src_score", "dst_score"), ("N", _HEADS))
        return {key: special.get(key, ("N", _HEADS, size)) for key in arguments} | more

    per_edge = ("E", _HEADS)
    tensors: dict[str, dict[str, Shape]] = {
        "edge_score": {"edge_score": per_edge},
        "edge_weight": {"edge_weight": per_edge},
        "edge_feat": {"edge_feat": per_edge if name == "gat" else (*per_edge, _EVEN)},
    }
    if name != "gat":
        projection = (_HEADS, _EVEN, _EDGE_SIZE)
        tensors["edge_projection"] = {"edge_feat": ("E", _EDGE_SIZE), "edge_projection": projection}
    constant = "scale" if name == "dot_attention" else "negative_slope"
    settings = {constant: 0.125, "dropout": 0.25, "return_weights": True}

    attention = partial(Operation, cancels=True)
    yield attention(name, function, inputs(_EVEN), _TILES if name == "dot_attention" else _ROWS)
    yield attention(f"{name}, head size {_ODD}", function, inputs(_ODD))
    for option, value in settings.items():
        yield attention(f"{name}, {option}", partial(function, **{option: value}), inputs(_EVEN))
    for option, shapes in tensors.items():
        yield attention(f"{name}, {option}", function, inputs(_EVEN, **shapes))
    together = {key: shape for shapes in tensors.values() for key, shape in shapes.items()}
    yield attention(
        f"{name}, all options", partial(function, **settings), inputs(_EVEN, **together)
    )


OPERATIONS = [
    *_aggregations(),
    *_statistics(),
    *_relu_aggregations(),
    *_quantized_aggregations(),
    *_linear_aggregations(),
    Operation("edge_dot", rf.edge_dot, dict.fromkeys(("x_src", "x_dst"), ("N", _HEADS, _EVEN))),
    Operation("edge_softmax", rf.edge_softmax, {"score": ("E", _HEADS)}),
    *_attentions("gat", rf.gat, "src_score", "dst_score", "value"),
    *_attentions("gatv2", _gatv2, "x_src", "x_dst", "att"),
    *_attentions("dot_attention", rf.dot_attention, "query", "key", "value"),
    *EMBEDDING_OPERATIONS,
]
