"""`rowfold.transforms.Reorder`."""

import numpy as np
import pytest
import torch
from scipy import sparse
from torch_geometric import EdgeIndex
from torch_geometric.data import Batch, Data, HeteroData
from torch_geometric.nn import GCNConv

from helpers import assert_equal, raises, randn
from rowfold.transforms import Reorder

# Node 3 has the most edges, then 2, 4, 1 and 0. There are as many edges as nodes.
EDGES = torch.tensor([[3, 3, 4, 2, 3], [1, 2, 3, 4, 2]])
ORDER = [3, 2, 4, 1, 0]


def sample(**attributes):
    return Data(**{"x": randn(5, 3), "edge_index": EDGES} | attributes)


def test_a_model_gives_the_same_results_once_they_are_restored():
    data = sample(edge_weight=randn(5).abs())
    moved, conv = Reorder("degree")(data), GCNConv(3, 2)
    assert moved.original_index.tolist() == ORDER
    assert "original_index" not in data
    assert_equal(data.edge_index, EDGES)
    out = Reorder.restore(moved, conv(moved.x, moved.edge_index, moved.edge_weight))
    torch.testing.assert_close(out, conv(data.x, data.edge_index, data.edge_weight))


@pytest.mark.filterwarnings("ignore:Sparse")
def test_every_kind_of_attribute_of_nodes_moves():
    ids, eye = torch.arange(5), torch.eye(5)
    data = sample(
        y=ids,
        price_index=eye[:, :2],
        names=list("abcde"),
        array=ids.numpy(),
        coo=eye.to_sparse_coo(),
        csr=eye.to_sparse_csr(),
        matrix=sparse.coo_array(eye.numpy()),
    )
    moved = Reorder("degree", node_dims=dict.fromkeys(("coo", "csr", "matrix"), 0))(data)
    assert moved.y.tolist() == moved.array.tolist() == ORDER
    assert_equal(moved.price_index, eye[ORDER, :2])
    assert moved.names == list("dceba")
    for key in ("coo", "csr"):
        assert moved[key].layout == data[key].layout
        assert_equal(moved[key].to_dense(), eye[ORDER])
    assert np.array_equal(moved.matrix.toarray(), eye[ORDER].numpy())


def test_nodes_along_another_dimension():
    masks, square = randn(10, 5) > 0, randn(5, 5)
    data = sample(x=square, train_masks=masks, val_masks=masks.numpy(), y=randn(1, 5))
    data.update({"distance": square, "signal": randn(2, 3, 5)})
    moved = Reorder("degree", node_dims={"distance": (0, 1), "signal": -1})(data)
    assert_equal(moved.train_masks, masks[:, ORDER])
    assert np.array_equal(moved.val_masks, masks[:, ORDER])
    assert_equal(moved.distance, square[ORDER][:, ORDER])
    assert_equal(moved.signal, data.signal[..., ORDER])
    assert_equal([moved.x, moved.y], [square[ORDER], data.y])
    with raises(ValueError, "dimension 0 of signal must have 5 entries, one a node, got 2"):
        Reorder(node_dims={"signal": 0}, skip_keys="distance")(data)


def test_ids_are_rewritten_and_what_is_about_edges_or_the_graph_stays():
    ids = {
        "edge_index": EdgeIndex(EDGES),
        "pos_edge_label_index": EDGES.flip(1).int(),
        "face": torch.arange(15).view(3, 5) % 5,
        "train_idx": torch.tensor([4, 0]),
    }
    kept = {"edge_attr": randn(5, 2), "pos_edge_label": randn(5), "y": randn(1), "idx": randn(5)}
    moved = Reorder("degree", "train_idx", ["idx"])(sample(name="g", **ids, **kept))
    for key, value in ids.items():
        assert moved[key].dtype == value.dtype
        assert moved.original_index[moved[key]].tolist() == value.tolist()
    assert all(moved[key] is value for key, value in kept.items())
    assert moved.name == "g"


def test_each_nodes_pointer_to_a_node_both_moves_and_is_rewritten():
    parent = torch.tensor([0, 0, 1, 1, 2])
    moved = Reorder("degree")(sample(parent_index=parent))
    assert_equal(Reorder.restore(moved, moved.original_index[moved.parent_index]), parent)


def test_restore_undoes_two_reorderings_and_works_on_a_batch():
    graphs = [sample(), Data(x=randn(3, 3), edge_index=torch.tensor([[2, 2], [0, 1]]))]
    batch = Batch.from_data_list([Reorder("rcm")(Reorder("degree")(data)) for data in graphs])
    assert_equal(Reorder.restore(batch, batch.x), torch.cat([data.x for data in graphs]))


@pytest.mark.filterwarnings("ignore:Unable to accurately infer")
def test_an_isolated_node_is_not_lost_when_it_goes_last():
    assert Reorder("degree")(Data(edge_index=EDGES)).num_nodes == 5
    with raises(ValueError, "its edges reach 5 nodes, but y has 7 rows"):
        Reorder("degree")(Data(edge_index=EDGES, y=torch.arange(7)))


@pytest.mark.parametrize(
    ("data", "error", "message"),
    [
        (HeteroData(), TypeError, "one graph's Data, got HeteroData"),
        (Batch.from_data_list([sample()]), TypeError, "one graph's Data, got DataBatch"),
        (Data(x=randn(5, 3)), ValueError, "must have an edge_index"),
        (sample(adj=torch.eye(5)), ValueError, "cannot renumber the matrix 'adj'"),
        (sample(val_idx=EDGES[0]), ValueError, "whether 'val_idx' holds node ids"),
        (sample(root_index=torch.tensor([-1])), IndexError, "root_index must hold node ids in"),
        (sample(train_ids=EDGES[0, :2]), ValueError, "whether 'train_ids' holds node ids"),
        (sample(feats={"a": randn(5)}), ValueError, "the dictionary 'feats'"),
        (sample(signal=randn(3, 5)), ValueError, "which dimension of 'signal'"),
        (sample(distance=randn(5, 5)), ValueError, "which dimension of 'distance'"),
        (sample(splits=[randn(5), randn(5)]), ValueError, "the list 'splits'"),
        (sample(splits={"a": {"b": randn(2, 5)}}), ValueError, "the dictionary 'splits'"),
        (sample(root_index=2), TypeError, "root_index must be an int32 or int64 tensor"),
    ],
)
def test_what_cannot_be_renumbered_safely_is_refused(data, error, message):
    with raises(error, message):
        Reorder()(data)


def test_bad_arguments_are_named():
    with raises(ValueError, "method must be one of"):
        Reorder("best")
    with raises(ValueError, "data must come from Reorder"):
        Reorder.restore(sample(), randn(5))
    with raises(ValueError, "values must have 5 rows, one a node, got 6"):
        Reorder.restore(Reorder()(sample()), randn(6))


def test_repr_tells_settings_apart():
    assert repr(Reorder("rcm", skip_keys="idx")) == "Reorder('rcm', skip_keys=['idx'])"


def test_a_name_with_edge_in_it_may_be_about_nodes():
    ids, edges = torch.arange(5.0), EDGES.repeat(1, 2)
    moved = Reorder("degree")(sample(edge_index=edges, sum_edge_weight=ids, mean_edge_attr=ids))
    assert moved.sum_edge_weight.tolist() == moved.mean_edge_attr.tolist() == ORDER
    for key, value in (("edge_count", ids.repeat(3, 1)), ("classes", dict(enumerate("abcde")))):
        with raises(ValueError, key):
            Reorder("degree")(sample(edge_index=edges, **{key: value}))
