"""Joining the files of a glob or a folder, or the variables of a glob, into one array or one table."""

from collections.abc import Sequence

from arraydb_storage import DataError, QueryError

from ..contents import Gridded, LongForm, Matches, prepared
from ..files.paths import stems
from ..options import ReadOptions
from . import arrays, tables
from .padded_rows import check_same_shapes, padded_rows
from .variables import flattened


def joined(
    paths: Sequence[str],
    found: Sequence[Gridded | LongForm | Matches],
    options: ReadOptions,
    dims: Sequence[str],
    *,
    lengths_are_known: bool,
) -> Gridded | LongForm:
    """`found` has what was read from each path. A list of non-zeros may not record its array's lengths."""
    what, paths, labels, contents = flattened(paths, stems(paths) if options.stack else paths, found)
    parts = [prepared(each, options.drop_labels) for each in contents]
    if len(parts) == 1 and parts[0].schema and options.along in dims:
        return parts[0]
    if len(parts) == 1 and not (options.along or options.stack):
        return parts[0]
    grids = {path: part for path, part in zip(paths, parts, strict=True) if isinstance(part, Gridded)}
    rows = {path: part for path, part in zip(paths, parts, strict=True) if isinstance(part, LongForm)}
    if grids and rows:
        raise DataError(f"'{next(iter(rows))}' is sparse and '{next(iter(grids))}' is not; read them apart")
    if rows and options.along:
        raise QueryError(f"the option along does not apply to '{paths[0]}', whose rows simply follow each other")
    if rows and (options.stack or what == "files"):
        if options.stack and lengths_are_known and not options.pad:
            check_same_shapes(rows)
        return tables.chained(padded_rows(rows) if options.pad else rows, options.stack, labels)
    if options.stack:
        return arrays.stacked(grids, options.stack, labels, options.pad)
    if options.along:
        return arrays.along(grids, options.along, dims)
    raise QueryError(
        f"{len(paths):,} {what} match, from '{paths[0]}' on; join them along a dimension, as in along 'time', "
        "or make a new one, as in stack 'sample'"
    )
