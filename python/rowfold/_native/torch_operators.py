"""How a native call becomes an operator that torch's tracers and compiler can see."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
import torch
from torch import Tensor
from torch._compile import _disable_dynamo

from rowfold._native.torch_compat import HAS_OPERATORS, SCOPE_KEYS, key_bits

_Function = TypeVar("_Function", bound=Callable[..., Any])

_LIBRARY = torch.library.Library("rowfold", "DEF")
_PLAIN_TYPES = frozenset(
    (Tensor, torch.nn.Parameter, np.ndarray, torch.device, int, float, bool, str, list, type(None))
)
_UNUSUAL_KEYS = ~key_bits(
    torch._C.DispatchKey.BackendSelect, torch._C.DispatchKey.ADInplaceOrView, *SCOPE_KEYS.values()
)


def register(
    schema: str,
    run: Callable[..., Any],
    fake: Callable[..., Any],
    save: Callable[..., None] | None = None,
    backward: Callable[..., Any] | None = None,
) -> Callable[..., Any]:
    """Define `torch.ops.rowfold.<name>`. `fake` gives its output shapes to the compiler.

    An operator with no `backward` may only be given integers, or called with gradients off.

    The function that is returned skips torch's dispatcher in plain eager code, where on a small
    graph it would take longer than the kernel.
    """
    if not HAS_OPERATORS:
        return run if backward is None else _eager(schema.partition("(")[0], run, save, backward)
    # Inductor's CUDA graphs would replay the plan that they recorded, whatever the key says later.
    name = _LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag, torch.Tag.cudagraph_unsafe))
    _LIBRARY.impl(name, run, "CompositeExplicitAutograd")
    torch.library.register_fake(f"rowfold::{name}", fake, lib=_LIBRARY)
    if backward is not None:
        torch.library.register_autograd(
            f"rowfold::{name}", backward, setup_context=save, lib=_LIBRARY
        )
    operator: Callable[..., Any] = getattr(torch.ops.rowfold, name).default
    differentiable = None if backward is None else _function(name, run, save, backward).apply

    def call(*args: Any) -> Any:
        if not is_plain_call(args):
            # Making a tensor of a Graph's key would be a tenth of a plain call.
            first = torch.from_numpy(args[0]) if isinstance(args[0], np.ndarray) else args[0]
            return operator(first, *args[1:])
        if differentiable and torch.is_grad_enabled() and torch._C._any_requires_grad(*args):
            return differentiable(*args)
        return run(*args)

    return call


def _eager(
    name: str, run: Callable[..., Any], save: Any, backward: Callable[..., Any]
) -> Callable[..., Any]:
    differentiable = _function(name, run, save, backward).apply

    def call(*args: Any) -> Any:
        tracked = needs_grad(*(arg for arg in args if isinstance(arg, Tensor)))
        return differentiable(*args) if tracked else run(*args)

    return call


def _function(name: str, run: Callable[..., Any], save: Any, backward: Callable[..., Any]) -> Any:
    def forward(ctx: Any, *args: Any) -> Any:
        output = run(*args)
        save(ctx, args, output)
        return output

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    return type(f"rowfold_{name}", (torch.autograd.Function,), methods)


def is_plain_call(args: tuple[Any, ...]) -> bool:
    """Whether no tracer, transform, mode, subclass or profiler wants to see an operator."""
    return not HAS_OPERATORS or (
        not torch.compiler.is_compiling()
        and not is_transformed()
        and _PLAIN_TYPES.issuperset(map(type, args))
        and not torch._C._is_torch_function_mode_enabled()
        and not torch.autograd.profiler._is_profiler_enabled
    )


def is_transformed() -> bool:
    """Each tracer, transform and dispatch mode adds a key of its own."""
    keys = torch._C._dispatch_tls_local_include_set().raw_repr() if HAS_OPERATORS else 0
    return keys & _UNUSUAL_KEYS != 0


def needs_grad(*tensors: Tensor | None) -> bool:
    return torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in tensors)


def untraced(run: _Function) -> _Function:
    """For what may be called after a graph break, where the compiler would go on to trace it."""
    return cast(_Function, _disable_dynamo(run))


def fake_key(*_: object) -> Tensor:
    """The fake kernel of every operator that plans. A key is on the CPU, wherever its plan is."""
    return torch.empty(1, dtype=torch.int64, device="cpu")
