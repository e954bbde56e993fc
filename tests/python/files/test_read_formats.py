"""Matrix Market, METIS, DIMACS, adjacency lists, and real files in every format."""

import gzip

import numpy as np
import pytest
import scipy.io
from graph_files import edges_of, read_fixture, save_fixture  # noqa: F401
from scipy import sparse

import rowfold as rf
from helpers import GRAPHS, needs_graphs

MTX = "%%MatrixMarket matrix coordinate "


def product(data):
    """The matrix that aggregating over the graph multiplies by."""
    identity = np.eye(data.graph.num_src, dtype=np.float32)
    return rf.aggregate(data.graph, identity, edge_weight=data.edge_weight)


@pytest.mark.parametrize("symmetry", ["general", "symmetric", "skew-symmetric"])
def test_matrix_market_is_the_matrix_that_scipy_wrote(tmp_path, symmetry):
    a = np.random.default_rng(0).integers(-1, 2, (6, 6)) / 4
    a = {"general": a[:4], "symmetric": a + a.T, "skew-symmetric": a - a.T}[symmetry]
    scipy.io.mmwrite(tmp_path / "a.mtx", sparse.coo_array(a), symmetry=symmetry)
    data = rf.read_graph(tmp_path / "a.mtx")
    np.testing.assert_array_equal(product(data), a)
    assert (data.num_edges, data.node_ids.tolist()) == (np.count_nonzero(a), [1, 2, 3, 4, 5, 6])


@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "bsr", "dia"])
def test_scipys_archives(tmp_path, layout):
    a = np.float32([[0, 1, 0], [2, 0, 3]])
    sparse.save_npz(tmp_path / "a.npz", sparse.coo_array(a).asformat(layout))
    np.testing.assert_array_equal(product(rf.read_graph(tmp_path / "a.npz")), a)


@pytest.mark.parametrize(
    "changes",
    [{"indices": [0, 9]}, {"indptr": [0, 5, 2]}, {"indptr": [0, 1, 1]}, {"shape": [2, 2**40]}],
)
def test_a_malformed_scipy_archive(tmp_path, changes):
    arrays = {"data": [1, 1], "indices": [0, 1], "indptr": [0, 1, 2], "shape": [2, 2]}
    np.savez(tmp_path / "a.npz", format="csr", **arrays | changes)
    with pytest.raises(ValueError, match=r"the matrix is cut off or damaged|too many"):
        rf.read_graph(tmp_path / "a.npz")


