import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import basic_indices

import arraydb
import textbook
from arraydb.planner.binder.slicing import sliced
from textbook import g

X = g(4, 5, 3, 6)
MODELS = [arraydb.cp(X, rank=2, max_iter=3), arraydb.tucker(X, rank=[2, 3, 2, 2], max_iter=3)]


@given(st.integers(0, 2), st.data())
def test_any_nest_of_slices_and_products_equals_numpy(which, data):

    result = arraydb.reconstruct(MODELS[which]) if which < 2 else arraydb.ttm(X, np.eye(4), mode=0)
    expected = textbook.full(MODELS[which]) if which < 2 else X
    for _ in range(5):
        if not expected.ndim:
            break
        kind, mode = data.draw(st.sampled_from("smtv")), data.draw(st.integers(0, expected.ndim - 1))
        matrix = g(data.draw(st.integers(1, 6)), expected.shape[mode]) - 0.5
        if kind == "s":
            key = data.draw(basic_indices(expected.shape))
            result, expected = arraydb.ArrayResult(result.engine, sliced(result.__arraydb_plan__(), key)), expected[key]
        elif kind == "v":
            result, expected = arraydb.ttv(result, matrix[0], mode), textbook.ttm(expected, matrix, mode).take(0, mode)
        else:
            result = arraydb.ttm(result, matrix.T if kind == "t" else matrix, mode, transpose=kind == "t")
            expected = textbook.ttm(expected, matrix, mode)
        np.testing.assert_allclose(result.to_numpy(), expected, atol=1e-10, strict=True)


def headings(db, query, parameters):
    return [line.split("─ ")[-1].split(" ->")[0] for (line,) in db.sql(f"EXPLAIN {query}", parameters) if "->" in line]


def test_nested_products_become_one_chain_below_which_slices_sink(db):
    db.create("x", g(10, 50, 30), dims=["i", "j", "k"])
    query = "FROM TTV(TTM(TTM(x, $wide, mode => 'i'), $narrow, mode => 'j'), $w, mode => 'k')"
    operands = {"wide": g(40, 10), "narrow": g(5, 50), "w": g(30)}
    assert headings(db, query, operands)[:2] == ["Multiply k, then j, then i", "Scan x@1 in chunks of 10 x 50 x 30"]
    sunk = headings(db, "FROM TTM(x, $wide, mode => 'i')[3, :, 5:7]", operands)
    assert sunk[:2] == ["Multiply i", "Slice [:, :, 5:7]"] and "Slice [3, :]" in sunk


def test_a_product_with_a_model_never_reconstructs_it(db):
    db["m"] = MODELS[0]
    plan = headings(db, "FROM TTV(RECONSTRUCT(m), $w, mode => 1)[:2]", {"w": g(5)})
    assert plan == ["Reconstruct, after slicing or multiplying the factors of d1, d0", "Read the vector"]


def test_merged_float32_matrices_keep_a_float64_result_exact():
    first, second = np.float32(g(3, 4)), np.float32(g(2, 3))
    expected = textbook.ttm(X, np.float64(second) @ np.float64(first), 0)
    np.testing.assert_allclose(arraydb.ttm(arraydb.ttm(X, first, 0), second, 0), expected, rtol=1e-13)
