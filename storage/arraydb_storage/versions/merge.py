"""Merging newly written cells with a chunk's existing cells, in row-major order and in bounded memory."""

from collections.abc import Iterator, Sequence
from math import prod

import numpy as np

from ..buffer.pool import Reservation
from ..grid import Box, clip, shape_of, whole
from ..schema.block import Block, Vector
from ..schema.definition import Attribute
from ..schema.row_major import RowMajor, index_of, inside
from ..schema.values import Values
from .part_reader import Part
from .write_batches import Batch


class _Window:
    """Consecutive cells of a chunk, held dense while blocks are laid over them."""

    def __init__(self, box: Box, first: int, attributes: Sequence[Attribute]) -> None:
        self.box, self._shape = box, shape_of(box)
        self.first, self.last = first, first + prod(self._shape) - 1
        self._values = [np.zeros(self._shape, field.dtype) for field in attributes]
        self._nulls: dict[int, Values] = {}
        self._present = np.zeros(self._shape, bool)

    def lay(self, batch: Batch, *, erase: bool) -> None:
        if batch.offsets is None:
            self.lay_dense(batch.block, erase=erase)
        elif part := batch.pick(slice(*batch.offsets.searchsorted([self.first, self.last + 1]))):
            assert part.offsets is not None
            at = part.offsets - self.first
            for target, source in self._pairs(part.block, erase):
                target.reshape(-1)[at] = source

    def lay_dense(self, block: Block, *, erase: bool = False) -> None:
        assert block.box is not None
        if all(shared := clip(block.box, self.box)):
            in_window, in_block = index_of(shared, self.box), index_of(shared, block.box)
            where = True if block.present is None else np.broadcast_to(block.present, block.shape)[in_block]
            for target, source in self._pairs(block, erase):
                np.copyto(target[in_window], np.broadcast_to(source, block.shape)[in_block], where=where)

    def batch(self) -> Batch:
        vectors = {number: Vector(values, self._nulls.get(number)) for number, values in enumerate(self._values)}
        present = None if self._present.all() else self._present
        return Batch(Block.dense(self.box, vectors, present), self.first, self.last)

    def _pairs(self, block: Block, erase: bool) -> Iterator[tuple[Values, Values | bool]]:
        yield self._present, not erase
        for number, (values, null) in block.vectors.items():
            yield self._values[number], values
            if null is not None and number not in self._nulls:
                self._nulls[number] = np.zeros(self._shape, bool)
            if number in self._nulls:
                yield self._nulls[number], False if null is None else null


def overlay(
    new: Iterator[Batch],
    layout: RowMajor,
    attributes: Sequence[Attribute],
    reservation: Reservation,
    old: Part | None = None,
    *,
    erase: bool = False,
) -> Iterator[Batch]:
    """Runs that cover the whole chunk: `new`, laid over the dense chunk of `old` if there is one."""
    done, batch = 0, next(new, None)
    while done < layout.cells:
        if batch and batch.first == done and batch.is_run and not erase and not (old and _has_gaps(batch)):
            yield batch
            done, batch = batch.last + 1, next(new, None)
            continue
        window = _Window(layout.run(done, reservation.pool.chunk_cells), done, attributes)
        if old:
            old.read_coded(
                clip(window.box, whole(old.schema.shape)), range(len(attributes)), reservation, window.lay_dense
            )
        while batch and batch.first <= window.last:
            window.lay(batch, erase=erase)
            if batch.last > window.last:
                break
            batch = next(new, None)
        yield window.batch()
        done = window.last + 1


def _has_gaps(batch: Batch) -> bool:
    return batch.block.present is not None and not batch.block.present.all()


def interleave(new: Iterator[Batch], stored: Iterator[Batch], layout: RowMajor, *, erase: bool) -> Iterator[Batch]:
    """Merge `stored` and `new` as listed cells. The time depends on their number, not on the chunk's volume."""
    held = next(stored, None)
    for batch in new:
        rest: Batch | None = batch if erase else batch.to_listed(layout)
        while held and rest and held.first <= rest.last:
            end = min(held.last, rest.last)
            before, held = _split(held, end)
            given, rest = (batch, batch) if erase else _split(rest, end)
            if before and given:
                before = before.pick(~_among(before, given, layout))
            if merged := (before if erase else _union(before, given)):
                yield merged
            held = held or next(stored, None)
        if rest and not erase:
            yield rest
    if held:
        yield held
        yield from stored


def stored_batches(old: Part, layout: RowMajor, reservation: Reservation) -> Iterator[Batch]:
    copies: list[Batch] = []

    def keep(block: Block) -> None:
        copies.append(Batch.listed(layout.offsets(block), dict(block.to_listed(positions=False).vectors)).kept(layout))

    for box in old.boxes(clip(layout.box, whole(old.schema.shape)), reservation.pool):
        old.read_coded(box, range(len(old.schema.attributes)), reservation, keep)
        while copies:
            yield copies.pop(0)


def _split(batch: Batch, last: int) -> tuple[Batch | None, Batch | None]:
    assert batch.offsets is not None
    at = batch.offsets.searchsorted(last, "right")
    return batch.pick(slice(at)), batch.pick(slice(at, None))


def _among(cells: Batch, given: Batch, layout: RowMajor) -> Values:
    """Which of some listed cells are also given."""
    assert cells.offsets is not None
    found: Values | None
    if given.offsets is not None:
        found = given.offsets.take(given.offsets.searchsorted(cells.offsets), mode="clip") == cells.offsets
        return np.asarray(found)
    block, positions = given.block, layout.positions(cells.offsets)
    assert block.box is not None
    if (found := inside(positions, block.box, layout.box)) is None:
        found = np.ones(cells.offsets.shape, bool)
    if block.present is not None:
        index = index_of(tuple(along[found] for along in positions), block.box)
        found[found.copy()] = np.broadcast_to(block.present, block.shape)[index]
    return found


def _union(one: Batch | None, other: Batch | None) -> Batch | None:
    """Merge two listed batches that share no cell."""
    if one is None or other is None:
        return one or other
    assert one.offsets is not None and other.offsets is not None
    order = np.concatenate([one.offsets, other.offsets]).argsort(kind="stable")  # It merges sorted runs in one pass.

    def join(*arrays: Values | None) -> Values:
        shapes = one.block.shape, other.block.shape
        filled = [np.broadcast_to(False if a is None else a, shape) for a, shape in zip(arrays, shapes, strict=True)]
        return np.concatenate(filled)[order]

    vectors = {}
    for number, left in one.block.vectors.items():
        right = other.block.vectors[number]
        null = None if left.null is None and right.null is None else join(left.null, right.null)
        vectors[number] = Vector(join(left.values, right.values), null)
    return Batch.listed(join(one.offsets, other.offsets), vectors)
