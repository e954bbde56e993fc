"""The Ascend C operators, for MindSpore on an NPU. Never run on one: see docs/ascend.md.

Tensors are float32, but the rows that are aggregated may be float16. `cores` is at most the chip's
number of vector cores.
"""

import functools
from typing import Any

import mindspore as ms  # type: ignore[import-not-found]
import numpy as np

from rowfold._native import table_calls
from rowfold._native.arrays import NUMPY
from rowfold._native.calls import REDUCTIONS
from rowfold._native.mindspore import native
from rowfold._native.table_calls import StateKind, UpdateOptions, state_kinds
from rowfold.graph import Graph, check_graph
from rowfold.mindspore._native import Tensor, UncastCustom

# As in src/ascend/operators/definitions.cpp. The 910B has 40 or 48 vector cores.
_CORES = 40
_PLAN = ["stages", "segments", "edges"]
_HALVES = ("x", "out", "grad_out")
_ROW_DTYPES = (ms.float32, ms.float16)
_OPTIMIZERS = ("sgd", "adagrad", "rowwise_adagrad", "adam")
_STEP_OPTIONS = {
    "optimizer": int,
    "learning_rate": float,
    "eps": float,
    "beta1": float,
    "beta2": float,
    "step": int,
    "l2_decay": float,
    "weight_decay": float,
    "max_gradient": float,
}


def _operator(
    name: str,
    tensors: tuple[list[str], list[str], str],
    attributes: dict[str, Any],
    shape: Any,
    takes_half: bool = True,
) -> Any:
    """`tensors` names the required inputs, the optional ones, and the output."""
    required, optional, output = tensors
    info, kinds = ms.ops.CustomRegOp(name), ms.ops.DataType
    for index, tensor in enumerate([*required, *optional]):
        info.input(index, tensor, "optional" if tensor in optional else "required")
    info.output(0, output, "required")
    for attribute, kind in attributes.items():
        info.attr(attribute, "required", kind.__name__)
    for rows in [kinds.F32_Default, kinds.F16_Default] if takes_half else [kinds.F32_Default]:
        special = dict.fromkeys(_PLAN, kinds.I32_Default) | dict.fromkeys(_HALVES, rows)
        info.dtype_format(
            *(special.get(tensor, kinds.F32_Default) for tensor in [*required, *optional, output])
        )

    def dtype(*given: Any) -> Any:
        return given[required.index("x")] if output in _HALVES else ms.float32

    return UncastCustom(name, shape, dtype, "aot", None, info.target("Ascend").get_op_info())


@functools.lru_cache(16)
def _spmm(rows: int) -> Any:
    tensors = ([*_PLAN, "x"], ["edge_weight"], "out")
    return _operator("RowfoldSpmm", tensors, {"rows": int}, lambda *shapes: [rows, shapes[3][1]])


@functools.cache
def _weight_gradient() -> Any:
    inputs = ["edges", "x", "grad_out"]
    return _operator(
        "RowfoldWeightGradient", (inputs, [], "grad_weight"), {}, lambda *shapes: [shapes[0][0]]
    )


@functools.cache
def _update() -> Any:
    optional = ["first_state", "second_state", "sample_weights"]
    tensors = ([*_PLAN, "grad_out", "weights"], optional, "done")
    return _operator("RowfoldEmbeddingUpdate", tensors, _STEP_OPTIONS, lambda *_: [1], False)


def _upload(plan: Any) -> tuple[Tensor, ...]:
    matrices = (np.frombuffer(words, np.int32).reshape(-1, columns) for words, columns in plan)
    return tuple(ms.Tensor(matrix.copy()) for matrix in matrices)


