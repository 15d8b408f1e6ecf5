"""The compiled solver for a non-negative core, against SciPy's."""

from functools import reduce

import numpy as np
import pytest
from scipy.optimize import nnls

from arraydb_operators.kernels.least_squares import nonnegative_core as solver


@pytest.mark.parametrize("ranks", [(1,), (9,), (3, 1), (2, 3, 5), (17, 2, 3), (2, 3, 2, 3)])
def test_it_reaches_the_least_squares_solution(ranks, monkeypatch):
    random = np.random.default_rng(0)
    factors = [random.standard_normal((rank, 3 * rank + 2)) for rank in ranks]
    design, grams = reduce(np.kron, factors), [factor @ factor.T for factor in factors]
    x = np.cos(np.arange(len(design))) @ design + random.standard_normal(design.shape[1])
    right, start = (design @ x).reshape(ranks), np.ones(ranks)
    found = solver.nonnegative_core(start, grams, right, 3000)
    np.testing.assert_allclose(found.ravel(), nnls(design.T, x)[0], atol=1e-5)

    in_one_call = solver.nonnegative_core(start, grams, right, 7)
    monkeypatch.setattr(solver, "_WORK_PER_CALL", 1)
    np.testing.assert_array_equal(solver.nonnegative_core(start, grams, right, 7), in_one_call)
