"""Attention as a differentiable operator. It saves its inputs, its output and a statistic for each
softmax; the backward pass recomputes the rest."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from rowfold._native import attention_calls as calls
from rowfold._native.attention_calls import Inputs, Options, Outputs
from rowfold._native.torch_arrays import TORCH
from rowfold._native.torch_operators import needs_grad, register
from rowfold._native.torch_plans import plan_of
from rowfold._torch import attention_unfused
from rowfold._torch.library import accumulator_dtype, edge_count, locate, or_empty
from rowfold.graph import Graph

# Both operators begin with these: the graph, then Options, then Inputs.
_COMMON = (
    "Tensor key, int variant, str score, float negative_slope, float scale, float dropout, "
    "Tensor? seed, " + ", ".join(f"Tensor? {name}" for name in Inputs._fields)
)
_FIRST_INPUT = 2 + len(Options._fields)
_FIRST_OTHER = _FIRST_INPUT + len(Inputs._fields)


def attention(graph: Graph, options: Options, inputs: Inputs, return_weights: bool) -> Outputs:
    results = _attention(*locate(graph), *options, *inputs, return_weights, graph.num_dst)
    return _present(options, inputs, return_weights, results)


def _split(args: Sequence[Any]) -> tuple[Options, Inputs, Sequence[Any]]:
    options, inputs = args[2:_FIRST_INPUT], args[_FIRST_INPUT:_FIRST_OTHER]
    return Options(*options), Inputs(*inputs), args[_FIRST_OTHER:]


def _present(
    options: Options, inputs: Inputs, return_weights: bool, results: Sequence[Any]
) -> Outputs:
    """Undoes `or_empty`."""
    return Outputs(
        None if options.score == "none" else results[0],
        None if inputs.edge_query is None else results[1],
        results[2] if return_weights else None,
        results[3],
    )


def _run(*args: Any) -> tuple[Tensor, ...]:
    options, inputs, (return_weights, _) = _split(args)
    outputs = calls.forward(*plan_of(*args[:2]), options, inputs, return_weights)
    return or_empty(outputs, outputs.softmax)


def _fake(*args: Any) -> tuple[Tensor, ...]:
    options, inputs, (return_weights, rows) = _split(args)
    lead = calls.leading_input(options.score, inputs)
    edges = None
    if return_weights:
        per_edge = [t for t in (inputs.edge_feat, *inputs[-2:]) if t is not None]
        edges = per_edge[0].shape[0] if per_edge else edge_count()
    outputs = [
        None if layout is None else lead.new_empty(layout[0], dtype=getattr(torch, layout[1]))
        for layout in calls.output_layouts(options.score, inputs, TORCH.dtype(lead), rows, edges)
    ]
    return or_empty(outputs, Outputs(*outputs).softmax)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    options, tensors, (return_weights, _) = _split(inputs)
    ctx.graph, ctx.options = inputs[:2], options[:-1]
    ctx.set_materialize_grads(False)
    ctx.mark_non_differentiable(output[-1])
    ctx.save_for_backward(
        options.seed, *tensors, *_present(options, tensors, return_weights, output)
    )


def _backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
    options, inputs, saved = _split((*ctx.graph, *ctx.options, *ctx.saved_tensors))
    outputs, wanted = Outputs(*saved), list(ctx.needs_input_grad[_FIRST_INPUT:_FIRST_OTHER])
    given = [None if out is None else grad for out, grad in zip(outputs, grads, strict=True)]
    for i, out in enumerate(outputs[:2]):
        if out is not None and given[i] is None:
            given[i] = torch.zeros_like(out)

    if needs_grad(*inputs, *given):
        results = _differentiable_backward(ctx.graph, options, inputs, given[:3], wanted)
    else:
        results = _attention_backward(*ctx.graph, *options, *inputs, *outputs, *given[:3], wanted)
    grad_inputs = (result if want else None for result, want in zip(results, wanted, strict=True))
    return *(None,) * _FIRST_INPUT, *grad_inputs, None, None


def _differentiable_backward(
    graph: tuple[Tensor, int],
    options: Options,
    inputs: Inputs,
    grads: Sequence[Tensor | None],
    wanted: Sequence[bool],
) -> list[Tensor | None]:
    """For second derivatives: autograd through torch's own operators, at their cost in memory."""
    _, plan = plan_of(*graph)
    device = calls.leading_input(options.score, inputs).device
    g = Graph._from_key(graph[0], plan.num_src, plan.num_dst, device)
    g = g._as_variant(graph[1], plan.num_src, plan.num_dst)
    # Aliases keep the gradients apart where one tensor is passed twice.
    inputs = Inputs(*(None if t is None else t.view_as(t) for t in inputs))
    outputs = attention_unfused.attention(g, options, inputs, _dropout_factors(g, options, inputs))
    pairs = [
        (out, grad)
        for out, grad in zip(outputs, grads, strict=False)
        if grad is not None and out.requires_grad
    ]
    if not pairs:
        return [None] * len(inputs)
    chosen = [t for t, want in zip(inputs, wanted, strict=True) if want]
    ends, seeds = zip(*pairs, strict=True)
    found = iter(torch.autograd.grad(ends, chosen, seeds, create_graph=True, allow_unused=True))
    return [next(found) if want else None for want in wanted]


def _dropout_factors(graph: Graph, options: Options, inputs: Inputs) -> Tensor | float:
    """The kernel's own mask, read from the weights that it gives to equal logits."""
    if options.dropout in (0, 1):
        return 1 - options.dropout
    lead = calls.leading_input(options.score, inputs)
    equal = Inputs(edge_score=lead.new_zeros((graph.num_edges, lead.shape[1]), dtype=torch.float64))
    kept: Tensor = attention(graph, options._replace(score="none"), equal, True).weights != 0
    return kept.to(accumulator_dtype(lead)) / (1 - options.dropout)


def _run_backward(*args: Any) -> tuple[Tensor, ...]:
    options, inputs, rest = _split(args)
    outputs, grads = Outputs(*rest[:4]), Outputs(*rest[4:7])
    results = calls.backward(*plan_of(*args[:2]), options, inputs, outputs, grads, rest[7])
    return or_empty(results, outputs.softmax)


def _fake_backward(*args: Any) -> tuple[Tensor, ...]:
    _, inputs, rest = _split(args)
    results = [
        t.new_empty(t.shape) if want else None for t, want in zip(inputs, rest[7], strict=True)
    ]
    return or_empty(results, Outputs(*rest[:4]).softmax)


_attention = register(
    f"attention({_COMMON}, bool return_weights, SymInt rows) -> (Tensor, Tensor, Tensor, Tensor)",
    _run,
    _fake,
    _save,
    _backward,
)
_attention_backward = register(
    f"attention_backward({_COMMON}, Tensor? out, Tensor? edge_out, Tensor? weights, "
    "Tensor softmax, Tensor? grad_out, Tensor? grad_edge_out, Tensor? grad_weights, bool[] wanted) "
    f"-> ({', '.join('Tensor' for _ in Inputs._fields)})",
    _run_backward,
    _fake_backward,
)
