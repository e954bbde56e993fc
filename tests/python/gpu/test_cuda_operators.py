"""Operators and layers on CUDA tensors, against the reference and PyG."""

import copy
import pickle

import pytest
import torch

import rowfold as rf
from attention_cases import FUNCTIONS, all_options, arguments, bare_and_loaded
from graph_cases import CASES, SMALL, Case, every_case, with_degrees
from helpers import (
    TORCH_LAYOUTS,
    assert_close,
    assert_equal,
    compiled,
    every_dtype,
    every_reduction,
    integers,
    raises,
    randn,
    using_backend,
    with_gradients,
)
from layer_checks import ATTENTION_LAYERS, LAYERS, assert_same_layer, layer_pair
from rowfold._native import cuda
from rowfold.cli.checks.inputs import FixedDropout
from rowfold.cli.checks.operations import OPERATIONS
from rowfold.cli.checks.runner import run_checks
from rowfold.cli.checks.targets import Target, cuda_targets

F64 = torch.float64
LOOPS = CASES["loops"]
# cuSPARSE takes no repeated edge.
SIMPLE = Case(with_degrees([9, 0, 30, 4] * 5).edge_index.unique(dim=1), 20, 20)


def on_both(gpu, case, run, *args):
    """`run(graph, *args)` on the GPU and on the reference, with the results on the CPU."""
    with FixedDropout():
        actual = gpu.put(run(gpu.graph(case), *gpu.put(args)), None)
        with using_backend("reference"):
            return actual, run(case.graph(), *args)


def attention_with_gradients(name):
    return lambda g, args: with_gradients(lambda args: getattr(rf, name)(g, **args), args)


@pytest.mark.parametrize("operation", OPERATIONS, ids=lambda operation: operation.name)
def test_what_rowfold_check_checks(gpu, operation):
    outcomes = list(run_checks([operation], cuda_targets(gpu.device, gpu.capability)))
    assert {outcome.target.kernels for outcome in outcomes} == set(operation.cuda_paths)
    assert [outcome for outcome in outcomes if outcome.failure] == []


def test_rowfold_check_fails_a_path_that_did_not_run(gpu):
    outcomes = run_checks(OPERATIONS[:1], [Target(gpu.device, "cusparse", ("float16",))])
    assert [o.failure for o in outcomes] == [
        "it must run on the path cusparse, but ran on ['rows']"
    ]


@every_case
def test_aggregation_on_any_graph(gpu, case):
    def run(graph, *args):
        def reductions(x, weight):
            return [rf.aggregate(graph, x, "sum", weight), rf.aggregate(graph, x, "max", weight)]

        return with_gradients(reductions, *args, cotangent=integers)

    args = integers(case.num_src, 3), integers(case.num_edges, seed=1)
    assert_equal(*on_both(gpu, case, run, *args))


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("graph", ["no nodes", "no edges", "no sources", "no targets", "isolated"])
def test_attention_on_graphs_that_lack_something(gpu, name, graph):
    args = arguments(name, CASES[graph], all_options(name)[-1], dtype=F64)
    assert_close(*on_both(gpu, CASES[graph], attention_with_gradients(name), args), terms=1)


@pytest.mark.parametrize("layout", TORCH_LAYOUTS.values(), ids=TORCH_LAYOUTS.keys())
def test_any_strides(gpu, layout):
    def run(graph, x, weight, out):
        result = rf.aggregate(graph, layout(x), "sum", layout(weight))
        return result, rf.aggregate(graph, layout(x), "min", out=out[:, :, ::2])

    args = integers(5, 2, 4), integers(8, 2, seed=1), torch.ones(4, 2, 8)
    assert_equal(*on_both(gpu, SMALL, run, *args))


@every_dtype
def test_the_gradient_of_a_total_and_an_unaligned_view(gpu, dtype):
    def run(graph, flat):
        return with_gradients(lambda t: rf.aggregate(graph, t[1:].view(5, 8)).sum(), flat)

    assert_close(*on_both(gpu, SMALL, run, integers(41, dtype=dtype)))


def second_derivatives(function, args):
    leaves = [arg.requires_grad_() for arg in args.values() if torch.is_tensor(arg)]
    out = function(**args)
    loss = sum(part.sin().sum() for part in (out if isinstance(out, tuple) else [out]))
    first = torch.autograd.grad(loss, leaves, create_graph=True)
    return torch.autograd.grad(sum(gradient.square().sum() for gradient in first), leaves)


@every_reduction
def test_second_derivatives_of_aggregation(gpu, reduce):
    def run(graph, args):
        return second_derivatives(lambda **a: rf.aggregate(graph, reduce=reduce, **a), args)

    args = {"x": randn(5, 3, dtype=F64), "edge_weight": randn(8, dtype=F64, seed=1)}
    assert_close(*on_both(gpu, SMALL, run, args), ulps=1024)


@bare_and_loaded
def test_second_derivatives_of_attention(gpu, name, options):
    def run(graph, args):
        return second_derivatives(lambda **a: getattr(rf, name)(graph, **a), args)

    args = arguments(name, SMALL, options, dtype=F64)
    assert_close(*on_both(gpu, SMALL, run, args), ulps=1024, terms=1)


