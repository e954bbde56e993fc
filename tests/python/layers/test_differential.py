"""Every `MessagePassing` class of PyG's, and a bare subclass of each, accelerated and stock.

Whatever stock PyG computes for a graph, in any form, the accelerated layer has to compute too.
"""

import os

import pytest
import torch
import torch_geometric.typing
from torch_geometric import EdgeIndex

import rowfold as rf
from helpers import assert_close, randn
from pyg_zoo import CLASSES, NAMES, arguments, pair, results

NODES, TARGETS = 11, 7
SEEDS = range(int(os.environ.get("ROWFOLD_SEEDS", "1")))
pytestmark = [
    pytest.mark.filterwarnings("ignore:.*[sS]parse"),
    pytest.mark.filterwarnings("ignore:rowfold.accelerate found nothing"),
]


def random_edges(name, seed):
    """Unsorted, with loops and repeats. Only the first `TARGETS` nodes have edges coming in."""
    generator = torch.Generator().manual_seed(seed)
    if name == "MeshCNNConv":  # It needs four edges into every node, in order.
        targets = torch.arange(NODES).repeat_interleave(4)
    else:
        targets = torch.randint(TARGETS, (30,), generator=generator)
    return torch.stack([torch.randint(NODES, targets.shape, generator=generator), targets])


def forms(edges, seed, dtype):
    """For each form of the graph: what ours is given, what stock is given, and its edge count."""
    count, square = edges.shape[1], (NODES, NODES)
    values = randn(count, dtype=dtype, seed=seed).exp()
    repeated = torch.sparse_coo_tensor(edges.flip(0), values, square)
    coo = repeated.coalesce()
    for form, graph in {
        "int64": edges,
        "int32": edges.int(),
        "strided": edges.T.contiguous().T,
        "Graph": rf.Graph(edges, NODES),
        "Graph of NumPy's int32": rf.Graph(edges.int().numpy(), NODES),
        "reversed Graph": rf.Graph(edges.flip(0), NODES).reversed(),
    }.items():
        yield form, graph, edges, count
    if edges[1].max() < TARGETS:
        yield "block", rf.Graph(edges, (NODES, TARGETS)), edges, count
    yield "int16", edges.short(), edges.short(), count
    for order in (None, "row", "col"):
        both = [EdgeIndex(edges, sparse_size=square) for _ in range(2)]
        yield f"EdgeIndex by {order}", *(e.sort_by(order)[0] if order else e for e in both), count
    for form, matrix in {
        "COO": coo,
        "COO with repeats": repeated,
        "CSR": coo.to_sparse_csr(),
        "CSC": coo.to_sparse_csc(),
    }.items():
        # Copies, since PyG marks a matrix that it is given as coalesced.
        yield form, matrix.clone(), matrix.clone(), coo._nnz()
        yield f"rf.sparse of {form}", rf.sparse(matrix.clone()), matrix.clone(), coo._nnz()
    if torch_geometric.typing.WITH_TORCH_SPARSE:
        for form, value in (("SparseTensor", values), ("SparseTensor of ones", None)):
            matrix = torch_geometric.typing.SparseTensor(edges[1], None, edges[0], value, square)
            yield form, matrix, matrix, count


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("subclass", [False, True], ids=["PyG's", "subclass"])
@pytest.mark.parametrize("name", NAMES)
def test_every_layer_on_every_form_of_graph(name, subclass, seed):
    dtype, compared = torch.float64, set()
    ours, stock = pair(name, subclass, dtype)
    for weighted in (False, True):
        for form, mine, theirs, count in forms(random_edges(name, seed), seed, dtype):
            given = [
                arguments(name, g, NODES, count, seed, weighted, dtype) for g in (mine, theirs)
            ]
            if weighted and "edge_weight" not in given[0]:
                break
            # A dictionary's graph goes between two sets of rows, so it is never a block.
            rows = TARGETS if form == "block" and "x_dict" not in given[0] else None
            try:
                expected = results(stock, given[1], rows)
            except Exception:
                continue  # PyG has no answer.
            assert_close(results(ours, given[0]), expected, ulps=2**14, terms=1, note=form)
            compared.add(form)
    assert compared >= {"int64", "int32", "Graph", "reversed Graph"}


def test_the_layers_are_found():
    assert len(NAMES) >= 50
    assert {"GCNConv", "MixHopConv", "HGTConv", "LabelPropagation"} <= set(CLASSES)


@pytest.mark.parametrize("name", [name for name in rf.nn.__all__ if name in CLASSES])
def test_a_bare_subclass_of_a_layer_that_we_have_runs_ours(name, planned):
    edges = random_edges(name, 0)
    ours, _ = pair(name, subclass=True)
    results(ours, arguments(name, rf.Graph(edges, NODES), NODES, edges.shape[1]))
    assert rf.report(ours)[0].path == "fast"
    assert planned == []
