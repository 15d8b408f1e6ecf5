"""Confining the paths that clients name to the one folder that the server shares, if it shares any."""

import glob
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path, PurePath
from typing import Any

from arraydb_operators.runtime.run import Run
from arraydb_storage import AccessError, DataError, InputOutputError, QueryError
from arraydb_storage.urls import is_url, redacted

from ...execution.exports import bind_export
from ...formats import FORMATS
from ...formats.cf.other_files import refuse_other_files
from ...formats.files.paths import checked, matches, split_suffix
from ...formats.files.source import failures
from ...planner.binder.sources import read_local_file, read_local_model
from ...planner.logical.fitting.models import ModelPlan
from ...planner.logical.plans import Relation
from ...runtime.engine import Engine
from .shared_urls import SharedUrls

_LINKING = {suffix: name for name in ("hdf5", "netcdf", "mat") for suffix in FORMATS[name].suffixes}
"""The formats that are built on HDF5, and so can refer to other files, by their suffixes."""


class ServerFolder:
    """File access in which paths are relative to `folder`, and cannot lead out of it or to anything in `hidden`.

    A URL must start with one of `urls`.

    A file is checked when a statement names it, and read later. A client must not be able to swap it in between for one
    that links to other files, so any file that is read as HDF5 can only be written by the HDF5 library.
    """

    def __init__(self, folder: Path | None, hidden: Sequence[Path], read_only: bool, urls: Sequence[str] = ()) -> None:
        self._urls = SharedUrls(urls)
        self.folder = None if folder is None else Path(os.path.realpath(folder))
        self._hidden, self._read_only = [Path(os.path.realpath(each)) for each in hidden], read_only

    def read(self, path: str, options: Mapping[str, Any], engine: Engine, dims: Sequence[str] = ()) -> Relation:
        relation = read_local_file(self._readable(path, options), options, engine, dims)
        return relation.changed(name=repr(redacted(path.removeprefix("server:"))))  # Plans and models show it.

    def read_model(self, path: str, format: str, engine: Engine) -> ModelPlan | None:
        return read_local_model(self._readable(path, {"format": format}), format, engine)

    def _readable(self, path: str, options: Mapping[str, Any]) -> str:
        """Check the file or the glob that a client names, and return its path on the server."""
        if is_url(path):
            return self._urls.checked(path.removeprefix("server:"))
        folder, path = self._locate(path)
        if os.path.lexists(located := str(folder / path)):
            files = [located]
        else:
            files = self._matches(located := os.path.join(glob.escape(str(folder)), path), path)
        for file in files:
            with failures("read", os.path.relpath(file, folder)):
                if os.path.isdir(file):
                    _refuse_symbolic_links(file)
                elif _linking_format(file, options) and os.path.isfile(file):
                    refuse_other_files(file)
        return located

    def export(self, step: Relation | ModelPlan, path: str, options: Mapping[str, Any]) -> Callable[[Run], None]:
        if self._read_only and (self.folder or is_url(path)):
            raise AccessError(f"cannot write '{path.removeprefix('server:')}': the server is read-only")
        if is_url(path):
            return bind_export(step, self._urls.checked(path.removeprefix("server:")), options)
        folder, path = self._locate(path)
        with failures("write", path):
            if _linking_format(path, options) == "mat":
                # With crafted values, a version 5 file could pass for HDF5.
                if isinstance(step, ModelPlan):
                    raise QueryError("a server writes no model to a .mat file of its own; use .npz or .nc")
                if str(options.get("version") or "7.3") != "7.3":
                    raise QueryError("a server writes .mat files only in version '7.3'")
                options = {**options, "version": "7.3"}
        return bind_export(step, str(folder / path), options)

    def relative(self, message: str) -> str:
        """Return the message with its paths made relative to the folder, as a client knows them."""
        return message if self.folder is None else message.replace(f"{self.folder}{os.sep}", "")

    def _locate(self, path: str) -> tuple[Path, str]:
        """Check a client's path, and return the folder and the path within it."""
        path = path.removeprefix("server:")
        if self.folder is None:
            raise AccessError(f"cannot use '{path}': this server shares no files; it would need --files FOLDER")
        checked(path)
        if path.startswith(("/", "~")) or ".." in PurePath(path).parts or not self._allows(self.folder / path):
            raise AccessError(f"'{path}' is not among the files that the server shares; give a path within its folder")
        return self.folder, path

    def _allows(self, path: str | Path) -> bool:
        real = Path(os.path.realpath(path))
        return self.folder in real.parents and not any(_holds(h, real) or _holds(real, h) for h in self._hidden)

    def _matches(self, pattern: str, path: str) -> list[str]:
        """Return the files of a glob.

        Missing and forbidden files get the same error, so that it does not reveal what exists outside.
        """
        try:
            files = matches(pattern)
        except InputOutputError:
            files = []
        if not files or not all(os.path.lexists(each) and self._allows(each) for each in files):
            others = "" if glob.escape(path) == path else ", or one that it does not share matches too"
            raise InputOutputError(f"no file of the server matches '{path}'{others}")
        return files


def _holds(outer: Path, inner: Path) -> bool:
    """Whether `inner` is `outer` or lies inside it.

    Files are also compared by identity, since letter case or a hard link can give one several names.
    """
    return inner.is_relative_to(outer) or (
        os.path.exists(outer) and any(os.path.exists(each) and outer.samefile(each) for each in (inner, *inner.parents))
    )


def _linking_format(path: str, options: Mapping[str, Any]) -> str | None:
    by_suffix = _LINKING.get(split_suffix(path.rstrip("/"))[1].lower())
    chosen = str(options.get("format") or by_suffix).lower()
    if (chosen in _LINKING.values()) != (by_suffix is not None):
        raise QueryError("on a server, HDF5, NetCDF and MATLAB files, and only those, have such suffixes as .h5 or .nc")
    return by_suffix and chosen


def _refuse_symbolic_links(store: str) -> None:
    for folder, folders, files in os.walk(store):
        if any(os.path.islink(os.path.join(folder, name)) for name in (*folders, *files)):
            raise DataError("it holds a symbolic link, which a server does not follow")