def _check(name: str, tensor: Tensor, shape: tuple[int, ...], takes_half: bool = False) -> None:
    # The kernels trust their plan, and cannot see where a tensor ends.
    if takes_half and tensor.dtype not in _ROW_DTYPES:
        raise TypeError(f"{name} must be float32 or float16, got {tensor.dtype}")
    if not takes_half and tensor.dtype != ms.float32:
        raise TypeError(f"{name} must be float32, got {tensor.dtype}")
    if tensor.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, got shape {tensor.shape}")


def _check_cores(cores: int) -> None:
    if not isinstance(cores, int | np.integer):
        raise TypeError(f"cores must be an integer, got {cores!r}")
    if cores < 1:
        raise ValueError(f"cores must be at least 1, got {cores}")


def _update_options(optimizer: str, options: dict[str, float]) -> UpdateOptions:
    result = UpdateOptions()
    result.optimizer = table_calls.OPTIMIZERS[optimizer]
    for name, value in options.items():
        setattr(result, name, _STEP_OPTIONS[name](value))
    return result


def _check_options(caller: str, optimizer: str, options: dict[str, float]) -> None:
    """The CPU's kernel judges the values, by an update of nothing."""
    if optimizer not in _OPTIMIZERS:
        raise ValueError(f"optimizer must be one of {', '.join(_OPTIMIZERS)}, got {optimizer!r}")
    if unknown := sorted(options.keys() - (_STEP_OPTIONS.keys() - {"optimizer"})):
        raise TypeError(f"{caller} has no option {unknown[0]}")
    ids, offsets = np.zeros(0, np.int64), np.zeros(1, np.int64)
    batch = table_calls.prepare(NUMPY, [(1, 1)], [0], "sum", ids, offsets)
    written, grad = (np.zeros(1, np.float32), None, None), np.zeros(0, np.float32)
    rule = _update_options("sgd", options)
    table_calls.update(NUMPY, batch, rule, written, grad, None, None, (None, None))


def _step_values(optimizer: str, options: dict[str, float]) -> list[float]:
    defaults, given = UpdateOptions(), options | {"optimizer": _OPTIMIZERS.index(optimizer)}
    return [kind(given.get(name, getattr(defaults, name))) for name, kind in _STEP_OPTIONS.items()]


def _state_shapes(optimizer: str, rows: int, dim: int) -> list[tuple[int, ...]]:
    shapes = {StateKind.row: (rows,), StateKind.element: (rows, dim)}
    return [shapes[kind] for kind in state_kinds(optimizer) if kind in shapes]


def _check_written(weights: Tensor, states: tuple[Tensor, ...], optimizer: str) -> None:
    rows, dim = weights.shape[0], weights.shape[-1]
    _check("weights", weights, (rows, dim))
    shapes = _state_shapes(optimizer, rows, dim)
    if len(states) != len(shapes):
        raise ValueError(f"{optimizer} takes {len(shapes)} states, got {len(states)}")
    for state, shape in zip(states, shapes, strict=True):
        _check("a state", state, shape)
    if not all(tensor.is_contiguous() for tensor in (weights, *states)):
        raise ValueError("weights and states must be contiguous, since they are written in place")


class Aggregate(ms.nn.Cell):
    """`rowfold.aggregate` on one graph, with "sum", "mean" or "gcn", and `x` of `[num_src, F]`.

    `edge_weight`, a NumPy array of `[E]`, is fixed. The gradient of `x` is the same operator on
    the transpose. `x` may be float16, and is then summed in float32.
    """

    def __init__(
        self, g: Graph, reduce: str = "sum", edge_weight: Any = None, cores: int = _CORES
    ) -> None:
        super().__init__()
        check_graph(g)
        _check_cores(cores)
        if reduce not in ("sum", "mean", "gcn"):
            raise ValueError(f"reduce must be one of sum, mean, gcn, got {reduce!r}")
        if reduce == "gcn" and edge_weight is not None:
            raise ValueError("reduce='gcn' takes no edge_weight")
        self.weight = None if edge_weight is None else ms.Tensor(edge_weight)
        if self.weight is not None:
            _check("edge_weight", self.weight, (g.num_edges,))
        self.plan, self.transpose = (
            _upload(native.plan_spmm(g._plan(), REDUCTIONS[reduce], transposed, cores))
            for transposed in (False, True)
        )
        self.num_src, self.num_dst = g.num_src, g.num_dst
        self.forward_op, self.backward_op = _spmm(g.num_dst), _spmm(g.num_src)

    def construct(self, x: Tensor) -> Tensor:
        _check("x", x, (self.num_src, x.shape[-1]), True)
        return self.forward_op(*self.plan, x, self.weight, self.num_dst)

    def bprop(self, x: Tensor, out: Tensor, grad: Tensor) -> Any:
        return (self.backward_op(*self.transpose, grad, self.weight, self.num_src),)


