"""A refresh after slices were appended: its quality against a fresh fit, and the bytes that it reads."""

import numpy as np
import pytest

import arraydb


def planted(shape, rank, noise, dtype=float):
    random = np.random.default_rng(len(shape))
    operands = [each for mode, side in enumerate(shape) for each in (random.normal(0.3, 1, (side, rank)), [mode, 9])]
    exact = np.einsum(*operands, list(range(len(shape))), optimize=True)
    return (exact + noise * exact.std() * random.standard_normal(shape)).astype(dtype)


def refreshed(path, family, rank, old, new, change=None):
    """The refreshed model, a fresh one, and the reads of the array that the refresh took."""
    with arraydb.connect(path, memory_limit="8MB") as db:
        db.create("x", old, chunks=[min(side, int(30_000 ** (1 / old.ndim))) for side in old.shape])
        db.sql(f"CREATE MODEL m AS {family}(x, rank => {rank})")
        db["x"].append(new, along=0)
        if change:
            change(db["x"])
    with arraydb.connect(path, memory_limit="8MB") as db:
        reads = db.sql("REFRESH MODEL m").stats["bytes_read"] / (old.nbytes + new.nbytes)
        model, values = db["m"], db["x"].to_numpy()
    error = np.linalg.norm(values - arraydb.reconstruct(model).to_numpy().astype(float))
    assert model.fit == pytest.approx(1 - error / np.linalg.norm(values.astype(float)), abs=1e-6)
    return model, getattr(arraydb, family)(values, rank), reads


@pytest.mark.parametrize("family", ["cp", "tucker"])
@pytest.mark.parametrize(
    ("shape", "noise", "dtype"),
    [
        ((1530, 1300), 0.3, float),
        ((204, 100, 100), 0, float),
        ((204, 100, 100), 1, float),
        ((408, 100, 100), 0.1, np.float32),
        ((102, 28, 28, 28), 0.01, float),
        ((51, 15, 15, 15, 15), 0.3, float),
    ],
)
def test_two_reads_reach_the_quality_of_a_fresh_fit(tmp_path, family, shape, noise, dtype):
    values, old = planted(shape, 3, noise, dtype), shape[0] * 50 // 51
    model, fresh, reads = refreshed(tmp_path / "d", family, 3, values[:old], values[old:])
    assert 1 - model.fit <= (1 - fresh.fit) * (1 + 1e-4) + 1e-6
    assert model.converged
    assert 0.9 < reads <= 2


@pytest.mark.parametrize("family", ["cp", "tucker"])
@pytest.mark.parametrize("change", ["scaled", "reversed", "new component"])
def test_other_changes_are_not_taken_for_a_small_append(tmp_path, family, change):
    values = planted((102, 80, 80), 3, 0.1)
    new = values[100:] + (change == "new component") * 30 * planted((2, 80, 80, 1), 1, 0)[..., 0]

    def alter(x):
        if change != "new component":
            x[:60] = values[:60] * np.linspace(0.5, 2, 80) if change == "scaled" else values[:60, ::-1]

    model, fresh, _ = refreshed(tmp_path / "d", family, 3, values[:100], new, alter)
    assert model.fit > fresh.fit - 1e-4


@pytest.mark.parametrize("family", ["cp", "tucker"])
def test_the_grown_mode_is_compressed_too_if_memory_is_short(tmp_path, family):
    values = planted((408, 70, 70), 9, 0.1)
    model, fresh, reads = refreshed(tmp_path / "d", family, 9, values[:400], values[400:])
    assert 1 - model.fit <= (1 - fresh.fit) * (1 + 1e-4)
    assert reads <= 2
