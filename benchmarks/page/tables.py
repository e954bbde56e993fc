"""The generated blocks of the pages, in Markdown."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from statistics import geometric_mean, mode

from page.sections import Json
from page.targets import (
    ErrorBound,
    Reports,
    Target,
    headlines,
    left_out,
    ratio_to,
    rows_of,
    share_of_limit,
    targets,
)

_BLOCK = re.compile(r"(<!-- figures: ([\w-]+) -->\n).*?(<!-- end -->)", re.DOTALL)
_OPERATIONS = {"sum": "Sum", "max": "Max", "gatv2": "GATv2"}
_KERNELS = {"gat-kernel": "GAT", "gatv2-kernel": "GATv2", "dot-kernel": "Dot"}
_UNITS = {"share": (100, "%"), "error": (100, "%"), "points": (1, " points")}
_WHAT = {"layer": "`{}`", "model": "A step of {}"}
_FORMS = {"eager": " e", "compiled": " c", "compiled for one thread": " c1"}
_LAYERS = {"gatv2": "GATv2", "gat": "GAT", "transformer": "Transformer"}


def times(ratio: float | None) -> str:
    return "-" if ratio is None else f"{ratio:.{0 if ratio >= 9.95 else 1}f}x"


def _time(seconds: float) -> str:
    if seconds >= 0.9995:
        return f"{seconds:.{0 if seconds >= 9.95 else 1}f} s"
    return f"{seconds * 1e3:.{(seconds < 0.00995) + (seconds < 0.000995)}f} ms"


def _size(count: float) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 0.9995e9 else f"{count / 1e6:.0f} MB"


def _table(titles: Sequence[str], rows: Iterable[Sequence[str]], text: Sequence[int] = (0,)) -> str:
    rule = "|".join("---" if index in text else "--:" for index in range(len(titles)))
    first, *rest = (f"| {' | '.join(cells)} |" for cells in (titles, *rows))
    return "\n".join([first, f"|{rule}|", *rest])


def _grid(
    rows: Sequence[Json],
    column: Callable[[Json], str],
    cell: Callable[[Json], str],
    key: str = "graph",
) -> str:
    """A line for each graph or case, and a cell for each of its rows."""
    cells = {(row[key], column(row)): cell(row) for row in rows}
    names, columns = (list(dict.fromkeys(part)) for part in zip(*cells, strict=True))
    lines = ([name, *(cells.get((name, title), "") for title in columns)] for name in names)
    return _table([key.capitalize(), *columns], lines)


def _speed(row: Json, *peers: str | None) -> str:
    ratios = " / ".join(times(ratio_to(peer, row)) for peer in peers or [None])
    return f"{ratios} ({_time(row['rowfold']['seconds'])})"


def _width(row: Json) -> str:
    return f"Width {row['width']}"


def _mean(rows: Sequence[Json], peer: str | None = None) -> str:
    ratios = [ratio for row in rows if (ratio := ratio_to(peer, row)) is not None]
    return times(geometric_mean(ratios) if ratios else None)


def _kernel(rows: Sequence[Json]) -> str:
    several = len({row["family"] for row in rows}) > 1

    def title(row: Json) -> str:
        return f"{row['family'].capitalize()}, {row['width']}" if several else _width(row)

    def cell(row: Json) -> str:
        return _speed(row).replace(" (", f" {row['fastest_peer']} (")

    return _grid(sorted(rows, key=lambda row: row["width"]), title, cell)


def _sum_peers(rows: Sequence[Json]) -> str:
    """At the first width, where no peer has been dropped for being slow."""
    sides = [
        {"graph": row["graph"], "name": name, "seconds": side["seconds"]}
        for row in rows
        if row["width"] == rows[0]["width"]
        for name, side in {"rowfold": row["rowfold"], **row["peers"]}.items()
        if "seconds" in side
    ]
    return _grid(sides, lambda side: side["name"], lambda side: _time(side["seconds"]))


def _attention(rows: Sequence[Json]) -> str:
    return _grid(rows, lambda row: _LAYERS[row["family"]], lambda row: _speed(row, "PyG", "DGL"))


def _baseline(rows: Sequence[Json]) -> str:
    named = [row | {"what": _WHAT[row["kind"]].format(row["family"])} for row in rows]

    def cell(row: Json) -> str:
        form = _FORMS[row["peers"]["PyG"]["form"]] if len(row["forms"]) > 1 else ""
        return _speed(row).replace(" (", f"{form} (")

    return _grid(named, lambda row: row["graph"], cell, "what")


def _memory(rows: Sequence[Json]) -> str:
    def source(row: Json) -> str:
        points = (f"{_size(peak)} at {edges:,} edges" for edges, peak in row["from"] or ())
        return f"**Extrapolated** from {' and '.join(points)}" if row["from"] else "Measured"

    lines = ([row["side"], _size(row["peak_memory_bytes"]), source(row)] for row in rows)
    return _table(["Layer", "Peak", "How"], lines, text=(0, 2))


def _limit(rows: Sequence[Json]) -> str:
    def title(row: Json) -> str:
        return _KERNELS.get(row["family"], f"Sum, {row['width']}")

    def cell(row: Json) -> str:
        return f"{share_of_limit(row):.0%} of {row['gather']['limit_bytes_per_second'] / 1e9:.0f}"

    return _grid(rows, title, cell)


def _threads(rows: Sequence[Json]) -> str:
    named = [row | {"graph": f"{row['graph']}, {row['edges']:,} edges"} for row in rows]
    return _grid(
        named,
        lambda row: _OPERATIONS[row["operation"]],
        lambda row: f"{row['utilisation']:.1%} ({row['speedup']:.2f}x)",
    )


def _scaling(rows: Sequence[Json]) -> str:
    def cells(row: Json) -> list[str]:
        kernels = (
            f"{_time(row[name]['seconds'])}, {_size(row[name]['peak_memory_bytes'])}"
            for name in ("sum", "gatv2")
        )
        plan = f"{_time(row['plan']['seconds'])}, {_size(row['plan_bytes'])}"
        return [f"{row['edges']:,}", f"{row['nodes']:,}", str(row["width"]), plan, *kernels]

    titles = ["Edges", "Nodes", "Sum's width", "Plan", "Sum", "GATv2"]
    return _table(titles, map(cells, rows), text=())


def _narrow(rows: Sequence[Json]) -> str:
    named = [row | {"graph": f"{row['graph']}, {_size(row['feature_bytes'])}"} for row in rows]
    return _grid(named, lambda row: row["family"], _speed)


def _accuracy(rows: Sequence[Json]) -> str:
    lines = ([str(row["seed"]), f"{row['float32']:.1%}", f"{row['int8']:.1%}"] for row in rows)
    return _table(["Seed", "float32", "int8"], lines)


def _by(column: Callable[[Json], str], rows: Sequence[Json]) -> str:
    return f"{_grid(rows, column, _speed)}\n\nThe geometric mean is **{_mean(rows)}**."


def _lookups(row: Json) -> str:
    count = row["lookups_per_unique_row"]
    return f"{count:,.{0 if count >= 100 else 1}f}"


def _rowwise(rows: Sequence[Json]) -> str:
    named = [r | {"case": f"`{r['case']}`, {_lookups(r)}"} for r in rows]
    mean = _mean([row for row in rows if row["pass"] == "step"])
    table = _grid(named, lambda row: row["pass"].capitalize(), _speed, "case")
    return f"{table}\n\nThe geometric mean for a step is **{mean}**."


def _optimizers(rows: Sequence[Json]) -> str:
    titles = {"embedding-sgd": "SGD", "embedding-adagrad": "Adagrad"}
    steps = [row | {"case": f"`{row['case']}`"} for row in rows if row["pass"] == "step"]
    table = _grid(
        steps, lambda r: titles[r["family"]], lambda r: _speed(r, "FBGEMM", "torch"), "case"
    )
    means = (
        " / ".join(
            _mean([r for r in steps if r["family"] == family], p) for p in ("FBGEMM", "torch")
        )
        for family in dict.fromkeys(row["family"] for row in steps)
    )
    return f"{table}\n| Geometric mean | {' | '.join(f'**{mean}**' for mean in means)} |"


def _target_cells(target: Target) -> list[str]:
    def show(value: float | None) -> str:
        """With more digits than elsewhere, so that a near miss does not read as the goal itself."""
        scale, suffix = _UNITS.get(target.unit, (1, "x"))
        return "" if value is None else f"{float(f'{scale * value:.3g}'):g}{suffix}"

    bound = f"{'at most ' if isinstance(target, ErrorBound) else ''}{show(target.floor)}"
    count, mean, worst, verdict = "", "", "", "Not measured"
    if target.cases:
        count, mean, verdict = str(len(target.cases)), f"**{show(target.mean)}**", target.verdict
    if len(target.cases) > 1:
        worst = f"{show(target.cases[target.worst])} ({target.worst})"
    return [target.title, target.against, count, show(target.goal), mean, bound, worst, verdict]


def _targets(reports: Reports) -> str:
    titles = ["What", "Against", "Cases", "Goal", "Mean", "Floor", "Worst case", "Verdict"]
    table = _table(titles, map(_target_cells, targets(reports)), text=(0, 1, 6, 7))
    return "\n\n".join([table, *(f"Left out: {case}." for case in left_out(reports))])


def _headline(reports: Reports) -> str:
    """For each kind of work and each peer, the range of the chart's means, and the worst case."""

    def line(kind: str, peer: str, members: Sequence[Target]) -> list[str]:
        means = sorted(target.mean for target in members)
        worst = min(target.cases[target.worst] for target in members)
        return [kind, peer, f"{times(means[0])} to {times(means[-1])}", times(worst)]

    lines = [line(*group, members) for group, members in headlines(reports).items()]
    table = _table(["What", "Against", "Faster by", "Worst case"], lines, text=(0, 1))
    peaks = {row["side"]: _size(row["peak_memory_bytes"]) for row in rows_of(reports, "memory")}
    if "PyG" not in peaks:
        return table
    return (
        f"{table}\n\nOn a graph of 16M edges, a GATv2 layer peaks at {peaks['rowfold']}. "
        f"By extrapolation, PyG's would need {peaks['PyG']}."
    )


