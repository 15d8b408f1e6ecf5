import re
from itertools import pairwise, product

import numpy as np
import pytest

import arraydb
import textbook
from arraydb_operators.two_phase.schedules import SCHEDULES
from textbook import error, g, planted

# Evictions per virtual iteration under LRU, MRU and forward, from an independent simulation of the access sequence:
# three modes, equal units, an empty buffer at the start, and 100 virtual iterations.
SWAPS = {
    (2, 1 / 3, "mode"): (5.98, 4.79, 4.79),
    (2, 1 / 3, "fiber"): (5.98, 4.99, 3.99),
    (2, 1 / 3, "z"): (5.98, 4.99, 3.99),
    (2, 1 / 3, "hilbert"): (5.98, 4.49, 3.49),
    (2, 1 / 2, "mode"): (5.97, 3.59, 3.59),
    (2, 1 / 2, "fiber"): (3.47, 3.49, 2.48),
    (2, 1 / 2, "z"): (3.47, 3.49, 2.48),
    (2, 1 / 2, "hilbert"): (1.99, 3.0, 1.99),
    (2, 2 / 3, "mode"): (5.96, 2.39, 2.39),
    (2, 2 / 3, "fiber"): (2.47, 2.48, 1.48),
    (2, 2 / 3, "z"): (2.47, 2.48, 1.48),
    (2, 2 / 3, "hilbert"): (1.98, 2.25, 0.99),
    (4, 1 / 3, "mode"): (11.96, 8.72, 8.72),
    (4, 1 / 3, "fiber"): (5.21, 8.34, 3.72),
    (4, 1 / 3, "z"): (5.46, 8.45, 3.71),
    (4, 1 / 3, "hilbert"): (3.98, 8.31, 2.24),
    (4, 1 / 2, "mode"): (11.94, 6.54, 6.54),
    (4, 1 / 2, "fiber"): (4.2, 6.27, 1.23),
    (4, 1 / 2, "z"): (2.07, 6.11, 1.7),
    (4, 1 / 2, "hilbert"): (1.78, 6.12, 0.98),
    (4, 2 / 3, "mode"): (11.92, 4.36, 4.36),
    (4, 2 / 3, "fiber"): (1.21, 3.26, 0.57),
    (4, 2 / 3, "z"): (1.44, 3.84, 0.72),
    (4, 2 / 3, "hilbert"): (0.96, 4.02, 0.48),
    (8, 1 / 3, "mode"): (23.92, 16.64, 16.64),
    (8, 1 / 3, "fiber"): (9.05, 14.25, 3.27),
    (8, 1 / 3, "z"): (3.05, 15.41, 1.94),
    (8, 1 / 3, "hilbert"): (1.96, 16.65, 1.14),
    (8, 1 / 2, "mode"): (23.88, 12.48, 12.48),
    (8, 1 / 2, "fiber"): (1.09, 9.29, 0.82),
    (8, 1 / 2, "z"): (1.21, 10.92, 0.82),
    (8, 1 / 2, "hilbert"): (0.86, 11.98, 0.48),
    (8, 2 / 3, "mode"): (23.84, 8.32, 8.32),
    (8, 2 / 3, "fiber"): (1.05, 3.51, 0.26),
    (8, 2 / 3, "z"): (0.73, 6.61, 0.34),
    (8, 2 / 3, "hilbert"): (0.44, 7.84, 0.24),
}


def two_phase(array, rank, **options):
    return arraydb.cp(array, rank=rank, method="2pcp", **options)


@pytest.mark.parametrize(("partitions", "share", "schedule"), SWAPS)
def test_swaps_counted_by_the_pool(partitions, share, schedule):
    x = np.zeros((16, 16, 16))
    x[:3, :3, :3] = g(3, 3, 3)
    options = {"blocks": partitions, "schedule": schedule, "buffer": share, "polish": 0, "tol": 0, "max_iter": 100}
    with arraydb.connect() as db:
        db["x"] = x
        models, expected = [], []
        for policy in ("lru", "mru", "forward"):
            db.sql("SET buffer_policy = ?", [policy])
            models.append(two_phase(db["x"], 1, **options))
            named = ", ".join(f"{name} => ${name}" for name in options)
            plan = db.sql(f"EXPLAIN FROM CP(x, rank => 1, method => '2pcp', {named})", options).to_text()
            expected.append(float(re.search(r"expected swaps per virtual iteration: (\S+)", plan)[1]))
    swaps = [model.stats["swaps"] / model.stats["virtual_iterations"] for model in models]
    assert swaps == pytest.approx(
        SWAPS[partitions, share, schedule], rel=0.02 if schedule in ("mode", "fiber") else 0.2
    )
    assert swaps == pytest.approx(expected, rel=0.01) and swaps[2] == min(swaps)
    assert all((textbook.full(model) == textbook.full(models[0])).all() for model in models)


@pytest.mark.parametrize("partitions", [(8, 8), (4, 4, 4), (4, 4, 4, 4), (2,) * 5])
def test_each_step_of_the_hilbert_curve_goes_to_a_neighbour(partitions):
    blocks = np.array(SCHEDULES["hilbert"](partitions))[:, 1].reshape(-1, len(partitions))
    assert all(np.abs(a - b).sum() == 1 for a, b in pairwise(blocks))


