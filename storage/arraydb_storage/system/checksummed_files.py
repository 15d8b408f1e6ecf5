"""Small files and values with a checksum, called a seal: an XXH3-64 of a key and the bytes, appended to the bytes."""

import os
from pathlib import Path

from xxhash import xxh3_64_digest

from ..errors import CorruptionError
from .files import opened, sync, sync_folder, write_at


def seal(key: bytes, value: bytes) -> bytes:
    return value + xxh3_64_digest(key + value)


def unseal(key: bytes, sealed: bytes) -> bytes | None:
    """Return the value without its checksum, or `None` if the checksum is wrong."""
    value = sealed[:-8]
    return value if xxh3_64_digest(key + value) == sealed[-8:] else None


def read_sealed(path: Path) -> bytes | None:
    """Read and verify a file, whose name is its key.

    Return `None` if it is missing, empty or all zeros, as it may be after a power loss.
    """
    try:
        sealed = path.read_bytes()
    except FileNotFoundError:
        return None
    if (value := unseal(path.name.encode(), sealed)) is None and any(sealed):
        raise CorruptionError(f"{path} fails its checksum")
    return value


def overwrite_sealed(path: Path, value: bytes, *, durable: bool) -> None:
    """Overwrite a file in place.

    It must have a fixed size within one sector, which a disk writes whole and without new space.
    """
    with opened(path, os.O_WRONLY | os.O_CREAT) as file:
        write_at(file, seal(path.name.encode(), value), 0)
        if durable:
            sync(file)
            sync_folder(path.parent)


def replace_sealed(path: Path, value: bytes) -> None:
    replace_file(path, seal(path.name.encode(), value))


def replace_file(path: Path, data: bytes) -> None:
    """Replace a file atomically and durably. The caller keeps other writers of the file out."""
    draft = draft_of(path)
    try:
        with opened(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC) as file:
            write_at(file, data, 0)
            sync(file)
        draft.rename(path)
    finally:
        draft.unlink(missing_ok=True)
    sync_folder(path.parent)


def draft_of(path: Path) -> Path:
    return path.with_suffix(".new")
