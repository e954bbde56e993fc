"""The generated graph."""

import numpy as np
import pytest
from scipy import sparse

from rowfold.cli.generate import generate_graph


@pytest.mark.parametrize(("nodes", "degree"), [(2, 0), (4, 1), (40, 10), (1000, 7.5), (3000, 40)])
def test_graph_is_simple_symmetric_and_of_the_size_asked_for(nodes, degree):
    data = generate_graph(nodes, degree, seed=3)
    source, target = data.edge_index.astype(np.int64)
    codes = source * nodes + target
    assert data.num_edges == nodes * degree
    assert data.num_nodes == len(data.x) == len(data.y) == nodes
    assert ((source >= 0) & (source < nodes) & (source != target)).all()
    assert (np.diff(codes) > 0).all()
    np.testing.assert_array_equal(np.sort(target * nodes + source), codes)


def test_the_seed_decides_everything():
    first, again, other = (generate_graph(500, 8, seed) for seed in (1, 1, 2))
    for name in ("edge_index", "x", "y"):
        assert np.array_equal(getattr(first, name), getattr(again, name))
        assert not np.array_equal(getattr(first, name), getattr(other, name))


def test_degrees_are_heavy_tailed():
    degrees = np.bincount(generate_graph().edge_index[1])
    assert degrees.max() > 30 * np.median(degrees)


def test_neighbours_say_far_more_than_a_nodes_own_features():
    data = generate_graph()

    def accuracy(x):
        weights = np.linalg.lstsq(x[::2], np.eye(data.y.max() + 1)[data.y[::2]], rcond=None)[0]
        return ((x[1::2] @ weights).argmax(axis=1) == data.y[1::2]).mean()

    adjacency = sparse.csr_array((np.ones(data.num_edges), tuple(data.edge_index)))
    averaged = adjacency @ data.x / adjacency.sum(axis=1)[:, None]
    assert accuracy(averaged) > accuracy(data.x) + 0.2


@pytest.mark.parametrize(
    ("nodes", "degree", "named"),
    [(1, 0, "num_nodes"), (100, -1, "mean_degree"), (100, 26, "mean_degree")],
)
def test_impossible_sizes_are_refused(nodes, degree, named):
    with pytest.raises(ValueError, match=f"^{named}"):
        generate_graph(nodes, degree)
