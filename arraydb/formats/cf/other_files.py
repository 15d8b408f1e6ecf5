"""Refusing HDF5 files that refer to other files, where these could be files that the user did not mean to share."""

import os
from contextlib import nullcontext
from typing import Any, BinaryIO

from arraydb_storage import DataError

from ..extras import optional
from .library_lock import exclusive

_SIGNATURE = b"\x89HDF\r\n\x1a\n"


def is_hdf5(file: str | BinaryIO) -> bool:
    """The signature stands at the start, or after a block of 512 bytes times a power of two."""
    with open(file, "rb") if isinstance(file, str) else nullcontext(file) as stream:
        size, offset = stream.seek(0, os.SEEK_END), 0
        while offset < size:
            stream.seek(offset)
            if stream.read(len(_SIGNATURE)) == _SIGNATURE:
                return True
            offset = max(512, 2 * offset)
    return False


def refuse_other_files(file: str | BinaryIO) -> None:
    if not is_hdf5(file):
        return
    h5py = optional("h5py", "formats")

    def is_link(name: str, link: Any) -> bool | None:  # Anything but `None` ends the visit.
        return isinstance(link, h5py.ExternalLink) or None

    def is_stored_elsewhere(name: str, item: Any) -> bool | None:
        return (isinstance(item, h5py.Dataset) and bool(item.is_virtual or item.external)) or None

    with exclusive(), h5py.File(file, "r") as opened:
        if opened.visititems_links(is_link) or opened.visititems(is_stored_elsewhere):
            raise DataError("it refers to other files, which are not followed on a server or from a URL")
