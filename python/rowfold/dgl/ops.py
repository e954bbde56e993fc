"""`dgl.ops`: message passing on bare tensors, with DGL's names and broadcasting.

"u" is an edge's source, "v" its target and "e" the edge itself. Besides `gspmm`, `gsddmm` and
`edge_softmax` there are their named forms, such as `copy_u_sum(g, x)`, `u_mul_e_max(g, x, y)` and
`u_dot_v(g, x, y)`. A graph is a DGLGraph with one edge type, a block, or a `rowfold.Graph`.
"""

import operator
from collections.abc import Callable
from itertools import permutations, product
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from rowfold._compiler import entry
from rowfold._compiler.ir import SOURCE, TARGET
from rowfold._compiler.passing import Edges
from rowfold._torch.library import accumulator_dtype
from rowfold.dgl._errors import error
from rowfold.dgl._operands import aligned, by_node, check_rows, expanded, weighted
from rowfold.dgl._structure import Structure, structure_of
from rowfold.graph import Graph
from rowfold.ops import attention
from rowfold.ops.aggregation import aggregate, edge_dot
from rowfold.ops.messages import propagate

__all__ = ["copy_e", "copy_u", "copy_v", "edge_softmax", "gsddmm", "gspmm"]

ALL = "__ALL__"

_ARITHMETIC = {name: getattr(operator, name) for name in ("add", "sub", "mul")} | {"div": torch.div}
_COPIES = ("copy_lhs", "copy_rhs")
_REDUCTIONS = ("sum", "mean", "min", "max")
_TARGETS = ("u", "v", "e")
_ENDS = {"u": SOURCE, "v": TARGET}


def gspmm(g: Any, op: str, reduce_op: str, lhs_data: Any, rhs_data: Any) -> Tensor:
    """For each target, reduce `op(lhs_data[source], rhs_data[edge])` over its edges.

    As in DGL, a target with no edges gets infinity for "min", and its negative for "max", unless
    the graph has no edges at all. No message is stored.
    """
    _check_choice("op", op, (*_ARITHMETIC, *_COPIES))
    _check_choice("reduce_op", reduce_op, _REDUCTIONS)
    structure = structure_of(g)
    _check_operands(structure, op, lhs_data, rhs_data, "u", "e")
    out: Tensor = _reduce(structure, op, reduce_op, lhs_data, rhs_data)
    if reduce_op in ("min", "max") and (
        torch.compiler.is_compiling() or structure.has_empty_rows()
    ):
        degrees = structure.degrees("v")
        empty = by_node((degrees == 0) & degrees.any(), out)
        return out.masked_fill(empty, torch.inf if reduce_op == "min" else -torch.inf)
    return out


def _reduce(structure: Structure, op: str, reduce: str, x: Any, y: Any) -> Any:
    if op == "copy_lhs":
        return aggregate(structure.graph, x, reduce)
    if op in ("mul", "div"):
        return weighted(structure.graph, x, y if op == "mul" else y.reciprocal(), reduce)
    of_edges = structure.incidence("v").reversed()
    if op == "copy_rhs":
        return aggregate(of_edges, y, reduce)
    x, y, _ = aligned(x, y)
    if reduce in ("min", "max"):
        return propagate(structure.graph, lambda x_j, y: _ARITHMETIC[op](x_j, y), reduce, x=x, y=y)
    # In a half type, each of the two sums could overflow or cancel where their messages do not.
    dtype, wide = x.dtype, accumulator_dtype(x)
    sums = aggregate(structure.graph, x.to(wide), reduce), aggregate(of_edges, y.to(wide), reduce)
    return _ARITHMETIC[op](*sums).to(dtype)


def gsddmm(
    g: Any, op: str, lhs_data: Any, rhs_data: Any, lhs_target: str = "u", rhs_target: str = "v"
) -> Tensor:
    """For each edge, `op` of the rows that belong to its source, its target or itself.

    "dot" sums over the last dimension, and leaves it with size 1.
    """
    _check_choice("op", op, (*_ARITHMETIC, "dot", *_COPIES))
    _check_choice("lhs_target", lhs_target, _TARGETS)
    _check_choice("rhs_target", rhs_target, _TARGETS)
    structure = structure_of(g)
    _check_operands(structure, op, lhs_data, rhs_data, lhs_target, rhs_target)
    if op in _COPIES:
        x, target = (lhs_data, lhs_target) if op == "copy_lhs" else (rhs_data, rhs_target)
        return _on_edges(structure, x.clone() if target == "e" else x, target)
    x, y, shape = aligned(lhs_data, rhs_data)
    if op == "dot" and shape and x.shape[-1] != y.shape[-1]:
        raise error(
            "the operands of dot must have the same size in their last dimension, got shapes "
            f"{list(lhs_data.shape)} and {list(rhs_data.shape)}"
        )
    sums = op == "dot" and bool(shape)
    if sums and {lhs_target, rhs_target} == {"u", "v"}:
        x, y = (x, y) if lhs_target == "u" else (y, x)
        dots: Tensor = edge_dot(structure.graph, expanded(x, shape), expanded(y, shape))
        return dots.unsqueeze(-1)

    def combine(x: Tensor, y: Tensor) -> Tensor:
        out: Tensor = _ARITHMETIC["mul" if op == "dot" else op](x, y)
        return out.sum(-1, keepdim=True) if sums else out

    if not x.is_cpu:  # There the compiler would only save memory, and the result takes that anyway.
        return combine(_on_edges(structure, x, lhs_target), _on_edges(structure, y, rhs_target))

    def steps(passing: Any) -> Any:
        def lazy(rows: Tensor, target: str) -> Any:
            return (
                passing.of_edges(rows) if target == "e" else passing.gather(rows, 0, _ENDS[target])
            )

        return passing.finish(combine(lazy(x, lhs_target), lazy(y, rhs_target)))

    result: Tensor = entry.run(steps, Edges(structure.graph, None, False, x.device))[0]
    return result


