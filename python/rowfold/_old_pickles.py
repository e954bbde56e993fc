"""The migration for pickles of release 0.1, which name modules that have since moved."""

import importlib
import sys
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

# Each old module, and the public one that now has its names, less any leading underscore.
_MOVED = {
    "rowfold._sparse": "rowfold",
    "rowfold.attention": "rowfold",
    "rowfold.dgl._stock": "rowfold.dgl.pickled",
    "rowfold.linear": "rowfold",
    "rowfold.nn._custom": "rowfold.nn.pickled",
    "rowfold.nn._layer": "rowfold.nn.pickled",
    "rowfold.ordering": "rowfold",
    "rowfold.products": "rowfold",
    "rowfold.quantized": "rowfold",
    "rowfold.runtime": "rowfold",
}


class _MovedModules(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in _MOVED else None

    def exec_module(self, module: ModuleType) -> None:
        home = importlib.import_module(_MOVED[module.__name__])
        vars(module)["__getattr__"] = lambda name: getattr(home, name.lstrip("_"))


def install() -> None:
    sys.meta_path.append(_MovedModules())
