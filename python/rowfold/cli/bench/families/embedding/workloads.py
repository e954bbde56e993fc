"""Embedding tables to measure on, and the ids that a batch looks up in them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from rowfold.io.archives import Archive, check_ids, open_archive
from rowfold.io.errors import naming

Ids = NDArray[np.int64]
# One table's ids, as [batch, bag], from a generator and the table's number of rows.
Draw = Callable[[Generator, int, tuple[int, int]], Ids]

# A prime above any table's size, so that multiplying by it permutes the rows.
_SCATTER = 2_654_435_761
_FILE_BATCH = 8192
_FILE_WIDTH = 64

# MLPerf's DLRM-DCNv2: each table's rows, and the ids in each of its bags.
_DCN_TABLES = (
    (40_000_000, 3), (39_060, 2), (17_295, 1), (7_424, 2), (20_265, 6), (3, 1), (7_122, 1),
    (1_543, 1), (63, 1), (40_000_000, 7), (3_067_956, 3), (405_282, 8), (10, 1), (2_209, 6),
    (11_938, 9), (155, 5), (4, 1), (976, 1), (14, 1), (40_000_000, 12), (40_000_000, 100),
    (40_000_000, 27), (590_152, 10), (12_973, 3), (108, 1), (36, 1),
)  # fmt: skip


@dataclass(frozen=True)
class Workload:
    """Float32 tables of one width, with one feature each."""

    name: str
    rows: tuple[int, ...]
    bags: tuple[int, ...]  # The ids in each bag of each table.
    width: int
    batch: int
    draw: Callable[[Generator], list[Ids]]  # A new batch: each table's ids, bag after bag.
    families: tuple[str, ...] = ("rowwise", "sgd", "adagrad")
    pooled: bool = True  # If not, bags hold one id, and the output is a row for each.
    gpu_only: bool = False
    note: str | None = None

    @property
    def label(self) -> dict[str, object]:
        return {"case": self.name, "deterministic": True}

    @property
    def lookups(self) -> int:
        return self.batch * sum(self.bags)

    @property
    def table_bytes(self) -> int:
        return 4 * self.width * sum(self.rows)

    def scaled(self, scale: float) -> "Workload":
        """The same with `scale` times the rows and bags, for a rehearsal. It cannot grow."""
        if scale >= 1:
            return self
        batch, rows = math.ceil(self.batch * scale), tuple(math.ceil(n * scale) for n in self.rows)

        def draw(rng: Generator) -> list[Ids]:
            tables = zip(self.draw(rng), self.bags, rows, strict=True)
            return [ids[: batch * bag] % count for ids, bag, count in tables]

        return replace(self, rows=rows, batch=batch, draw=draw)

    def describe(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "tables": len(self.rows),
            "rows": sum(self.rows),
            "width": self.width,
            "batch": self.batch,
            "lookups": self.lookups,
            "note": self.note,
        }


def uniform(rng: Generator, rows: int, shape: tuple[int, int]) -> Ids:
    return rng.integers(rows, size=shape)


def one_row(rng: Generator, rows: int, shape: tuple[int, int]) -> Ids:
    return np.full(shape, rng.integers(rows))


def evenly_repeated(times: int, rng: Generator, rows: int, shape: tuple[int, int]) -> Ids:
    """Each row `times` times, and other rows in every batch: no hot row stays in a cache."""
    chosen = rng.choice(rows, shape[0] * shape[1] // times, replace=False)
    return rng.permutation(chosen.repeat(times)).reshape(shape)


def zipf(exponent: float, rng: Generator, rows: int, shape: tuple[int, int]) -> Ids:
    """The row of rank k has a share of k ** -exponent. Hot rows are scattered over the table."""
    shares = _cumulative_shares(exponent, rows)
    ranks: Ids = np.searchsorted(shares, rng.random(shape) * shares[-1]).astype(np.int64)
    return ranks * _SCATTER % rows


@lru_cache(maxsize=32)
def _cumulative_shares(exponent: float, rows: int) -> NDArray[np.float64]:
    return np.cumsum(np.arange(1, rows + 1, dtype=np.float64) ** -exponent)


def fixed_bags(rng: Generator, rows: int, shape: tuple[int, int]) -> Ids:
    """One skewed id decides its whole bag, as in MLPerf's data, so that whole bags repeat."""
    first = zipf(1.05, rng, rows, (shape[0], 1))
    keys = (first * shape[1] + np.arange(shape[1])).astype(np.uint64)
    for _ in range(2):  # A hash, in place of a stored table of random bags.
        keys = (keys ^ keys >> np.uint64(29)) * np.uint64(0x9E3779B97F4A7C15)
    bags = (keys >> np.uint64(32)).astype(np.int64) % rows
    bags[:, :1] = first
    return bags


