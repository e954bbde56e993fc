"""Message passing for code that has no `MessagePassing`."""

import inspect
from collections.abc import Callable
from typing import Any

from rowfold._system.extras import require

require("torch", "rowfold.propagate", only=("torch",))

import torch  # noqa: E402
from torch import Tensor  # noqa: E402

from rowfold._compiler import entry  # noqa: E402
from rowfold._compiler.ir import SOURCE, TARGET  # noqa: E402
from rowfold._compiler.passing import INDICES, Edges, Unfused  # noqa: E402
from rowfold._compiler.recording import RestartError  # noqa: E402
from rowfold._torch import scope  # noqa: E402
from rowfold._torch.obstacles import kernel_obstacle  # noqa: E402
from rowfold.graph import Graph, check_graph  # noqa: E402

_REDUCTIONS = ("sum", "mean", "min", "max", None)
_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


def propagate(
    g: Graph, message: Callable[..., Any], reduce: str | None = "sum", **arguments: Any
) -> Any:
    """Compute `message` for each edge and reduce it at the targets, keeping nothing for an edge.

    Args:
        message: A function or a Module. As in PyG, its parameters `x_j` and `x_i` get the rows of
            `arguments["x"]` at each edge's source and target; `x` may be a pair, of the sources'
            and the targets' features. `index` gets the edges' targets, and `size_i` their number.
            Other arguments are passed as they are.
        reduce: "sum", "mean", "min" or "max". A target with no edges gets 0. None gives the
            messages themselves, in the order of the graph's edges.
    """
    check_graph(g)
    if reduce not in _REDUCTIONS:
        raise ValueError(f"reduce must be sum, mean, min, max or None, got {reduce!r}")
    if not callable(message):
        raise TypeError(f"message must be a function or a Module, got {type(message).__name__}")
    scope.settle()
    given = _given(g, message, arguments)
    edges = Edges(g, None, False, torch.device(g.device))

    def argument(passing: Any, name: str, value: Any) -> Any:
        if name in INDICES and name not in arguments:
            return passing.index(INDICES[name])
        if not isinstance(value, Tensor):
            return value
        if name in arguments:
            return passing.of_edges(value)
        return passing.gather(value, 0, SOURCE if name.endswith("_j") else TARGET)

    def steps(passing: Any) -> Any:
        out = message(**{name: argument(passing, name, value) for name, value in given.items()})
        if reduce is not None:
            if (folded := passing.fold(out, 0, reduce)) is None:
                folded = Unfused(edges).fold(out, 0, reduce)
            out = folded
        return passing.finish(out)

    floats = [x for x in given.values() if isinstance(x, Tensor) and x.is_floating_point()]
    if not (floats and kernel_obstacle(floats[0], "torch")):
        try:
            return entry.run(steps, edges)[0]
        except RestartError:
            pass
    return steps(Unfused(edges))


def _given(g: Graph, message: Any, arguments: dict[str, Any]) -> dict[str, Any]:
    """For each parameter of `message`, the value that it gets, or gets rows of."""
    function = message.forward if isinstance(message, torch.nn.Module) else message
    parameters = inspect.signature(function).parameters
    sizes = {"size_i": g.num_dst, "dim_size": g.num_dst, "size_j": g.num_src, "ptr": None}
    given: dict[str, Any] = {}
    for name, parameter in parameters.items():
        if name in arguments:
            given[name] = arguments[name]
        elif name in sizes or name in INDICES:
            given[name] = sizes.get(name)
        elif name.endswith(("_i", "_j")) and name[:-2] in arguments:
            given[name] = _features(g, name[:-2], arguments[name[:-2]], name.endswith("_i"))
        elif parameter.default is parameter.empty and parameter.kind not in _VARIADIC:
            wanted = name[:-2] if name.endswith(("_i", "_j")) else name
            raise TypeError(f"the message takes {name}, so propagate needs the argument {wanted}")
    unused = {k: v for k, v in arguments.items() if not {k, f"{k}_i", f"{k}_j"} & given.keys()}
    if unused and all(p.kind is not p.VAR_KEYWORD for p in parameters.values()):
        raise TypeError(f"the message has no parameter for the argument {next(iter(unused))}")
    return given | unused


def _features(g: Graph, name: str, x: Any, of_targets: bool) -> Tensor | None:
    x = x[int(of_targets)] if isinstance(x, (tuple, list)) and len(x) == 2 else x
    if x is None:
        return None
    if not isinstance(x, Tensor):
        raise TypeError(f"{name} must be a torch tensor or a pair of them, got {type(x).__name__}")
    rows, role = (g.num_dst, "target") if of_targets else (g.num_src, "source")
    if x.dim() == 0 or x.shape[0] != rows:
        raise ValueError(
            f"{name} must have {rows} rows, one for each {role}, got shape {list(x.shape)}"
        )
    if x.device.type != torch.device(g.device).type:
        raise ValueError(f"{name} must be on the graph's device, {g.device}, got {x.device}")
    return x
