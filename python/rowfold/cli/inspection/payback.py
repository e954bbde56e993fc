"""From timings to an answer: whether reordering pays, and after how many epochs."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

Row = Mapping[str, Any]

# Two plans of one graph differ by a few percent, from where their pages happen to lie.
LEAST_GAIN = 1.05


def epochs_to_pay(cost: float, before: float, gain: Row, layers: int) -> int | None:
    """An epoch is a forward and a backward pass for each layer. None if the gain is in doubt."""
    if gain["median"] < LEAST_GAIN or gain["low"] <= 1:
        return None
    return max(1, math.ceil(cost / (layers * before * (1 - 1 / gain["median"]))))


def best_order(orders: Sequence[Row], kernels: Mapping[str, Row]) -> Row:
    """The one that makes training fastest, and the identity only if there is no other."""

    def merit(order: Row) -> tuple[bool, float]:
        return order["used"] != "identity", math.prod(_gains(_results(order, kernels)))

    return max(orders, key=merit)


def verdict(orders: Sequence[Row], kernels: Mapping[str, Row], layers: int) -> str:
    """One sentence, about the best order."""
    if not orders:
        return "Reordering does not apply: the sources and the targets are different nodes."
    best = best_order(orders, kernels)
    if best["used"] == "identity":
        return "Reordering is not expected to pay: auto keeps the order that the nodes have."
    results = _results(best, kernels)
    paying = {name: result for name, result in results.items() if result["epochs_to_pay"]}
    if not paying:
        return (
            f"Reordering does not pay: in {best['used']} order the kernels train at "
            f"{_span(_gains(results), '.2f')} times their speed, which is no clear gain."
        )
    epochs = [result["epochs_to_pay"] for result in paying.values()]
    others = [name for name in kernels if name not in paying]
    return (
        f"Reordering pays{f' for {_listed(list(paying))}' if others else ''}: {best['used']} order "
        f"makes forward and backward {_span(_gains(paying), '.2f')} times as fast, and a "
        f"{layers}-layer model wins back its {best['cost_seconds']:.3f} s after "
        f"{_span(epochs, ',')} epoch{'s' if max(epochs) > 1 else ''}"
        f"{f'; there is no clear gain for {_listed(others)}' if others else ''}."
    )


def _results(order: Row, kernels: Mapping[str, Row]) -> dict[str, Row]:
    return {name: kernel["after"][order["method"]] for name, kernel in kernels.items()}


def _gains(results: Mapping[str, Row]) -> list[float]:
    return [result["training"]["gain"]["median"] for result in results.values()]


def _span(values: Sequence[float], form: str) -> str:
    low, high = format(min(values), form), format(max(values), form)
    return low if low == high else f"{low} to {high}"


def _listed(names: Sequence[str]) -> str:
    return names[0] if len(names) == 1 else f"{', '.join(names[:-1])} and {names[-1]}"
