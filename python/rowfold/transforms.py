"""Transforms for PyG's data sets."""

import re
from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import Any

from rowfold._system.extras import require

require("torch", "rowfold.transforms", only=("torch", "torch_geometric"))

import torch  # noqa: E402
from torch import Tensor  # noqa: E402
from torch_geometric.data import Batch, Data  # noqa: E402
from torch_geometric.transforms import BaseTransform  # noqa: E402

from rowfold.graph import Graph, invert  # noqa: E402
from rowfold.ops.ordering import check_method, reorder  # noqa: E402

# PyG goes by length alone, and would take these for nodes' if they happened to be as many.
_ABOUT_EDGES = re.compile(r"(^|_)edge_(index|label|attr|weight|type|time)")
_MAYBE_IDS = re.compile(r"(^|_)(idx|indices|(train|val|valid|test)_(n?ids?|nodes))($|_)")
_FEATURES = ("x", "y", "pos", "normal")
_ADJACENCY = re.compile(r"(^|_)adj($|_)")


class Reorder(BaseTransform):
    """Renumbers the nodes of a `Data` object with `rowfold.reorder`.

    Attributes of nodes move with them. Node ids are rewritten wherever PyG would offset them in a
    batch: in `face` and in keys that contain "index". Edges and their attributes keep their
    positions. The result has `original_index`, the old number of each node, for `restore`.

    Args:
        method: As for `rowfold.reorder`.
        id_keys: Further attributes that hold node ids, such as "train_idx".
        skip_keys: Attributes to leave as they are.
        node_dims: For an attribute, the dimension or dimensions that have an entry for each node,
            such as `{"distance": (0, 1)}`. It is asked for wherever the shape leaves a doubt.
    """

    node_dims: Mapping[str, tuple[int, ...]] = MappingProxyType({})

    def __init__(
        self,
        method: str = "auto",
        id_keys: Iterable[str] = (),
        skip_keys: Iterable[str] = (),
        node_dims: Mapping[str, int | Iterable[int]] | None = None,
    ) -> None:
        check_method(method)
        self.method = method
        self.id_keys, self.skip_keys = _as_keys(id_keys), _as_keys(skip_keys)
        given = (node_dims or {}).items()
        self.node_dims = {key: (d,) if isinstance(d, int) else tuple(d) for key, d in given}

    def forward(self, data: Data) -> Data:
        if not isinstance(data, Data) or isinstance(data, Batch):
            raise TypeError(f"data must be one graph's Data, got {type(data).__name__}")
        if data.edge_index is None:
            raise ValueError("data must have an edge_index: put Reorder before ToSparseTensor")
        num_nodes = data.num_nodes
        order = reorder(Graph(_plain(data.edge_index), num_nodes), self.method)
        new_ids = torch.from_numpy(invert(order, num_nodes))

        # After an earlier Reorder it moves like any other attribute, and so stays the original.
        changed: dict[str, Any] = {} if "original_index" in data else {"original_index": order}
        for key, value in data:
            if key in self.skip_keys:
                continue
            holds_ids = key != "original_index" and self._holds_ids(data, key, value)
            changed[key] = _renamed(key, value, new_ids) if holds_ids else value
            for dim in self._dims_of(data, key, value, holds_ids):
                changed[key] = _select(changed[key], dim, order)
        if data.x is None and data.pos is None:
            changed["num_nodes"] = num_nodes  # The largest id in an edge may no longer tell.
        return data.update(changed)

    @staticmethod
    def restore(data: Data, values: Tensor) -> Tensor:
        """`values`, with a row for each node of a reordered `Data` or `Batch`, in the old order."""
        if "original_index" not in data:
            raise ValueError("data must come from Reorder, got one without original_index")
        if len(values) != (num_nodes := len(data.original_index)):
            raise ValueError(f"values must have {num_nodes} rows, one a node, got {len(values)}")
        restored: Tensor = _select(
            values, 0, torch.from_numpy(invert(data.original_index, num_nodes))
        )
        return restored

    def _dims_of(self, data: Data, key: str, value: Any, holds_ids: bool) -> tuple[int, ...]:
        if key not in self.node_dims:
            return _node_dims(data, key, value, holds_ids)
        for dim in self.node_dims[key]:
            if (size := _shape(value)[dim]) != data.num_nodes:
                raise ValueError(
                    f"dimension {dim} of {key} must have {data.num_nodes} entries, one a node, "
                    f"got {size}"
                )
        return self.node_dims[key]

    def _holds_ids(self, data: Data, key: str, value: Any) -> bool:
        if key in self.id_keys:
            return True
        if _is_offset(data, key, value):
            return True
        if _ADJACENCY.search(key) and key not in self.node_dims:
            raise ValueError(
                f"Reorder cannot renumber the matrix {key!r}: "
                "make it afterwards, or name it in skip_keys"
            )
        if _MAYBE_IDS.search(key):
            raise ValueError(
                f"Reorder cannot tell whether {key!r} holds node ids: "
                "name it in id_keys or skip_keys"
            )
        return False

    def __repr__(self) -> str:
        # PyG compares this to tell whether a processed data set is out of date.
        keys = {"id_keys": self.id_keys, "skip_keys": self.skip_keys}
        given = "".join(f", {name}={list(value)}" for name, value in keys.items() if value)
        given += f", node_dims={self.node_dims}" if self.node_dims else ""
        return f"Reorder({self.method!r}{given})"


def _as_keys(keys: Iterable[str]) -> tuple[str, ...]:
    return (keys,) if isinstance(keys, str) else tuple(keys)


