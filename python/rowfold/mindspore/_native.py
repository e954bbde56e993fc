"""How graphs and arguments reach the C entry points of src/bindings/mindspore."""

import contextlib
import itertools
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NoReturn, TypeAlias

import mindspore as ms  # type: ignore[import-not-found]
import numpy as np
from mindspore.nn import cell  # type: ignore[import-not-found]

from rowfold._native import keys
from rowfold._native.mindspore import LIBRARY, native
from rowfold.graph import Graph, check_graph

Tensor: TypeAlias = Any

ABSENT = ms.Tensor(np.zeros(0, np.bool_))
"""Stands for an input or an output that is left out."""

_KEY_BYTES = 8
_serials = itertools.count()


def graph_tensor(g: Graph) -> Tensor:
    """`g` as a tensor, which passes through cells, `grad` and `jit` like any other.

    It shares `g`'s plan and keeps it alive. It means nothing to another process.
    """
    check_graph(g)
    if g._plan().cuda_index is not None:
        raise ValueError("g must be on the CPU, got a graph on a GPU")
    key = keys.register(g._plan())
    # An operator's output shape can depend only on its inputs' shapes, so the length counts too.
    memory = np.zeros(_KEY_BYTES + g.num_dst, np.uint8)
    memory[:_KEY_BYTES].view(np.int64)[:] = key
    weakref.finalize(memory, id, key)  # The tensor keeps the key, and so the plan.
    return ms.Tensor.from_numpy(memory)


def last_error() -> str:
    """Why the latest kernel failed. MindSpore's own exception holds only the status code."""
    return str(native.last_error())


def num_targets(graph_shape: list[int]) -> int:
    return max(graph_shape[0] - _KEY_BYTES, 0)


@contextlib.contextmanager
def uncast() -> Iterator[None]:
    """Inside `Cell.to_float`, PyNative mode would round every input, options and sums included."""
    set_type = cell._pynative_executor.set_mixed_precision_type
    set_type(cell.MixedPrecisionType.NOTSET)
    try:
        yield
    finally:
        set_type(cell.MixedPrecisionType.NOTSET, is_push=False)


class UncastCustom(ms.ops.Custom):
    def __call__(self, *inputs: Tensor) -> Any:
        with uncast():
            return super().__call__(*inputs)


def operator(
    name: str,
    shapes: Callable[..., Any],
    dtypes: Callable[..., Any],
    bprop: Callable[..., Any] | None = None,
) -> Any:
    if ms.get_context("device_target") == "Ascend":
        return _refuse  # There, Custom would look for an Ascend C operator of this name.

    def static_shapes(*given: list[int]) -> Any:
        # MindSpore would fail at run time, without naming the cause, and so would every later call.
        if any(size < 0 for shape in given for size in shape):
            raise ValueError(
                "graph mode cannot run rowfold's operators on dynamic shapes: leave out set_inputs "
                "and jit(dynamic=1), or use PyNative mode"
            )
        return shapes(*given)

    path = f"{LIBRARY}:rowfold_mindspore_{name}"
    custom = UncastCustom(path, static_shapes, dtypes, "aot", bprop).set_device("CPU")
    # PyNative mode remembers output shapes by attributes, and some operators share a function.
    return custom.add_prim_attr("serial", next(_serials))


def _refuse(*arguments: object) -> NoReturn:
    raise RuntimeError(
        "this operator runs on the CPU: call mindspore.set_device('CPU') before importing "
        "rowfold.mindspore, or use rowfold.mindspore.ascend"
    )


# Graph mode compiles what follows, and evaluates its checks once.


def check_graph_tensor(graph: Tensor) -> None:
    if not isinstance(graph, ms.Tensor) or graph.dtype != ms.uint8 or graph.ndim != 1:
        raise TypeError("graph must be the result of rowfold.mindspore.graph_tensor(g)")


def check_floats(name: str, tensor: Tensor) -> None:
    if not isinstance(tensor, ms.Tensor):
        raise TypeError(f"{name} must be a mindspore.Tensor")
    if tensor.dtype not in (ms.float16, ms.bfloat16, ms.float32, ms.float64):
        raise TypeError(f"{name} must have a floating-point dtype, got {tensor.dtype}")
    if tensor.ndim == 0:
        raise ValueError(f"{name} must have at least one dimension, got a scalar")


def scalars(name: str, tensor: Tensor | None) -> Tensor:
    """Weights or scores as the kernels take them: those of a half type in float32."""
    if tensor is None:
        return ABSENT
    check_floats(name, tensor)
    if tensor.dtype in (ms.float16, ms.bfloat16):
        return tensor.astype(ms.float32)
    return tensor
