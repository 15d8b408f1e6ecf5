"""The compiled sparse products against einsum, at every class of width."""

import numpy as np
import pytest

from arraydb_operators.kernels.sparse.fibre_products import add_hadamard, add_kronecker
from arraydb_operators.tensors.sparse.fibres import Fibres

GUARD = 1e300


def scattered(shape):
    """An array with empty slices, and its fibres below the first mode."""
    random = np.random.default_rng(0)
    x = np.where(random.random(shape) < 0.3, random.standard_normal(shape), 0)
    x[::3] = 0
    numbers = random.permutation(np.flatnonzero(x))
    return x, Fibres.of((numbers, x.flat[numbers]), shape, (0,), tuple(range(len(shape) - 1, 0, -1)))


def guarded(values):
    """A copy, and a larger array around it."""
    around = np.full(values.size + 32, GUARD)
    around[16:-16] = values.ravel()
    return around[16:-16].reshape(values.shape), around


def multiplied(product, fibres, matrices, shape):
    """In several calls, which cut through roots. The result begins as ones, to show that it is added to."""
    (out, around), count = guarded(np.ones(shape)), len(fibres.values)
    for first in range(0, count, 7):
        product(fibres.span(range(first, min(count, first + 7))), [guarded(each)[0] for each in matrices], out)
    assert (around[:16] == GUARD).all() and (around[-16:] == GUARD).all()
    return out - 1


@pytest.mark.parametrize("width", [1, 2, 3, 5, 7, 8, 9, 10, 11, 13, 16, 19, 29, 67])
def test_hadamard(width):
    x, fibres = scattered((11, 6, 9))
    matrices = [np.random.default_rng(side).standard_normal((side, width)) for side in (9, 6)]
    found = multiplied(add_hadamard, fibres, matrices, (11, width))
    np.testing.assert_allclose(found, np.einsum("ijk,kr,jr->ir", x, *matrices), atol=1e-12)


@pytest.mark.parametrize("widths", [(5,), (1, 4), (7, 3), (10, 1), (67, 2), (3, 2, 4), (3, 1, 2, 5)])
def test_kronecker(widths):
    x, fibres = scattered((11, 4, 3, 5, 6)[: len(widths) + 1])
    matrices = [np.random.default_rng(0).standard_normal(each) for each in zip(x.shape[:0:-1], widths, strict=True)]
    for matrix in reversed(matrices):
        x = np.tensordot(x, matrix, (1, 0))
    expected = x.reshape(11, -1)
    np.testing.assert_allclose(multiplied(add_kronecker, fibres, matrices, expected.shape), expected, atol=1e-12)


def test_shapes_that_disagree_are_refused():
    _, fibres = scattered((11, 6, 9))
    whole, matrices = range(len(fibres.values)), [np.ones((9, 2)), np.ones((6, 2))]
    with pytest.raises(ValueError, match="outside the result"):
        add_hadamard(fibres.span(whole), matrices, np.zeros((10, 2)))
    with pytest.raises(ValueError, match="different widths"):
        add_hadamard(fibres.span(whole), matrices, np.zeros((11, 3)))
    with pytest.raises(ValueError, match="different lengths"):
        add_hadamard(fibres.span(range(whole.stop + 1)), matrices, np.zeros((11, 2)))
