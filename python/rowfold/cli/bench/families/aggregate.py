"""The kernels, through `rowfold.aggregate` on tensors with a fresh output."""

import operator
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import SimpleConv

import rowfold
from rowfold.cli.bench import cusparse, inputs, turbo
from rowfold.cli.bench.case import OURS, Call, Case, Contender
from rowfold.cli.bench.check import Results, compare_rows, comparing
from rowfold.cli.bench.device import Device
from rowfold.cli.bench.gather import gather_of
from rowfold.cli.bench.peers import DGL, MKL, PYG, SCIPY, TORCH_CSR, TORCH_MATMUL
from rowfold.cli.bench.settings import Settings
from rowfold.cli.bench.workers import peers as workers
from rowfold.cli.bench.workers.client import Worker
from rowfold.cli.bench.workers.wire import Reference
from rowfold.io import GraphData

Forward = Callable[[Tensor], Tensor]

# Arrays of edges x width and of nodes x width. PyG 2.8 peaks at 1.1 and 1 for sum, and at 6.5 and
# 7 for max; the other contenders' results and rowfold's pool are alive too.
_PYG_ARRAYS = {"sum": (1.5, 8), "min": (7, 14), "max": (7, 14)}
_RESULTS = ("output", "the gradient of x")


def _cases(reduce: str, backward: bool, data: GraphData, settings: Settings) -> Iterator[Case]:
    operands = _Operands(data, settings, reduce)
    for width in settings.widths:
        yield _case(operands, width, backward)


sum_cases = partial(_cases, "sum", False)
sum_backward_cases = partial(_cases, "sum", True)
min_cases = partial(_cases, "min", True)
max_cases = partial(_cases, "max", True)


class _Operands:
    """One graph as each library likes it best, built once for all widths."""

    def __init__(self, data: GraphData, settings: Settings, reduce: str) -> None:
        device = settings.device
        self.data, self.settings, self.device, self.reduce = data, settings, device, reduce
        self.graph = rowfold.Graph(inputs.edges_as_given(data, device), data.num_nodes)
        self.matrix = inputs.adjacency(data)
        if reduce != "sum":
            self.matrix.data[:] = 1  # A repeated edge must not scale its message.
        self.scipy = inputs.index_forms(self.matrix)
        self.csr = {form: inputs.torch_csr(a, device) for form, a in self.scipy.items()}
        self.in_workers: dict[str, Reference] = {}

    @cached_property
    def scipy_transposed(self) -> dict[str, Any]:
        return inputs.index_forms(self.matrix.T.tocsr())

    @cached_property
    def csr_transposed(self) -> dict[str, Tensor]:
        return {form: inputs.torch_csr(a, self.device) for form, a in self.scipy_transposed.items()}

    @cached_property
    def edge_list(self) -> Tensor:
        return inputs.edges_by_target(self.graph.edge_index, self.data.num_nodes)


def _case(operands: _Operands, width: int, backward: bool) -> Case:
    data, device, reduce = operands.data, operands.device, operands.reduce
    x, grad = _features(data, device, reduce, width, backward)
    ours = _contender(OURS, lambda x: rowfold.aggregate(operands.graph, x, reduce), x, grad)
    peers, skipped = list(_peers(operands, x, grad)), {}
    if reduce == "sum" and not device.is_cpu:
        for algorithm in cusparse.ALGORITHMS:
            try:
                peers.append(_cusparse_peer(operands, x, grad, algorithm))
            except cusparse.UnavailableError as reason:
                skipped["cuSPARSE"] = str(reason)
    elif reduce != "sum" and turbo.runs_on(device):
        theirs = turbo.extremum(operands.graph.edge_index, reduce, x)
        peers.append(_contender(turbo.NAME, theirs, x, grad))
    if dgl := workers.worker(DGL, operands.settings):
        peers += _dgl_peers(dgl, operands, x, grad)
    if reduce == "sum" and (mkl := workers.worker(MKL, operands.settings)):
        if "int32" in operands.scipy:
            peers.append(_mkl_peer(mkl, operands, x, grad))
        else:
            skipped[MKL] = "is only set up for 32-bit indices"
    per_edge, per_node = _PYG_ARRAYS[reduce]
    shortage = device.shortage((per_edge * data.num_edges + per_node * data.num_nodes) * width * 4)
    if PYG not in operands.settings.without:
        if shortage is None:
            conv = partial(SimpleConv(reduce), edge_index=operands.edge_list)
            peers.append(_contender(PYG, conv, x, grad))
        else:
            skipped[PYG] = shortage
    return Case(
        ours,
        peers,
        check_sample=partial(_check_columns, operands, ours, x, grad),
        skipped_peers=skipped,
        width=width,
        gather=gather_of(operands.graph, x),
        plan_bytes=lambda: operands.graph.nbytes,
        cold_starts={OURS: partial(_cold_start, reduce, width, backward)},
    )


def _check_columns(operands: _Operands, ours: Contender, x: Tensor, grad: Tensor | None) -> str:
    """Columns do not meet, so a peer can check the first and the last by themselves."""
    columns = [0, x.shape[1] - 1]
    narrow = x.detach()[:, columns].requires_grad_(x.requires_grad)
    peer = next(_peers(operands, narrow, None if grad is None else grad[:, columns]))
    got = {key: result[:, columns] for key, result in ours.read(ours.call()).items()}
    name = f"{peer.name} on {len(columns)} columns"
    with comparing(OURS, name):
        compare_rows(got, peer.read(peer.call()))
    return name