def _plain(tensor: Tensor) -> Tensor:
    """Without what PyG's EdgeIndex knows of its sorting, which will no longer hold."""
    plain: Tensor = tensor.as_tensor() if hasattr(tensor, "as_tensor") else tensor
    return plain


def _is_offset(data: Data, key: str, value: Any) -> bool:
    """Whether a batch would add the number of nodes to `value`."""
    if "batch" in key or (isinstance(value, Tensor) and value.is_floating_point()):
        return False
    step = data.__inc__(key, value)
    return isinstance(step, int) and step == data.num_nodes > 0


def _renamed(key: str, ids: Any, new_ids: Tensor) -> Any:
    if not (isinstance(ids, Tensor) and ids.dtype in (torch.int32, torch.int64)):
        found = ids.dtype if isinstance(ids, Tensor) else type(ids).__name__
        raise TypeError(f"{key} must be an int32 or int64 tensor, or in skip_keys, got {found}")
    ids = _plain(ids)
    if ids.numel() and not 0 <= ids.min() <= ids.max() < len(new_ids):
        raise IndexError(
            f"{key} must hold node ids in [0, {len(new_ids)}), or be in skip_keys, "
            f"got {int(ids.min())} to {int(ids.max())}"
        )
    return new_ids.to(ids)[ids]


def _is_about_edges(data: Data, key: str, value: Any) -> bool:
    """By its name, unless it has an entry for each node and no list of edges is that long."""
    if not _ABOUT_EDGES.search(key):
        return False
    counts = {
        _shape(edges)[-1]
        for name, edges in data
        if name.endswith("index") and len(_shape(edges)) == 2
    }
    return _shape(value)[:1] != (data.num_nodes,) or data.num_nodes in counts


def _node_dims(data: Data, key: str, value: Any, holds_ids: bool) -> tuple[int, ...]:
    """The dimensions of `value` that have an entry for each node. It raises if there is a doubt."""
    dim, shape = _usual_dim(data, key, value, holds_ids), _shape(value)
    usual = () if dim is None else (dim % len(shape),)
    if holds_ids or _is_about_edges(data, key, value):
        return usual
    if not usual:
        _check_may_stay(data, key, value)
    others = [d for d, size in enumerate(shape) if size == data.num_nodes > 1 and d not in usual]
    # The other dimensions of these count features or targets, whatever their size.
    is_target = key == "y" and shape[:1] == (1,)
    is_per_edge = "edge" in key.split("_") and shape[:1] == (data.num_edges,)
    if not others or is_per_edge or (key in _FEATURES and usual) or is_target:
        return usual
    if "mask" in key and not usual and len(others) == 1:  # One row for each split.
        return tuple(others)
    raise ValueError(
        f"Reorder cannot tell which dimension of {key!r}, of shape {list(shape)}, counts the "
        f"{data.num_nodes} nodes: name it in node_dims or skip_keys"
    )


def _usual_dim(data: Data, key: str, value: Any, holds_ids: bool) -> int | None:
    """The dimension of `value` along which PyG would look for the nodes, if they are there."""
    if _is_about_edges(data, key, value) or (holds_ids and value.ndim != 1):
        return None
    if hasattr(value, "tocsr"):  # PyG does not look into SciPy's matrices.
        return 0 if value.shape[0] == data.num_nodes else None
    if "index" in key and not holds_ids and _rows(value) == data.num_nodes:
        return 0  # PyG would look along the last dimension, as it does for edge_index.
    return int(data.__cat_dim__(key, value)) if data.is_node_attr(key) else None


def _check_may_stay(data: Data, key: str, value: Any) -> None:
    """Raise for what may be about nodes, although PyG does not take it to be."""
    is_by_node = isinstance(value, Mapping) and set(value) == set(range(data.num_nodes))
    if is_by_node or (
        isinstance(value, Mapping | list | tuple) and _holds_size(value, data.num_nodes)
    ):
        kind = "dictionary" if isinstance(value, Mapping) else "list"
        raise ValueError(
            f"Reorder cannot look into the {kind} {key!r}: "
            "make its entries attributes, or name it in skip_keys"
        )
    is_guessed = data.x is None and data.pos is None and "num_nodes" not in data
    if is_guessed and data.num_nodes < _rows(value) != data.num_edges:
        raise ValueError(
            f"data must have num_nodes: its edges reach {data.num_nodes} nodes, "
            f"but {key} has {_rows(value)} rows"
        )


def _holds_size(container: Any, size: int) -> bool:
    items = container.values() if isinstance(container, Mapping) else container
    return any(
        size in _shape(item)
        or (isinstance(item, Mapping | list | tuple) and _holds_size(item, size))
        for item in items
    )


def _shape(value: Any) -> tuple[int, ...]:
    return (len(value),) if isinstance(value, list | tuple) else tuple(getattr(value, "shape", ()))


def _rows(value: Any) -> int:
    shape = getattr(value, "shape", ())
    return int(shape[0]) if shape else -1


def _select(value: Any, dim: int, order: Tensor) -> Any:
    if isinstance(value, Tensor):
        if value.layout in (torch.strided, torch.sparse_coo):
            return value.index_select(dim, order.to(value.device))
        return _select(value.to_sparse_coo(), dim, order).to_sparse(layout=value.layout)
    if isinstance(value, list | tuple):
        return type(value)(value[old] for old in order.tolist())
    if hasattr(value, "tocsr"):
        rows = value.tocsr() if dim % 2 == 0 else value.T.tocsr()
        moved = rows[order.cpu().numpy()]
        return (moved if dim % 2 == 0 else moved.T).asformat(value.format)
    return value.take(order.cpu().numpy(), dim) if hasattr(value, "take") else value[order]