@pytest.mark.parametrize("schedule", ["fiber", "z", "hilbert"])
def test_an_uneven_grid_has_each_block_visited_once(schedule):
    blocks = np.array(SCHEDULES[schedule]((3, 1, 5)))[:, 1].reshape(-1, 3)
    assert sorted(map(tuple, blocks)) == list(product(range(3), range(1), range(5)))


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize(
    ("shape", "blocks"), [((40, 35, 31), (4, 3, 2)), ((16, 15, 14, 13), 2), ((10, 9, 8, 9, 10), (2, 1, 2, 1, 3))]
)
def test_planted_arrays(db, shape, blocks, schedule):
    clean, noisy = (planted(shape, 4, noise, collinearity=0.3)[0] for noise in (0, 0.1))
    alone = two_phase(db.create("x", clean, chunks=[7] * len(shape)), 4, blocks=blocks, schedule=schedule, polish=0)
    assert alone.fit >= 0.99 and 1 - alone.fit == pytest.approx(error(clean, alone), rel=1e-3, abs=1e-12)
    polished = two_phase(noisy, 4, blocks=blocks, schedule=schedule)
    assert polished.fit >= arraydb.cp(noisy, rank=4, method="als", init="svd").fit - 1e-3
    assert 0 < polished.iterations - polished.stats["virtual_iterations"] <= 5


def test_on_exact_blocks_mode_centric_refinement_is_als():
    x, start = planted((12, 14, 16), 3)[0], [g(side, 3) for side in (12, 14, 16)]
    model = two_phase(x, 3, blocks=[2, 3, 2], schedule="mode", init=start, polish=0, tol=0, max_iter=4)
    np.testing.assert_allclose(textbook.full(model), textbook.als(x, start, 4, range(3)), atol=1e-6)


def test_a_block_centric_run_from_a_random_start_does_not_stop_early():
    x = planted((32, 32, 32), 2, noise=0.1)[0]
    model = two_phase(x, 2, blocks=8, schedule="fiber", init="random", polish=0, tol=0.01)
    assert model.fit > 0.85 and model.stats["virtual_iterations"] > 100


@pytest.mark.parametrize("schedule", ["mode", "hilbert"])
def test_components_that_live_in_different_blocks_and_blocks_of_zeros(db, schedule):
    db.sql("CREATE ARRAY x <v: double DEFAULT 0> [i=0:11:0:4; j=0:11:0:4; k=0:11:0:4]")
    db["x"][:4, :4, :4], db["x"][8:, 8:, 8:] = 2, 1
    assert two_phase(db["x"], 2, blocks=3, schedule=schedule, polish=0).fit > 0.999


@pytest.mark.parametrize(
    ("x", "rank", "blocks"),
    [
        (np.zeros((4, 4, 4)), 2, 2),
        (g(9), 1, 3),
        (g(6, 2) @ g(2, 8), 2, 2),
        (planted((8, 8, 8), 5, collinearity=0.4)[0], 5, 4),
        (g(2, 2, 2), 5, 2),
    ],
)
def test_low_orders_and_a_rank_above_a_blocks_side(x, rank, blocks):
    # About one seed in six ends in a local optimum if the rank is above a block's side.
    model = max((two_phase(x, rank, blocks=blocks, seed=seed) for seed in range(3)), key=lambda each: each.fit)
    assert model.fit > 0.99 and np.isfinite(textbook.full(model)).all()


@pytest.mark.parametrize(("limit", "blocks"), [("3MB", None), ("3MB", [2, 1, 1]), ("1GB", None)])
def test_the_limit_picks_the_blocks_and_threads_change_nothing(limit, blocks):
    x, models = planted((100, 110, 90), 3, noise=0.2)[0], []
    for threads in (1, 2):
        with arraydb.connect(memory_limit=limit, threads=threads) as db:
            models.append(two_phase(db.create("x", x), 3, blocks=blocks))
            assert models[-1].stats["peak_bytes"] <= db.engine.settings.memory_limit
    assert models[0].history == models[1].history and models[0].fit > arraydb.cp(x, rank=3).fit - 1e-5


def test_analyze_shows_each_phase(db):
    db["x"] = planted((20, 20, 20), 2, noise=0.1)[0]
    text = db.sql("EXPLAIN ANALYZE FROM CP(x, rank => 2, method => '2pcp', blocks => 4, buffer => 1 / 3)").to_text()
    assert "blocks: 4 x 4 x 4" in text and "schedule: hilbert" in text and "buffer need: 1.36 kB for one unit" in text
    assert len(re.findall(r"(phase_1|phase_2|sweeps):\n +seconds: .*\n +swaps: .*\n +bytes_read", text)) == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"blocks": [2, 2, 9]}, "mode 2 has 8 cells, too few for 9 blocks"),
        ({"blocks": [2, 2]}, "blocks has 2 entries"),
        ({"blocks": 2, "buffer": 0.1}, "too small for one unit .* use 0.167 or more"),
        ({"blocks": 8, "rank": 20}, "too small for phase 2"),
        ({"method": "als", "polish": 1}, "polish is an option of 2PCP"),
    ],
)
def test_impossible_requests_fail_before_any_work(options, message):
    with arraydb.connect(memory_limit="2MB") as db, pytest.raises(arraydb.Error, match=message):
        arraydb.cp(db.create("x", np.full((8, 8, 8), np.nan)), **{"rank": 2, "method": "2pcp", **options})
