"""`rf.sparse` against torch's dense products."""

import copy
import pickle

import pytest
import torch

import rowfold as rf
from helpers import KernelCalls, assert_close, assert_equal, compiled, raises, randn, with_gradients

F64 = torch.float64
DENSE = randn(5, 7, dtype=F64).relu()
X = randn(7, 3, dtype=F64, seed=1)
LAYOUTS = {"coo": torch.sparse_coo, "csr": torch.sparse_csr, "csc": torch.sparse_csc}
every_layout = pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
pytestmark = pytest.mark.filterwarnings("ignore:.*[sS]parse")

PRODUCTS = {
    "sparse.mm": torch.sparse.mm,
    "spmm": torch.spmm,
    "mm": torch.mm,
    "matmul": torch.matmul,
    "@": lambda a, x: a @ x,
    "method": lambda a, x: a.mm(x),
    "vector": lambda a, x: a @ x[:, 0],
    "transpose": lambda a, x: a.t() @ x[:5],
    "twice transposed": lambda a, x: a.T.T @ x,
    "from the left": lambda a, x: x[:5].T @ a,
}


@every_layout
@pytest.mark.parametrize("name", PRODUCTS)
def test_products(layout, name):
    product, planned = PRODUCTS[name], rf.sparse(DENSE.to_sparse(layout=layout))
    with KernelCalls() as kernels:
        actual = with_gradients(lambda x: product(planned, x), X)
    assert len(kernels.calls) == 2
    assert_close(actual, with_gradients(lambda x: product(DENSE, x), X))


@pytest.mark.parametrize("reduce", ["sum", "mean", "amax", "amin"])
def test_reductions(reduce):
    csr = DENSE.to_sparse_csr()
    with KernelCalls() as kernels:
        actual = torch.sparse.mm(rf.sparse(csr), X, reduce)
    assert kernels.calls
    assert_close(actual, torch.sparse.mm(csr, X, reduce))


def test_repeated_entries_add_up_and_values_get_gradients():
    entries = torch.tensor([[2, 0, 2, 1], [1, 6, 1, 1]])

    def product(plan):
        def function(values, x):
            return torch.sparse.mm(plan(torch.sparse_coo_tensor(entries, values, (5, 7))), x)

        return with_gradients(function, randn(4, dtype=F64), X)

    assert_close(product(rf.sparse), product(torch.Tensor.to_dense))


def test_a_parameter_is_read_afresh_in_every_step():
    parameter = torch.nn.Parameter(DENSE.to_sparse())
    planned = rf.sparse(parameter)
    for _ in range(2):
        parameter.grad = None
        out = planned @ X
        assert_close(out, parameter.to_dense() @ X)
        out.sum().backward()
        with torch.no_grad():
            parameter.sub_(parameter.grad)


def test_it_stands_for_the_tensor_elsewhere():
    coo = DENSE.to_sparse()
    planned = rf.sparse(coo)
    assert (planned.shape, planned.size(1), planned.is_sparse) == (coo.shape, 7, True)
    assert_equal((2 * planned + planned).to_dense(), 3 * DENSE)
    assert_close(torch.sparse.sum(planned), DENSE.sum())
    assert_close(torch.sparse.mm(planned, planned.t()).to_dense(), DENSE @ DENSE.T)
    assert rf.sparse(planned) is planned.to("cpu") is planned
    with pytest.raises(RuntimeError):
        planned @ X[:3]


def test_it_copies_converts_and_serves_as_a_buffer():
    module = torch.nn.Module()
    module.register_buffer("adj", rf.sparse(DENSE.to_sparse()))
    for duplicate in (copy.deepcopy(module), pickle.loads(pickle.dumps(module))):
        with KernelCalls() as kernels:
            assert_close(duplicate.float().adj @ X.float(), (DENSE @ X).float())
        assert kernels.calls


