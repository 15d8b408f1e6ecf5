"""The compiled passes over arrays with holes, against NumPy."""

from itertools import islice

import numpy as np
import pytest

import textbook
from arraydb_operators.kernels.masked.bits import packed_bits
from arraydb_operators.kernels.masked.cells import filled, plus_residual, tally
from arraydb_operators.kernels.masked.pairs import pair_products
from arraydb_operators.runtime.run import Run
from arraydb_operators.tensors.dimension_tree import Node
from arraydb_operators.tensors.masked.coded_marks import CodedMarks
from arraydb_storage import BufferPool

LAYOUTS = {"rows": np.ascontiguousarray, "columns": np.asfortranarray, "steps": lambda x: x.repeat(2, -1)[..., ::2]}


def with_holes(shape, dtype="float64"):
    random = np.random.default_rng(0)
    return np.where(random.random(shape) < 0.4, np.nan, random.standard_normal(shape)).astype(dtype)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("shape", "dtype"), [((37,), "f8"), ((5, 3, 16), "f8"), ((4, 7, 3), "f8"), ((9, 19), "f4")])
def test_a_tally_counts_sums_and_copies(shape, dtype, layout):
    x, inside = LAYOUTS[layout](with_holes(shape, dtype)), (slice(1, -1),) * len(shape)
    copy, known = (np.full([side + 2 for side in shape], 7, each) for each in (dtype, np.uint8))
    found = tally(x, copy[inside], known[inside].view(bool))
    np.testing.assert_array_equal(copy, np.pad(np.nan_to_num(x), 1, constant_values=7))
    np.testing.assert_array_equal(known, np.pad(np.uint8(x == x), 1, constant_values=7))
    for mode, seen in enumerate(found.seen):
        np.testing.assert_array_equal(seen, np.moveaxis(x == x, mode, 0).reshape(len(seen), -1).sum(1))
    assert found[1:] == pytest.approx((np.nansum(np.float64(x)), np.nansum(np.float64(x) ** 2)), rel=1e-12)
    assert tally(x)[1:] == found[1:]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_holes_are_filled(layout, dtype):
    x, model = LAYOUTS[layout](with_holes((7, 5), dtype)), textbook.g(7, 5)
    np.testing.assert_array_equal(filled(x, 0.1), np.nan_to_num(x, nan=0.1), strict=True)
    np.testing.assert_array_equal(plus_residual(x, model, 0, 1), np.nan_to_num(x - model))
    np.testing.assert_allclose(plus_residual(x, model, 1, 3), model + 3 * np.nan_to_num(x - model), atol=1e-14)


@pytest.mark.parametrize("shape", [(1,), (43,), (9, 32), (3, 17, 70), (11, 2, 5)])
@pytest.mark.parametrize("skipped", [0, 3])
def test_bits_equal_numpy_s(shape, skipped):
    marks = np.isnan(with_holes(shape))
    for mode in range(len(shape)):
        padded = np.pad(marks, [(skipped * (each == mode), 0) for each in range(len(shape))])
        np.testing.assert_array_equal(packed_bits(marks, mode, skipped=skipped), np.packbits(padded, mode), strict=True)


def test_pair_products():
    factor, (first, second) = np.random.default_rng(0).standard_normal((2, 3, 11)), np.triu_indices(3)
    expected = (factor[:, first] * factor[:, second]).reshape(12, 11)
    np.testing.assert_array_equal(pair_products(factor, np.dtype(float)), expected)


@pytest.mark.parametrize(
    ("shape", "width"), [((13, 171), 6), ((17, 9, 23), 21), ((8, 10, 3, 11), 8), ((70, 90, 101), 70)]
)
def test_coded_marks_give_the_same_mttkrps_on_any_threads(shape, width):
    def sweeps(threads):
        factors = [textbook.g(side, width).T - 0.5 for side in shape]
        for mode, found in islice(tensor.mttkrps(tree, factors, Run(BufferPool(1 << 28).reserve(), threads)), 6):
            yield mode, found.copy(), [factor.T for factor in factors]
            for each in modes if mode == 0 else [mode]:
                factors[each] = np.cos(factors[each])

    marks, modes = np.isnan(with_holes(shape)), tuple(range(len(shape)))
    tensor, tree = CodedMarks(marks), Node(modes, children=tuple(Node((mode,)) for mode in modes[::-1]))
    for (mode, found, factors), (_, threaded, _) in zip(sweeps(1), sweeps(3), strict=True):
        np.testing.assert_array_equal(found, threaded)
        np.testing.assert_allclose(found.T, textbook.mttkrp(np.float64(marks), factors, mode), atol=1e-9)
