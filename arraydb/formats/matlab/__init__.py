"""MATLAB's .mat files: arrays, fields of structs, Tensor Toolbox's tensors and PLS_Toolbox's DataSets."""

import re

from arraydb_operators.runtime.run import Run
from arraydb_storage import LimitError, QueryError
from arraydb_storage.system.sizes import format_size

from ..contents import Gridded
from ..dense_export import dense_bytes, renamed, tensors
from ..files.atomic_write import replacing
from ..options import WriteOptions
from ..schema_json import KEY, Description
from ..sparse_entries import check_sparse
from . import version5, version73
from .reading import read_all

__all__ = ["read_all", "write"]

_VERSION_5_BYTES = 1 << 31


def write(path: str, gridded: Gridded, options: WriteOptions, run: Run) -> None:
    gridded = renamed(gridded, options.variable)
    own, array, attributes = Description(gridded.schema, gridded.metadata), gridded.array, gridded.schema.attributes
    for name in own.names:
        if not re.fullmatch(r"[A-Za-z]\w{0,62}", name, re.ASCII) or name == KEY:
            raise QueryError(f"'{name}' cannot be a variable's name in MATLAB; give another, as in variable 'X'")
    sparse = options.sparse
    if sparse is None:
        sparse = len(attributes) == 1 and attributes[0].default == 0 and not array.full and array.order > 0
    if sparse:
        check_sparse(gridded, "a sparse .mat variable")
    values = None if sparse else tensors(gridded, path)
    nbytes = array.population * 8 * (array.order + 1) if sparse else dense_bytes(gridded)
    fits = nbytes < _VERSION_5_BYTES and version5.COPIES * nbytes <= run.spare_bytes
    if options.version == "5" and not fits:
        raise LimitError(f"version 5 is written whole, and {format_size(nbytes)} is too much; give version '7.3'")
    note = own.to_json() if own.is_needed or array.order < 2 else None
    with replacing(path) as temporary:
        (version5 if fits and options.version != "7.3" else version73).write(temporary, gridded, values, note, run)
