"""A preview of a result: its first and last rows and columns, for a terminal or a notebook.

Only the values that are shown are computed.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from math import inf, prod
from time import monotonic
from typing import Any

import numpy as np

from arraydb_operators.expressions.casts import to_text
from arraydb_operators.expressions.python_values import to_python
from arraydb_operators.kernels.cell_numbers import ravel_unlimited
from arraydb_operators.relational.cell_array import CellArray
from arraydb_operators.runtime.run import Run
from arraydb_storage import Block, Box, Dimension, Labels, Schema
from arraydb_storage.grid import Shape, whole
from arraydb_storage.schema.row_major import RowMajor

from ...planner.logical.plans import Plan
from ...planner.physical.plans import physical
from ...runtime.engine import Engine

GAP, EMPTY = "…", "·"
SEARCHED_CELLS, SEARCH_SECONDS = 1 << 26, 0.25
"""A mostly empty array that may have more cells than this is searched only for about this long from each end."""
COUNTED_ROWS = 10_000

Cells = dict[int, tuple[Any, ...]]
"""The values of the cells that are not empty, by each cell's index in row-major order."""


@dataclass(frozen=True)
class Preview:
    header: Sequence[str]
    rows: Sequence[Sequence[Any] | None]
    """`None` stands for rows that are left out."""
    keys: int = 0
    """How many columns label the rows."""
    across: bool = False
    """Whether a dimension's labels head the other columns."""
    note: str = ""


