"""Whole attention layers on a bare `edge_index`, against PyG's on the same weights."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
import torch_geometric.nn
from torch import Tensor
from torch_geometric.utils import add_remaining_self_loops

import rowfold.nn
from rowfold.cli.bench import inputs, turbo
from rowfold.cli.bench.case import OURS, Case, Contender
from rowfold.cli.bench.check import Results, compare_network, comparing, require_fast_path
from rowfold.cli.bench.device import Device
from rowfold.cli.bench.families import LAYER_HEADS, LAYER_WIDTH
from rowfold.cli.bench.peers import DGL, PYG
from rowfold.cli.bench.settings import Settings
from rowfold.cli.bench.spot_check import sample_rows
from rowfold.cli.bench.workers import peers as workers
from rowfold.cli.bench.workers.client import Worker
from rowfold.io import GraphData

# Arrays of edges x width and of nodes x width. PyG 2.8 peaks at up to 6.5 and 10, self-loops
# included; rowfold's results and its pool are alive too.
_PYG_EDGE_ARRAYS = 7
_PYG_NODE_ARRAYS = 24
# DGL's GATv2 holds such arrays too. Its other layers hold only scores.
_DGL_EDGE_ARRAYS = {"GATv2Conv": 5, "GATConv": 0.5, "TransformerConv": 0.5}


@dataclass(frozen=True)
class _Step:
    """A layer with its inputs. Calling it runs forward and backward."""

    layer: torch.nn.Module
    x: Tensor
    edge_index: Tensor
    grad: Tensor

    def __call__(self) -> tuple[Tensor, ...]:
        out = self.layer(self.x, self.edge_index)
        return out, *torch.autograd.grad(out, [self.x, *self.layer.parameters()], self.grad)

    @property
    def names(self) -> list[str]:
        leaves = ["x", *dict(self.layer.named_parameters())]
        return ["output", *(f"the gradient of {leaf}" for leaf in leaves)]

    def read(self, tensors: Sequence[Tensor]) -> Results:
        require_fast_path(self.layer)
        return dict(zip(self.names, tensors, strict=True))


def _cases(layer: str, data: GraphData, settings: Settings) -> Iterator[Case]:
    device, dtype = settings.device, getattr(torch, settings.dtype)
    dgl = workers.worker(DGL, settings)
    edge_arrays: dict[str, float] = {} if PYG in settings.without else {PYG: _PYG_EDGE_ARRAYS}
    if dgl:
        edge_arrays[DGL] = _DGL_EDGE_ARRAYS[layer]
    row_bytes, node_rows = LAYER_WIDTH * dtype.itemsize, _PYG_NODE_ARRAYS * data.num_nodes
    needs = {peer: (n * data.num_edges + node_rows) * row_bytes for peer, n in edge_arrays.items()}
    skipped = {peer: why for peer, need in needs.items() if (why := device.shortage(need))}
    sides = [OURS, PYG] if PYG in edge_arrays and PYG not in skipped else [OURS]
    if layer in turbo.LAYERS and turbo.runs_on(device):
        sides.append(turbo.NAME)
    steps = _steps(layer, dtype, data, device, sides)
    ours, *peers = (Contender(side, step, step.read) for side, step in steps.items())
    if dgl and DGL not in skipped:
        peers.append(_dgl_peer(dgl, layer, steps[OURS], data))
    yield Case(
        ours,
        peers,
        # In a half type PyG also sums in it, which a long row does not survive.
        compare=compare_network if dtype == torch.float32 else None,
        check_sample=partial(_check_sample, layer, steps[OURS]),
        skipped_peers=skipped,
        always_timed=(PYG, DGL) if dgl else (),
        peer_bytes=max((need for peer, need in needs.items() if peer not in skipped), default=0),
        cold_starts={side: partial(_cold_start, layer, dtype, side) for side in sides},
    )


gat_cases = partial(_cases, "GATConv")
gatv2_cases = partial(_cases, "GATv2Conv")
transformer_cases = partial(_cases, "TransformerConv")


def _make_layer(layer: str, side: str) -> torch.nn.Module:
    """Either library's layer, always with the same weights."""
    shape = (LAYER_WIDTH, LAYER_WIDTH // LAYER_HEADS, LAYER_HEADS)
    torch.manual_seed(0)
    module: torch.nn.Module = getattr(torch_geometric.nn, layer)(*shape)
    if side == OURS:
        weights, module = module.state_dict(), getattr(rowfold.nn, layer)(*shape)
        module.load_state_dict(weights)
    return module


def _steps(
    layer: str, dtype: torch.dtype, data: GraphData, device: Device, sides: Sequence[str]
) -> dict[str, _Step]:
    x = inputs.normal(data.num_nodes, LAYER_WIDTH, device, seed=0).to(dtype).requires_grad_()
    grad = inputs.normal(data.num_nodes, LAYER_WIDTH, device, seed=1).to(dtype)
    given = inputs.edges_as_given(data, device)
    steps = {}
    for side in sides:
        module = _make_layer(layer, side).to(device.name, dtype)
        if side == turbo.NAME:
            turbo.take_over(module, given, x)
        edges = inputs.edges_by_target(given, data.num_nodes) if side == PYG else given
        steps[side] = _Step(module, x, edges, grad)
    return steps


def _dgl_peer(dgl: Worker, layer: str, ours: _Step, data: GraphData) -> Contender:
    edges = ours.edge_index
    if getattr(ours.layer, "add_self_loops", False):  # DGL leaves that to the caller.
        edges = add_remaining_self_loops(edges, num_nodes=data.num_nodes)[0]
    matrix = inputs.adjacency(GraphData(edges.numpy(), data.num_nodes))
    graph = workers.dgl_graph(dgl, matrix, "int32" if edges.shape[1] < 2**31 else "int64")
    features = dgl.make("features", ours.x.detach().numpy(), ours.grad.numpy())
    weights = {name: value.detach().numpy() for name, value in ours.layer.named_parameters()}
    arguments = graph, features, layer, LAYER_HEADS, weights, ours.names
    return dgl.contender(DGL, None, "attention", *arguments)


def _cold_start(
    layer: str, dtype: torch.dtype, side: str, data: GraphData, device: Device
) -> _Step:
    return _steps(layer, dtype, data, device, [side])[side]


def _check_sample(layer: str, ours: _Step) -> str:
    """Check rowfold on the whole graph against PyG, in float32, on a few targets' in-edges.

    With no gradient arriving at other targets, every gradient is that of the part.
    """
    rows = sample_rows(ours.edge_index[1], len(ours.x))
    grad = torch.zeros_like(ours.grad)
    grad[rows] = ours.grad[rows]
    got = dict(ours.read(replace(ours, grad=grad)()))
    got["output"] = got["output"][rows]

    edges = ours.edge_index[:, torch.isin(ours.edge_index[1], rows)]
    nodes = torch.cat([rows, edges[0]]).unique()
    x = ours.x.detach()[nodes].float().requires_grad_()
    stock = _in_float32(_make_layer(layer, PYG).to(x.device), ours.x.dtype)
    part = _Step(stock, x, torch.searchsorted(nodes, edges.contiguous()), grad[nodes].float())
    out, grad_x, *others = part()
    grad_x = grad_x.new_zeros(grad.shape).index_copy_(0, nodes, grad_x)
    name = f"{PYG} on {len(rows)} sampled rows"
    with comparing(OURS, name):
        compare_network(got, part.read([out[torch.searchsorted(nodes, rows)], grad_x, *others]))
    return name


def _in_float32(stock: Any, dtype: torch.dtype) -> torch.nn.Module:
    """PyG's layer, summing in float32 the projections and scores that `dtype` can store.

    Unrounded, a logit near 0 could fall on the ReLU's other side, and change a whole gradient.
    """

    def stored(tensor: Tensor) -> Tensor:
        return tensor + (tensor.to(dtype) - tensor).detach()

    def from_stored_scores(alpha_j: Tensor, alpha_i: Tensor, **rest: Any) -> Any:
        return type(stock).edge_update(stock, stored(alpha_j), stored(alpha_i), **rest)

    for module in stock.children():
        if isinstance(module, torch_geometric.nn.Linear):
            module.register_forward_hook(lambda _, __, out: stored(out))
    if isinstance(stock, torch_geometric.nn.GATConv):
        stock.edge_update = from_stored_scores
    layer: torch.nn.Module = stock.to(dtype).float()
    return layer
