"""Every later release must open the archived databases whole."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import arraydb
from arraydb_storage import FORMAT_VERSION, DataError, NotFoundError, Store, backup, check
from arraydb_storage.types import DTYPES, NUMBERS, TIMES
from campaigns import specimen

VERSIONS = dict.fromkeys(["again", "cp", "cube", "empty", "scalar", "sparse", "streams", "tucker", "Types ü"], 1)
VERSIONS |= {"growing": 3, "History": 3}


@pytest.fixture
def archived(tmp_path):
    return specimen.unpack(tmp_path, specimen.ARCHIVE.with_name("format-1.tar.xz"))


@pytest.mark.parametrize("origin", ["archived", "rebuilt", "new"])
def test_the_specimen_holds_what_was_written(archived, tmp_path, reservation, origin):
    path = archived if origin == "archived" else tmp_path / origin
    if origin == "new":
        specimen.build(path)
    if origin == "rebuilt":
        (archived / "catalog.mdb").unlink()
        backup(archived, path, salvage=True)
    report, store = check(path), Store(path)
    assert report.ok and report.sound == VERSIONS and sorted(store.names()) == sorted(VERSIONS)

    def read(name, number=None):
        return store.snapshot(name, number).column().read(reservation)

    types = store.snapshot("Types ü")
    assert types.version.metadata == {"note": "n" * 3000, "nested": [1, {"a": None}]}
    assert types.presence().read(reservation).tolist() == [True, True, True, False]
    assert types.cells().nullable == tuple("float" not in type for type in NUMBERS)
    for type in NUMBERS:
        blank, values = np.nan if "float" in type else 7 * (type == "int8"), types.column(type).read(reservation)
        assert_array_equal(values, np.array([0, 1, blank, blank], type), strict=True)
    (dimension,) = types.schema.dimensions
    assert (dimension.start, dimension.meaning.values.tolist()) == (-2, ["a", "", "ü", "雪"])
    for labels, type in zip(dimension.labels[1:], [*TIMES, "float64", "bool"], strict=True):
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
        cube = np.einsum("i,j,k->ijk", [1, 2], [1, 2, 3], [1, 4])
        assert_array_equal(db["cube"][:], cube)
        for model in "cp", "tucker":
            assert_allclose(db.sql(f"FROM RECONSTRUCT({model})").to_numpy(), cube)
        assert db.sql("FROM sparse").fetchall() == [(at * 900, at, at % 9) for at in range(1100)]


def test_a_newer_format_is_refused_untouched(archived, tmp_path):
    def everything():
        return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in tmp_path.rglob("*")}

    (archived / "FORMAT").write_text(f"arraydb {FORMAT_VERSION + 1} and whatever it adds\n")
    before = everything()
    for use in Store, check, lambda path: backup(path, tmp_path / "copy", salvage=True):
        with pytest.raises(DataError, match=f"has format {FORMAT_VERSION + 1}"):
            use(archived)
    assert everything() == before
