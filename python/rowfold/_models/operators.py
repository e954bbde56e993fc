"""Rowfold's kernels for a few of torch's operators. They run only within a scope.

Each returns None to leave the call to torch.
"""

import dis
import functools
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from rowfold._models import gathers
from rowfold._native.arrays import FLOATS
from rowfold._native.torch_arrays import PLAIN, TORCH
from rowfold._native.torch_compat import DENSE_KEY, DROPOUT_KEY, SCOPE_KEYS
from rowfold._native.torch_operators import is_transformed
from rowfold._torch import dense, scope
from rowfold._torch.dropout import dropout
from rowfold._torch.obstacles import kernel_obstacle

# Below these, torch's own operator is over before Python has reached rowfold's. Sizes are checked
# first, since most calls end there.
_LEAST_DROPPED, _LEAST_GATHERED, _LEAST_MULTIPLIED = 1 << 13, 1 << 15, 1 << 23
_FEWEST_COLUMNS = 64  # A product with fewer takes about as long, to read its rows.
_SUBSCRIPT = dis.opmap.get("BINARY_SUBSCR") or dis.opmap["BINARY_OP"]
_AUTOGRAD = torch._C.DispatchKey.AutogradCPU


def is_ordinary(x: Tensor) -> bool:
    """Whether rowfold may take an operator on `x` just now."""
    if not (scope.current() and TORCH.is_addressable(x) and x.is_cpu and x.layout is torch.strided):
        return False
    # Another operator's kernel may call these too, and must not be given a backward pass.
    is_inner = torch._C._dispatch_tls_is_dispatch_key_excluded(_AUTOGRAD)
    is_inner = is_inner and not torch.is_inference_mode_enabled()
    return TORCH.dtype(x) in FLOATS and not (is_inner or x.is_nested or kernel_obstacle(x))


def _is_large(x: Tensor, least: int) -> bool:
    return type(x) in PLAIN and x.numel() >= least  # Others may know their sizes only as symbols.


def _dropout(x: Tensor, p: float, train: bool) -> Tensor | None:
    if train and 0 < p < 1 and _is_large(x, _LEAST_DROPPED) and is_ordinary(x):
        return dropout(x, p) if x.is_contiguous() else None
    return None


def _dropout_in_place(x: Tensor, p: float, train: bool) -> Tensor | None:
    out = _dropout(x, p, train)
    return None if out is None else x.copy_(out)


def linear(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, rectifies: bool = False
) -> Tensor | None:
    if not _is_large(weight, 1) or weight.dim() != 2:
        return None
    columns, depth = weight.shape
    if not (_is_large(x, _LEAST_MULTIPLIED // max(columns, _FEWEST_COLUMNS)) and is_ordinary(x)):
        return None
    if x.dim() < 2 or x.shape[-1] != depth or (bias is not None and bias.shape != (columns,)):
        return None
    rows = x.view(-1, depth) if x.dim() > 2 and x.is_contiguous() else x
    out = dense.linear(rows, weight, bias, rectifies)
    return out if out is None or rows is x else out.view(*x.shape[:-1], columns)


def _matmul(a: Tensor, b: Tensor) -> Tensor | None:
    is_matrix = _is_large(b, 1) and b.dim() == 2 and b.layout is torch.strided
    return linear(a, b.T) if is_matrix else None


def _mm(a: Tensor, b: Tensor) -> Tensor | None:
    return _matmul(a, b) if a.dim() == 2 else None


def _index(x: Tensor, indices: list[Tensor | None]) -> Tensor | None:
    ids = indices[0] if len(indices) == 1 else None
    if ids is None or ids.dtype != torch.int64 or ids.dim() != 1 or not _is_large(x, 1):
        return None
    if x.is_nested or not (x.dim() and _is_large(ids, _LEAST_GATHERED * len(x) // x.numel() + 1)):
        return None
    if not (is_ordinary(x) and x.is_contiguous() and ids.is_cpu) or is_transformed():
        return None
    least, most = torch.aminmax(ids)
    if least < 0 or most >= len(x):
        return None
    # Only Python's own `x[ids]` may be given a deferred tensor: C++ or TorchScript could read it.
    caller = sys._getframe(2)
    return gathers.gather(x, ids, caller.f_code.co_code[caller.f_lasti] == _SUBSCRIPT)


# Each operator, with rowfold's kernel, and the quickest way to call torch's own.
_KERNELS: dict[str, dict[str, tuple[Any, Any]]] = {
    DROPOUT_KEY: {
        "dropout": (_dropout, torch.dropout),
        "dropout_": (_dropout_in_place, torch.dropout_),
    },
    DENSE_KEY: {
        "linear": (linear, torch.nn.functional.linear),
        "matmul": (_matmul, torch.matmul),
        "mm": (_mm, torch.mm),
        "index.Tensor": (_index, torch.ops.aten.index.Tensor),
    },
}


@functools.cache
def install() -> list[torch.library.Library]:
    """Torch keeps the kernels for as long as the result lives."""
    libraries = [torch.library.Library(space, "IMPL") for space in ("_", "aten") if SCOPE_KEYS]
    for key, parsed in SCOPE_KEYS.items():
        libraries[0].fallback(torch.library.fallthrough_kernel, key)
        keys = torch._C.DispatchKeySet(parsed)
        for name, kernels in _KERNELS[key].items():
            libraries[1].impl(name, functools.partial(_run, keys, *kernels), key)
    return libraries


def _run(keys: Any, ours: Callable[..., Any], stock: Callable[..., Tensor], *args: Any) -> Any:
    # Whatever overrides torch's functions has seen this call already.
    with torch._C._ExcludeDispatchKeyGuard(keys), torch._C.DisableTorchFunction():
        out = ours(*args)
        return stock(*args) if out is None else out
