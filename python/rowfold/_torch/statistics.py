"""Several reductions in one pass, as a differentiable operator.

Its backward pass is made of the other operators, on arrays with a row for each node: a message m
gets `2 (m - mean) / degree` of a variance's gradient, and that is linear in m.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from rowfold._native import calls
from rowfold._native.torch_arrays import DTYPES, TORCH
from rowfold._native.torch_operators import needs_grad, register
from rowfold._native.torch_plans import plan_of
from rowfold._torch import extremum
from rowfold._torch.aggregate import linear_gradients
from rowfold._torch.library import accumulator_dtype, locate, or_empty
from rowfold.graph import Graph

Gradients = tuple[Tensor | None, Tensor | None]


def statistics(graph: Graph, x: Tensor, weight: Tensor | None, names: tuple[str, ...]) -> Tensor:
    keep = needs_grad(x, weight)
    out: Tensor = _statistics(*locate(graph), x, weight, ",".join(names), keep, graph.num_dst)[0]
    return out


def _run(
    key: Tensor, variant: int, x: Tensor, weight: Tensor | None, names: str, keep: bool, rows: int
) -> tuple[Tensor, ...]:
    results = calls.statistics(*plan_of(key, variant), x, weight, names.split(","), keep)
    return or_empty(results, x)


def _fake(
    key: Tensor, variant: int, x: Tensor, weight: Tensor | None, names: str, keep: bool, rows: int
) -> tuple[Tensor, ...]:
    layouts = calls.statistics_layouts(x.shape, TORCH.dtype(x), rows, names.split(","), keep)
    return tuple(
        x.new_empty(0) if layout is None else x.new_empty(layout[0], dtype=DTYPES[layout[1]])
        for layout in layouts
    )


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    key, variant, x, weight, names, keep, _ = inputs
    ctx.graph, ctx.names, ctx.rows, ctx.kept = (key, variant), names.split(","), x.shape[0], keep
    ctx.set_materialize_grads(False)
    ctx.mark_non_differentiable(*output[1:])
    needs_x = "var" in names or "std" in names or (weight is not None and weight.requires_grad)
    ctx.save_for_backward(x if needs_x else None, weight, *output[1:])


def _backward(ctx: Any, grad: Tensor | None, *_: None) -> tuple[Tensor | None, ...]:
    if grad is None:
        return (None,) * 7
    if not ctx.kept:
        raise RuntimeError("these statistics were traced without gradients, and so have none")
    x: Any
    x, weight, moments, winners = ctx.saved_tensors
    wide, wanted = accumulator_dtype(grad), ctx.needs_input_grad[2:4]
    if x is not None:
        x = x.to(wide)
    grads = dict(zip(ctx.names, grad.to(wide).unbind(1), strict=True))

    def linear(values: Tensor, reduce: str, x: Tensor | None, weight: Tensor | None) -> Gradients:
        return linear_gradients(ctx.graph, values, x, weight, reduce, False, ctx.rows, wanted)

    terms: list[Gradients] = []
    if "var" in grads or "std" in grads:
        if needs_grad(x, weight):  # For a second derivative, they have to depend on the inputs.
            both = _statistics(*ctx.graph, x, weight, "mean,std", True, grad.shape[0])[0]
            moments = both.transpose(0, 1)
        mean, deviation = moments.unbind(0)
        slope = _slope(grads, deviation)
        constant = grads["mean"] if "mean" in grads else slope.new_zeros(())
        grads["mean"] = torch.addcmul(constant, slope, mean, value=-1)
        squares = (x * x if wanted[1] else None, None if weight is None else weight * weight)
        of_x, of_weight = linear(slope, "mean", *squares)
        # A row that no edge reads may hold NaN. In any other, the mean carries it.
        of_x = None if of_x is None else of_x * x.nan_to_num(0, 0, 0)
        terms.append((of_x, None if of_weight is None else of_weight * weight))
    for name, values in grads.items():
        if name in ("sum", "mean"):
            terms.append(linear(values, name, x, weight))
        elif name in ("min", "max"):
            winner = winners[0 if name == "min" else 1]
            terms.append(extremum.gradients(ctx.graph, values, winner, x, weight, ctx.rows, wanted))
    grad_x, grad_weight = (_total(parts) for parts in zip(*terms, strict=True))
    return None, None, None if grad_x is None else grad_x.to(grad.dtype), grad_weight, *(None,) * 3


def _slope(grads: dict[str, Tensor], deviation: Tensor) -> Tensor:
    """Twice the variance's gradient. A deviation that was clamped to 0 adds nothing."""
    if "std" not in grads:
        return 2 * grads["var"]
    slope = grads["std"] / F.threshold(deviation, 0, torch.inf)
    return slope.add(grads["var"], alpha=2) if "var" in grads else slope


def _total(parts: tuple[Any, ...]) -> Any:
    total, *others = parts
    for part in others if total is not None else ():
        total = total + part if torch.is_grad_enabled() else total.add_(part)
    return total


_statistics = register(
    "statistics(Tensor key, int variant, Tensor x, Tensor? weight, str names, bool keep, "
    "SymInt rows) -> (Tensor, Tensor, Tensor)",
    _run,
    _fake,
    _save,
    _backward,
)
