"""Reading and writing files. A path's suffix selects the format, whose module is imported only when it is used.

A format's module defines `write`, and either `read` for one file or `read_all` if the files of a glob choose their
types together.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple, cast

from arraydb_operators.relational.cells.tensor_adapters import Cells
from arraydb_operators.runtime.run import Run
from arraydb_storage import DataError, QueryError

from ..options import read_options
from .contents import Gridded, LongForm
from .files.local import Place
from .files.paths import split_suffix
from .files.places import place_of
from .files.source import each_source, failures
from .options import ReadOptions, WriteOptions

__all__ = ["FORMATS", "Gridded", "LongForm", "ReadOptions", "WriteOptions", "read", "write"]


class Format(NamedTuple):
    module: str
    suffixes: tuple[str, ...]
    reading: tuple[str, ...] = ()
    """The read options that apply, besides `format`, `missing` and the options for globs."""
    writing: tuple[str, ...] = ()
    rows: bool = False
    """Whether the format holds a table, and so is written from rows."""
    compressions: tuple[str, ...] = ()
    in_parts: bool = False
    """Whether only the parts of a remote file that a query needs are downloaded."""


_DATASET = ("variable", "decode_times")
_CHUNKED = ("variable", "chunks", "packed")
_LAYOUT = ("matrix", "header", "skip", "notes", "footer", "timezone", "text_columns")
_TEXT = (*_LAYOUT, "delimiter", "encoding", "decimal", "dateformat", "calendar")
FORMATS = {
    "npy": Format("numpy.npy", (".npy",), in_parts=True),
    "npz": Format("numpy.npz", (".npz",), ("variable",), ("variable",), compressions=("zlib",)),
    "zarr": Format("cf.zarr", (".zarr",), _DATASET, (*_CHUNKED, "zarr_format"), compressions=("zlib", "zstd", "lz4")),
    "hdf5": Format("cf.hdf5", (".h5", ".hdf5", ".he5"), _DATASET, _CHUNKED, compressions=("zlib",), in_parts=True),
    "netcdf": Format(
        "cf.netcdf",
        (".nc", ".nc4", ".cdf"),
        (*_DATASET, "default_fill"),
        _CHUNKED,
        compressions=("zlib", "zstd"),
        in_parts=True,
    ),
    "mat": Format("matlab", (".mat",), ("variable",), ("variable", "version", "sparse")),
    "tns": Format("tensor_text.tns", (".tns", ".tns.gz"), ("base", "encoding"), ("header",)),
    "parquet": Format(
        "arrow.parquet", (".parquet", ".pq"), rows=True, compressions=("zlib", "zstd", "lz4", "snappy"), in_parts=True
    ),
    "arrow": Format("arrow.ipc", (".arrow", ".feather", ".ipc", ".arrows"), rows=True, compressions=("zstd", "lz4")),
    "csv": Format("csv", (".csv", ".csv.gz"), _TEXT, ("matrix", "header", "delimiter"), rows=True),
    "tsv": Format("csv", (".tsv", ".tsv.gz"), _TEXT, ("matrix", "header", "delimiter"), rows=True),
    "xlsx": Format("excel", (".xlsx", ".xlsm"), ("sheet", *_LAYOUT), ("sheet", "matrix", "header"), rows=True),
}


def read(path: str, options: Mapping[str, Any], run: Run, dims: Sequence[str] = ()) -> Gridded | LongForm:
    """Open a file, or all those of a glob or a folder. Values are read as they are asked for.

    `dims` are the names that the dimensions will be stored under, which `along` may use too.
    """
    place = place_of(path, run)
    if isinstance(found := _read(place, options, run, dims), Gridded) and place.versions is not None:
        reopen = partial(_reopened, path, dict(options), tuple(dims), run.storage_options, place.versions)
        found.array.reopen = reopen
        for number, tensor in enumerate(found.array.tensors if isinstance(found.array, Cells) else ()):
            tensor.reopen = partial(_reopened_tensor, reopen, number)
    return found


def _reopened(
    url: str, options: Mapping[str, Any], dims: Sequence[str], storage_options: Any, versions: dict[str, Any], run: Run
) -> Any:
    """Open an array again on a cluster's worker, which must find the same `versions` of its objects."""
    place = place_of(url, replace(run, storage_options=storage_options))
    place.versions = versions
    return cast(Gridded, _read(place, options, run, dims)).array


def _reopened_tensor(reopen: Callable[[Run], Cells], number: int, run: Run) -> Any:
    return reopen(run).tensors[number]


