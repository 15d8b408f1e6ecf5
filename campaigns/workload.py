"""Random writes of every kind, each with the state that it must leave. See expected.py for what a state is."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import arraydb

from .expected import Entry

SHAPE, CHUNKS = (12, 10, 70), [3, 10, 70]
"""The chunks are just large enough to take layers."""
SETTINGS = {"threads": 1, "checkpoint_seconds": 0, "progress": False}


class Step(NamedTuple):
    kind: str
    act: Callable
    """Takes a connection."""
    after: dict


def connect(path, **settings):
    return arraydb.connect(path, **SETTINGS | settings)


def sql(text, *parameters):
    return lambda db: db.sql(text, parameters)


def written(state, name, values, kind="array"):
    versions = state[name].versions if name in state else {}
    return state | {name: Entry(kind, versions | {max(versions, default=0) + 1: values})}


def without(state, name):
    return {other: entry for other, entry in state.items() if other != name}


class Workload:
    """Each method plans one step after `state`. Files to import are put in the folder `inputs`."""

    KINDS = (
        "import",
        "update",
        "update",
        "assign",
        "layer",
        "layer",
        "model",
        "vacuum",
        "vacuum",
        "drop",
        "rename",
        "restore",
        "transaction",
        "transaction",
    )

    def __init__(self, seed, inputs):
        self.random, self.state = np.random.default_rng(seed), {}
        self._inputs, self._files = inputs, 0

    def step(self, kind=None):
        arrays = [name for name, entry in self.state.items() if entry.kind == "array"]
        kind = (kind or self._pick(self.KINDS)) if arrays else "import"
        act, self.state = getattr(self, f"_{kind}")(self._pick(arrays) if arrays else None)
        return Step(kind, act, self.state)

    def _pick(self, choices):
        return choices[self.random.integers(len(choices))]

    def _transaction(self, _):
        """Several writes, of several arrays, that are all kept or all undone."""
        before = self.state
        steps = [
            self.step(self._pick(("import", "import", "update", "assign", "layer", "model", "drop"))) for _ in range(3)
        ]
        commits = self.random.random() < 0.85

        def act(db):
            db.sql("BEGIN")
            try:
                for step in steps:
                    step.act(db)
            except arraydb.Error:
                db.sql("ROLLBACK")
                raise
            db.sql("COMMIT" if commits else "ROLLBACK")

        after = {}
        for name, entry in self.state.items():  # A transaction adds one version to each name that it writes.
            lasts = name in before and all(name in step.after for step in steps)
            is_unchanged = lasts and entry is before[name]
            after[name] = (
                entry if is_unchanged else written(before if lasts else {}, name, entry.latest, entry.kind)[name]
            )
        return act, after if commits else before

    def _import(self, _):
        name, values = self._pick("abc"), self.random.random(SHAPE)
        self._files += 1
        np.save(path := self._inputs / f"{self._files}.npy", values)
        options = "replace true" if name in self.state else f"chunks {CHUNKS}"
        return sql(f"COPY {name} FROM '{path}' ({options})"), written(self.state, name, values)

    def _update(self, name):
        values, rows = self.state[name].latest.copy(), int(self.random.integers(1, SHAPE[0]))
        values[:rows] += 1
        return sql(f"UPDATE {name} SET v = v + 1 WHERE d0 < ?", rows), written(self.state, name, values)

    def _assign(self, name):
        values, rows = self.state[name].latest.copy(), slice(int(self.random.integers(SHAPE[0])), None)
        values[rows] = self.random.random(values[rows].shape)
        return lambda db: db[name].__setitem__(rows, values[rows]), written(self.state, name, values)

    def _layer(self, name):
        """A few cells of every chunk."""
        values, cells = self.state[name].latest.copy(), np.s_[:, int(self.random.integers(SHAPE[1])), ::30]
        values[cells] = self.random.random(values[cells].shape)
        return lambda db: db[name].__setitem__(cells, values[cells]), written(self.state, name, values)

    def _model(self, name):
        text = f"CREATE OR REPLACE MODEL m AS CP({name}, rank => 2, method => 'als', tol => 0, max_iter => 2)"
        return sql(text), written(self.state, "m", self.state[name].latest, "model")

    def _vacuum(self, name):
        if self.random.random() < 0.2:
            return sql("VACUUM"), self.state
        keep = int(self.random.integers(1, 3))
        kept = Entry("array", dict(list(self.state[name].versions.items())[-keep:]))
        return sql(f"VACUUM {name} KEEP {keep}"), self.state | {name: kept}

    def _drop(self, _):
        name = self._pick(list(self.state))
        return sql(f"DROP {self.state[name].kind} {name}"), without(self.state, name)

    def _rename(self, name):
        new = next(each for each in "abcdefghijklnopqrstuvwxyz" if each not in self.state)
        return sql(f"ALTER ARRAY {name} RENAME TO {new}"), without(self.state, name) | {new: self.state[name]}

    def _restore(self, name):
        number = self._pick(list(versions := self.state[name].versions))
        return sql(f"ALTER ARRAY {name} RESTORE VERSION {number}"), written(self.state, name, versions[number])
