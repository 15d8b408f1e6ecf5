"""The microkernel against einsum. Operands lie among NaNs, and results among guard values."""

import os
import subprocess
import sys

import numpy as np
import pytest

from arraydb_operators.kernels.dense.products import contract, multiply_mode

GUARD = 12345.0
SIDES = [1, 1, 2, 3, 5, 7, 8, 9, 16, 17, 33, 51, 130]


def embedded(values, filler, random):
    """A copy of `values` in a random layout, inside a larger array."""
    order = random.choice([np.arange(values.ndim), np.arange(values.ndim)[::-1], random.permutation(values.ndim)])
    margins = random.choice([0, 0, 2], values.ndim) + (np.arange(values.ndim) == 0)
    steps = random.choice([1] * 8 + [2, -1], values.ndim)
    layout = list(zip(np.take(values.shape, order), margins, steps, strict=True))
    whole = np.full([side * abs(step) + 2 * margin for side, margin, step in layout], filler, values.dtype)
    view = whole[tuple(slice(margin, margin + side * abs(step)) for side, margin, step in layout)]
    view = view[tuple(slice(None, None, step) for step in steps)].transpose(np.argsort(order))
    view[...] = values
    return view, whole


def random_shape(random, most):
    while np.prod(shape := random.choice(SIDES, random.integers(1, 6))) > most:
        pass
    return tuple(shape.tolist())


def check(random, expected, dtype, compute):
    before = random.integers(-3, 4, expected.shape).astype(dtype)
    (out, whole), adds = embedded(before, GUARD, random), bool(random.integers(2))
    compute(out, adds)
    np.testing.assert_array_equal(out, expected + before * adds)
    out[...] = GUARD
    assert (whole == GUARD).all()


def check_a_random_product(random, source, dtype):
    """Small whole numbers make every sum exact."""
    filler = np.nan if np.dtype(source).kind == "f" else 1
    shape, rank = random_shape(random, 30_000), int(random.choice([1, 2, 3, 7, 10, 17, 35]))
    modes, per_component = list(range(len(shape))), bool(random.integers(2))
    block = embedded(random.integers(-2, 3, (rank,) * per_component + shape).astype(source), filler, random)[0]
    summed = tuple(sorted(random.choice(modes, random.integers(1, len(shape) + 1), replace=False).tolist()))
    factors = [embedded(random.integers(-2, 3, (rank, shape[m])).astype(dtype), np.nan, random)[0] for m in summed]
    terms = [each for factor, mode in zip(factors, summed, strict=True) for each in (factor, [9, mode])]
    kept = [9, *(mode for mode in modes if mode not in summed)]
    expected = np.einsum(block.astype(float), [9] * per_component + modes, *terms, kept, optimize=True)
    check(
        random,
        expected,
        dtype,
        lambda out, adds: contract(block, summed, factors, out, add=adds, per_component=per_component),
    )
    if not per_component:
        expected = np.moveaxis(np.tensordot(factors[0], block.astype(float), (1, summed[0])), 0, summed[0])
        check(random, expected, dtype, lambda out, adds: multiply_mode(factors[0], block, summed[0], out, add=adds))
        np.testing.assert_array_equal(multiply_mode(factors[0], block, summed[0]), expected)


def check_random_products(seed, count, source, dtype):
    random = np.random.default_rng(seed)
    for _ in range(count):
        check_a_random_product(random, source, dtype)


@pytest.mark.parametrize(
    ("source", "dtype", "count"),
    [("f8", "f8", 150), ("f4", "f4", 30), ("f4", "f8", 10), ("i2", "f8", 10), ("?", "f4", 5)],
)
def test_products_equal_einsum(source, dtype, count):
    check_random_products(0, count, source, dtype)


@pytest.mark.parametrize("bits", ["128", "256"])
def test_narrower_vectors(bits):
    checks = "check_random_products(1, 20, 'f8', 'f8'); check_random_products(2, 6, 'i2', 'f4')"
    program = f"exec(open({__file__!r}).read()); {checks}"
    subprocess.run([sys.executable, "-c", program], env={**os.environ, "ARRAYDB_VECTOR_BITS": bits}, check=True)


@pytest.mark.parametrize("shape", [(3, 2500), (2500, 3), (120, 3000), (40, 2100)])
@pytest.mark.parametrize("mode", [0, 1])
def test_products_of_several_blocks(shape, mode):
    random = np.random.default_rng(0)
    block, matrix = random.standard_normal(shape), random.standard_normal((11, shape[mode]))
    np.testing.assert_allclose(
        multiply_mode(matrix, block, mode), block @ matrix.T if mode else matrix @ block, atol=1e-10
    )


def test_operands_that_do_not_fit_are_refused():
    with pytest.raises(ValueError, match="cannot have the shape"):
        multiply_mode(np.ones((2, 3)), np.ones((3, 5)), 0, np.empty((2, 4)))
    with pytest.raises(ValueError, match="do not fit"):
        multiply_mode(np.ones((2, 4)), np.ones((3, 5)), 0)
