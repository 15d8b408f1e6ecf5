"""Trials in a forked child, under caps on memory and file size, so that a crash or a hang ends only that child."""

import faulthandler
import logging
import mmap
import multiprocessing
import os
import resource
import threading
import time
import traceback
from collections import Counter
from contextlib import closing
from pathlib import Path
from random import Random

import arraydb
from arraydb.execution.exports import bind_export
from arraydb.formats.files.paths import checked
from arraydb.planner.binder.sources import read_local_file
from arraydb_storage import AccessError

SPARE_ADDRESS_BYTES = 6 << 30
FILE_BYTES = 1 << 28
LONG_SECONDS = 0.3
"""Work is interrupted after this much processor time, which a busy machine does not stretch."""
STOPPING_SECONDS = 3
HANG_SECONDS = 60


class Confined:
    """Paths lead into one folder."""

    def __init__(self, folder):
        self.folder = folder

    def read(self, path, options, engine, dims=()):
        return read_local_file(self._inside(path), options, engine, dims)

    def export(self, step, path, options):
        return bind_export(step, self._inside(path), options)

    def _inside(self, path):
        inside = Path(os.path.normpath(self.folder / checked(path)))
        if self.folder not in inside.parents:
            raise AccessError(f"{path!r} is outside the campaign's folder")
        return str(inside)


def connect(folder):
    """To the database `db` in a folder, whose `files` are the only ones that statements reach."""
    (folder / "files").mkdir(parents=True, exist_ok=True)
    db = arraydb.connect(folder / "db", memory_limit="64MB", threads=2, progress=False)
    db.engine.files = Confined(folder / "files")
    return db


def state(db):
    """All that a statement can change."""
    files = [(each.name, each.inode(), each.stat().st_mtime_ns) for each in os.scandir(db.engine.files.folder)]
    return {name: db.database.store.latest(name).number for name in db}, sorted(files), db.engine.settings


def is_relabelled(error):
    """Whatever a file's library raises becomes a `DataError`, and that must not hide our own mistakes."""
    while isinstance(error, arraydb.Error):
        error = error.__cause__
    if not isinstance(error, TypeError | AttributeError | LookupError | NameError | AssertionError | ArithmeticError):
        return False
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    return frame.f_globals["__name__"].startswith("arraydb")


def cap_memory(spare_bytes):
    """The child inherits its parent's address space, so the cap is on what it adds."""
    status = Path("/proc/self/statm")
    most = spare_bytes + int(status.read_text().split()[0]) * mmap.PAGESIZE if status.exists() else -1
    resource.setrlimit(resource.RLIMIT_AS, (most, resource.getrlimit(resource.RLIMIT_AS)[1]))


class Watchdog:
    """Runs statements, and interrupts those that take long."""

    def __init__(self, parent):
        self._parent, self._running = parent, None
        threading.Thread(target=self._watch, daemon=True).start()

    def announce(self, what):
        """What the parent reports if this trial goes wrong."""
        self._parent.send(("doing", what))

    def outcome(self, db, text, parameters, read):
        """One of "ran", "cancelled", "syntax" and the names of our errors. Anything else is raised."""
        before, began = state(db), time.process_time()
        self._running = db, began
        try:
            for result in db.script(text, parameters):
                before = state(db)
                read(result)
            outcome = "ran"
        except arraydb.Error as error:
            assert str(error), "an error has no message"
            assert not is_relabelled(error), "a slip in our own code passes for bad input"
            assert state(db) == before, f"a failed statement changed something: {error}"
            outcome = "syntax" if error.position is not None else type(error).__name__
            outcome = "cancelled" if isinstance(error, arraydb.CancelledError) else outcome
        finally:
            self._running = None
        spent = time.process_time() - began
        assert spent < LONG_SECONDS + STOPPING_SECONDS, f"it was interrupted, and still took {spent:.1f} s"
        return outcome

    def _watch(self):
        while True:
            time.sleep(0.02)
            if (running := self._running) and time.process_time() - running[1] > LONG_SECONDS:
                running[0].interrupt()


def trials(prepare, numbers, seed, folder):
    """Yields each trial's number, its outcome, and what went wrong if anything did. After a fault a new child goes on.

    `prepare(folder, watchdog)` is called in the child. It returns the trial, a function of a random generator.
    """
    forks = multiprocessing.get_context("fork")
    while numbers:
        own = folder.resolve() / f"from-{numbers[0]}"
        own.mkdir()
        ours, theirs = forks.Pipe(duplex=False)
        child = forks.Process(target=_child, args=(prepare, numbers, seed, own, theirs))
        child.start()
        theirs.close()
        try:
            fault = None
            while numbers and not fault:
                outcome, fault = _await(ours, child)
                yield numbers[0], outcome, fault
                numbers = numbers[1:]
        finally:
            child.kill()
            child.join()
            child.close()
            ours.close()


def tally(prepare, count, seed, folder):
    outcomes = Counter()
    with closing(trials(prepare, range(count), seed, folder)) as each:
        for number, outcome, fault in each:
            assert not fault, f"trial {number} of seed {seed}: {fault}"
            outcomes[outcome] += 1
    return dict(outcomes.most_common())


def _await(pipe, child):
    doing = "preparing"
    while pipe.poll(HANG_SECONDS):
        try:
            kind, message = pipe.recv()
        except EOFError:
            child.join()
            return "crash", f"{doing}\nended the process with status {child.exitcode}"
        if kind != "doing":
            return kind, message and f"{doing}\n{message}"
        doing = message
    return "hang", f"{doing}\ndid not end"


def _child(prepare, numbers, seed, folder, parent):
    os.chdir(folder)
    faulthandler.enable(2)
    logging.disable()
    cap_memory(SPARE_ADDRESS_BYTES)
    resource.setrlimit(resource.RLIMIT_FSIZE, (FILE_BYTES, FILE_BYTES))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    trial = prepare(folder, Watchdog(parent))
    for number in numbers:
        try:
            parent.send((trial(Random(f"{seed}/{number}")), None))
        except Exception:
            parent.send(("fault", traceback.format_exc()))
