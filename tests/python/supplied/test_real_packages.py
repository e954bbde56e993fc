"""Against the real pyg-lib, torch_scatter and torch_cluster, where they are installed."""

import pytest
import torch
from torch_geometric.data import Data, HeteroData
from torch_geometric.loader import NeighborLoader

import rowfold as rf
from helpers import randn, with_gradients
from rowfold import scatter as ours
from rowfold._patch.counts import calls


def edges(sources, targets, count):
    return torch.stack([torch.randint(n, (count,)) for n in (sources, targets)])


def graph(kind):
    if kind == "plain":
        return Data(edge_index=edges(60, 60, 150), num_nodes=60, time=torch.randperm(60))
    data = HeteroData(a={"num_nodes": 60}, b={"num_nodes": 30})
    for store in data.node_stores:
        store.time = torch.randperm(store.num_nodes)
    for source, target in ("ab", "ba", "aa"):
        sizes = data[source].num_nodes, data[target].num_nodes
        data[source, "to", target].edge_index = edges(*sizes, 90)
    return data


@pytest.mark.parametrize("kind", ["plain", "typed"])
@pytest.mark.parametrize(
    "options",
    [
        {"num_neighbors": [-1, -1]},
        {"num_neighbors": [-1, -1], "disjoint": True},
        {"num_neighbors": [-1, -1], "time_attr": "time"},
        {"num_neighbors": [2, 1], "time_attr": "time", "temporal_strategy": "last"},
        {"num_neighbors": [-1], "subgraph_type": "bidirectional"},
    ],
    ids=str,
)
def test_batches_with_no_chance_in_them_are_pyg_libs(kind, options):
    pytest.importorskip("pyg_lib")
    torch.manual_seed(0)
    seeds = torch.arange(5, 14) if kind == "plain" else ("a", torch.arange(5, 14))
    loader = NeighborLoader(graph(kind), input_nodes=seeds, batch_size=9, **options)
    (theirs,), before = loader, calls.total()
    rf.patch()
    try:
        (batch,) = loader
    finally:
        rf.unpatch()
    assert calls.total() > before
    torch.testing.assert_close(
        *([dict(store.items()) for store in each.stores] for each in (batch, theirs))
    )


@pytest.mark.parametrize("name", sorted(set(ours.__all__) - {"broadcast"}))
@pytest.mark.parametrize("has_out", [False, True])
def test_scatter_is_torch_scatters(name, has_out):
    theirs = getattr(pytest.importorskip("torch_scatter"), name)
    index = torch.tensor([0, 0, 0, 1, 1, 3, 3])
    where = torch.tensor([0, 3, 5, 5, 7]) if name.endswith("csr") else index
    src = randn(4 if name.startswith("gather") else 7, 5)
    options = {"dim": 0} if name.startswith("scatter") else {}
    if name in ("scatter_logsumexp", "scatter_std"):  # They differ on an empty group.
        where = index.clamp(max=2)

    def results(function):
        def first(x):
            found = function(x, where, **options)
            return found[0] if isinstance(found, tuple) else found

        if not has_out or "softmax" in name:
            return function(src, where, **options), with_gradients(first, src)
        # Where `out` wins, torch_scatter's segment_max_coo gives any place.
        options["out"] = torch.full_like(first(src), 0.5)
        found = first(src) if name.endswith("coo") else function(src, where, **options)
        del options["out"]
        return found

    torch.testing.assert_close(results(getattr(ours, name)), results(theirs))


def test_searches_are_torch_clusters():
    cluster = pytest.importorskip("torch_cluster")
    x, y, batch = randn(200, 3), randn(200, 3, seed=1), torch.arange(200) // 80
    for call in (
        lambda side: side.knn(x, y, 5, batch, batch).T,
        lambda side: side.knn_graph(x, 5, batch).T,
        lambda side: side.radius(x, y, 0.7, batch, batch).T,
        lambda side: side.radius_graph(x, 0.7, batch).T,
        lambda side: side.fps(x, batch, 0.25, False),
    ):
        assert sorted(call(rf).tolist()) == sorted(call(cluster).tolist())
