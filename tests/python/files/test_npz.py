"""The reader and the writer of our own .npz."""

from dataclasses import fields, replace

import numpy as np
import pytest
from scipy import sparse

from helpers import DATA, GRAPHS, needs_graphs
from rowfold.io import GraphData, atomic_write, read_graph, read_npz, write_npz

EDGES = np.array([[0, 1, 2], [1, 2, 0]], np.int32)
DENSE = np.array([[1, 0], [0, 2], [0, 0], [3, 4]], np.float32)
CSR = {
    "x_data": [1, 2, 3, 4],
    "x_indices": [0, 1, 0, 1],
    "x_indptr": [0, 1, 2, 2, 4],
    "x_shape": [4, 2],
}


@pytest.fixture
def write(tmp_path):
    def write(**arrays):
        arrays = {"edge_index": EDGES, "num_nodes": 4} | arrays
        path = tmp_path / "graph.npz"
        np.savez_compressed(path, **{k: v for k, v in arrays.items() if v is not None})
        return path

    return write


def test_dense_features_labels_and_masks(write):
    data = read_npz(write(x=DENSE.astype(float), y=[[0], [1], [1], [0]], train_mask=[1, 0, 0, 1]))
    np.testing.assert_array_equal(data.edge_index, EDGES, strict=True)
    np.testing.assert_array_equal(data.x, DENSE, strict=True)
    np.testing.assert_array_equal(data.train_mask, [True, False, False, True], strict=True)
    assert (data.num_nodes, data.y.tolist(), data.val_mask) == (4, [0, 1, 1, 0], None)


def test_sparse_features(write):
    np.testing.assert_array_equal(read_npz(write(**CSR)).x.toarray(), DENSE, strict=True)


def test_the_first_of_several_splits_is_used(write):
    assert read_npz(write(test_masks=np.eye(4, dtype=bool))).test_mask.tolist() == [1, 0, 0, 0]


@pytest.mark.parametrize(
    ("arrays", "nodes"),
    [({}, 3), ({"y": [0] * 4}, 4), ({"x": DENSE}, 4), (CSR, 4), ({"edge_index": EDGES[:, :0]}, 0)],
)
def test_a_missing_node_count_is_inferred(write, arrays, nodes):
    assert read_npz(write(num_nodes=None, **arrays)).num_nodes == nodes


def test_edges_only_reads_nothing_else(write):
    data = read_npz(write(x=np.array([None]), y=[0]), edges_only=True)
    assert (data.num_nodes, data.num_edges, data.x, data.y) == (4, 3, None, None)


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"edge_index": None}, "no array named edge_index"),
        ({"edge_index": EDGES.T}, r"edge_index must have shape \[2, E\], got \[3, 2\]"),
        ({"edge_index": EDGES * 0.5}, "edge_index must hold integers"),
        ({"edge_index": EDGES - 1}, "edge_index holds the id -1"),
        ({"num_nodes": 2}, r"the id 2, out of the range \[0, 2\)"),
        ({"num_nodes": [4, 4]}, "num_nodes must be one integer"),
        ({"x": DENSE[:3]}, "x must have shape"),
        ({"x": np.where(DENSE == 3, np.nan, DENSE)}, r"x holds NaN.*\[3, 0\]"),
        ({"x": np.full((4, 1), 1e300)}, "infinite"),
        ({"y": [0, 1]}, "y must have shape"),
        ({"y": list("abab")}, "y must hold numbers"),
        ({"y": np.array([None] * 4)}, "y holds pickled objects"),
        ({"val_mask": [True]}, "val_mask must have shape"),
        ({"val_mask": [0, 1, 2, 3]}, "val_mask must hold only"),
        ({"format_version": 3}, "format_version is 3"),
        ({"num_nodes": 2**40}, "too many"),
        ({"format_version": np.empty((2**40, 0), int)}, "format_version must be one integer"),
        ({"order": np.uint64([0, 1, 2, 2**63])}, f"order holds {2**63}, which is too large"),
        ({"node_ids": np.uint32([1, 2, 3, 2**31]).view("U1")}, "node_ids is cut off or damaged"),
        ({"edge_index": None, "format": "csr"}, "no array named shape"),
        (
            {"edge_index": None, "format": "coo", "shape": [2, 2], "data": [1], "coords": 0},
            "coords does not have the shape",
        ),
        (
            CSR | {"x_data": [3e38] * 4, "x_indices": [0] * 4},
            "repeated entries holds NaN or infinite",
        ),
        ({"edge_weight": [1, 2]}, "edge_weight must have shape"),
        ({"node_ids": [5, 6, 7, 7]}, "4 different ids"),
        ({"node_ids": np.array([None] * 4)}, "node_ids holds pickled objects"),
        ({"order": [0, 1, 2, 2]}, "order must hold every node once"),
        ({"order": [0, 1, 2, 4]}, "order holds the id 4"),
        ({"sides": [4, 2]}, "edge_index holds the id 2"),
        ({"format_version": 1, "y": [0, 1, 2, 0], "class_names": ["a", "b"]}, "y holds the id 2"),
        (CSR | {"x_indices": None}, "no array named x_indices"),
        (CSR | {"x_indices": [0, 1, 0]}, "x_indices.* the same size"),
        (CSR | {"x_indices": [0, 1, 0, 2]}, "x_indices holds the id 2"),
        (CSR | {"x_indptr": [0, 2, 1, 2, 4]}, "x_indptr.* must rise"),
        (CSR | {"x_indptr": [0, 4]}, "x_indptr.* size .?2.? should be"),
        (CSR | {"x_shape": [5, 2]}, "x_shape must be"),
        (CSR | {"x_data": [1, 2, np.inf, 4]}, "x_data holds NaN or infinite"),
    ],
)
def test_malformed_arrays_are_named(write, arrays, cause):
    with pytest.raises(ValueError, match=rf"graph\.npz: .*{cause}"):
        read_npz(write(**arrays))