def _read(place: Place, options: Mapping[str, Any], run: Run, dims: Sequence[str]) -> Gridded | LongForm:
    from .globs import joined  # Deferred for start-up time.
    from .globs.partitions import with_partitions
    from .missing_values import without_missing

    chosen = read_options(ReadOptions, options)
    if chosen.along and chosen.stack:
        raise QueryError("give along or stack, not both")
    if chosen.pad and not chosen.stack:
        raise QueryError("pad needs stack, as in stack 'trial', pad true")
    path, paths = place.path, _files(place, chosen.format)
    name = chosen.format or _format_of(paths[0])
    for other in paths if not chosen.format else ():
        if _format_of(other) != name:
            raise DataError(f"'{other}' is not in the format of '{paths[0]}'; narrow the glob")
    _refuse_others(options, name, (*FORMATS[name].reading, "missing", "along", "stack", "pad", "drop_labels"))
    module = import_module(f".{FORMATS[name].module}", __name__)
    sources = place.folders(paths) if name == "zarr" else place.files(paths, in_parts=FORMATS[name].in_parts)
    if hasattr(module, "read_all"):
        parts = module.read_all(sources, chosen, run)
    else:
        parts = each_source(sources, lambda source: module.read(source, chosen, run), run)
    if chosen.missing:
        parts = without_missing(parts, chosen.missing, is_text="text_columns" in FORMATS[name].reading)
    is_table = FORMATS[name].rows and isinstance(parts[0], LongForm)
    # Files that are stacked as arrays stay arrays.
    if is_table and paths != [path] and not (parts[0].schema and (chosen.stack or chosen.along)):
        parts = with_partitions(path, paths, parts)
    return joined(paths, parts, chosen, dims, lengths_are_known=name != "tns")


def _files(place: Place, format: str | None) -> list[str]:
    """Return the one file, the files of a glob, or the files in a folder of tables.

    A Zarr store is a folder that counts as one file.
    """
    path = place.path
    is_zarr = format == "zarr" or (not format and split_suffix(path)[1].lower() in FORMATS["zarr"].suffixes)
    if is_zarr or not place.is_folder():
        return place.matches()
    files = place.dataset_files()
    suffixes = [suffix for each in FORMATS.values() if each.rows for suffix in each.suffixes]
    if not (FORMATS[format].rows if format else split_suffix(files[0])[1].lower() in suffixes):
        raise DataError(
            f"'{path}' is a folder, and '{files[0]}' in it is not a file of rows; "
            "name the files with a glob, or give the option format"
        )
    return files


def write(path: str, options: Mapping[str, Any], rows: LongForm, gridded: Gridded | None, run: Run) -> None:
    """Stream an array or a table into a file. A failure leaves what was at `path` as it was."""
    chosen, path = read_options(WriteOptions, options), (place := place_of(path, run, writing=True)).path
    name = chosen.format or _format_of(path)
    compressions = FORMATS[name].compressions
    _refuse_others(options, name, (*FORMATS[name].writing, *["compression"] * bool(compressions)))
    if chosen.compression not in (None, "none", *compressions):
        raise QueryError(
            f"the format {name} has no compression '{chosen.compression}'; use {' or '.join(compressions)}"
        )
    if name == "tsv":
        chosen = replace(chosen, delimiter=chosen.delimiter or "\t")
    from_rows = FORMATS[name].rows and not chosen.matrix
    with failures("write", path):
        if gridded is None and not from_rows:
            raise QueryError(
                f"{'a matrix' if chosen.matrix else name} holds an array, and this is a table; "
                "write it to .csv, .parquet or .arrow, or name its dimensions with CREATE ARRAY ... (dims [...]) AS"
            )
        module = import_module(f".{FORMATS[name].module}", __name__)
        with place.writing(folder=name == "zarr") as local:
            module.write(local, rows if from_rows else gridded, chosen, run)


def _format_of(path: str) -> str:
    suffix = split_suffix(path)[1].lower()
    for name, each in FORMATS.items():
        if suffix in each.suffixes:
            return name
    cause = f"the suffix {suffix} is not supported" if suffix else "it has no suffix"
    suffixes = ", ".join(each.suffixes[0] for each in FORMATS.values())
    raise QueryError(f"cannot tell the format of '{path}': {cause}; use {suffixes}, or give the option format")


def _refuse_others(options: Mapping[str, Any], name: str, allowed: tuple[str, ...]) -> None:
    for option, value in options.items():
        if value is not None and option not in (*allowed, "format"):
            others = f"; it takes {', '.join(allowed)}" if allowed else ""
            raise QueryError(f"the option {option} does not apply to the format {name}{others}")
