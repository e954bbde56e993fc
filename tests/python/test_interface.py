"""Every name and option that the manual has shown still exists, and pickles name only those."""

import inspect
import io
import pickle
import pickletools
import pkgutil
import re

import pytest
import torch
import torch_geometric.nn as pyg
import typer

import rowfold as rf
from helpers import DATA, assert_equal, randn
from rowfold.cli.app import app

LINES = [line.split(": ") for line in (DATA / "documented_names.txt").read_text().splitlines()[1:]]
PUBLIC = re.compile(r"rowfold(\.(nn|dgl|embedding|distributed|io|scatter|transforms))?(\.pickled)?")
EDGES, X = torch.tensor([[0, 1, 2], [1, 2, 0]]), randn(3, 4)


def has(owner, name):
    """An attribute that each instance gets is found where a method or an annotation names it."""
    if hasattr(owner, name):
        return True
    classes = owner.__mro__ if inspect.isclass(owner) else ()
    methods = [f for cls in classes for f in vars(cls).values() if inspect.isfunction(f)]
    return any(name in inspect.get_annotations(cls) for cls in classes) or any(
        name in method.__code__.co_names for method in methods
    )


@pytest.mark.parametrize(("owner", "names"), LINES, ids=[owner for owner, _ in LINES])
def test_a_documented_name_exists(owner, names):
    if names.startswith("--"):
        command = typer.main.get_command(app)
        command = command.commands[owner.split()[1]] if " " in owner else command
        options = {name for each in command.params for name in (*each.opts, *each.secondary_opts)}
        assert set(names.split()) <= options
    else:
        assert [name for name in names.split() if not has(pkgutil.resolve_name(owner), name)] == []


class Own(pyg.MessagePassing):
    def forward(self, x, edge_index):
        return self.propagate(edge_index, x=x)


def things_to_pickle():
    cached, paused = rf.nn.GCNConv(4, 4, cached=True), rf.nn.SAGEConv(4, 4)
    cached(X, EDGES)
    paused.__prepare_scriptable__()
    return [
        *(cached, paused, rf.accelerate(Own()), rf.accelerate(pyg.GraphSAGE(4, 4, 2))),
        *(rf.Graph(EDGES), rf.quantize(X), rf.sparse(X.to_sparse()), rf.aggregate, rf.gat),
        *(rf.dgl.GraphConv(4, 4), rf.embedding.EmbeddingBag(5, 4, optimizer="adam")),
        *(rf.embedding.OptimType.ADAM, rf.nn.global_add_pool, rf.report(cached)),
        *(rf.distributed.halo.Routes, rf.distributed.halo.SplitEdges),
    ]


def test_a_new_pickle_names_only_public_paths():
    # In this protocol, each module is spelled out beside its name.
    operations = pickletools.genops(io.BytesIO(pickle.dumps(things_to_pickle(), 2)))
    modules = {text.split()[0] for code, text, _ in operations if code.name == "GLOBAL"}
    ours = {module for module in modules if module.startswith("rowfold")}
    assert len(ours) >= 5
    assert [module for module in ours if not PUBLIC.fullmatch(module)] == []


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("rowfold._sparse:sparse", "rowfold:sparse"),
        ("rowfold.attention:gat", "rowfold:gat"),
        ("rowfold.linear:aggregate_linear", "rowfold:aggregate_linear"),
        ("rowfold.ops:aggregate", "rowfold:aggregate"),
        ("rowfold.ordering:reorder", "rowfold:reorder"),
        ("rowfold.products:spgemm", "rowfold:spgemm"),
        ("rowfold.quantized:Quantized", "rowfold:Quantized"),
        ("rowfold.runtime:empty_cache", "rowfold:empty_cache"),
        ("rowfold.embedding.optimizer:FusedOptimizer", "rowfold.embedding:FusedOptimizer"),
    ],
)
def test_what_an_old_pickle_names_is_found(old, new):
    pickled = b"c" + old.replace(":", "\n").encode() + b"\n."
    assert pickle.loads(pickled) is pkgutil.resolve_name(new)


def test_a_model_that_the_first_release_pickled_is_saved_again_under_public_names():
    saved = torch.load(DATA / "models_v1.pt", weights_only=False)
    pickled = pickle.dumps(saved["models"])
    assert not re.search(rb"rowfold[\w.]*\._", pickled)
    for model, again in zip(saved["models"], pickle.loads(pickled), strict=True):
        assert_equal(again(saved["x"], saved["edge_index"]), model(saved["x"], saved["edge_index"]))
