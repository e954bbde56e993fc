"""Every `MessagePassing` class that PyG exports, with seeded arguments to make and call it."""

import functools
import inspect

import torch
import torch_geometric.nn as pyg

import rowfold as rf
from helpers import randn
from layer_checks import share_weights

WIDTH, RELATIONS = 4, 3
RELATION = ("a", "to", "a")
# They build their own graph, or need a package that is not on PyPI.
LEFT_OUT = {"DynamicEdgeConv", "GravNetConv", "FusedGATConv", "SplineConv", "PANConv"}
CLASSES = {
    cls.__name__: cls
    for cls in vars(pyg).values()
    if inspect.isclass(cls)
    and issubclass(cls, pyg.MessagePassing)
    and cls is not pyg.MessagePassing
}
NAMES = sorted(set(CLASSES) - LEFT_OUT)
GRAPH_PARAMETERS = ("edge_index", "pos_edge_index", "neg_edge_index", "hyperedge_index")
PER_NODE = ("x", "x_0", "y", "pos", "normal", "node_type")
PER_EDGE = ("edge_weight", "edge_attr", "edge_type")


def _linear(inputs=WIDTH, outputs=WIDTH):
    return torch.nn.Sequential(torch.nn.Linear(inputs, outputs), torch.nn.Tanh())


def _options(name):
    widths = ("in_channels", "out_channels", "channels", "hidden_channels", "edge_dim", "dim")
    values = dict.fromkeys((*widths, "edge_type_emb_dim", "edge_attr_emb_dim"), WIDTH)
    values |= dict.fromkeys(("K", "num_layers", "kernel_size", "num_node_types"), 2)
    values |= dict.fromkeys(("num_relations", "num_edge_types"), RELATIONS)
    values |= {"alpha": 0.3, "first_aggr": True, "metadata": (["a"], [RELATION])}
    values |= {"aggregators": ["mean", "std"], "scalers": ["attenuation"], "deg": torch.arange(4)}
    values["nn"] = _linear(*{"EdgeConv": (8, 4), "NNConv": (4, 16)}.get(name, ()))
    values |= {"mlp_h": _linear(4, 3), "mlp_f": _linear(7, 4), "mlp_g": _linear()}
    parameters = inspect.signature(CLASSES[name].__init__).parameters
    chosen = {
        key: values[key] for key, p in parameters.items() if key in values and p.default is p.empty
    }
    return chosen | {"EGConv": {"num_heads": 2}, "CGConv": {"dim": WIDTH}}.get(name, {})


@functools.cache
def bare_subclass(name):
    # PyG names the code that it generates after the class, so each needs a name of its own.
    return type(f"My{name}", (CLASSES[name],), {"__module__": __name__})


def pair(name, subclass=False, dtype=torch.float64, **options):
    """`(ours, stock)` on the same weights, where ours has been accelerated."""
    cls = bare_subclass(name) if subclass else CLASSES[name]
    ours, stock = share_weights(*(cls(**_options(name), **options) for _ in range(2)), dtype)
    return rf.accelerate(ours), stock


def arguments(name, graph, nodes, edges, seed=0, weighted=False, dtype=torch.float64):
    """By name. `edges` counts those of `graph`."""

    def normal(*shape, salt):
        return randn(*shape, dtype=dtype, seed=100 * seed + salt)

    x = normal(nodes, *([2] if name == "DNAConv" else []), WIDTH, salt=0)
    values = {"x": x, "y": x, "x_0": normal(nodes, WIDTH, salt=1), "x_dict": {"a": x}}
    values |= {"pos": normal(nodes, 3, salt=2), "normal": normal(nodes, 3, salt=3)}
    values |= {"node_type": torch.arange(nodes) % 2, "edge_type": torch.arange(edges) % RELATIONS}
    values |= dict.fromkeys(GRAPH_PARAMETERS, graph) | {"edge_index_dict": {RELATION: graph}}
    if name == "SuperGATConv":
        del values["neg_edge_index"]
    if name in ("GINEConv", "GMMConv", "NNConv", "CGConv", "PDNConv", "HEATConv"):
        values["edge_attr"] = normal(edges, WIDTH, salt=4)
    if weighted:
        values["edge_weight"] = normal(edges, salt=5).exp()
    parameters = inspect.signature(CLASSES[name].forward).parameters
    return {key: values[key] for key in parameters if key in values}


def results(layer, given, rows=None):
    """The output, or its first `rows`, and the gradients of the arguments and the parameters."""

    def leaf(value):
        if isinstance(value, dict):
            return {key: leaf(item) for key, item in value.items()}
        is_dense = type(value) is torch.Tensor and value.layout == torch.strided
        if is_dense and value.is_floating_point():
            inputs.append(value := value.clone().requires_grad_())
        return value

    inputs = list(layer.parameters())
    torch.manual_seed(0)
    out = layer(**leaf(given))
    out = (out["a"] if isinstance(out, dict) else out)[:rows]
    if not out.requires_grad:
        return [out]
    cotangent = randn(*out.shape, dtype=out.dtype, seed=99)
    return [out, *torch.autograd.grad(out, inputs, cotangent, materialize_grads=True)]
