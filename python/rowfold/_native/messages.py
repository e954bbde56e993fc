"""The tile interpreter, and the kernels that are generated for a GPU."""

from typing import TypeAlias

from rowfold import _core
from rowfold._native.arrays import Array, Arrays
from rowfold._native.nvrtc import CompileError

FUNCTIONS = _core.MESSAGE_FUNCTIONS
Program = _core.MessageProgram
CompiledMessage: TypeAlias = _core.CompiledMessage


def load(image: bytes, sizes: tuple[int, int, int, int], arrays: Arrays) -> CompiledMessage:
    context = arrays.context()
    try:
        return CompiledMessage(image, *sizes, context)
    except RuntimeError as error:  # As with a driver that is older than the compiler.
        raise CompileError(str(error)) from error


def spoil_if_stale(arrays: Arrays, result: Array) -> None:
    _core.spoil_if_stale(arrays.out(result), arrays.context())
