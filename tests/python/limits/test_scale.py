"""Past 2^31 elements, 100 million edges, and 2^31 edges.

A large array is a small one whose rows lie far apart, so the small one gives the expected result.
Pages that are never touched cost nothing; only the slow tests fill any, up to 18 GB of them.
"""

import math
import mmap
import sys
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import rowfold as rf
from helpers import assert_close, assert_equal, integers, randn, slow, using_backend
from rowfold import _core
from rowfold._native.torch_arrays import TORCH
from rowfold.cli.checks import inputs
from rowfold.cli.checks.embedding import EMBEDDING_OPERATIONS
from rowfold.cli.checks.operations import CATALOGUE, OPERATIONS
from rowfold.embedding import (
    ComputeDevice,
    Embedding,
    EmbeddingBag,
    EmbeddingLocation,
    OptimType,
    SplitTableBatchedEmbeddingBagsCodegen,
    _fused,
    _views,
)

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's lazy pages")

MAP_NORESERVE = 0x4000
GRAPH_OPERATIONS = [op for op in OPERATIONS if op not in EMBEDDING_OPERATIONS]


def untouched(shape, dtype):
    """Zeros that take no memory until they are written, and may exceed the machine's."""
    pages = mmap.mmap(-1, math.prod(shape) * dtype.itemsize, mmap.MAP_PRIVATE | MAP_NORESERVE)
    return torch.frombuffer(pages, dtype=dtype).view(shape)


def strided(tensor):
    """The same values, with rows so far apart that the later ones lie past 2^32 elements."""
    if tensor.dim() < 2 or len(tensor) < inputs.NODES:
        return tensor
    stride = 5 * 2**30 // len(tensor)
    rows = untouched((len(tensor), stride), tensor.dtype)[:, : tensor[0].numel()]
    far = rows.view(tensor.shape).copy_(tensor)
    assert TORCH.has_dense_rows(far), "the kernels would get a copy"
    return far


def forward_and_backward(function, arguments, lay_out):
    leaves = {name: lay_out(tensor).detach().requires_grad_() for name, tensor in arguments.items()}
    with inputs.FixedDropout():
        result = function(**leaves)
    if isinstance(result, dict):
        return list(result.values())
    outputs = result if isinstance(result, tuple) else (result,)
    if not outputs[0].requires_grad:
        return outputs
    seeds = [lay_out(inputs.values(out.shape, out.dtype, "cpu", 9)) for out in outputs]
    return [*outputs, *torch.autograd.grad(outputs, list(leaves.values()), seeds)]


@pytest.mark.parametrize("operation", GRAPH_OPERATIONS, ids=lambda operation: operation.name)
def test_rows_that_lie_past_2_to_the_32(operation):
    edges = inputs.edge_index(repeats=True)
    shapes = operation.shapes(inputs.NODES, inputs.NODES, edges.shape[1])
    arguments = {
        name: inputs.values(shape, torch.float32, "cpu", seed)
        for seed, (name, shape) in enumerate(shapes.items())
    }
    run = partial(forward_and_backward, partial(operation, rf.Graph(edges, inputs.NODES)))
    far = {name: strided(tensor) for name, tensor in arguments.items()}
    expected = run(arguments, torch.clone)
    for backend in ("reference", rf.get_backend()):
        with using_backend(backend):
            assert_close(run(far, lambda t: strided(t) if t.is_contiguous() else t), expected, 1024)


def test_the_last_of_the_most_nodes(backend):
    nodes = 2**31 - 1
    graph = rf.Graph(torch.tensor([[nodes - 1, 2**30, nodes - 1], [0, 0, 1]]), (nodes, 2))
    x = untouched((nodes, 1, 4), torch.float32)
    x[nodes - 1], x[2**30] = 3, 5
    assert rf.aggregate(graph, x)[:, 0, -1].tolist() == [8, 3]
    assert rf.aggregate(graph, x, "max")[:, 0, -1].tolist() == [5, 3]
    assert rf.dot_attention(graph, torch.zeros(2, 1, 4), x, x)[:, 0, -1].tolist() == [4, 3]


