"""Sparse tensors whose sides multiply past int64, against the same cells without the empty slices between them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import arraydb
from arraydb_operators.kernels import cell_numbers

SMALL, SIDES = (4, 3, 4, 3, 2, 3), (3000, 2000, 4000, 3000, 2000, 2500)
DIMS = ", ".join(f"d{mode}" for mode in range(6))


@pytest.fixture
def spread(tmp_path):
    """A connection with the vast tensor `x`, a small one of rank 2, and where the small one's slices lie in `x`."""
    random = np.random.default_rng(0)
    small = np.einsum("ar,br,cr,dr,er,fr->abcdef", *(random.standard_normal((side, 2)) for side in SMALL))
    places = [np.linspace(0, side - 1, count).astype(int) for count, side in zip(SMALL, SIDES, strict=True)]
    cells = np.stack(np.meshgrid(*places, indexing="ij"), -1).reshape(-1, 6)
    rows = random.permutation(np.column_stack([cells + 1, small.ravel()]))
    np.savetxt(tmp_path / "x.tns", rows, ["%d"] * 6 + ["%.17g"])
    with arraydb.connect(tmp_path / "db") as db:
        db.sql(f"COPY x FROM '{tmp_path}/x.tns'")
        yield db, small, places


def cells_of(values, places):
    return [(*(int(at[n]) for at, n in zip(places, index, strict=True)), v) for index, v in np.ndenumerate(values)]


@given(st.lists(st.sampled_from([1, 3, 10**5, 2**31, 2**62]), min_size=1, max_size=6), st.integers(0, 99))
def test_numbers_are_in_row_major_order(shape, seed):
    random = np.random.default_rng(seed)
    cells = np.unique(np.column_stack([random.choice([0, side // 2, side - 1], 20) for side in shape]), axis=0)
    numbers = cell_numbers.ravel(list(cells.T), shape)
    assert np.array_equal(cell_numbers.unravel(numbers, shape), cells.T)
    assert np.array_equal(cell_numbers.ascending_order(numbers[::-1]), np.arange(len(cells))[::-1])
    assert np.array_equal(np.searchsorted(numbers, numbers), np.arange(len(cells)))
    above, last = cell_numbers.split_last(numbers, shape)
    assert np.array_equal(last, cells[:, -1])
    assert np.array_equal(cell_numbers.unravel(above, shape[:-1]), cells.T[:-1]) or len(shape) == 1


def test_queries_and_writes(spread, tmp_path):
    db, small, places = spread
    assert db["x"].size > 2**64
    assert db.sql("FROM x").fetchall() == cells_of(small, places)
    assert db.sql("FROM x[:, 0]").fetchall() == cells_of(small[:, 0], [places[0], *places[2:]])
    assert np.allclose(db.sql("SELECT d4, sum(v) FROM x GROUP BY d4").to_numpy()[places[4]], small.sum((0, 1, 2, 3, 5)))
    assert db.sql(f"SELECT sum(a.v * b.v) FROM x a JOIN x b USING ({DIMS})").fetchone()[0] == pytest.approx(
        (small**2).sum()
    )
    assert str(SIDES[0] - 1) in db.sql("FROM x")._repr_html_()
    db.sql(f"COPY x TO '{tmp_path}/out.tns'")
    assert db.sql(f"FROM '{tmp_path}/out.tns'").fetchall() == cells_of(small, places)
    db.sql("INSERT INTO x VALUES (2999, 1999, 3999, 2999, 1999, 2498, 5)")
    windows = db.sql(f"window(x, {'1, ' * 12}sum(v))").fetchall()
    assert windows[-2:] == [(*(side - 1 for side in SIDES[:-1]), at, 5 + small.flat[-1]) for at in (2498, 2499)]
    with pytest.raises(arraydb.DataError, match="d5=7"):
        db.sql("INSERT INTO x VALUES (2999, 1, 1, 1, 1, 7, 1), (2999, 1, 1, 1, 1, 7, 2)")


def test_products(spread):
    db, small, places = spread
    factors = [np.random.default_rng(side).random((side, 2)) for side in SIDES]
    own = [factor[at] for factor, at in zip(factors, places, strict=True)]
    found = arraydb.mttkrp(db["x"], factors, mode=1).to_numpy()
    assert np.allclose(found[places[1]], np.einsum("abcdef,ar,cr,dr,er,fr->br", small, own[0], *own[2:]))
    matrix = np.zeros((900, SIDES[2]))
    matrix[899] = factors[2][:, 0]
    product = arraydb.ttm(db["x"], matrix, mode=2).fetchall()
    expected = cells_of(
        np.einsum("abcdef,c->abdef", small, own[2][:, 0])[:, :, None], [*places[:2], [899], *places[3:]]
    )
    assert np.allclose(product, expected)


@pytest.mark.parametrize(
    "fit",
    ["CP(x, rank => 2)", "TUCKER(x, rank => 2)", "CP(x, rank => 2, method => '2pcp', blocks => [2, 1, 1, 1, 1, 2])"],
)
def test_decompositions(spread, fit):
    db, small, _ = spread
    db.sql(f"CREATE MODEL m AS {fit}")
    assert db["m"].fit > 0.999
    assert db.sql("FROM RECONSTRUCT(m)[-1, -1, -1, -1, -1, -1]").fetchone()[0] == pytest.approx(small.flat[-1], 0.01)


@pytest.mark.parametrize("holes", ["UPDATE x SET v = NULL WHERE d0 + d1 + d2 + d3 + d4 + d5 = 0", "empty cells"])
def test_holes(spread, tmp_path, holes):
    db, small, _ = spread
    db.sql(holes if "NULL" in holes else f"COPY x FROM '{tmp_path}/x.tns' (replace, default NULL)")
    db.sql("CREATE MODEL m AS CP(x, rank => 2, starts => 2)")
    assert db["m"].fit > 0.999
    assert db.sql("FROM RECONSTRUCT(m)[-1, -1, -1, -1, -1, -1]").fetchone()[0] == pytest.approx(small.flat[-1], 0.01)


def test_a_chunk_must_fit_int64(db):
    with pytest.raises(arraydb.LimitError, match="smaller chunks"):
        db.sql(f"CREATE ARRAY a <v: double> [i=1:{2**40}:0:{2**40}; j=1:{2**40}:0:{2**40}]")


def test_scale_counts_the_zeros_of_a_vast_slice(db):
    db.sql(f"CREATE ARRAY a <v: double DEFAULT 0> [i=0:1; j=1:{2**40}; k=1:{2**40}]; INSERT INTO a VALUES (0, 1, 1, 3)")
    assert db.sql("FROM SCALE(a, mode => 'i')").fetchall() == [(0, 1, 1, pytest.approx(2**40))]
