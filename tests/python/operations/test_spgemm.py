"""Sparse products, against SciPy's."""

import numpy as np
import pytest
import scipy.sparse as sp

import rowfold as rf
from graph_cases import every_case
from helpers import raises, using_threads
from rowfold.ops import products


def random_csr(rows, columns, entries, dtype=np.float32, seed=0):
    """Unsorted, with repeats."""
    rng = np.random.default_rng(seed)
    indptr = np.concatenate([[0], np.sort(rng.integers(entries + 1, size=rows - 1)), [entries]])
    data = rng.normal(size=entries) * 20
    data = data if np.dtype(dtype).kind == "f" else data.astype(np.int64) // 4 * 4
    parts = data.astype(dtype), rng.integers(columns, size=entries), indptr
    return sp.csr_array(parts, shape=(rows, columns))


def assert_like_scipy(a, b, exact=True):
    actual, expected = rf.spgemm(a, b), (a.tocsr() @ b.tocsr()).sorted_indices()
    assert (type(actual), actual.shape) == (type(expected), expected.shape)
    assert actual.dtype == expected.dtype
    np.testing.assert_array_equal(actual.indptr, expected.indptr)
    np.testing.assert_array_equal(actual.indices, expected.indices)
    np.testing.assert_allclose(
        actual.data, expected.data, rtol=0, atol=0 if exact else 1e-5 * abs(expected).max()
    )


@every_case
def test_two_hops_on_every_graph(case):
    sources, targets = case.edge_index.numpy()
    shape = case.num_dst, case.num_src
    a = sp.coo_array((np.ones(case.num_edges), (targets, sources)), shape=shape)
    assert_like_scipy(a, a.T)
    assert_like_scipy(a.T, a)


@pytest.mark.parametrize("columns", [1, 30, 5000, 300_000])
def test_short_long_and_full_rows(backend, columns):
    a, b = random_csr(40, 50, 300), random_csr(50, columns, 2000, seed=1)
    assert_like_scipy(a, b, exact=False)


@pytest.mark.parametrize("left", ["bool", "int8", "uint8", "int64", "uint64", "float32"])
@pytest.mark.parametrize("right", ["bool", "int8", "int32", "float32", "float64"])
def test_dtypes_combine_as_in_scipy(left, right):
    a, b = random_csr(9, 8, 30, "int8"), random_csr(8, 7, 30, "int8", seed=1)
    assert_like_scipy(abs(a).astype(left), b.astype(right))


@pytest.mark.parametrize("kind", [sp.csr_matrix, sp.csc_array, sp.coo_matrix, sp.lil_array])
def test_other_formats(kind):
    a = random_csr(9, 9, 30, "int64")
    assert_like_scipy(kind(a), a)
    assert_like_scipy(a, kind(a))


def test_terms_that_cancel_are_not_stored(backend):
    product = rf.spgemm(sp.csr_array([[1.0, 1.0]]), sp.csr_array([[2.0, np.nan, 1], [-2, 0, 1]]))
    np.testing.assert_array_equal(product.indices, [1, 2])
    np.testing.assert_array_equal(product.data, [np.nan, 2])


@pytest.mark.parametrize("entries", [0, 200])
def test_empty_columns_take_no_memory(backend, entries):
    a, b = random_csr(9, 8, 30, "int64"), random_csr(8, 64, entries, "int64", seed=1)
    spread = sp.csr_array((b.data, b.indices << 25, b.indptr), shape=(8, 2**31 - 1))
    actual, expected = rf.spgemm(a, spread), (a @ b).sorted_indices()
    np.testing.assert_array_equal(actual.indices, expected.indices << 25)
    np.testing.assert_array_equal(actual.data, expected.data)


def test_threads_change_no_bit_and_the_factors_stay_as_they_were():
    a = random_csr(3000, 3000, 30_000)
    indices = a.indices.copy()
    with using_threads(1):
        alone = rf.spgemm(a, a)
    with using_threads(3):
        shared = rf.spgemm(a, a)
    assert (alone != shared).nnz == 0
    np.testing.assert_array_equal(a.indices, indices)


def test_the_result_is_an_ordinary_matrix():
    a = random_csr(30, 30, 60, "int64")
    product, expected = rf.spgemm(a, a), (a @ a).toarray()
    assert rf.Graph.from_scipy(product).num_edges == np.count_nonzero(expected)
    product *= 2
    product.check_format(full_check=True)
    np.testing.assert_array_equal((product + product.T).toarray(), 2 * (expected + expected.T))


def test_a_result_that_cannot_fit_is_refused(backend):
    column = sp.csr_array(np.ones((100, 1), np.float32))
    assert rf.spgemm(column, column.T, max_bytes=80_000).nnz == 10_000
    with raises(
        MemoryError, "the product must fit in the memory allowed, which holds 9999 entries"
    ):
        rf.spgemm(column, column.T, max_bytes=79_999)


def test_counting_stops_at_the_available_memory(monkeypatch):
    monkeypatch.setattr(products.runtime, "available_bytes", lambda: 10**8)
    column = sp.csr_array(np.ones((10**6, 1), np.float32))  # The product has 10^12 entries.
    with raises(MemoryError, "holds 12500000 entries"):
        rf.spgemm(column, column.T)


def test_bad_input():
    a = random_csr(4, 4, 9)
    with raises(TypeError, "b must be a SciPy sparse matrix, got ndarray"):
        rf.spgemm(a, a.toarray())
    with raises(TypeError, "a must be float32, float64, integer or bool, got complex64"):
        rf.spgemm(a * 1j, a)
    with raises(ValueError, "b must have 4 rows, one for each column of a, got 3"):
        rf.spgemm(a, a[:3])
    with raises(ValueError, "b must have two dimensions of at most 2^31 - 1"):
        rf.spgemm(a, sp.csr_array((4, 2**31)))
    with raises(ValueError, "max_bytes must be at least 0"):
        rf.spgemm(a, a, max_bytes=-1)
    for dtype, index in (np.int32, -1), (np.int32, 4), (np.int64, 2**32):
        bad = a.copy()
        bad.indices = bad.indices.astype(dtype)
        bad.indices[5] = index
        with raises(IndexError, "must lie in [0, 4)"):
            rf.spgemm(a, bad)
    bad = a.copy()
    bad.indptr[2] = 100
    with raises(ValueError, "a.indptr must never decrease"):
        rf.spgemm(bad, a)


def test_the_result_is_not_copied(monkeypatch):
    written, kernel = [], products.calls.spgemm
    monkeypatch.setattr(products.calls, "spgemm", lambda *a: written.extend(kernel(*a)) or written)
    product = rf.spgemm(*[random_csr(50, 50, 400)] * 2)
    assert np.shares_memory(product.indices, written[1])
    assert np.shares_memory(product.data, written[2])
    assert product.data.flags.writeable
