"""A partitioned graph on disk, as docs/formats.md describes it: a manifest, and a file a rank."""

import contextlib
import json
import os
import re
import secrets
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, get_origin

import numpy as np
from numpy.typing import NDArray

from rowfold._system.atomic import atomic_write
from rowfold._system.stopping import on_stop
from rowfold.io import archives
from rowfold.io.archives import Archive, check_ids, open_archive
from rowfold.io.data import MASKS, GraphData
from rowfold.io.errors import naming, shown
from rowfold.io.partitioning import Cut, Ids, Part, assign_owners, choose_method

VERSION = 1
MANIFEST = "shards.json"
_FORMAT = "rowfold shards"
_TOKEN = re.compile(r"[0-9a-f]{16}")
_TRAINING = {"classes": list, "features": int, "feature_kind": str, "fingerprint": str}
_LISTS = ("nodes", "halo", "halo_counts", "send_rows", "send_counts", "edge_ids")


@dataclass(frozen=True)
class Manifest:
    """What is true of the whole graph."""

    parts: int
    nodes: int
    edges: int
    method: str
    notes: list[str]
    training: dict[str, Any]  # What `rowfold train` needs; empty unless its command wrote these.
    token: str = field(default_factory=lambda: secrets.token_hex(8))  # New in each write.
    shards: list[dict[str, int]] = field(default_factory=list)  # Nodes, edges, halo and bytes.

    def file_name(self, rank: int) -> str:
        return f"shard-{rank}-of-{self.parts}.{self.token}.npz"


@dataclass(frozen=True, eq=False)
class Shard:
    """One rank's part, and the rows of a `GraphData` that belong to its nodes and edges."""

    part: Part
    node_ids: NDArray[Any]
    x: Any
    y: NDArray[Any] | None
    train_mask: NDArray[np.bool_] | None
    val_mask: NDArray[np.bool_] | None
    test_mask: NDArray[np.bool_] | None
    edge_weight: NDArray[np.float32] | None
    class_names: NDArray[np.str_] | None


def make_shards(
    data: GraphData,
    parts: int,
    method: str = "auto",
    owners: Ids | None = None,
    training: dict[str, Any] | None = None,
) -> tuple[Manifest, Iterator[Shard]]:
    """Partition `data`. The shards are made one at a time."""
    data.require_square("partitioning")
    if owners is None:
        method = choose_method(method)
        owners = assign_owners(data.edge_index, data.num_nodes, parts, method)
    else:
        method, owners = "given", np.asarray(owners)
    if owners.shape != (data.num_nodes,):
        raise ValueError(f"owners must have shape [{data.num_nodes}], got {list(owners.shape)}")

    def shard_of(part: Part) -> Shard:
        per_node = {name: getattr(data, name) for name in ("node_ids", "x", "y", *MASKS)}
        rows: dict[str, Any] = {k: v if v is None else v[part.nodes] for k, v in per_node.items()}
        weights = None if data.edge_weight is None else data.edge_weight[part.edge_ids]
        return Shard(part, edge_weight=weights, class_names=data.class_names, **rows)

    sizes = parts, data.num_nodes, data.num_edges
    manifest = Manifest(*sizes, method, list(data.notes), training or {})
    return manifest, map(shard_of, Cut(data.edge_index, owners, parts))


