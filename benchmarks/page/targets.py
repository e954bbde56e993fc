"""The project's targets, each with the cases that it is judged on."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, geometric_mean

from page.sections import Json

Reports = Mapping[str, Json]
Cases = dict[str, float]

_BEST, _INSTALLED = "PyG at its best", "PyG as installed"
_MANY_LOOKUPS = 8
_UNIFORM_IDS = ("many-uniform", "one-uniform", "fbgemm-default")


@dataclass(frozen=True)
class Target:
    title: str
    against: str
    goal: float | None  # For the geometric mean.
    floor: float | None  # For every case.
    cases: Cases
    unit: str = "speed"  # Or "memory", or "share"; for an `ErrorBound`, "error" or "points".

    @property
    def mean(self) -> float:
        return geometric_mean(self.cases.values())

    @property
    def worst(self) -> str:
        return min(self.cases, key=self.cases.__getitem__)

    @property
    def verdict(self) -> str:
        if self.goal is None and self.floor is None:
            return ""
        goal = self.goal is None or self.mean >= self.goal
        floor = self.floor is None or self.cases[self.worst] >= self.floor
        if goal and floor:
            return "Met"
        if self.goal is None or self.floor is None or not (goal or floor):
            return "Missed"
        return "Goal only" if goal else "Floor only"


class ErrorBound(Target):
    """Its `floor` is the most that a case may reach."""

    @property
    def mean(self) -> float:
        return fmean(self.cases.values())

    @property
    def worst(self) -> str:
        return max(self.cases, key=self.cases.__getitem__)

    @property
    def verdict(self) -> str:
        return "Met" if self.floor is None or self.cases[self.worst] <= self.floor else "Missed"


def rows_of(reports: Reports, *sections: str) -> list[Json]:
    found = (row for name in sections if name in reports for row in reports[name]["results"])
    return [row for row in found if "skipped" not in row]


def left_out(reports: Reports) -> list[str]:
    """The cases that gave no figure, with the reasons."""
    return [
        f"{row['family']} on {row.get('graph') or row['case']}: {row['skipped']}"
        for report in reports.values()
        for row in report["results"]
        if "skipped" in row
    ]


def ratio_to(peer: str | None, row: Json) -> float | None:
    """A peer's time over rowfold's. None names the fastest."""
    ratio = row["ratio"] if peer is None else row["peers"].get(peer, {}).get("ratio")
    return None if ratio is None else float(ratio["median"])


def share_of_limit(row: Json) -> float:
    return float(row["gather"]["share_of_limit"])


def _cases(rows: Sequence[Json], value: Callable[[Json], float | None]) -> Cases:
    """By whatever tells the rows apart."""
    keys = ("graph", "case", "width", "family", "operation")
    varying = [key for key in keys if len({row.get(key) for row in rows}) > 1]
    labelled = {", ".join(str(row[key]) for key in varying): value(row) for row in rows}
    return {label: figure for label, figure in labelled.items() if figure is not None}


def _speeds(rows: Sequence[Json], peer: str | None = None) -> Cases:
    return _cases(rows, lambda row: ratio_to(peer, row))


def headlines(reports: Reports) -> dict[tuple[str, str], list[Target]]:
    """What the README shows: the comparisons with other libraries, by kind of work and peer."""

    def step(title: str, section: str, family: str) -> Target:
        rows = [
            r for r in rows_of(reports, section) if (r["family"], r["pass"]) == (family, "step")
        ]
        return Target(title, "FBGEMM", None, None, _speeds(rows, "FBGEMM"))

    def by_name(section: str, kind: str, against: str) -> list[Target]:
        rows = [row for row in rows_of(reports, section) if row["kind"] == kind]
        names = dict.fromkeys(row["family"] for row in rows)
        return [
            Target(name, against, None, None, _speeds([r for r in rows if r["family"] == name]))
            for name in names
        ]

    kinds = {
        "A layer, forward and backward": by_name("best", "layer", _BEST),
        "A step of a two-layer model": [
            *by_name("best", "model", _BEST),
            *by_name("installed", "model", _INSTALLED),
        ],
        "Wide attention, forward and backward": [t for t in _layers(reports) if t.unit == "speed"],
        "Aggregation": list(_aggregation(reports)),
        "A training step of embedding tables": [
            step("Adagrad", "optimizers", "embedding-adagrad"),
            step("SGD", "optimizers", "embedding-sgd"),
            step("Row-wise Adagrad", "rowwise", "embedding-rowwise"),
        ],
    }
    groups: dict[tuple[str, str], list[Target]] = {}
    for kind, members in kinds.items():
        for target in members:
            if target.cases:
                groups.setdefault((kind, target.against), []).append(target)
    return groups


def targets(reports: Reports) -> Iterator[Target]:
    for group in (_aggregation, _layers, _embedding, _narrow_types, _products, _limits):
        yield from group(reports)


def _aggregation(reports: Reports) -> Iterator[Target]:
    for title, sections, goal, floor in (
        ("Sum, forward", ["sum"], 4, 2),
        ("Sum, with backward", ["sum-backward"], 4, 2),
        ("Sum, forward, with malloc tuned", ["allocator"], None, None),
        ("Sum, forward, outside the suite", ["others"], None, None),
        ("Min and max, with backward", ["min", "max"], 12, 6),
    ):
        yield Target(title, "the fastest peer", goal, floor, _speeds(rows_of(reports, *sections)))


def _layers(reports: Reports) -> Iterator[Target]:
    for title, section, goals in (
        ("GATv2 layer", "gatv2", {"PyG": (40, 8), "DGL": (25, 5.0)}),
        ("GAT layer", "gat", {"PyG": (20, 4), "DGL": (5, 1.5)}),
        ("Transformer layer", "transformer", {"PyG": (20, 4), "DGL": (5, 1.5)}),
    ):
        for peer, (goal, floor) in goals.items():
            cases = _speeds(rows_of(reports, section), peer)
            yield Target(title, f"{peer} as installed", goal, floor, cases)

    peaks = {row["side"]: row["peak_memory_bytes"] for row in rows_of(reports, "memory")}
    for peer in ("PyG", "DGL"):
        less = {"": peaks[peer] / peaks["rowfold"]} if peer in peaks else {}
        yield Target("GATv2's peak memory", f"{peer}, extrapolated", 80, None, less, "memory")


def _embedding(reports: Reports) -> Iterator[Target]:
    updates = [row for row in rows_of(reports, "rowwise") if row["pass"] == "backward"]
    repeated = [row for row in updates if row["lookups_per_unique_row"] >= _MANY_LOOKUPS]
    uniform = [row for row in updates if row["case"] in _UNIFORM_IDS]
    yield Target("Embedding backward, repeated ids", "FBGEMM", 3, None, _speeds(repeated))
    yield Target("Embedding backward, uniform ids", "FBGEMM", None, 1.2, _speeds(uniform))


def _narrow_types(reports: Reports) -> Iterator[Target]:
    rows = rows_of(reports, "narrow")
    cache = reports["narrow"]["machine"]["largest_cache_bytes"] or 0 if rows else 0
    for family, goal in (("int8", 2.0), ("bfloat16", 1.5)):
        large = [row for row in rows if row["family"] == family and row["feature_bytes"] > cache]
        title = f"Sum in {family}, beyond the cache"
        yield Target(title, "our float32", goal, None, _speeds(large))
    errors = _cases([row for row in rows if row["family"] == "int8"], lambda row: row["error"])
    yield ErrorBound("Error of a sum in int8", "our float32", None, 0.01, errors, "error")
    changes = {
        f"seed {row['seed']}": round(100 * abs(row["int8"] - row["float32"]), 6)
        for row in rows_of(reports, "accuracy")
    }
    yield ErrorBound("Accuracy on Cora in int8", "our float32", None, 0.5, changes, "points")


def _products(reports: Reports) -> Iterator[Target]:
    yield Target("A·X·W, fused", "our two calls", None, None, _speeds(rows_of(reports, "linear")))
    yield Target("Sparse times sparse", "SciPy", 2, None, _speeds(rows_of(reports, "spgemm")))


def _limits(reports: Reports) -> Iterator[Target]:
    for title, section, goal in (("Sum", "sum", 0.95), ("Attention", "limit", 0.75)):
        shares = _cases(rows_of(reports, section), share_of_limit)
        yield Target(f"{title}, forward", "the gather limit", goal, None, shares, "share")
    busy = _cases(rows_of(reports, "threads"), lambda row: row["utilisation"])
    yield Target("Thread utilisation", "all threads busy", None, 0.95, busy, "share")
