"""A new family needs one file and one line in the table, and nothing outside a family's folder asks for it by name."""

import ast
import json
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import xarray
from numpy.testing import assert_allclose
from rich.console import Console

import arraydb
from arraydb.models.families import FAMILIES
from arraydb.models.method import Method
from arraydb.shell.output.sparklines import model_summary
from arraydb_storage import Checkpoint
from serving import serving
from toy_family import MeansFamily

X = np.random.default_rng(0).standard_normal((4, 5, 6)) + np.arange(6)
EFFECTS = [X.mean(axis=tuple({0, 1, 2} - {mode})) - X.mean() for mode in range(3)]
MODELLED = X.mean() + sum(np.ix_(*EFFECTS))


@pytest.fixture
def toy():
    FAMILIES.append(MeansFamily())
    yield
    FAMILIES.pop()


def assert_works_in_sql(db):
    model = db["m"]
    assert (model.kind, model.shape, model.converged, model.factors) == ("means", X.shape, True, [])
    assert model.fit == pytest.approx(1 - np.linalg.norm(X - MODELLED) / np.linalg.norm(X))
    assert list(model.parts) == ["effect_d0", "effect_d1", "effect_d2", "overall"]
    assert_allclose(db.sql("FROM m.effect_d2").to_numpy(), EFFECTS[2])
    assert_allclose(db.sql("FROM RECONSTRUCT(m)").to_numpy(), MODELLED)
    assert_allclose(db.sql("FROM RECONSTRUCT(m)[1, ::2]").to_numpy(), MODELLED[1, ::2])
    assert_allclose(db.sql("FROM RESIDUALS(m, x)").to_numpy(), X - MODELLED)
    assert db.sql("SHOW MODELS").fetchone()[:5] == ("m", 1, "means", "1", "x@1")
    assert dict(db.sql("DESCRIBE m").fetchall())["kind"] == "means"
    assert "by averaging the slices" in db.sql("EXPLAIN MEANS(x)").to_text()
    assert_allclose(arraydb.reconstruct(arraydb.means(db["x"], step=1)).to_numpy(), MODELLED)
    with pytest.raises(arraydb.QueryError, match="MEANS: step must be a number above 0"):
        db.sql("MEANS(x, step => 2)")


def test_a_new_family_is_fitted_stored_and_reopened(toy, tmp_path):
    with arraydb.connect(tmp_path / "test.adb") as db:
        db["x"] = X
        db.sql("CREATE MODEL m AS MEANS(x)")
    with arraydb.connect(tmp_path / "test.adb") as db:
        assert_works_in_sql(db)
        with (console := Console(width=80)).capture() as shown:
            console.print(*model_summary(db["m"], 80, 10))
        assert "MEANS model of x@1: 4 x 5 x 6" in shown.get()


def test_a_new_family_is_served(toy, tmp_path):
    prelude = (
        f"import sys; sys.path.append({str(Path(__file__).parents[1])!r}); from toy_family import MeansFamily\n"
        "from arraydb.models.families import FAMILIES; FAMILIES.append(MeansFamily())"
    )
    with (
        serving(tmp_path / "test.adb", prelude=prelude) as server,
        arraydb.connect(server.url, token=server.token) as db,
    ):
        db["x"] = X
        db.sql("CREATE MODEL m AS MEANS(x)")
        assert_works_in_sql(db)
        db["sent"] = arraydb.means(X)
        assert_allclose(db.sql("FROM RECONSTRUCT(sent)").to_numpy(), MODELLED)