def write_shards(
    directory: str | os.PathLike[str],
    data: GraphData,
    parts: int,
    method: str = "auto",
    *,
    owners: Ids | None = None,
    training: dict[str, Any] | None = None,
) -> Manifest:
    """Partition `data` into `directory`. Shards that are there stay valid until all is written."""
    folder = Path(directory)
    check_destination(folder)
    manifest, shards = make_shards(data, parts, method, owners, training)
    is_new, replaced = not folder.exists(), None

    def clean_up() -> None:
        # Any other unlisted shards may be those of a write that is still under way.
        current = _current_manifest(folder)
        for known in filter(None, (replaced, manifest)):
            if current is None or known.token != current.token:
                _remove_shards(folder, known)
        if is_new and not any(folder.iterdir()):
            folder.rmdir()

    with on_stop(clean_up), contextlib.ExitStack() as stack:
        folder.mkdir(exist_ok=True)
        stack.callback(clean_up)
        for rank, shard in enumerate(shards):
            path = folder / manifest.file_name(rank)
            with atomic_write(path) as file:
                np.savez(file, token=manifest.token, **_arrays(shard))
            manifest.shards.append(shard.part.sizes() | {"bytes": path.stat().st_size})
        replaced = _current_manifest(folder)
        # The new files have new names, so this one step switches from the old set to the new.
        with atomic_write(folder / MANIFEST) as file:
            content = {"format": _FORMAT, "version": VERSION} | asdict(manifest)
            file.write(json.dumps(content, indent=1).encode() + b"\n")
    return manifest


def check_destination(folder: Path) -> None:
    """Raise if shards cannot go in `folder`, or would replace something else."""
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"{folder}: shards are written in a directory, but this is a file")
    if not folder.absolute().parent.is_dir():
        raise ValueError(f"{folder}: the directory {folder.parent} does not exist")
    _current_manifest(folder)


def _current_manifest(folder: Path) -> Manifest | None:
    return read_manifest(folder) if (folder / MANIFEST).exists() else None


def _remove_shards(folder: Path, manifest: Manifest) -> None:
    for rank in range(manifest.parts):
        with contextlib.suppress(OSError):
            (folder / manifest.file_name(rank)).unlink()


def _arrays(shard: Shard) -> dict[str, Any]:
    # Under another name than a graph's, so that a shard cannot be read as a whole graph.
    arrays = {"rank": shard.part.rank, "rows": shard.part.edge_index}
    arrays |= {name: getattr(shard.part, name) for name in _LISTS}
    arrays |= {f.name: getattr(shard, f.name) for f in fields(Shard) if f.name not in ("part", "x")}
    return archives.storable(arrays, shard.x)


def read_manifest(directory: str | os.PathLike[str]) -> Manifest:
    path = Path(directory) / MANIFEST
    if not path.is_file():
        raise FileNotFoundError(f"{path} is missing: write shards with `rowfold partition`")
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, RecursionError):
        content = None
    if not isinstance(content, dict) or content.pop("format", None) != _FORMAT:
        raise ValueError(f"{path}: not a manifest of rowfold's shards, or one that is cut off")
    if (version := content.pop("version", None)) != VERSION:
        raise ValueError(
            f"{path}: version {version!r}, but this release of rowfold reads {VERSION}"
        )
    with naming(f"{path}: the manifest is damaged"):
        return _checked_manifest(content)


def _checked_manifest(content: dict[str, Any]) -> Manifest:
    kinds = {f.name: get_origin(f.type) or f.type for f in fields(Manifest)}
    _check_entries(content, kinds)
    manifest = Manifest(**{name: content[name] for name in kinds})
    if not _TOKEN.fullmatch(manifest.token):
        raise ValueError(f"token must be 16 hexadecimal digits, got {manifest.token!r}")
    if len(manifest.shards) != manifest.parts:
        raise ValueError(f"parts is {manifest.parts}, but it lists {len(manifest.shards)} shards")
    for shard in manifest.shards:
        _check_entries(shard, dict.fromkeys(("nodes", "edges", "halo", "bytes"), int))
    for name in ("nodes", "edges"):
        if (listed := sum(shard[name] for shard in manifest.shards)) != content[name]:
            raise ValueError(f"{name} is {content[name]}, but its shards have {listed}")
    if "classes" in manifest.training:
        _check_entries(manifest.training, _TRAINING)
        if (kind := manifest.training["feature_kind"]) not in ("dense", "sparse", "counts"):
            raise ValueError(f"feature_kind must be dense, sparse or counts, got {kind!r}")
        classes = manifest.training["classes"]
        if not all(type(each) is int for each in classes) or classes != sorted(set(classes)):
            raise ValueError(f"classes must be rising integers, got {shown(classes)}")
    return manifest


