"""What must be true of a database after any mishap. A state maps each name to its `Entry`."""

import faulthandler
import os
import shutil
import sys
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from arraydb_storage.maintenance.check import check

PATIENCE_SECONDS = 120


class Entry(NamedTuple):
    kind: str
    versions: dict
    """By number, oldest first: an array's values, or the values that a model was fitted to."""

    @property
    def latest(self):
        return self.versions[max(self.versions)]


@contextmanager
def trial(name, folder):
    """An empty `folder` for one trial, which is named if it fails. A hang ends the process with its stacks."""
    folder.mkdir()
    faulthandler.dump_traceback_later(PATIENCE_SECONDS, exit=True, file=sys.__stderr__)
    try:
        yield folder
    except Exception as error:
        raise AssertionError(f"{name}: {type(error).__name__}: {error}") from error
    finally:
        faulthandler.cancel_dump_traceback_later()
    shutil.rmtree(folder)


def which_state(db, *states):
    """The position of the first of `states` that the database is in, to the last value of every version."""
    found = {name: [version.number for version in db.database.store.versions(name)] for name in db}
    outlines = [{name: list(entry.versions) for name, entry in state.items()} for state in states]
    assert found in outlines, f"the versions are {found}, but should be one of {outlines}"
    for name, entry in states[outlines.index(found)].items():
        if entry.kind == "model":
            model = db.model(name)
            residual = entry.latest - np.einsum("r,ir,jr,kr->ijk", model.weights, *model.factors)
            error = np.linalg.norm(residual) / np.linalg.norm(entry.latest)
            assert np.isclose(error, 1 - model.fit, rtol=1e-3), f"{name} does not fit its source as it says"
            continue
        for number, values in entry.versions.items():
            assert np.array_equal(db.sql(f"FROM {name}@{number}").to_numpy(), values), f"{name}@{number} is wrong"
    return outlines.index(found)


def leftovers(db):
    """The segments, folders and drafts that no version needs."""
    store, needed = db.database.store, set()
    for name in db:
        for version in store.versions(name):
            snapshot = store.snapshot(name, version.number)
            chunks = [chunk for part in version.parts for chunk in snapshot.cells(part).index.all().values()]
            chunks += [layer for chunk in chunks for layer in chunk.layers]
            needed |= {snapshot.folder, *(snapshot.folder / f"{each.segment}.seg" for each in (version, *chunks))}
    patterns = "**/*.new", "staging/*", "checkpoints/*", "arrays/*", "arrays/*/*.seg"
    return {path for pattern in patterns for path in store.path.glob(pattern)} - needed


def check_recovery(db, *states):
    """It is sound and in one of `states`; VACUUM leaves nothing over; and it takes writes. Returns which state."""
    seen, report = which_state(db, *states), check(db.database.store.path)
    assert not (report.faults or report.damaged), f"a crash passes for damage: {report}"
    db.sql("VACUUM")
    assert not leftovers(db), f"VACUUM left {leftovers(db)}"
    assert which_state(db, *states) == seen, "an interrupted write showed only later"
    db["afterwards"] = [1.0, 2.0]
    assert db["afterwards"][:].tolist() == [1.0, 2.0]
    return seen


def open_descriptors():
    return len(os.listdir("/dev/fd"))
