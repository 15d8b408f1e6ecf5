"""Compiled kernels on disk, in the user's cache folder, so that each is compiled only once on a machine.

The cache only saves time. Where it cannot be written, each process compiles what it needs.
"""

import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

from xxhash import xxh3_128_digest, xxh3_128_hexdigest

_CHECKSUM_BYTES = 16
_MOST_FILES = 4096
"""Past this many, the older half is deleted. A file takes about 10 kB."""


@cache
def source_hash(folder: Path) -> str:
    """A hash of the Python files in a folder and below it."""
    return xxh3_128_hexdigest(b"".join(path.read_bytes() for path in sorted(folder.rglob("*.py"))))


def cached(key: str, compile: Callable[[], bytes]) -> bytes:
    """The code that is stored under this key. If it is missing or damaged, it is compiled and stored."""
    name = xxh3_128_hexdigest(key.encode())
    with suppress(OSError):
        stored = (_folder() / name).read_bytes()
        if stored[:_CHECKSUM_BYTES] == xxh3_128_digest(name.encode() + stored[_CHECKSUM_BYTES:]):
            return stored[_CHECKSUM_BYTES:]
    code = compile()
    with suppress(OSError), tempfile.NamedTemporaryFile(dir=_folder(), delete=False) as file:
        file.write(xxh3_128_digest(name.encode() + code) + code)
        file.flush()
        os.replace(file.name, _folder() / name)
        _prune()
    return code


def _prune() -> None:
    if len(files := list(_folder().iterdir())) > _MOST_FILES:
        for file in sorted(files, key=os.path.getmtime)[: _MOST_FILES // 2]:
            file.unlink()


def _folder() -> Path:
    """Its contents are executed, so a folder that anyone else could write to is refused."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "arraydb", "kernels")
    if not folder.is_absolute():
        raise FileNotFoundError(folder)
    folder.mkdir(0o700, parents=True, exist_ok=True)
    if (status := folder.stat()).st_uid != os.geteuid() or status.st_mode & 0o022:
        raise PermissionError(folder)
    return folder
