"""A planned sparse matrix, for code that calls `torch.sparse.mm(adj, x)` and uses no layer."""

import itertools
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from rowfold._system.extras import require

require("torch", "rowfold.sparse", only=("torch",))

import torch  # noqa: E402
from torch import Tensor  # noqa: E402
from torch.utils._pytree import tree_map_only  # noqa: E402

from rowfold._native import keys  # noqa: E402
from rowfold._native.torch_arrays import missing_backend  # noqa: E402
from rowfold._native.torch_operators import fake_key, register  # noqa: E402
from rowfold._torch import derived_plans, plan_cache  # noqa: E402
from rowfold._torch.library import edge_count  # noqa: E402
from rowfold.graph import Graph  # noqa: E402
from rowfold.ops.aggregation import aggregate  # noqa: E402

_PRODUCTS = (torch.sparse.mm, torch.spmm, torch.mm, torch.matmul, Tensor.mm, Tensor.matmul)
_REDUCTIONS = {"sum": "sum", "mean": "mean", "amax": "max", "amin": "min"}
_REDUCTIONS |= {"max": "max", "min": "min"}
_CONVERSIONS = ("to", "cpu", "cuda", "float", "double", "half", "bfloat16", "coalesce")

_numbers = itertools.count()
_matrices: "weakref.WeakValueDictionary[int, SparseMatrix]" = weakref.WeakValueDictionary()


def sparse(adj: "Tensor | SparseMatrix") -> "SparseMatrix":
    """Plan a COO, CSR or CSC matrix once, for `torch.sparse.mm`, `torch.spmm` and `@`.

    Products with a dense tensor run on rowfold's kernels, and are differentiable in both factors.
    In every other use the result stands for `adj`, and it follows any change that is made to `adj`.
    """
    if isinstance(adj, SparseMatrix):
        return adj
    layouts = (torch.sparse_coo, torch.sparse_csr, torch.sparse_csc)
    if not isinstance(adj, Tensor) or adj.layout not in layouts:
        found = adj.layout if isinstance(adj, Tensor) else type(adj).__name__
        raise TypeError(f"adj must be a torch sparse tensor in COO, CSR or CSC layout, got {found}")
    if adj.dim() != 2 or adj.dense_dim() != 0:
        raise ValueError(f"adj must have two dimensions, both sparse, got shape {list(adj.shape)}")
    if reason := missing_backend(adj.device.type):
        raise RuntimeError(f"adj cannot be planned: {reason}")
    matrix = SparseMatrix(adj)
    matrix.entries()
    return matrix


