"""Limits so small that the usual way does not fit."""

import numpy as np
import pytest

import arraydb
import textbook


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape)


def stored(x, limit):
    return arraydb.connect(memory_limit=limit).create("x", x)


@pytest.mark.parametrize(
    ("shape", "ranks", "limit"),
    [((68, 12, 313), (26, 12, 4), "1MB"), ((42, 7, 758), (15, 7, 27), "1.5MB"), ((150, 14, 160), (12, 12, 12), "1MB")],
)
def test_hooi_keeps_the_textbook_iterates_where_no_gram_matrix_fits(shape, ranks, limit):
    x, start = noise(*shape), [noise(*size) for size in zip(shape, ranks, strict=True)]
    model = arraydb.tucker(stored(x, limit), ranks, method="hooi", init=start, max_iter=1)
    np.testing.assert_allclose(textbook.full(model), textbook.hooi(x, start, 1, model.mode_order), atol=1e-6)


@pytest.mark.parametrize(
    ("shape", "options", "limit"), [((1178, 3, 259), {"rank": (76, 3, 82)}, "9MB"), ((600, 600), {"error": 0.8}, "7MB")]
)
def test_tucker_without_room_for_a_gram_matrix(shape, options, limit):
    model = arraydb.tucker(stored(noise(*shape), limit), max_iter=1, **options)
    assert 1 - model.fit == pytest.approx(textbook.error(noise(*shape), model)) and 1 - model.fit <= options.get(
        "error", 1
    )


def test_2pcp_picks_blocks_that_phase_2_has_room_for():
    model = arraydb.cp(stored(noise(31, 1560, 10), "2MB"), 15, method="2pcp", max_iter=2, polish=1)
    assert 0 < model.fit < 0.1 and model.stats["peak_bytes"] <= 2e6


def test_a_balanced_tree_that_does_not_fit_is_refused_before_any_work():
    with pytest.raises(arraydb.LimitError, match="balanced tree needs"):
        arraydb.cp(stored(noise(10, 6, 51, 21, 18) * np.nan, "4MB"), 71, method="als", tree="balanced")
