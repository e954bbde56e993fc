"""Rows that a model's own code gathers, as in `z[src] * z[dst]`.

A gather that is much larger than its table is deferred, and so is the arithmetic that follows it.
When a value is needed, the message compiler runs all of that over the pairs of rows. A deferred
tensor has copies of what it is made from, so nothing that happens in between can change it.
"""

import contextlib
import weakref
from collections.abc import Callable, Iterator
from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor
from torch._functorch import pyfunctorch
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

from rowfold._compiler import entry
from rowfold._compiler.ir import SOURCE, TARGET
from rowfold._compiler.lazy import QUERIES
from rowfold._compiler.passing import Edges
from rowfold._native.torch_arrays import TORCH, without_autocast
from rowfold._native.torch_compat import SCOPE_KEYS, is_autocast_enabled, key_bits
from rowfold._native.torch_operators import untraced
from rowfold._torch import scope
from rowfold._torch.classes import forbid_access, turn_into
from rowfold.graph import Graph

# Below this, planning and recording take longer than torch's own steps.
_LEAST_NUMBERS = 1 << 19
_LEAST_WIDTH, _MOST_STEPS = 8, 48
_OUR_KEYS = key_bits(*SCOPE_KEYS.values())


def _functions(names: str) -> frozenset[Any]:
    owners = (torch, Tensor, F)
    return frozenset(getattr(o, name) for o in owners for name in names.split() if hasattr(o, name))


# A linear map of these is computed once for each row of a table.
_ADDITIVE = _functions("add sub cat concat")
_VIEWS = _functions("view reshape squeeze unsqueeze")
# None of these draws a number, or returns its argument itself.
_DEFERRED = (
    _ADDITIVE
    | _VIEWS
    | _functions(
        "mul div neg abs square pow __pow__ __rsub__ sqrt exp log clamp sum mean norm linear relu "
        "leaky_relu sigmoid logsigmoid softplus tanh"
    )
)


class _Step:
    """A call whose arguments may be earlier steps; with no function, a gather of `(table, ids)`."""

    def __init__(self, function: Any, args: Any, kwargs: Any, like: Tensor, rows: int) -> None:
        self.function, self.args, self.kwargs = function, args, kwargs
        self.shape, self.dtype = (rows, *like.shape[1:]), like.dtype
        self.real: Tensor | None = None

    def walk(self) -> list["_Step"]:
        """Each step that is yet to be computed for this one, after those that it takes."""
        order: dict[_Step, None] = {}

        def visit(step: _Step) -> None:
            if step.real is None and step not in order:
                for arg in step.taken(_Step):
                    visit(arg)
                order[step] = None

        visit(self)
        return list(order)

    def taken(self, kind: type) -> list[Any]:
        return [arg for arg in tree_leaves((self.args, self.kwargs)) if isinstance(arg, kind)]


def _evaluate(
    steps: list[_Step], gathered: Callable[[_Step], Tensor], given: Callable[[Tensor], Tensor]
) -> Tensor:
    known: dict[_Step, Tensor] = {}

    def value(x: Any) -> Tensor:
        return given(x) if isinstance(x, Tensor) else known.get(x, x.real)

    for step in steps:
        if step.function is None:
            known[step] = gathered(step)
        else:
            args, kwargs = tree_map_only((_Step, Tensor), value, (step.args, step.kwargs))
            known[step] = step.function(*args, **kwargs)
    return known[steps[-1]]


def _rows(table: Tensor, ids: Tensor) -> Tensor:
    """Its backward pass is several times faster than indexing's, but only if the gradient is
    contiguous, which after a `cat` it is not."""
    out = table.index_select(0, ids)
    if out.grad_fn is not None:
        out.grad_fn.register_prehook(_contiguous)
    return out


def _contiguous(grads: Any) -> Any:
    return tuple(None if grad is None else grad.contiguous() for grad in grads)


def _in_torch(steps: list[_Step], given: Callable[[Tensor], Tensor] = lambda x: x) -> Tensor:
    return _evaluate(steps, lambda step: _rows(given(step.args[0]), step.args[1]), given)