def ends(length: int, most: int) -> list[range]:
    """Return all the positions if there are at most `most`, and otherwise the first and the last ones.

    >>> ends(4, 5), ends(100, 5)
    ([range(0, 4)], [range(0, 3), range(98, 100)])
    """
    return [range(length)] if length <= most else [range(most - most // 2), range(length - most // 2, length)]


def table_preview(columns: Sequence[str], rows: Iterable[Sequence[Any]], most: int, uncut: int = 0) -> Preview:
    """Preview `most` rows of a table, or all of them if there are at most `uncut`.

    Of a very long table, only the first rows are computed.
    """
    counted = max(most, COUNTED_ROWS)
    found = list(islice(rows, counted + 1))
    if len(found) > counted:
        return Preview(columns, [*found[:most], None], note=f"the first {most} of more than {counted:,} rows")
    most = len(found) if len(found) <= uncut else most
    shown = _with_gaps([found[at] for at in span] for span in ends(len(found), most))
    return Preview(columns, shown, note=_count(len(found), "row") if len(found) != 1 else "")


def array_preview(plan: Plan, engine: Engine, most_rows: int, most_columns: int) -> Preview:
    """Preview an array.

    A single attribute is a grid with the last dimension across; several attributes get a row for each cell.

    If a grid would be mostly empty, the cells that exist are listed instead.
    """
    schema, shown = plan.schema, plan.columns
    wanted = [at for at, each in enumerate(schema.attributes) if each.name in shown]
    further = [[x for x in each.labels if x.name in shown] for each in schema.dimensions]
    view = _ArrayLayout(schema, wanted, further)
    if not schema.cells:
        return view.listing([], _count(0, "cell"))
    crossed = len(wanted) == 1 and len(further) > 1 and not further[-1]
    width = schema.shape[-1] if crossed else 1
    rows, columns = ends(schema.cells // width, most_rows), ends(width, most_columns)
    with engine.run() as run, physical(plan).cells(run) as array:
        cells: Cells = {}
        for span in rows:
            for box in _boxes(schema.shape[:-1] if crossed else schema.shape, span):
                for part in [(*box, each) for each in columns] if crossed else [box]:
                    cells |= _read(array, part, wanted, run)
        places = sum(map(len, rows)) * sum(map(len, columns))
        complete = places == schema.cells
        if crossed and (4 * len(cells) >= places or (complete and cells)):
            return view.grid(cells, rows, columns)
        if complete or array.full:
            parts = [{at: cells[at] for at in span if at in cells} for span in rows]
            return view.listing(parts, "" if len(cells) == places else _count(len(cells), "cell"))
        return view.listing(*_search(array, wanted, most_rows, run))


@dataclass(frozen=True)
class _ArrayLayout:
    schema: Schema
    wanted: Sequence[int]
    further: Sequence[Sequence[Labels]]
    """For each dimension, the labels that the query selects besides its own."""

    def listing(self, parts: Iterable[Cells], note: str) -> Preview:
        order = len(self.further)
        rows = _with_gaps([[*self._keys(at, order), *part[at]] for at in sorted(part)] for part in parts)
        names = self._names(order)
        return Preview([*names, *(self.schema.attributes[at].name for at in self.wanted)], rows, len(names), note=note)

    def grid(self, cells: Cells, rows: list[range], columns: list[range]) -> Preview:
        order, last = len(self.further) - 1, self.schema.dimensions[-1]
        places, names = _with_gaps(columns), self._names(order)

        def line(row: int) -> list[Any]:
            values = (GAP if at is None else cells.get(row * last.length + at, (EMPTY,))[0] for at in places)
            return [*self._keys(row, order), *values]

        names[-1] += f" \\ {last.name}"
        header = [*names, *(GAP if at is None else _label(last, last.own_labels, at) for at in places)]
        return Preview(header, _with_gaps(map(line, span) for span in rows), len(names), across=True)

    def _names(self, order: int) -> list[str]:
        pairs = zip(self.schema.dims[:order], self.further, strict=False)
        return [name for own, further in pairs for name in (own, *(each.name for each in further))]

    def _keys(self, place: int, order: int) -> list[str]:
        shape = self.schema.shape[:order]
        positions = [place // prod(shape[mode + 1 :]) % side for mode, side in enumerate(shape)]
        modes = zip(positions, self.schema.dimensions, self.further, strict=False)
        return [_label(each, labels, int(at)) for at, each, further in modes for labels in (each.own_labels, *further)]


def _label(dimension: Dimension, labels: Labels | None, at: int) -> str:
    if labels and labels.null is not None and labels.null[at]:
        return "NULL"
    return str(to_text(labels.values[at : at + 1], labels.type)[0] if labels else dimension.start + at)


def _count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _with_gaps(parts: Iterable[Iterable[Any]]) -> list[Any]:
    """Join the parts into one list, with `None` between them."""
    return [each for part in parts for each in (None, *part)][1:]


def _search(array: CellArray, wanted: Sequence[int], most: int, run: Run) -> tuple[list[Cells], str]:
    """Find the first and the last cells that exist, by reading ever longer stretches from each end.

    Also return a note for the user.
    """
    spacing = max(1, array.cells // max(1, array.population))  # Only the cells that may exist cost anything.
    patience = SEARCH_SECONDS if array.population > SEARCHED_CELLS else inf
    unseen, found, spent = range(array.cells), list[Cells](), False
    for backward, enough in (False, most + 1), (True, most // 2):
        cells: Cells = {}
        size, deadline = 16 * most * spacing, monotonic() + patience
        while unseen and len(cells) < enough:
            stretch, unseen = (unseen[-size:], unseen[:-size]) if backward else (unseen[:size], unseen[size:])
            for box in _boxes(array.shape, stretch):
                cells |= _read(array, box, wanted, run, most + 1)
            if monotonic() >= deadline:
                break
            size = min(4 * size, SEARCHED_CELLS * spacing)
        found.append(cells)
        spent |= bool(unseen) and len(cells) < enough
    first, last = map(sorted, found)
    cells = found[0] | found[1]
    if not unseen:
        if len(cells) <= most:
            return [cells], _count(len(cells), "cell")
        first = last = first + last
    tail = last[::-1][: most // 2]
    head = first[: most - len(tail)]
    note = "the middle was not searched; add LIMIT to search it" if spent else "the first and the last cells"
    return [{at: cells[at] for at in part} for part in (head, tail)], note


def _read(array: CellArray, box: Box, wanted: Sequence[int], run: Run, most: int | None = None) -> Cells:
    """Read all the cells of a box, or only the first `most` and the last `most`."""
    cells: Cells = {}

    def keep(block: Block) -> None:
        nonlocal cells
        if not block.count:
            return
        block = block.to_listed()
        places = ravel_unlimited(block.listed, array.shape) if array.shape else np.zeros(block.shape, int)
        if most and len(places) > 2 * most:
            outer = np.argsort(places, kind="stable")[np.r_[:most, -most:0]]
            block, places = block.pick(outer), places[outer]
        columns = [to_python(block.vectors[n].pick(block.shape, ...), array.types[n]) for n in wanted]
        cells |= {row[0]: row[1:] for row in zip(places.tolist(), *columns, strict=True)}
        if most and len(order := sorted(cells)) > 2 * most:
            cells = {at: cells[at] for at in order[:most] + order[-most:]}

    if all(box):
        array.read(box, wanted, run, keep)
    return cells


def _boxes(shape: Shape, stretch: range) -> Iterator[Box]:
    """The fewest boxes that cover a stretch of row-major order.

    >>> list(_boxes((9, 10), range(5, 30)))
    [(range(0, 1), range(5, 10)), (range(1, 3), range(0, 10))]
    """
    layout, start = RowMajor(whole(shape)), stretch.start
    while start < stretch.stop:
        yield (box := layout.run(start, stretch.stop - start))
        start += prod(map(len, box))
