import numpy as np
import pytest

from arraydb_operators.kernels.least_squares import StepSolver, gauss_newton_step, take_step
from textbook import outer_sum


@pytest.mark.parametrize("in_parts", [False, True])
@pytest.mark.parametrize(("shape", "rank"), [((5, 3, 6), 2), ((4, 19), 1), ((4, 3, 2, 5), 5), ((19, 9, 11), 9)])
def test_the_step_solves_the_damped_system_of_the_full_jacobian(monkeypatch, shape, rank, in_parts):
    if in_parts:
        monkeypatch.setattr(gauss_newton_step, "_PRODUCTS_PER_CALL", 1)
    random, damping = np.random.default_rng(0), 0.1
    factors = [random.standard_normal((rank, side)) / side**0.5 for side in shape]
    columns = []
    for mode, factor in enumerate(factors):
        for unit in np.eye(factor.size):
            varied = [unit.reshape(factor.shape) if other == mode else each for other, each in enumerate(factors)]
            columns.append(outer_sum(np.ones(rank), [each.T for each in varied]).ravel())
    jacobian = np.transpose(columns)
    slope = random.standard_normal(jacobian.shape[0]) @ jacobian
    system = jacobian.T @ jacobian + damping * np.eye(len(slope))

    slopes = np.split(slope, rank * np.cumsum(shape)[:-1])
    spans = [np.vstack([f, s.reshape(f.shape)])[None] for f, s in zip(factors, slopes, strict=True)]
    solver = StepSolver(len(shape), rank)
    promised = solver.solve(spans, np.full(rank, damping))
    step = np.concatenate([(part @ span[0]).ravel() for part, span in zip(solver.step, spans, strict=True)])
    assert np.linalg.norm(system @ step - slope) <= 1e-2 * np.linalg.norm(slope)
    assert promised == pytest.approx(step @ slope + damping * step @ step)


@pytest.mark.parametrize(("rank", "length"), [(1, 1), (3, 17), (6, 41)])
def test_taking_a_step_normalises_and_writes_only_the_factor(rank, length):
    random = np.random.default_rng(0)
    span, step, divisors = random.random((1, 2 * rank, length)), random.random((rank, 2 * rank)), random.random(rank)
    guarded, weights = np.full((rank + 2, length + 40), -7.0), np.full(rank, 2.0)
    take_step(span, step, divisors, factor := guarded[1:-1, 20:-20], weights)
    np.testing.assert_allclose(factor * weights[:, None] / 2, span[0, :rank] + step @ span[0] / divisors[:, None])
    np.testing.assert_allclose(np.linalg.norm(factor, axis=1), 1)
    assert np.count_nonzero(guarded != -7) == factor.size
