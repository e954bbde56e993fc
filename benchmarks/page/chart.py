"""The README's charts: each comparison with another library, case by case, on one scale."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from page.comparisons import Comparison
from page.tables import times

_BAR, _CASE, _INK, _FAINT = "#c3dbf2", "#14508c", "#1f2328", "#656d76"
_TICKS = (0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100, 200, 500)
# Where the columns of text are, in widths of the plot from its left edge.
_TITLES, _MEANS = -0.585, -0.02


def draw(kinds: dict[tuple[str, str], list[Comparison]], path: Path) -> None:
    height = 1 + 0.27 * sum(len(members) + 1.3 for members in kinds.values())
    figure = Figure(figsize=(9, height), dpi=150)
    axes = figure.add_axes((0.375, 0.35 / height, 0.61, 1 - 0.95 / height))
    figure.text(0.017, 1 - 0.28 / height, "rowfold's speed-up", color=_INK, size=14, weight="bold")
    key = "On a log scale."
    if any(len(each.cases) > 1 for members in kinds.values() for each in members):
        key += " A bar is the geometric mean, and a dot is one graph or set of tables."
    figure.text(0.017, 1 - 0.5 / height, key, color=_FAINT, size=9)

    line = 0.0
    for (kind, peer), members in kinds.items():
        heading = f"{kind}, against {peer}"
        _write(axes, _TITLES, line, heading, color=_INK, weight="bold", backgroundcolor="white")
        for comparison in members:
            line += 1
            _draw_line(axes, line, comparison)
        line += 1.3

    ratios = [1.0, *(r for members in kinds.values() for c in members for r in c.cases.values())]
    axes.set_xscale("log")
    axes.set_xticks(_TICKS, [f"{tick}x" for tick in _TICKS], color=_FAINT)
    axes.set(xlim=(min(ratios) / 1.1, max(ratios) * 1.25), ylim=(line - 0.6, -0.7), yticks=[])
    axes.minorticks_off()
    axes.tick_params(length=0)
    axes.grid(axis="x", color="#e6e9ed")
    axes.set_axisbelow(True)
    axes.axvline(1, color=_FAINT, linewidth=1, zorder=2)
    axes.spines[:].set_visible(False)
    figure.savefig(path, metadata={"Software": None})


def _draw_line(axes: Axes, line: float, comparison: Comparison) -> None:
    cases = sorted(comparison.cases.values())
    axes.barh(line, comparison.mean - 1, left=1, height=0.7, color=_BAR)
    # Spread over the bar's height, so that equal cases do not hide each other.
    lines = line + np.resize([0, -0.17, 0.17], len(cases))
    axes.scatter(cases, lines, s=11, color=_CASE, linewidths=0, zorder=3)
    _write(axes, _TITLES + 0.02, line, comparison.title, color=_INK)
    _write(axes, _MEANS, line, times(comparison.mean), color=_CASE, weight="bold", ha="right")


def _write(axes: Axes, x: float, line: float, text: str, **style: str | float) -> None:
    axes.text(x, line, text, dict(style), transform=axes.get_yaxis_transform(), va="center")
