"""DGL's exception, with or without DGL."""

import functools
import sys


class DGLError(ValueError):
    """Raised where DGL raises its own. Once DGL is imported, `except dgl.DGLError` works too."""


@functools.cache
def shared_error() -> type[DGLError]:
    """The class that is both this one and DGL's. Pickle finds it in `_stock`."""
    bases = DGLError, sys.modules["dgl"].DGLError
    return type("DGLError", bases, {"__module__": "rowfold.dgl.pickled"})


def error(message: str) -> DGLError:
    return (DGLError if sys.modules.get("dgl") is None else shared_error())(message)
