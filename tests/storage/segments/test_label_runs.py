from dataclasses import replace

import numpy as np
import pytest

from arraydb_storage import Attribute, CorruptionError, DataError, Dimension, Labels, Schema, Store
from arraydb_storage.schema.types import DTYPES


def schema_of(*labels):
    return Schema((Dimension("t", len(labels[0].values), unbounded=True, labels=labels),), (Attribute(),), (1000,))


def relabel(store, *labels):
    """Returns the size of the commit."""
    with store.update("x") as writer:
        writer.alter(schema_of(*labels))
    (path,) = store.path.rglob(f"{writer.version.segment}.seg")
    return path.stat().st_size


@pytest.mark.parametrize("length", [0, 5, 40_000])
def test_labels_of_every_type_come_back_equal(store, length):
    numbers = np.arange(length)
    sets = [Labels(type, type, numbers.astype(dtype)) for type, dtype in DTYPES.items() if type != "text"]
    texts = np.resize(np.array(["", "größe", "a\0b", "\ud800", '="x"\n'], object), length)
    schema = schema_of(Labels("", "text", texts), Labels("gaps", "float64", np.full(length, np.nan)), *sets)
    with store.create("m", {"weights": Schema.of((2,)), "factor": schema}, kind="model"):
        pass
    for each in store, Store(store.path):
        assert each.snapshot("m").cells("factor").schema == schema


@pytest.mark.parametrize("type", ["int64", "text"])
def test_a_commit_writes_only_the_labels_that_changed(store, type):
    values = np.random.default_rng(0).integers(2**62, size=300_001)
    values = values.astype(str).astype(object) if type == "text" else values
    with store.create("x", schema_of(Labels("", type, values[:-1]))):
        pass
    assert relabel(store, Labels("", type, values)) < 5000
    assert relabel(store, Labels("", type, values.copy())) < 5000
    changed = values.copy()
    changed[-1] = values[0]
    assert relabel(store, Labels("", type, changed)) < 5000
    reopened = Store(store.path)
    found = [reopened.snapshot("x", number).schema.dimensions[0].meaning for number in range(1, 5)]
    assert found == [Labels("", type, each) for each in (values[:-1], values, values, changed)]


def test_labels_that_grow_one_by_one_stay_in_few_runs_and_another_store_follows(store):
    other, values = Store(store.path), np.arange(100.0)
    with store.create("x", schema_of(Labels("", "float64", values[:0]))):
        pass
    for length in range(1, 101):
        relabel(store, labels := Labels("", "float64", values[:length]))
        assert other.snapshot("x").schema == schema_of(labels)
    assert len(store.latest("x").labels[0].runs) <= 7
    store.vacuum(keep=1)
    assert len(list(store.path.rglob("*.seg"))) <= 7
    assert Store(store.path).snapshot("x").schema == schema_of(labels)


def test_labels_appended_after_a_restore_are_not_taken_for_the_earlier_ones(store):
    first, second, third = (Labels("", "int64", np.array(values)) for values in ([1], [1, 2], [1, 3]))
    with store.create("x", schema_of(first)):
        pass
    relabel(store, second)
    store.restore("x", 1)
    relabel(store, third)
    assert [store.snapshot("x", n).schema for n in range(1, 5)] == list(map(schema_of, [first, second, first, third]))


def test_labels_are_loaded_once_and_are_safe_from_their_writer(store, reservation):
    labels = Labels("", "int64", np.arange(3))
    with store.create("x", schema_of(labels)):
        pass
    labels.values[0] = 9
    loaded = store.snapshot("x").schema.dimensions[0].meaning
    with store.update("x") as writer:
        writer.write(reservation, np.ones(3))
    assert store.snapshot("x").schema.dimensions[0].meaning is loaded
    assert loaded == replace(labels, values=np.arange(3))


def test_bad_and_damaged_labels_are_reported(store):
    with pytest.raises(DataError, match="None"), store.create("x", schema_of(Labels("", "text", np.array([None])))):
        pass
    with store.create("x", schema_of(Labels("", "text", np.array(["north"], object)))):
        pass
    (path,) = store.path.rglob("*.seg")
    path.write_bytes(path.read_bytes().replace(b"north", b"south"))
    with pytest.raises(CorruptionError, match="checksum"):
        Store(store.path).snapshot("x")
    Store(store.path).drop("x")
