"""Damage one file of a database, and see that it gives the right data or a `CorruptionError`, and nothing else.

A trial damages a copy of the specimen, sometimes while it is open. It runs `check`, and reads every version of every
array. Some trials then salvage it, and some write to it and read it all again. Each runs in a process of its own.
"""

import os
import shutil
import signal
import traceback
from collections import Counter
from contextlib import suppress
from random import Random

import numpy as np

from arraydb_storage import BufferPool, CorruptionError, Report, Schema, Store, backup, check
from arraydb_storage.grid import whole
from arraydb_storage.segments.segment import _known_map

from .damage import Targets
from .specimen import unpack

COUNT = 10_000
_PATIENCE_SECONDS = 60
_OUTCOMES = ["harmless", "found by check alone", "some arrays refused", "all refused"]
_PASSED = 100
_POOL_BYTES = 1 << 17, 1 << 25


def run(count, seed, folder):
    pristine, copy = unpack(folder), folder / "trial" / "db"
    files = {str(path.relative_to(pristine)): path.read_bytes() for path in pristine.rglob("*") if path.is_file()}
    assert check(pristine).ok
    store = Store(pristine)
    expected = {size: {name: _contents(store, name, size) for name in store.names()} for size in _POOL_BYTES}
    owners = {store.latest(name).identity: name for name in store.names()}
    del store
    _known_map.cache_clear()  # Or no trial would read a compacted segment's map.
    targets, outcomes = Targets(files), Counter()
    for trial in range(seed, seed + count):
        random = Random(trial)
        damage = targets.choose(random)
        _lay_out(files, copy)
        owner = next((name for identity, name in owners.items() if identity in damage.file), None)
        may_be_open = owner is not None or "/" not in damage.file  # Opening deletes the dropped array.
        status = _in_child(_trial, copy, damage, owner, may_be_open and random.random() < 0.15, expected, random)
        if status - _PASSED not in range(len(_OUTCOMES)):
            ending = f"died of {signal.Signals(-status).name}" if status < 0 else "failed"
            raise AssertionError(f"the trial with seed {trial} {ending}: {damage}")
        outcomes[_OUTCOMES[status - _PASSED]] += 1
    return outcomes


def _lay_out(files, database):
    shutil.rmtree(database.parent, ignore_errors=True)
    for parent in {os.path.dirname(name) for name in files}:
        os.makedirs(database / parent, exist_ok=True)
    for name, data in files.items():
        with open(f"{database}/{name}", "wb") as file:
            file.write(data)


def _in_child(work, *arguments):
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    try:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(_PATIENCE_SECONDS)
        os._exit(_PASSED + _OUTCOMES.index(work(*arguments)))
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def _trial(database, damage, owner, is_open, expected, random):
    capacity = random.choice(list(expected))
    right = expected[capacity]
    store = Store(database) if is_open else None
    damage.do(database)
    report = check(database)
    assert set(report.sound) >= set(right) - {owner} and set(report.sound) <= set(right), report
    assert all(count == len(right[name]) for name, count in report.sound.items()), report
    assert set(report.damaged) == set(right) - set(report.sound), report
    if random.random() < (0.5 if report.damaged else 0.1):
        _salvage(database, report, right, capacity)

    refused = set(right)
    with suppress(CorruptionError):
        store = store or Store(database)
        refused = _refused(store, right, capacity)
    assert refused <= set(report.damaged) or (report.faults and owner is None), (refused, report)
    if store and random.random() < 0.3:
        after = _refused(store, _write(store, right, capacity), capacity)
        assert after <= set(report.damaged) or not report.ok, (after, report)
    if refused:
        return "all refused" if refused == set(right) else "some arrays refused"
    return "harmless" if report.ok else "found by check alone"


def _salvage(database, report, right, capacity):
    """The copy is sound, even without its catalog, and has just the versions that the backup says."""
    salvaged = backup(database, copy := database.with_name("salvaged"), salvage=True)
    assert salvaged.sound == report.sound
    store, counts = Store(copy), report.sound | {name: len(kept) for name, kept in salvaged.salvaged.items()}
    assert sorted(store.names()) == sorted(counts)
    assert not any(_contents(store, name, capacity) != right[name] for name in report.sound)
    for name, kept in salvaged.salvaged.items():
        *earlier, last = (each for each in right[name] if each[0] in kept)
        *found, latest = _contents(store, name, capacity)
        assert found == earlier and latest[: len(last)] == last, f"the salvage of '{name}' has wrong data"
    assert check(copy) == Report(counts)
    (copy / "catalog.mdb").unlink()
    assert check(copy).sound == counts


def _refused(store, right, capacity):
    """The arrays that raise. All the others are as they should be."""
    with suppress(CorruptionError):
        assert sorted(store.names()) == sorted(right), store.names()
    refused = set(right)
    for name in right:
        with suppress(CorruptionError):
            assert _contents(store, name, capacity) == right[name], f"'{name}' has wrong data"
            refused.remove(name)
    return refused


def _write(store, right, capacity):
    """What the database should hold after some writes, each of which either happens or raises."""
    right, memory = dict(right), BufferPool(capacity).reserve()
    with suppress(CorruptionError):
        with store.create("new", Schema.of((8,), chunks=(1,))) as writer:
            writer.write(memory, np.arange(8))
        right["new"] = _contents(store, "new", capacity)
        assert store.snapshot("new").column().read(memory).tolist() == list(range(8))
    with suppress(CorruptionError):
        store.rename("cube", "block")
        right["block"] = right.pop("cube")
    with suppress(CorruptionError):
        store.drop("History")
        del right["History"]
    with suppress(CorruptionError):
        store.vacuum()
    return right


def _contents(store, name, capacity):
    """All that can be learned of each version. A small pool reads pieces, and a large one whole streams."""
    memory, found = BufferPool(capacity).reserve(), []
    for version in store.versions(name):
        snapshot, seen = store.snapshot(name, version.number), [version.number, version.kind, repr(version.metadata)]
        for part, schema in snapshot.version.parts.items():
            seen += [part, str(schema), [each.values.tolist() for field in schema.dimensions for each in field.labels]]
            wanted = range(len(schema.attributes))
            snapshot.cells(part).read(
                whole(schema.shape), wanted, memory, lambda block, seen=seen: seen.append(_bytes(block))
            )
        found.append(seen)
    corner = store.read(name, lambda schema: tuple(range(1) for _ in schema.shape), memory)
    found[-1] += [store.latest(name).number, None if corner is None else corner.tobytes()]
    return found


def _bytes(block):
    arrays = [block.present, *block.listed, *(array for vector in block.vectors.values() for array in vector)]
    return block.box, [None if x is None else x.tolist() if x.dtype == object else x.tobytes() for x in arrays]
