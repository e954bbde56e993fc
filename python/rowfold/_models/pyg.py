"""PyG's dense modules within an accelerated model."""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.nn import MLP, HeteroLinear

from rowfold._models import chains, operators
from rowfold._torch import grouped
from rowfold._torch.obstacles import is_exactly


def _is_chain(mlp: Any) -> bool:
    """With a norm, the activation does not follow the linear map."""
    has_no_norms = all(is_exactly(norm, torch.nn.Identity) for norm in mlp.norms)
    return has_no_norms and not mlp.supports_norm_batch and chains.has_pair([mlp.lins[0], mlp.act])


def _mlp(mlp: Any, x: Any, *others: Any) -> Any:
    if others or not _is_chain(mlp):
        return None
    drops = [partial(F.dropout, p=chance, training=mlp.training) for chance in mlp.dropout]
    steps = []
    for linear, _, drop in zip(mlp.lins, mlp.norms, drops, strict=False):
        steps += [linear, mlp.act, drop]
    return chains.run(steps + [mlp.lins[-1], drops[-1]] * bool(mlp.plain_last), x)


def _hetero_linear(linear: Any, x: Tensor, types: Tensor) -> Tensor | None:
    weight, bias = linear.weight, linear.bias
    if not (operators.is_ordinary(x) and x.dim() == 2 and x.dtype == weight.dtype):
        return None
    if types.shape != x.shape[:1] or types.dtype != torch.int64 or torch.is_autocast_enabled("cpu"):
        return None
    if x.shape[1] != weight.shape[1] or type(types) is not Tensor or len(types) == 0:
        return None
    least, most = torch.aminmax(types)
    if least < 0 or most >= len(weight):
        return None
    order = None
    if (types[1:] < types[:-1]).any():
        if linear.is_sorted:
            return None
        types, order = types.sort(stable=True)
        x = x.index_select(0, order)
    sizes = torch.bincount(types, minlength=len(weight))
    out = grouped.product(x, weight.unsqueeze(1), sizes)
    out = out if bias is None else out.add_(bias.index_select(0, types))
    return out if order is None else torch.empty_like(out).index_copy_(0, order, out)


FORWARDS: chains.Forwards = {MLP: (_is_chain, _mlp), HeteroLinear: (lambda _: True, _hetero_linear)}
