"""Random arrays in ragged chunks, under limits that cut them into many tiles, against brute force."""

import warnings

import numpy as np
import pytest

import arraydb

DENSITIES = {"full": 1.0, "gaps": 0.6, "sparse": 0.04}
FOLDS = {
    "sum": lambda values, axis: np.where(np.isnan(values).all(axis), np.nan, np.nansum(values, axis)),
    "count": lambda values, axis: (~np.isnan(values)).sum(axis),
    "avg": np.nanmean,
    "min": np.nanmin,
    "max": np.nanmax,
    "var": lambda values, axis: np.nanvar(values, axis, ddof=1),
}
cases = pytest.mark.parametrize(("density", "seed"), [(density, seed) for density in DENSITIES for seed in range(3)])


@pytest.fixture
def db():
    with arraydb.connect(memory_limit="1MB", threads=2) as connection, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Mean of empty|All-NaN|Degrees of freedom", RuntimeWarning)
        yield connection


def shape_for(random, seed):
    lengths = [(2500, 4000), (55, 70), (13, 18)][seed % 3]
    return tuple(random.integers(*lengths, seed % 3 + 1).tolist())


def make(db, name, shape, density, random):
    """An array with a float `v` and an integer `n`, and its model: where it has cells, and each with NaN for none."""
    present = random.random(shape) < DENSITIES[density]
    v, n = (np.where(random.random(shape) < 0.15, np.nan, x) for x in random.normal(0, 20, (2, *shape)))
    n, chunks = n.round(), [int(random.integers(length // 4 + 1, length + 1)) for length in shape]
    cells = "join(join($v AS v, $n AS n), $p AS p)"
    cells = f"project(filter(apply({cells}, whole, CAST(n.v AS int32)), p.v), v, whole)"
    dims = "; ".join(f"d{mode}=0:{length - 1}:0:{chunks[mode]}" for mode, length in enumerate(shape))
    db.sql(f"store(repart({cells}, <v: double, n: int32> [{dims}]), {name})", {"v": v, "n": n, "p": present})
    return present, np.where(present, v, np.nan), np.where(present, n, np.nan)


def check(db, query, present, *attributes):
    """As rows, and through a slice with steps, which asks for other boxes."""
    stepped = tuple(slice(1, None, 3 - mode % 2) for mode in range(present.ndim))
    brackets = ", ".join(f"1::{each.step}" for each in stepped)
    for text, index in ((query, ...), (f"FROM {query}[{brackets}]", stepped)):
        result = db.sql(text)
        columns = [each.to_numpy() for each in result.to_arrow().columns]
        assert result.shape == present[index].shape
        np.testing.assert_array_equal(columns[: present.ndim], np.nonzero(present[index]), text)
        for found, expected in zip(columns[present.ndim :], attributes, strict=True):
            np.testing.assert_allclose(found, expected[index][present[index]], 1e-10, 1e-9, err_msg=text)
        assert result.stats["peak_bytes"] <= db.engine.settings.memory_limit


def some_aggregates(random, v, n):
    chosen = [(name, column) for name in random.permutation(list(FOLDS))[:3] for column in random.choice(["v", "n"], 1)]
    return ", ".join(f"{name}({column})" for name, column in chosen), [
        (name, v if column == "v" else n) for name, column in chosen
    ]


def in_windows(name, values, reaches):
    """From running sums, and for extremes by trying every shift."""

    def each_mode(values, function, blank):
        for axis, (before, after) in enumerate(reaches):
            line = np.moveaxis(values, axis, 0)
            out = np.full(line.shape, blank)
            for shift in range(-min(before, len(line) - 1), min(after, len(line) - 1) + 1):
                into = out[max(0, -shift) : len(line) - max(0, shift)]
                function(into, line[max(0, shift) : len(line) + min(0, shift)], out=into)
            values = np.moveaxis(out, 0, axis)
        return values

    if name in ("min", "max"):
        return each_mode(values, np.fmin if name == "min" else np.fmax, np.nan)
    count, total, squares = (each_mode(np.nan_to_num(x), np.add, 0.0) for x in (values * 0 + 1, values, values**2))
    with np.errstate(all="ignore"):
        variance = np.where(count > 1, (squares - total**2 / count) / (count - 1), np.nan)
        return {"count": count, "sum": np.where(count, total, np.nan), "avg": total / count, "var": variance}[name]


@cases
def test_window(db, density, seed):
    random = np.random.default_rng([1, seed, len(density)])
    present, v, n = make(db, "x", shape := shape_for(random, seed), density, random)
    for widest in (0.001, 0.5, 1.2):
        reaches = [random.integers(0, 3 + widest * length, 2).tolist() for length in shape]
        text, totals = some_aggregates(random, v, n)
        query = f"window(x, {', '.join(str(x) for pair in reaches for x in pair)}, {text})"
        check(db, query, present, *(in_windows(*each, reaches) for each in totals))


@cases
def test_cumulate(db, density, seed):
    random = np.random.default_rng([2, seed, len(density)])
    present, v, n = make(db, "x", shape := shape_for(random, seed), density, random)
    for mode in range(len(shape)):
        reaches = [(length * (each == mode), 0) for each, length in enumerate(shape)]
        text, totals = some_aggregates(random, v, n)
        check(db, f"cumulate(x, {text}, d{mode})", present, *(in_windows(*each, reaches) for each in totals))


@cases
@pytest.mark.parametrize("long", [False, True])
def test_regrid(db, density, seed, long, monkeypatch):
    if long:
        monkeypatch.setattr("arraydb.planner.binder.afl.aggregating._LONGEST_GROUPING", 0)
    random = np.random.default_rng([3, seed, len(density)])
    present, v, n = make(db, "x", shape := shape_for(random, seed), density, random)
    sides, (text, totals) = random.integers(1, 6, len(shape)).tolist(), some_aggregates(random, v, n)
    inner = tuple(range(1, 2 * len(shape), 2))

    def blocks(values, blank):
        padded = np.pad(values, [(0, -x % side) for x, side in zip(shape, sides, strict=True)], constant_values=blank)
        return padded.reshape([y for x, side in zip(padded.shape, sides, strict=True) for y in (x // side, side)])

    expected = (FOLDS[name](blocks(values, np.nan), inner) for name, values in totals)
    check(db, f"regrid(x, {str(sides)[1:-1]}, {text})", blocks(present, False).any(inner), *expected)


@cases
def test_reshape(db, density, seed):
    random = np.random.default_rng([4, seed, len(density)])

    def any_shape():
        shape = np.ones(random.integers(1, 5), int)
        for factor in (2, 2, 2, 3, 3, 5, 5, 7):
            shape[random.integers(len(shape))] *= factor
        return shape.tolist()

    model = make(db, "x", any_shape(), density, random)
    for shape in (any_shape(), any_shape()):
        dims = "; ".join(f"k{mode}=0:{length - 1}:0:{length // 2 + 1}" for mode, length in enumerate(shape))
        db.sql(f"store({(query := f'reshape(x, <v: double, n: int32> [{dims}])')}, y)")
        for each in (query, "scan(y)"):
            check(db, each, *(x.reshape(shape) for x in model))


@cases
def test_merge_and_concat(db, density, seed):
    random = np.random.default_rng([5, seed, len(density)])
    first = make(db, "x", shape := shape_for(random, seed), density, random)
    second = make(db, "y", (shape[0] + 7, *shape[1:]), "sparse" if seed else "gaps", random)
    check(db, "concat(x, y)", *map(np.concatenate, zip(first, second, strict=True)))
    first = [np.pad(each, [(0, 7)] + [(0, 0)] * (len(shape) - 1)) for each in first]
    for query, top, under in (("merge(x, y)", first, second), ("merge(y, x)", second, first)):
        check(db, query, *(np.where(top[0], *pair) for pair in zip(top, under, strict=True)))


@cases
def test_between_and_subarray(db, density, seed):
    random = np.random.default_rng([6, seed, len(density)])
    present, v, n = make(db, "x", shape := shape_for(random, seed), density, random)
    low, high = np.sort(random.integers(0, shape, (2, len(shape))), 0).tolist()
    box, inside = tuple(slice(a, b + 1) for a, b in zip(low, high, strict=True)), np.zeros(shape, bool)
    inside[box] = True
    check(db, f"between(x, {str(low + high)[1:-1]})", present & inside, v, n)
    check(db, f"subarray(x, {str(low + high)[1:-1]})", present[box], v[box], n[box])


@pytest.mark.parametrize("density", DENSITIES)
def test_redimension_and_sort(db, density):
    present, v, n = make(db, "x", (30, 140), density, np.random.default_rng(7))
    flat = "redimension(apply(x, k, 30 * d1 + d0), <v: double, n: int32> [k=0:4199])"
    check(db, flat, *(each.T.ravel() for each in (present, v, n)))
    places = (n[~np.isnan(n)].astype(int) + 200, np.nonzero(~np.isnan(n))[1])
    counts, largest, first = np.zeros((400, 140)), np.full((400, 140), np.nan), np.full((400, 140), 1000)
    np.add.at(counts, places, 1)
    np.fmax.at(largest, places, v[~np.isnan(n)])
    np.minimum.at(first, places, np.nonzero(~np.isnan(n))[0])
    source, dims = "apply(x, k, n + 200)", "k=0:399; d1=0:139"
    totals = f"redimension({source}, <c: int64, m: double> [{dims}], max(v) AS m, count(*) AS c)"
    check(db, totals, counts > 0, counts, largest)
    check(db, f"redimension({source}, <d0: int64> [{dims}], false)", counts > 0, first)
    numbered = f"aggregate(redimension({source}, <d0: int64> [copy=1:*; {dims}]), max(copy), k, d1)"
    check(db, numbered, counts > 0, counts)
    order = np.argsort(np.nan_to_num(n[present], nan=-1000), kind="stable")
    check(db, "sort(x, n)", np.ones(len(order), bool), v[present][order], n[present][order])


@pytest.mark.parametrize("density", DENSITIES)
def test_labels_in_another_order(db, density):
    random = np.random.default_rng(8)
    first, second = make(db, "x", (80, 70), "gaps", random), make(db, "y", (80, 70), density, random)
    order = random.permutation(70)
    db.sql("ALTER ARRAY x SET LABELS OF d1 = $a; ALTER ARRAY y SET LABELS OF d1 = $b", {"a": np.arange(70), "b": order})
    second = [each[:, np.argsort(order)] for each in second]
    expected = {
        "concat(x, y)": list(map(np.concatenate, zip(first, second, strict=True))),
        "merge(x, y)": [np.where(first[0], *pair) for pair in zip(first, second, strict=True)],
        "join(x, y)": [first[0] & second[0], *first[1:], *second[1:]],
    }
    for query, model in expected.items():
        db.sql(f"CREATE OR REPLACE ARRAY z AS {query}; ALTER ARRAY z DROP LABELS OF d1")
        check(db, "scan(z)", *model)


@pytest.mark.parametrize("sizes", [(400, 420, 380), (5, 3000, 7), (700, 9, 30), (8, 300, 500), (3, 0, 2), (0, 4, 2)])
def test_gemm(db, sizes):
    random, (rows, inner, columns) = np.random.default_rng(sizes), sizes
    a, b, c = (random.normal(size=shape) for shape in ((inner, rows), (inner, columns), (rows, columns)))
    a[:1, :1], b[abs(b) < 2] = np.nan, 0
    db.create("a", a, chunks=(97, 61))
    db.sql("CREATE ARRAY b (default 0) AS filter($b, v <> 0)", {"b": b})
    result = db.sql("gemm(a, b, $c, transa => true, alpha => -2, beta => 0.5)", {"c": c})
    np.testing.assert_allclose(result.to_numpy()[1:], (-2 * a.T @ b + c / 2)[1:], atol=1e-11)
    assert result.stats["peak_bytes"] <= 1e6
    np.testing.assert_allclose(db.sql("gemm(transpose(a), a)").to_numpy(), a.T @ a, atol=1e-10)


@pytest.mark.parametrize("shape", [(9000, 30), (20, 8000), (60, 60), (1, 5), (4, 0)])
@pytest.mark.parametrize("spectrum", ["graded", "equal", "deficient"])
def test_gesvd(db, shape, spectrum):
    random, rank = np.random.default_rng(shape), min(shape)
    values = {"graded": np.logspace(0, -14, rank), "equal": np.ones(rank), "deficient": 1.0 * (np.arange(rank) < 3)}
    left, right = (np.linalg.qr(random.normal(size=(length, rank))).Q for length in shape)
    db.create("x", matrix := left * values[spectrum] @ right.T, chunks=(shape[0] // 3 + 1, shape[1] // 2 + 1))
    u, s = (db.sql(f"gesvd(x, '{factor}')").to_numpy() for factor in ("U", "S"))
    vt = db.sql("SET memory_limit = '64MB'; gesvd(x, 'VT')").to_numpy()
    np.testing.assert_allclose(s, values[spectrum], 0, 1e-14)
    np.testing.assert_allclose(u * s @ vt, matrix, 0, 1e-14)
    np.testing.assert_allclose([u.T @ u, vt @ vt.T], [np.eye(rank)] * 2, 0, 1e-13)


def test_gesvd_says_what_it_needs(db):
    with pytest.raises(arraydb.LimitError, match="500 x 400 needs a memory_limit of about"):
        db.sql("gesvd(build(<v: double> [i=1:500; j=1:400], i), 'S')")
