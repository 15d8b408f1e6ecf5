"""Checking local paths, and expanding globs and folders into lists of files."""

import glob
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from arraydb_storage import DataError, InputOutputError, QueryError
from arraydb_storage.catalog.folder_paths import database_holding
from arraydb_storage.urls import is_url


def checked(path: str) -> str:
    if "\0" in path:
        raise QueryError(f"{path!r} is not a path: it holds a NUL character")
    return path if is_url(path) else os.path.expanduser(path).rstrip("/") or path


def check_replaceable(path: str) -> None:
    """Refuse to export over a stream, a device or a database's own file."""
    is_stream = re.fullmatch(r"/dev/(stdout|stderr|fd/\d+)", path)  # These lead to a file once they are redirected.
    if is_stream or (os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))):
        raise InputOutputError(
            f"cannot write '{path}': COPY writes a whole file, and this is a stream or a device; "
            "to print rows, run the query with arraydb --format csv"
        )
    if database := database_holding(Path(os.path.realpath(path))):
        raise InputOutputError(f"cannot write '{path}': it belongs to the database '{database.name}'")


def matches(path: str) -> list[str]:
    """Return the file of exactly that name if it exists, or else the glob's files in natural order (2 before 10)."""
    if os.path.lexists(path) or glob.escape(path) == path:
        return [path]
    if not (found := set(glob.glob(path, recursive=True))):
        raise InputOutputError(f"no file matches '{path}'")
    return sorted(found, key=natural_key)


def dataset_files(folder: str) -> list[str]:
    """All the files under a folder in natural order, except the hidden ones and markers such as `_SUCCESS`."""

    def refuse(error: OSError) -> None:
        raise InputOutputError(f"cannot read '{error.filename}': {error.strerror}")

    found = []
    for parent, folders, files in os.walk(folder, onerror=refuse):
        refuse_table_logs(parent, folders)
        folders[:] = filter(is_data, folders)
        if link := next(filter(os.path.islink, (os.path.join(parent, name) for name in folders)), None):
            raise DataError(f"'{link}' is a link to a folder, which is not followed; use a glob instead")
        found += [os.path.join(parent, name) for name in files if is_data(name)]
    if not found:
        raise InputOutputError(f"the folder '{folder}' holds no files to read")
    return sorted(found, key=natural_key)


def is_data(name: str) -> bool:
    return not name.startswith(".") and (not name.startswith("_") or "=" in name)


def refuse_table_logs(parent: str, folders: Iterable[str]) -> None:
    if logs := {"_delta_log", ".hoodie"}.intersection(folders):
        raise DataError(
            f"'{parent}' is a table whose log, {logs.pop()}, says which of its files count; "
            "read it with that format's library, and pass the result"
        )


def natural_key(path: str) -> tuple[list[int | str], str]:
    parts = re.split(r"([0-9]+)", path.casefold())
    return [int(part) if at % 2 else part for at, part in enumerate(parts)], path


def is_gzip(path: str) -> bool:
    return path.lower().endswith(".gz")


def split_suffix(path: str) -> tuple[str, str]:
    """
    >>> split_suffix("a/b.1.csv.gz")
    ('a/b.1', '.csv.gz')
    """
    stem = os.path.splitext(path[:-3] if is_gzip(path) else path)[0]
    return stem, path[len(stem) :]


def stems(paths: Sequence[str]) -> list[str]:
    """Return a distinct name for each file: its stem or, if stems repeat, as much more of the path as is needed."""
    paths = [os.path.abspath(path) for path in paths]
    folder = os.path.commonpath([os.path.dirname(path) for path in paths])
    relative = [os.path.relpath(path, folder) for path in paths]
    bare = [split_suffix(path)[0] for path in relative]
    return next(
        names for names in (list(map(os.path.basename, bare)), bare, relative) if len(set(names)) == len(set(paths))
    )
