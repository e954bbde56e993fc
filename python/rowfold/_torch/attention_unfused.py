"""Attention in torch's own operators: slow and large, but differentiable to any order."""

import torch
import torch.nn.functional as F
from torch import Tensor

from rowfold._native.attention_calls import Inputs, Options, Outputs, leading_input
from rowfold._torch import plans
from rowfold._torch.library import accumulator_dtype
from rowfold.graph import Graph


def attention(graph: Graph, options: Options, inputs: Inputs, kept: Tensor | float) -> Outputs:
    """What the kernel computes, given dropout's factors."""
    lead = leading_input(options.score, inputs)
    wide = Inputs(*(None if t is None else t.to(accumulator_dtype(lead)) for t in inputs))
    source, target = plans.edges(graph)
    feat = wide.edge_feat
    if wide.edge_projection is not None:
        feat = torch.einsum("ek,khd->ehd", feat, wide.edge_projection)
    elif wide.edge_query is not None and feat.dim() == 2:
        feat = feat.unsqueeze(1)

    def sum_by_target(messages: Tensor) -> Tensor:
        sums = messages.new_zeros((graph.num_dst, *messages.shape[1:]))
        return sums.index_add(0, target, messages)

    logits = wide.edge_score
    if options.score != "none":
        scores = _SCORES[options.score](options, wide, feat, source, target)
        logits = scores if logits is None else scores + logits
    largest = logits.new_full((graph.num_dst, logits.shape[1]), -torch.inf).scatter_reduce(
        0, target.unsqueeze(1).expand_as(logits), logits.detach(), "amax"
    )
    weights = (logits - largest.masked_fill(largest == -torch.inf, 0)[target]).exp()
    sums = sum_by_target(weights)
    weights = weights / sums.masked_fill(sums == 0, 1)[target] * kept
    if wide.edge_weight is not None:
        weights = weights * wide.edge_weight

    def weighted_sum(messages: Tensor) -> Tensor:
        return sum_by_target(weights.unsqueeze(2) * messages).to(lead.dtype)

    return Outputs(
        None
        if options.score == "none"
        else weighted_sum(leading_input(options.score, wide)[source]),
        None if wide.edge_query is None else weighted_sum(feat),
        weights,
    )


def _gat(
    options: Options, inputs: Inputs, feat: Tensor | None, source: Tensor, target: Tensor
) -> Tensor:
    sums = inputs.src[source] + inputs.dst[target]
    return F.leaky_relu(sums if feat is None else sums + feat, options.negative_slope)


def _gatv2(
    options: Options, inputs: Inputs, feat: Tensor | None, source: Tensor, target: Tensor
) -> Tensor:
    scores: Tensor = (_gat(options, inputs, feat, source, target) * inputs.att).sum(2)
    return scores


def _dot(
    options: Options, inputs: Inputs, feat: Tensor | None, source: Tensor, target: Tensor
) -> Tensor:
    scores: Tensor = (inputs.src[source] * inputs.dst[target]).sum(2)
    if feat is not None:
        scores = scores + (feat * inputs.edge_query[target]).sum(2)
    return scores * options.scale


_SCORES = {"gat": _gat, "gatv2": _gatv2, "dot": _dot}
