"""The generated blocks of the pages, in Markdown."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from operator import itemgetter
from statistics import mode

from page import comparisons
from page.comparisons import LAYERS, Comparison, Reports, headlines, ratio_to, rows_of
from page.sections import Json

_BLOCK = re.compile(r"(<!-- figures: ([\w-]+) -->\n).*?(<!-- end -->)", re.DOTALL)
_OPERATIONS = {"sum": "Sum", "max": "Max", "gatv2": "GATv2"}
_WHAT = {"layer": "`{}`", "model": "{} model", "message": "{}"}
_FORMS = {"eager": ", eager", "compiled": ", compiled", "compiled for one thread": ""}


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
    return _grid(rows, lambda row: LAYERS[row["family"]], lambda row: _speed(row, "PyG", "DGL"))


def _baseline(rows: Sequence[Json]) -> str:
    named = [row | {"what": _WHAT[row["kind"]].format(row["family"])} for row in rows]

    def cell(row: Json) -> str:
        form = _FORMS[row["peers"]["PyG"]["form"]] if len(row["forms"]) > 1 else ""
        return _speed(row) + form

    return _grid(named, lambda row: row["graph"], cell, "what")


def _saving(row: Json) -> str:
    peaks = row["memory"]
    return f"{times(peaks['PyG'] / peaks['rowfold'])} ({_size(peaks['rowfold'])})"


def _message_memory(rows: Sequence[Json]) -> str:
    return _grid(
        [row | {"layer": row["family"]} for row in rows], itemgetter("graph"), _saving, "layer"
    )


def _steps(rows: Sequence[Json]) -> str:
    titles = {"training": "Training", "inference": "Inference", "compiled": "Training, compiled"}
    cells = [row | {"title": titles[row["case"]], "text": _speed(row)} for row in rows]
    cells += [
        row | {"title": "Peak memory", "text": _saving(row)} for row in rows if "memory" in row
    ]
    named = [cell | {"model": cell["family"]} for cell in cells]
    return _grid(named, itemgetter("title"), itemgetter("text"), "model")


def _supplied(rows: Sequence[Json]) -> str:
    lines = ([row["case"], ", ".join(row["peers"]), _speed(row)] for row in rows)
    return _table(["What", "Against", "Speed-up"], lines, text=(0, 1))


def _recommenders(rows: Sequence[Json]) -> str:
    def cell(row: Json) -> str:
        return f"{_speed(row)}, {row['peers']['torch']['form']}"

    return _grid(rows, itemgetter("family"), cell, "case")


def _memory(rows: Sequence[Json]) -> str:
    def source(row: Json) -> str:
        points = (f"{_size(peak)} at {edges:,} edges" for edges, peak in row["from"] or ())
        return f"**Extrapolated** from {' and '.join(points)}" if row["from"] else "Measured"

    lines = ([row["side"], _size(row["peak_memory_bytes"]), source(row)] for row in rows)
    return _table(["Layer", "Peak", "How"], lines, text=(0, 2))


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


def _int8_error(reports: Reports) -> str:
    errors = [row["error"] for row in rows_of(reports, "narrow") if row["family"] == "int8"]
    changes = [abs(row["int8"] - row["float32"]) for row in rows_of(reports, "accuracy")]
    lines = (
        ["A sum, as a share of its norm", str(len(errors)), f"{max(errors, default=0):.2%}"],
        ["Test accuracy on Cora", str(len(changes)), f"{100 * max(changes, default=0):.1f} points"],
    )
    titles = ["What", "Cases", "Largest difference from float32"]
    return _table(titles, (line for line in lines if line[1] != "0"))


def _summary(
    compare: Callable[[Reports], Iterable[Comparison]],
    reports: Reports,
    show: Callable[[float], str] = times,
) -> str:
    """A line for each comparison that has been measured."""

    def line(comparison: Comparison) -> list[str]:
        cases = comparison.cases
        ends = (pick(cases, key=cases.__getitem__) for pick in (min, max))
        return [
            comparison.title,
            comparison.against,
            str(len(cases)),
            f"**{show(comparison.mean)}**",
            *(f"{show(cases[name])} ({name})" for name in ends),
        ]

    lines = (line(comparison) for comparison in compare(reports) if comparison.cases)
    titles = ["What", "Against", "Cases", "Mean", "Lowest", "Highest"]
    return _table(titles, lines, text=(0, 1, 4, 5))


def _headline(reports: Reports) -> str:
    """For each kind of work and each peer, the range of the chart's means, and the worst case."""

    def line(kind: str, peer: str, members: Sequence[Comparison]) -> list[str]:
        means = sorted(comparison.mean for comparison in members)
        worst = min(min(comparison.cases.values()) for comparison in members)
        return [kind, peer, f"{times(means[0])} to {times(means[-1])}", times(worst)]

    lines = [line(*group, members) for group, members in headlines(reports).items()]
    table = _table(["What", "Against", "Speed-up", "Worst case"], lines, text=(0, 1))
    peaks = {row["side"]: _size(row["peak_memory_bytes"]) for row in rows_of(reports, "memory")}
    if "PyG" not in peaks:
        return table
    return (
        f"{table}\n\nOn a graph of 16M edges, a GATv2 layer's peak memory is {peaks['rowfold']}.\n"
        f"By extrapolation from smaller graphs, PyG's would be {peaks['PyG']}."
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
    versions: dict[str, dict[str, None]] = {}
    for report in reports.values():
        for name, version in report["machine"]["versions"].items():
            versions.setdefault(name, {})[version] = None
    software = ", ".join(f"{name} {' or '.join(found)}" for name, found in versions.items())
    return f"- **Hardware:** {_usual(reports)}.\n- **Software:** {software}."


def _with_sources(table: Callable[[Reports], str], sections: str, reports: Reports) -> str:
    """A table of these sections, then their files, other machines and cases that gave no figure."""
    own = {name: reports[name] for name in sections.split() if rows_of(reports, name)}
    if not own:
        return "Not measured."
    links = (f"[`{name}`](../benchmarks/results/{name}.json)" for name in own)
    notes = [f"Results: {', '.join(links)}."]
    for name, report in own.items():
        if (hardware := _hardware(report["machine"])) != _usual(reports):
            notes.append(f"`{name}` was measured on {hardware}.")
        notes += (
            f"Left out: {row['family']} on {row.get('graph') or row['case']}: "
            f"{row['skipped'].rstrip('.')}."
            for row in report["results"]
            if "skipped" in row
        )
    return "\n\n".join([table(own), *notes])


def _of_rows(table: Callable[[Sequence[Json]], str]) -> Callable[[Reports], str]:
    return lambda reports: table(rows_of(reports, *reports))


_BLOCKS: dict[str, Callable[[Reports], str]] = {
    "headline": _headline,
    "machine": _machine,
    "steps-headline": lambda reports: _summary(comparisons.whole_steps, reports),
} | {
    name: partial(_with_sources, table, sections)
    for name, table, sections in (
        ("steps", _of_rows(_steps), "steps steps-compiled"),
        ("supplied", _of_rows(_supplied), "supplied"),
        ("best", _of_rows(_baseline), "best"),
        ("installed", _of_rows(_baseline), "installed"),
        ("messages", _of_rows(_baseline), "messages"),
        ("messages-best", _of_rows(_baseline), "messages-best"),
        ("messages-memory", _of_rows(_message_memory), "messages-memory"),
        (
            "aggregation",
            partial(_summary, comparisons.aggregation),
            "sum allocator others sum-backward min max",
        ),
        ("sum-peers", _of_rows(_sum_peers), "sum"),
        ("attention", _of_rows(_attention), "gatv2 gat transformer"),
        ("memory", _of_rows(_memory), "memory"),
        ("limit", partial(_summary, comparisons.gather_limit, show="{:.0%}".format), "sum limit"),
        ("threads", _of_rows(_threads), "threads"),
        ("scaling", _of_rows(_scaling), "scaling"),
        ("narrow", partial(_summary, comparisons.narrow_types), "narrow"),
        ("int8-error", _int8_error, "narrow accuracy"),
        ("operations", partial(_summary, comparisons.operations), "plan linear spgemm epoch"),
        ("recommenders", _of_rows(_recommenders), "recommenders"),
        ("embedding", partial(_summary, comparisons.embedding), "rowwise optimizers"),
    )
}


def render(page: str, reports: Reports) -> str:
    """`page` with every marked block filled afresh, and the rest as it was."""
    return _BLOCK.sub(lambda found: f"{found[1]}{_BLOCKS[found[2]](reports)}\n{found[3]}", page)