def _computed(last: _Step) -> Tensor:
    steps = last.walk()
    gathers = [step for step in steps if step.function is None]
    if len(gathers) < 2:
        return _in_torch(steps)
    # The two largest tables are a graph's ends, and any others are looked up.
    first, second = sorted(gathers, key=lambda step: -len(step.args[0]))[:2]
    listed = torch.stack([first.args[1], second.args[1]])
    graph = Graph(listed, (len(first.args[0]), len(second.args[0])))

    def fused(passing: Any) -> Any:
        def gathered(step: _Step) -> Any:
            table, ids = step.args
            if step in (first, second):
                return passing.gather(table, 0, SOURCE if step is first else TARGET)
            return table[passing.of_edges(ids)]

        return passing.finish(_evaluate(steps, gathered, lambda x: x))

    out: Tensor = entry.run(fused, Edges(graph, listed, False, listed.device))[0]
    return out


class Deferred(Tensor):
    step: _Step
    owner: scope.Scope
    state: tuple[Any, ...]
    base: Any  # A view keeps what it is made from, so that they will share their memory.
    is_taken = False  # Whether code outside Python has had it, and may have added to its history.

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in QUERIES and args and args[0].step.real is None:
            with torch._C.DisableTorchFunctionSubclass():
                return func(*args, **kwargs)
        if func in _DEFERRED and (out := _defer(func, args, kwargs)) is not None:
            return out
        return _for_real(func, args, kwargs)

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        def values(x: Deferred) -> Tensor:
            real = _real(x)
            x.is_taken = True
            return real

        args, kwargs = tree_map_only(Deferred, values, (args, kwargs or {}))
        return func(*args, **kwargs)

    def settle(self) -> None:
        step = self.step
        with _as_when_deferred(self):
            real = _computed(step)
        with torch._C.DisableTorchFunctionSubclass():
            is_held = self._use_count() > 1  # It then stays, and passes each call on.
        step.real = real if is_held else turn_into(self, real, "step", "owner", "state", "base")


class _Stand(torch.autograd.Function):
    """Makes a deferred tensor. Its backward pass serves only code that took the tensor without
    asking Python, as a custom autograd function does."""

    @staticmethod
    def forward(ctx: Any, steps: list[_Step], *leaves: Tensor) -> Tensor:
        ctx.steps, ctx.leaves = steps, leaves
        shape, dtype = steps[-1].shape, steps[-1].dtype
        return Tensor._make_wrapper_subclass(Deferred, shape, dtype=dtype, device="cpu")  # type: ignore[arg-type]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        again = torch.is_grad_enabled()
        with torch.enable_grad(), without_autocast(grad):
            aliases = {id(leaf): leaf.view_as(leaf) for leaf in ctx.leaves}
            out = _in_torch(ctx.steps, lambda x: aliases.get(id(x), x))
        return None, *torch.autograd.grad(out, [*aliases.values()], grad, create_graph=again)


def gather(table: Tensor, ids: Tensor, may_defer: bool) -> Tensor:
    """`table[ids]`, for ids that are in range."""
    is_large = may_defer and table.dim() == 2 and len(ids) * table.shape[1] >= _LEAST_NUMBERS
    is_worth_copying = is_large and table.shape[1] >= _LEAST_WIDTH and len(ids) >= 2 * len(table)
    if is_worth_copying and table.element_size() >= 4 and not is_autocast_enabled("cpu"):
        return _deferred(_Step(None, (table.clone(), ids.clone()), {}, table, len(ids)))
    return _rows(table, ids)


def _deferred(step: _Step, base: Tensor | None = None) -> Tensor:
    steps = step.walk()
    leaves = [x for each in steps for x in each.taken(Tensor) if x.requires_grad]
    x = cast(Deferred, _Stand.apply(steps, *leaves))
    x.step, x.owner, x.state = step, cast(scope.Scope, scope.current()), _state()
    x.base = base
    forbid_access(x)
    x.owner.deferred.append(weakref.ref(x))
    return x


