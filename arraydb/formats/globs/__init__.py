"""Joining the files of a glob or a folder into one array or one table."""

from collections.abc import Sequence

from arraydb_storage import DataError, QueryError

from ..contents import Gridded, LongForm
from ..options import ReadOptions
from . import arrays, tables


def joined(
    paths: Sequence[str], parts: Sequence[Gridded | LongForm], options: ReadOptions, dims: Sequence[str]
) -> Gridded | LongForm:
    if len(parts) == 1 and parts[0].schema and options.along in dims:
        return parts[0]
    if len(parts) == 1 and not (options.along or options.stack):
        return parts[0]
    grids = {path: part for path, part in zip(paths, parts, strict=True) if isinstance(part, Gridded)}
    rows = {path: part for path, part in zip(paths, parts, strict=True) if isinstance(part, LongForm)}
    if grids and rows:
        raise DataError(f"'{next(iter(rows))}' is sparse and '{next(iter(grids))}' is not; read them apart")
    if rows:
        if options.along:
            raise QueryError(f"the option along does not apply to '{paths[0]}', whose rows simply follow each other")
        return tables.chained(rows, options.stack)
    if options.stack:
        return arrays.stacked(grids, options.stack)
    if options.along:
        return arrays.along(grids, options.along, dims)
    raise QueryError(
        f"{len(paths):,} files match, from '{paths[0]}' on; join them along a dimension, as in along 'time', "
        "or make a new one, as in stack 'sample'"
    )
