"""The options of reading and writing files. `None` leaves the choice to the file or the format."""

import io
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from arraydb_operators.expressions.zones import tzinfo_of, zone_name
from arraydb_storage import DataError

from ..options import Expected, flag, is_whole, list_of, one_of, one_or_list, option, positive, text, whole_number

_format = one_of("npy", "npz", "zarr", "hdf5", "netcdf", "mat", "tns", "parquet", "arrow", "csv", "tsv", "xlsx")
_calendar = one_of(
    "proleptic_gregorian", "standard", "gregorian", "julian", "360_day", "noleap", "365_day", "all_leap", "366_day"
)


def _timezone(value: Any) -> str:
    try:
        return zone_name(tzinfo_of(text(value)))
    except DataError:
        raise Expected("a time zone, such as 'Europe/Oslo' or '+09:00'") from None


def _delimiter(value: Any) -> str:
    character = "\t" if text(value).lower() in ("\\t", "tab") else str(value)
    if len(character) != 1 or not character.isascii() or character.isalnum() or character in "\"\r\n\0.'-+":
        raise Expected("one separating character, such as ';' or '\\t'")
    return character


def _encoding(value: Any) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), text(value))
    except (LookupError, ValueError):
        raise Expected("the name of a text encoding, such as 'latin-1' or 'utf-16'") from None
    return str(value)


def _name(value: Any) -> str:
    if not text(value):
        raise Expected("a name")
    return str(value)


def _names(value: Any) -> tuple[str, ...]:
    if not (names := list_of(_name)(value)):
        raise Expected("a name or a list of names")
    return names


def _sheet(value: Any) -> str | int:
    if not (isinstance(value, str) and value) and not (is_whole(value) and value > 0):
        raise Expected("a sheet's name, or its number counted from 1")
    return value if isinstance(value, str) else int(value)


def _compression(value: Any) -> str:
    return one_of("none", "zlib", "zstd", "lz4", "snappy")(
        "zlib" if str(value).lower() in ("gzip", "deflate") else value
    )


def _chunks(value: Any) -> Any:
    is_named = isinstance(value, Mapping)
    return {text(name): positive(side) for name, side in value.items()} if is_named else one_or_list(positive)(value)


def _version(value: Any) -> str:
    return one_of("5", "7.3")(str(value))


@dataclass(frozen=True)
class ReadOptions:
    format: str | None = option(_format, "the format, where the suffix does not tell", None)
    variable: tuple[str, ...] | None = option(_names, "the variables to read, each an attribute; globs too", None)
    along: str | None = option(_name, "the dimension along which to join a glob's files", None)
    stack: str | None = option(_name, "the name of a new first dimension, with a position for each file", None)
    pad: bool = option(flag, "true to stack arrays of different lengths, with NULL where one is shorter", False)
    decode_times: bool = option(flag, "false to keep times as the numbers that the file holds", True)
    default_fill: bool = option(flag, "false to keep values that equal NetCDF's default fill for their type", True)
    drop_labels: tuple[str, ...] = option(_names, "the dimensions or coordinates whose labels are left out", ())
    base: int | None = option(whole_number(0, 1), "the first coordinate in a .tns file, 0 or 1", None)
    sheet: str | int | None = option(_sheet, "the sheet of a workbook: its name or number, or a glob", None)
    matrix: bool | None = option(flag, "whether a CSV is a matrix, with labels in its first row and column", None)
    header: bool | None = option(flag, "whether a CSV has names or labels before its values", None)
    skip: int | None = option(whole_number(0), "the number of lines above a CSV's header", None)
    notes: int | None = option(whole_number(0), "the number of lines between a CSV's header and its values", None)
    footer: int | None = option(whole_number(0), "the number of lines below a CSV's values", None)
    text_columns: tuple[str, ...] = option(_names, "the columns of a CSV to read as text", ())
    delimiter: str | None = option(_delimiter, "what separates a CSV's fields", None)
    decimal: str | None = option(one_of(".", ","), "the decimal mark", None)
    dateformat: str | None = option(_name, "how dates are spelled, as in '%d/%m/%Y'", None)
    calendar: str = option(_calendar, "the calendar of a CSV's dates", "proleptic_gregorian")
    timezone: str | None = option(_timezone, "the time zone of a CSV's times, as in 'Europe/Oslo' or '+09:00'", None)
    missing: tuple[str, ...] = option(list_of(str), "values or spellings that stand for NULL, as in missing -999", ())
    encoding: str = option(_encoding, "the text encoding", "utf-8")

    @property
    def is_matrix(self) -> bool:
        return bool(self.along or self.stack) if self.matrix is None else self.matrix


@dataclass(frozen=True)
class WriteOptions:
    format: str | None = option(_format, "the format, where the suffix does not tell", None)
    variable: tuple[str, ...] | None = option(_names, "the name in the file of each attribute", None)
    sheet: str | None = option(_name, "the name of a workbook's sheet", None)
    matrix: bool = option(flag, "whether to write a CSV or a sheet as a matrix", False)
    header: bool | None = option(flag, "false for a CSV of values alone; true for pyttb's header in .tns", None)
    delimiter: str | None = option(_delimiter, "what separates a CSV's fields", None)
    compression: str | None = option(
        _compression, "'none', 'zlib', 'zstd', 'lz4' or 'snappy', as the format allows", None
    )
    chunks: Any = option(_chunks, "the sides of the file's chunks: a list, or such as {time: 1}", None)
    packed: bool | None = option(flag, "false to write floats even if the values came from a packed file", None)
    zarr_format: int = option(whole_number(2, 3), "2 or 3", 3)
    version: str | None = option(_version, "the version of a .mat file, '5' or '7.3'", None)
    sparse: bool | None = option(flag, "whether a .mat file lists only the non-zeros", None)
