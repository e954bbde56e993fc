"""A family's rows in a few numbers."""

from collections.abc import Mapping, Sequence
from statistics import geometric_mean
from typing import Any

Rows = Sequence[Mapping[str, Any]]


def summarise(rows: Rows) -> dict[str, Any]:
    """The ratios to the fastest peer and to PyG, each over the cases that have one."""
    measured = [row for row in rows if "skipped" not in row]
    return {
        "cases": len(measured),
        "skipped": len(rows) - len(measured),
        "fastest_peer": _over(measured, "ratio"),
        "pyg": _over(measured, "pyg_ratio"),
    }


def _over(rows: Rows, key: str) -> dict[str, Any] | None:
    rows = [row for row in rows if row[key] is not None]
    if not rows:
        return None
    worst = min(rows, key=lambda row: row[key]["median"])
    return {
        "cases": len(rows),
        "geometric_mean": geometric_mean(row[key]["median"] for row in rows),
        "worst": worst[key]["median"],
        "worst_graph": worst["graph"],
        "worst_width": worst["width"],
    }


def summarise_steps(rows: Rows) -> list[dict[str, Any]]:
    """The ratios of embedding tables' whole steps, for each family, path and peer."""
    groups: dict[tuple[str, bool, str], dict[str, float]] = {}
    for row in rows:
        for name, peer in row["peers"].items() if row.get("pass") == "step" else ():
            if "ratio" in peer:
                ratios = groups.setdefault((row["family"], row["deterministic"], name), {})
                ratios[row["case"]] = peer["ratio"]["median"]
    return [
        {
            "family": family,
            "deterministic": deterministic,
            "peer": peer,
            "cases": len(ratios),
            "geometric_mean": geometric_mean(ratios.values()),
            "worst": min(ratios.values()),
            "worst_case": min(ratios, key=ratios.__getitem__),
        }
        for (family, deterministic, peer), ratios in groups.items()
    ]
