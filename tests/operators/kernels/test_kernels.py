import numpy as np
import pytest

from arraydb_operators.kernels.subspaces.orthonormal import orthonormal
from arraydb_operators.runtime import scratch
from textbook import g


@pytest.mark.parametrize("rows", [g(5, 2000) - 0.5, g(5, 2000) * 1e-9 + 1, np.zeros((5, 2000)), g(3, 4)])
def test_orthonormal_rows_span_the_given_ones(rows):
    basis = orthonormal(rows)
    np.testing.assert_allclose(basis @ basis.T, np.eye(len(rows)), atol=1e-13)
    np.testing.assert_allclose(rows @ basis.T @ basis, rows, atol=1e-11)


def test_scratch_memory_is_reused_only_when_no_view_of_it_is_left():
    first = scratch.full((300, 100), 1.0, float)
    address, view = first.ctypes.data, first.T[5:].view(np.int64)[::2].view(float)
    del first
    others = [scratch.full((300, 100), 2.0, float) for _ in range(3)]
    assert (view == 1).all() and address not in [each.ctypes.data for each in others]
    del view
    assert address in [each.ctypes.data for each in [scratch.empty((100, 300), float) for _ in range(300)]]


def test_scratch_results_are_numpys():
    x = np.random.default_rng(0).standard_normal((200, 200)).astype(np.float32)
    for function, operands in [(np.add, (x, x[0].astype(float))), (np.less, (x, np.asarray(0))), (np.exp, (x.T,))]:
        found, expected = scratch.apply(function, *operands), function(*operands)
        np.testing.assert_array_equal(found, expected, strict=True)
        assert found.strides == expected.strides
    for values in (x, x > 1, (100 * x).astype(np.int8), np.where(x > 1, np.nan, x.astype(float))):
        operands = x > 0, values, values[0, :1]
        np.testing.assert_array_equal(scratch.where(*operands), np.where(*operands), strict=True)
