"""Keeping a database on a shared file system to one host at a time.

NFS and Lustre pass locks on files between hosts, but not locks on folders, and NFS lets a host cache what it has read.
Leases and catalog reads rely on both, so a host that writes must be alone. Hosts that only read may be many.

Each host holds a shared lock on one byte of `hosts.lock`, in the readers' or the writers' half, and then looks for
locks on the other bytes. Two hosts that start at once may both be refused, but never both let in. A lock ends with its
process, and NFS's server frees those of a host that died.
"""

import fcntl
import os
import re
import socket
import struct
import sys
import threading
import weakref
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import ClassVar

from xxhash import xxh3_64_intdigest

from ..errors import ConflictError, InputOutputError
from .folder_paths import HOSTS

_HALF = 1 << 61
_MOUNTS = Path("/proc/self/mounts")
_LOCAL_LOCKS = {"nolock", "local_lock=all", "local_lock=flock", "local_lock=posix", "localflock", "noflock", "nobrl"}
"""The mount options of NFS, Lustre and SMB under which other hosts do not see a lock."""


class HostClaim:
    """One for each database in a process, since closing any descriptor of a file drops the process's locks on it."""

    _shared: ClassVar["weakref.WeakValueDictionary[tuple[int, int, int], _LockFile]"] = weakref.WeakValueDictionary()
    _opening: ClassVar[threading.Lock] = threading.Lock()

    def __init__(self, file: "_LockFile | None" = None, *, writing: bool = False) -> None:
        self._release = file and weakref.finalize(self, file.release, file.claim(writing))

    @classmethod
    def of(cls, database: Path, *, writing: bool) -> "HostClaim":
        path = database / HOSTS
        if writing and not path.exists():
            path.touch()
        try:
            status = path.stat()
        except FileNotFoundError:  # No writer that knows of this file has been here.
            return cls()
        with cls._opening:
            key = os.getpid(), status.st_dev, status.st_ino
            file = cls._shared[key] = cls._shared.get(key) or _LockFile(path)
            claim = cls(file, writing=writing)
        if file.has_other_host(_HALF) or (writing and file.has_other_host(0)):
            claim.__exit__()
            raise ConflictError(
                f"the database {database} is open on another host; close it there, "
                "or run arraydb serve there and connect to that"
            )
        return claim

    def __enter__(self) -> None:
        pass

    def __exit__(self, *failure: object) -> None:
        if self._release:
            self._release()


os.register_at_fork(after_in_child=lambda: setattr(HostClaim, "_opening", threading.Lock()))


class _LockFile:
    def __init__(self, path: Path) -> None:
        self._descriptor, self._own = os.open(path, os.O_RDONLY), host_number()
        self._users: dict[int, list[None]] = {0: [], _HALF: []}
        weakref.finalize(self, os.close, self._descriptor)

    def claim(self, writing: bool) -> int:
        self._users[half := _HALF * writing].append(None)
        fcntl.lockf(self._descriptor, fcntl.LOCK_SH, 1, half + self._own)
        return half

    def release(self, half: int) -> None:
        self._users[half].pop()
        with suppress(OSError):  # At exit, the file may have been closed first.
            if not self._users[half]:
                fcntl.lockf(self._descriptor, fcntl.LOCK_UN, 1, half + self._own)
            if self._users[half]:  # Another thread has claimed it meanwhile.
                fcntl.lockf(self._descriptor, fcntl.LOCK_SH, 1, half + self._own)

    def has_other_host(self, half: int) -> bool:
        return self._is_locked(half, self._own) or self._is_locked(half + self._own + 1, _HALF - self._own - 1)

    def _is_locked(self, start: int, length: int) -> bool:
        """The fields of `struct flock` come in another order on macOS."""
        if sys.platform == "darwin":
            layout, fields, kind = "qqihh", (start, length, 0, fcntl.F_WRLCK, os.SEEK_SET), 3
        else:
            layout, fields, kind = "hhqqi4x", (fcntl.F_WRLCK, os.SEEK_SET, start, length, 0), 0
        found = struct.unpack(layout, fcntl.fcntl(self._descriptor, fcntl.F_GETLK, struct.pack(layout, *fields)))
        return bool(found[kind] != fcntl.F_UNLCK)


@cache
def host_number() -> int:
    """Containers on one machine share its caches and locks, and so count as one host."""
    boot = Path("/proc/sys/kernel/random/boot_id")
    name = boot.read_bytes() if boot.exists() else socket.gethostname().encode()
    return 1 + xxh3_64_intdigest(name) % (_HALF - 2)


def check_locks_are_shared(database: Path) -> None:
    """Refuse to write where a second host could not be noticed."""
    rows = [line.split() for line in os.fsdecode(_MOUNTS.read_bytes()).splitlines()] if _MOUNTS.exists() else []
    if not any(_LOCAL_LOCKS.intersection(row[3].split(",")) for row in rows):
        return
    mounts = {Path(re.sub(r"\\(\d{3})", lambda code: chr(int(code[1], 8)), row[1])): row[3] for row in rows}
    real = database.resolve()
    options = next((mounts[each] for each in (real, *real.parents) if each in mounts), "")
    if found := sorted(_LOCAL_LOCKS.intersection(options.split(","))):
        raise InputOutputError(
            f"cannot write to {database}: its file system is mounted with {found[0]}, which hides locks from other "
            "hosts; open it read-only, or keep the database on another disk"
        )