def generated(
    name: str, tables: Sequence[tuple[int, int]], width: int, batch: int, draw: Draw, **rest: Any
) -> Workload:
    """`tables` holds each one's rows and bag length."""

    def draw_all(rng: Generator) -> list[Ids]:
        return [draw(rng, rows, (batch, bag)).ravel() for rows, bag in tables]

    rows, bags = zip(*tables, strict=True)
    return Workload(name, rows, bags, width, batch, draw_all, **rest)


def _dcn(name: str, cap: int, *families: str) -> Workload:
    tables = [(min(rows, cap), bag) for rows, bag in _DCN_TABLES]
    return generated(name, tables, 128, 2048, fixed_bags, families=families)


def _one_table(name: str, draw: Draw, *families: str) -> Workload:
    workload = generated(name, [(2_000_000, 20)], 128, 16384, draw)
    return replace(workload, families=families or workload.families)


def _many_tables(name: str, draw: Draw, *families: str) -> Workload:
    return generated(name, [(1_100_000, 20)] * 8, 64, 4096, draw, families=families)


# Adagrad's state doubles every side's memory, so it sits out the largest tables.
GENERATED = [
    _many_tables("many-zipf", partial(zipf, 1.3), "rowwise", "sgd"),
    _one_table("one-zipf", partial(zipf, 1.25)),
    _one_table("one-even", partial(evenly_repeated, 8), "rowwise"),
    _one_table("one-row", one_row, "rowwise"),
    _many_tables("many-uniform", uniform, "rowwise"),
    _one_table("one-uniform", uniform),
    generated("fbgemm-default", [(100_000, 20)] * 32, 128, 512, uniform),
    _dcn("dcnv2-1m", 1_000_000, "rowwise"),
    _dcn("dcnv2-200k", 200_000, "sgd", "adagrad"),
    generated(
        "published",
        [(1_600_000, 1)] * 10,
        128,
        104_857,
        partial(zipf, 1.05),
        families=("sgd",),
        pooled=False,
        gpu_only=True,
        note="NVIDIA's dynamicemb benchmark gives 0.96 ms for FBGEMM's step on an H100",
    ),
]


def read_ids(path: Path) -> Workload:
    """A log of samples with one id for each table. A batch is a random choice of them."""
    with naming(path), open_archive(path) as archive:
        columns = _columns(archive)
    tables, samples = columns.shape
    batch = min(samples, _FILE_BATCH)

    def draw(rng: Generator) -> list[Ids]:
        return list(columns[:, rng.choice(samples, batch, replace=False)])

    rows = tuple(int(column.max()) + 1 for column in columns)
    return Workload(path.stem, rows, (1,) * tables, _FILE_WIDTH, batch, draw)


def _columns(archive: Archive) -> Ids:
    if "user" in archive.names:
        name, users = "user or item", archive.read("user", "integers")
        items = archive.read("item", "integers")
        if users.ndim != 1 or users.shape != items.shape:
            raise ValueError(
                f"user and item must be [samples], got {list(users.shape)} and {list(items.shape)}"
            )
        ids = np.stack([users, items], axis=1)
    else:
        name, ids = "sparse", archive.read("sparse", "integers")
    if ids.ndim != 2 or ids.size == 0:
        raise ValueError(f"the ids must be [samples, tables] and not empty, got {list(ids.shape)}")
    check_ids(name, ids, 2**31 - 1)
    return np.ascontiguousarray(ids.T, dtype=np.int64)


def load_workloads(paths: Sequence[Path], names: Sequence[str], on_cpu: bool) -> list[Workload]:
    """The generated workloads and the files', or those of them that are named."""
    workloads = [workload for workload in GENERATED if not (workload.gpu_only and on_cpu)]
    for path in dict.fromkeys(paths):
        workload = read_ids(path)
        taken = any(other.name == workload.name for other in workloads)
        workloads.append(replace(workload, name=str(path)) if taken else workload)
    known = [workload.name for workload in workloads]
    for name in names:
        if name not in known:
            raise ValueError(f"case must be one of {', '.join(known)}, got {name!r}")
    return [workload for workload in workloads if not names or workload.name in names]
