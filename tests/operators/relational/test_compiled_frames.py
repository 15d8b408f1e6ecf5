"""The kernel for running and moving frames, against one NumPy reduction for each frame."""

import math
import warnings

import numpy as np
import pytest

import arraydb
from arraydb_operators.relational.aggregates import compiled_frames
from arraydb_operators.relational.grouping import block_folds, window
from arraydb_operators.relational.joins import joined

LENGTH = 70
FRAMES = [(None, 0), (0, None), (11, 0), (2, 3), (30, 0), (25, 40), (None, 5), (60, 60)]


@pytest.fixture(autouse=True)
def calls(monkeypatch):
    """Small arrays are compiled, in several tiles. The list has an item for each call of the kernel."""
    calls, kernel = [], compiled_frames.fold_frames
    monkeypatch.setattr(block_folds, "COMPILED_CELLS", 0)
    monkeypatch.setattr(window, "tile_cells", lambda run: 16)
    monkeypatch.setattr(compiled_frames, "fold_frames", lambda *given, **named: calls.append(kernel(*given, **named)))
    return calls


def frames_of(values, reduce, before, after):
    starts = [0 if before is None else max(0, at - before) for at in range(len(values))]
    with warnings.catch_warnings(action="ignore"):
        frames = (values[start : None if after is None else at + after + 1] for at, start in enumerate(starts))
        return np.stack([reduce(frame, axis=0) for frame in frames])


def query(call, before, after, source="x"):
    before, after = ("UNBOUNDED" if each is None else each for each in (before, after))
    rows = f"ROWS BETWEEN {before} PRECEDING AND {after} FOLLOWING"
    return f"SELECT {call} OVER (PARTITION BY site ORDER BY time {rows}) FROM {source}"


def nan_sum(frame, axis):
    return np.where(np.isnan(frame).all(axis), np.nan, np.nansum(frame, axis))


@pytest.mark.parametrize(
    ("call", "reduce", "time_first"),
    [
        ("avg(v)", np.nanmean, True),
        ("avg(v)", np.nanmean, False),
        ("max(v)", np.nanmax, True),
        ("stddev_pop(v)", np.nanstd, True),
        ("sum(v::int)", nan_sum, True),
        ("min(v::int)", np.nanmin, True),
        ("count(v)", lambda frame, axis: np.isfinite(frame).sum(axis), True),
    ],
)
def test_frames_of_every_width(db, calls, call, reduce, time_first):
    random = np.random.default_rng(0)
    values = np.where(random.random((LENGTH, 19)) < 0.3, np.nan, random.integers(-99, 99, (LENGTH, 19)))
    values[:, 1], values[:20, 2], turned = np.nan, np.nan, (lambda x: x) if time_first else np.transpose
    dims, chunks = (each[:: 1 if time_first else -1] for each in (("time", "site"), (9, 19)))
    db.create("x", turned(values), dims=dims, chunks=chunks)
    for frame in FRAMES:
        result, expected = db.sql(query(call, *frame)), turned(frames_of(values, reduce, *frame))
        np.testing.assert_allclose(result.to_numpy(), expected, 1e-12, 1e-12)
        np.testing.assert_allclose(result[4::3, 4::3], expected[4::3, 4::3], 1e-12, 1e-12)
    assert calls


def test_empty_cells_are_left_out(db, calls):
    db.create("x", values := np.random.default_rng(1).random((LENGTH, 5)), dims=("time", "site"), chunks=(9, 5))
    found = db.sql(query("avg(v)", None, 0, "x WHERE v > 0.4")).to_numpy()
    expected = frames_of(np.where(values > 0.4, values, np.nan), np.nanmean, None, 0)
    np.testing.assert_allclose(found, np.where(values > 0.4, expected, np.nan))
    assert calls


def test_thin_chunks_are_taken_several_at_a_time(db, calls):
    db.create("x", values := np.random.default_rng(3).random((LENGTH, 5)), dims=("time", "site"), chunks=(1, 5))
    found = db.sql(query("v - avg(v)", 3, 0)).to_numpy()
    np.testing.assert_allclose(found, values - frames_of(values, np.mean, 3, 0), atol=1e-15)
    assert len(calls) < LENGTH / 4


def test_a_large_value_affects_only_its_own_frames(db):
    values = np.ones((LENGTH, 4))
    values[10], values[40] = 1e30, np.inf
    db.create("x", values, dims=("time", "site"))
    np.testing.assert_array_equal(db.sql(query("sum(v)", 3, 0)).to_numpy(), frames_of(values, np.sum, 3, 0))


def test_a_long_running_sum_rounds_as_a_pairwise_sum(db):
    db.create("x", np.full((50_000, 4), 0.1), dims=("time", "site"))
    assert db.sql(query("sum(v)", None, 0))[-1, 0] == pytest.approx(math.fsum([0.1] * 50_000), 1e-15, 0)


def test_an_overflow_is_an_error(db):
    db.create("x", np.full((LENGTH, 4), 2**62), dims=("time", "site"))
    with pytest.raises(arraydb.DataError, match="overflows"):
        db.sql(query("sum(v)", 3, 0)).to_numpy()


@pytest.mark.parametrize("rows", [1, -2, 20, 100])
def test_a_shifted_block_is_cut_at_the_chunks(db, monkeypatch, rows):
    monkeypatch.setattr(joined, "_LEAST_CUT_CELLS", 0)
    db.create("x", values := np.random.default_rng(2).random((LENGTH, 5)), dims=("time", "site"), chunks=(9, 3))
    expected = values - np.pad(values, [(100, 100), (0, 0)], constant_values=np.nan)[100 - rows :][:LENGTH]
    result = db.sql(f"SELECT v - lag(v, {rows}) OVER (PARTITION BY site ORDER BY time) FROM x")
    np.testing.assert_array_equal(result.to_numpy(), expected)
    np.testing.assert_array_equal(result[::-2], expected[::-2])
