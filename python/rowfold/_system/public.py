"""Public names, as pickles and `help` give them."""

import inspect
import sys
from collections.abc import Iterable


def publish(module: str, names: Iterable[str]) -> None:
    """Make these classes and functions of `module` claim it as their home.

    A pickle then names that public path, and opens wherever their definitions move to.
    """
    for name in names:
        found = getattr(sys.modules[module], name)
        is_definition = inspect.isclass(found) or inspect.isfunction(found)
        if is_definition and found.__module__.startswith("rowfold."):
            found.__module__ = module
