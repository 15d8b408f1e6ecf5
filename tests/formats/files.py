"""Arrays and tables made from NumPy, and read back into it, without a database."""

import numpy as np

from arraydb import formats
from arraydb.formats import Gridded, LongForm
from arraydb.formats.schema_json import automatic_schema, unnamed
from arraydb.metadata import combined, separated
from arraydb_operators.expressions.calendars import parse, to_text
from arraydb_operators.relational.cell_array import CellArray
from arraydb_operators.relational.cells.dense import dense
from arraydb_operators.relational.tables.table import MemoryTable, collect
from arraydb_operators.runtime.run import Run
from arraydb_storage import Attribute, Block, BufferPool, Labels, Vector
from arraydb_storage.grid import slices, whole
from arraydb_storage.schema.types import DTYPES, TIMES


def new_run(limit=1 << 20, threads=2):
    return Run(BufferPool(limit).reserve(), threads)


def labels(type, values, name=""):
    values = [parse(each, type) for each in values] if type in TIMES else values
    return Labels(name, type, np.array(values, DTYPES[type]))


def vector(values):
    if not np.ma.isMaskedArray(values):
        return Vector(values)
    return (
        Vector(values.filled(np.nan)) if values.dtype.kind == "f" else Vector(values.data, np.ma.getmaskarray(values))
    )


class Held(CellArray):
    """Masked values are NULL."""

    def __init__(self, values, present):
        self.vectors, self.present, self.shape = list(map(vector, values)), present, values[0].shape
        self.types = tuple(each.dtype.name for each in values)
        self.nullable = tuple(each.null is not None for each in self.vectors)
        self.full, self.population = present is None, self.cells if present is None else int(present.sum())

    def read(self, box, wanted, run, visit):
        vectors = {number: self.vectors[number].pick(self.shape, slices(box)) for number in wanted}
        visit(Block.dense(box, vectors, None if self.full else self.present[slices(box)]))


class Listed(CellArray):
    """Too large to make dense."""

    types, nullable = ("float64",), (False,)

    def __init__(self, shape, positions, values):
        self.shape, self.population = shape, len(values)
        self.block = Block((len(values),), {0: Vector(np.array(values))}, None, tuple(np.array(positions).T))

    def boxes(self, region, run):
        return [region]

    def task_bytes(self, wanted, run):
        return 0

    def read(self, box, wanted, run, visit):
        assert box == whole(self.shape)
        visit(self.block)


def gridded(values, dimensions=None, *, present=None, default=None, metadata=None):
    named = values if isinstance(values, dict) else {"v": values}
    array = Held(list(named.values()), present)
    attributes = [Attribute(name, type, default) for name, type in zip(named, array.types, strict=True)]
    schema, shared = separated(automatic_schema(dimensions or unnamed(array.shape), attributes), metadata or {})
    return Gridded(schema, array, shared)


def table(**columns):
    """Each column is a type and a list, in which None is NULL."""
    vectors = {}
    for number, (type, values) in enumerate(columns.values()):
        blank = "" if type == "text" else "1970-01-01" if type in TIMES else 0
        filled = labels(type, [blank if each is None else each for each in values]).values
        vectors[number] = vector(np.ma.array(filled, mask=[each is None for each in values]))
    types = [type for type, _ in columns.values()]
    return LongForm(tuple(columns), MemoryTable(types, Block((len(values),), vectors)))


def long_form(array):
    schema, numbers = array.schema, range(len(array.schema.attributes))
    blocks = []
    array.array.read(whole(schema.shape), numbers, new_run(1 << 28), lambda block: blocks.append(block.to_listed()))
    meanings = [each.meaning for each in schema.dimensions]
    vectors = [Vector(each.values[at]) for each, at in zip(meanings, blocks[0].listed, strict=True)]
    rows = Block(blocks[0].shape, dict(enumerate([*vectors, *blocks[0].vectors.values()])))
    rows = MemoryTable([*(each.type for each in meanings), *array.array.types], rows)
    return LongForm((*schema.dims, *(each.name for each in schema.attributes)), rows, schema, array.metadata)


def save(content, path, run=None, **options):
    is_array = isinstance(content, Gridded)
    rows = long_form(content) if is_array and isinstance(content.array, Held) else content
    formats.write(str(path), options, rows, content if is_array else None, run or new_run())
    return path


def load(path, run=None, **options):
    return formats.read(str(path), options, run or new_run(1 << 24))


def metadata(contents):
    return combined(contents.schema, contents.metadata)


def listed(values, type):
    """As Python's values, with None for NULL and times as text."""
    null, values = values.nulls(), to_text(values.values, type) if type in TIMES else values.values
    return np.where(False if null is None else null, None, values.astype(object)).tolist()


def cells(array, number=0, run=None):
    run, source = run or new_run(), array.array
    out = np.empty(source.shape, object)
    for box in source.boxes(whole(source.shape), run):
        found = dense(source, box, [number], run).vectors[number]
        out[(*slices(box), ...)] = listed(found, source.types[number])
    return out.tolist()


def expected(values):
    return listed(vector(values), values.dtype.name)


def rows(content, run=None):
    block, types = collect(content.table, run or new_run()), content.table.types
    assert [block.vectors[number].values.dtype for number in range(len(types))] == [DTYPES[each] for each in types]
    return list(zip(*(listed(block.vectors[number], type) for number, type in enumerate(types)), strict=True))


def meanings(array):
    return {each.name: listed(Vector(each.meaning.values), each.meaning.type) for each in array.schema.dimensions}
