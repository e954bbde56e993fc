"""Other libraries' tools that would pass over the FBGEMM-style module without a word."""

import functools
import sys
from collections.abc import Callable
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any

import torch
from torch.optim.swa_utils import AveragedModel

from rowfold._system.changes import Changes
from rowfold.embedding._views import TableViews


@functools.cache
def adapt() -> None:
    Changes().redirect(AveragedModel.update_parameters, _average)
    for name, change in _CHANGES.items():
        if module := sys.modules.get(name):
            change(module)
    sys.meta_path.insert(0, _LaterImports())


def _average(stock: Callable[..., None], average: Any, model: torch.nn.Module) -> None:
    """It only copies buffers, so the weights pass for parameters while it runs."""
    both = {*average.modules(), *model.modules()}
    buffers = {each: each._buffers for each in both if isinstance(each, TableViews)}
    for tables, own in buffers.items():
        tables._buffers = dict(own)
        vars(tables)["_parameters"]["weights"] = tables._buffers.pop("weights")
    try:
        stock(average, model)
    finally:
        for tables, own in buffers.items():
            del tables._parameters["weights"]
            tables._buffers = own


def _admit_to_converter(converter: Any) -> None:
    # It uses this name only with isinstance, and then reads what both classes have.
    theirs = converter.SplitTableBatchedEmbeddingBagsCodegen
    converter.SplitTableBatchedEmbeddingBagsCodegen = theirs | TableViews


def _refuse_casting(utils: Any) -> None:
    if hasattr(utils, "EmbeddingQuantizationUtils"):
        Changes().redirect(utils._group_sharded_modules, _find_tables_to_cast)


def _find_tables_to_cast(stock: Callable[..., Any], model: torch.nn.Module) -> Any:
    for module in model.modules():
        # A sharded collection keeps its lookups in a plain list.
        inner = [each for lookup in getattr(module, "_lookups", ()) for each in lookup.modules()]
        if any(isinstance(each, TableViews) for each in (module, *inner)):
            raise NotImplementedError(
                "EmbeddingQuantizationUtils is not implemented for rowfold's tables, whose memory "
                "it cannot free. Load the model's state_dict into tables of the other data_type"
            )
    return stock(model)


_CHANGES = {
    "fbgemm_gpu.split_embedding_inference_converter": _admit_to_converter,
    "torchrec.distributed.utils": _refuse_casting,
}


class _LaterImports(MetaPathFinder):
    """A program may import a quantizer only when it has finished training."""

    def find_spec(self, name: str, path: Any, target: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in _CHANGES else None
        if spec is not None:
            loader: Any = spec.loader
            execute = loader.exec_module

            def execute_and_change(module: Any) -> None:
                execute(module)
                _CHANGES[name](module)

            loader.exec_module = execute_and_change
        return spec
