"""Every layer with every option, and the arguments to call each with."""

import copy
import inspect
from dataclasses import dataclass, field

import torch
import torch_geometric.nn as pyg

import rowfold as rf
from helpers import randn
from layer_checks import share_weights

F64 = torch.float64
WIDTH = 6
RELATIONS = 3


@dataclass(frozen=True)
class Row:
    name: str
    options: dict = field(default_factory=dict)
    weighted: bool = False  # Whether the call has an edge_weight.
    call: dict = field(default_factory=dict)  # Its other keywords.

    def __str__(self):
        words = [f"{key}={value}" for key, value in (self.options | self.call).items()]
        return " ".join([self.name, *words, *["weighted"] * self.weighted])

    def stock(self):
        return getattr(pyg, self.name)(**self.constructor())

    def constructor(self):
        required = copy.deepcopy(REQUIRED.get(self.name, SIZES))
        return required | copy.deepcopy(self.options)

    def pair(self, dtype=F64):
        """`(ours, stock)`, where ours is a stock layer that has been accelerated."""
        return share_weights(rf.accelerate(self.stock()), self.stock(), dtype)

    def arguments(self, edge_index, nodes, dtype=F64):
        """By name, in the order of `forward`'s parameters."""
        edges, options = edge_index.shape[1], self.options
        values = {"x": randn(nodes, WIDTH, dtype=dtype), "edge_index": edge_index, **self.call}
        values["x_0"] = randn(nodes, WIDTH, dtype=dtype, seed=3)
        values["edge_type"] = torch.arange(edges) ** 2 % 5 % RELATIONS
        if self.weighted:
            values["edge_weight"] = randn(edges, dtype=dtype, seed=1).exp()
        if width := options.get("edge_dim", WIDTH if self.name == "GINEConv" else None):
            values["edge_attr"] = randn(edges, width, dtype=dtype, seed=2)
        parameters = list(inspect.signature(getattr(pyg, self.name).forward).parameters)[1:]
        while parameters[-1] not in values:
            parameters.pop()
        return {name: values.get(name) for name in parameters}


def mlp():
    return torch.nn.Sequential(torch.nn.Linear(WIDTH, 4), torch.nn.Tanh())


SIZES = {"in_channels": WIDTH, "out_channels": 4}
STATISTICS = ["sum", "mean", "min", "max", "var", "std"]
SCALERS = ["identity", "amplification", "attenuation", "linear", "inverse_linear"]
REQUIRED = {
    "GINConv": {"nn": mlp()},
    "GINEConv": {"nn": mlp()},
    "APPNP": {"K": 3, "alpha": 0.2},
    "LGConv": {},
    "GCN2Conv": {"channels": WIDTH, "alpha": 0.2},
    "ChebConv": SIZES | {"K": 3},
    "RGCNConv": SIZES | {"num_relations": RELATIONS},
    "PNAConv": SIZES
    | {"aggregators": STATISTICS, "scalers": SCALERS, "deg": torch.tensor([1, 4, 2, 1])},
    **{name: SIZES | {"heads": 2} for name in ("GATConv", "GATv2Conv", "TransformerConv")},
}


def each(option, *values):
    return [{option: value} for value in values]


