"""The compiled Gram matrix, against einsum."""

import numpy as np
import pytest

from arraydb_operators.kernels.subspaces.gram import MOST_ROWS, _add_gram, gram_of_middle_mode
from arraydb_operators.tensors.dense.unfolding import gram_of_block


@pytest.mark.parametrize("rows", [1, 2, 3, 4, 5, 9, 33, 66, MOST_ROWS])
@pytest.mark.parametrize(("slabs", "columns"), [(0, 4), (3, 0), (1, 1), (1, 496), (2, 1100), (300, 3), (40, 17)])
def test_ragged_blocks_between_guards(slabs, rows, columns):
    around = np.full((slabs + 2, rows + 2, columns + 2), np.nan)
    block = around[1:-1, 1:-1, 1:-1]
    block[...] = np.random.default_rng(rows).standard_normal(block.shape)
    guarded = np.full((rows + 2, rows + 2), 7.0)
    guarded[1:-1, 1:-1] = 0
    _add_gram(block, guarded[1:-1, 1:-1])
    expected = np.pad(np.einsum("aib,ajb->ij", block, block, optimize=True), 1, constant_values=7)
    np.testing.assert_allclose(guarded, expected, atol=1e-10)


def test_too_many_rows_are_refused():
    with pytest.raises(ValueError, match="wrong shape"):
        gram_of_middle_mode(np.ones((1, MOST_ROWS + 1, 4)))


@pytest.mark.parametrize("mode", range(4))
def test_every_mode_in_every_layout(mode):
    x = np.random.default_rng(0).integers(0, 99, (5, 170, 6, 3)).astype(float)
    for values in (x, x.T, x.swapaxes(1, 2), x[::-1, ::2], x.astype(np.float32), x.astype(np.uint8)):
        matrix = np.moveaxis(values, mode, 0).reshape(values.shape[mode], -1).astype(float)
        np.testing.assert_array_equal(gram_of_block(values, mode), matrix @ matrix.T)