@pytest.mark.parametrize("name", ["spmm", "method", "sparse.mm", "@", "from the left"])
def test_compiled(name):
    square, x = DENSE[:, :5], randn(5, 5, dtype=F64)  # Shapes that would hide swapped factors.
    planned, product = rf.sparse(square.to_sparse_csr()), PRODUCTS[name]
    torch.compiler.reset()
    whole = name in ("spmm", "method")
    fast = torch.compile(lambda x: product(planned, x).tanh(), fullgraph=whole, backend="aot_eager")
    assert_close(with_gradients(fast, x), with_gradients(lambda x: product(square, x).tanh(), x))


def test_bad_input():
    with raises(TypeError, "adj must be a torch sparse tensor in COO, CSR or CSC layout"):
        rf.sparse(DENSE)
    with raises(ValueError, "adj must have two dimensions, both sparse, got shape [2, 2, 2]"):
        rf.sparse(torch.ones(2, 2, 2).to_sparse())


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
def test_a_checkpoint_or_another_change_in_place_is_seen(layout):
    module, other = torch.nn.Module(), 2 * DENSE.flip(0)
    module.register_buffer("adj", rf.sparse(DENSE.to_sparse(layout=layout)))
    module.load_state_dict(module.state_dict())
    module.load_state_dict({"adj": other.to_sparse(layout=layout)})
    with KernelCalls() as kernels:
        assert_close(module.adj @ X, other @ X)
        assert_close(module.adj.mul_(3) @ X, 3 * other @ X)
    assert len(kernels.calls) == 2


@pytest.mark.parametrize("how", ["method", "attribute"])
def test_a_gradient_asked_for_after_planning(how):
    planned = rf.sparse(DENSE.to_sparse())
    if how == "method":
        planned.requires_grad_()
    else:
        planned.requires_grad = True
    (planned @ X).sum().backward()
    assert_close(planned.grad.to_dense(), (DENSE != 0) * X.sum(1))


def test_transpose_stays_planned():
    planned, x = rf.sparse(DENSE.to_sparse()), randn(len(DENSE), 2, dtype=F64)
    with KernelCalls() as kernels:
        assert_close(torch.sparse.mm(planned.transpose(0, -1), x), DENSE.T @ x)
    assert kernels.calls
    assert len(planned) == len(DENSE)


CHANGES = {
    "scaled": lambda adj: adj.mul_(2),
    "values through NumPy": lambda adj: _parts(adj)[1].numpy().fill(3),
    "indices through NumPy": lambda adj: _parts(adj)[0].numpy().put(0, 0),
    "emptied": lambda adj: adj.zero_(),
    "copied into": lambda adj: adj.copy_(DENSE.flip(1).to_sparse(layout=adj.layout)),
}


def _parts(adj):
    """The indices that are not compressed, and the values."""
    if adj.is_sparse:
        return adj._indices()[1], adj._values()
    return adj.col_indices() if adj.layout == torch.sparse_csr else adj.row_indices(), adj.values()


@every_layout
@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("compiles", [False, True])
def test_a_change_to_the_tensor_itself_is_seen(layout, change, compiles):
    dense = DENSE.clone()
    dense[0, 0], dense[0, 1], dense[1, 0] = 0, 1, 1
    adj = dense.to_sparse(layout=layout)
    planned = rf.sparse(adj)

    def product(x):
        return torch.spmm(planned, x)

    product = compiled(product) if compiles else product
    before = product(X)
    if change == "copied into" and not adj.is_sparse:
        adj.copy_(dense.flip(1).to_sparse(layout=layout))  # It has to have as many entries.
    else:
        CHANGES[change](adj)
    assert_close(product(X), adj.to_dense() @ X)
    assert not torch.allclose(before, product(X))


def test_a_matrix_with_repeats_is_followed_too():
    adj = torch.sparse_coo_tensor([[0, 0], [1, 1]], [1.0, 2.0], (1, 2))
    planned = rf.sparse(adj)
    adj._values().mul_(2)
    assert (planned @ torch.ones(2)).item() == 6
    adj.requires_grad_()
    assert (planned @ torch.ones(2)).requires_grad


def test_a_transpose_needs_no_new_plan(planned):
    matrix = rf.sparse(DENSE.to_sparse())
    for _ in range(2):
        assert_close(matrix.t() @ X[:5], DENSE.T @ X[:5])
    assert len(planned) == 1
