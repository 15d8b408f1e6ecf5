"""PARAFAC2's kernels against NumPy, at sizes that do not fill their vectors."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from arraydb_operators.kernels.parafac2.direct_fitting import FREE, direct_sweeps, side_by_side, work_space
from arraydb_operators.kernels.parafac2.lanes import in_lanes
from arraydb_operators.kernels.parafac2.residual_products import residual_in_basis, residual_sums


@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 5, 17), (2, 8, 32)])
def test_the_products_of_a_residual(shape):
    random, (count, length, width) = np.random.default_rng(0), shape
    guarded = np.full((count, length + 1, width + 1), 1e9)
    values = guarded[:, :-1, :-1]
    values[:] = np.where(random.random(shape) < 0.3, np.nan, random.random(shape))
    scores, shared, basis = random.random((count, 3, length)), random.random((3, width)), random.random((5, width))
    residual = np.nan_to_num(values - scores.mT @ shared)
    sums, squares = residual_sums(values, scores, shared)
    assert_allclose(sums, (scores @ residual).sum(0), atol=1e-12)
    assert squares == pytest.approx(np.sum(residual**2))
    assert_allclose(residual_in_basis(values, scores, shared, basis), basis @ residual.mT, atol=1e-12)


@pytest.mark.parametrize(("count", "rank", "side"), [(1, 1, 2), (19, 3, 5), (33, 5, 10)])
def test_a_sweep_is_that_of_the_direct_fitting(count, rank, side):
    random = np.random.default_rng(0)
    slices, factors = (
        random.standard_normal((count, side, side)),
        [random.random((rank, n)) for n in (count, rank, side)],
    )
    roots, found = in_lanes(slices), side_by_side(*factors)
    work = work_space(roots, found)
    direct_sweeps(roots, side_by_side(np.eye(side)), found, tuple(work), np.full(3, FREE), np.sum(slices**2), 0.0, 1)

    left, _, right = np.linalg.svd(slices @ np.einsum("rk,rp,ri->kip", *factors), full_matrices=False)
    core = (left @ right).mT @ slices
    for mode, rule in enumerate(["kpi,rp,ri->rk", "kpi,rk,ri->rp", "kpi,rk,rp->ri"]):
        one, other = factors[:mode] + factors[mode + 1 :]
        factors[mode] = np.linalg.solve((one @ one.T) * (other @ other.T), np.einsum(rule, core, one, other))
    assert_allclose(found, side_by_side(*factors), atol=1e-6)
    residual = slices - left @ right @ np.einsum("rk,rp,ri->kpi", *factors)
    assert work.progress[0] == pytest.approx(np.sum(residual**2))
