"""NumPy's .npz files: a zip archive of .npy files."""

import io
import os
import shutil
import struct
import tempfile
import zipfile
from functools import partial

import numpy as np

from arraydb_operators.runtime.run import Run
from arraydb_storage import DataError

from ..contents import Gridded, Matches
from ..dense_export import check_names, renamed, tensors
from ..files.atomic_write import replacing
from ..files.row_major import DenseArray
from ..files.source import Source
from ..names import choose, distinct, last_part
from ..options import ReadOptions, WriteOptions
from ..schema_json import KEY, Description, described, from_tensors
from ..variable_globs import attribute_names, globs_in, matching_paths
from . import npy

_PIECE_BYTES = 1 << 18
_LOCAL_HEADER = struct.Struct("<26xHH")  # It ends in the lengths of the name and the extra field, which follow it.


def read(source: Source, options: ReadOptions, run: Run) -> Gridded | Matches:
    with zipfile.ZipFile(source.absolute) as archive:
        members = {each.filename[:-4]: each for each in archive.infolist() if each.filename.endswith(".npy")}
        headers = {}
        for name, member in members.items():
            with archive.open(member) as file:
                headers[name] = npy.read_header(file.read(npy.HEADER_BYTES))
        own = None
        if KEY in headers and headers[KEY].dtype.kind == "S":
            own = described(archive.read(members[KEY])[headers[KEY].size :])
        numeric = [name for name, header in headers.items() if header.dtype.kind in "biufc"]
        arrays = [name for name in numeric if headers[name].shape] or numeric
        if globs := globs_in(options.variable, members):
            matches = Matches()
            for label, paths in matching_paths(globs, arrays).items():
                tensors = (_member(source, archive, members[path], headers[path]) for path in paths)
                named = dict(zip(distinct(attribute_names(globs)), tensors, strict=True))
                matches[label] = paths[0], from_tensors(named, None)
            return matches
        names = choose(options.variable, members, arrays, own.names if own else ())
        found = {name: _member(source, archive, members[name], headers[name]) for name in names}
    return from_tensors({"v" if name == "arr_0" else last_part(name): each for name, each in found.items()}, own)


def _member(source: Source, archive: zipfile.ZipFile, member: zipfile.ZipInfo, header: npy.Header) -> DenseArray:
    header.check(member.file_size)
    if member.compress_type == zipfile.ZIP_STORED:
        with source.descriptor() as descriptor:
            lengths = _LOCAL_HEADER.unpack(os.pread(descriptor, _LOCAL_HEADER.size, member.header_offset))
        offset = member.header_offset + _LOCAL_HEADER.size + sum(lengths)
        return DenseArray(source, offset + header.size, header.shape, header.dtype, fortran=header.fortran)
    with archive.open(member) as file:
        offset = source.scratch.append(iter(partial(file.read, _PIECE_BYTES), b""))
        if file.tell() < member.file_size:
            raise DataError(f"its member {member.filename} is cut off")
    return DenseArray(source.scratch, offset + header.size, header.shape, header.dtype, fortran=header.fortran)


def write(path: str, gridded: Gridded, options: WriteOptions, run: Run) -> None:
    gridded = renamed(gridded, options.variable)
    own = Description(gridded.schema, gridded.metadata)
    check_names(own.names)
    values = tensors(gridded, path)
    method = zipfile.ZIP_DEFLATED if options.compression == "zlib" else zipfile.ZIP_STORED
    with replacing(path) as temporary, zipfile.ZipFile(temporary, "w", method) as archive:
        for name, tensor in zip(own.names, values, strict=True):
            # Chunks arrive in any order, and a member is written from start to end.
            with tempfile.TemporaryFile(dir=os.path.dirname(temporary)) as file:
                npy.write_into(file.fileno(), tensor, run)
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    shutil.copyfileobj(file, member, _PIECE_BYTES)
        if own.is_needed:
            text = io.BytesIO()
            np.save(text, np.bytes_(own.to_json()))
            archive.writestr(f"{KEY}.npy", text.getvalue())
