"""DGL's kernels and attention layers, on a graph whose sparse formats are all built."""

import importlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from rowfold.cli.bench.workers.serve import Step

dgl: Any = importlib.import_module("dgl")

Array = NDArray[Any]
# A layer on a graph, and its parameters under PyG's names.
Layer = tuple[Callable[[Tensor], Tensor], dict[str, Tensor]]


def start() -> str:
    dgl.utils.set_num_threads(torch.get_num_threads())
    kernels = "with" if dgl.is_libxsmm_enabled() else "without"  # It goes by the processor.
    return f"{dgl.__version__} {kernels} LIBXSMM on torch {torch.__version__}"


def graph(edge_index: Array, num_nodes: int) -> Any:
    made = dgl.graph(tuple(torch.from_numpy(edge_index)), num_nodes=num_nodes)
    made.create_formats_()
    return made


def features(x: Array, grad: Array | None) -> tuple[Tensor, Tensor | None]:
    if grad is None:
        return torch.from_numpy(x), None
    return torch.from_numpy(x).requires_grad_(), torch.from_numpy(grad)


def aggregate(g: Any, inputs: Any, reduce: str, names: Sequence[str]) -> Step:
    """The bare kernel, which leaves an empty row infinite: that is put right off the clock."""
    (x, grad), kernel = inputs, getattr(dgl.ops, f"copy_u_{reduce}")
    empty = torch.nonzero(g.in_degrees() == 0).flatten()
    if grad is not None:
        grad.index_fill_(0, empty, 0)

    def call() -> list[Tensor]:
        out = kernel(g, x)
        return [out] if grad is None else [out, *torch.autograd.grad(out, x, grad)]

    def read(tensors: list[Tensor]) -> Mapping[str, Array]:
        tensors[0].detach().index_fill_(0, empty, 0)
        return _arrays(names, tensors)

    return Step(call, read)


def attention(
    g: Any, inputs: Any, layer: str, heads: int, weights: Mapping[str, Array], names: Sequence[str]
) -> Step:
    """The equal of one of PyG's layers, forward and backward. `weights` are its parameters."""
    x, grad = inputs
    forward, parameters = _LAYERS[layer](g, x.shape[1], heads, weights)
    with torch.no_grad():
        for name, value in weights.items():
            parameters[name].copy_(torch.from_numpy(value))
    leaves = [x, *(parameters[name] for name in weights)]

    def call() -> list[Tensor]:
        out = forward(x)
        return [out, *torch.autograd.grad(out, leaves, grad)]

    return Step(call, lambda tensors: _arrays(names, tensors))


def _gat(g: Any, width: int, heads: int, _: Mapping[str, Array]) -> Layer:
    conv = dgl.nn.GATConv(width, width // heads, heads, allow_zero_in_degree=True)
    parameters = {"att_src": conv.attn_l, "att_dst": conv.attn_r, "lin.weight": conv.fc.weight}
    return lambda x: conv(g, x).flatten(1), parameters | {"bias": conv.bias}


def _gatv2(g: Any, width: int, heads: int, _: Mapping[str, Array]) -> Layer:
    conv = dgl.nn.GATv2Conv(width, width // heads, heads, allow_zero_in_degree=True)
    bias = torch.empty(width, requires_grad=True)  # DGL's layer has none on its output.
    parameters = {"att": conv.attn, "bias": bias}
    for name, linear in (("lin_l", conv.fc_src), ("lin_r", conv.fc_dst)):
        parameters |= dict(linear.named_parameters(name))
    return lambda x: conv(g, x).flatten(1) + bias, parameters


def _transformer(g: Any, width: int, heads: int, weights: Mapping[str, Array]) -> Layer:
    """DGL has no such layer. These are the three kernels of its `DotGatConv`."""
    parameters = {name: torch.empty(w.shape, requires_grad=True) for name, w in weights.items()}

    def project(name: str, x: Tensor) -> Tensor:
        return functional.linear(x, parameters[f"{name}.weight"], parameters[f"{name}.bias"])

    def forward(x: Tensor) -> Tensor:
        query, key, value = (
            project(f"lin_{name}", x).view(len(x), heads, -1) for name in ("query", "key", "value")
        )
        scores = dgl.ops.u_dot_v(g, key, query) * (width // heads) ** -0.5
        out: Tensor = dgl.ops.u_mul_e_sum(g, value, dgl.ops.edge_softmax(g, scores))
        return out.flatten(1) + project("lin_skip", x)

    return forward, parameters


_LAYERS = {"GATConv": _gat, "GATv2Conv": _gatv2, "TransformerConv": _transformer}


def _arrays(names: Sequence[str], tensors: Sequence[Tensor]) -> Mapping[str, Array]:
    return {name: tensor.detach().numpy() for name, tensor in zip(names, tensors, strict=False)}
