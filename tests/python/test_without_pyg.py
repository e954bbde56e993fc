"""What needs no PyG never imports it, so it works on a torch on which PyG does not."""

import torch
import torch.distributed as dist

import rowfold as rf
import rowfold.distributed as rd
from helpers import assert_close, raises, randn, run_python, with_gradients
from ranks import Ranks


def test_nothing_else_imports_pyg(tmp_path):
    printed = run_python(f"""
        import contextlib, io, sys, numpy
        sys.modules["torch_geometric"] = None
        import torch
        import rowfold as rf, rowfold.dgl, rowfold.distributed, rowfold.embedding
        from rowfold.cli import main

        edges = torch.randint(500, (2, 9000))
        rf.accelerate(rowfold.dgl.GINConv())(rf.Graph(edges, 500), torch.ones(500, 2))
        rf.sparse(torch.sparse_coo_tensor(edges, torch.ones(9000))) @ torch.ones(500, 2)
        path = {str(tmp_path / "graph.npz")!r}
        numpy.savez(path, edge_index=edges.numpy())
        with contextlib.redirect_stdout(io.StringIO()):
            statuses = [
                main(["check"]),
                main(["inspect", path, "--only", "sum"]),
                main(["partition", path, "--parts", "2", path + ".shards"]),
            ]
        print(statuses)
    """)
    assert printed == "[0, 0, 0]"


def _check_ranks():
    edges = torch.randint(20, (2, 90), generator=torch.Generator().manual_seed(0))
    graph = rd.partition(edges, 20, owners=torch.arange(20) % dist.get_world_size())
    x, norm = randn(20, 3, dtype=torch.float64), torch.nn.BatchNorm1d(3).double()
    expected = with_gradients(lambda x: norm(rf.aggregate(rf.Graph(edges, 20), x)).sin().sum(), x)
    rd.synchronize_norms(norm)
    own = with_gradients(
        lambda x: norm(rf.aggregate(graph.local, graph.exchange(x))).sin().sum(), x[graph.nodes]
    )
    assert_close(own[1], expected[1][graph.nodes], ulps=1024, terms=1)
    with raises(ValueError, "MultiheadAttention would see only one rank's nodes"):
        rd.synchronize_norms(torch.nn.TransformerEncoderLayer(4, 1))


def test_ranks_train_on_the_bare_kernels():
    with Ranks(2) as ranks:
        ranks.run(_check_ranks)
