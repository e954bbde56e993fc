"""Adds Adam's count of steps to the checkpoints of TorchRec's optimizers, which leave it out.

The counts go beside a checkpoint's "state". TorchRec compares the entries inside that one by one,
so a new one there would keep checkpoints from passing between its sharders and ours.
"""

import functools
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from torch import Tensor
from torch.distributed.checkpoint import default_planner
from torchrec.optim.keyed import CombinedOptimizer, KeyedOptimizer, OptimizerWrapper

from rowfold._system.changes import Changes
from rowfold.embedding import SplitTableBatchedEmbeddingBagsCodegen
from rowfold.embedding.optimizer import corrects_bias

_KEY = "rowfold_steps"


@functools.cache
def keep_in_checkpoints() -> None:
    # A combined optimizer never asks its parts to save or load, so a subclass would not do.
    changes = Changes()
    changes.redirect(KeyedOptimizer.state_dict, _save)
    changes.redirect(KeyedOptimizer.load_state_dict, _load)
    changes.redirect(default_planner.create_default_local_load_plan, _plan)


def _parts(optimizer: Any) -> Iterator[Any]:
    if isinstance(optimizer, CombinedOptimizer):
        for _, part in optimizer.optimizers:
            yield from _parts(part)
    elif isinstance(optimizer, OptimizerWrapper):
        yield from _parts(optimizer._optimizer)
    else:
        yield optimizer


def _counts(optimizer: Any) -> dict[str, Tensor]:
    """The live count of each table that needs one. It is whole, so it suits any sharding plan."""
    counts: dict[int, Tensor] = {}
    for part in _parts(optimizer):
        tables = getattr(part, "_emb_module", None)
        if not isinstance(tables, SplitTableBatchedEmbeddingBagsCodegen):
            continue
        if corrects_bias(tables._handle.kind):
            counts |= {id(weight): tables.iter for weight in part.params.values()}
    return {key: counts[id(each)] for key, each in optimizer.params.items() if id(each) in counts}


def _save(stock: Callable[..., dict[str, Any]], optimizer: Any) -> dict[str, Any]:
    counts = _counts(optimizer)
    return stock(optimizer) | ({_KEY: counts} if counts else {})


def _load(stock: Callable[..., None], optimizer: Any, state_dict: Mapping[str, Any]) -> None:
    stock(optimizer, state_dict)
    counts, saved = _counts(optimizer), state_dict.get(_KEY, {})
    for key in counts.keys() & saved.keys():
        counts[key].copy_(saved[key])
    if counts.keys() - saved.keys():
        _warn_of_no_count()


def _plan(stock: Callable[..., Any], wanted: dict[str, Any], metadata: Any, strict: bool) -> Any:
    """Lets a distributed checkpoint lack the counts, and nothing else."""
    stored = metadata.state_dict_metadata
    if absent := {key for key in wanted if _KEY in key.split(".") and key not in stored}:
        _warn_of_no_count()
    return stock({key: wanted[key] for key in wanted if key not in absent}, metadata, strict)


def _warn_of_no_count() -> None:
    warnings.warn(
        "the checkpoint has no count of steps for Adam or LAMB: to resume exactly, call the "
        "optimizer's set_optimizer_step with the number of forward passes so far",
        stacklevel=4,
    )