BACKWARDS = {"flow": "target_to_source"}
WIDENING, NO_BIAS, NO_LOOPS = {"out_channels": 8}, {"bias": False}, {"add_self_loops": False}
RAW, CACHED = {"normalize": False}, {"cached": True}
REDUCTIONS = each("aggr", "sum", "mean", "min", "max")
LISTS = each("aggr", "var", "std", STATISTICS, ["max"], ["std", "mean"])
# Projected, edge features have 8 columns.
ATTENTION = [*each("heads", 1), {"concat": False}, NO_BIAS, *each("edge_dim", 1, 2, 8, 9)]
ATTENTION += [{"edge_dim": 2} | BACKWARDS]
GAT = [{"negative_slope": 0.7}, {"residual": True}, {"residual": True, "concat": False}]
GAT += [NO_LOOPS, NO_LOOPS | {"edge_dim": 2}]
FILLS = each("fill_value", "add", "min", "max", "mul", 0.5, torch.tensor([2.0, -1.0]))
GAT += [{"edge_dim": 2} | fill for fill in FILLS]
GIN = [{"eps": 0.3}, {"eps": 0.3, "train_eps": True}]
OPTIONS = {
    "GCNConv": [
        *(WIDENING, NO_BIAS, NO_LOOPS, RAW, CACHED, {"improved": True}, *REDUCTIONS),
        *(RAW | {"aggr": "max"}, RAW | CACHED, WIDENING | {"aggr": "mean"}, {"aggr": "std"}),
    ],
    "SAGEConv": [
        *(WIDENING, NO_BIAS, {"normalize": True}, {"root_weight": False}, {"project": True}),
        *({"project": True, "aggr": "max"}, {"aggr": pyg.SumAggregation()}, *REDUCTIONS, *LISTS),
        {"aggr": ["min", "sum"], "aggr_kwargs": {"mode": "max"}},
        {"aggr": ["min", "sum"], "aggr_kwargs": {"mode": "proj", "mode_kwargs": SIZES}},
    ],
    "GraphConv": [WIDENING, NO_BIAS, *REDUCTIONS, {"aggr": "var"}],
    "GINConv": [*GIN, *REDUCTIONS],
    "GINEConv": [*GIN, *each("edge_dim", 1, 2, WIDTH, 9)],
    "SGConv": [{"K": 3}, NO_BIAS, NO_LOOPS, {"aggr": "mean"}],
    "APPNP": [{"K": 1}, NO_LOOPS, RAW, CACHED],
    "LGConv": [RAW, {"aggr": "mean"}],
    "GCN2Conv": [
        *({"theta": 0.5, "layer": 2}, {"theta": 0.5, "layer": 2, "shared_weights": False}),
        *(NO_LOOPS, RAW, CACHED),
    ],
    "TAGConv": [{"K": 1}, NO_BIAS, RAW],
    "MixHopConv": [{"powers": [3, 1]}, NO_BIAS, NO_LOOPS],
    "ChebConv": [*each("K", 2, 4), *each("normalization", None, "rw"), NO_BIAS],
    "RGCNConv": [
        *(WIDENING, NO_BIAS, {"root_weight": False}, {"num_bases": 2}, {"num_blocks": 2}),
        *REDUCTIONS,
    ],
    "PNAConv": [
        *({"towers": 2}, {"towers": 2, "divide_input": True}, {"post_layers": 2}),
        *({"train_norm": True}, {"aggregators": ["max"], "scalers": ["identity"]}),
        *({"edge_dim": 2}, {"edge_dim": 2} | BACKWARDS, {"edge_dim": 3, "towers": 4}),
        {"edge_dim": 2, "towers": 2, "divide_input": True},
    ],
    "GATConv": ATTENTION + GAT,
    "GATv2Conv": [*ATTENTION, *GAT, {"share_weights": True}],
    "TransformerConv": [
        *(*ATTENTION, {"beta": True}, {"beta": True, "concat": False}, {"root_weight": False}),
        {"beta": True, "root_weight": False},
    ],
}


def takes(name, parameter):
    return parameter in inspect.signature(getattr(pyg, name).forward).parameters


DEFAULTS = [Row(name) for name in OPTIONS]
TABLE = [
    Row(name, options, weighted)
    for name in OPTIONS
    for options in [{}, BACKWARDS, *OPTIONS[name]]
    for weighted in ([False, True] if takes(name, "edge_weight") else [False])
]
TABLE += [
    Row(row.name, row.options, call={"return_attention_weights": True})
    for row in TABLE
    if takes(row.name, "return_attention_weights")
]
TABLE += [Row("ChebConv", call={"lambda_max": 1.5})]
# The calls that differ most in how they run, for tests that cost too much to run on every row.
MAIN = [
    *DEFAULTS,
    Row("GCNConv", weighted=True),
    Row("SAGEConv", {"aggr": "max"}),
    Row("SAGEConv", {"aggr": ["mean", "max", "std"]}),
    Row("GINEConv", {"edge_dim": 2}),
    Row("PNAConv", {"edge_dim": 2}),
]

# PyG generates a class's `propagate` for its first instance, and leaves out the product with a
# sparse matrix for good if that one has an unusual aggregation.
for row in DEFAULTS:
    row.stock()