def test_dropout_follows_torchs_seed(gpu):
    graph, args = gpu.graph(SIMPLE), gpu.put(arguments("gat", SIMPLE, ("dropout",)))
    outputs = []
    for seed in (0, 0, 1):
        torch.manual_seed(seed)
        outputs.append(rf.gat(graph, **args))
    assert_equal(outputs[0], outputs[1])
    assert not torch.equal(outputs[0], outputs[2])


def layers_on(gpu, name, **options):
    return (layer.to(gpu.device) for layer in layer_pair(name, 5, 4, **options))


@pytest.mark.parametrize(
    ("name", "options", "per_edge"),
    [
        *((name, {}, None) for name in LAYERS),
        *((name, {"heads": 2, "edge_dim": 3}, (3,)) for name in ATTENTION_LAYERS),
        ("GCNConv", {}, ()),
        ("SAGEConv", {"aggr": "max", "flow": "target_to_source"}, None),
    ],
)
@pytest.mark.parametrize("as_graph", [False, True], ids=["edge_index", "Graph"])
def test_layers_match_pyg(gpu, name, options, per_edge, as_graph):
    x, edges = gpu.put((randn(20, 5, dtype=F64), SIMPLE.edge_index))
    more = [] if per_edge is None else [randn(SIMPLE.num_edges, *per_edge, dtype=F64).abs()]
    more = gpu.put(more)
    given = rf.Graph(edges, 20) if as_graph else edges
    assert_same_layer(
        *layers_on(gpu, name, **options), x, given, *more, stock_args=(x, edges, *more)
    )


@pytest.mark.parametrize("name", LAYERS)
def test_layers_compile(gpu, name):
    ours, stock = layers_on(gpu, name)
    args = gpu.put((randn(20, 5, dtype=F64), SIMPLE.edge_index))
    assert_close(with_gradients(compiled(ours), *args), with_gradients(stock, *args), 1024, 1)


def test_a_graph_keeps_its_device_through_variants_copies_and_pickles(gpu):
    graph = gpu.graph(LOOPS)
    assert graph.device == torch.device(gpu.device)
    assert graph.to(gpu.device) is graph
    assert copy.deepcopy(graph) is graph
    with using_backend("reference"):
        host = LOOPS.graph()
        expected = [g.edge_index for g in (host, host.reversed(), host.with_self_loops())]
        stats = host.stats
    for same in (graph, pickle.loads(pickle.dumps(graph))):
        assert same._plan().cuda_index == 0
        assert same.stats.max_degree == stats.max_degree
        variants = same, same.reversed(), same.with_self_loops()
        assert_equal([g.edge_index for g in variants], gpu.put(expected))


@pytest.mark.gpu
def test_a_graph_moves_to_a_gpu_and_back(gpu):
    for host in (SMALL.graph(), rf.Graph(SMALL.edge_index.numpy(), (5, 4))):
        moved = host.reversed().to("cuda")
        assert (moved.device, moved.num_src, moved.num_dst) == (torch.device("cuda:0"), 4, 5)
        assert moved.to("cuda") is moved
        assert_equal(moved.to("cpu").edge_index, SMALL.edge_index.flip(0))


def test_a_bad_index_is_named_and_leaves_the_device_usable(gpu):
    with pytest.raises(IndexError, match="is 4"):
        rf.Graph(gpu.put(SMALL.edge_index), 4)
    assert_equal(*on_both(gpu, SMALL, rf.aggregate, integers(5, 2)))


def test_mixed_devices_are_refused_before_anything_is_written(gpu):
    tensors = {"x": randn(5, 4), "edge_weight": randn(8), "out": torch.ones(4, 4)}
    for here, there in ((0, None), (None, 0)):
        graph = gpu.graph(SMALL, here)
        for stray in tensors:
            args = {key: gpu.put(t, there if key == stray else here) for key, t in tensors.items()}
            with raises(ValueError, f"{stray} must be on the graph's device"):
                rf.aggregate(graph, **args)
            assert (args["out"] == 1).all()
    with raises(ValueError, "x must be on the graph's device, cuda:0, got cpu"):
        rf.aggregate(gpu.graph(SMALL), tensors["x"].numpy())


def test_a_second_device(gpu):
    if gpu.count < 2:
        pytest.skip("there is only one GPU")
    x = integers(20, 4)
    with using_backend("reference"):
        expected = rf.aggregate(SIMPLE.graph(), x)
    graph = gpu.graph(SIMPLE, 1)
    for path in ("rows", "cusparse"):
        with cuda.preferring(path):
            assert_equal(rf.aggregate(graph, gpu.put(x, 1)), gpu.put(expected, 1))
    with raises(ValueError, "x must be on the graph's device, cuda:1, got cuda:0"):
        rf.aggregate(graph, gpu.put(x))


def test_only_without_determinism_are_candidates_tried_and_only_once(gpu):
    graph, x = gpu.graph(SIMPLE), gpu.put(integers(20, 8))
    sizes = [graph.nbytes]
    expected = rf.aggregate(graph, x)
    sizes.append(graph.nbytes)
    rf.set_deterministic(False)
    try:
        for _ in range(2):
            assert_equal(rf.aggregate(graph, x), expected)
            sizes.append(graph.nbytes)
    finally:
        rf.set_deterministic(True)
    # A candidate leaves its cuSPARSE workspace in the plan.
    assert sizes[0] == sizes[1] < sizes[2] == sizes[3]
    with cuda.counting_paths() as runs:
        rf.aggregate(graph, x)
    assert runs == {"rows": 1}
