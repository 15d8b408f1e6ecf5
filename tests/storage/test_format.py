"""Every later release must open the archived databases whole."""

from datetime import date

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import arraydb
from arraydb_storage import FORMAT_VERSION, DataError, NotFoundError, Store, backup, check
from arraydb_storage.schema.label_placement import placed_labels
from arraydb_storage.schema.types import DTYPES, NUMBERS
from campaigns import specimen

VERSIONS = dict.fromkeys(["again", "cp", "cube", "empty", "scalar", "sparse", "streams", "tucker", "Types ü"], 1)
VERSIONS |= {"growing": 3, "History": 3}


@pytest.fixture
def archived(tmp_path):
    return specimen.unpack(tmp_path, specimen.ARCHIVE.with_name("format-1.tar.xz"))


@pytest.mark.parametrize(
    ("format", "origin"), [(1, "archived"), (1, "rebuilt"), (2, "archived"), (2, "rebuilt"), (2, "new")]
)
def test_the_specimen_holds_what_was_written(tmp_path, reservation, format, origin):
    archived = specimen.unpack(tmp_path, specimen.ARCHIVE.with_name(f"format-{format}.tar.xz"))
    versions = VERSIONS | (
        dict.fromkeys(["labelled", "packed", "log", "words", "same", "compact"], 1) | {"layered": 4}
        if format > 1
        else {}
    )
    path = archived if origin == "archived" else tmp_path / origin
    if origin == "new":
        specimen.build(path)
    if origin == "rebuilt":
        (archived / "catalog.mdb").unlink()
        backup(archived, path, salvage=True)
    report, store = check(path), Store(path)
    assert report.ok and report.sound == versions and sorted(store.names()) == sorted(versions)
    if format > 1:
        assert_holds_the_labels(store.snapshot("labelled").schema)

    def read(name, number=None):
        return store.snapshot(name, number).column().read(reservation)

    if format > 1:
        assert_array_equal(read("packed"), specimen.packed_values())
        layered = store.snapshot("layered")
        assert layered.column().read(reservation)[:, :4].tolist() == [[0, 0, 0, 0], [3, 2, 3, 0], [3, 2, 3, 1]]
        assert [bool(each.cells) for each in layered.cells().index.get((0, 0)).layers] == [False, False, True]
        plain, lz4 = (chunk.columns[0].values for chunk in store.snapshot("packed").cells().index.all().values())
        assert lz4.stored < plain.stored == 5 + 1024 * 7 // 8

    types = store.snapshot("Types ü")
    assert types.version.metadata == {"note": "n" * 3000, "nested": [1, {"a": None}]}
    assert types.presence().read(reservation).tolist() == [True, True, True, False]
    assert types.cells().nullable == tuple("float" not in type for type in NUMBERS)
    for type in NUMBERS:
        blank, values = np.nan if "float" in type else 7 * (type == "int8"), types.column(type).read(reservation)
        assert_array_equal(values, np.array([0, 1, blank, blank], type), strict=True)
    (dimension,) = types.schema.dimensions
    assert (dimension.start, dimension.meaning.values.tolist()) == (-2, ["a", "", "ü", "雪"])
    for labels, type in zip(dimension.labels[1:], [*specimen.TIMES, "float64", "bool"], strict=True):
        assert (labels.name, labels.type) == (f"as_{type}", type)
        assert_array_equal(labels.values, np.arange(4).astype(DTYPES[type]), strict=True)

    assert (read("scalar"), read("again").tolist(), store.latest("empty").present) == (2.5, [3], {"": 0})
    assert_array_equal(read("streams"), np.arange(33_000) // 1000 + np.array([[0], [1]]))
    streams = [chunk.columns[0].values for chunk in store.snapshot("streams").cells().index.all().values()]
    assert [(bool(each.table), each.stored < each.length) for each in streams] == [(True, True), (True, False)]

    assert_array_equal(read("growing", 1), range(6))
    assert_array_equal(read("growing", 2), [*range(6), np.nan, np.nan])
    assert_array_equal(read("growing"), [*range(6), np.nan, np.nan, 8])
    assert_array_equal(store.snapshot("growing").schema.dimensions[0].meaning.values, range(0, 90, 10))

    history = np.arange(64.0).reshape(16, 4)
    history[:8] = -1
    for number, cells, value in (5, 15, np.nan), (6, 14, np.nan), (7, (0, 0), 99):
        history[cells] = value
        assert_array_equal(read("History", number), history)
    with pytest.raises(NotFoundError, match="discarded"):
        read("History", 4)

    with arraydb.connect(path) as db:
        for name in ("log", "words", "same") if format > 1 else ():
            assert db.sql(f"FROM {name}").fetchall() == [(0, "雪", date(2024, 2, 29)), (1, None, None)]
        if format > 1:
            assert db.sql("FROM compact").fetchall() == [(i % 3, f"word {i % 2}") for i in range(20_000)]
        cube = np.einsum("i,j,k->ijk", [1, 2], [1, 2, 3], [1, 4])
        assert_array_equal(db["cube"][:], cube)
        for model in "cp", "tucker":
            assert_allclose(db.sql(f"FROM RECONSTRUCT({model})").to_numpy(), cube)
        assert db.sql("FROM sparse").fetchall() == [(at * 900, at, at % 9) for at in range(1100)]


def assert_holds_the_labels(schema):
    placed = {each.labels.name: each for each in placed_labels(schema.dimensions, schema.attributes)}
    for number, type in enumerate(specimen.LATER_TIMES):
        assert placed[f"as_{number}"].labels.type == type
        assert_array_equal(placed[f"as_{number}"].labels.values, np.arange(2).astype(DTYPES[type]), strict=True)
    count, lat, edges, site = (placed[name].labels for name in ("count", "lat", "edges", "site"))
    assert (count.values[0], count.null.tolist()) == (5, [False, True])
    assert (placed["lat"].modes, lat.values.tolist(), lat.units) == ((1, 0), [[0, 1], [2, 3], [4, 5]], "degrees")
    assert (placed["edges"].modes, edges.axes, edges.is_coordinate, edges.values[2, 1]) == ((1,), ("", "end"), False, 5)
    assert (placed["site"].modes, site.values[()], schema.attributes[0].metadata) == ((), "lake", {"a": 1})


def test_format_1_takes_new_writes_and_changes_only_then(archived):
    with arraydb.connect(archived) as db:
        before = {name: db.sql(f'FROM "{name}"').fetchall() for name in ("growing", "History", "Types ü")}
        assert (archived / "FORMAT").read_text().startswith("arraydb 1 ")
        db.sql("INSERT INTO growing VALUES (90, 9); UPDATE History SET v = 1 WHERE d0 = 0")
        db["Types ü"].set_labels("i", [1, 2, 3, 4], "count")
        db.sql("CREATE MODEL refit AS CP(cube, rank => 1, init => cp)")
    assert (archived / "FORMAT").read_text().startswith("arraydb 2 ") and check(archived).ok
    with arraydb.connect(archived) as db:
        assert db.sql("FROM growing").fetchall() == [*before["growing"], (90, 9)]
        assert db.sql("FROM History@7").fetchall() == before["History"] and db["History"][0].tolist() == [1] * 4
        assert db.sql('FROM "Types ü"').fetchall() == before["Types ü"] and db["Types ü"].metadata["note"] == "n" * 3000


def test_a_newer_format_is_refused_untouched(archived, tmp_path):
    def everything():
        return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in tmp_path.rglob("*")}

    (archived / "FORMAT").write_text(f"arraydb {FORMAT_VERSION + 1} and whatever it adds\n")
    before = everything()
    for use in Store, check, lambda path: backup(path, tmp_path / "copy", salvage=True):
        with pytest.raises(DataError, match=f"has format {FORMAT_VERSION + 1}"):
            use(archived)
    assert everything() == before