def _defer(func: Any, args: Any, kwargs: dict[str, Any]) -> Tensor | None:
    tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, Tensor)]
    deferred = [x for x in tensors if isinstance(x, Deferred)]
    rows, owner, state = deferred[0].step.shape[0], scope.current(), _state()
    for x in deferred:
        if x.step.real is not None or (x.owner, x.state, x.step.shape[0]) != (owner, state, rows):
            return None
    for other in (other for other in tensors if not isinstance(other, Deferred)):
        if (
            not TORCH.is_addressable(other)
            or other.layout is not torch.strided
            or other.numel() > rows
        ):
            return None
    if kwargs.get("inplace") or kwargs.get("out") is not None:
        return None
    if (like := _row_of(func, args, kwargs, rows)) is None:
        return None
    # A wide product for each pair would be repeated in the backward pass.
    steps = [step for x in deferred for step in x.step.walk()]
    is_additive = all(step.function in (None, *_ADDITIVE) for step in steps)
    if len(steps) > _MOST_STEPS or (func is F.linear and not is_additive and like.shape[-1] > 2):
        return None
    base = args[0] if func in _VIEWS and args else None
    args, kwargs = tree_map_only(
        Tensor, lambda x: x.step if isinstance(x, Deferred) else x.clone(), (args, kwargs)
    )
    return _deferred(_Step(func, args, kwargs, like, rows), base)


def _row_of(func: Any, args: Any, kwargs: Any, rows: int) -> Tensor | None:
    """The call's result on a few rows, if it gives one row for each."""

    def attempt(count: int) -> Tensor:
        def few(x: Tensor) -> Tensor:
            if isinstance(x, Deferred):
                return torch.zeros(count, *x.step.shape[1:], dtype=x.step.dtype, device="cpu")
            return x[:count] if x.shape[:1] == (rows,) else x

        few_args, few_kwargs = tree_map_only(Tensor, few, (args, kwargs))
        out: Tensor = func(*few_args, **few_kwargs)
        return out

    try:
        with torch.no_grad():
            two, three = attempt(2), attempt(3)
    except (RuntimeError, IndexError, TypeError):  # The real call will say what is wrong.
        return None
    is_by_row = two.shape[:1] == (2,) and three.shape == (3, *two.shape[1:])
    return two if is_by_row and two.is_floating_point() else None


def _state() -> tuple[Any, ...]:
    """All that a computation depends on, besides its arguments."""
    keys = torch._C._dispatch_tls_local_include_set(), torch._C._dispatch_tls_local_exclude_set()
    modes = torch.is_inference_mode_enabled(), torch.is_grad_enabled()
    return *modes, *(each.raw_repr() & ~_OUR_KEYS for each in keys)


@contextlib.contextmanager
def _as_when_deferred(x: Deferred) -> Iterator[None]:
    """Its value may be asked for within a checkpoint, a transform or an operator."""
    is_inference, has_grad, *keys = x.state
    with contextlib.ExitStack() as stack:
        if scope.saved_tensor_hooks() != (hooks := x.owner.setting[0]):
            hooks = hooks or (Tensor.detach, lambda saved: saved)
            stack.enter_context(torch.autograd.graph.saved_tensors_hooks(*hooks))
        stack.enter_context(pyfunctorch.temporarily_clear_interpreter_stack())
        stack.enter_context(_disable_current_modes())
        stack.enter_context(torch.inference_mode(is_inference))
        stack.enter_context(torch.set_grad_enabled(has_grad))
        sets = map(torch._C.DispatchKeySet.from_raw_repr, keys)
        stack.enter_context(torch._C._ForceDispatchKeyGuard(*sets))
        stack.enter_context(torch._C._EnableTorchFunction())
        yield


@untraced
def _real(x: Deferred) -> Tensor:
    step = x.step
    # All at once and in order, so that each is computed from those before it, as they are now.
    x.owner.settle()
    if step.real is None:
        x.settle()
    return cast(Tensor, step.real)


def _for_real(func: Any, args: Any, kwargs: Any) -> Any:
    def real(x: Tensor) -> Tensor:
        if not isinstance(x, Deferred):
            return x
        if not x.is_taken:
            return _real(x)
        with torch._C.DisableTorchFunctionSubclass():
            return x.view_as(x)

    args, kwargs = tree_map_only(Tensor, real, (args, kwargs))
    return func(*args, **kwargs)
