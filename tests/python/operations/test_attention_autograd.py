"""Attention as a torch operator: derivatives, what it saves, registration and the compiler."""

import gc
from functools import partial

import pytest
import torch
from torch.autograd import forward_ad
from torch.utils._pytree import tree_leaves, tree_map_only

import rowfold as rf
from attention_cases import (
    all_options,
    arguments,
    attend,
    attending,
    bare_and_loaded,
    every_function,
    every_option,
)
from graph_cases import CASES, MIXED, SMALL
from helpers import (
    assert_close,
    assert_equal,
    assert_two_derivatives,
    compiled,
    randn,
    saved_sizes,
    with_gradients,
)
from rowfold._native.attention_calls import Inputs, Options

F64 = torch.float64


def leaves(args):
    return {key: arg.requires_grad_() for key, arg in args.items() if torch.is_tensor(arg)}


@every_option
def test_derivatives(name, options):
    args, function = arguments(name, SMALL, options, size=2, dtype=F64), attending(name, SMALL)
    inputs = leaves(args)
    assert_two_derivatives(
        lambda *tensors: function(args | dict(zip(inputs, tensors, strict=True))), *inputs.values()
    )


def test_edge_softmax_derivatives(backend):
    score = randn(SMALL.num_edges, 2, dtype=F64).requires_grad_()
    assert_two_derivatives(partial(rf.edge_softmax, SMALL.graph()), score)


def test_derivatives_where_one_tensor_plays_every_part():
    graph, x = CASES["loops"].graph(), randn(4, 2, 2, dtype=F64).requires_grad_()
    assert_two_derivatives(lambda x: rf.dot_attention(graph, x, x, x), x)
    assert_two_derivatives(lambda x: rf.gatv2(graph.reversed().with_self_loops(), x, x, x[0]), x)


@bare_and_loaded
@pytest.mark.parametrize("case", [MIXED, CASES["no edges"], CASES["no nodes"]])
@pytest.mark.parametrize("output", [0, -1], ids=["first output", "last output"])
def test_the_differentiable_backward_agrees_with_the_kernel(name, options, case, output):
    args = arguments(name, case, options, dtype=F64)
    if "edge_score" in args:
        args["edge_score"][case.edge_index[1] < 3] = -torch.inf
    inputs = list(leaves(args).values())
    loss = tree_leaves(attend(name, case.graph(), args))[output].sin().sum()
    gradients = partial(torch.autograd.grad, loss, inputs, materialize_grads=True)
    assert_close(gradients(create_graph=True), gradients(), terms=1)


@every_function
@pytest.mark.parametrize("options", [(), ("dropout",)], ids=str)
def test_nothing_of_edge_size_is_saved(name, options):
    args = arguments(name, MIXED, options)
    leaves(args)
    sizes = saved_sizes(lambda: attend(name, MIXED.graph(), args))
    assert 0 < sum(sizes) < MIXED.num_edges


@every_function
def test_backward_outlives_the_graph_even_if_saved_tensors_are_copied(name):
    def function(args):
        with torch.autograd.graph.saved_tensors_hooks(torch.clone, torch.clone):
            out = attend(name, SMALL.graph(), args)
        gc.collect(0)
        return out

    args = arguments(name, SMALL, ("dropout",))
    assert_equal(with_gradients(function, args), with_gradients(attending(name, SMALL), args))


@every_function
def test_changing_the_saved_output_raises_as_it_does_for_torchs_softmax(name):
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        with_gradients(lambda a: attend(name, SMALL.graph(), a).mul_(2), arguments(name, SMALL))


@every_function
def test_forward_mode_is_refused_and_not_taken_for_zero(name):
    with forward_ad.dual_level():
        args = {key: forward_ad.make_dual(a, a) for key, a in arguments(name, SMALL).items()}
        with pytest.raises(RuntimeError, match="forward-mode"):
            attend(name, SMALL.graph(), args)


@bare_and_loaded
def test_autocast_and_the_default_device_change_nothing(name, options):
    args, function = arguments(name, MIXED, options), attending(name, MIXED)
    expected = function(args)
    for context in (torch.autocast("cpu"), torch.device("meta")):
        with context:
            actual = function(args)
        assert_equal(actual, expected)


def operator_inputs(score):
    def leaf(*shape, dtype=F64):
        return randn(*shape, dtype=dtype, seed=len(shape)).requires_grad_()

    half = partial(leaf, dtype=torch.bfloat16)
    ends = leaf(5, 2, 3), leaf(4, 2, 3)
    return {
        "none": Inputs(edge_score=leaf(8, 2)),
        "gat": Inputs(*(leaf(n, 2, dtype=torch.float32) for n in (5, 4)), half(5, 2, 3)),
        "gatv2": Inputs(*ends, None, leaf(2, 3), leaf(8, 4), leaf(4, 2, 3), edge_weight=leaf(8, 2)),
        "dot": Inputs(*ends, leaf(5, 2, 6), edge_feat=leaf(8, 4), edge_query=leaf(4, 2, 4)),
    }[score]


@pytest.mark.parametrize("score", ["none", "gat", "gatv2", "dot"])
def test_opcheck(score):
    # The checks copy the key, and a copy does not keep the plan alive: `key` does.
    key, options = SMALL.operator_key(), Options(score, 0.2, 0.5, 0.25, torch.tensor([7]))
    args = *key, *options, *operator_inputs(score), score != "gatv2", SMALL.num_dst
    results = torch.library.opcheck(torch.ops.rowfold.attention.default, args)
    assert set(results.values()) == {"SUCCESS"}


def test_opcheck_of_the_backward_pass():
    inputs = tree_map_only(torch.Tensor, torch.detach, operator_inputs("gatv2"))
    common = *SMALL.operator_key(), *Options("gatv2", 0.2), *inputs
    out, _, _, softmax = torch.ops.rowfold.attention(*common, False, SMALL.num_dst)
    args = *common, out, None, None, softmax, -out, None, None, [t is not None for t in inputs]
    results = torch.library.opcheck(torch.ops.rowfold.attention_backward.default, args)
    assert set(results.values()) == {"SUCCESS"}


@every_function
def test_a_compiled_function_takes_a_graph(name):
    graph = MIXED.graph()
    for options in (("return_weights",), *all_options(name)):
        args = arguments(name, MIXED, options, dtype=F64)
        fast = compiled(lambda graph, args: getattr(rf, name)(graph, **args))
        torch.manual_seed(0)
        actual = with_gradients(fast, graph, args)
        assert_close(actual, with_gradients(partial(attend, name), graph, args))


def test_compiled_edge_softmax():
    graph, score = MIXED.graph(), randn(MIXED.num_edges, 2, 3)
    actual = with_gradients(compiled(rf.edge_softmax), graph, score)
    assert_equal(actual, with_gradients(rf.edge_softmax, graph, score))


@bare_and_loaded
def test_inference_mode(name, options):
    args, function = arguments(name, SMALL, options), attending(name, SMALL)
    with torch.inference_mode():
        actual = function(tree_map_only(torch.Tensor, torch.clone, args))
    assert_equal(actual, function(args))
