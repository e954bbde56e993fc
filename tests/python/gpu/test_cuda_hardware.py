"""What only a real GPU can show: streams, CUDA graphs, waiting, autocast, compiled code."""

import json

import pytest
import torch

import rowfold as rf
import rowfold.nn
from graph_cases import Case, power_law
from helpers import assert_close, assert_equal, compiled, integers, randn, with_gradients
from layer_checks import LAYERS, layer_pair
from rowfold._native import cuda
from rowfold.cli import main

pytestmark = pytest.mark.gpu

NODES = 3000
CASE = Case(power_law(NODES, 6000).edge_index.unique(dim=1), NODES, NODES)
every_layer = pytest.mark.parametrize("name", LAYERS)
every_sum_path = pytest.mark.parametrize("path", ["rows", "cusparse"])


def layer_inputs(gpu):
    return gpu.put((randn(NODES, 16), CASE.edge_index))


def step_of(layer, x, edges):
    """A forward and backward pass that copies nothing from the host."""

    def step():
        # Nothing may keep this pass's autograd nodes, which remember their stream.
        leaves = [x.detach().requires_grad_(), *layer.parameters()]
        out = layer(leaves[0], edges)
        return [out.detach(), *torch.autograd.grad(out.square().sum(), leaves)]

    return step


def captured(gpu, step):
    with gpu.side_stream():
        for _ in range(3):
            step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = step()
    return graph, results


@every_sum_path
def test_work_is_queued_on_the_current_stream(gpu, path):
    graph, values = gpu.graph(CASE), gpu.put(integers(NODES, 16))
    with cuda.preferring(path):
        expected, x = rf.aggregate(graph, values), torch.zeros_like(values)
        with gpu.side_stream():
            rf.aggregate(graph, x)
            torch.cuda._sleep(200_000_000)  # On any other stream the kernel would read zeros.
            out = rf.aggregate(graph, x.copy_(values))
    assert_equal(out, expected)


@every_sum_path
def test_streams_share_a_graph(gpu, path):
    graph, inputs = gpu.graph(CASE), gpu.put([integers(NODES, 16, seed=i) for i in range(4)])
    torch.cuda.synchronize()
    with cuda.preferring(path):
        outputs = []
        for x in inputs:
            with torch.cuda.stream(torch.cuda.Stream()):
                outputs.append(rf.aggregate(graph.reversed(), x))
        torch.cuda.synchronize()
        assert_equal(outputs, [rf.aggregate(graph.reversed(), x) for x in inputs])


@every_layer
def test_a_warm_step_makes_torch_wait_for_nothing(gpu, name):
    # This sees torch's own calls. A wait in the back end fails the captures below.
    step = step_of(getattr(rowfold.nn, name)(16, 8).cuda(), *layer_inputs(gpu))
    expected = step()
    torch.cuda.set_sync_debug_mode("error")
    try:
        actual = step()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert_equal(actual, expected)


@pytest.mark.parametrize(
    ("name", "path", "dtype"),
    [
        *((name, "rows", torch.float32) for name in LAYERS),
        ("GCNConv", "cusparse", torch.float64),
        ("TransformerConv", "tiles", torch.float16),
    ],
)
def test_a_captured_step_replays_on_new_features(gpu, name, path, dtype):
    x, edges = layer_inputs(gpu)
    x, layer = x.to(dtype), getattr(rowfold.nn, name)(16, 16).to(gpu.device, dtype)
    step = step_of(layer, x, edges)
    with cuda.preferring(path), cuda.counting_paths() as runs:
        graph, results = captured(gpu, step)
        rf.empty_cache()
        x.copy_(x.flip(0))
        expected = step()
        graph.replay()
    assert set(runs) == {path}
    assert_close(results, expected, terms=1)


def test_each_replay_draws_a_new_dropout_mask_and_uses_it_in_both_passes(gpu):
    graph, scores = gpu.graph(CASE), gpu.put(randn(NODES, 1))
    sources = graph.edge_index[0]

    def step():
        value = torch.ones(NODES, 1, 1, device=gpu.device, requires_grad=True)
        out, weights = rf.gat(graph, scores, scores, value, dropout=0.5, return_weights=True)
        return weights.detach(), torch.autograd.grad(out.sum(), value)[0]

    replayed, (weights, gradient) = captured(gpu, step)
    masks = []
    for _ in range(2):
        replayed.replay()
        masks.append(weights != 0)
        assert_close(gradient[:, 0], torch.zeros_like(scores).index_add(0, sources, weights))
    assert not torch.equal(*masks)


@pytest.mark.filterwarnings("ignore:The CUDA Graph is empty")
def test_planning_during_a_capture_says_what_to_do(gpu):
    graph, x = gpu.graph(CASE), gpu.put(randn(NODES, 4))
    with gpu.capture(), pytest.raises(RuntimeError, match="once before the capture"):
        rf.aggregate(graph.reversed(), x)
    assert rf.aggregate(graph.reversed(), x).isfinite().all()


@every_layer
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=["f16", "bf16"])
def test_autocast_gives_pygs_dtype_and_nearly_float32s_values(gpu, name, dtype):
    ours, stock = (layer.cuda() for layer in layer_pair(name, 16, 8, dtype=torch.float32))
    x, edges = layer_inputs(gpu)
    with torch.autocast("cuda", dtype):
        out, *gradients = with_gradients(ours, x, edges)
        assert out.dtype == stock(x, edges).dtype
    expected = stock(x, edges)
    assert ours.fallback_reason is None
    assert (out - expected).norm() < 8 * torch.finfo(dtype).eps * expected.norm()
    assert all(gradient.isfinite().all() for gradient in gradients)


@pytest.mark.parametrize("name", ["GCNConv", "GATv2Conv"])
@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_inductor_follows_the_graph_that_it_is_given(gpu, name, mode):
    layer, (x, edges) = getattr(rowfold.nn, name)(16, 8).cuda(), layer_inputs(gpu)
    fast = compiled(layer, "inductor", mode=mode)
    for given in [edges] * 3 + [edges.flip(0)]:  # The third call would be a replay.
        torch.compiler.cudagraph_mark_step_begin()
        assert_close(step_of(fast, x, given)(), step_of(layer, x, given)(), ulps=1024, terms=1)


@pytest.mark.parametrize("model", ["gcn", "gat"])
def test_training(gpu, capsys, model):
    assert main(["train", "--device", "cuda", "--model", model, "--epochs", "20", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["fast_path"]
    assert report["losses"][-1] < report["losses"][0]
    assert report["peak_memory_bytes"] > 4 * report["graph"]["edges"]  # The plan is counted.


def test_every_benchmark_agrees_with_its_peers(gpu, capsys):
    quick = ["--generate", "300x6000", "--width", "32", "--repeats", "3", "--budget", "0.01"]
    assert main(["bench", "--device", "cuda", "--json", *quick]) == 0
    rows = {row["family"]: row for row in json.loads(capsys.readouterr().out)["results"]}
    assert "cuSPARSE" in rows["sum-backward"]["checked_against"]
    assert rows["gatv2"]["memory_ratio"] > 1
