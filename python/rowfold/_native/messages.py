"""The tile interpreter."""

from rowfold import _core

FUNCTIONS = _core.MESSAGE_FUNCTIONS
Program = _core.MessageProgram