@pytest.fixture
def lazy_tables(monkeypatch):
    """Tables and their state start as untouched pages, which are zeros already."""

    def allocate(shape, dtype, device):
        return SimpleNamespace(zero_=lambda: untouched(shape, dtype))

    monkeypatch.setattr(_fused, "allocate", allocate)
    monkeypatch.setattr(_views, "allocate", allocate)


def far_rows(rows, count=6):
    """From the first to the last."""
    return torch.arange(count) * (rows - 1) // (count - 1)


def lookups():
    """Enough of six ids for some rows to be hot or heavy, and their bags' offsets."""
    return torch.cat([torch.arange(6), torch.full((2100,), 5)]), torch.tensor([0, 2, 2, 9])


@pytest.mark.parametrize("shape", [(2**26 + 9, 65), (2**31 - 1, 3)], ids=str)
@pytest.mark.parametrize("optimizer", _core.Optimizer.__members__)
def test_a_table_past_2_to_the_32(backend, lazy_tables, shape, optimizer):
    def train(rows):
        places, (ids, offsets) = far_rows(rows), lookups()
        weight = untouched((rows, shape[1]), torch.float32)
        weight[places] = integers(6, shape[1])
        bag = EmbeddingBag.from_pretrained(weight, False, mode="sum", optimizer=optimizer)
        plain = Embedding.from_pretrained(weight, False, optimizer=optimizer)
        scales = integers(len(ids)).requires_grad_()
        results = []
        for module, more in ((bag, (offsets, scales)), (plain, ())):
            out = module(places[ids], *more)
            out.backward(integers(*out.shape))
            results += [out, *(state.view(rows, -1)[places] for state in module._states())]
        return [*results, scales.grad, weight[places]]

    assert_close(train(shape[0]), train(6))


def test_a_table_that_begins_past_2_to_the_32(backend, lazy_tables):
    def train(rows):
        specs = [(n, 16, EmbeddingLocation.HOST, ComputeDevice.CPU) for n in (rows, 6)]
        module = SplitTableBatchedEmbeddingBagsCodegen(specs, optimizer=OptimType.ADAM)
        ids = torch.cat([far_rows(rows), torch.arange(6)])
        for _ in range(2):
            out = module(ids, torch.tensor([0, 2, 6, 7, 12]))
            out.backward(randn(*out.shape))
        first, second = module.split_embedding_weights()
        return [out, first[far_rows(rows)], second, module.split_optimizer_states()[1]]

    assert_equal(train(2**28 + 1), train(6))


HEADS, SIZE = 4, 128