def test_a_file_cut_off_anywhere_is_refused(write):
    path = write(x=DENSE)
    whole = path.read_bytes()
    for length in range(0, len(whole), 7):
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match="cut off"):
            read_npz(path)


def test_a_damaged_byte_is_refused_or_leaves_the_edges_alone(write):
    path = write()
    whole = path.read_bytes()
    for place in range(len(whole)):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 0xFF]) + whole[place + 1 :])
        try:
            data = read_npz(path)
        except ValueError:
            continue
        np.testing.assert_array_equal(data.edge_index, EDGES)


FULL = GraphData(
    EDGES,
    4,
    x=DENSE,
    y=np.array([1, 0, -1, 1]),
    train_mask=np.array([True, False, False, False]),
    val_mask=np.array([False, True, False, False]),
    test_mask=np.array([False, False, False, True]),
    edge_weight=np.float32([0.5, 2, -1]),
    ids=np.array(["007", "Zoë", "a", "b"]),
    class_names=np.array(["no", "yes"]),
    order=np.array([2, 0, 3, 1]),
)
LONG_NAMES = replace(
    FULL,
    ids=np.array(["007", "Zoë", "a" * 200, "b"], object),
    class_names=np.array(["no", "yes\n" * 50], object),
)


def assert_same(found, expected):
    for name in {field.name for field in fields(GraphData)} - {"ids"} | {"node_ids"}:
        pair = (getattr(data, name) for data in (found, expected))
        np.testing.assert_array_equal(*(a.toarray() if sparse.issparse(a) else a for a in pair))


@pytest.mark.parametrize(
    "data",
    [FULL, replace(FULL, x=sparse.csr_array(DENSE)), GraphData(EDGES, 5, ids=1, sides=(3, 5))],
)
def test_what_is_written_is_read_back_under_any_name(tmp_path, data):
    write_npz(tmp_path / "graph.bin", data)
    assert_same(read_graph(tmp_path / "graph.bin"), data)


def test_a_saved_file_of_version_1_still_reads():
    assert_same(read_graph(DATA / "graph_v1.npz"), FULL)


def test_a_saved_file_of_version_2_still_reads():
    assert_same(read_graph(DATA / "graph_v2.npz"), LONG_NAMES)


def test_version_2_is_written_only_where_it_is_needed(tmp_path):
    for data, version in ((FULL, 1), (LONG_NAMES, 2)):
        write_npz(tmp_path / "graph.npz", data)
        assert np.load(tmp_path / "graph.npz")["format_version"] == version
        assert_same(read_graph(tmp_path / "graph.npz"), data)


def test_permuting_moves_everything_about_a_node_with_it():
    moved = FULL.permute(np.array([3, 0, 2, 1]))
    np.testing.assert_array_equal(moved.node_ids[moved.edge_index], FULL.node_ids[EDGES])
    assert (moved.node_ids[0], moved.x[0].tolist(), moved.y[0]) == ("b", [3, 4], 1)
    assert (moved.test_mask[0], moved.order.tolist()) == (True, [3, 0, 2, 1])


def test_an_interrupted_write_leaves_the_old_file_and_nothing_else(tmp_path):
    def interrupted():
        with atomic_write(path) as file:
            file.write(b"half")
            raise KeyboardInterrupt

    (path := tmp_path / "graph.npz").write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]
    with pytest.raises(ValueError, match="not a regular file"):
        write_npz(tmp_path, FULL)


@needs_graphs
def test_cora():
    data = read_npz(GRAPHS / "cora.npz")
    assert (data.num_edges, data.x.shape, data.y.max()) == (10556, (2708, 1433), 6)
    assert [m.sum() for m in (data.train_mask, data.val_mask, data.test_mask)] == [140, 500, 1000]
