"""Seeded arguments for the three attention functions, and the options that each one takes."""

from functools import partial

import pytest
import torch

import rowfold as rf
from helpers import randn
from rowfold.cli.checks.operations import CATALOGUE

FUNCTIONS = ["gat", "gatv2", "dot_attention"]
every_function = pytest.mark.parametrize("name", FUNCTIONS)

_SHARED = ("edge_score", "edge_weight", "return_weights", "dropout")


def all_options(name, dropout=True):
    """Everything at once, in each of the forms that edge features can take."""
    shared = tuple(option for option in _SHARED if dropout or option != "dropout")
    forms = ("edge_feat",) if name == "gat" else ("edge_feat", "edge_projection")
    return [(*shared, "constant", form) for form in forms]


def option_sets(name, dropout=True):
    """No option, each option alone, and all of them together."""
    together = all_options(name, dropout)
    alone = dict.fromkeys(option for options in together for option in options)
    return [(), *((option,) for option in alone), *together]


def parametrize_options(sets_of):
    rows = [(name, options) for name in FUNCTIONS for options in sets_of(name)]
    ids = ["-".join([name, *options]) for name, options in rows]
    return pytest.mark.parametrize(("name", "options"), rows, ids=ids)


every_option = parametrize_options(option_sets)
bare_and_loaded = parametrize_options(lambda name: [(), *all_options(name)])


def arguments(
    name, case, options=(), heads=2, size=3, value_size=None, dtype=torch.float32, fill=randn
):
    """The keyword arguments of `rf.<name>`, but for the graph. Logits are of the order of 1."""
    sizes = {"H": heads, "D": size, "V": size if value_size is None else value_size}
    operation = CATALOGUE[name]
    operation = operation.having(*(each for each in operation.options if each in options), **sizes)
    shapes = operation.shapes(case.num_src, case.num_dst, case.num_edges).items()
    args = {key: fill(*shape, dtype=dtype, seed=seed) for seed, (key, shape) in enumerate(shapes)}
    if name == "gatv2":
        args["att"] /= 2 ** (size.bit_length() // 2)
    return {**operation.arguments, **args}


def attend(name, graph, args):
    """`rf.<name>`, with the same dropout mask every time."""
    torch.manual_seed(0)
    return getattr(rf, name)(graph, **args)


def attending(name, case):
    return partial(attend, name, case.graph())
