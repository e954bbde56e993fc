"""Measures sections of docs/measurements.md, then writes the manual's tables and its charts.

Each section's result is stored as soon as it is there, so any one can be retaken alone.
"""

import argparse
import sys
import time
from pathlib import Path

from page import chart, comparisons, sections, tables
from page.sections import ROOT, SECTIONS

PAGES = (ROOT / "README.md", ROOT / "docs" / "measurements.md")
_CHARTS = {"performance.png": comparisons.headlines, "models.png": comparisons.real_models}
_PEERS = ("DGL", "MKL", "FBGEMM", "PYG_LIB")
# In the folder of results: the sections that were asked for, and have not yet succeeded.
_PENDING = "pending.txt"
# Under a time limit, a section that takes this many times its usual time leaves the rest to others.
_OVERRUN = 3


def _parser() -> argparse.ArgumentParser:
    durations = ", ".join(f"{name} ({section.seconds} s)" for name, section in SECTIONS.items())
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"Sections: {durations}.")
    which = parser.add_mutually_exclusive_group()
    which.add_argument("sections", nargs="*", default=[], metavar="SECTION", help="by default, all")
    which.add_argument("--resume", action="store_true", help="those that failed or were cut off")
    which.add_argument("--render", action="store_true", help="measure nothing")
    parser.add_argument(
        "--data", type=Path, help="the folder that holds graphs/, structured/ and recsys/"
    )
    for peer in _PEERS:
        parser.add_argument(
            f"--{peer.lower().replace('_', '-')}",
            type=Path,
            metavar="ENV",
            help=f"an environment that has {peer}",
        )
    parser.add_argument(
        "--minutes",
        type=float,
        metavar="M",
        help="leave what does not fit in this time for --resume",
    )
    parser.add_argument(
        "--trial", metavar="GRAPH", help="try the commands on this graph and on small inputs"
    )
    parser.add_argument(
        "--out",
        type=Path,
        metavar="FOLDER",
        help="write the results and copies of the pages here; build/figures for a trial",
    )
    return parser


def _options() -> argparse.Namespace:
    parser = _parser()
    options = parser.parse_args()
    options.out = options.out or (ROOT / "build" / "figures" if options.trial else None)
    options.results = options.out or ROOT / "benchmarks" / "results"
    if options.resume:
        options.sections = _pending(options.results)
    elif not (options.render or options.sections):
        options.sections = list(SECTIONS)
    for name in options.sections:
        if name not in SECTIONS:
            parser.error(f"a section must be one of {', '.join(SECTIONS)}, got {name!r}")
        if options.data is None and any(w in SECTIONS[name].command for w in ("GRAPHS", "DATA")):
            parser.error(f"{name} needs --data")
    given = {"DATA": options.data} | {f"{p}_ENV": getattr(options, p.lower()) for p in _PEERS}
    options.places = {name: path.absolute() for name, path in given.items() if path}
    for path in options.places.values():
        if not path.exists():
            parser.error(f"{path} does not exist")
    return options


def _pending(results: Path) -> list[str]:
    path = results / _PENDING
    return path.read_text().split() if path.exists() else []


def _set_pending(results: Path, names: set[str]) -> None:
    if names:
        sections.write(results / _PENDING, "".join(f"{n}\n" for n in SECTIONS if n in names))
    else:
        (results / _PENDING).unlink(missing_ok=True)


def _take(name: str, options: argparse.Namespace, elapsed: float) -> str | None:
    """Measure a section and store what it gives. Returns what went wrong, if anything did."""
    section, timeout = SECTIONS[name], None
    if options.minutes is not None:
        left = 60 * options.minutes - elapsed
        if left < section.seconds:
            return "there was no time for it"
        timeout = min(left, _OVERRUN * section.seconds)
    try:
        report = sections.measure(section, options.places, options.trial, timeout)
    except sections.SectionError as error:
        return f"{error}, so it keeps its old figures"
    failures = sum("failed" in row for row in report["results"])
    if failures == len(report["results"]):
        return "every case failed, so it keeps its old figures"
    sections.store(options.results / f"{name}.json", report)
    return f"{failures} of its cases failed, and are left out" if failures else None


def _render(results: Path, out: Path | None) -> None:
    reports = sections.load(results)
    for page in PAGES:
        text = tables.render(page.read_text(encoding="utf-8"), reports)
        sections.write(out / page.name if out else page, text)
    for name, kinds in _CHARTS.items():
        chart.draw(kinds(reports), (out or ROOT / "docs") / name)


def main() -> int:
    options, problems, began = _options(), [], time.monotonic()
    options.results.mkdir(parents=True, exist_ok=True)
    pending = {*_pending(options.results), *options.sections}
    _set_pending(options.results, pending)
    try:
        for name in options.sections:
            start = time.monotonic()
            if problem := _take(name, options, start - began):
                problems.append(f"{name}: {problem}")
            else:
                pending.discard(name)
                _set_pending(options.results, pending)
            print(f"== {name}, {time.monotonic() - start:.0f} s: {problem or 'done'}", flush=True)
    except KeyboardInterrupt:
        problems.append("The run was interrupted")
    _render(options.results, options.out)
    if problems:
        print(*problems, "--resume takes up what is left.", sep="\n", file=sys.stderr)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
