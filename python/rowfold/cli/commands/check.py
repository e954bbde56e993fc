"""`rowfold check`."""

from typing import Annotated, Any

import typer
from rich.console import Console

from rowfold._system.extras import require
from rowfold.cli.bench.device import Device
from rowfold.cli.commands.output import JsonFlag, format_bytes, make_console, print_json

# One fault fails many checks, and a GPU that has faulted fails all that follow.
_FAILURES_SHOWN = 10


def check(
    device: Annotated[
        str | None, typer.Option(metavar="D", help="cpu, cuda or cuda:N; by default all.")
    ] = None,
    verbose: Annotated[
        bool, typer.Option("--verbose", help="Name each operation before it runs.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Show the build and the devices, and test the main kernels against the reference."""
    require("torch", "rowfold check", only=("torch",))
    # These load torch, which would slow down --help.
    from rowfold.cli.checks.build import describe_build, describe_devices
    from rowfold.cli.checks.operations import OPERATIONS
    from rowfold.cli.checks.runner import run_checks
    from rowfold.cli.checks.targets import find_targets

    report: dict[str, Any] = {"build": describe_build(), "devices": describe_devices()}
    targets = find_targets(None if device is None else Device(device))
    console = make_console(stderr=as_json)
    _print_setup(console, report["build"], report["devices"])

    results: dict[object, dict[str, Any]] = {
        target: {"device": target.device, "kernels": target.kernels, "passed": 0, "failures": []}
        for target in targets
    }
    for operation in OPERATIONS:
        if verbose:
            console.print(operation.name, style="dim")
        for target, name, dtype, failure in run_checks([operation], targets):
            if failure is None:
                results[target]["passed"] += 1
            else:
                entry = {"operation": name, "dtype": dtype, "reason": failure}
                results[target]["failures"].append(entry)
    report["results"] = list(results.values())
    report["ok"] = not any(result["failures"] for result in report["results"])
    _print_results(console, report)
    if as_json:
        print_json(report)
    if not report["ok"]:
        raise typer.Exit(1)


def _print_setup(console: Console, build: dict[str, Any], devices: list[dict[str, Any]]) -> None:
    threads = "OpenMP" if build["openmp"] else "std::thread"
    console.print(f"rowfold {build['version']} for {build['system']}, with {threads}", style="bold")
    console.print(", ".join(f"{name} {number}" for name, number in build["libraries"].items()))
    if cuda := build["cuda"]:
        console.print(f"CUDA {cuda['toolkit']}, architectures: {', '.join(cuda['architectures'])}")
    else:
        console.print(f"No CUDA: {build['cuda_obstacle']}")
    console.print()
    for device in devices:
        is_cpu = "threads" in device
        size = f"threads: {device['threads']}" if is_cpu else format_bytes(device["memory_bytes"])
        console.print(f"{device['device']:8}{device['name']}, {device['instruction_set']}, {size}")
    console.print()


def _print_results(console: Console, report: dict[str, Any]) -> None:
    for result in report["results"]:
        failures = result["failures"]
        counts = f"{result['passed']:4} passed" + (f", {len(failures)} FAILED" if failures else "")
        line = f"{result['device']:8}{result['kernels']:10}{counts}"
        console.print(line, style="red" if failures else "green")
        for failure in failures[:_FAILURES_SHOWN]:
            console.print("  {operation} ({dtype}): {reason}".format_map(failure))
        if len(failures) > _FAILURES_SHOWN:
            console.print(f"  and {len(failures) - _FAILURES_SHOWN} more, which --json lists")
    checked = {result["device"] for result in report["results"]}
    for device in report["devices"]:
        if device["device"] not in checked:
            console.print(f"{device['device']:8}not checked", style="yellow")
