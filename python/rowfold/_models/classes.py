"""The class that `accelerate` gives to a model: its own, with a scope around every way in."""

import abc
import functools
import inspect
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.compiler import is_compiling

from rowfold._models import chains, operators
from rowfold._torch import scope
from rowfold._torch.classes import Unannounced, class_of, set_class
from rowfold._torch.retry import standing_for

TABLES = (torch.nn.Embedding, torch.nn.EmbeddingBag)
_LIBRARIES = ("torch.", "torch_geometric.")
_derived: weakref.WeakValueDictionary[type, type] = weakref.WeakValueDictionary()


def _reduce(module: Any, protocol: Any) -> Any:
    """The class is made at run time, so a pickle names the one that it is made from."""
    reduced = module._unscoped.__reduce_ex__(module, protocol)
    if not _is_scoped(type(module)):  # The user has derived another class from it.
        return reduced
    make, args, *state = reduced
    call = [module._unscoped if item is type(module) else item for item in (make, *args)]
    return new_model, tuple(call), *state


def _set_state(module: Any, state: Any) -> None:
    cls = type(module)
    module.__class__ = cls._unscoped if _is_scoped(cls) else cls  # PyG's Sequential writes to it.
    try:
        cls._unscoped.__setstate__(module, state)
    finally:
        module.__class__ = cls


def _is_scoped(cls: type) -> bool:
    return "_unscoped" in vars(cls)


def _prepare_scriptable(module: Any) -> Any:
    """TorchScript gives no sign when it has finished, so this lasts until the next call."""
    prepare = getattr(module._unscoped, "__prepare_scriptable__", None)
    if _is_scoped(class_of(module)):
        unscope(module)
        module.__dict__["_call_impl"] = functools.partial(resume_model, module)
    return module if prepare is None else prepare(module)


def enscope(module: torch.nn.Module) -> None:
    unscope(module)
    if _can_derive(cls := class_of(module)):
        set_class(module, _scoped_class(cls))


def _can_derive(cls: type) -> bool:
    """Not if a metaclass would see it, or if `super(type(self), self)` would then never end."""
    own = [base for base in cls.__mro__ if not base.__module__.startswith(_LIBRARIES)]
    methods = [f for base in own for f in vars(base).values() if inspect.isfunction(f)]
    names = ({*f.__code__.co_names} for f in methods if f.__name__ != "__init__")
    asks_class = any("super" in each and each & {"type", "__class__"} for each in names)
    return type(cls) in (type, abc.ABCMeta) and not asks_class


def unscope(module: torch.nn.Module) -> None:
    if getattr(module.__dict__.get("_call_impl"), "func", None) is resume_model:
        del module.__dict__["_call_impl"]
    if _is_scoped(cls := class_of(module)):
        set_class(module, cls._unscoped)
        if isinstance(module, torch.fx.GraphModule) and "forward" in vars(cls):
            module.recompile()  # It has written its newer code to the class that it had.


def new_model(make: Callable[..., torch.nn.Module], *args: Any) -> torch.nn.Module:
    module = make(*args)
    module.__class__ = _scoped_class(type(module))
    return module


def resume_model(module: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
    if not is_compiling():  # The compiler cannot change a class.
        enscope(module)
    return type(module)._call_impl(module, *args, **kwargs)


def forward_for(cls: type) -> Any:
    """Its entry in a table of `chains.Forwards`, if it has one."""
    if issubclass(cls, TABLES):
        from rowfold._tables import modules  # Loading it has optimizers look for tables.

        ours = modules.forward_for(cls)
        return ours and (lambda _: True, ours)
    if not cls.__module__.startswith("torch_geometric."):
        return chains.FORWARDS.get(cls)
    from rowfold._models import pyg

    return pyg.FORWARDS.get(cls)


def _scoped_class(cls: type) -> type:
    operators.install()
    return _derived.get(cls) or _derived.setdefault(cls, _derive(cls))


def _derive(cls: Any) -> type:
    is_bare_table = cls in TABLES  # A scope would cost it time, and give it nothing.
    entries = () if is_bare_table else ("_call_impl", *_own_methods(cls))
    body = {name: _in_scope(cls, name) for name in entries}
    if found := forward_for(cls):
        body["forward"] = _forward(cls, found[1])
    body |= {name: getattr(cls, name) for name in ("__module__", "__qualname__", "__doc__")}
    body |= {"__reduce_ex__": _reduce, "__setstate__": _set_state}
    body |= {"__prepare_scriptable__": _prepare_scriptable, "_unscoped": cls}
    # A GraphModule takes any other base for its own.
    bases = (cls,) if issubclass(cls, torch.fx.GraphModule) else (Unannounced, cls)
    derived: type = type(cls)(cls.__name__, bases, body)
    return derived


def _own_methods(cls: Any) -> Iterator[str]:
    """Such as `encode` and `decode`, which a training loop calls in place of `forward`."""
    for name in dir(cls):
        method = inspect.getattr_static(cls, name, None)
        is_public = not (name.startswith("_") or hasattr(torch.nn.Module, name))
        if is_public and inspect.isfunction(method) and not method.__module__.startswith("torch."):
            yield name


def _in_scope(cls: Any, name: str) -> Any:
    def method(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if is_compiling() or scope.LONGEST_SIDE not in self.__dict__:
            return getattr(cls, name)(self, *args, **kwargs)
        return scope.run(self, getattr(cls, name), args, kwargs)

    vars(method).update(vars(getattr(cls, name)))
    return standing_for(getattr(cls, name), method)


def _forward(cls: Any, ours: Callable[..., Any]) -> Any:
    original, is_table = cls.forward, issubclass(cls, TABLES)

    def forward(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        is_usual = not is_compiling() if is_table else scope.current() and not kwargs
        out = ours(self, *args, **kwargs) if is_usual and cls.forward is original else None
        return cls.forward(self, *args, **kwargs) if out is None else out

    return standing_for(original, forward)
