"""Random graphs, and calls of the catalogue's operations, with sizes near the kernels' limits."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch

import rowfold as rf
from graph_cases import Case, with_degrees
from helpers import TORCH_LAYOUTS, integers, randn
from rowfold._native.calls import STATISTICS
from rowfold.cli.checks.operations import CATALOGUE

# A vector of each instruction set, panels of 1 to 8 vectors, and feature tiles.
WIDTHS = [2, 4, 8, 16, 32, 48, 64, 96, 128, 144]
# Vectors of edges, attention's blocks, and the rows over which min and max gather their gradient.
SHORT_DEGREES = [1, 4, 8, 16, 24, 32]
# The light and medium tiers, and a third chunk.
LONG_DEGREES = [512, 1024, 2048]
# On a GPU: teams of each size, then slices. Its light rows end sooner.
GPU_WIDTHS = [2, 4, 8, 16, 32, 64, 128, 256, 512]
GPU_LONG_DEGREES = [128, 1024, 2048]
# From these on, rows fold once what they share.
DENSE_EDGES, DENSE_DEGREE = 1 << 16, 48

_LAYOUTS = [
    *[lambda a: a] * 3,
    *(TORCH_LAYOUTS[name] for name in ("row gaps", "element gaps", "transposed")),
    # Rows that start off a cache line, between values that would show if they were read.
    lambda a: torch.nn.functional.pad(a.flatten(1), (1, 2), value=torch.nan)[:, 1:-2].view_as(a),
]


class Dice:
    widths, long_degrees, attention_width = WIDTHS, LONG_DEGREES, 128
    # A heavy group, the least that is searched for hot rows, and a second run of them.
    lookups = (1, 100, 1024, 2048, 8192)

    def __init__(self, *labels):
        self.rng = np.random.default_rng(list(repr(labels).encode()))

    def below(self, limit):
        return int(self.rng.integers(limit))

    def chance(self, probability):
        return self.rng.random() < probability

    def pick(self, choices):
        return choices[self.below(len(choices))]

    def near(self, limits):
        """One of the `limits`, or a number on either side of it."""
        return self.pick(limits) + self.pick([-1, 0, 0, 1])

    def order(self, size):
        return torch.from_numpy(self.rng.permutation(size))

    def values(self, *shape, dtype, fill=randn):
        return self.strided(fill(*shape, dtype=dtype, seed=self.below(1 << 30)))

    def strided(self, values):
        if values.numel() == 0:
            return values
        return self.pick(_LAYOUTS)(values if values.dim() > 1 else values[:, None]).view_as(values)

    def spoil(self, values):
        """Puts a few special values in, now and then."""
        for special in (torch.nan, torch.inf, -torch.inf, -0.0):
            for _ in range(3 if values.numel() and self.chance(0.2) else 0):
                values[tuple(self.below(size) for size in values.shape)] = special
        return values

    def plan(self, case, put=lambda edges: edges):
        """`case`'s graph, from either index type and layout, or as the reverse of its reverse."""
        edges = put(case.edge_index).to(self.pick([torch.int32, torch.int64]))
        if self.chance(0.3):
            edges = edges.T.contiguous().T
        if self.chance(0.3):
            return rf.Graph(edges.flip(0), (case.num_dst, case.num_src)).reversed()
        return rf.Graph(edges, (case.num_src, case.num_dst))


class GpuDice(Dice):
    widths, long_degrees, attention_width = GPU_WIDTHS, GPU_LONG_DEGREES, 256
    # A hot row's stretches, and the lookups whose owners one block finds.
    lookups = (1, 32, 100, 1024, 4096)


def coarse(*shape, dtype, seed):
    """Quarters. No rounding moves their sums or products across a tie, or the kink of a ReLU."""
    return integers(*shape, dtype=dtype, seed=seed) / 4


def _with_degrees(dice, degrees):
    sources = dice.pick([len(degrees), len(degrees), 1 + dice.below(2 * len(degrees))])
    case = with_degrees(dice.rng.permutation(degrees), sources, dice.below(1 << 30))
    if dice.chance(0.3):
        return case
    # In order of source, the chunks of a long row differ, and so do their largest values.
    return replace(case, edge_index=case.edge_index[:, case.edge_index[0].argsort(stable=True)])