@slow
@pytest.mark.parametrize("large", "ST")
@pytest.mark.parametrize("name", ["sum", "max", "gat", "gatv2", "dot_attention", "edge_dot"])
def test_results_of_over_2_to_the_31_elements(name, large):
    has_heads = name not in ("sum", "max")
    operation = CATALOGUE[name].having(H=HEADS, D=SIZE if has_heads else HEADS * SIZE, V=SIZE)
    edges = torch.randint(6, (2, 40), generator=torch.Generator().manual_seed(0))

    def run(rows):
        sizes = {"S": 6, "T": 6, large: rows}

        def spread(side, shape, seed):
            values = randn(*shape, dtype=torch.float16, seed=seed)
            if side not in sizes:
                return values
            whole = untouched((sizes[side], *shape[1:]), values.dtype)
            return whole.index_copy_(0, far_rows(sizes[side]), values)

        leaves = {
            key: spread(operation.arguments[key][0], shape, seed).requires_grad_()
            for seed, (key, shape) in enumerate(operation.shapes(6, 6, 40).items())
        }
        ids = torch.stack([far_rows(n)[row] for n, row in zip(sizes.values(), edges, strict=True)])
        out = operation(rf.Graph(ids, tuple(sizes.values())), **leaves)
        side = operation.results[0]
        seed = spread(side, (40 if side == "E" else 6, *out.shape[1:]), 0)
        results = [out, *torch.autograd.grad(out, list(leaves.values()), seed)]
        return [result.detach()[far_rows(len(result))] for result in results]

    rf.empty_cache()
    assert_close(run(2**31 // (HEADS * SIZE) + 2**12), run(6))


@slow
def test_int8_rows_and_statistics_of_over_2_to_the_31_elements():
    rows = 2**22 + 2**12
    places, small = far_rows(rows), randn(6, 512, dtype=torch.float16)
    x = untouched((rows, 512), torch.float16).index_copy_(0, places, small)
    edges = torch.tensor([[5, 4, 0, 5], [5, 5, 5, 0]])
    graph, compact = rf.Graph(places[edges], rows), rf.Graph(edges, 6)
    rf.empty_cache()
    weight = randn(512, 512, dtype=torch.float16)
    for call in (
        lambda g, x: rf.aggregate(g, rf.quantize(x)),
        lambda g, x: rf.aggregate(g, x[:, :256], ["max", "std"]),
        lambda g, x: rf.aggregate_relu(g, x, small[:4]),
        lambda g, x: rf.aggregate_linear(g, x, weight[:, :2]),
    ):
        assert_close(call(graph, x)[places], call(compact, small))
        rf.empty_cache()


@slow
def test_edges_times_heads_past_2_to_the_31():
    nodes, heads = 2**12, 512
    edges = torch.arange(2**22 + 2**12) % nodes
    graph, x = rf.Graph(torch.stack([edges, edges]), nodes), integers(nodes, heads, 1)
    rf.empty_cache()
    dots = rf.edge_dot(graph, x, x)
    assert_equal(dots[-nodes:], x[..., 0] ** 2)
    dots[-nodes:] += 1
    assert_equal(rf.aggregate(graph, x, edge_weight=dots), 1025 * x**3 + x)
    del dots
    rf.empty_cache()
    scores = untouched((len(edges), heads), torch.float32)
    scores[-nodes:] = math.log(1024)
    assert_close(rf.edge_softmax(graph, scores)[-nodes:], torch.full((nodes, heads), 0.5))


@slow
def test_100_million_edges():
    nodes = 10**6
    edges = np.random.default_rng(0).integers(nodes, size=(2, 10**8), dtype=np.int32)
    edges[1, ::10] = nodes - 1  # A hub with a tenth of them.
    graph, x = rf.Graph(edges, nodes), integers(nodes, 1, 1, dtype=torch.float64).requires_grad_()
    sums = np.bincount(edges[1], x.detach().numpy().ravel()[edges[0]])
    out = rf.aggregate(graph, x)
    assert np.array_equal(out.detach().ravel(), sums)
    assert np.array_equal(torch.autograd.grad(out.sum(), x)[0].ravel(), np.bincount(edges[0]))

    means = rf.dot_attention(graph, torch.zeros_like(x), x.detach(), x)
    np.testing.assert_allclose(means.detach().ravel(), sums / np.bincount(edges[1]), atol=1e-12)
    assert torch.autograd.grad(means.sum(), x)[0].sum().item() == pytest.approx(nodes)
    assert np.array_equal(graph.edge_index, edges)


@slow
def test_edges_past_2_to_the_31():
    """Node 0 has 2^31 loops, so the other rows' edges and their ids all come later than that.

    There is no backward pass, since the transpose would take another 17 GB.
    """
    nodes, loops = 64, 2**31
    tail = torch.randint(1, nodes, (2, 2**14), generator=torch.Generator().manual_seed(0))
    tail[1, ::2] = nodes - 1  # A heavy row.
    x, weights = integers(nodes, 1, 2, dtype=torch.float64), integers(2**14, dtype=torch.float64)

    def after_zeros(count, values):
        whole = untouched((*values.shape[:-1], count + values.shape[-1]), values.dtype)
        whole[..., count:] = values
        return whole

    def run(count):
        graph, weight = rf.Graph(after_zeros(count, tail.int()), nodes), after_zeros(count, weights)
        sums = rf.aggregate(graph, x)
        assert_equal(sums[0], count * x[0])
        return [
            sums[1:],
            *(rf.aggregate(graph, x, reduce) for reduce in ("mean", "max")),
            *(rf.aggregate(graph, x, reduce, edge_weight=weight) for reduce in ("sum", "min")),
            rf.dot_attention(graph, x, x, x),
            rf.gat(graph, x[..., 0], x[..., 1], x),
        ]

    rf.empty_cache()
    assert_close(run(loops), run(1))
    rf.empty_cache()
