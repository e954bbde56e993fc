"""The comparisons' results as text."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import geometric_mean

from rowfold.cli.bench.case import OURS, Row


def line(row: Row) -> str:
    """A ratio is the peer's time over rowfold's."""
    facts = [f"{name} {ratio:.2f}x" for name, ratio in _ratios(row).items()]
    if OURS in row:
        ours = row[OURS]
        facts.insert(0, f"{ours['seconds'] * 1e3:.3f} ms, {ours['peak_memory_bytes'] / 1e6:.0f} MB")
    facts += [f"on {path}" for path in row.get("cuda_paths") or () if path != "rows"]
    if row["failure"] or "skipped" in row:
        facts.append(f"FAILED: {row['failure']}" if row["failure"] else row["skipped"])
    return f"{_family(row)} on {_case(row)}: {', '.join(facts)}"


def summary(rows: Sequence[Row]) -> Iterator[str]:
    groups = defaultdict(list)
    for row in rows:
        for peer, ratio in _ratios(row).items():
            groups[_family(row), peer].append((ratio, _case(row)))
    for (family, peer), found in groups.items():
        mean, (worst, case) = geometric_mean(ratio for ratio, _ in found), min(found)
        figures = f"{mean:.2f}x over {len(found)}, worst {worst:.2f}x on {case}"
        yield f"{family} against {peer}: {figures}"
    yield from (line(row) for row in rows if row["failure"])


def _family(row: Row) -> str:
    return str(row["family"] if row["dtype"] == "float32" else f"{row['family']}, {row['dtype']}")


def _case(row: Row) -> str:
    return str(f"{row['graph']} x {row['width']}" if row.get("width") else row["graph"])


def _ratios(row: Row) -> dict[str, float]:
    peers = row.get("peers", {}).items()
    found = {name: peer["ratio"]["median"] for name, peer in peers if "ratio" in peer}
    return found | ({"PyG's memory": row["memory_ratio"]} if row.get("memory_ratio") else {})