@pytest.mark.parametrize(
    ("name", "content", "nodes", "edges"),
    [
        ("a.txt", MTX + "PATTERN symmetric\n%\n\n3 3 2\n1 2\n1 1\n", 3, [(2, 1), (1, 1), (1, 2)]),
        ("a.txt", MTX[1:] + "real general\r\n2 2 1\r\n1 2 0.5\r\n", 2, [(2, 1, 0.5)]),
        ("a.mtx", MTX + "real general\n2 2 0\n", 2, []),
        ("a.graph", "% c\n\n4 1\n\n3\n% c\n2\n\n\n", 4, [(2, 3), (3, 2)]),
        ("a.graph", "3 1\n2\n1\n", 3, [(1, 2), (2, 1)]),
        ("a.graph", "2 0\n\n\n", 2, []),
        ("a.graph", "0 0\n", 0, []),
        ("a.graph", "3 1 1\n\n3 7\n2 7\n", 3, [(2, 3, 7), (3, 2, 7)]),
        ("a.graph", "3 1 10\n9\n9 3\n9 2\n", 3, [(2, 3), (3, 2)]),
        ("a.metis", "3 1 111 2\n9 8 8 3 7\n9 8 8\n9 8 8 1 7\n", 3, [(1, 3, 7), (3, 1, 7)]),
        ("a.graph.gz", gzip.compress(b"2 1\n2\n1\n", mtime=0), 2, [(1, 2), (2, 1)]),
        ("a.txt", 'c 5" x\np sp 3 2\na 1 2 4\nc\na 1 2 5\n', 3, [(1, 2, 4), (1, 2, 5)]),
        ("a.col", "p edge 3 1\nn 1 5\ne 3 1\n", 3, [(3, 1)]),
        ("a.adjlist", '"a b" c\nc\n', 2, [("a b", "c")]),
        ("graph", "5 7\n7 9\n", 3, [(5, 7), (7, 9)]),
        ("graph.gz", gzip.compress(b"5 7\n7 9\n", mtime=0), 3, [(5, 7), (7, 9)]),
        ("a.adjlist", "# c\n5 7 9\n8\n7 5\n", 4, [(5, 7), (5, 9), (7, 5)]),
    ],
)
def test_small_files(read, name, content, nodes, edges):
    data = read(content, name)
    assert (data.graph.num_dst, edges_of(data)) == (nodes, edges)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.mtx", "2 2 1\n1 2\n", "line 1: expected '%%MatrixMarket"),
        ("a.mtx", "%%MatrixMarket matrix array real general\n1 1\n1\n", "line 1: .*got .*array"),
        ("a.mtx", MTX + "complex general\n1 1 1\n1 1 1 1\n", "line 1: complex"),
        ("a.mtx", MTX + "real general\n", "only comments"),
        ("a.mtx", MTX + "real general\n2 2 2\n1 1 1\n", "line 3: .*cut off.*declares 2 entries"),
        ("a.mtx", MTX + "real general\n2 2 2\n1 1 1\n2 2", "line 4: .*cut off"),
        ("a.mtx", MTX + "real general\n2 2 1\n1 1 1\n2 2 1\n", "line 4: .*too long"),
        ("a.mtx", MTX + f"real general\n2 2 {10**17}\n1 1 1\n", "cut off"),
        ("a.mtx", MTX + f"real general\n2 {10**17} 1\n1 1 1\n", "too many"),
        ("a.mtx", MTX + "pattern general\n2 2 1\n0 1\n", "line 3: row index out of bounds"),
        ("a.mtx", MTX + "pattern general\n2 3 1\n3 1\n", "line 3: row index out of bounds"),
        ("a.mtx", MTX + "real general\n2 2 1\n1 2 0,5\n", "line 3: expected a real entry"),
        ("a.mtx", MTX + "real general\n2 2 1\n1 1.5 3\n", "line 3: expected a real entry"),
        ("a.mtx", MTX + "integer general\n2 2 1\n1 1 1.5\n", "line 3: expected a.* integer entry"),
        (
            "a.mtx",
            MTX + "real general\n2 2 1\n% c\n1 1 1e99\n",
            "line 4: the weight must be finite",
        ),
        ("a.mtx", MTX + "pattern general\n2 2 1\n1.5 1\n", "line 3: expected a pattern entry"),
        ("a.mtx", MTX + "pattern general\n2 2 1\n1 1 5\n", "line 3: expected a pattern entry"),
        ("a.mtx", MTX + "pattern symmetric\n2 3 0\n", "line 2: .*square"),
        ("a.mtx", MTX + "pattern symmetric\n2 2 2\n1 2\n2 1\n", "line 3: .*mirror image"),
        ("a.graph", "3 2\n2\n1 3\n", "line 3: .*cut off"),
        ("a.graph", "3 1\n3\n2\n", "line 2: node '3' does not list this line's node back"),
        ("a.graph", "2 1\n\n2\n1\n", "line 4: more lines than the 2 nodes"),
        ("a.graph", "2 1\n1\n0\n", "line 3: node '0' is not from 1 to 2"),
        ("a.graph", "2 1 1\n2 5\n1\n", "line 3: format 001"),
        ("a.graph", "2 1 2\n2\n1\n", "line 1: .*binary digits"),
        ("a.graph", f"2 1 10 {10**17}\n2\n1\n", "line 2: format 010"),
        ("a.graph", f"{2**31} 0\n", "too many"),
        ("a.txt", "3 2\n2\n1 3\n2\n", "line 2: .*--format"),
        ("a.gr", "a 1 2 3\n", "line 1: expected 'p "),
        ("a.gr", "p sp 2 2\na 1 2 3\n", "line 2: .*cut off"),
        ("a.gr", "p sp 2 2\na 1 2 3\na 2 1", "line 3: .*cut off"),
        ("a.gr", "p sp 2 1\na 1 3 3\n", "line 2: node '3'"),
        ("a.gr", "p sp 2 1\nv 1 2 3\n", "line 2: expected a, e or n"),
        ("a.adjlist", "1: 2 3\n", "line 1: expected ids between spaces"),
    ],
)
def test_malformed_files(read, name, content, cause):
    with pytest.raises(ValueError, match=cause):
        read(content, name)


def test_a_size_beyond_memory_is_refused_before_it_is_allocated(read, monkeypatch):
    monkeypatch.setattr("rowfold._core.physical_memory", lambda: 1 << 24)
    with pytest.raises(ValueError, match=r"1,000,000,000 nodes need .* more memory"):
        read("p sp 1000000000 0\n")


@needs_graphs
@pytest.mark.parametrize(
    ("name", "nodes", "first", "last", "edges", "loops", "weighted"),
    [
        ("as20graph.txt", 6474, 1, 65105, 26467, 1323, False),
        ("wiki-Vote.txt.gz", 7115, 3, 8297, 103689, 0, False),
        ("cora.cites", 2708, 35, 1155073, 5429, 0, False),
        ("PTBR_edges.csv", 1912, 0, 1911, 31299, 0, False),
        ("dolphins.csv", 62, 0, 61, 318, 0, True),
        ("foodweb-baydry.konect", 128, 1, 128, 2137, 0, True),
        ("karate.adjlist", 34, 1, 34, 156, 0, False),
        ("karate.mtx", 34, 1, 34, 156, 0, False),
        ("GD01_b.mtx", 18, 1, 18, 37, 2, False),
        ("LFAT5.mtx", 14, 1, 14, 46, 14, True),
        ("west0067.mtx", 67, 1, 67, 294, 2, True),
        ("lp_afiro.mtx", 51, 1, 51, 102, 2, True),
        ("lesmis.graph", 77, 1, 77, 508, 0, True),
        ("hep-th.graph", 8361, 1, 8361, 31502, 0, False),
        ("rome99.gr", 3353, 1, 3353, 8870, 0, True),
        ("addressa_s_pre_adj_mat.npz", 14229, 0, 14228, 226690, 0, True),
    ],
)
def test_real_files(name, nodes, first, last, edges, loops, weighted):
    path = GRAPHS.parent / "formats" / name
    data = rf.read_graph(path)
    assert (data.num_nodes, *data.node_ids[[0, -1]]) == (nodes, first, last)
    assert (data.graph.num_edges, np.equal(*data.edge_index).sum()) == (edges, loops)
    assert (data.edge_weight is not None, data.notes) == (weighted, ())
    if path.suffix == ".mtx":
        np.testing.assert_allclose(product(data), scipy.io.mmread(path).toarray(), rtol=1e-6)
