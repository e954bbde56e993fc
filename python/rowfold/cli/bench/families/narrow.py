"""Sums of int8 and bfloat16 features, against rowfold's own in float32."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from torch import Tensor

import rowfold
from rowfold.cli.bench import inputs
from rowfold.cli.bench.case import OURS, Case, Contender
from rowfold.cli.bench.check import MismatchError, Results
from rowfold.cli.bench.settings import Settings
from rowfold.io import GraphData

# Of the float32 result's norm.
_TOLERANCE = 0.01


def _cases(narrow: Callable[[Tensor], Any], data: GraphData, settings: Settings) -> Iterator[Case]:
    graph = rowfold.Graph(inputs.edges_as_given(data, settings.device), data.num_nodes)
    for width in settings.widths:
        x = inputs.normal(data.num_nodes, width, settings.device, seed=0)
        ours, wide = (
            Contender(name, partial(rowfold.aggregate, graph, features), inputs.as_output)
            for name, features in ((OURS, narrow(x)), ("float32", x))
        )
        facts = {"feature_bytes": x.nbytes, "error": _error(ours.call(), wide.call())}
        yield Case(ours, [wide], compare=_compare, width=width, facts=facts)


def _error(got: Tensor, wanted: Tensor) -> float:
    # By rows first: one float32 sum over all elements loses digits.
    difference, whole = (part.norm(dim=1).double().norm() for part in (got - wanted, wanted))
    return float(difference / whole)


def _compare(ours: Results, theirs: Results) -> None:
    if not (error := _error(ours["output"], theirs["output"])) <= _TOLERANCE:
        raise MismatchError(f"output differs by {error:.1%} of its norm")


int8_cases = partial(_cases, lambda x: rowfold.quantize(x))
bfloat16_cases = partial(_cases, Tensor.bfloat16)
