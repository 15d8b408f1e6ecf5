import os
import shutil
import struct
from contextlib import suppress
from random import Random

import pytest

from arraydb_storage import CorruptionError, Schema, Store
from arraydb_storage.catalog.environment import Catalog
from arraydb_storage.catalog.lmdb_pages import newest_meta


def change(catalog, changes):
    catalog.run(lambda transaction: transaction.changes.update(changes), write=True)


def records(catalog, start=b"a"):
    return catalog.run(lambda transaction: list(transaction._tree.scan(start)))


def meta_of(path):
    with open(path, "rb") as file:
        return newest_meta(file.fileno())


def test_a_deep_tree_reads_as_a_dictionary_while_it_grows_and_shrinks(store):
    random, model, depths, path = Random(0), {}, set(), store.path / "catalog.mdb"
    catalog = Catalog.open(path)
    for step in range(16):
        keys = [b"k%05d" % random.randrange(10**5) + b"." * random.randrange(400) for _ in range(200 * (step < 8))]
        changes = {key: random.randbytes(random.choice([0, 30, 300, 300, 5000])) for key in keys}
        first = random.randrange(len(model) + 1) * (step < 12)
        changes |= dict.fromkeys(sorted(model)[first : first + (30 if step < 8 else 400)])
        change(catalog, changes)
        model = {key: value for key, value in (model | changes).items() if value is not None}
        start = b"k%05d" % random.randrange(10**5)
        assert records(catalog, start) == sorted(each for each in model.items() if each[0] >= start)
        catalog.verify()
        depths.add(meta_of(path).main.depth)
    assert depths == {1, 2, 3}


def test_no_byte_of_a_branch_can_hide_a_record(store):
    model, path = {b"k%03d" % number: bytes(900) for number in range(12)}, store.path / "catalog.mdb"
    catalog = Catalog.open(path)
    for _ in range(3):  # Leaves stale copies of every page.
        model = {key: value + b"+" for key, value in model.items()}
        change(catalog, model)
    meta, sound, refused = meta_of(path), path.read_bytes(), 0
    root = meta.main.page * meta.page_size
    lower, upper = struct.unpack_from("=HH", sound, root + 12)
    with open(path, "r+b", buffering=0) as file:
        for at in [*range(root, root + lower), *range(root + upper, root + meta.page_size)]:
            for bit in 1, 2, 4:
                os.pwrite(file.fileno(), bytes([sound[at] ^ bit]), at)
                catalog._tree, refused = None, refused + 1
                with suppress(CorruptionError):
                    for key, value in model.items():
                        assert catalog.run(lambda transaction, key=key: transaction._tree.get(key)) == value
                    refused -= 1
            os.pwrite(file.fileno(), sound[at : at + 1], at)
    assert meta.main.depth == 2 and refused > 100


@pytest.mark.parametrize("how", ["lowered", "raised", "old file"])
def test_an_earlier_state_does_not_pass_for_the_latest(store, tmp_path, how):
    for name in "abcd":
        earlier = (store.path / "catalog.mdb").read_bytes()
        with store.create(name, Schema.of(())):
            pass
    path = shutil.copytree(store.path, tmp_path / "copy") / "catalog.mdb"
    data, meta = bytearray(path.read_bytes()), meta_of(path)
    assert meta.transaction == 4
    struct.pack_into("=Q", data, *((144, 2) if how == "lowered" else (meta.page_size + 144, 5)))
    path.write_bytes(earlier if how == "old file" else data)
    with pytest.raises(CorruptionError, match="transaction"):
        Store(path.parent)


def test_a_write_is_refused_once_the_open_catalog_is_deleted(store):
    (store.path / "catalog.mdb").unlink()
    with pytest.raises(CorruptionError, match="deleted"), store.create("x", Schema.of(())):
        pass
