"""Modules that answer to the names torch_scatter and torch_cluster."""

import importlib
import sys
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from types import ModuleType

import rowfold.scatter
from rowfold._patch import cluster
from rowfold._system.changes import Changes

# For each package: what supplies it, the release whose interface that is, and its inner modules.
_PACKAGES = {
    "torch_scatter": (
        rowfold.scatter,
        "2.1.2",
        "utils scatter segment_coo segment_csr composite composite.softmax composite.std "
        "composite.logsumexp",
    ),
    "torch_cluster": (cluster, "1.6.3", "fps knn nearest radius rw"),
}


def install(changes: Changes) -> None:
    for name, (ours, version, parts) in _PACKAGES.items():
        try:
            importlib.import_module(name)
        except (ImportError, OSError):  # The second is for a build that fits another torch.
            changes.add_module(name, package := _module(name, ours))
            vars(package)["__version__"] = version
            for part in parts.split():
                changes.add_module(f"{name}.{part}", inner := _module(f"{name}.{part}", ours))
                parent, _, last = inner.__name__.rpartition(".")
                vars(sys.modules[parent]).setdefault(last, inner)


def _module(name: str, ours: ModuleType) -> ModuleType:
    module = module_from_spec(ModuleSpec(name, None, is_package=True))
    vars(module).update({each: getattr(ours, each) for each in (*ours.__all__, "__all__")})
    return module
