"""Writes, versions and VACUUM, beside NumPy arrays of what each version should hold."""

import tempfile
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from numpy.testing import assert_array_equal

from arraydb_storage import Attribute, Block, BufferPool, Dimension, Labels, NotFoundError, Schema, Store, Vector
from arraydb_storage.grid import shape_of, slices, whole, within

seeds = st.integers(0, 2**32)
TYPES = ["float64", "float32", "int16", "uint64", "bool"]


@dataclass(frozen=True)
class Expected:
    schema: Schema
    present: np.ndarray
    values: np.ndarray
    """One float64 array for each attribute, with NaN for NULL and for empty."""

    @classmethod
    def empty(cls, schema):
        return cls(schema, np.zeros(schema.shape, bool), np.full((len(schema.attributes), *schema.shape), np.nan))

    def under(self, schema):
        grown, corner = Expected.empty(schema), slices(whole(self.schema.shape))
        grown.present[corner], grown.values[:, *corner] = self.present, self.values
        return grown


class Model(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        self.store, self.name = Store(self.folder.name), "x"
        self.history, self.oldest, self.open = [], 1, []

    def teardown(self):
        self.folder.cleanup()

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def reservation(self):
        """It cuts chunks into parts of a few cells, yet has room for their pages."""
        return type("Pool", (BufferPool,), {"chunk_cells": self.pick([3, 11, 10**5])})(10**6).reserve()

    def box(self, outer):
        if self.rng.random() < 0.4:
            return outer
        ends = [sorted(self.rng.integers(len(span), size=2)) if span else (0, 0) for span in outer]
        return within(outer, [slice(low, high + 1, self.pick([1, 1, 2, 5])) for low, high in ends])

    def labelled(self, dimension):
        old = dimension.labels[0].values if dimension.labels and self.rng.random() < 0.7 else np.empty(0, object)
        new = np.array([f"é{self.rng.integers(99)}" for _ in range(dimension.length - len(old))], object)
        return replace(dimension, labels=(Labels("", "text", np.concatenate([old, new])),) * self.pick([0, 1, 1]))

    def attributes(self, types):
        return tuple(Attribute(f"a{n}", type, self.pick([None, 0, 1])) for n, type in enumerate(types))

    def schema(self):
        lengths = self.rng.integers(1, 9, self.pick([0, 1, 2, 2, 3])).tolist()
        dimensions = [Dimension(f"d{axis}", n, unbounded=axis != 1) for axis, n in enumerate(lengths)]
        attributes = self.attributes([self.pick(TYPES) for _ in range(self.pick([1, 1, 3]))])
        return Schema(tuple(map(self.labelled, dimensions)), attributes, tuple(self.pick([3, 5, 20]) for _ in lengths))

    def blocks(self, chunk, expected, erase):
        """Each is overwritten once the next is pulled."""
        region, density = self.box(chunk), self.pick([0.1, 0.6, 1, 1])
        cuts = sorted({0, len(region[0]), *self.rng.integers(len(region[0]), size=self.pick([0, 2]))}) if chunk else []
        for box in [(region[0][low:high], *region[1:]) for low, high in pairwise(cuts)] or [()]:
            shape, vectors = shape_of(box), {}
            present = np.asarray(self.rng.random(shape) < density)
            for number, field in enumerate(expected.schema.attributes):
                own = self.pick([shape, shape, shape[1:]])
                values = np.asarray(self.rng.integers(0, 2 if field.type == "bool" else 99, own))
                null = np.asarray(self.rng.random(own) < self.pick([0, 0, 0.3]))
                floats = np.where(null, np.nan, values)
                target = expected.values[number, *slices(box), ...]
                np.copyto(target, np.nan if erase else floats, where=present)
                exact = Vector(values.astype(field.dtype), null if null.any() else None)
                vectors[number] = self.pick([Vector(floats), Vector(values, null), exact])
            np.copyto(expected.present[*slices(box), ...], not erase, where=present)
            block = Block.dense(box, {} if erase else vectors, None if density == 1 else present)
            block = block.to_listed() if self.rng.random() < 0.4 else block
            yield block
            for array in [present, *block.listed, *(each.values for each in block.vectors.values())]:
                array[...] = 0

    def change(self, writer, expected, erase=False):
        grid, reservation = expected.schema.grid, self.reservation()
        for key in grid.keys():
            if self.rng.random() < 0.7:
                writer.write_chunk(key, self.blocks(grid.box(key), expected, erase), reservation, erase=erase)
        return expected

    @initialize(seed=seeds)
    def create(self, seed):
        self.rng = np.random.default_rng(seed)
        with self.store.create(self.name, schema := self.schema(), replace=True) as writer:
            self.history.append(self.change(writer, Expected.empty(schema)))

    @rule()
    def clear(self):
        with self.store.update(self.name) as writer:
            writer.clear(schema := self.schema())
            self.history.append(self.change(writer, Expected.empty(schema)))

    @rule(erasing=st.lists(st.booleans(), min_size=1, max_size=3))
    def update(self, erasing):
        for erase in erasing:
            with self.store.update(self.name) as writer:
                self.history.append(self.change(writer, self.history[-1].under(writer.base.schema), erase))

    @rule()
    def alter(self):
        old = self.history[-1].schema
        grown = [replace(each, length=each.length + each.unbounded * self.pick([0, 1, 4])) for each in old.dimensions]
        attributes = self.attributes([field.type for field in old.attributes])
        with self.store.update(self.name) as writer:
            writer.alter(schema := Schema(tuple(map(self.labelled, grown)), attributes, old.chunks))
            expected = self.history[-1].under(schema)
            self.history.append(self.change(writer, expected) if self.pick([True, False]) else expected)

    @rule()
    def abandon_an_update(self):
        with pytest.raises(KeyboardInterrupt), self.store.update(self.name) as writer:
            self.change(writer, Expected.empty(writer.base.schema))
            raise KeyboardInterrupt

    @rule()
    def restore(self):
        self.store.restore(self.name, number := self.readable())
        self.history.append(self.history[number - 1])

    @rule(name=st.sampled_from(["x", "X", "y"]))
    def rename_and_reopen(self, name):
        self.store.rename(self.name, name)
        self.store, self.name = Store(self.folder.name), name

    @rule()
    def open_a_snapshot(self):
        """From a store of its own, so that nothing is cached when it is read at last."""
        self.open.append(Store(self.folder.name).snapshot(self.name, self.readable()))

    @precondition(lambda self: self.open)
    @rule()
    def close_a_snapshot(self):
        self.check(self.open.pop(0))

    @rule(keep=st.sampled_from([None, 1, 1, 2, 4]))
    def vacuum(self, keep):
        self.store.vacuum(self.pick([None, self.name]), keep)
        self.oldest = max(self.oldest, len(self.history) - keep + 1) if keep else self.oldest
        self.store = Store(self.folder.name)
        for number in range(self.oldest, len(self.history) + 1):
            self.check(self.store.snapshot(self.name, number))
        if self.oldest > 1:
            with pytest.raises(NotFoundError, match="discarded"):
                self.store.snapshot(self.name, self.oldest - 1)

    def readable(self):
        return self.pick(range(self.oldest, len(self.history) + 1))

    @invariant()
    def the_latest_version_matches(self):
        versions = self.store.versions(self.name)
        found = [(each.name, each.number, self.store.snapshot(self.name, each.number).schema) for each in versions]
        assert found == [(self.name, n, each.schema) for n, each in enumerate(self.history, 1) if n >= self.oldest]
        self.check(snapshot := self.store.snapshot(self.name))
        last, reservation = self.history[-1], self.reservation()
        first, *others = last.schema.attributes
        lost = np.isnan(last.values[0]) & (last.present | (first.default is None))
        values = self.store.read(self.name, lambda schema: whole(schema.shape), reservation)
        assert (values is None) == bool(others or (first.dtype.kind != "f" and lost.any()))
        if values is not None:
            assert_array_equal(values, snapshot.column().read(reservation), strict=True)

    def check(self, snapshot):
        expected, part, reservation = self.history[snapshot.version.number - 1], snapshot.cells(), self.reservation()
        schema, box = expected.schema, self.box(whole(expected.schema.shape))
        assert (part.schema, part.population) == (schema, expected.present.sum())
        found = Expected.empty(schema)

        def visit(block):
            assert block.count
            cells = block.to_listed()
            assert not found.present[cells.listed].any()
            found.present[cells.listed] = True
            for number, (values, null) in cells.vectors.items():
                floats = np.where(False if null is None else null, np.nan, values)
                found.values[number, *cells.listed] = floats if schema.shape else floats[0]

        for each in self.pick([[box], part.boxes(box, reservation.pool)]):
            part.read(each, range(len(schema.attributes)), reservation, visit)
        assert found.present.sum() == expected.present[slices(box)].sum()
        assert_array_equal(found.values[:, *slices(box)], expected.values[:, *slices(box)])
        assert_array_equal(snapshot.presence().read(reservation, box), expected.present[slices(box)])

        for number, (field, values) in enumerate(zip(schema.attributes, expected.values, strict=True)):
            real, floats = values[~np.isnan(values)], field.dtype.kind == "f"
            assert part.nullable[number] == (not floats and real.size < part.population)
            assert part.bounds(whole(schema.shape), number) == ((real.min(), real.max()) if real.size else None)
            dense = np.where(expected.present if floats else ~np.isnan(values), values, field.blank(()))
            column = snapshot.column(field.name)
            with column.lend(box, reservation) as lent:
                assert_array_equal(lent, dense[slices(box)])
            if part.full:
                assert column.sum_of_squares() == pytest.approx((dense**2).sum(), nan_ok=True)


TestModel = Model.TestCase
TestModel.settings = settings(max_examples=40, stateful_step_count=14)
