"""What a reader returns."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from rowfold.graph import Graph, invert

if TYPE_CHECKING:
    from scipy.sparse import csr_array

MASKS = ("train_mask", "val_mask", "test_mask")
PREDICTION_COLUMNS = ("node", "prediction", "probability", "label", "split")


def text_array(texts: list[str]) -> NDArray[Any]:
    """As NumPy's text, or as objects where padding all to the longest would multiply memory."""
    lengths = list(map(len, texts))
    is_even = max(lengths, default=0) * len(texts) <= 2 * sum(lengths) + 16 * len(texts)
    return np.array(texts, str if is_even else object)


@dataclass(frozen=True, eq=False)
class GraphData:
    """A graph's edges, and whatever else is known about its nodes."""

    edge_index: NDArray[np.signedinteger[Any]]  # [2, E], int32 or int64; row 0 is the source
    num_nodes: int
    x: "NDArray[np.float32] | csr_array | None" = None  # [N, F], finite
    y: NDArray[Any] | None = None  # [N], or [N, K] for several labels a node
    train_mask: NDArray[np.bool_] | None = None
    val_mask: NDArray[np.bool_] | None = None
    test_mask: NDArray[np.bool_] | None = None
    edge_weight: NDArray[np.float32] | None = None  # [E], finite
    # What `node_ids` returns: the ids themselves, or the first of consecutive numbers.
    ids: NDArray[Any] | int = 0
    class_names: NDArray[Any] | None = None  # Where labels are text, `y` indexes these.
    # (num_src, num_dst) if sources and targets are different nodes; `num_nodes` is the larger.
    sides: tuple[int, int] | None = None
    order: NDArray[np.int64] | None = None  # order[new] = old, if the nodes were renumbered
    notes: tuple[str, ...] = ()  # What the reader skipped or assumed.

    @property
    def num_edges(self) -> int:
        return int(self.edge_index.shape[1])

    @cached_property
    def graph(self) -> Graph:
        """The edges, planned on first use."""
        return Graph(self.edge_index, self.sides or self.num_nodes)

    @cached_property
    def node_ids(self) -> NDArray[Any]:
        """The file's own id of each node: integers if all are whole numbers, or else text."""
        if isinstance(self.ids, int):
            return np.arange(self.ids, self.ids + self.num_nodes, dtype=np.int64)
        return self.ids

    @property
    def has_names(self) -> bool:
        return not isinstance(self.ids, int) and self.ids.dtype.kind in "UO"

    def noting(self, *notes: str) -> "GraphData":
        return replace(self, notes=(*self.notes, *notes))

    def require_square(self, purpose: str) -> None:
        """Raise ValueError if sources and targets are different nodes."""
        if self.sides is not None:
            raise ValueError(
                f"{purpose} needs one set of nodes, but the graph has {self.sides[0]} sources "
                f"and {self.sides[1]} separate targets"
            )

    def has_reverse(self) -> NDArray[np.bool_]:
        """For each edge, whether some edge runs the other way."""
        sources, targets = self.edge_index.astype(np.int64)
        pairs, reverses = (
            np.sort(sources * self.num_nodes + targets),
            targets * self.num_nodes + sources,
        )
        order = np.argsort(reverses)  # Searching in order is several times quicker.
        found = np.empty(self.num_edges, np.bool_)
        reverses = reverses[order]
        found[order] = pairs[np.searchsorted(pairs, reverses) % max(len(pairs), 1)] == reverses
        return found

    def with_reverses(self, chosen: NDArray[np.bool_]) -> "GraphData":
        """The edges, and then the `chosen` ones turned round, with the same weights."""
        edge_index = np.concatenate([self.edge_index, self.edge_index[::-1, chosen]], axis=1)
        weights = self.edge_weight
        weights = None if weights is None else np.concatenate([weights, weights[chosen]])
        return replace(self, edge_index=edge_index, edge_weight=weights)

    def permute(self, order: NDArray[np.integer[Any]]) -> "GraphData":
        """Everything renumbered so that node `order[i]` becomes node i. Edges keep their places."""
        self.require_square("renumbering")
        order = np.asarray(order)
        position = invert(order, self.num_nodes).astype(self.edge_index.dtype)
        order = order.astype(np.int64, copy=False)
        per_node = {name: getattr(self, name) for name in ("x", "y", *MASKS)}
        moved = {name: array[order] for name, array in per_node.items() if array is not None}
        edge_index = position[self.edge_index]
        return replace(self, edge_index=edge_index, ids=self.node_ids[order], order=order, **moved)