def _check_entries(entries: Any, kinds: Mapping[str, Any]) -> None:
    for name, kind in kinds.items():
        if not isinstance(entries, dict) or name not in entries:
            raise ValueError(f"{name} is missing")
        if type(entries[name]) is not kind:
            raise ValueError(f"{name} must be of type {kind.__name__}, got {entries[name]!r:.80}")
        if kind is int and entries[name] < 0:
            raise ValueError(f"{name} must be at least 0, got {entries[name]}")


def read_shard(directory: str | os.PathLike[str], rank: int, ranks: int) -> tuple[Manifest, Shard]:
    """Read and check one rank's file. The other ranks' need not be on this machine."""
    manifest = read_manifest(directory)
    if manifest.parts != ranks:
        raise ValueError(
            f"{directory}: the shards were made for {manifest.parts} ranks, but this job has "
            f"{ranks}. Start {manifest.parts}, or run `rowfold partition` with --parts {ranks}"
        )
    path = Path(directory) / manifest.file_name(rank)
    if not path.is_file():
        raise FileNotFoundError(f"{path}: the shard is missing")
    if (size := path.stat().st_size) != (written := manifest.shards[rank]["bytes"]):
        raise ValueError(f"{path}: the shard is cut off or changed: {size} bytes, not {written}")
    with naming(f"{path}: the shard is damaged"), open_archive(path) as archive:
        return manifest, _read(archive, manifest, rank)


def _read(archive: Archive, manifest: Manifest, rank: int) -> Shard:
    token, owner = archive.read_one("token", "text"), archive.read_one("rank", "integers")
    if (token, owner) != (manifest.token, rank):
        raise ValueError("it is another rank's, or of another partition")
    archives.check_version(archive)
    part = _read_part(archive, manifest, rank)
    rows: Any = part.edge_index
    own = archives.with_nodes(archive, GraphData(rows, len(part.nodes)))
    per_node = {name: getattr(own, name) for name in ("node_ids", "x", "y", "class_names", *MASKS)}
    return Shard(part, edge_weight=archives.read_weights(archive, own.num_edges), **per_node)


def _read_part(archive: Archive, manifest: Manifest, rank: int) -> Part:
    lists = {name: archive.read(name, "integers") for name in _LISTS}
    for name, array in lists.items():
        if array.ndim != 1:
            raise ValueError(f"{name} must be a vector, got shape {list(array.shape)}")
    rows = archive.read("rows", "integers")
    part = Part(rank, manifest.nodes, manifest.edges, edge_index=rows, **lists)
    check_ids("rows", rows, len(part.nodes) + len(part.halo))
    check_ids("nodes", part.nodes, manifest.nodes)
    check_ids("halo", part.halo, manifest.nodes)
    check_ids("edge_ids", part.edge_ids, manifest.edges)
    check_ids("send_rows", part.send_rows, len(part.nodes))
    if rows.shape != (2, len(part.edge_ids)):
        raise ValueError("its arrays' lengths do not agree")
    check_ids("rows", rows[1], len(part.nodes))
    # Other ranks would wait for, or be sent, the rows that these promise.
    for counts, listed in ((part.halo_counts, part.halo), (part.send_counts, part.send_rows)):
        if len(counts) != manifest.parts or sum(counts.tolist()) != len(listed):
            raise ValueError("its arrays' lengths do not agree")
        if counts.min() < 0 or counts[rank]:
            raise ValueError(f"it counts {counts} rows to exchange with the ranks")
    if not part.sizes().items() <= manifest.shards[rank].items():
        raise ValueError(f"it has {part.sizes()}, but the manifest says {manifest.shards[rank]}")
    return part