def _features(
    data: GraphData, device: Device, reduce: str, width: int, backward: bool
) -> tuple[Tensor, Tensor | None]:
    """The input, and the gradient of the output if there is a backward pass."""
    shape = (data.num_nodes, width, device)
    x = inputs.tie_free(*shape) if reduce != "sum" else inputs.normal(*shape, seed=0)
    return x.requires_grad_(backward), inputs.normal(*shape, seed=1) if backward else None


def _peers(operands: _Operands, x: Tensor, grad: Tensor | None) -> Iterator[Contender]:
    return (_sum_peers if operands.reduce == "sum" else _extremum_peers)(operands, x, grad)


def _sum_peers(operands: _Operands, x: Tensor, grad: Tensor | None) -> Iterator[Contender]:
    """Sparse products. Autograd would transpose on every call, so backward is a second product."""

    def forms(name: str, multiply: Callable[[Any, Any], Any]) -> Iterator[Contender]:
        in_scipy = name == SCIPY
        sides = [(operands.scipy if in_scipy else operands.csr, x.detach())]
        if grad is not None:
            sides.append((operands.scipy_transposed if in_scipy else operands.csr_transposed, grad))
        for form in operands.csr:
            pairs = [(a[form], dense.numpy() if in_scipy else dense) for a, dense in sides]
            yield Contender(name, partial(_products, multiply, pairs), _named, form)

    yield from forms(TORCH_MATMUL, operator.matmul)  # MKL where torch has it; cuSPARSE on a GPU.
    if operands.device.is_cpu:
        yield from forms(TORCH_CSR, lambda a, dense: torch.sparse.mm(a, dense, "sum"))
        yield from forms(SCIPY, operator.matmul)


def _products(multiply: Callable[[Any, Any], Any], pairs: list[tuple[Any, Any]]) -> list[Any]:
    return [multiply(a, dense) for a, dense in pairs]


def _mkl_peer(mkl: Worker, operands: _Operands, x: Tensor, grad: Tensor | None) -> Contender:
    sides = [("matrix", operands.scipy["int32"], x.detach())]
    if grad is not None:
        sides.append(("transpose", operands.scipy_transposed["int32"], grad))
    for key, a, _ in sides:
        if key not in operands.in_workers:
            operands.in_workers[key] = mkl.make("keep", a.indptr, a.indices, a.data)
    pairs = [(operands.in_workers[key], dense.numpy()) for key, _, dense in sides]
    return mkl.contender(MKL, None, "products", pairs, _RESULTS)


def _dgl_peers(
    dgl: Worker, operands: _Operands, x: Tensor, grad: Tensor | None
) -> Iterator[Contender]:
    features = dgl.make("features", x.detach().numpy(), None if grad is None else grad.numpy())
    for indices in operands.scipy:
        if indices not in operands.in_workers:
            operands.in_workers[indices] = workers.dgl_graph(dgl, operands.matrix, indices)
        arguments = operands.in_workers[indices], features, operands.reduce, _RESULTS
        yield dgl.contender(DGL, indices, "aggregate", *arguments)


def _cusparse_peer(operands: _Operands, x: Tensor, grad: Tensor | None, form: str) -> Contender:
    if "int32" not in operands.csr:
        raise cusparse.UnavailableError("is only set up for 32-bit indices")
    products = [cusparse.Product(operands.csr["int32"], x.detach(), form)]
    if grad is not None:
        products.append(cusparse.Product(operands.csr_transposed["int32"], grad, form))
    return Contender("cuSPARSE", lambda: [product() for product in products], _named, form)


def _extremum_peers(operands: _Operands, x: Tensor, grad: Tensor | None) -> Iterator[Contender]:
    reduce = operands.reduce
    if operands.device.is_cpu:  # Torch's sparse product has reductions nowhere else.
        for form, a in operands.csr.items():
            yield _contender(TORCH_CSR, partial(_sparse_extremum, reduce, a), x, grad, form)
    else:  # A GPU refuses an allocation that is too large, and the runner reports that.
        segments = partial(_segment_extremum, reduce, operands.csr["int64"])
        yield _contender("torch segment", segments, x, grad)


def _sparse_extremum(reduce: str, a: Tensor, x: Tensor) -> Tensor:
    out: Tensor = torch.sparse.mm(a, x, f"a{reduce}")
    return out


def _segment_extremum(reduce: str, a: Tensor, x: Tensor) -> Tensor:
    rows = x.index_select(0, a.col_indices())
    out = torch.segment_reduce(rows, reduce, offsets=a.crow_indices(), unsafe=True)
    return out.nan_to_num(posinf=0, neginf=0)  # Empty rows.


def _contender(
    name: str, forward: Forward, x: Tensor, grad: Tensor | None, form: str | None = None
) -> Contender:
    return Contender(name, partial(_step, forward, x, grad), _named, form)


def _step(forward: Forward, x: Tensor, grad: Tensor | None) -> list[Tensor]:
    out = forward(x)
    return [out] if grad is None else [out, *torch.autograd.grad(out, x, grad)]


def _cold_start(reduce: str, width: int, backward: bool, data: GraphData, device: Device) -> Call:
    edge_index = inputs.edges_as_given(data, device)

    def forward(x: Tensor) -> Tensor:
        out: Tensor = rowfold.aggregate(rowfold.Graph(edge_index, data.num_nodes), x, reduce)
        return out

    return partial(_step, forward, *_features(data, device, reduce, width, backward))


def _named(arrays: list[Any]) -> Results:
    return dict(zip(_RESULTS, map(torch.as_tensor, arrays), strict=False))
