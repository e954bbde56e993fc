"""What a pickled model may name besides the public layers. These are not meant to be called."""

from rowfold._system.public import publish
from rowfold.nn._accelerate import resume
from rowfold.nn._normalization import Normalized
from rowfold.nn._user_layers import new_layer
from rowfold.nn.hgt import HGTConv
from rowfold.nn.sampling import FusedTrim

__all__ = ["FusedTrim", "HGTConv", "Normalized", "new_layer", "resume"]
publish(__name__, __all__)
