"""Fail each file call of each operation in turn, in each way that it can fail.

The operation either succeeds in full, or raises an `InputOutputError` that names the cause and changes nothing. No page
stays pinned, no descriptor open and no file behind; and on the same connection it succeeds once the disk is well.
"""

import errno
import gc
import logging
import os
import random
import shutil
import time
from collections import Counter
from itertools import count as counting
from logging.handlers import BufferingHandler

import numpy as np

import arraydb
from arraydb_operators.arrays.detached import lasting_zeros

from .calls import preloaded, watching
from .expected import leftovers, open_descriptors, trial, which_state
from .workload import Step, Workload, connect, sql

COUNT = 100_000
"""More than there are, so all. A smaller count takes a sample."""
_EXPORTS = "npy", "npz", "csv", "parquet", "arrow", "tns", "mat", "h5", "nc", "zarr"
_NOTICES = BufferingHandler(COUNT)
_DELETING = "drop", "vacuum", "model"


def run(count, seed, folder):
    with preloaded(folder) as executor:
        return executor.submit(inject, count, seed, folder.resolve()).result()


def inject(count, seed, folder, only=None):
    logging.getLogger("arraydb").addHandler(_NOTICES)
    workload, template, own = Workload(seed, folder), folder / "template", folder / "trial"
    with connect(template) as db:
        for kind in "import", "update", "assign", "import":
            workload.step(kind).act(db)
    before, faults = workload.state, []
    for step in operations(workload, own):
        if only is None or step.kind in only:
            for _ in range(2):  # The first time imports modules.
                with trial(f"seed {seed}, {step.kind} without a fault", own):
                    attempt(step, before, template, own, calls := Fault(None, None))
            faults += [(step, at, way) for at, possible in enumerate(calls.seen) for way in possible]
    gc.freeze()  # Each trial collects garbage.
    outcomes = Counter()
    for step, at, way in random.Random(seed).sample(faults, count) if count < len(faults) else faults:
        with trial(f"seed {seed}, {step.kind}, {way} at call {at}", own):
            outcomes.update([way, attempt(step, before, template, own, Fault(at, way))])
    return outcomes


def operations(workload, folder):
    state = workload.state
    yield from (Step(kind, lambda db: None, after) for kind, after in [("creation", {}), ("opening", state)])
    for kind in dict.fromkeys(Workload.KINDS):
        yield workload.step(kind)
        workload.state = state
    name = next(iter(state))
    values = state[name].latest

    def read(db):
        assert np.array_equal(db[name][:], values)
        assert np.isclose(db.sql(f"SELECT sum(v) FROM {name}").fetchone()[0], values.sum())

    def spill_rows(db):
        result = db.sql("SELECT v FROM build(<v: int64> [i=0:2999], i * 7 % 3000) ORDER BY v")
        assert np.array_equal(result.to_arrow()["v"], np.arange(3000)) and result.stats["bytes_spilled"]

    def spill_pages(db):
        data = np.einsum("i,j,k->ijk", *(np.arange(1.0, 1 + side) for side in (60, 50, 50)))
        model = arraydb.cp(db.sql("SELECT sqrt(v * v) FROM $x", {"x": data}), rank=1, method="als", max_iter=2)
        assert model.fit > 0.999 and model.stats["bytes_spilled"]

    def spill_mapped(db):
        with db.engine.run() as run, lasting_zeros((50_000,), float, run) as zeros:
            assert zeros.shape == (50_000,) and not zeros.any()

    yield from (Step(act.__name__, act, state) for act in (read, spill_rows, spill_pages, spill_mapped))
    for suffix in _EXPORTS:
        yield Step(f"export.{suffix}", sql(f"COPY {name} TO '{folder}/out/export.{suffix}'"), state)


def ways(call):
    if call.kind == "write":
        return ["full disk", "short write", "failed write"] if call.size > 1 else ["full disk"]
    return [f"failed {call.kind}", *["full disk"] * needs_room(call)]


def needs_room(call):
    creates = call.kind == "open" and (call.offset & os.O_CREAT or call.offset & os.O_TMPFILE == os.O_TMPFILE)
    return call.kind in ("write", "mkdir", "link") or bool(creates and not os.path.isfile(call.path))


class Fault:
    """Strikes at one call. A full disk takes half of that call's bytes, and then stays full."""

    def __init__(self, at, way):
        self._at, self._way, self._numbers, self.seen = at, way, counting(), []

    def __call__(self, call):
        number = next(self._numbers)
        if self._at is None:
            self.seen.append(ways(call))
        elif number == self._at and self._way.startswith("failed"):
            return -errno.EIO
        elif number == self._at and call.kind == "write" and call.size > 1:
            return call.size // 2
        elif number >= self._at and self._way == "full disk" and needs_room(call):
            return -errno.ENOSPC
        return 0


def attempt(step, before, template, folder, fault):
    path, export = folder / "db", folder / "out" / step.kind
    export.parent.mkdir()
    if step.kind != "creation":
        shutil.copytree(template, path)
    if step.kind in ("creation", "opening"):
        failure = struck(folder, fault, lambda: connect(path).close())
        with connect(path) as db:
            which_state(db, step.after)
        return "succeeded" if failure is None else "refused"

    with connect(path, memory_limit="1MB") as db:
        if exports := step.kind.startswith("export"):
            db.sql(f"COPY build(<v: double> [i=0:1; j=0:1], 7) TO '{export}'")
        old = contents(export.parent)
        failure = struck(folder, fault, lambda: step.act(db))
        pool = db.engine.pool
        assert pool.held == 0 and not any(frame.pins for frame in pool._cache.frames.values()), "memory is still held"
        landed = failure is None or "was written" in failure
        # VACUUM may have discarded the versions before it failed to return their space.
        which_state(db, step.after if landed else before, *[step.after] * (step.kind == "vacuum"))
        assert landed or contents(export.parent) == old, "the export left a file, or changed the old one"
        if not landed:
            strays = {each for each in leftovers(db) if "checkpoints" not in each.parts}  # They are for the next try.
            assert step.kind in _DELETING or not strays, f"it left {strays}"
            step.act(db)
            which_state(db, step.after)
        if exports:
            strays = set(os.listdir(export.parent)) - {export.name}
            assert all(name in str(_NOTICES.buffer[-1].args) for name in strays), "the export left a file in silence"
            query = f"SELECT count(*), sum(v) FROM '{export}'"
            values = next(iter(before.values())).latest
            assert np.allclose(db.sql(query).fetchone(), (values.size, values.sum())), "the export is wrong"
        db.sql("VACUUM")
        assert not leftovers(db), f"VACUUM left {leftovers(db)}"
    return "succeeded" if failure is None else "refused"


def struck(folder, fault, act):
    """The message of the error that `act` raised, if any."""
    gc.collect()
    descriptors, failure = open_descriptors(), None
    with watching(folder, "before", fault):
        try:
            act()
        except arraydb.InputOutputError as error:
            failure = str(error)
    gc.collect()
    for _ in range(100):  # When one of Zarr's writes fails, its threads still finish the others.
        if open_descriptors() > descriptors:
            time.sleep(0.01)
            gc.collect()
    assert open_descriptors() <= descriptors, "a descriptor is still open"
    causes = os.strerror(errno.EIO), os.strerror(errno.ENOSPC)
    causes += ("NetCDF: HDF error", ".nc': Permission denied")  # The NetCDF library tells no more.
    assert failure is None or any(cause in failure for cause in causes), f"no cause is named in: {failure}"
    return failure


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}
