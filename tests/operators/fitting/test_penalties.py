import numpy as np
import pytest

from arraydb_operators.fitting.constraints import Constraints
from arraydb_operators.fitting.penalties import Penalty

PENALISED = Constraints({}, {0: Penalty(0.3, 0.2, 0.1), 2: Penalty(l1=0.5), 3: Penalty(smooth=2.0)})


def drawn():
    random = np.random.default_rng(0)
    return [random.standard_normal((3, side)) for side in (7, 4, 5, 2)]


def test_the_value_is_the_formula_wherever_the_scale_lies():
    factors = drawn()
    norms = [np.linalg.norm(each, axis=1) for each in factors]
    weights, units = np.prod(norms, axis=0) * 0.6**0.5, [f / n[:, None] for f, n in zip(factors, norms, strict=True)]
    expected = weights**2 @ (0.3 * (np.diff(units[0], 2) ** 2).sum(1) + 0.1)
    expected += 2 * 9 * weights @ (0.2 * abs(units[0]).sum(1) / 7**0.5 + 0.5 * abs(units[2]).sum(1) / 5**0.5)
    assert PENALISED.penalty(factors, 9, 0.6)[0] == pytest.approx(expected)
    moved = [factors[0] / 100, factors[1] * 100, *factors[2:]]
    assert PENALISED.penalty(moved, 9, 0.6)[0] == pytest.approx(expected)


def test_the_gradients_match_finite_differences():
    factors = drawn()
    for factor, gradient in zip(factors, PENALISED.penalty(factors, 9, 0.6)[1], strict=True):
        for at in np.ndindex(factor.shape):
            values = []
            for step in (1e-6, -2e-6):
                factor[at] += step
                values.append(PENALISED.penalty(factors, 9, 0.6)[0])
            factor[at] += 1e-6
            assert gradient[at] == pytest.approx((values[0] - values[1]) / 2e-6, abs=1e-5)