def _on_edges(structure: Structure, x: Tensor, target: str) -> Tensor:
    # Unlike that of index_select, the backward pass is parallel and gives the same bits every time.
    out: Tensor = x if target == "e" else aggregate(structure.incidence(target), x)
    return out


def edge_softmax(graph: Any, logits: Tensor, eids: Any = ALL, norm_by: str = "dst") -> Tensor:
    """The softmax of `logits` over each target's edges, or each source's with `norm_by="src"`.

    With `eids`, only those edges take part, and `logits` has a row for each of them.
    """
    _check_choice("norm_by", norm_by, ("dst", "src"))
    structure = structure_of(graph)
    if not (isinstance(eids, str) and eids == ALL):
        sizes = structure.graph.num_src, structure.graph.num_dst
        ids, count = torch.as_tensor(eids, device=structure.graph.device), structure.graph.num_edges
        if len(outside := ids[(ids < 0) | (ids >= count)]):
            raise error(f"eids must lie in [0, {count}), got {int(outside[0])}")
        structure = Structure(Graph(structure.edges().index_select(1, ids), sizes))
    check_rows(structure, "logits", logits, "e")
    planned = structure.graph if norm_by == "dst" else structure.graph.reversed()
    weights: Tensor = attention.edge_softmax(planned, logits)
    return weights


def copy_u(g: Any, x: Tensor) -> Tensor:
    """For each edge, its source's row."""
    return gsddmm(g, "copy_lhs", x, None)


def copy_v(g: Any, x: Tensor) -> Tensor:
    """For each edge, its target's row."""
    return gsddmm(g, "copy_rhs", None, x)


def copy_e(g: Any, x: Tensor) -> Tensor:
    """`x` itself."""
    return x


def _check_choice(name: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise error(f"{name} must be one of {', '.join(choices)}, got {value!r}")


def _check_operands(structure: Structure, op: str, x: Any, y: Any, of_x: str, of_y: str) -> None:
    if op != "copy_rhs":
        check_rows(structure, "lhs_data", x, of_x)
    if op != "copy_lhs":
        check_rows(structure, "rhs_data", y, of_y)


def _publish(name: str, summary: str, function: Callable[..., Tensor]) -> None:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = summary
    globals()[name] = function
    __all__.append(name)


def _publish_copies(reduce: str) -> None:
    summary = f"For each target, the {reduce} of `x` at its {{}}. See `gspmm`."
    of_sources, of_edges = summary.format("sources"), summary.format("edges")
    _publish(f"copy_u_{reduce}", of_sources, lambda g, x: gspmm(g, "copy_lhs", reduce, x, None))
    _publish(f"copy_e_{reduce}", of_edges, lambda g, x: gspmm(g, "copy_rhs", reduce, None, x))


def _publish_gspmm(op: str, reduce: str) -> None:
    summary = f"For each target, the {reduce} of `{op}(x[u], y[e])`. See `gspmm`."
    _publish(f"u_{op}_e_{reduce}", summary, lambda g, x, y: gspmm(g, op, reduce, x, y))


def _publish_gsddmm(op: str, lhs: str, rhs: str) -> None:
    summary = f"For each edge, `{op}(x[{lhs}], y[{rhs}])`. See `gsddmm`."
    _publish(f"{lhs}_{op}_{rhs}", summary, lambda g, x, y: gsddmm(g, op, x, y, lhs, rhs))


def _publish_all() -> None:
    for reduce in _REDUCTIONS:
        _publish_copies(reduce)
    for op, reduce in product(_ARITHMETIC, _REDUCTIONS):
        _publish_gspmm(op, reduce)
    for op, (lhs, rhs) in product((*_ARITHMETIC, "dot"), permutations(_TARGETS, 2)):
        _publish_gsddmm(op, lhs, rhs)


_publish_all()

if TYPE_CHECKING:

    def __getattr__(name: str) -> Callable[..., Tensor]: ...