class SparseMatrix:
    """What `rowfold.sparse` returns. `tensor` is torch's matrix, and `graph` is its plan."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor, self._form = tensor, _Form.of(tensor)
        # The compiler cannot look into a sparse tensor, so an operator finds it by this number.
        number = next(_numbers)
        _matrices[number], self._handle = self, torch.tensor([number], device="cpu")

    def entries(self, merged: bool = False) -> tuple[Graph, Tensor]:
        """The plan and the value of each edge, as `tensor` has them now."""
        form = self._current_form()
        if not torch.compiler.is_compiling() or form.requires_grad:
            return derived_plans.matrix_entries(self.tensor, merged)
        key, values = _read_entries(self._handle, merged, *form[:4])
        graph = Graph._from_key(key, form.columns, form.rows, form.device)
        return graph, values

    def _current_form(self) -> "_Form":
        if not torch.compiler.is_compiling():
            self._form = _Form.of(self.tensor)
        return self._form

    @property
    def graph(self) -> Graph:
        return self.entries()[0]

    def t(self) -> "SparseMatrix":
        transpose = self.tensor.t()
        # A COO matrix copies its indices, and the copy would be planned all over again.
        if transpose.is_sparse and not transpose.requires_grad:
            plan_cache.adopt(transpose._indices(), self.graph._plan(), False)
        return SparseMatrix(transpose)

    T = property(t)

    def transpose(self, dim0: int, dim1: int) -> "SparseMatrix":
        return self if range(2)[dim0] == range(2)[dim1] else self.t()

    def __matmul__(self, x: Any) -> Any:
        return _apply(torch.matmul, self, x)

    def __rmatmul__(self, x: Any) -> Any:
        return _apply(torch.matmul, x, self)

    mm = matmul = __matmul__

    @classmethod
    def __torch_function__(
        cls, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if torch.compiler.is_dynamo_compiling() and function in (Tensor.matmul, Tensor.__matmul__):
            # Dynamo presents both `adj @ x` and `x @ adj` as the second, so only Python can tell.
            torch._dynamo.graph_break()
        return _apply(function, *args, **(kwargs or {}))

    def __getattr__(self, name: str) -> Any:
        if name == "tensor" or name.startswith("__"):
            raise AttributeError(name)
        found = getattr(self.tensor, name)
        if name.endswith("_") and callable(found):
            return partial(self._change, found)
        if name not in _CONVERSIONS:
            return found

        def convert(*args: Any, **kwargs: Any) -> "SparseMatrix":
            converted = found(*args, **kwargs)
            return self if converted is self.tensor else sparse(converted)

        return convert

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("requires_grad", "data"):
            self._change(setattr, self.tensor, name, value)
        elif name == "grad":
            self.tensor.grad = value
        else:
            super().__setattr__(name, value)

    def _change(self, method: Callable[..., Any], *args: Any, **kwargs: Any) -> "SparseMatrix":
        """Run an in-place method of the tensor, as `load_state_dict` does."""
        _apply(method, *args, **kwargs)
        self._current_form()
        return self

    def __len__(self) -> int:
        return self._current_form().rows

    def __reduce__(self) -> tuple[Any, ...]:
        return sparse, (self.tensor,)

    def __repr__(self) -> str:
        return f"rowfold.sparse({self.tensor!r})"


def _forward_operator(name: str) -> None:
    # Python looks operators up on the class, where __getattr__ is not asked.
    setattr(SparseMatrix, name, lambda *args: _apply(getattr(Tensor, name), *args))


_OPERATORS = ("add", "radd", "sub", "rsub", "mul", "rmul", "truediv", "neg", "abs", "pow")
for _name in (*_OPERATORS, "getitem"):
    _forward_operator(f"__{_name}__")
for _name, _method in {"iadd": "add_", "isub": "sub_", "imul": "mul_", "itruediv": "div_"}.items():
    setattr(SparseMatrix, f"__{_name}__", lambda self, x, name=_method: getattr(self, name)(x))


class _Form(NamedTuple):
    """What a compiled program takes for granted about a matrix."""

    rows: int
    columns: int
    dtype: torch.dtype
    device: torch.device
    requires_grad: bool

    @staticmethod
    def of(tensor: Tensor) -> "_Form":
        return _Form(
            len(tensor), tensor.shape[1], tensor.dtype, tensor.device, tensor.requires_grad
        )


def _run_entries(handle: Tensor, merged: bool, *form: Any) -> tuple[Tensor, Tensor]:
    matrix = _matrices[int(handle)]
    if matrix._current_form() != (*form, False):
        raise RuntimeError(
            "the sparse matrix has changed its shape, dtype, device or requires_grad since it was "
            "compiled. The next call compiles it again"
        )
    graph, values = derived_plans.matrix_entries(matrix.tensor, merged)
    return torch.from_numpy(keys.register(graph._plan())), values.clone()


def _fake_entries(handle: Tensor, merged: bool, *form: Any) -> tuple[Tensor, Tensor]:
    return fake_key(), handle.new_empty(edge_count(), dtype=form[2], device=form[3])


_read_entries = register(
    "matrix_entries(Tensor handle, bool merged, SymInt rows, SymInt columns, ScalarType dtype, "
    "Device device) -> (Tensor, Tensor)",
    _run_entries,
    _fake_entries,
)


def _apply(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    if function in _PRODUCTS and len(args) >= 2 and all(name == "reduce" for name in kwargs):
        a, b = args[:2]
        reduce = _REDUCTIONS.get(args[2] if len(args) > 2 else kwargs.get("reduce", "sum"))
        if isinstance(a, SparseMatrix) and reduce and _fits(b, 0, a._current_form()):
            graph, values = a.entries(merged=reduce != "sum")
            return aggregate(graph, b, reduce, values)
        if isinstance(b, SparseMatrix) and reduce == "sum" and _fits(a, -1, b._current_form()):
            graph, values = b.entries()
            return aggregate(graph.reversed(), a.t(), "sum", values).t().contiguous()
    args, kwargs = tree_map_only(SparseMatrix, lambda matrix: matrix.tensor, (args, kwargs))
    return function(*args, **kwargs)


def _fits(x: Any, dim: int, form: _Form) -> bool:
    """Whether the kernels take this factor. For any other, torch has a result or an error."""
    if not isinstance(x, Tensor) or x.layout != torch.strided or x.dim() not in (1, 2):
        return False
    dtype, size = form.dtype, form.columns if dim == 0 else form.rows
    lowered = dtype == torch.float32 and torch.is_autocast_enabled(x.device.type)
    return x.shape[dim] == size and x.is_floating_point() and (x.dtype == dtype or lowered)
