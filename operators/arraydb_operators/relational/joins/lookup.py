"""Finding, for each cell of a block, the cell of another array that goes with it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from arraydb_storage import Block, Vector
from arraydb_storage.grid import Shape, whole
from arraydb_storage.schema.values import Values

from ...arrays.chunked import replaced
from ...expressions.chunk_skipping import regular, values_at
from ...expressions.nodes import Expression, Mask, both
from ...kernels.cell_numbers import ascending_order, ravel
from ...runtime.run import Run
from ..cell_array import CellArray, Wanted
from ..cells.dense import Canvas, rearranged, visit_dense
from ..reshaping.selected import Taken
from ..tables.keys import group_numbers

Found = tuple[dict[int, Vector], Values | None]
"""Vectors that broadcast to the block, and where a cell was found; `None` if one was everywhere."""
Receive = Callable[[dict[int, Vector], Values | None], None]
"""Takes the two parts of `Found`."""


@dataclass(frozen=True)
class Mapped(Expression):
    """A function of one operand, made by the planner, that is never NULL. Two are equal if they share the function."""

    function: Callable[[Vector], Values]

    def evaluate(self, block: Block, active: Mask) -> Vector:
        return Vector(np.asarray(self.function(self.operands[0].evaluate(block, active))))


class Link(NamedTuple):
    """One mode of the other array follows `mode` of the block."""

    mode: int
    places: Values | Expression | int = 0
    """The other's position for each of ours, as a list or a formula, or what to add to ours.

    Outside the other array nothing is found.
    """

    def of(self, block: Block) -> Values:
        own = block.positions(self.mode).ravel()
        if isinstance(self.places, Expression):
            return values_at(self.places, own).values
        return own + self.places if isinstance(self.places, int) else self.places[own]


def look_up(array: CellArray, links: Sequence[Link], block: Block, wanted: Wanted, run: Run, receive: Receive) -> None:
    """There is a link for each mode of `array`, and no two follow the same mode.

    What is received is valid only during that call.
    """
    places = [link.of(block) for link in links]
    inside = [(at >= 0) & (at < length) for at, length in zip(places, array.shape, strict=True)]
    if block.box is None and links:
        rows = np.flatnonzero(np.logical_and.reduce(inside))
        return receive(*_for_rows(array, places, rows, block.shape, wanted, run))
    if not all(each.any() for each in inside):
        return receive(*Canvas((), array.types, wanted).finish())
    distinct = [np.unique(at[valid]) for at, valid in zip(places, inside, strict=True)]
    taken = Taken(array, list(map(regular, distinct)))
    order = np.argsort([link.mode for link in links]).tolist()
    ones = (1,) * len(block.shape)

    def spread(values: Values) -> Values:
        shape = ones
        for axis, (link, at, known) in enumerate(zip(links, places, distinct, strict=True)):
            if values.shape[axis] > 1 and not np.array_equal(at, known):
                values = values.take(np.searchsorted(known, at), axis, mode="clip")
            shape = replaced(shape, link.mode, values.shape[axis])
        return values.transpose(order).reshape(shape)

    outside = [
        valid.reshape(replaced(ones, link.mode, -1))
        for link, valid in zip(links, inside, strict=True)
        if not valid.all()
    ]

    def align(cells: Block) -> None:
        found = rearranged(cells, (), spread)
        receive(dict(found.vectors), both(found.present, *outside))

    return visit_dense(taken, whole(taken.shape), wanted, run, align)


def _for_rows(array: CellArray, places: list[Values], rows: Values, shape: Shape, wanted: Wanted, run: Run) -> Found:
    """The rows that fall in each chunk are served by one read of the box around them."""
    canvas = Canvas(shape, array.types, wanted)
    chunks = [
        np.searchsorted(edges, at[rows], "right") for edges, at in zip(array.grid(run).edges, places, strict=True)
    ]
    numbers = group_numbers(Block(rows.shape, dict(enumerate(map(Vector, chunks)))), range(array.order))[0]

    def serve(some: Values) -> None:
        asked = [at[some] for at in places]
        cells = ravel(asked, array.shape)

        def match(block: Block) -> None:
            if block.box is None:
                offered = ravel(block.listed, array.shape)
                order = ascending_order(offered, "stable")
                nearest = order.take(np.searchsorted(offered, cells, sorter=order), mode="clip")
                hit = offered[nearest] == cells
                index: tuple[Values, ...] = (nearest[hit],)
            else:
                hit = np.logical_and.reduce(
                    [(at >= s.start) & (at < s.stop) for at, s in zip(asked, block.box, strict=True)]
                )
                index = tuple([at[hit] - span.start for at, span in zip(asked, block.box, strict=True)])
            present = None if block.present is None else np.broadcast_to(block.present, block.shape)[index]
            vectors = {number: block.vectors[number].pick(block.shape, index) for number in wanted}
            canvas.paint(some[hit], Block(index[0].shape, vectors, present=present))

        array.read(tuple([range(at.min(), at.max() + 1) for at in asked]), wanted, run, match)

    for some in np.split(rows[np.argsort(numbers, kind="stable")], np.cumsum(np.bincount(numbers)))[:-1]:
        serve(some)
    return canvas.finish()
