"""One operation, described so that a check or a test can call it at any size."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

# A dimension is a number or a letter: S sources, T targets, E edges, H heads, D the width, V that
# of attention's values, and K another width, such as that of edge features before a projection.
Shape = tuple[int | str, ...]

# Whole 16-byte runs and tensor-core tiles.
USUAL_SIZES = {"H": 2, "D": 16, "V": 16, "K": 3}


@dataclass(frozen=True)
class Operation:
    name: str
    # From a graph and the arguments to a tensor or a tuple, whose gradients are then taken; or to
    # a dictionary of finished results.
    run: Callable[..., Any]
    # A Shape stands for a tensor, and anything else is passed as it is.
    arguments: Mapping[str, Any]
    cuda_paths: tuple[str, ...] = ("rows",)  # Each one that can serve it without options.
    options: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # Further arguments.
    sizes: Mapping[str, int] = field(default_factory=lambda: USUAL_SIZES)
    results: str = "T"  # The letter of each result's rows.
    # Whether its gradients subtract the output as it was stored. In a half type a small row of
    # them then carries the rounding of large terms, and is judged by the whole tensor's size.
    cancels: bool = False

    def having(self, *options: str, name: str = "", **sizes: int) -> "Operation":
        """The same with some of its options, the later ones prevailing, or at other sizes."""
        more = {key: value for option in options for key, value in self.options[option].items()}
        return replace(
            self,
            name=", ".join([self.name, *([name] if name else options)]),
            arguments={**self.arguments, **more},
            cuda_paths=("rows",) if options else self.cuda_paths,
            sizes={**self.sizes, **sizes},
        )

    def shapes(self, sources: int, targets: int, edges: int) -> dict[str, list[int]]:
        """Those of the tensors among the arguments, on a graph of this size."""
        sizes = {**self.sizes, "S": sources, "T": targets, "E": edges}
        return {
            name: [sizes[n] if isinstance(n, str) else n for n in shape]
            for name, shape in self.arguments.items()
            if isinstance(shape, tuple)
        }

    def __call__(self, graph: Any, **tensors: Any) -> Any:
        return self.run(graph, **{**self.arguments, **tensors})
