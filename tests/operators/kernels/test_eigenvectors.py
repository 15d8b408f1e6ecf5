"""The compiled eigenvectors and Gram-Schmidt, against LAPACK."""

import numpy as np
import pytest

from arraydb_operators.kernels.subspaces.eigenvectors import leading_eigenpairs
from arraydb_operators.kernels.subspaces.orthonormal import gram_schmidt, orthonormal


def with_spectrum(energies, seed=0):
    turn = np.linalg.qr(np.random.default_rng(seed).standard_normal((len(energies),) * 2)).Q
    gram = turn * energies @ turn.T
    return (gram + gram.T) / 2


def assert_leading(gram, count, found):
    energies, vectors = found
    exact = np.linalg.eigvalsh(gram)[::-1]
    blur = 1e-15 * (10 + len(gram)) * exact[0]
    np.testing.assert_allclose(energies, exact[:count], rtol=0, atol=blur)
    np.testing.assert_allclose(vectors @ gram, energies[:, None] * vectors, rtol=0, atol=blur)
    np.testing.assert_allclose(vectors @ vectors.T, np.eye(count), rtol=0, atol=1e-14)


@pytest.mark.parametrize("side", [1, 2, 3, 4, 7, 8, 15, 16, 17, 31, 32, 33, 70, 145])
@pytest.mark.parametrize("scale", [1e-250, 1, 1e250])
def test_eigenpairs_of_every_size(side, scale):
    for energies in (np.linspace(2, 1, side), np.geomspace(1, 1e-9, side)):
        gram = with_spectrum(energies) * scale
        for count in {1, (side + 1) // 2, side}:
            assert_leading(gram, count, leading_eigenpairs(gram, count))


def test_matrices_that_fall_into_blocks():
    blocks = np.zeros((20, 20))
    blocks[2:7, 2:7], blocks[9:, 9:] = with_spectrum(np.arange(1, 6) + 0.5), with_spectrum(np.arange(11.0))
    path = 2 * np.eye(9) - np.eye(9, k=1) - np.eye(9, k=-1)  # Some of its eigenvectors have entries of exactly 0.
    for gram, count in [(np.diag([1.0, 4, 0, 2, 1.5]), 4), (blocks, 14), (np.ones((6, 6)), 1), (path, 9)]:
        assert_leading(gram, count, leading_eigenpairs(gram, count))


@pytest.mark.parametrize("gap", [0, 1e-16, 1e-15, 1e-14, 1e-13, 1e-11, 1e-8])
def test_close_eigenvalues_are_right_or_refused(gap):
    for seed in range(20):
        gram = with_spectrum([*(1 + gap * np.arange(6)), 0.5, 0.2, 0, 0], seed)
        for count in (1, 3, 7):
            if (found := leading_eigenpairs(gram, count)) or gap > 1e-12:
                assert_leading(gram, count, found)


@pytest.mark.parametrize("value", [0, np.nan, np.inf])
def test_a_matrix_without_a_scale_is_refused(value):
    assert leading_eigenpairs(np.full((3, 3), float(value)), 2) is None


@pytest.mark.parametrize("length", [3, 15, 16, 17, 50])
def test_gram_schmidt_keeps_within_its_rows(length):
    guarded = np.full((5, length + 2), 7.0)
    rows = guarded[1:4, 1:-1]
    rows[:] = np.random.default_rng(0).standard_normal(rows.shape)
    turn, triangle = np.linalg.qr(rows.T)
    assert gram_schmidt(rows, 1e-20)
    np.testing.assert_allclose(rows, (turn * np.sign(triangle.diagonal())).T, atol=1e-13)
    assert np.count_nonzero(guarded == 7) == guarded.size - rows.size


@pytest.mark.parametrize("apart", [1e-3, 1e-9, 1e-13, 0])
def test_nearly_dependent_rows(apart):
    random = np.random.default_rng(0)
    rows = random.standard_normal(20) + apart * random.standard_normal((6, 20))
    basis = orthonormal(rows)
    np.testing.assert_allclose(basis @ basis.T, np.eye(6), atol=1e-14)
    np.testing.assert_allclose(rows @ basis.T @ basis, rows, atol=1e-13)
