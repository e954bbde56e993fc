"""Batch normalisation with the statistics of all ranks' nodes."""

from typing import Any

import torch
from torch import Tensor

from rowfold._torch.library import accumulator_dtype
from rowfold.distributed.checks import Model, check_model, remember_model
from rowfold.distributed.collectives import Group, total


class BatchNormAcrossRanks(torch.nn.BatchNorm1d):
    """Batch normalisation with all ranks' statistics. Torch's `SyncBatchNorm` refuses a CPU."""

    group: Group = None
    spans_ranks = True

    def forward(self, input: Tensor) -> Tensor:
        if not self.training and self.running_mean is not None:
            return super().forward(input)
        self._check_input_dim(input)
        by_channel = input.movedim(1, -1)
        x = by_channel.flatten(0, -2).to(accumulator_dtype(input))
        count = total(x.new_tensor(len(x), dtype=torch.float64), self.group).to(x.dtype)
        mean = total(x.sum(0), self.group) / count
        centred = x - mean
        variance = total(centred.square().sum(0), self.group) / count
        if self.training and self.running_mean is not None:
            self._track(mean, variance * count / (count - 1).clamp(min=1))
        out = centred * (variance + self.eps).rsqrt()
        if self.weight is not None:
            out = out * self.weight
        if self.bias is not None:
            out = out + self.bias
        return out.to(input.dtype).view(by_channel.shape).movedim(-1, 1)

    @torch.no_grad()
    def _track(self: Any, mean: Tensor, variance: Tensor) -> None:
        self.num_batches_tracked += 1
        share = 1 / int(self.num_batches_tracked) if self.momentum is None else self.momentum
        for running, value in ((self.running_mean, mean), (self.running_var, variance)):
            running.lerp_(value.to(running.dtype), share)


def synchronize_norms(model: Model, group: Group = None) -> Model:
    """Make the batch norms in `model` use all ranks' nodes, in place, and return `model`.

    Parameters and checkpoints stay valid. It raises if another module works across nodes.
    """
    check_model(model)
    remember_model(model)
    for module in model.modules():
        if type(module) in (torch.nn.BatchNorm1d, BatchNormAcrossRanks):
            module.__class__, module.group = BatchNormAcrossRanks, group
        elif hasattr(module, "allow_single_element"):  # PyG's BatchNorm.
            # A rank with one node must not skip its turn.
            vars(module)["allow_single_element"] = False
    return model
