"""Plain EXPLAIN reads no chunk, and shows the stages that would have to run first."""

import pytest

import arraydb

STAGED = {
    "SELECT * FROM a WHERE v > (SELECT avg(v) FROM a)": "the value of a subquery",
    "SELECT * FROM a WHERE i < (SELECT min(v) + 2 FROM a)": "the value of a subquery",
    "SELECT * FROM a LIMIT (SELECT count(*) FROM a)": "the value of a subquery",
    "SELECT quantile(v, (SELECT min(v) FROM a)) FROM a": "the value of a subquery",
    "VALUES ((SELECT max(v) FROM a))": "the value of a subquery",
    "UPDATE b SET v = (SELECT max(v) FROM a)": "the value of a subquery",
    "SELECT * FROM a WHERE v IN (SELECT v FROM a)": "the values for IN",
    "SELECT * FROM a WHERE i IN (SELECT j FROM a)": "the values for IN",
    "SELECT * FROM a WHERE EXISTS (SELECT 1 FROM a WHERE v > 3)": "whether a subquery has a row",
    "SELECT v - avg(v) OVER (PARTITION BY v > 3) FROM a": "the totals of OVER",
    "FROM a, (SELECT v AS top FROM a ORDER BY v DESC LIMIT 1)": "the one row of a joined table",
    "FROM a JOIN (SELECT DISTINCT i FROM a) USING (i)": "the coordinates of a table's rows",
    "FROM to_array((SELECT i, j, v FROM a ORDER BY v), dims => ['i', 'j'])": "the coordinates of a table's rows",
    "CREATE ARRAY c (dims ['v']) AS SELECT v, i FROM a": "the coordinates of a table's rows",
    "INSERT INTO b SELECT i, j, v FROM a ORDER BY v": "the coordinates of a table's rows",
    "redimension(apply(a, k, i * 4 + j), <v: double> [k=0:11])": "the coordinates of a table's rows",
    "sort(filter(a, v > 3), v)": "the number of cells to sort",
}
WITHOUT_STAGES = [
    "SELECT * FROM m WHERE v > 0",
    "SELECT * FROM CP(a, rank => 1) WHERE v > 0",
    "FROM CP(CENTER(a, mode => 'i'), rank => 1, init => m)",
    "FROM OUTLIERS(m, a, mode => 'i')",
    "FROM MATCH(m, m)",
    "FROM a JOIN b USING (i, j) WHERE a.v > 3",
    "FROM TTM(a, m.factor_j, mode => 'j', transpose => true)",
    "INSERT INTO b VALUES (0, 0, 1)",
]


@pytest.fixture(scope="module")
def arrays():
    with arraydb.connect() as db:
        db.sql("CREATE ARRAY a AS build(<v: double> [i=0:2; j=0:3], i * 4 + j); CREATE ARRAY b AS FROM a")
        db.sql("CREATE MODEL m AS CP(a, rank => 1)")
        yield db


@pytest.fixture
def chunks_read(arrays, monkeypatch):
    """A function that sums the counters of all the reservations that the pool has made during the test."""
    reserve, made = arrays.engine.pool.reserve, []

    def recording(*arguments):
        made.append(reserve(*arguments))
        return made[-1]

    monkeypatch.setattr(arrays.engine.pool, "reserve", recording)
    return lambda: sum(each.counters.hits + each.counters.misses + each.counters.bytes_read for each in made)


def explain(db, statement):
    return [line for (line,) in db.sql(f"EXPLAIN {statement}")]


@pytest.mark.parametrize("statement", [*STAGED, *WITHOUT_STAGES])
def test_explain_reads_no_chunk(statement, arrays, chunks_read):
    stages = [line for line in explain(arrays, statement) if line.startswith("Stage")]
    assert chunks_read() == 0
    stages = [line.replace("Stage 2", "Stage 1") for line in stages if "the keys of a join repeat" not in line]
    assert stages == ([f"Stage 1, which runs first to find {STAGED[statement]}"] if statement in STAGED else [])
    arrays.sql(statement).fetchall()
    assert chunks_read() > 0


def test_explain_goes_on_after_a_value(arrays):
    assert explain(arrays, "SELECT * FROM a WHERE v > (SELECT avg(v) FROM a)")[-2:] == [
        "Filter -> 3 x 4, float64",
        "└─ Scan a@1 in chunks of 3 x 4 -> 3 x 4, float64",
    ]


@pytest.mark.parametrize("statement", ["sort(filter(a, v > 3), v)", "FROM a WHERE i < (SELECT min(v) + 2 FROM a)"])
def test_explain_stops_at_a_shape(statement, arrays):
    assert explain(arrays, statement)[-1] == "The rest is planned after that, since it depends on the result."


def test_explain_analyze_runs_the_stages(arrays):
    assert explain(arrays, "ANALYZE sort(filter(a, v > 3), v)")[0] == "Sort rows into cells -> 8, float64"


def test_explain_runs_a_stage_that_reads_only_a_file(arrays, chunks_read, tmp_path):
    (path := tmp_path / "rows.csv").write_text("i,v\n0,1.5\n1,2.5\n")
    lines = explain(arrays, f"to_array('{path}', dims => ['i'])")
    assert lines[0] == "Stage 1, which runs first to find the coordinates of a table's rows"
    assert lines[2] == "Sort rows into cells -> 2, float64" and chunks_read() == 0