def _hardware(machine: Json) -> str:
    cache = machine.get("largest_cache_bytes")
    details = (
        machine.get("processor_model"),
        cache and f"{cache / 2**20:.0f} MiB of cache",
        f"{machine['memory_bytes'] / 2**30:.0f} GiB of memory",
    )
    return (
        f"{machine['threads']} threads of {machine['processor']} "
        f"({', '.join(filter(None, details))}), with the `{machine['backend']}` kernels"
    )


def _usual(reports: Reports) -> str:
    return mode([_hardware(report["machine"]) for report in reports.values()] or ["no machine"])


def _machine(reports: Reports) -> str:
    machines = [report["machine"] for report in reports.values()]
    sections: dict[str, list[str]] = {}
    for name, report in reports.items():
        sections.setdefault(_hardware(report["machine"]), []).append(name)
    sections.pop(usual := _usual(reports), None)
    lines = [f"Measured on {usual}."]
    lines += (f"Measured on {on}: `{'`, `'.join(names)}`." for on, names in sections.items())
    versions: dict[str, dict[str, None]] = {}
    for machine in machines:
        for name, version in machine["versions"].items():
            versions.setdefault(name, {})[version] = None
    software = ", ".join(f"{name} {' or '.join(found)}" for name, found in versions.items())
    return "\n".join([*lines, f"Versions: {software}."])


