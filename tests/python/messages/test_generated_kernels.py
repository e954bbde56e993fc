"""The CUDA kernels that are generated for messages: their results, and NVRTC's verdict."""

import re
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint
from torch_geometric.nn import ResGatedGraphConv

import rowfold as rf
from helpers import assert_close, assert_equal, randn, using_backend, with_gradients
from random_messages import F64, UNARY, case
from rowfold._compiler import cuda_source, on_gpu, program, slabs
from rowfold._compiler.sweep import Sweep
from rowfold._native import cuda, nvrtc, torch_arrays

# Light, medium and heavy rows, and one with no edges.
TARGETS = torch.tensor([0] * 3 + [2] * 200 + [3] * 1100 + [4])
EDGES = torch.stack([torch.arange(len(TARGETS)) % 7, TARGETS])[:, randn(len(TARGETS)).argsort()]


@pytest.fixture
def no_slabs(monkeypatch):
    monkeypatch.delattr(slabs, "run")


@pytest.mark.parametrize("seed", range(16))
def test_random_messages(gpu, seed, monkeypatch):
    # The emulator's tensors would get the CPU's rewrites.
    monkeypatch.setattr(
        program, "compiled", lambda roots, ends, *_: program.Program(roots, ends, False, False)
    )
    ours, theirs, inputs = case(seed, device=gpu.device)
    with cuda.counting_paths() as paths:
        actual = with_gradients(ours, *inputs)
    assert_close(actual, with_gradients(theirs, *inputs), ulps=2**16, terms=1)
    assert paths["compiled"]


def every_view(x_j, x_i, e, w):
    heads = (x_j * x_i.tanh()).view(-1, 3, 12)
    mixed = torch.cat([heads.sum(2), heads.amax(1)[:, 2:9], F.linear(e, w)], 1)
    return mixed.view(-1, 3, 5).transpose(1, 2).flatten(1) * e[:, :1]


@pytest.mark.parametrize(
    ("reduce", "dtype"), [("sum", torch.float32), ("max", F64), ("min", torch.float32), (None, F64)]
)
def test_rows_of_every_length(gpu, no_slabs, reduce, dtype):
    def run(edges, x_src, x_dst, e, w):
        graph = rf.Graph(edges, (8, 5))
        return rf.propagate(graph, every_view, reduce, x=(x_src, x_dst), e=e, w=w)

    shapes = (8, 36), (5, 36), (EDGES.shape[1], 2), (5, 2)
    inputs = [EDGES, *(randn(*shape, dtype=dtype, seed=i) for i, shape in enumerate(shapes))]
    with using_backend("reference"):
        expected = with_gradients(run, *inputs)
    actual = [x.cpu() for x in with_gradients(run, *gpu.put(inputs))]
    assert_close(actual, expected, ulps=64, terms=100)


def test_ties_and_nan_go_to_the_first_edge(gpu, no_slabs):
    def run(edges, e):
        return rf.propagate(rf.Graph(edges, (8, 5)), lambda e: e * 2, "max", e=e)

    e = randn(EDGES.shape[1], 3).clamp(max=0.5)
    e[300::100, 1], e[:, 2] = torch.nan, -torch.inf
    with using_backend("reference"):
        expected = with_gradients(run, EDGES, e)
    actual = [x.cpu() for x in with_gradients(run, *gpu.put([EDGES, e]))]
    assert_equal(*([x.nan_to_num(7.0) for x in each] for each in (actual, expected)))


def test_the_backward_pass_draws_the_same_mask(gpu, no_slabs):
    graph = rf.Graph(gpu.put(EDGES), (8, 5))
    x, e = (part.requires_grad_() for part in gpu.put([randn(8, 9), randn(EDGES.shape[1], 9)]))
    out = rf.propagate(graph, lambda x_j, e: F.dropout(x_j * e, 0.25), None, x=x, e=e)
    out.sum().backward()
    assert torch.equal(out == 0, e.grad == 0)
    assert 0.23 < (out == 0).float().mean() < 0.27


def test_an_index_out_of_range_is_refused(gpu):
    if gpu.device != "cpu":
        pytest.skip("a failed assertion would end the GPU's use in this process")
    graph, table = rf.Graph(EDGES, (8, 5)), randn(4, 3)
    with pytest.raises(RuntimeError, match="out of range for 4 rows"):
        rf.propagate(graph, lambda x_j, kind: x_j * table[kind], x=randn(8, 3), kind=TARGETS)


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_small_graph_runs_as_stock_except_in_a_checkpoint(gpu, reentrant):
    layer = rf.accelerate(ResGatedGraphConv(3, 3).to(gpu.device))
    x, edges = gpu.put(randn(8, 3)).requires_grad_(), gpu.put(EDGES[:, :40])
    checkpoint(layer, x, edges, use_reentrant=reentrant).sum().backward()
    assert layer.fallback_reason is None
    assert_close(torch.autograd.grad(layer(x, edges).sum(), x)[0], x.grad, terms=40)
    assert "faster on torch's own kernels" in layer.fallback_reason