class WeightedAggregate(Aggregate):
    """`Aggregate` with "sum" or "mean", called with `x` and a float32 `edge_weight` of `[E]`.

    Both get gradients.
    """

    def __init__(self, g: Graph, reduce: str = "sum", cores: int = _CORES) -> None:
        if reduce not in ("sum", "mean"):
            raise ValueError(f"reduce must be one of sum, mean, got {reduce!r}")
        super().__init__(g, reduce, None, cores)
        self.num_edges = g.num_edges
        (self.edges,) = _upload([native.plan_weight_gradient(g._plan(), REDUCTIONS[reduce])])
        self.weight_op = _weight_gradient()

    def construct(self, x: Tensor, edge_weight: Tensor) -> Tensor:  # type: ignore[override]
        _check("x", x, (self.num_src, x.shape[-1]), True)
        _check("edge_weight", edge_weight, (self.num_edges,))
        return self.forward_op(*self.plan, x, edge_weight, self.num_dst)

    def bprop(  # type: ignore[override]
        self, x: Tensor, edge_weight: Tensor, out: Tensor, grad: Tensor
    ) -> Any:
        grad_x = self.backward_op(*self.transpose, grad, edge_weight, self.num_src)
        if self.num_edges == 0:
            return grad_x, edge_weight
        return grad_x, self.weight_op(self.edges, x, grad)


def update_table(
    weights: Tensor,
    states: tuple[Tensor, ...],
    grad_out: Tensor,
    ids: Any,
    offsets: Any,
    optimizer: str = "sgd",
    pooling: str = "sum",
    sample_weights: Tensor | None = None,
    cores: int = _CORES,
    **options: float,
) -> None:
    """The backward pass of one `[rows, dim]` table and its optimizer's step, in place.

    For PyNative mode. `ids` and `offsets` (`[bags + 1]`) are NumPy arrays, since the host plans
    each step. `states` holds one tensor for "adagrad" (`[rows, dim]`) and "rowwise_adagrad"
    (`[rows]`), and two for "adam". `options` are learning_rate, eps, beta1, beta2, step, l2_decay,
    weight_decay and max_gradient.
    """
    _check_options("update_table", optimizer, options)
    _check_cores(cores)
    if pooling not in ("sum", "mean", "none"):
        raise ValueError(f"pooling must be one of sum, mean, none, got {pooling!r}")
    _check_written(weights, states, optimizer)
    rows, dim = weights.shape
    batch = table_calls.prepare(NUMPY, [(rows, dim)], [0], pooling, ids, offsets)
    _check("grad_out", grad_out, (batch.out_size // dim, dim))
    if sample_weights is not None:
        _check("sample_weights", sample_weights, (batch.num_ids,))
    if batch.num_ids == 0:
        return

    values = _step_values(optimizer, options)
    plan, both_states = _upload(native.plan_update(batch, cores)), (*states, None, None)[:2]
    # This operator makes no input contiguous by itself.
    if sample_weights is not None:
        sample_weights = sample_weights.contiguous()
    _update()(*plan, grad_out.contiguous(), weights, *both_states, sample_weights, *values)