def test_a_new_family_is_exported(toy, db, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    db["x"] = X
    db.sql("CREATE MODEL m AS MEANS(x)")
    for suffix in "npz", "mat", "nc", "csv", "svg":
        db.sql(f"COPY m TO 'm.{suffix}'")
    with np.load("m.npz") as file:
        assert_allclose(file["effect_d1"], EFFECTS[1])
        assert json.loads(str(file["record"]))["family"] == "means"
    assert_allclose(scipy.io.loadmat("m.mat", simplify_cells=True)["M"]["effect_d1"], EFFECTS[1])
    with xarray.open_dataset("m.nc") as dataset:
        assert_allclose(dataset.effect_d0 + dataset.effect_d1 + dataset.effect_d2 + dataset.overall[0], MODELLED)
    rows = [line.split(",") for line in Path("m.csv").read_text().splitlines()]
    assert_allclose([float(row[-1]) for row in rows if row[0] == "effect_d1"], EFFECTS[1])
    assert Path("m.svg").read_text().count('id="axes_') == 3


def test_a_new_family_keeps_holes_and_preprocessing(toy, db):
    db["x"] = X
    db["holed"] = np.where(X > 5, np.nan, X)
    db.sql("CREATE MODEL h AS MEANS(holed); CREATE MODEL c AS MEANS(CENTER(x, mode => [0, 1]))")
    assert (np.isnan(db.sql("FROM RECONSTRUCT(h)").to_numpy()) == (X > 5)).all()
    assert_allclose(db.sql("FROM RECONSTRUCT(c)").to_numpy(), MODELLED)


def test_a_new_family_resumes_from_a_checkpoint(toy, tmp_path, monkeypatch):
    save, statement = Checkpoint.save, "CREATE MODEL m AS MEANS(x, step => 0.5)"

    def save_and_stop(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    with arraydb.connect(tmp_path / "test.adb", checkpoint_seconds=0) as db:
        db["x"] = X
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Checkpoint, "save", save_and_stop)
            db.sql(statement)
        db.sql(statement)
        assert "resumed" in db["m"].stats and db["m"].history == arraydb.means(db["x"], step=0.5).history


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("FROM LOADINGS(m)", "has no loadings"),
        ("FROM OUTLIERS(m, x, mode => 0)", "has no mode of samples"),
        ("FROM MATCH(m, m)", "compare CP models"),
        ("CP(x, rank => 1, init => m)", "needs a factor for each mode"),
        ("MEANS(x, init => m)", "cannot start from given factors"),
        ("MEANS(x, nonnegative => true)", "no option 'nonnegative'"),
    ],
)
def test_what_a_family_does_not_support_is_refused(toy, db, query, message):
    db["x"] = X
    db.sql("CREATE MODEL m AS MEANS(x)")
    with pytest.raises(arraydb.QueryError, match=message):
        db.sql(query).fetchall()


def test_a_model_of_an_unknown_family_is_refused_and_can_be_dropped(toy, db):
    db["x"] = X
    db.sql("CREATE MODEL m AS MEANS(x)")
    FAMILIES[-1] = FAMILIES[0]
    with pytest.raises(arraydb.DataError, match="does not know the model family 'means'"):
        db["m"]
    db.sql("DROP MODEL m")
    assert list(db) == ["x"]


def questions_about_the_family(source, names):
    """The lines that compare with a family's name, or test for one of its classes."""

    def mentions(node):
        for part in ast.walk(node):
            word = part.value if isinstance(part, ast.Constant) else getattr(part, "id", getattr(part, "attr", None))
            if isinstance(word, str) and word in names:
                return True
        return False

    def is_question(node):
        is_type_test = isinstance(node, ast.Call) and getattr(node.func, "id", "") in ("isinstance", "issubclass")
        return is_type_test or isinstance(node, ast.Compare | ast.MatchValue | ast.MatchClass)

    return [node.lineno for node in ast.walk(ast.parse(source)) if is_question(node) and mentions(node)]


def test_nothing_outside_a_family_folder_asks_which_family_a_model_is():
    names = {word for each in FAMILIES for word in (each.name, type(each).__name__, each.numbers.__name__)}
    names |= {each.options.__name__ for each in FAMILIES}
    assert questions_about_the_family('a.kind == "cp"\nisinstance(a, int | b.TuckerModel)\nf("cp")', names) == [1, 2]
    root, folders, found = Path(__file__).parents[2], {each.name for each in FAMILIES}, {}
    paths = [*root.glob("arraydb/**/*.py"), *root.glob("operators/arraydb_operators/**/*.py")]
    for path in paths:
        text = path.read_text()
        if path.parent.name not in folders and any(name in text for name in names):
            found[str(path.relative_to(root))] = questions_about_the_family(text, names)
    assert len(found) > 5 and not {path: lines for path, lines in found.items() if lines}


def test_a_family_without_factors_starts_from_its_own_model(toy, db, monkeypatch):
    seen = []

    def warm_method(self, problem, context, earlier):
        def fit(array, sum_of_squares, run):
            model = earlier(run)
            seen.append((model.modes, model.moved(model.numbers.effects[0], {0: 0})))
            return self.method(problem, context, None).fit(array, sum_of_squares, run)

        return Method("warm", fit)

    monkeypatch.setattr(MeansFamily, "starts_from_model", True)
    monkeypatch.setattr(MeansFamily, "warm_method", warm_method)
    db["small"], db["large"] = np.arange(6.0).reshape(2, 3), np.arange(9.0).reshape(3, 3)
    db.sql("CREATE MODEL old AS MEANS(small); CREATE MODEL new AS MEANS(large, init => old)")
    assert seen[0][0] == (0, 1)
    np.testing.assert_allclose(seen[0][1], [-1.5, 1.5, np.nan])
    with pytest.raises(arraydb.QueryError, match="only from another means model"):
        db.sql("FROM MEANS(large, init => CP(small, rank => 1))")
