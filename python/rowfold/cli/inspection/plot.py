"""The pictures. No pyplot, so that no window opens and no global state changes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, FormatStrFormatter, LogLocator, NullFormatter

from rowfold.cli.inspection.structure import block_density, degrees_of, sides_of
from rowfold.io import GraphData

Report = Mapping[str, Any]

_INCHES = (12.5, 10.2)
_DOTS_PER_INCH = 120
_MOST_BLOCKS = 640  # About a dot each.
_MARKERS = "osD^v"
_BLUE, _ORANGE, _GREY = "#0072b2", "#d55e00", "#555555"


def draw(report: Report, data: GraphData, after: tuple[Report, GraphData] | None) -> Figure:
    """`after` is one of the report's orders with the graph in it, unless it cannot be reordered."""
    figure = Figure(figsize=_INCHES, dpi=_DOTS_PER_INCH, layout="constrained")
    graph = report["graph"]
    size = f"{data.num_nodes:,} nodes, {graph['edges']:,} edges"
    name = graph["name"].encode(errors="replace").decode()  # A file's name may be any bytes.
    figure.suptitle(f"{name}: {size}", fontweight="bold", parse_math=False)
    top, (left, right) = figure.subplots(2, 2, height_ratios=(4, 3))
    panels = [("scrambled" if graph["scrambled"] else "as given", graph["locality"], data)]
    if after:
        panels.append((f"{after[0]['used']} order", after[0]["locality"], after[1]))
    else:
        top[1].remove()
    _draw_matrices(figure, list(top[: len(panels)]), panels)
    _draw_degrees(left, data, graph["tier_bounds"])
    _draw_roofline(right, report, after[0] if after else None)
    return figure


def _draw_matrices(
    figure: Figure, row: list[Axes], panels: list[tuple[str, Report, GraphData]]
) -> None:
    densities, blocks = zip(*(block_density(d, _MOST_BLOCKS) for _, _, d in panels), strict=True)
    filled = np.concatenate([density[density > 0] for density in densities])
    # One scale for both, on which the emptiest block still shows and a few full ones do not rule.
    norm = LogNorm(filled.min() / 2, np.quantile(filled, 0.999))
    for axes, (title, locality, data), density in zip(row, panels, densities, strict=True):
        height, width = np.multiply(density.shape, blocks[0])
        image = axes.imshow(
            np.ma.masked_equal(density, 0),
            cmap="YlGnBu",
            norm=norm,
            extent=(0, width, height, 0),
            interpolation="nearest",
            aspect="auto",
        )
        num_src, num_dst = sides_of(data)
        title = f"{title}: {locality['core_misses']:.0%} of gathers miss a core's cache"
        axes.set(title=title, xlim=(0, num_src), ylim=(num_dst, 0), xlabel="source")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(EngFormatter(sep=""))
    row[0].set_ylabel("target")
    label = f"density in blocks of {blocks[0]:,} x {blocks[0]:,}"
    figure.colorbar(image, ax=row, label=label, shrink=0.8, pad=0.015)


def _draw_degrees(axes: Axes, data: GraphData, bounds: Mapping[str, int]) -> None:
    degrees = degrees_of(data)
    if np.array_equal(degrees["in"], degrees["out"]):
        degrees = {"in and out": degrees["in"]}
    for (side, values), color in zip(degrees.items(), (_BLUE, _ORANGE), strict=False):
        found, counts = np.unique(values[values > 0], return_counts=True)
        at_least = counts[::-1].cumsum()[::-1]
        # From degree 1 and down to no node, so that a regular graph has a line too.
        steps = [1, *found, found[-1]], [at_least[0], *at_least, 0.5]
        axes.step(*steps, where="pre", color=color, label=side)
    end = 3 * max(bounds["medium"] * 2, *(values.max() for values in degrees.values()))
    edges = [0.8, *bounds.values(), end]
    for tier, low, high in zip(("light", "medium", "heavy"), edges, edges[1:], strict=False):
        text = f"{tier}: up to {high:,}" if tier in bounds else tier
        axes.text(
            (low * high) ** 0.5,
            0.98,
            text,
            rotation=90 * (tier == "medium"),
            transform=axes.get_xaxis_transform(),
            ha="center",
            va="top",
        )
    for bound in bounds.values():
        axes.axvline(bound, color=_GREY, linestyle="--", linewidth=0.8)
    axes.set(xscale="log", yscale="log", xlim=(edges[0], end), ylim=(0.5, 4 * data.num_nodes))
    axes.set(title="degrees and tiers", xlabel="degree", ylabel="nodes of at least this degree")
    axes.legend(loc="lower left", frameon=False)


def _draw_roofline(axes: Axes, report: Report, order: Report | None) -> None:
    ceilings, kernels = report["ceilings"], report["kernels"]
    peak = ceilings["flops_per_second"] / 1e9
    bandwidths = {name: value / 1e9 for name, value in ceilings["bytes_per_second"].items()}
    intensities = {name: kernel["flops"] / kernel["bytes"] for name, kernel in kernels.items()}
    start = min(intensities.values()) / 2
    end = 2 * max(peak / min(bandwidths.values()), *intensities.values())

    ridge = max(start, peak / max(bandwidths.values()))
    axes.plot(
        [ridge, end], [peak, peak], color="black", label=f"dense product, {peak:,.0f} GFLOP/s"
    )
    for (name, rate), style in zip(reversed(bandwidths.items()), ("-", "--", ":"), strict=False):
        line = [start, peak / rate], [start * rate, peak]
        axes.plot(*line, style, color=_GREY, linewidth=1, label=f"{name}, {rate:,.0f} GB/s")

    for index, (name, kernel) in enumerate(kernels.items()):
        sides = [kernel["before"], *([kernel["after"][order["method"]]] if order else [])]
        rates = [kernel["flops"] / side["forward"]["seconds"] / 1e9 for side in sides]
        x, color, marker = intensities[name], f"C{index}", _MARKERS[index]
        axes.plot([x] * len(rates), rates, color=color, linewidth=0.8)
        if order:
            axes.plot(x, rates[0], marker, color=color, markerfacecolor="none", markersize=8)
        axes.plot(x, rates[-1], marker, color=color, markersize=6, label=name)
    title = f"roofline, forward at width {report['settings']['width']}"
    axes.set(xscale="log", yscale="log", xlim=(start, end))
    axes.set(xlabel="FLOP for each byte read or written", ylabel="GFLOP/s")
    axes.set_title(f"{title} (hollow: before)" if order else title)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(LogLocator(subs=(1, 3)))
        axis.set_major_formatter(FormatStrFormatter("%g"))
        axis.set_minor_formatter(NullFormatter())
    axes.legend(loc="lower right", frameon=False, fontsize="small")
