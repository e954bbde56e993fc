"""The results of FBGEMM's `prepare_inputs`. A lookup itself leaves this work to the kernels."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor


class VBEMetadata(NamedTuple):
    """Where the bags and the outputs of a batch of variable sizes start, by FBGEMM's names."""

    B_offsets: Tensor | None = None
    output_offsets_feature_rank: Tensor | None = None
    B_offsets_rank_per_feature: Tensor | None = None
    max_B_feature_rank: int = -1
    max_B: int = -1
    output_size: int = -1
    vbe_output: Tensor | None = None
    vbe_output_offsets: Tensor | None = None


def describe(sizes: Sequence[Sequence[int]], dims: Sequence[int], like: Tensor) -> VBEMetadata:
    """`sizes[feature][rank]` is a number of bags."""
    bags = [sum(ranks) for ranks in sizes]
    ranks = range(len(sizes[0]))
    blocks = [each[rank] * dim for rank in ranks for each, dim in zip(sizes, dims, strict=True)]
    return VBEMetadata(
        like.new_tensor([0, *accumulate(bags)], dtype=torch.int32),
        like.new_tensor([0, *accumulate(blocks)], dtype=torch.int64),
        like.new_tensor([[0, *accumulate(each)] for each in sizes], dtype=torch.int32),
        max(map(max, sizes)),
        max(bags),
        sum(blocks),
    )


def repaired(
    ids: Tensor, offsets: Tensor, skipped: int, rows: Tensor, starts: Sequence[int]
) -> tuple[Tensor, Tensor, Tensor]:
    """Copies that are in range, and the feature of each id, or -1 for the `skipped` first ones.

    Each feature has `rows`, and its first bag is in `starts`.
    """
    offsets = offsets.clamp(0, len(ids))
    offsets[0], offsets[-1] = skipped, len(ids)
    offsets = offsets.cummax(0).values
    places = torch.arange(len(ids), device=ids.device)
    features = torch.bucketize(places, offsets[list(starts)], right=True) - 1
    is_bad = (features >= 0) & ((ids < 0) | (ids >= rows[features]))
    return ids.masked_fill(is_bad, 0), offsets, features