def tiny(dice):
    return _with_degrees(dice, [dice.below(3) for _ in range(1 + dice.below(4))])


def short_rows(dice):
    # Dense products take 6 rows at a time, and aggregate_linear 48.
    return _with_degrees(dice, [dice.near(SHORT_DEGREES) for _ in range(dice.near([6, 48, 96]))])


def long_rows(dice):
    degrees = [dice.near([limit]) for limit in dice.long_degrees]
    return _with_degrees(dice, degrees + [dice.near(SHORT_DEGREES) for _ in range(dice.below(60))])


def hubs(dice):
    """A power law at both ends, so that the transpose has long rows too."""
    sizes = dice.pick([(700, 700), (300, 900), (900, 300)])
    edges = 3000 + dice.below(3000)
    ends = [dice.order(size)[(dice.rng.zipf(1.4, edges) - 1) % size] for size in sizes]
    return Case(torch.stack(ends), *sizes)


def crowded(dice):
    """On a GPU, 16 gathers of a row repay aligning it; above 100, targets send to their winners."""
    sizes = [1 + dice.below(9), 1 + dice.below(9)]
    edges = dice.near([16 * sizes[0], 100 * max(sizes), 150 * max(sizes)])
    ends = np.stack([dice.rng.integers(size, size=edges) for size in sizes])
    return Case(torch.from_numpy(ends), *sizes)


def many_rows(dice):
    """From 4,096 rows on, a GPU takes the light ones in order of length."""
    degrees = [dice.near([1, 4, 128]) for _ in range(9)]
    return _with_degrees(dice, degrees + [0] * (dice.near([4096]) - len(degrees)))


