"""The stored results, grouped into the comparisons that the manual reports."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import geometric_mean

from page.sections import Json

Reports = Mapping[str, Json]
Cases = dict[str, float]

LAYERS = {"gatv2": "GATv2", "gat": "GAT", "transformer": "Transformer"}
_KERNELS = {"sum": "Sum", "gat-kernel": "GAT", "gatv2-kernel": "GATv2", "dot-kernel": "Dot product"}
_OPTIMIZERS = {"adagrad": "Adagrad", "sgd": "SGD", "rowwise": "Row-wise Adagrad"}
_BEST, _INSTALLED = "PyG at its best", "PyG as installed"


@dataclass(frozen=True)
class Comparison:
    title: str
    against: str
    cases: Cases

    @property
    def mean(self) -> float:
        return geometric_mean(self.cases.values())


def rows_of(reports: Reports, *sections: str) -> list[Json]:
    found = (row for name in sections if name in reports for row in reports[name]["results"])
    return [row for row in found if "skipped" not in row]


def ratio_to(peer: str | None, row: Json) -> float | None:
    """A peer's time over rowfold's. None names the fastest."""
    ratio = row["ratio"] if peer is None else row["peers"].get(peer, {}).get("ratio")
    return None if ratio is None else float(ratio["median"])


def _cases(rows: Sequence[Json], value: Callable[[Json], float | None]) -> Cases:
    """By the graph or the set of tables, and by the width where the rows differ in it."""
    widths = {row.get("width") for row in rows}

    def label(row: Json) -> str:
        name = row.get("graph") or row["case"]
        return f"{name}, width {row['width']}" if len(widths) > 1 else name

    return {label(row): figure for row in rows if (figure := value(row)) is not None}


def _speeds(rows: Sequence[Json], peer: str | None = None) -> Cases:
    return _cases(rows, lambda row: ratio_to(peer, row))


def _of_family(family: str, rows: Sequence[Json]) -> list[Json]:
    return [row for row in rows if row["family"] == family]


def headlines(reports: Reports) -> dict[tuple[str, str], list[Comparison]]:
    """What the README shows: the comparisons with other libraries, by kind of work and peer."""
    kinds = {
        "A layer, forward and backward": [*_pyg(reports, "best", "layer", _BEST)],
        "A training step of a two-layer model": [
            *_pyg(reports, "best", "model", _BEST),
            *_pyg(reports, "installed", "model", _INSTALLED),
        ],
        "An attention layer of width 128": [*_attention(reports)],
        "Aggregation alone": [*aggregation(reports)],
        "A training step of embedding tables": [
            _embedding(reports, optimizer, "step", "FBGEMM") for optimizer in _OPTIMIZERS
        ],
    }
    groups: dict[tuple[str, str], list[Comparison]] = {}
    for kind, members in kinds.items():
        for comparison in members:
            if comparison.cases:
                groups.setdefault((kind, comparison.against), []).append(comparison)
    return groups


def whole_steps(reports: Reports) -> Iterator[Comparison]:
    rows, eager = rows_of(reports, "steps", "steps-compiled"), "eager PyG"
    for title, against, case in (
        ("A training step", eager, "training"),
        ("Inference", eager, "inference"),
        ("A training step", "`torch.compile`", "compiled"),
    ):
        speeds = {row["family"]: row["ratio"]["median"] for row in rows if row["case"] == case}
        yield Comparison(title, against, speeds)
    peaks = {row["family"]: row["memory"] for row in rows if "memory" in row}
    savings = {name: peak["PyG"] / peak["rowfold"] for name, peak in peaks.items()}
    yield Comparison("Peak memory, times less", eager, savings)


def real_models(reports: Reports) -> dict[tuple[str, str], list[Comparison]]:
    """Each model's training step, the largest gain first."""
    speeds = next(whole_steps(reports)).cases
    names = sorted(speeds, key=speeds.__getitem__, reverse=True)
    models = [Comparison(name, "PyG", {name: speeds[name]}) for name in names]
    return {("A training step", "eager PyG with a tuned malloc"): models} if models else {}


def _pyg(reports: Reports, section: str, kind: str, against: str) -> Iterator[Comparison]:
    rows = [row for row in rows_of(reports, section) if row["kind"] == kind]
    for family in dict.fromkeys(row["family"] for row in rows):
        yield Comparison(family, against, _speeds(_of_family(family, rows)))


def _attention(reports: Reports) -> Iterator[Comparison]:
    for section, title in LAYERS.items():
        for peer in ("PyG", "DGL"):
            cases = _speeds(rows_of(reports, section), peer)
            yield Comparison(title, f"{peer} as installed", cases)


def aggregation(reports: Reports) -> Iterator[Comparison]:
    for title, sections in (
        ("Sum, forward", ["sum"]),
        ("Sum, forward, tuned malloc", ["allocator"]),
        ("Sum, forward, other graphs", ["others"]),
        ("Sum, with backward", ["sum-backward"]),
        ("Min and max, with backward", ["min", "max"]),
    ):
        yield Comparison(title, "the fastest other library", _speeds(rows_of(reports, *sections)))


def operations(reports: Reports) -> Iterator[Comparison]:
    for title, against, section in (
        ("Planning shuffled edges", "`coalesce().to_sparse_csr()`", "plan"),
        ("`aggregate_linear`", "`aggregate` and torch's product", "linear"),
        ("`spgemm`", "SciPy", "spgemm"),
        ("An epoch of a two-layer GCN", _INSTALLED, "epoch"),
    ):
        yield Comparison(title, against, _speeds(rows_of(reports, section)))


def narrow_types(reports: Reports) -> Iterator[Comparison]:
    cache = reports["narrow"]["machine"]["largest_cache_bytes"] or 0
    for family in ("int8", "bfloat16"):
        rows = _of_family(family, rows_of(reports, "narrow"))
        for size, is_large in (("larger", True), ("smaller", False)):
            cases = _speeds([row for row in rows if (row["feature_bytes"] > cache) == is_large])
            yield Comparison(f"{family}, features {size} than the cache", "float32", cases)


def gather_limit(reports: Reports) -> Iterator[Comparison]:
    for family, title in _KERNELS.items():
        rows = _of_family(family, rows_of(reports, "sum", "limit"))
        shares = _cases(rows, lambda row: row["gather"]["share_of_limit"])
        yield Comparison(title, "the gather limit", shares)


def embedding(reports: Reports) -> Iterator[Comparison]:
    for part in ("forward", "backward", "step"):
        yield _embedding(reports, "rowwise", part, "FBGEMM")
    for peer in ("FBGEMM", "torch"):
        for optimizer in ("sgd", "adagrad"):
            yield _embedding(reports, optimizer, "step", peer)


def _embedding(reports: Reports, optimizer: str, part: str, peer: str) -> Comparison:
    rows = _of_family(f"embedding-{optimizer}", rows_of(reports, "rowwise", "optimizers"))
    title = _OPTIMIZERS[optimizer] + ("" if part == "step" else f", {part} only")
    return Comparison(title, peer, _speeds([row for row in rows if row["pass"] == part], peer))
