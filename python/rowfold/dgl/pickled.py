"""Classes that are both rowfold's and DGL's, so that `isinstance` and `except` go on working.

An accelerated model has these, and its pickle names them. This module imports DGL,
so it is loaded only once the program has done so itself.
"""

from importlib import import_module
from typing import Any

import rowfold.dgl
from rowfold.dgl._errors import shared_error

_LAYERS = import_module("dgl.nn.pytorch")


def _both(name: str) -> Any:
    ours, stock = getattr(rowfold.dgl, name), getattr(_LAYERS, name)
    return type(name, (ours, stock), {"__init__": stock.__init__, "__module__": __name__})


# These are named here so that pickle finds them.
DGLError = shared_error()
DotGatConv = _both("DotGatConv")
GATConv = _both("GATConv")
GATv2Conv = _both("GATv2Conv")
GINConv = _both("GINConv")
GraphConv = _both("GraphConv")
SAGEConv = _both("SAGEConv")

_BOTH = DotGatConv, GATConv, GATv2Conv, GINConv, GraphConv, SAGEConv
ACCELERATED = {both.__bases__[1]: both for both in _BOTH}
STOCK = {cls: both.__bases__[1] for both in _BOTH for cls in (both, both.__bases__[0])}
