"""Exporting a table or a matrix as CSV, from which our reader and spreadsheets get the same values and types back."""

from collections.abc import Iterator, Sequence
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arraydb_operators.relational.tables.arrow import to_arrow
from arraydb_operators.relational.tables.table import batch_rows, row_bytes
from arraydb_operators.runtime.run import Run
from arraydb_storage import Block, Vector
from arraydb_storage.schema.types import DURATIONS, TIMES, Type
from arraydb_storage.schema.values import Values

from ..contents import Gridded, LongForm
from ..files.atomic_write import replacing_text
from ..matrix_export import check_matrix, corner_name, matrix_rows
from ..options import WriteOptions
from ..spreadsheet_escaping import NULL, guarded
from .layout.delimiters import DELIMITERS
from .parsing.parallel_batches import in_parallel_batches
from .spellings.appearance import VALUES, appearance, is_remark, is_unit, is_value, usual_appearance
from .spellings.dates import from_times
from .spellings.durations import from_durations
from .types.columns import kinds_among, map_distinct

_GROWTH = 12
"""The most memory that one byte of a value needs, as a field and again in its line."""


def write(path: str, content: Gridded | LongForm, options: WriteOptions, run: Run) -> None:
    delimiter, header = options.delimiter or ",", options.header is not False
    if isinstance(content, Gridded):
        check_matrix(content, path)
    with replacing_text(path) as file:
        if isinstance(content, Gridded):
            file.writelines(_matrix_lines(content, delimiter, header, run))
        else:
            file.writelines(_row_lines(content, delimiter, header, run))


def spelled(values: Values, null: Values | None = None) -> pa.Array:
    """Convert numbers to text, with the fewest digits that read back as the same float64.

    Floats always get a point or an exponent.
    """
    if values.dtype.kind != "f":
        return pa.array(values, mask=null).cast(pa.string())
    texts = pa.array(values.astype(np.float64), mask=np.isnan(values) | (null is not None and null)).cast(pa.string())
    if not (values == np.rint(values)).any():
        return texts
    bare = pc.ascii_is_decimal(pc.ascii_ltrim(texts, "-"))
    return pc.binary_join_element_wise(texts, pc.if_else(bare, ".0", ""), "")


def joined_lines(columns: Sequence[pa.Array], delimiter: str) -> memoryview:
    """Join columns of text into lines, and return their bytes."""
    lines = pc.binary_join_element_wise(*columns, delimiter, null_handling="replace")
    return memoryview(_join(pa.concat_arrays([lines, pa.array([""])]), len(lines) + 1, "\n")[0].as_buffer())


def _join(texts: pa.Array, count: int, delimiter: str) -> pa.Array:
    """Join each group of `count` consecutive texts into one."""
    offsets = pa.array(np.arange(0, len(texts) + 1, count), pa.int32())
    return pc.binary_join(pa.ListArray.from_arrays(offsets, texts.fill_null("")), delimiter)


class _Formatter:
    """Turns the batches of one column into fields."""

    def __init__(self, type: Type, delimiter: str) -> None:
        self._type, self._delimiter, self._is_text = type, delimiter, False
        self._looks_typed = False

    def __call__(self, vector: Vector) -> pa.Array:
        if self._type == "text":
            return _quoted(self._guarded(to_arrow(vector, "text")), self._delimiter)
        if self._type in TIMES:
            return _quoted(from_times(vector, self._type), self._delimiter)
        if self._type in DURATIONS:
            return _quoted(from_durations(vector), self._delimiter)
        texts = spelled(*vector)
        # With semicolons, a reader could take the point in 1.234 for a thousands separator.
        return pc.replace_substring_regex(texts, r"(\.\d{3})$", r"\10") if self._delimiter == ";" else texts

    def _guarded(self, texts: pa.Array) -> pa.Array:
        """Escape the texts.

        If the first batch could be read as numbers or dates, all such values in the column are escaped.
        """
        if not self._is_text and texts.null_count < len(texts):
            present = texts.drop_null()
            kinds = kinds_among(map_distinct(present, guarded))
            self._is_text = True
            self._looks_typed = not kinds & {"text", "code"} or _begins_like_a_note(present[:13].to_pylist())
        return map_distinct(texts, lambda text: guarded(text, self._looks_typed))


def _begins_like_a_note(texts: Sequence[str]) -> bool:
    """Whether our reader would take the first value for a note, as it would take `kg` above numbers for the column's
    unit.
    """
    return (is_unit(texts[0]) or is_remark(texts[0])) and usual_appearance(map(appearance, texts[1:])) in VALUES


def _quoted(texts: pa.Array, delimiter: str) -> pa.Array:
    special = pc.match_substring_regex(texts, f'^[#\ufeff]|["\r\n{DELIMITERS}\\x{ord(delimiter):02x}]')
    if not pc.any(special).as_py():
        return texts
    return pc.if_else(special, pc.binary_join_element_wise('"', pc.replace_substring(texts, '"', '""'), '"', ""), texts)


def _names(names: Sequence[str], delimiter: str) -> pa.Array:
    """Return the header's fields.

    If all look like numbers or dates they are escaped, or the header would be read as a row.
    """
    typed = all(map(is_value, names))
    return _quoted(pa.array([guarded(name, typed) for name in names]), delimiter)


def _row_lines(rows: LongForm, delimiter: str, header: bool, run: Run) -> Iterator[memoryview]:
    if header:
        yield joined_lines([_join(_names(rows.names, delimiter), len(rows.names), delimiter)], "")
    formatters = [_Formatter(type, delimiter) for type in rows.table.types]
    texts = [number for number, type in enumerate(rows.table.types) if type == "text"]

    def begin(batch: Block) -> tuple[Block, dict[int, pa.Array]]:
        """Format the text columns. This runs in order, since the first batch decides how the rest are escaped."""
        return batch, {number: formatters[number](batch.vectors[number]) for number in texts}

    def finish(begun: tuple[Block, dict[int, pa.Array]]) -> memoryview:
        batch, done = begun
        columns = [done[at] if at in done else spell(batch.vectors[at]) for at, spell in enumerate(formatters)]
        if all(each.null_count for each in columns):
            columns[0] = pc.if_else(reduce(pc.and_, (each.is_null() for each in columns)), NULL, columns[0])
        return joined_lines(columns, delimiter)

    batches = (begin(batch) for batch in rows.table.batches(range(len(formatters)), run) if batch.shape[0])
    task_bytes = _GROWTH * row_bytes(rows.table.types) * batch_rows(len(formatters), run)
    yield from in_parallel_batches(finish, batches, task_bytes, run)


def _matrix_lines(gridded: Gridded, delimiter: str, header: bool, run: Run) -> Iterator[memoryview]:
    schema, width, labels = gridded.schema, gridded.array.shape[1], list[pa.Array]()
    if header:
        down, across = (_Formatter(d.meaning.type, delimiter)(Vector(d.meaning.values)) for d in schema.dimensions)
        corner = _names([name], delimiter) if (name := corner_name(schema)) else pa.array([""])
        yield joined_lines([corner, _join(across, width, delimiter)], delimiter)
        labels.append(down)
    spell = _Formatter(schema.attributes[0].type, delimiter)
    for rows, vector in matrix_rows(gridded, run):
        texts = spell(vector)
        body = _join(texts if header else texts.fill_null("NaN"), width, delimiter)  # A blank row would be skipped.
        yield joined_lines([*(each[rows.start : rows.stop] for each in labels), body], delimiter)
