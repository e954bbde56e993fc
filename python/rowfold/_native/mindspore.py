"""The extension's entry points for MindSpore's custom operators. It does not import MindSpore."""

import importlib.util
from typing import Any

from rowfold import _core

LIBRARY = _core.__file__
SCORES = {score.name: score.value for score in _core.Score}


def _load() -> Any:
    """The second module in `_core`'s shared object."""
    spec = importlib.util.spec_from_file_location("rowfold._mindspore", _core.__file__)
    assert spec is not None
    assert spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


native = _load()
