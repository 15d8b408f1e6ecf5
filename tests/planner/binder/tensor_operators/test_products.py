import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import arraydb
import textbook
from strategies import chunked, policies
from textbook import g


@given(chunked(), policies, st.integers(1, 4), st.data())
def test_products_equal_einsum(case, policy, rank, data):
    x, chunks = case
    mode = data.draw(st.integers(0, x.ndim - 1))
    factors = [g(side, rank) - 0.5 for side in x.shape]
    with arraydb.connect(buffer_policy=policy, memory_limit="1MB") as db:
        for source in (db.create("x", x, chunks=chunks), x, np.asfortranarray(x)):
            expected = textbook.ttm(x, factors[mode].T, mode)
            np.testing.assert_allclose(arraydb.ttm(source, factors[mode].T, mode=mode), expected, atol=1e-12)
            np.testing.assert_allclose(
                arraydb.ttv(source, factors[mode][:, 0], mode), expected.take(0, mode), atol=1e-12
            )
            expected = textbook.mttkrp(x, factors, mode)
            np.testing.assert_allclose(arraydb.mttkrp(source, factors, mode=mode), expected, atol=1e-12)


@pytest.mark.parametrize("limit", ["1MB", "1GB"])
@pytest.mark.parametrize("shape", [(2, 3, 4, 5, 6), (130, 150, 170), (3, 700, 300)])
def test_every_mode_with_tiled_kernels_and_threads(shape, limit):
    x, factors = g(*shape), [g(side, 9) for side in shape]
    with arraydb.connect(memory_limit=limit, threads=3) as db:
        db["x"] = x
        for mode in range(x.ndim):
            result = arraydb.ttm(db["x"], factors[mode], mode=mode, transpose=True)
            np.testing.assert_allclose(result, textbook.ttm(x, factors[mode].T, mode))
            np.testing.assert_allclose(arraydb.mttkrp(db["x"], factors, mode), textbook.mttkrp(x, factors, mode))
            assert result.stats["peak_bytes"] <= db.engine.settings.memory_limit


def test_nested_operators_and_chains_in_sql(db):
    x, u, v, w = g(4, 5, 6), g(3, 5), g(7, 4), g(6)
    db.create("x", x, dims=["i", "j", "time"])
    db["u"] = u
    result = db.sql("SELECT * FROM TTV(TTM(x, u, mode => 'J'), $w, mode => 'time')", {"w": w})
    assert result.dims == ("i", "j")
    np.testing.assert_allclose(result, np.einsum("ijk,aj,k->ia", x, u, w))
    chain = db.sql("FROM TTM(x[:, :, ::-2], [?, u], mode => ['i', 'j'])[1:, -1]", [v])
    np.testing.assert_allclose(chain, np.einsum("ijk,bi,aj->bak", x[:, :, ::-2], v, u)[1:, -1])
    assert db.sql("FROM TTV(x, ?, mode => [0, 1, 2])", [[np.ones(4), np.ones(5), np.ones(6)]]).fetchall() == [
        (pytest.approx(x.sum()),)
    ]


def test_khatri_rao():
    a, b, c = g(3, 4), g(5, 4), g(2, 4)
    np.testing.assert_allclose(arraydb.khatri_rao([a, b, c]), np.einsum("ir,jr,kr->ijkr", a, b, c).reshape(-1, 4))


def test_integers_do_not_wrap_and_float32_stays():
    assert arraydb.ttm(np.uint8([200, 200]), np.uint8([[1, 1]]), mode=0)[0] == 400
    assert arraydb.ttm(np.float32(g(3, 4)), np.float32(g(2, 3)), mode=0).to_numpy().dtype == np.float32


def test_a_null_makes_its_sums_null_not_smaller():
    np.testing.assert_array_equal(arraydb.ttv([[1, np.nan], [2, 3]], [1, 1], mode=1), [np.nan, 5])


@pytest.mark.parametrize("side", [10, 800])
def test_changing_an_operand_later_does_not_change_the_result(side):
    x, w = np.ones((side, side)), np.ones(side)
    result = arraydb.ttv(x, w, mode=0)
    x[:], w[:] = 0, 0
    assert (result.to_numpy() == side).all()


@pytest.mark.parametrize("layout", [np.asfortranarray, lambda x: x.astype(">f8"), lambda x: np.repeat(x, 2, 1)[:, ::2]])
def test_any_layout_gives_the_values_of_a_plain_copy(db, layout):
    x = g(70, 80, 100)
    odd = layout(x)
    odd.flags.writeable = False
    db["x"] = odd
    np.testing.assert_array_equal(db["x"][:], x)
    np.testing.assert_allclose(arraydb.ttm(odd, g(3, 80), mode=1), textbook.ttm(x, g(3, 80), 1))
    fits = [arraydb.cp(each, rank=2, method="als", tree="flat", tol=0, max_iter=2).fit for each in (x, odd)]
    assert fits[0] == pytest.approx(fits[1], abs=1e-12)


@pytest.mark.parametrize("mode", range(3))
@pytest.mark.parametrize("chunks", [(2, 150, 150), (1, 150, 150)])
def test_a_large_product_is_added_up_across_chunks(db, mode, chunks):
    x = g(4, 300, 300)
    matrix = g(20 * chunks[mode], x.shape[mode])
    result, expected = arraydb.ttm(db.create("x", x, chunks=chunks), matrix, mode), textbook.ttm(x, matrix, mode)
    assert np.allclose(result, expected) and np.allclose(result[1:, 1:, ::-1], expected[1:, 1:, ::-1])
