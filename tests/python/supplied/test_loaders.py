"""PyG's loaders and walks on rowfold's samplers."""

from collections import Counter

import numpy as np
import pytest
import torch
from torch_geometric.data import Data, HeteroData
from torch_geometric.loader import LinkNeighborLoader, NeighborLoader
from torch_geometric.nn import Node2Vec
from torch_geometric.utils import dropout_path, negative_sampling

import rowfold as rf
from helpers import raises

pytestmark = pytest.mark.usefixtures("patched")


def random_edges(sources, targets, count, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return torch.stack(
        [torch.randint(n, (count,), generator=generator) for n in (sources, targets)]
    )


def star(leaves, **attributes):
    edges = torch.stack([torch.arange(1, leaves + 1), torch.zeros(leaves, dtype=torch.int64)])
    return Data(edge_index=edges, num_nodes=leaves + 1, **attributes)


def batch_of(data, fanouts, seeds, **options):
    seeds = torch.as_tensor(seeds)
    return next(iter(NeighborLoader(data, fanouts, seeds, batch_size=len(seeds), **options)))


def draws(data, fanout, count=6000, **options):
    """How often node 0 gets each set of neighbours."""
    torch.manual_seed(0)
    batch = batch_of(data, [fanout], [0] * count, **options)
    found = batch.n_id[batch.edge_index[0]].view(count, -1).sort().values
    return Counter(map(tuple, found.tolist()))


def assert_chances(counts, chances):
    assert counts.keys() == chances.keys()
    for key, chance in chances.items():
        assert abs(counts[key] - counts.total() * chance) < 4.5 * (counts.total() * chance) ** 0.5


@pytest.mark.parametrize("disjoint", [False, True])
@pytest.mark.parametrize("fanouts", [[3, 2], [-1, -1], [40, 0, 2], [70]])
def test_each_hop_takes_its_share_of_real_edges(fanouts, disjoint):
    edges = torch.cat([random_edges(300, 300, 2000), random_edges(300, 3, 400)], 1)
    batch = batch_of(Data(edge_index=edges, num_nodes=300), fanouts, range(20), disjoint=disjoint)
    assert torch.equal(batch.n_id[batch.edge_index], edges[:, batch.e_id])
    assert batch.n_id[:20].tolist() == list(range(20))
    owners = batch.batch if disjoint else torch.zeros_like(batch.n_id)
    assert len((owners * 300 + batch.n_id).unique()) == batch.num_nodes
    assert torch.equal(*owners[batch.edge_index])
    assert len((batch.edge_index[1] * 2400 + batch.e_id).unique()) == batch.num_edges
    limits = torch.tensor([*fanouts, 0]).repeat_interleave(torch.tensor(batch.num_sampled_nodes))
    degrees = edges[1].bincount(minlength=300)[batch.n_id]
    expected = degrees.where(limits < 0, degrees.minimum(limits))
    assert torch.equal(batch.edge_index[1], torch.repeat_interleave(expected))
    assert sum(batch.num_sampled_edges) == batch.num_edges


def test_draws_are_unbiased():
    assert_chances(draws(star(3), 2), dict.fromkeys([(1, 2), (1, 3), (2, 3)], 1 / 3))
    assert_chances(draws(star(2), 2, replace=True), {(1, 1): 0.25, (1, 2): 0.5, (2, 2): 0.25})
    each = Counter(node for found in draws(star(150), 100, 300).elements() for node in found)
    assert_chances(each, dict.fromkeys(range(1, 151), 1 / 150))


def test_draws_follow_the_weights():
    data, options = star(4, w=torch.tensor([1.0, 0, 2, 1]).half()), {"weight_attr": "w"}
    assert_chances(draws(data, 1, **options), {(1,): 0.25, (3,): 0.5, (4,): 0.25})
    assert_chances(draws(data, 1, replace=True, **options), {(1,): 0.25, (3,): 0.5, (4,): 0.25})
    assert_chances(draws(data, 2, **options), {(1, 3): 5 / 12, (3, 4): 5 / 12, (1, 4): 1 / 6})


def test_repeated_and_lonely_seeds():
    batch = batch_of(star(1), [1], [0, 0])
    assert (batch.n_id.tolist(), batch.edge_index.tolist()) == ([0, 0, 1], [[2, 2], [0, 1]])
    assert batch_of(star(1), [3], [1], replace=True).num_edges == 0


@pytest.mark.parametrize("times", [[3, 2, 5, 3, 1], [2, 5, 3, 1]], ids=["nodes", "edges"])
def test_nothing_comes_from_the_future(times):
    data = star(4, **{"time" if len(times) == 5 else "edge_time": torch.tensor(times)})
    options = {"time_attr": "time" if len(times) == 5 else "edge_time"}
    if len(times) == 4:
        options["input_time"] = torch.tensor([3])
    assert sorted(batch_of(data, [-1], [0], **options).n_id.tolist()) == [0, 1, 3, 4]
    latest = batch_of(data, [2], [0], temporal_strategy="last", **options)
    assert sorted(latest.n_id.tolist()) == [0, 1, 3]


@pytest.mark.parametrize("temporal", [False, True])
def test_heterogeneous_links(temporal):
    data = HeteroData(user={"num_nodes": 40}, item={"num_nodes": 25}, unused={"num_nodes": 2})
    data["user", "buys", "item"].edge_index = random_edges(40, 25, 200)
    data["item", "sold", "user"].edge_index = random_edges(25, 40, 150, 1)
    data["user", "knows", "user"].edge_index = random_edges(40, 40, 90, 2)
    links, options = data["buys"].edge_index[:, :16], {}
    if temporal:
        for store in data.node_stores:
            store.time = torch.arange(store.num_nodes) % 7
        options = {"time_attr": "time", "edge_label_time": torch.arange(16) % 7}
    links_of = (("user", "buys", "item"), links)
    batch = next(iter(LinkNeighborLoader(data, [3, 2], links_of, batch_size=16, **options)))
    for (source, name, target), store in batch.edge_items():
        ends = [batch[source].n_id[store.edge_index[0]], batch[target].n_id[store.edge_index[1]]]
        assert store.num_edges > 0
        assert torch.equal(torch.stack(ends), data[name].edge_index[:, store.e_id])
        if temporal:
            owners = batch[source].batch[store.edge_index[0]]
            assert torch.equal(owners, batch[target].batch[store.edge_index[1]])
            assert (ends[0] % 7 <= owners % 7).all()
    assert torch.equal(batch["item"].n_id[batch["buys"].edge_label_index[1]], links[1])


def test_draws_follow_the_seed_and_not_the_threads():
    edges = random_edges(30_000, 30_000, 400_000)
    graph, threads = rf.Graph(edges, 30_000), torch.get_num_threads()

    def draw(seed, count):
        torch.manual_seed(seed)
        torch.set_num_threads(count)
        try:
            return rf.sample_neighbors(graph, torch.arange(2000), [8, 6]), negative_sampling(edges)
        finally:
            torch.set_num_threads(threads)

    (sample, negatives), (same, same_negatives) = draw(0, 1), draw(0, 3)
    assert torch.equal(sample.n_id[sample.edge_index], edges[:, sample.e_id])
    assert all(map(torch.equal, (*sample[:3], negatives), (*same[:3], same_negatives)))
    assert not torch.equal(draw(1, 1)[0].e_id[:99], sample.e_id[:99])


def test_numpy_and_bad_seeds():
    graph = rf.Graph(np.array([[1, 2], [0, 1]]), 3)
    sample = rf.sample_neighbors(graph, np.array([0], np.int32), [5, 5])
    assert (sample.n_id.tolist(), sample.num_sampled_edges) == ([0, 1, 2], [1, 1])
    for seed in (-1, 3):
        with raises(IndexError, str(seed)):
            rf.sample_neighbors(graph, np.array([seed]), [1])
    with raises(ValueError, "weight"):
        batch_of(star(2, w=torch.tensor([1, -1.0])), [1], [0], weight_attr="w")


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_workers(context):
    options = {"batch_size": 1, "num_workers": 1, "multiprocessing_context": context}
    loader = NeighborLoader(star(9), [4], torch.tensor([0, 0]), **options)
    assert [batch.num_nodes for batch in loader] == [5, 5]


@pytest.mark.parametrize(("sizes", "undirected"), [(4, False), (4, True), ((3, 4), False)])
def test_negative_sampling(sizes, undirected):
    edges = torch.tensor([[0, 1, 2, 2, 1], [1, 0, 3, 3, 1]])
    rows = 4 if sizes == 4 else 3
    free = {(a, b) for a in range(rows) for b in range(4) if a != b or sizes != 4}
    free -= {*map(tuple, edges.T.tolist()), *([(3, 2)] if undirected else [])}

    def draw(count):
        return [
            *map(tuple, negative_sampling(edges, sizes, count, "sparse", undirected).T.tolist())
        ]

    assert sorted(draw(100)) == sorted(free)
    torch.manual_seed(0)
    counts = Counter(pair for _ in range(1500) for pair in draw(2))
    assert_chances(counts, dict.fromkeys(free, 1 / len(free)))


def test_walks_are_biased_as_node2vec_says():
    edges = torch.tensor([[0, 1, 1, 1, 0, 2], [1, 0, 2, 3, 2, 0]])
    torch.manual_seed(0)
    model = Node2Vec(edges, 2, walk_length=3, context_size=3, p=0.5, q=4)
    walks = model.pos_sample(torch.zeros(12_000, dtype=torch.int64))
    third = Counter(walks[walks[:, 1] == 1, 2].tolist())
    assert_chances(third, {0: 2 / 3.25, 2: 1 / 3.25, 3: 0.25 / 3.25})
    assert model.pos_sample(torch.tensor([3])).tolist() == [[3, 3, 3]]
    kept, mask = dropout_path(edges, p=1.0)
    assert kept.shape[1] == mask.sum() < 6