def _commands(reports: Reports) -> str:
    def line(name: str, report: Json) -> str:
        taken = f", {report['seconds']} s" if "seconds" in report else ""
        return f"{report['command']}  # {name}{taken}"

    lines = (line(name, report) for name, report in reports.items())
    return "\n".join(
        ["<!-- example: not run, as these are long benchmarks -->", "```sh", *lines, "```"]
    )


def _from_rows(table: Callable[[Sequence[Json]], str], sections: str, reports: Reports) -> str:
    names = [name for name in sections.split() if rows_of(reports, name)]
    if not names:
        return "Not measured."
    elsewhere = {name: _hardware(reports[name]["machine"]) for name in names}
    notes = (f"`{n}` was measured on {on}." for n, on in elsewhere.items() if on != _usual(reports))
    return "\n\n".join([table(rows_of(reports, *names)), *notes])


_BLOCKS: dict[str, Callable[[Reports], str]] = {
    "headline": _headline,
    "machine": _machine,
    "targets": _targets,
    "commands": _commands,
} | {
    name: partial(_from_rows, table, sections)
    for name, table, sections in (
        ("sum", _kernel, "sum"),
        ("sum-peers", _sum_peers, "sum"),
        ("sum-backward", _kernel, "sum-backward"),
        ("allocator", _kernel, "allocator"),
        ("others", _kernel, "others"),
        ("extrema", _kernel, "max min"),
        ("plan", partial(_by, lambda _: "Planning"), "plan"),
        ("epoch", lambda rows: _grid(rows, lambda _: "Epoch", _speed), "epoch"),
        ("best", _baseline, "best"),
        ("installed", _baseline, "installed"),
        ("attention", _attention, "gatv2 gat transformer"),
        ("memory", _memory, "memory"),
        ("limit", _limit, "sum limit"),
        ("threads", _threads, "threads"),
        ("scaling", _scaling, "scaling"),
        ("narrow", _narrow, "narrow"),
        ("accuracy", _accuracy, "accuracy"),
        ("linear", partial(_by, _width), "linear"),
        ("spgemm", partial(_by, lambda _: "Its square"), "spgemm"),
        ("rowwise", _rowwise, "rowwise"),
        ("optimizers", _optimizers, "optimizers"),
    )
}


def render(page: str, reports: Reports) -> str:
    """`page` with every marked block filled afresh, and the rest as it was."""
    return _BLOCK.sub(lambda found: f"{found[1]}{_BLOCKS[found[2]](reports)}\n{found[3]}", page)
