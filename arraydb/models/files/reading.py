"""Reading a model back from the .npz, .mat or netCDF file that `writing.py` wrote."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import reduce
from operator import getitem
from typing import Any

import numpy as np

from arraydb_operators.runtime.run import Run
from arraydb_storage.schema.values import Values

from ...formats.cf.hdf5 import file_opener
from ...formats.cf.library_lock import exclusive
from ...formats.cf.other_files import is_hdf5
from ...formats.extras import optional
from ...formats.files.places import place_of
from ...formats.files.source import Source, failures
from ...formats.schema_json import MODEL_KEY
from ..family import ModelValue
from .description import ReadPart, described_model

Opened = tuple[Callable[[], str | bytes], ReadPart] | None
"""Functions that read the description and a part, or `None` if the file has no description."""


def read_model(path: str, format: str, run: Run) -> ModelValue | None:
    """`None` unless the path is one file that holds a model. Its usual reader then reports any fault."""
    if not (place := place_of(path, run)).is_file():
        return None
    (source,) = place.files([place.path], in_parts=True)
    if not source.is_local and not _may_hold_model(source):
        return None
    absolute, limit = source.absolute, run.reservation.pool.capacity
    with ExitStack() as stack:
        try:
            opened = stack.enter_context(_OPENERS[format](absolute))
        except Exception:  # A library fails on a damaged file in more ways than it documents.
            return None
        with failures("read", path):
            return opened and described_model(opened[0](), opened[1], limit)


def _may_hold_model(source: Source) -> bool:
    """Look into a remote HDF5 file, which may be far too large to download."""
    with source.reading():
        if not is_hdf5(source.seekable()):
            return True
    with file_opener(source)() as file:
        return MODEL_KEY in file


@contextmanager
def _open_npz(path: str) -> Iterator[Opened]:
    with open(path, "rb") as stream, np.lib.npyio.NpzFile(stream) as file:
        yield (
            (lambda: file[MODEL_KEY].item(), lambda name, place: _in_own_order(file[name], place))
            if MODEL_KEY in file.files
            else None
        )


def _in_own_order(values: Values, modes: list[int] | None) -> Values:
    """A step of preprocessing was given all the modes, in the array's order."""
    if not modes:
        return values
    values = values.reshape(values.shape + (1,) * (min(max(modes), 64) + 1 - values.ndim))
    return np.moveaxis(values, modes, range(len(modes)))


@contextmanager
def _open_mat(path: str) -> Iterator[Opened]:
    import scipy.io  # Deferred for start-up time.

    with open(path, "rb") as stream:
        variables: dict[str, Any] = {}

        def description() -> str:
            stream.seek(0)
            variables.update(scipy.io.loadmat(stream))
            return str(variables[MODEL_KEY].item())

        def part(name: str, place: Any) -> Values:
            return _in_own_order(np.asarray(reduce(_member, place["path"], variables)), place["modes"])

        yield (description, part) if any(name == MODEL_KEY for name, _, _ in scipy.io.whosmat(stream)) else None


def _member(value: Any, key: str | int) -> Any:
    """A variable, a field of a struct or an item of a cell array. SciPy gives a struct as an array of one."""
    if isinstance(value, dict):
        return value[key]
    return value.flat[key] if isinstance(key, int) else getitem(value.flat[0], key)


@contextmanager
def _open_netcdf(path: str) -> Iterator[Opened]:
    with exclusive(), optional("netCDF4", "formats").Dataset(path) as file:
        file.set_auto_maskandscale(False)
        found = MODEL_KEY in file.groups
        yield (
            (lambda: file[MODEL_KEY].getncattr(MODEL_KEY), lambda name, place: np.asarray(file[place][...]))
            if found
            else None
        )


_OPENERS: dict[str, Callable[[str], AbstractContextManager[Opened]]] = {
    "npz": _open_npz,
    "mat": _open_mat,
    "netcdf": _open_netcdf,
}