@pytest.mark.usefixtures("unwarned")
def test_a_failure_to_compile_runs_slabs_and_is_reported(gpu, monkeypatch, capsys):
    def fail(*_):
        raise nvrtc.CompileError("NVRTC did not load")

    monkeypatch.setattr(type(torch_arrays.arrays_on(0)), "machine_code", fail)
    layer, x = ResGatedGraphConv(3, 11).double().to(gpu.device), gpu.put(randn(8, 3, dtype=F64))
    expected = layer(x, gpu.put(EDGES))
    with pytest.warns(UserWarning, match="on slabs: NVRTC did not load"):
        assert_close(rf.accelerate(layer)(x, gpu.put(EDGES)), expected, terms=1100)
    rf.report(layer, details=True)
    assert "on a GPU, on slabs: NVRTC did not load" in capsys.readouterr().out


@pytest.fixture
def compiler():
    pytest.importorskip("cuda.bindings", reason="this build of torch brings no NVRTC")


def sources_of(function, *inputs):
    """Those that a GPU would compile, for the sweeps that the CPU runs."""
    sweeps, run = {}, Sweep.run
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Sweep, "run", lambda self, *args: sweeps.setdefault(self) or run(self, *args))
        with_gradients(function, *inputs)
    for sweep in sweeps:
        for rows, part in on_gpu._by_direction([y for y in sweep.sinks if not on_gpu._obstacle(y)]):
            yield cuda_source.generate(part, rows, inputs[-1].dtype == F64).text


def each_function(x_j, e):
    # Without the sines, which keep a table in local memory.
    parts = [f(x_j + e).sum(1) for f in UNARY[:18] if f not in (torch.sin, torch.cos)]
    return F.dropout(torch.stack(parts, 1), 0.1)


@pytest.mark.parametrize(
    ("message", "widths", "reduce", "dtype", "architecture"),
    [
        (every_view, (36, 2), "max", torch.float32, 90),
        (every_view, (36, 2), "sum", F64, 75),
        (each_function, (8, 8), "sum", torch.float32, 80),
        (lambda x_j, x_i, e: (x_i + x_j + e).sigmoid() * x_j, (256, 256), "sum", torch.float32, 90),
    ],
)
def test_nvrtc_needs_no_local_memory(compiler, message, widths, reduce, dtype, architecture):
    def run(x, e, w):
        given = {"w": w} if message is every_view else {}
        return rf.propagate(rf.Graph(EDGES, 8), message, reduce, x=x, e=e, **given) + w.sum()

    shapes = (8, widths[0]), (EDGES.shape[1], widths[1]), (5, 2)
    sources = list(sources_of(run, *(randn(*shape, dtype=dtype) for shape in shapes)))
    assert len(sources) > 1
    for source in sources:
        options = (*nvrtc._OPTIONS, f"--gpu-architecture=sm_{architecture}", "--ptxas-options=-v")
        image, log = nvrtc.compile_source(source, options)
        assert image.startswith(b"\x7fELF")
        assert set(re.findall(r"(\d+) bytes (?:stack frame|spill)", log)) == {"0"}, log


def test_the_cache_on_disk(compiler, tmp_path, monkeypatch):
    source, compiled = 'extern "C" __global__ void f() {}', mock.Mock(wraps=nvrtc.compile_source)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(nvrtc, "compile_source", compiled)
    image = nvrtc.machine_code(source, 90)
    assert (nvrtc.machine_code(source, 90), compiled.call_count) == (image, 1)
    (path,) = tmp_path.rglob("*.cubin")
    path.write_bytes(path.read_bytes()[:-9])
    assert (nvrtc.machine_code(source, 90), compiled.call_count) == (image, 2)
    assert nvrtc.machine_code(source, 80) != image
    monkeypatch.setenv("XDG_CACHE_HOME", str(path))  # No folder can be made there.
    assert nvrtc.machine_code(source, 90) == image
    with pytest.raises(nvrtc.CompileError, match="expected a declaration"):
        nvrtc.machine_code("}", 90)