def communities(dice, edges=None, nodes=None, ascending=None):
    """Rows with most of their sources in common. Some edges repeat, and a few rows are heavy."""
    edges = edges or dice.pick([DENSE_EDGES - 1, *[DENSE_EDGES] * 5])
    nodes = nodes or dice.pick([400, 513, 1100, edges // DENSE_DEGREE, edges // DENSE_DEGREE + 1])
    sources, targets = np.indices((nodes, nodes)).reshape(2, -1)
    groups = nodes * nodes // edges
    odds = np.where(sources % groups == targets % groups, 1, 1e-3)
    odds[: 2 * nodes], odds[-3 * nodes :] = 50, 1e-9
    chosen = np.argpartition(dice.rng.exponential(size=len(odds)) / odds, edges)[:edges]
    chosen[:500] = chosen[-500:]
    # Min and max share only where the sources of every row ascend.
    ascending = dice.chance(0.75) if ascending is None else ascending
    chosen = np.sort(chosen) if ascending else dice.rng.permutation(chosen)
    return Case(torch.from_numpy(np.stack([targets[chosen], sources[chosen]])), nodes, nodes)


@dataclass
class Call:
    """`run(graph, **arrays)`. `sides` says what the arrays' rows stand for, and the results'."""

    run: Callable
    arrays: dict
    sides: dict
    result_sides: tuple = ("target",)
    has_gradients: bool = True
    follows_edge_order: bool = False  # As ties and dropout do.
    # Either of these costs a half type a second rounding.
    rounds_midway: bool = False
    backward_reads_result: bool = False


_SIDES = {"S": "source", "T": "target", "E": "edge"}


def _sizes(dice, operation):
    shapes = [shape for shape in operation.arguments.values() if isinstance(shape, tuple)]
    letters = {letter for shape in shapes for letter in shape}
    heads = dice.pick([1, 2, 3, 4, 5, 8])
    widths = dice.widths[:7] if "K" in letters or ("E", "D") in shapes else dice.widths
    if "H" in letters:
        widths = [width for width in widths if heads * width <= dice.attention_width][-5:]
    width = dice.near(widths)
    # Edge features are added to keys and values alike.
    is_bound = "edge_feat" in operation.arguments or dice.chance(0.7)
    values = width if is_bound else dice.near(dice.widths[:4])
    depths = dice.widths[:4] if ("E", "K") in shapes else dice.widths
    return {"H": heads, "D": width, "V": values, "K": dice.near(depths)}


def draw(dice, case, dtype, name, options=None, **sizes):
    """A call of the operation with some of these options, by default of all that it has."""
    operation, is_square = CATALOGUE[name], case.num_src == case.num_dst
    if "gcn" in name and not is_square:
        operation = CATALOGUE[name.replace("gcn", "mean")]
    known = operation.options if options is None else options
    operation = operation.having(
        *(o for o in known if dice.chance(0.3) and (is_square or o != "gcn"))
    )
    operation = operation.having(**_sizes(dice, operation) | sizes)
    arguments = dict(operation.arguments)
    if name == "statistics":
        arguments["reduce"] = dice.rng.permutation(list(STATISTICS)).tolist()[: 1 + dice.below(4)]
    operation = replace(operation, arguments=arguments)

    reduce, has_softmax = str(arguments.get("reduce")), operation.results == "TE"
    selects = "min" in reduce or "max" in reduce
    ties = selects and (name == "statistics" or dtype != torch.float64 or dice.chance(0.5))
    is_coarse = ties or name in ("var", "statistics") or "edge_feat" in arguments
    arrays = {
        key: dice.values(*shape, dtype=dtype, fill=coarse if is_coarse else randn)
        for key, shape in operation.shapes(case.num_src, case.num_dst, case.num_edges).items()
    }
    if has_softmax:
        arrays = {key: array.mul_(0.5) for key, array in arrays.items()}
    elif name == "edge_softmax":
        arrays["score"][dice.order(case.num_edges)[: case.num_edges // 4]] = -torch.inf
    elif name.removesuffix(" of int8") == reduce != "var" and (ties or not selects):
        dice.spoil(arrays["x"])

    def run(g, **arrays):
        if has_softmax:
            torch.manual_seed(0)  # The same dropout mask every time.
        return operation(g, **arrays)

    results = operation.results[:1] if has_softmax and "return_weights" not in arguments else None
    return Call(
        run,
        arrays,
        {key: _SIDES[arguments[key][0]] for key in arrays if arguments[key][0] in _SIDES},
        tuple(_SIDES[letter] for letter in results or operation.results),
        has_gradients="int8" not in name,
        follows_edge_order=ties or "dropout" in arguments,
        rounds_midway="linear" in name or (name == "dot_attention" and "edge_feat" in arguments),
        backward_reads_result=has_softmax or name in ("var", "statistics", "edge_softmax"),
    )


def _any_of(label, *names):
    def operation(dice, case, dtype):
        return draw(dice, case, dtype, dice.pick(names))

    operation.__name__, operation.names = label, names
    return operation


sums = _any_of("sums", "sum", "mean", "gcn")
extrema = _any_of("extrema", "min", "max")
quantized = _any_of("quantized", *(name for name in CATALOGUE if "int8" in name))
linear = _any_of("linear", *(name for name in CATALOGUE if "linear" in name))


def linear_in_one_kernel(dice, case, dtype):
    depth, columns = sorted([dice.near(dice.widths[:7]), dice.near(dice.widths)])
    name = dice.pick(linear.names)
    options = [option for option in CATALOGUE[name].options if option != "narrowing"]
    return draw(dice, case, dtype, name, options, K=depth, D=columns)


def _in_strips(name):
    def operation(dice, case, dtype):
        """Heads go several to a strip, and one or two wide ones are split."""
        heads = dice.pick([1, 2, 4, 8])
        size = (64 + 4 * dice.below(17)) // heads if heads < 4 else dice.near(dice.widths[:4])
        return draw(dice, case, dtype, name, ("constant", "dropout"), H=heads, D=size, V=size)

    operation.__name__ = f"{name}_in_strips"
    return operation


GRAPHS = [tiny, short_rows, long_rows, hubs]
# Those whose kernels treat a dense graph differently.
SHARING_OPERATIONS = [sums, extrema, quantized, linear]
_GROUPED = {name for operation in SHARING_OPERATIONS for name in operation.names}
OPERATIONS = [*SHARING_OPERATIONS, *(_any_of(n, n) for n in CATALOGUE if n not in _GROUPED)]
FLOAT32_OPERATIONS = [linear_in_one_kernel, *map(_in_strips, ("gat", "gatv2", "dot_attention"))]
